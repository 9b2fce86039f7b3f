"""Lines, zones and events in jobs, on files and on a camera."""

import csv
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import cycle

import cv2
import numpy as np
import pytest

import darkparse
from tests import spots
from tests.nets import write_model
from tests.servers import serving
from tests.tracking.test_tracking import cfg, write_walk  # noqa: F401

GATE, RIGHT_HALF = "gate=50%,0,50%,100%", "yard=50%,0,100%,0,100%,100%,50%,100%"


@pytest.fixture
def model(cfg):  # noqa: F811
    return darkparse.load(cfg)


@pytest.fixture
def detect(cli, cfg):  # noqa: F811
    return lambda *words: cli("detect", "-m", cfg, *words)


@pytest.fixture
def ruler(here):
    """A model that finds a bar to 2 pixels, and gives it a box of 32x32."""
    text = "[net]\nwidth=160\nheight=1\nchannels=3\n[convolutional]\nfilters=6\nsize=1\nactivation=linear\n"
    text += "[region]\nclasses=1\nnum=1\nanchors=16,1\nsoftmax=1\n"
    (here / "ruler.names").write_text("bar\n")
    return write_model(here, text, [0, 0, 0, 0, -10, 0, *[0] * 12, 20, *[0] * 5], "ruler")


def bar_at(x):
    image = np.zeros((32, 320, 3), np.uint8)
    image[:, x - 1 : x + 1] = 255
    return image


@pytest.fixture
def camera(monkeypatch):
    """An MJPEG stream in which one bar after another passes the middle."""
    monkeypatch.setenv("no_proxy", "*")

    def answer(request):
        request.reply(b"", Content_Length=None, Content_Type="multipart/x-mixed-replace; boundary=frame")
        for x in cycle(range(121, 200, 4)):
            jpeg = cv2.imencode(".jpg", bar_at(x))[1].tobytes()
            request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg))
            request.wfile.write(jpeg + b"\r\n")
            time.sleep(0.01)

    with serving(answer) as host:
        yield f"http://{host}/video"


def read(path):
    text = path.read_text() if path.exists() else ""
    return list(csv.DictReader(text.splitlines())) if path.suffix == ".csv" else spots.records(text)


def run_until(job, model, is_done):
    deadline = time.monotonic() + 30

    def watch(frame):
        assert time.monotonic() < deadline
        if is_done(frame):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(model, on_frame=watch)


def test_events_go_to_standard_output_in_place_of_the_table(detect, here):
    result = detect(write_walk(here / "a.mp4").name, "--line", GATE, "--zone", RIGHT_HALF, "--events", "-")
    about = {"track_id": 1, "name": "red", "source": "a.mp4"}
    visit = {"place": "yard", "direction": None, **about}
    assert spots.records(result.stdout) == [  # the spot is right of the middle in frames 5 to 7, of 8 at 10 FPS
        {"kind": "cross", "place": "gate", "direction": "right", **about, "frame": 5, "time": 0.5},
        {"kind": "enter", **visit, "frame": 5, "time": 0.5, "occupancy": 1},
        {"kind": "leave", **visit, "frame": 8, "time": 0.8, "dwell": 0.3, "occupancy": 0},
    ]
    assert result.stderr.split()[-6:] == ["red", "1", "0", "1", "1", "1"]


def test_names_stay_text_in_csv(detect, here):
    detect(write_walk(here / "a.mp4"), "--line", '=a,"b"=50%,0,50%,100%', "--events", "e.csv")
    assert [(row["kind"], row["place"], row["dwell"]) for row in read(here / "e.csv")] == [("cross", '\'=a,"b"', "")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--events e.jsonl", "Add --line or --zone"),
        (f"--line {GATE} --events e.xlsx", ".jsonl or .csv"),
        (f"--line {GATE} --events - --format csv", "both go to standard output"),
        (f"--line {GATE} --line {GATE}", "name of its own"),
        ("--zone 0,0,9,9", "is no zone"),
        ("--line 50%", "is no line"),
        ("--roi door", "No zone is called 'door'"),
        ("--best-crop", "Add --crops"),
        ("--preview eighty", "takes a port"),
        ("--preview 0 --ray local", "Leave out --ray"),
    ],
)
def test_wrong_usage_is_named(detect, here, words, cause):
    result = detect(write_walk(here / "a.mp4"), *words.split())
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.parametrize("name", ["e.jsonl", "e.csv"])
def test_earlier_events_stay_until_new_ones_are_whole(model, here, name):
    options = {"sources": write_walk(here / "a.mp4"), "events": name}
    darkparse.Job(lines=GATE, **options).run(model)
    with pytest.raises(darkparse.OutputError, match="would be lost"):
        darkparse.Job(lines=GATE, **options).run(model)
    job = darkparse.Job(lines="1,0,1,9", overwrite=True, **options)
    run_until(job, model, bool)
    assert len(read(here / name)) == 1
    job.run(model)
    assert (here / name).exists() and not read(here / name) and not list(here.glob(".*"))


def test_events_replace_no_other_file(model, here):
    video = write_walk(here / "a.mp4")
    with pytest.raises(darkparse.OutputError, match="both be written"):
        darkparse.Job(video, lines=GATE, events="r.jsonl", results="r.jsonl").run(model)
    job = darkparse.Job(video, lines=GATE, events="e.jsonl", results="r.jsonl", resume=True)
    job.run(model)
    with pytest.raises(darkparse.OutputError, match="events of another job"):
        darkparse.Job(video, lines=GATE, events="e.jsonl", results="other.jsonl", resume=True).run(model)
    (here / "e.jsonl").write_text("my notes")
    with pytest.raises(darkparse.OutputError, match="would be lost"):
        job.run(model)


def test_a_resumed_job_has_the_events_of_a_whole_one(model, here):
    videos = [write_walk(here / name) for name in ("a.mp4", "b.mkv")]
    options = {"lines": GATE, "zones": RIGHT_HALF, "resume": True}
    darkparse.Job(videos, events="whole.jsonl", results="all.jsonl", **options).run(model)
    assert len(read(here / "whole.jsonl")) == 6
    job = darkparse.Job(videos, events="e.jsonl", results="r.jsonl", **options)
    for name, index in (("a.mp4", 6), ("b.mkv", 6)):
        run_until(job, model, lambda frame: frame.source.endswith(name) and frame.index == index)  # noqa: B023
    for _ in range(2):
        job.run(model)
        assert read(here / "e.jsonl") == read(here / "whole.jsonl")
    darkparse.Job(videos, events="later.jsonl", results="r.jsonl", **options).run(model)
    assert read(here / "later.jsonl") == read(here / "whole.jsonl")


@pytest.mark.parametrize("every", [1, 3])
def test_zone_times_are_within_a_frame_of_the_truth(cli, ruler, every):
    """The bar starts at 17 and makes 50 pixels a second, and the zone is from 100 to 220."""
    video = cv2.VideoWriter("a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (320, 32))
    for frame in range(140):
        video.write(bar_at(17 + 2 * frame))
    video.release()
    words = "--zone", "100,0,220,0,220,32,100,32", "--events", "-", "--every", every
    enter, leave = spots.records(cli("detect", "a.avi", "-m", ruler, *words).stdout)
    truth = (100 - 17) / 50, (220 - 17) / 50, 120 / 50
    assert (enter["time"], leave["time"], leave["dwell"]) == pytest.approx(truth, abs=every / 25 + 1e-6)


def test_a_region_of_interest_limits_the_boxes_and_needs_no_tracking(cli, here):
    cv2.imwrite("a.png", spots.spotted(4) + spots.spotted(7, spots.BLUE))
    words = "detect", "a.png", "-m", spots.write_detector(here), "--format", "jsonl"
    (box,) = json.loads(cli(*words, "--roi", RIGHT_HALF).stdout)["detections"]
    assert box["name"] == "blue" and "track_id" not in box
    assert len(json.loads(cli(*words, "--zone", RIGHT_HALF, "--roi", "yard").stdout)["detections"]) == 1
    assert len(json.loads(cli(*words, "--roi", RIGHT_HALF, "--roi", "0,0,40,0,0,64").stdout)["detections"]) == 2
    assert "Nothing can be found in the region 500," in cli(*words, "--roi", "500,0,600,0,600,9").stderr


def test_percentages_follow_each_images_size_and_are_drawn(model, here):
    for name, size in (("in/1.png", (200, 100)), ("in/2.png", (400, 300))):
        (here / "in").mkdir(exist_ok=True)
        cv2.imwrite(name, np.zeros((*size[::-1], 3), np.uint8))
    zone = [("10%", "50%"), ("40%", "50%"), ("40%", "90%")]
    darkparse.Job("in", lines="75%,0,75%,100%", zones=zone, output="out").run(model)
    for name in ("1.png", "2.png"):
        is_yellow = cv2.imread(f"out/{name}")[..., 1:].min(2) > 150
        height, width = is_yellow.shape
        assert (
            is_yellow[height // 2 :, width * 3 // 4].all()
            and is_yellow[height // 2 + 2 : height * 9 // 10 - 2, width * 2 // 5].all()
        )
        assert is_yellow[: height // 2 - 3, : width // 2].any()  # the zone's caption


def test_the_best_crop_of_a_track_is_its_surest_whole_box(here):
    (path := spots.write_detector(here)).write_text(spots.CFG.replace("anchors=1,1", "anchors=2,1"))
    model = darkparse.load(path)
    video = cv2.VideoWriter("a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (spots.WIDTH, spots.HEIGHT))
    for cell, red in [(4, 255)] * 4 + [(5, 135), (5, 170), (5, 145)]:  # cell 4 is at the edge
        video.write(spots.spotted(cell, (0, 0, red)) | spots.spotted(15, spots.BLUE))
    video.release()
    darkparse.Job("a.avi", crops="crops").run(model)
    for _ in range(2):
        darkparse.Job("a.avi", crops="crops", best_crop=True).run(model)
        blue, red = sorted(path.relative_to(here / "crops") for path in here.glob("crops/*/*"))
        assert blue.parent.name == "blue" and red.as_posix().startswith("red/a.avi-000005-")
        assert {blue.stem[-1], red.stem[-1]} == {"1", "2"}


def test_two_live_sources_are_wrong_usage_and_two_recordings_are_not(detect, here, camera):
    for sources in ((0, 1), (camera, camera + "2")):
        result = detect(*sources)
        assert result.exit_code == 2 and "a command for each camera" in result.stderr
    content = write_walk(here / "a.mkv").read_bytes()
    with serving(lambda request: request.reply(content)) as host:
        result = detect(f"http://{host}/a", f"http://{host}/b", "--format", "jsonl")
    assert [("timestamp" in line) for line in spots.records(result.stdout)] == [False] * 16


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_camera_has_timestamps_and_its_logs_survive_rotation_and_restarts(ruler, here, camera, suffix):
    model = darkparse.load(ruler)
    logs = events, results = here / f"e.{suffix}", here / f"r.{suffix}"
    job, began = darkparse.Job(camera, lines=GATE, events=events, results=results), datetime.now(UTC)
    rotations = [lambda path: path.write_bytes(b""), lambda path: path.rename(f"old-{path.name}")]

    def rotate(frame):
        if not (read(events) and read(results)):
            return False
        if not rotations:
            return True
        for _ in map(rotations.pop(), logs):
            pass

    run_until(job, model, rotate)
    old, new = read(here / f"old-r.{suffix}"), read(results)
    assert int(old[-1]["frame"]) < int(new[0]["frame"]) and len(read(here / f"old-e.{suffix}")) == 1
    for line in (*old, *new, *read(events)):
        assert began - timedelta(seconds=1) < datetime.fromisoformat(line["timestamp"]) <= datetime.now(UTC)
    event = read(here / f"old-e.{suffix}")[0]
    (seen,) = {line["timestamp"] for line in old if line["frame"] == event["frame"]}
    assert abs(datetime.fromisoformat(seen) - datetime.fromisoformat(event["timestamp"])) < timedelta(seconds=0.2)

    last = read(events)[-1]
    for path in logs:  # rotated while the job is down
        path.unlink()
    for job in (darkparse.Job(camera, lines=GATE, **log) for log in ({"results": results}, {"events": events})):
        run_until(job, model, lambda _: job.summary.counts.total.get("bar", {}).get("right gate"))  # noqa: B023
    first = read(events)[0]
    assert int(first["track_id"]) > int(last["track_id"]) and int(first["frame"]) > int(last["frame"])
    assert int(read(results)[0]["frame"]) > int(new[-1]["frame"])


@pytest.mark.parametrize("log", ["events", "results"])
def test_a_restarted_camera_job_refuses_another_line_or_source(ruler, here, camera, log):
    model = darkparse.load(ruler)
    options = {"sources": camera, "lines": GATE, log: "log.jsonl"}
    run_until(darkparse.Job(**options), model, lambda _: read(here / "log.jsonl"))
    before = (here / "log.jsonl").read_bytes()
    for change, cause in (
        ({"lines": "60,0,60,64"}, "--line"),
        ({"zones": RIGHT_HALF}, "--zone"),
        ({"sources": camera + "2"}, "source"),
    ):
        with pytest.raises(darkparse.OutputError, match=f"another job.*{cause}"):
            darkparse.Job(**options | change).run(model)
    assert (here / "log.jsonl").read_bytes() == before


@pytest.mark.parametrize("name", ["e.jsonl", "e.csv"])
def test_a_log_that_an_editor_saved_loses_no_event(ruler, here, camera, name):
    model, log = darkparse.load(ruler), here / name
    job = darkparse.Job(camera, lines=GATE, events=name)
    run_until(job, model, lambda _: read(log))
    whole = log.read_bytes()
    for saved in (whole.strip(), b"\xef\xbb\xbf" + whole, whole.replace(b"\n", b"\r\n"), whole.replace(b"\n", b"\r")):
        log.write_bytes(saved)
        run_until(job, model, bool)
        assert log.read_bytes() == saved.removesuffix(b"\n") + b"\n"


def test_two_cameras_share_a_model_in_threads(ruler, here, camera):
    model = darkparse.load(ruler, threads=1)

    def watch(log):
        run_until(darkparse.Job(f"{camera}/{log.stem}", lines=GATE, events=log), model, lambda _: read(log))
        return read(log)[0]["source"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(watch, [here / "a.csv", here / "b.csv"])) == [f"{camera}/a", f"{camera}/b"]


def test_a_csv_log_of_0_2_keeps_its_columns_and_takes_a_line(ruler, here, camera):
    model = darkparse.load(ruler)
    job = darkparse.Job(camera, lines=GATE, results="r.csv")
    run_until(job, model, bool)
    head, *entries = (here / "r.csv.job").read_text().splitlines()
    head = json.loads(head)
    for name in ("--line", "--zone", "--roi", "--skip-still", "--precision"):
        del head["settings"][name]
    (here / "r.csv.job").write_text("\n".join([json.dumps(head), *entries, ""]))
    rows = (here / "r.csv").read_text().splitlines()
    (here / "r.csv").write_text("".join(row.rpartition(",")[0] + "\n" for row in rows))
    run_until(job, model, bool)
    assert [row.count(",") for row in (here / "r.csv").read_text().splitlines()] == [12] * 3


@pytest.mark.slow
@pytest.mark.parametrize("words", [["--events", "e.csv"], ["--events", "e.jsonl", "--results", "r.jsonl"]])
def test_a_killed_camera_job_loses_and_doubles_no_event(ruler, here, camera, words):
    log, before, deadline = here / words[1], b"", time.monotonic() + 100
    for _ in range(4):
        command = [*spots.COMMAND, "detect", camera, "-m", ruler, "--line", GATE, "--zone", RIGHT_HALF, *words]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job, ExitStack() as stack:
            stack.callback(job.kill)
            while not (log.exists() and log.read_bytes().count(b"\n") > before.count(b"\n") + 8):
                assert job.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
        assert log.read_bytes().startswith(before)
        before = log.read_bytes()
        log.write_bytes(before + before.splitlines()[-1][:20] + bytes(9))  # as a power cut may leave it
    log.write_bytes(before)
    events = [(int(event["frame"]), event["kind"], int(event["track_id"])) for event in read(log)]
    assert len(set(events)) == len(events) > 32
    ids = [event[2] for event in sorted(events) if event[1] == "cross"]
    assert ids == sorted(ids) and len(set(ids)) >= 4
