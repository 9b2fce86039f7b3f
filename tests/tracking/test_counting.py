import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.errors import UsageError
from darkparse.tracking import counting
from darkparse.tracking.counting import Line, Tally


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
    assert counts(["100,0,100,100"], [(50, 50), *[(101, 50), (99, 50)] * 9, (150, 50)]) == {"objects": 1, "right": 1}


@given(st.lists(st.integers(0, 200), max_size=30), st.sampled_from([0, 200]), st.sampled_from([0, 200]))
def test_crossings_add_up_to_where_an_object_ends(steps, first, last):
    found = counts(["100,0,100,100"], [(x, 50) for x in (first, *steps, last)])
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


def test_memory_stays_level(monkeypatch):
    monkeypatch.setattr(counting, "_TRACKS_REMEMBERED", 5)
    tally = Tally()
    for index in range(100):
        tally.add("0", index, [{"name": "car", "track_id": track, "box": [0, 0, 1, 1]} for track in (1, index + 2)])
    assert tally.total["car"]["objects"] == 101 and len(tally._last_clear) == 5


@pytest.mark.parametrize("line", ["1,2,3", "a,b,c,d", "0.5,0,0.5,1", "0,0,nan,9", "0,0,inf,9", 5])
def test_what_is_no_line(line):
    with pytest.raises(UsageError, match="pixels"):
        Line.of(line)
