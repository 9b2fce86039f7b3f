import os
import threading
import time
from itertools import count, islice

import cv2
import numpy as np
import pytest

import darkparse
from darkparse.errors import SourceError
from darkparse.jobs import pipeline
from tests import spots


@pytest.fixture(params=[(1, 1), (3, 1), (2, 4)], ids=["one thread", "three threads", "batches"])
def model(here, request):
    threads, batch = request.param
    model = darkparse.load(spots.write_detector(here), threads=threads)
    if batch > 1:  # as on a GPU, the pipeline hands over several frames at once
        runner = model.runner(model.size)
        model.runner = lambda _: type("Batched", (), {"batch_size": batch, "run": runner.run})
    return model


def boxes(frames):
    return [frame.detections.xyxy[0].tolist() for frame in frames]


def test_sources_of_every_kind_in_one_series(model, here):
    paths = spots.write_images(here / "folder", 11)
    video = spots.write_video(here / "clip.mp4", 5)
    frames = list(model.stream(["folder", video, spots.spotted(7), paths[2], paths[2]]))
    assert boxes(frames) == list(map(spots.box, [*range(11), *range(5), 7, 2, 2]))
    assert [(frame.index, frame.time) for frame in frames[10:13]] == [(None, None), (0, 0), (1, 0.1)]
    assert (frames[10].source, frames[10].width, frames[10].height) == (f"folder{os.sep}10.png", 128, 64)
    assert np.array_equal(frames[10].image, spots.spotted(10))


def test_an_endless_source_is_read_only_a_little_ahead_and_leaves_no_threads(model):
    read, buffer, before = count(), spots.spotted(), threading.active_count()

    def refilled():
        for number in read:
            buffer[:] = spots.spotted(number)
            yield buffer

    stream = model.stream(refilled())
    assert boxes(islice(stream, 40)) == list(map(spots.box, range(40)))
    stream.close()
    assert next(read) <= 40 + 16 and threading.active_count() <= before


def test_an_unreadable_file_raises_in_its_turn_or_is_handed_over(model, here):
    paths = spots.write_images(here / "folder", 9)
    paths[4].write_text("not an image")
    paths[6].unlink()
    stream = model.stream(paths)
    assert len(list(islice(stream, 4))) == 4
    with pytest.raises(SourceError, match=r"4\.png"):
        next(stream)
    errors = []
    assert boxes(model.stream(paths, on_error=errors.append)) == list(map(spots.box, [0, 1, 2, 3, 5, 7, 8]))
    assert len(errors) == 2


@pytest.mark.parametrize("source", [None, 1.5, b"a.png", [[]], np.zeros((4, 4, 3))])
def test_what_is_no_source(model, source):
    with pytest.raises(SourceError):
        next(model.stream(source))


@pytest.mark.parametrize("every", [1, 3, 11])
def test_long_videos_and_folders_keep_their_order(model, here, every):
    video = spots.write_video(here / "clip.mp4", 150)
    frames = list(model.stream([video, *spots.write_images(here / "folder", 70), video], every=every))
    numbers = range(0, 150, every)
    assert boxes(frames) == list(map(spots.box, [*numbers, *range(70), *numbers]))
    assert [frame.index for frame in frames] == [*numbers, *[None] * 70, *numbers]


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_images_that_are_decoded_together_get_the_boxes_that_each_gets_alone(here, resize):
    model, random = darkparse.load(spots.write_detector(here), resize=resize, threads=2), np.random.default_rng(0)
    sizes = random.integers(8, 90, (60, 2))
    images = [cv2.resize(random.integers(0, 140, (3, 3, 3), np.uint8), size) for size in sizes]
    together = [list(frame.detections) for frame in model.stream(images, iou=0.0)]
    assert together == [list(model.detect(image, iou=0.0)) for image in images]
    assert len(set(map(len, together))) > 3


def test_large_images_after_small_ones_are_not_held_in_numbers(here, monkeypatch):
    model, paths = darkparse.load(spots.write_detector(here), threads=2), spots.write_images(here / "folder", 120)
    for number in range(60, 120):
        cv2.imwrite(str(paths[number]), spots.spotted(number).repeat(4, 0).repeat(4, 1))
    monkeypatch.setattr(pipeline, "_MOST_PIXELS", 16 * spots.WIDTH * spots.HEIGHT)
    read, load = [], pipeline.pixels_of
    monkeypatch.setattr(pipeline, "pixels_of", lambda *given, **named: read.append(0) or load(*given, **named))
    ahead = []
    for number, frame in enumerate(model.stream(paths)):
        assert (frame.detections.xyxy[0] * spots.WIDTH / frame.width).tolist() == spots.box(number)
        ahead.append(len(read) - number)
    assert len(ahead) == 120 and max(ahead[60:]) <= 6


@pytest.mark.parametrize(("form", "most_a_thread"), [(list, 16), (iter, 2)])
def test_a_slow_caller_has_no_more_frames_waiting_than_the_manual_says(here, monkeypatch, form, most_a_thread):
    model, paths = darkparse.load(spots.write_detector(here), threads=2), spots.write_images(here / "folder", 90)
    read, load = [], pipeline.pixels_of
    monkeypatch.setattr(pipeline, "pixels_of", lambda *given, **named: read.append(0) or load(*given, **named))
    held = []
    for done, _ in enumerate(model.stream(form(paths))):
        time.sleep(0.003)
        held.append(len(read) - done)
    assert len(held) == 90 and max(held) <= 2 * most_a_thread


def test_leaving_a_video_stops_its_workers(model, here):
    before, stream = threading.active_count(), model.stream(spots.write_video(here / "clip.mp4", 200))
    assert boxes(islice(stream, 30)) == list(map(spots.box, range(30)))
    stream.close()
    assert threading.active_count() <= before
