import json
import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from darkparse import Detections
from darkparse.errors import ModelError, OutputError
from tests import spots

FOUND = Detections(
    np.array([[-5, 40, 150, 90], [200, 100, 400, 180]], np.float32),
    np.array([0.875, 0.5], np.float32),
    np.array([1, 0]),
    ("cat", "dog"),
)
TRACKED = FOUND.with_columns(track_id=[7, -1])


def test_filters_like_an_array():
    assert [box.name for box in FOUND] == ["dog", "cat"]
    assert FOUND[FOUND.names == "cat"].xyxy.tolist() == [[200, 100, 400, 180]]
    assert (len(FOUND[0]), FOUND[:0].xyxy.shape, FOUND[:0].names.shape) == (1, (0, 4), (0,))


def test_extra_columns_stay_with_their_boxes():
    found = pickle.loads(pickle.dumps(TRACKED.with_columns(colour=[[1, 2, 3], [4, 5, 6]])))[::-1]
    assert (found.track_id.tolist(), found.columns["colour"][:, 0].tolist()) == ([-1, 7], [4, 1])
    assert [(box.track_id, len(box)) for box in found] == [(None, 4), (7, 4)]
    assert FOUND.track_id is None


@pytest.mark.parametrize("columns", [{"speed": [1]}, {"speed": 3}, {"confidence": [1, 1]}])
def test_a_column_that_does_not_fit_is_refused(columns):
    with pytest.raises(ModelError):
        FOUND.with_columns(**columns)


def test_joining_puts_the_best_first_and_suppressing_drops_doubles():
    better = replace(TRACKED, confidence=FOUND.confidence + 0.1).with_columns(track_id=[8, 9])
    joined = Detections.join([TRACKED, Detections.empty(), better])
    assert joined.track_id.tolist() == [8, 7, 9, -1]
    assert joined.suppress().track_id.tolist() == [8, 9]
    assert len(Detections.join([]).suppress()) == 0


def test_classes_suppress_one_another_only_on_request():
    stacked = replace(FOUND, xyxy=FOUND.xyxy[[0, 0]])
    assert (len(stacked.suppress()), stacked.suppress(across_classes=True).names.tolist()) == (2, ["dog"])


@pytest.mark.parametrize("other", [TRACKED, replace(FOUND, class_names=("dog", "cat"))])
def test_unlike_detections_are_not_joined(other):
    with pytest.raises(ModelError, match="joined"):
        Detections.join([FOUND, other])


def test_to_dict_is_plain():
    assert json.loads(json.dumps(TRACKED.to_dict())) == {
        "xyxy": [[-5, 40, 150, 90], [200, 100, 400, 180]],
        "confidence": [0.875, 0.5],
        "class_id": [1, 0],
        "name": ["dog", "cat"],
        "track_id": [7, None],
    }


def test_prints_as_a_table():
    assert str(TRACKED).splitlines() == [
        "2 detections",
        "class  confidence   x1   y1   x2   y2  track_id",
        "dog          0.88   -5   40  150   90         7",
        "cat          0.50  200  100  400  180",
    ]
    assert repr(FOUND[:0]) == "0 detections"
    assert len(repr(FOUND[[0] * 5000]).splitlines()) == 22


def test_a_name_stays_text_in_a_terminal_and_a_notebook():
    odd = replace(FOUND, class_names=("<b>", "\x1b[2J"))
    assert "\x1b" not in repr(odd)
    assert "<td>&lt;b&gt;</td><td>0.50</td>" in odd._repr_html_()


def test_save_replaces_only_its_own_images(here):
    source, other = spots.write_images(here, 2)
    for _ in range(2):
        FOUND.save("out/boxes.png", source)
    np.testing.assert_array_equal(cv2.imread("out/boxes.png"), FOUND.draw(source))
    for path, overwrite in ((other, False), (source, True)):
        before = path.read_bytes()
        with pytest.raises(OutputError):
            FOUND.save(path, source, overwrite=overwrite)
        assert path.read_bytes() == before
    with source.open("rb") as file, Image.open(source) as pillow:
        for image in (file, pillow):
            with pytest.raises(OutputError, match="also an input"):
                FOUND.save(source, image, overwrite=True)
    FOUND.save(other, source, overwrite=True)
    np.testing.assert_array_equal(cv2.imread(str(other)), FOUND.draw(source))


@pytest.mark.parametrize("names", [["cat", "dog"], {0: "cat", 1: "dog"}, np.array(["cat", "dog"])])
def test_another_detectors_lists_become_detections(names):
    found = Detections([[1, 2, 3, 4], (5, 6, 7, 8)], [0.25, 0.5], [1.0, 0.0], names)
    assert list(found) == [((1, 2, 3, 4), 0.25, 1, "dog"), ((5, 6, 7, 8), 0.5, 0, "cat")]
    assert (found.xyxy.dtype, found.class_id.dtype, len(found[found.names == "dog"])) == (np.float32, np.int64, 1)
    assert Detections([], [], [], names).xyxy.shape == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2, 3, 4], [0.5], [0], ["a"]), r"xyxy needs a row .* shape \(4,\)"),
        (([[1, 2, 3, 4], [1]], [0.5], [0], ["a"]), "xyxy cannot be made an array"),
        (([[1, 2, 3, 4]], [0.5, 0.4], [0], ["a"]), "each of 1 boxes"),
        (([[1, 2, 3, 4]], None, [0], ["a"]), "confidence must hold numbers"),
        (([[1, 2, 3, 4]], [0.5], ["a"], ["a"]), "class_id must hold numbers"),
        (([[1, 2, 3, 4]], [0], [0.5], ["a"]), "class_id 0.5 is no index"),
        (([[1, 2, 3, 4]], [0.5], [-1], ["a"]), "class_id -1 is no index"),
        (([[1, 2, 3, 4]], [0.5], [1], ["a"]), "into the 1 class names"),
        (([[1, 2, 3, 4]], [0.5], [0], None), "must be a list"),
    ],
)
def test_what_are_no_detections(arguments, cause):
    with pytest.raises(ModelError, match=cause):
        Detections(*arguments)


def test_columns_given_to_the_constructor_are_checked_too():
    boxes = [[0, 0, 1, 1], [0, 0, 2, 2]], [0.9, 0.8], [0, 0], ["dog"]
    assert Detections(*boxes, {"depth": [5, 7]})[1].columns["depth"].tolist() == [7]
    with pytest.raises(ModelError, match="'depth' needs a row for each of 2 boxes"):
        Detections(*boxes, {"depth": [5, 7, 9]})


def test_one_name_is_not_taken_for_a_name_a_letter():
    with pytest.raises(ModelError, match="must be a list"):
        Detections([[0, 0, 1, 1]], [0.9], [0], "dog")
