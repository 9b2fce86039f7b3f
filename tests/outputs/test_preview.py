import base64
import json
import shutil
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import cv2
import numpy as np
import pytest

import darkparse
from darkparse.outputs.preview import Preview
from tests import spots
from tests.examples.conftest import installed  # noqa: F401
from tests.tracking.test_tracking import cfg, write_walk  # noqa: F401


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("DARKPARSE_API_KEY", raising=False)


@pytest.fixture
def run(cfg, here):  # noqa: F811
    model, video = darkparse.load(cfg), write_walk(here / "a.mp4").name
    return lambda on_frame=None, **options: darkparse.Job(video, **options).run(model, on_frame=on_frame)


def get(url, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=10) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def test_it_shows_the_newest_frame_and_its_counts(run):
    with Preview(0) as preview:
        assert preview.url.startswith("http://127.0.0.1:") and get(f"{preview.url}/frame.jpg")[0] == 404
        states = []
        places = {"lines": "50%,0,50%,100%", "zones": {"yard": "64,0,128,0,128,64,64,64"}}
        run(lambda _: states.append(json.loads(get(f"{preview.url}/state.json")[1])), preview=preview, **places)
        image = cv2.imdecode(np.frombuffer(get(f"{preview.url}/frame.jpg")[1], np.uint8), cv2.IMREAD_COLOR)
        assert b"Draw a line" in get(preview.url)[1]
        with urllib.request.urlopen(f"{preview.url}/stream.mjpg", timeout=10) as stream:
            assert stream.readline() == b"--frame\r\n" and b"image/jpeg" in stream.readline()
    assert [state["index"] for state in states] == list(range(8)) and image.shape == (64, 128, 3)
    assert states[-1]["rows"] == [["red", 1, 0, 1, 1, 0]] and states[-1]["occupancy"] == [["yard", 1]]
    assert image[48:60, 64, 1].min() > 150  # the line


def test_a_job_frees_its_port_and_a_taken_one_is_named(run):
    with Preview(0) as first:
        port = first.url.rpartition(":")[2]
        with pytest.raises(darkparse.DarkparseError, match="Choose another --preview"):
            run(preview=port)
    assert [run(preview=int(port)).frames for _ in range(2)] == [8, 8]


def test_a_viewer_that_reads_nothing_holds_nothing_up(run):
    with Preview(0) as preview, socket.create_connection(("127.0.0.1", preview.url.rpartition(":")[2])) as viewer:
        viewer.sendall(b"GET /stream.mjpg HTTP/1.0\r\n\r\n")
        assert run(preview=preview).frames == 8 and get(f"{preview.url}/frame.jpg")[0] == 200


def test_other_machines_and_other_names_need_the_key(monkeypatch):
    with pytest.raises(darkparse.DarkparseError, match="needs a key"), Preview("0.0.0.0:0"):
        pass
    with Preview(0) as preview:
        assert [get(preview.url, Host=name)[0] for name in ("localhost:9", "[::1]:9", "camera.test")] == [200, 200, 403]
    monkeypatch.setenv("DARKPARSE_API_KEY", "sesame")
    with Preview("127.0.0.1:0") as preview:
        assert {get(preview.url + path)[0] for path in ("/", "/state.json", "/frame.jpg", "/stream.mjpg")} == {401}
        logins = "Bearer sesame", f"Basic {base64.b64encode(b'me:sesame').decode()}", "Bearer sesam", "Basic x"
        assert [get(preview.url, Authorization=login)[0] for login in logins] == [200, 200, 401, 401]


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_a_line_and_a_zone_that_are_drawn_in_chromium_are_those_of_their_options(cli, run, installed, here, width):  # noqa: F811
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    script = shutil.copy(Path(__file__).with_name("draw.js"), installed)
    shapes = {"line": [[0.625, 0.01], [0.625, 0.99]], "zone": [[0.25, 0.25], [0.5, 0.25], [0.5, 0.75]]}
    with Preview(0) as preview:
        run(preview=preview, track=True)
        words = ["node", script, browser, preview.url, str(width), json.dumps(shapes), "screenshot"]
        page = json.loads(subprocess.check_output(words, timeout=120))
    assert page["width"] == width and "red\t1" in page["text"] and page["options"][0].startswith("--line my_line=")
    options = " ".join(page["options"]).split()
    placed = darkparse.Job("a.mp4", lines=options[1], zones=options[3]).layout.at((128, 64))
    assert placed.lines["my_line"] == pytest.approx((80, 0, 80, 64), abs=0.5)
    assert np.allclose(placed.zones["my_zone"].corners, [(32, 16), (64, 16), (64, 48)], atol=0.5)
    assert cli("detect", "a.mp4", "-m", "spots.cfg", *options, "--no-labels", "-o", "out.mp4").exit_code == 0
    assert spots.read_video("out.mp4")[0][0][40:, 80, 1].min() > 150
