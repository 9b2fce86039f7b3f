import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse import Detections
from darkparse.detection import drawing
from darkparse.errors import OutputError

BLACK = np.zeros((200, 300, 3), np.uint8)


def boxes(xyxy, name="car"):
    return Detections(np.array(xyxy, np.float32), np.full(len(xyxy), 0.9), np.zeros(len(xyxy), int), (name,))


@pytest.mark.parametrize("width", [0, 1, 2, 5])
def test_a_line_of_the_asked_width_goes_around_the_box_on_a_copy(width):
    expected = np.zeros((200, 300), bool)
    expected[40 - width : 90 + width, 50 - width : 150 + width] = True
    expected[40:90, 50:150] = False
    drawn = boxes([[50, 40, 150, 90]]).draw(BLACK, labels=False, line_width=width)
    np.testing.assert_array_equal(drawn.any(2), expected)
    assert not BLACK.any()


@pytest.mark.parametrize("width", [-1, 1.5, 10**6])
def test_other_line_widths_are_refused(width):
    with pytest.raises(OutputError, match="line_width"):
        boxes([[50, 40, 150, 90]]).draw(BLACK, line_width=width)


def test_labels_leave_small_objects_on_a_large_image_visible():
    cars = [[x, y, x + 60, y + 30] for x in range(500, 1500, 80) for y in range(500, 1000, 45)]
    drawn = boxes(cars).draw(np.zeros((3000, 4000), np.uint8)).any(2)
    assert max(drawn[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in cars) < 0.15
    assert drawn.sum() > 2 * boxes(cars).draw(np.zeros((3000, 4000), np.uint8), labels=False).any(2).sum()


@given(st.integers(0, 999))
def test_labels_never_overlap(seed):
    random, areas = np.random.RandomState(seed), []
    corner = random.uniform(-20, 280, (40, 2))

    def white(text, size, colour):
        areas.append(np.prod(drawing._label_size(text, size)))
        return 255

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "_label", white)
        crowd = boxes(np.hstack([corner, corner + random.uniform(5, 150, (40, 2))]))
        drawn = crowd.with_columns(track_id=np.arange(40)).draw(BLACK, line_width=0)
    assert np.count_nonzero(drawn[..., 0]) == sum(areas) > 0


def test_a_track_is_shown_once_it_is_confirmed():
    found = boxes([[50, 40, 150, 90]])
    plain, unconfirmed, three, four = (
        one.draw(BLACK) for one in (found, *(found.with_columns(track_id=[track]) for track in (-1, 3, 4)))
    )
    assert np.array_equal(plain, unconfirmed)
    assert not np.array_equal(three, four)


def test_blur_leaves_no_detail_in_the_box_and_touches_nothing_else():
    noise = np.random.RandomState(0).randint(0, 256, BLACK.shape).astype(np.uint8)
    drawn = boxes([[-9, 40.5, 149.5, 90]]).draw(noise, blur=True, labels=False, line_width=0)
    assert drawn[40:90, :150].std() < noise.std() / 10
    drawn[40:90, :150] = noise[40:90, :150]
    np.testing.assert_array_equal(drawn, noise)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500, 4), (500, 3, 3)])
def test_odd_boxes_on_odd_images(shape):
    odd = boxes([[np.nan] * 4, [-np.inf, -1e9, np.inf, 1e9], [2, 2, 2, 2], [9, 9, 1, 1], [900, 900, 999, 999]])
    assert odd.draw(np.zeros(shape, np.uint8), blur=True, line_width=9).shape == (*shape[:2], 3)


def test_in_place_in_chosen_colours_without_a_score():
    image = BLACK.copy()
    drawing.draw_boxes(image, [((50, 40, 150, 90), None, 7, "car")], colours={7: (1, 2, 3)}, in_place=True)
    assert image[90, 100].tolist() == [1, 2, 3]


@pytest.mark.parametrize(("name", "legible"), [("кошка", True), ("Käse", True), ("猫", False), ("חתול", False)])
def test_a_name_is_drawn_or_gives_way_to_its_number(name, legible):
    named, numbered = (boxes([[50, 40, 150, 90]], text).draw(BLACK) for text in (name, "0"))
    assert np.array_equal(named, numbered) != legible
