"""The bundled model."""

import numpy as np
import pytest

import darkparse
from darkparse.detection.nms import iou
from darkparse.zoo.bundled import WEIGHTS_FOLDER
from tests import libdarknet
from tools.conformance import ROOT

EXAMPLE = WEIGHTS_FOLDER / "codes.jpg"
DRAWN = {"barcode": (162, 351, 483, 494), "qr": (666, 252, 879, 469)}  # where the example's codes lie


@pytest.fixture(scope="module")
def model():
    return darkparse.load("codes", tune=False)


def test_it_is_small_and_its_cfg_is_the_recipes():
    assert (WEIGHTS_FOLDER / "codes.weights").stat().st_size < 3_000_000
    assert (WEIGHTS_FOLDER / "codes.cfg").read_text() == (ROOT / "tools/codes/codes.cfg").read_text()


def test_it_finds_both_codes_in_the_example(model):
    found = model.detect(EXAMPLE)
    assert sorted(found.names) == sorted(DRAWN)
    assert iou(found.xyxy, np.array([DRAWN[name] for name in found.names], float)).diagonal().min() > 0.7


def test_real_codes_get_the_right_top_box(model, shared):
    paths = sorted(shared.glob("data/datasets/codes/*/*"))
    right = [list(model.detect(path).names[:1]) == [path.parent.name] for path in paths]
    assert right == [True] * 50


@pytest.mark.parametrize(("dataset", "images", "least"), [("voc100", 100, 92), ("coco128-val", 128, 123)])
def test_ordinary_photographs_give_nothing(model, shared, dataset, images, least):
    empty = [not len(frame.detections) for frame in model.stream(shared / f"data/datasets/{dataset}/images")]
    assert len(empty) == images
    assert sum(empty) >= least


@libdarknet.needs_darknet
def test_darknet_loads_it_and_agrees(model):
    files = model.files.model, model.files.weights
    rows = libdarknet.ask(libdarknet.detections, *files, model.prepare(EXAMPLE)[0], model.size, 2, 0.25, 0.45)
    found = model.detect(EXAMPLE)
    np.testing.assert_allclose(rows[rows[:, 5].argsort(), 4], found.confidence[found.class_id.argsort()], atol=1e-3)
