import csv
import io
import shutil
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import pytest

import darkparse
from darkparse.detection.criteria import Criteria
from darkparse.sources.listing import Input
from darkparse.tracking.counting import ObjectCounter
from darkparse.tracking.matching import Tracker
from darkparse.tracking.tracker import FrameTracker
from tests import spots
from tests.sources.test_live import camera
from tools.conformance import ROOT


def followed(frames, fps=10, every=1, times=None):
    """The ids in each frame. A box is its left edge, its score and its class, whose thresholds are 0.25 and 0.8."""
    tracker, origin = FrameTracker(Criteria((0.25, 0.8), 0.45, 0.5, True), every), Input("clip.mp4", "video")
    ids = []
    for index, rows in enumerate(frames):
        left, scores, classes = np.array(rows, np.float32).reshape(-1, 3).T
        found = darkparse.Detections(
            left[:, None] * [1, 0, 1, 0] + [0, 0, 100, 100], scores, classes.astype(int), ["a", "b"]
        )
        time = times[index] if times else index * every / fps
        frame = darkparse.Frame(origin, index * every, time, fps, 999, 100, None, found, live=bool(times))
        ids.append([box.track_id for box in tracker.follow(frame).detections])
    return ids


SEEN = [[(0, 0.9, 0)]] * 3


def test_an_id_comes_with_the_third_frame_and_stays_with_a_moving_box():
    frames = [[(500 - 10 * step, 0.9, 0), (10 * step, 0.3, 0)][:: 1 - 2 * (step > 3)] for step in range(6)]
    assert followed(frames) == [[None, None]] * 2 + [[1, 2]] * 2 + [[2, 1]] * 2


def test_low_scores_carry_a_track_but_are_not_reported_and_start_none():
    assert followed([*SEEN, *[[(0, 0.15, 0), (500, 0.15, 0)]] * 30, *SEEN])[2:] == [[1], *[[]] * 30, [1], [1], [1]]


@pytest.mark.parametrize(("fps", "every", "same"), [(30, 1, True), (10, 1, False), (30, 3, False)])
def test_a_lost_track_waits_for_a_second_of_the_source(fps, every, same):
    assert followed([*SEEN, *[[]] * 20, *SEEN], fps, every)[-1] == [1 if same else 2]


def test_a_live_source_is_tracked_by_its_clock():
    assert followed(SEEN * 2, times=[0, 0, 0.1, 5, 5.1, 5.2])[2:] == [[1], [None], [None], [2]]


def test_each_class_has_its_own_threshold_and_a_track_may_change_class():
    assert followed([*SEEN, *[[(0, 0.9, 1), (500, 0.7, 1)]] * 3])[2:] == [[1]] * 4


def test_an_unsure_double_does_not_take_the_track():
    assert followed([*SEEN, *[[(35, 0.9, 0), (0, 0.3, 0)]] * 4])[3:] == [[1, None]] * 4


def write_walk(path, cells=(4, 4, 4, 5, 5, 6, 6, 7)):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (spots.WIDTH, spots.HEIGHT))
    for cell in cells:
        video.write(spots.spotted(cell))
    video.release()
    return path


@pytest.fixture
def cfg(here):
    """Its boxes are three cells wide, so that they overlap from one cell to the next."""
    path = spots.write_detector(here)
    path.write_text(spots.CFG.replace("anchors=1,1", "anchors=3,1"))
    return path


def ids_in(text):
    return [box["track_id"] for record in spots.records(text) for box in record["detections"]]


def test_ids_and_counts_start_anew_with_each_video(cli, cfg, here):
    words = "detect", "-m", cfg, write_walk(here / "a.mp4").name, write_walk(here / "b.mp4").name
    result = cli(*words, "--line", "64,0,64,64", "--format", "jsonl")
    assert ids_in(result.stdout) == [None, None, *[1] * 6] * 2
    assert [line.split() for line in result.stderr.splitlines()[-4:]] == [
        ["source", "class", "objects", "left", "right"],
        ["a.mp4", "red", "1", "0", "1"],
        ["b.mp4", "red", "1", "0", "1"],
        ["all", "red", "2", "0", "2"],
    ]
    rows = csv.DictReader(io.StringIO(cli(*words, "--track", "--format", "csv").stdout))
    assert [row["track_id"] for row in rows][:3] == ["", "", "1"]
    assert "Nothing can cross" in cli(*words, "--line", "500,0,500,64").stderr


def test_no_id_is_given_twice_in_a_folder_that_a_subfolder_divides(cfg, here):
    for name in ("a1", "a2", "a3", "b/1", "c1", "c2", "c3"):
        spots.write_image(here / f"in/{name}.png", 0 if name < "b" else 15)
    frames = darkparse.load(cfg).stream("in", track=True)
    assert [frame.detections.track_id[0] for frame in frames] == [-1, -1, 1, -1, -1, -1, 2]


def test_a_stream_of_arrays_is_tracked(cfg):
    frames = darkparse.load(cfg).stream(iter([spots.spotted(5)] * 4), track=True)
    assert [frame.detections.track_id.tolist() for frame in frames] == [[-1], [-1], [1], [1]]


def test_a_resumed_job_has_the_ids_and_counts_of_a_whole_one(cfg, here):
    model, results = darkparse.load(cfg), here / "r.jsonl"
    videos = [write_walk(here / name) for name in ("a.mp4", "b.mkv")]
    options = {"results": results, "resume": True, "lines": [(64, 0, 64, 64)]}
    darkparse.Job(videos, **options).run(model)
    whole = results.read_bytes()
    for lines, redone in ((5, 16), (8, 8), (13, 8), (16, 0)):
        results.write_bytes(b"".join(whole.splitlines(True)[:lines]))
        summary = darkparse.Job(videos, **options).run(model)
        assert results.read_bytes() == whole and summary.frames == redone
        assert summary.counts.total == {"red": {"objects": 2, "right": 2}}
    with pytest.raises(darkparse.UsageError, match="cannot be resumed"):
        darkparse.Job(spots.write_image(here / "a.png"), **options | {"results": "new.jsonl"}).run(model)


@pytest.mark.slow
@pytest.mark.parametrize("log", ["gate.jsonl", "gate.csv"])
def test_a_restarted_camera_job_appends_with_new_numbers_and_ids(cfg, here, monkeypatch, log):
    monkeypatch.setenv("no_proxy", "*")
    model, seen = darkparse.load(cfg), []

    def stop_once_tracked(frame):
        seen.append((frame.index, frame.detections.track_id[0]))
        if seen[-1][1] > 0:
            raise KeyboardInterrupt

    with camera([5] * 20) as address:
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                (job := darkparse.Job(address, results=log, track=True, crops="crops")).run(
                    model, on_frame=stop_once_tracked
                )
        with pytest.raises(darkparse.OutputError, match="other sources"):
            darkparse.Job(f"{address}2", results=log, track=True).run(model)
    indices, ids = zip(*seen, strict=True)
    assert ids == (-1, -1, 1, -1, -1, 2) and list(indices) == sorted(set(indices))
    assert (here / log).read_text().count("\n") == 6 + log.endswith("csv") and len(list(here.glob("crops/red/*"))) == 6
    assert job.summary.counts.total == {"red": {"objects": 2}}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
def test_a_script_can_show_tracked_frames(cfg, here):
    """On Linux, OpenCV's first window hangs if PyAV has brought its own X libraries before."""
    script = (
        "import sys, cv2, darkparse\n"
        "for frame in darkparse.load(sys.argv[1]).stream(sys.argv[2], track=True):\n"
        "    cv2.imshow('tracks', frame.draw()), cv2.waitKey(1)\n"
        "print(frame.index, *frame.detections.track_id)"
    )
    words = ["xvfb-run", "-a", "timeout", "100", sys.executable, "-c", script, cfg, write_walk(here / "a.mp4")]
    assert subprocess.check_output(words, text=True).split() == ["7", "1"]


def test_tracking_needs_no_other_tracker(cli, cfg, here, monkeypatch):
    for name in ("trackers", "supervision"):
        monkeypatch.setitem(sys.modules, name, None)
    assert ids_in(cli("detect", "-m", cfg, write_walk(here / "a.mp4"), "--track", "--format", "jsonl").stdout)[-1] == 1


def crossings(model, video, line, **options):
    total = darkparse.Job(video, lines=[line], **options).run(model).counts.total
    return {column: count for column, count in sum(total.values(), Counter()).items() if column != "objects"}


@pytest.fixture(params=["yolo-fastest-1.1", "yolo-fastest-1.1-xl"])
def fastest(shared, request):
    return darkparse.load(shared / f"data/models/{request.param}/{request.param}.cfg")


@pytest.mark.slow
def test_six_people_walk_through_the_reference_video(shared, fastest):
    """Each comes in at the bottom, stops at the table, and leaves on the right."""
    video = next(shared.glob("data/video/*.mp4"))
    counts = [crossings(fastest, video, "600,0,600,432", classes="person", every=every) for every in (1, 7, 8)]
    assert counts == [{"right": 6}] * 3


@pytest.mark.slow
@pytest.mark.parametrize("every", [1, 3])
def test_eight_vehicles_drive_down_the_road_also_in_a_mirror(shared, fastest, every):
    video, classes = shared / "data/traffic/road.mp4", ["car", "truck", "bus"]
    assert crossings(fastest, video, "0,200,640,200", classes=classes, every=every) == {"down": 8}
    tracker, counter = Tracker(24 / every), ObjectCounter(["0,200,640,200"])
    for frame in fastest.stream((image[:, ::-1] for image in spots.read_video(video)[0][::every]), classes=classes):
        counter.update(tracker.update(frame.detections))
    counter.finish()
    assert [sum(numbers[way] for numbers in counter.counts.values()) for way in ("up", "down")] == [0, 8]


@pytest.mark.slow
def test_three_codes_that_move_by_their_own_width_in_a_frame(here):
    code = cv2.resize(cv2.imread(str(ROOT / "weights/codes.jpg"))[262:462, 666:883], (150, 150))
    video = cv2.VideoWriter(str(here / "fast.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (1280, 960))
    for top in (100, 400, 700):
        for step in range(11):
            image = np.full((960, 1280, 3), code[0, 0])
            if step < 8:
                image[top : top + 150, 150 * step : 150 * (step + 1)] = code
            video.write(image)
    video.release()
    assert crossings(darkparse.load("codes"), "fast.avi", "640,0,640,960") == {"right": 3}
