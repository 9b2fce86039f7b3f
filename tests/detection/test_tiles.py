import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darkparse
from darkparse import Detections
from darkparse.detection.tiles import Tiling
from darkparse.errors import ModelError
from tests import spots

SIDES = st.integers(1, 700)


def seen_through(window, objects, score=0.9, largest_tile=np.inf):
    """What a faultless detector reports of `objects` in a tile: the part of each that shows."""
    corner = np.tile(window[:2], 2)
    parts = np.array(objects, np.float32).clip(corner, np.tile(window[2:], 2)) - corner
    parts = parts[(parts[:, 2:] > parts[:, :2]).all(1) & (window[2] - window[0] <= largest_tile)]
    return Detections(parts.astype(np.float32), np.full(len(parts), score), np.zeros(len(parts), int), ("thing",))


@given(st.tuples(SIDES, SIDES), st.tuples(st.integers(40, 900), st.integers(40, 900)), st.floats(0, 0.7))
def test_tiles_cover_the_image_and_overlap_as_asked(image, tile, overlap):
    windows = np.array(Tiling(image, tile, overlap).windows)
    assert windows[-1].tolist() == [0, 0, *image]
    smallest = windows[(windows[:, 2:] - windows[:, :2] == np.minimum(tile, image)).all(1)]
    for axis in (0, 1):
        starts, stops = np.unique(smallest[:, axis::2], axis=0).T
        assert (starts[0], stops[-1]) == (0, image[axis])
        assert (stops[:-1] - starts[1:] >= overlap * tile[axis] - 1).all()


@pytest.mark.parametrize("largest_tile", [200, np.inf], ids=["from pieces alone", "with larger tiles"])
@given(st.integers(0, 9999), st.sampled_from([0, 0.1, 0.2, 0.5]))
def test_an_object_is_found_once_and_whole_wherever_the_seams_fall(largest_tile, seed, overlap):
    random = np.random.RandomState(seed)
    corner = random.uniform(0, 500, 2)
    thing = np.hstack([corner, corner + np.exp(random.uniform(np.log(30), np.log(480), 2))])
    tiling = Tiling((1400, 1000), (200, 200), overlap)
    parts = [seen_through(window, [thing], random.uniform(0.5, 1), largest_tile) for window in tiling.windows]
    np.testing.assert_allclose(tiling.merged(parts, 0.45, None).xyxy, [thing], atol=0.01)


def test_neighbours_on_a_seam_stay_apart():
    cars = [[x, y, x + 30, y + 18] for x in range(0, 560, 33) for y in range(0, 380, 21)]
    tiling = Tiling((600, 400), (200, 200), 0.2)
    found = tiling.merged([seen_through(window, cars) for window in tiling.windows], 0.45, None)
    assert sorted(found.xyxy.tolist()) == sorted(cars)


def test_a_faint_guess_does_not_stretch_a_good_box():
    tiling = Tiling((360, 200), (200, 200), 0.2)
    sights = [([100, 50, 200, 90], 0.9), ([160, 50, 350, 90], 0.01), ([0, 0, 0, 0], 0)]
    parts = [seen_through(window, [box], score) for window, (box, score) in zip(tiling.windows, sights, strict=True)]
    assert tiling.merged(parts, 0.45, None).xyxy[0].tolist() == [100, 50, 200, 90]


@pytest.fixture
def model(here):
    return darkparse.load(spots.write_detector(here), threads=2)


def test_tiles_find_what_shrinking_loses_and_the_loss_is_mentioned_once(model, caplog):
    image = np.zeros((640, 1280, 3), np.uint8)
    image[85:89, 1221:1229] = spots.BLUE
    expected = [(np.add(spots.box(6), [1152, 64] * 2)).tolist()]
    with caplog.at_level(logging.INFO, "darkparse"):
        model.detect(spots.spotted())
        for tile in ((128, 64), "128x64", np.array([128, 64])):
            assert model.detect(image, tile=tile, overlap=0).xyxy.tolist() == expected
        frames = model.stream([image] * 3, tile=(128, 64), overlap=0)
        assert [frame.detections.xyxy.tolist() for frame in frames] == [expected] * 3
        assert "--tile" not in caplog.text
        assert len(model.detect(image)) == len(model.detect(image)) == 0
    assert caplog.text.count("--tile") == 1


def test_an_image_that_fits_one_tile_gives_the_same_as_without(model):
    assert model.detect(spots.spotted(5), tile=500).to_dict() == model.detect(spots.spotted(5)).to_dict()


def test_nothing_in_any_tile(model):
    found = model.detect(spots.spotted(), tile=32)
    assert (found.xyxy.shape, found.class_names, dict(found.columns)) == ((0, 4), model.names, {})


@pytest.mark.parametrize("wrong", [{"tile": 0}, {"tile": "big"}, {"tile": 1}, {"tile": 64, "overlap": 20}])
def test_unusable_tiles_are_refused(model, wrong):
    with pytest.raises(ModelError, match=r"tile|size"):
        model.detect(np.zeros((400, 400), np.uint8), **wrong)
