import threading
import time
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darkparse
from darkparse.errors import SourceError
from darkparse.workers import in_order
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


@given(st.lists(st.integers(0, 3), max_size=12), st.integers(1, 4))
def test_order_is_kept_whichever_item_finishes_first(delays, workers):
    results = in_order(lambda item: time.sleep(item[1] / 5000) or item[0], enumerate(delays), workers)
    assert list(results) == list(range(len(delays)))


def test_workers_overlap():
    together = threading.Barrier(3, timeout=10)
    assert sorted(in_order(lambda _: together.wait(), range(3), 3)) == [0, 1, 2]


def test_sources_of_every_kind_in_one_series(model, here):
    paths = spots.write_pictures(here / "folder", 11)
    video = spots.write_video(here / "clip.mp4", 5)
    frames = list(model.stream(["folder", video, spots.spotted(7), paths[2], paths[2]]))
    assert boxes(frames) == list(map(spots.box, [*range(11), *range(5), 7, 2, 2]))
    assert [(frame.index, frame.time) for frame in frames[10:13]] == [(None, None), (0, 0), (1, 0.1)]
    assert (frames[10].source, frames[10].width, frames[10].height) == ("folder/10.png", 128, 64)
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
    paths = spots.write_pictures(here / "folder", 9)
    paths[4].write_text("not a picture")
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
