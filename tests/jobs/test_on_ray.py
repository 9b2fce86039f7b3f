"""Ray looks for the outside network, so it is only ever started in a namespace that has nothing but loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import pytest

import darkparse
from darkparse.jobs.on_ray import worker_model
from tests import spots
from tests.tracking.test_tracking import write_walk

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_without_the_extra_or_with_a_camera(cli, here, monkeypatch):
    for name in ("ray", "ray.data"):
        monkeypatch.setitem(sys.modules, name, None)
    words = "-m", spots.write_detector(here), "--ray", "local"
    assert "darkparse[ray]" in cli("detect", spots.write_image(here / "a.png"), *words).stderr
    assert "cannot be shared out" in cli("detect", "0", *words).stderr


def test_a_worker_that_cannot_run_in_the_drivers_precision_stops_the_job(here):
    model = darkparse.load(spots.write_detector(here))
    assert worker_model(model, "cpu", 1, "fp32").threads == 1
    with pytest.raises(darkparse.DeviceError, match="cannot run in int16"):
        worker_model(model, "cpu", 1, "int16")


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
@pytest.mark.parametrize("track", [False, True])
def test_two_workers_give_what_a_local_run_gives(cli, here, track):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs network namespaces and iproute2")
    if track:
        (here / "in").mkdir()
        write_walk(here / "in/30.mp4", [5] * 20), write_walk(here / "in/31.mp4", [6] * 59)
    else:
        spots.write_images(here / "in", 60)[7].write_text("broken")
        spots.write_video(here / "in/30.mp4", 20)
    counting = ["--zone", "0,0,100%,0,100%,100%,0,100%", "--events", "e.csv", "--skip-still", "--blur"]
    words = ["detect", "in", "-m", spots.write_detector(here), "--format", "jsonl", *counting * track]
    with tempfile.TemporaryDirectory() as short:  # the path of a socket has room for few letters
        job = subprocess.run(
            [*ISOLATED, *spots.COMMAND, *words, "--ray", "local", "-o", "out"],
            env={**os.environ, "HOME": short, "RAY_TMPDIR": short, "RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 0}'},
            capture_output=True,
            text=True,
            timeout=200,
        )
    assert "Ray workers: 2," in job.stderr and len(spots.read_video("out/30.mp4")[0]) == 20
    events = track and (here / "e.csv").read_text()
    assert job.stdout == cli(*words, "--overwrite", "-o", "local").stdout and len(spots.records(job.stdout)) == 79
    if track:
        assert job.returncode == 0 and job.stderr.split()[-5:] == ["all", "red", "2", "2", "2"]
        assert events == (here / "e.csv").read_text() and events.count("\n") == 5
    else:
        assert "Skipped: in/7.png" in job.stderr and job.returncode == 1 and len(list(here.glob("out/*.png"))) == 59
