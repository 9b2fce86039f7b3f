import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darkparse
from darkparse.errors import UsageError
from darkparse.tracking import counting
from darkparse.tracking.counting import Event, ObjectCounter, Tally
from darkparse.tracking.matching import Tracker
from darkparse.tracking.places import Line
from tests import spots
from tools.benchmark_tracking import as_detections, endless_counter, endless_frames

UPRIGHT = "100,0,100,100"
SQUARE = [(100, 0), (200, 0), (200, 100), (100, 100)]


def counts(lines, *paths):
    """Each path is the centres of one car, 20 pixels square, frame by frame."""
    tally = Tally([Line.of(line) for line in lines])
    for track, path in enumerate(paths, 1):
        for x, y in path:
            tally.add("clip.mp4", 0, [{"name": "car", "track_id": track, "box": [x - 10, y - 10, x + 10, y + 10]}])
    return dict(tally.total["car"])


@pytest.mark.parametrize("line", ["100,0,100,100", "100,100,100,0", "90,0,110,100"])
def test_directions_are_the_images_whichever_end_comes_first(line):
    there, back = [(50, 50), (150, 50)], [(150, 50), (50, 50)]
    assert counts([line], there, there + back) == {"objects": 2, "right": 2, "left": 1}


def test_several_lines_are_numbered_and_end_where_they_end():
    lines = "0,100,100,100", "200,0,200,100"
    assert counts(lines, [(50, 50), (50, 150), (250, 150), (250, 50), (150, 50)]) == {
        "objects": 1,
        "down 1": 1,
        "left 2": 1,
    }


def test_jitter_on_the_line_is_no_crossing():
    assert counts([UPRIGHT], [(50, 50), *[(101, 50), (99, 50)] * 9, (150, 50)]) == {"objects": 1, "right": 1}


@given(st.lists(st.integers(0, 200), max_size=30), st.sampled_from([0, 200]), st.sampled_from([0, 200]))
def test_crossings_add_up_to_where_an_object_ends(steps, first, last):
    found = counts([UPRIGHT], [(x, 50) for x in (first, *steps, last)])
    assert found.get("right", 0) - found.get("left", 0) == (last - first) // 200


def test_a_crossing_before_the_track_had_its_id_counts():
    tally = Tally([Line(100, 0, 100, 100)])
    for index, (track, x) in enumerate([(None, 85), (None, 95), (1, 105)]):
        for box in (
            {"track_id": None, "box": [500, 40, 520, 60]},
            {"track_id": track, "box": [x - 10, 40, x + 10, 60]},
        ):
            tally.add("clip.mp4", index, [{"name": "car", **box}])
    assert tally.total == {"car": {"objects": 1, "right": 1}}


def events_of(xs, counter, names=None, fps=10):
    """One object, 20 pixels square, is at each x in turn, or unseen. Each event comes with the frame that gave it."""
    tracker, events = Tracker(fps), []
    for frame, x in enumerate(xs):
        xyxy = np.array([] if x is None else [x - 10, 40, x + 10, 60], float).reshape(-1, 4)
        classes = np.full(len(xyxy), names[frame] == "t" if names else 0, int)
        found = darkparse.Detections(xyxy, np.ones(len(xyxy)), classes, ["car", "truck"])
        events += [(frame, event) for event in counter.update(tracker.update(found))]
    return events


def test_a_visit_to_a_zone_and_a_crossing_are_events():
    counter = ObjectCounter({"gate": "50%,0%,50%,100%"}, {"yard": SQUARE}, size=(300, 100))
    assert events_of(range(61, 250, 10), counter) == [
        (5, Event("enter", "yard", None, 1, "car", 4, 0.4, occupancy=1)),
        (10, Event("cross", "gate", "right", 1, "car", 9, 0.9)),
        (15, Event("leave", "yard", None, 1, "car", 14, 1.4, pytest.approx(1), occupancy=0)),
    ]
    assert counter.counts == {"car": {"objects": 1, "right gate": 1, "enter yard": 1, "leave yard": 1}}
    assert counter.columns == ["objects", "left gate", "right gate", "enter yard", "leave yard"]


def test_what_appears_in_a_zone_enters_it_and_what_vanishes_leaves():
    counter = ObjectCounter(zones=[SQUARE])
    events = [event for _, event in events_of([None] * 2 + [150] * 10 + [None] * 5 + [150] * 3 + [None] * 30, counter)]
    assert [(event.kind, event.place, event.frame) for event in events] == [("enter", "1", 2), ("leave", "1", 20)]
    assert events[1].dwell == pytest.approx(1.8) and counter.occupancy == {"1": 0}


def test_occupancy_and_the_end_of_a_video():
    tracker, counter = Tracker(), ObjectCounter(zones=["in=100,0,200,0,200,100,100,100", "0,0,50,0,0,50"])
    for _ in range(6):
        counter.update(tracker.update(as_detections(np.array([[x, 40, x + 20, 60] for x in (105, 160, 300)]))))
    assert counter.occupancy == {"in": 2, "2": 0}
    assert [event.dwell for event in counter.finish()] == pytest.approx([0.2, 0.2])
    assert counter.occupancy == {"in": 0, "2": 0} and counter.finish() == []


def test_jitter_on_a_zones_border_is_no_visit_and_a_narrow_zone_can_be_entered():
    assert events_of([90] * 3 + [99, 101] * 9, ObjectCounter(zones=[SQUARE])) == []
    narrow = ObjectCounter(zones=["99,0,102,0,102,100,99,100"])
    assert [event.kind for _, event in events_of(np.arange(90, 110, 0.5), narrow)] == ["enter", "leave"]


def test_a_track_is_counted_under_its_commonest_class():
    counter = ObjectCounter([UPRIGHT])
    ((_, event),) = events_of(range(55, 175, 10), counter, "cccccctttttt")
    assert event.name == "car" and counter.counts == {"truck": {"objects": 1, "right": 1}}


@pytest.mark.parametrize(("xs", "count"), [(range(35, 100, 15), 1), (range(20, 70, 15), 0), ([95] * 5, 0)])
def test_an_object_that_is_lost_as_it_steps_over_a_line_crosses_it(xs, count):
    assert len(events_of([*xs, *[None] * 30], ObjectCounter([UPRIGHT]))) == count


def test_another_trackers_boxes_need_their_time():
    counter, found = ObjectCounter([UPRIGHT]), as_detections(np.array([[0, 0, 9, 9]]))
    for wrong, message in ((found, "no track_id"), (found.with_columns(track_id=[4]), "no time")):
        with pytest.raises(UsageError, match=message):
            counter.update(wrong)
    assert counter.update(found.with_columns(track_id=[4]), 0.0) == [] and counter.counts["object"]["objects"] == 1


@pytest.mark.parametrize("every", [1, 2, 5])
def test_zone_times_on_a_generated_video_are_within_a_frame(here, every):
    """A red square moves at 150 pixels a second. The detector is a threshold, as any detector will do."""
    video = cv2.VideoWriter(str(here / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (640, 96))
    for frame in range(100):
        image = np.zeros((96, 640, 3), np.uint8)
        image[30:70, 6 * frame : 6 * frame + 40] = spots.RED
        video.write(image)
    video.release()
    counter = ObjectCounter(zones=["30%,0,70%,0,70%,100%,30%,100%"], size=(640, 96))
    tracker, events = Tracker(25 / every), []
    for image in spots.read_video(here / "a.avi")[0][::every]:
        x, y, width, height = cv2.boundingRect(np.uint8(image[..., 2] > 128))
        events += counter.update(tracker.update(as_detections(np.array([[x, y, x + width, y + height]]))))
    enter, leave = events
    truth = (192 - 20) / 150, (448 - 20) / 150, 256 / 150
    assert (enter.time, leave.time, leave.dwell) == pytest.approx(truth, abs=every / 25)


def test_a_tally_gives_the_events_of_each_sequence_at_its_own_size():
    tally, events = Tally(["mid=50%,0,50%,100%"], {"right": "50%,0,100%,0,100%,100%,50%,100%"}), []
    for source, width in (("a.mp4", 200), ("b.mp4", 400)):
        for index, x in enumerate((0.4 * width, 0.6 * width)):
            box = {"name": "car", "track_id": 1, "box": [x - 10, 40, x + 10, 60]}
            events += tally.add(source, index, [box], index / 2, (width, 100))
    assert [(source, event.kind, event.time) for source, event in events + tally.finish()] == [
        (source, *event) for source in ("a.mp4", "b.mp4") for event in (("cross", 0.5), ("enter", 0.5), ("leave", 1))
    ]
    assert tally.total == {"car": {"objects": 2, "right mid": 2, "enter right": 2, "leave right": 2}}


@pytest.mark.slow
def test_memory_stays_level(monkeypatch):
    monkeypatch.setattr(counting, "_TRACKS_REMEMBERED", 5)
    tracker, counter, blocks = Tracker(), endless_counter(), np.zeros(5000)
    for number, found in enumerate(endless_frames(5000, 10)):
        counter.update(tracker.update(found))
        blocks[number] = sys.getallocatedblocks()
    assert counter.counts["object"]["objects"] == 25 + 9 * 26  # all but the first start part of the way along
    assert max(blocks[4000:]) - max(blocks[2000:3000]) < 500


@pytest.mark.parametrize(
    "line", ["1,2,3", "a,b,c,d", "0.5,0,0.5,1", "0,0,nan,9", "0,0,inf,9", 5, "0,0,5%,9", [(1,), 2]]
)
def test_what_is_no_line(line):
    with pytest.raises(UsageError, match="pixels"):
        Line.of(line)


@pytest.mark.parametrize("line", [" 10 , 50 % ,100%,50.0", [(10, "50%"), ("100%", 50)], np.array([10, 50, 200, 50])])
def test_a_line_in_every_form(line):
    assert Line.of(line, (200, 100)) == (10, 50, 200, 50)


@pytest.mark.parametrize(
    ("zones", "message"),
    [(["0,0,9,9"], "corners"), (["0,0,5,5,9,9"], "nothing"), (["2=0,0,9,0,9,9", "0,0,9,0,9,9"], "called '2'")],
)
def test_what_is_no_zone(zones, message):
    with pytest.raises(UsageError, match=message):
        ObjectCounter(zones=zones)
