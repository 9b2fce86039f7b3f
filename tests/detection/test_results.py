import numpy as np
import pytest

from darkparse import Detections

FOUND = Detections(
    np.array([[-5, 40, 150, 90], [200, 100, 400, 180]], np.float32),
    np.array([0.9, 0.5], np.float32),
    np.array([1, 0]),
    ("cat", "dog"),
)


def drawn(name):
    return Detections(FOUND.xyxy, FOUND.confidence, np.array([0, 0]), (name,)).draw(np.zeros((200, 300), np.uint8))


def test_filters_like_an_array():
    assert [box.name for box in FOUND] == ["dog", "cat"]
    assert FOUND[FOUND.names == "cat"].xyxy.tolist() == [[200, 100, 400, 180]]
    assert (len(FOUND[0]), FOUND[:0].xyxy.shape, FOUND[:0].names.shape) == (1, (0, 4), (0,))


def test_drawing_marks_the_edges_of_a_copy():
    image = np.zeros((200, 300, 3), np.uint8)
    result = FOUND.draw(image)
    assert result[90, 75].any()
    assert not result[70, 75].any()
    assert not image.any()
    assert FOUND.draw(image[:1, :1]).shape == (1, 1, 3)


@pytest.mark.parametrize(("name", "legible"), [("кошка", True), ("Käse", True), ("猫", False), ("חתול", False)])
def test_a_name_is_drawn_or_gives_way_to_its_number(name, legible):
    assert np.array_equal(drawn(name), drawn("0")) != legible
