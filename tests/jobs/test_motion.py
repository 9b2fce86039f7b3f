"""Skipping frames in which nothing has changed, and blurring across frames in which nothing was found."""

from collections import Counter

import cv2
import numpy as np
import pytest

import darkparse
from darkparse.jobs.motion import MotionGate, StillFrame
from darkparse.sources.listing import Input, RawFrame
from tests import spots
from tests.tracking.test_tracking import fastest, write_walk  # noqa: F401


def runs(images, tile=None, strict=False):
    """The frames that a network of 320x320 is given, at 20 FPS."""
    gate, origin = MotionGate((320, 320), tile, strict), Input("a.mp4", "video")
    frames = (RawFrame(origin, image, number, number / 20, 20) for number, image in enumerate(images))
    return [frame.number for frame in map(gate.marked, frames) if not isinstance(frame, StillFrame)]


def with_square(side, left, size=640):
    image = np.full((size, size, 3), 100, np.uint8)
    image[64 : 64 + side, left : left + side] = 200
    return image


def test_noise_runs_the_network_once_a_second():
    random = np.random.default_rng(0)
    assert runs(random.integers(92, 109, (360, 640, 3), np.uint8) for _ in range(45)) == [0, 20, 40]


def test_a_large_change_runs_it_at_once_and_a_small_one_soon():
    assert runs(with_square(64, 32 * step) for step in range(9)) == list(range(9))
    assert runs(with_square(8, 32 * step) for step in range(9)) == [0, 4, 8]
    assert runs((with_square(8, 32 * (step // 2)) for step in range(5)), strict=True) == [0, 2, 4]


def test_slow_changes_add_up():
    assert runs(np.full((64, 64, 3), 2 * step, np.uint8) for step in range(13)) == [0, 6, 12]


def test_tiles_see_smaller_changes():
    images = [with_square(24, 64 * step, 1920) for step in range(4)]
    assert runs(images) == [0] and runs(images, (320, 320)) == [0, 1, 2, 3]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_skipped_frame_has_the_boxes_of_the_last_and_images_are_never_skipped(here, threads, monkeypatch):
    model, seen = darkparse.load(spots.write_detector(here), threads=threads), []
    image = spots.write_image(here / "a.png", 3)
    sources = [image, image, write_walk(here / "a.mp4", [5] * 25 + [6] * 5), write_walk(here / "b.mp4", [6] * 3)]
    detect = model.detect_batch
    monkeypatch.setattr(model, "detect_batch", lambda images, *rest: seen.extend(images) or detect(images, *rest))
    summary = darkparse.Job(sources, skip_still=True, results="r.jsonl").run(model)
    boxes = [line["detections"][0]["box"] for line in spots.records((here / "r.jsonl").read_text())]
    assert boxes == list(map(spots.box, [3, 3] + [5] * 25 + [6] * 8))
    assert len(seen) == 2 + summary.frames - summary.still < 12


@pytest.mark.slow
def test_skipping_keeps_the_counts_and_halves_the_work(shared, fastest):  # noqa: F811
    def counted(video, line, classes):
        summary = darkparse.Job(video, lines=line, classes=classes, skip_still=True).run(fastest)
        total = sum(summary.counts.total.values(), Counter())
        return {way: count for way, count in total.items() if way != "objects"}, summary.still / summary.frames

    counts, skipped = counted(shared / "data/traffic/road.mp4", "0,200,640,200", ["car", "truck", "bus"])
    assert counts == {"down": 8} and skipped >= 0.5
    assert counted(next(shared.glob("data/video/*.mp4")), "600,0,600,432", "person")[0] == {"right": 6}


def sharpness(image, box):
    x1, y1, x2, y2 = map(int, box)
    return cv2.Laplacian(cv2.cvtColor(image[y1:y2, x1:x2], cv2.COLOR_BGR2GRAY), cv2.CV_32F).std()


def test_blur_covers_a_short_gap_and_changes_no_result(here):
    """Green stripes, which the model does not see, lie where the spot comes and goes."""
    video = cv2.VideoWriter("a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (spots.WIDTH, spots.HEIGHT))
    for cell in [5] * 4 + [None] * 3 + [5] + [None] * 14:
        image = spots.spotted(cell)
        image[:, ::4, 1] = 200
        video.write(image)
    video.release()
    model, sources = darkparse.load(spots.write_detector(here)), ["a.avi", spots.write_image(here / "b.png")]
    darkparse.Job(sources, blur=True, labels=False, line_width=0, output="out", results="blurred.jsonl").run(model)
    is_sharp = [sharpness(image, spots.box(5)) > 50 for image in spots.read_video("out/a.avi")[0]]
    assert not any(is_sharp[:17]) and all(is_sharp[19:])
    darkparse.Job(sources, results="plain.jsonl").run(model)
    assert (here / "blurred.jsonl").read_text() == (here / "plain.jsonl").read_text()


@pytest.mark.slow
def test_the_person_who_is_missed_in_one_frame_is_blurred_there(shared, here):
    model, kept = darkparse.load(shared / "data/models/yolo-fastest-1.1/yolo-fastest-1.1.cfg"), {}
    options = {"classes": "person", "blur": True, "labels": False, "line_width": 0, "output": "out.mp4"}
    job = darkparse.Job(next(shared.glob("data/video/*.mp4")), **options)
    job.run(model, on_frame=lambda frame: frame.index in (1189, 1190, 1191) and kept.update({frame.index: frame}))
    around = np.array([kept[index].detections.xyxy[0] for index in (1189, 1191)])
    box, video = [*around[:, :2].max(0), *around[:, 2:].min(0)], cv2.VideoCapture("out.mp4")  # in both, so in between
    for _ in range(1191):
        blurred = video.read()[1]
    assert not kept[1190].detections and sharpness(blurred, box) < sharpness(kept[1190].image, box) / 3
