import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.detection.results import Detections
from darkparse.errors import UsageError
from darkparse.tracking.matching import Tracker
from tools import tracking_scenes
from tools.benchmark_tracking import byte_track, labelled_error, scene_error


def boxes(*rows):
    """A box is 100 pixels square, and is given as its left edge, its score and its class."""
    left, scores, classes = np.reshape(rows, (-1, 3)).T
    return Detections(left[:, None] * [1, 0, 1, 0] + [0, 0, 100, 100], scores, classes.astype(int), ["car", "truck"])


def ids(frames, fps=10, **options):
    tracker = Tracker(fps, **options)
    return [tracker.update(boxes(*rows)).track_id.tolist() for rows in frames]


@pytest.mark.parametrize("fps", [0.1, 1, 5, 25, 240])
@pytest.mark.parametrize("step", [0, 30, 100])
def test_a_track_holds_at_any_frame_rate_even_if_its_boxes_do_not_overlap(fps, step):
    assert ids([[(step * frame, 0.9, 0)] for frame in range(9)], fps)[2:] == [[1]] * 7


def test_two_objects_that_pass_each_other_keep_their_ids():
    assert ids([[(40 * frame, 0.9, 0), (500 - 40 * frame, 0.8, 0)] for frame in range(14)])[2:] == [[1, 2]] * 12


def test_an_object_with_boxes_of_two_classes_is_one_track():
    frames = [[(20 * frame, 0.9, frame % 2), (20 * frame + 5, 0.6, 1 - frame % 2)] for frame in range(9)]
    assert ids(frames)[2:] == [[1, -1]] * 7


def test_a_rider_and_a_vehicle_are_two_tracks():
    assert ids([[(0, 0.9, 0), (45, 0.4, 1)]] * 4)[-1] == [1, 2]


def test_what_flickers_gets_no_id():
    assert {id for frame in ids([[(0, 0.9, 0)], [(0, 0.9, 0)], []] * 5) for id in frame} == {-1}


def test_weak_boxes_continue_tracks_and_start_none():
    frames = [[(0, 0.9, 0)]] * 3 + [[(0, 0.2, 0), (500, 0.2, 0)]] * 30
    assert ids(frames, conf=0.25, first_id=7)[-1] == [7, -1]


@given(st.lists(st.lists(st.tuples(*[st.floats(width=32) | st.integers(0, 99)] * 4), max_size=4), max_size=8))
def test_any_boxes_come_back_as_they_were_and_no_id_is_in_a_frame_twice(frames):
    tracker = Tracker()
    for rows in frames + frames[-1:] * 3:
        xyxy = np.array(rows, np.float32).reshape(-1, 4)
        found = Detections(xyxy, np.ones(len(rows)), np.zeros(len(rows), int), ["a"]).with_columns(row=range(len(rows)))
        tracked = tracker.update(found)
        np.testing.assert_array_equal(tracked.xyxy, xyxy)
        given_ids = tracked.track_id[tracked.track_id >= 0]
        assert tracked.columns["row"].tolist() == list(range(len(rows))) and len(set(given_ids)) == len(given_ids)


def test_the_time_follows_the_frame_rate_or_is_given():
    tracker = Tracker(4)
    assert [tracker.update(boxes(), time)[:0].time for time in (None, None, 10, 10, None)] == [0, 0.25, 10, 10, 10.25]
    with pytest.raises(UsageError, match="new Tracker"):
        tracker.update(boxes(), 3)
    with pytest.raises(UsageError, match="fps"):
        Tracker(0)


@pytest.mark.slow
@pytest.mark.parametrize("every", [1, 3, 6])
@pytest.mark.parametrize("scene", tracking_scenes.SCENES)
def test_generated_scenes_are_counted_within_a_twentieth(scene, every):
    assert scene_error(scene, [7], every) < 0.05


@pytest.mark.slow
def test_few_frames_are_counted_better_than_by_byte_track():
    pytest.importorskip("trackers")
    assert scene_error(tracking_scenes.highway, [7], 6) < scene_error(tracking_scenes.highway, [7], 6, byte_track) / 2


@pytest.mark.slow
@pytest.mark.parametrize(("every", "worst"), [(1, 0.13), (3, 0.16), (6, 0.22)])
def test_the_error_against_the_labels_of_mot16(shared, every, worst):
    assert labelled_error(shared / "data/tracks", "MOT", every) < worst
