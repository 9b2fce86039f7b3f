import numpy as np
import pytest

import darkparse
from darkparse.darknet.reader import parse_network
from darkparse.detection.decoder import Decoder
from darkparse.detection.nms import corners
from tests import libdarknet
from tests.nets import BASE_CFG, noise_image, write_model

YOLO = BASE_CFG.replace("[region]", "[yolo]").replace("softmax=1", "mask={}").replace("num=2", "num=4")
YOLO = YOLO.replace("1,1,2,2", "4,6, 8,12, 16,24, 32,8")


def one_cell(cfg, fields, conf=0.25):
    """The candidates when only the first anchor at column 6, row 1 holds anything."""
    network = parse_network(cfg, "base")
    head = np.full((1, *network.outputs[0].shape), -30, np.float32)
    head[0, : len(fields), 1, 6] = fields
    return Decoder(network).candidates([head], conf)


def test_a_box_is_centred_in_its_cell_of_a_wide_grid():
    found = one_cell(BASE_CFG, [0, 0, 0, np.log(2), 30, 0, 30])
    np.testing.assert_allclose(found.box * [64, 32, 64, 32], [[52, 12, 8, 16]], 1e-6)
    assert found.class_id.tolist() == [1]


def test_the_users_threshold_is_the_only_one():
    found = one_cell(BASE_CFG + "thresh=.6\n", [0, 0, 0, 0, np.log(0.2 / 0.8), 0, 0], conf=0.005)
    np.testing.assert_allclose(found.score, [0.1, 0.1], 1e-5)


@pytest.mark.parametrize(("mask", "size"), [("0,1", [4, 6]), ("2,1", [16, 24])])
def test_the_mask_picks_the_anchors(mask, size):
    np.testing.assert_allclose(one_cell(YOLO.format(mask), [0, 0, 0, 0, 30, 30]).box[0, 2:] * [64, 32], size, 1e-6)


@pytest.mark.parametrize(("point", "centre"), [("center", [52, 12]), ("left_top", [54, 15]), ("right_bottom", [50, 9])])
def test_gaussian_points_and_uncertainty(point, centre):
    cfg = YOLO.format(0).replace("[yolo]", f"[Gaussian_yolo]\nyolo_point={point}").replace("filters=14", "filters=11")
    found = one_cell(cfg, [0] * 8 + [30, 30])
    np.testing.assert_allclose([*found.box[0, :2] * [64, 32], *found.score], [*centre, 0.5], 1e-6)


def test_classfix_drops_weak_objectness():
    assert len(one_cell(BASE_CFG, [0, 0, 0, 0, -0.1, 30]).score) == 1
    assert len(one_cell(BASE_CFG + "classfix=-1\n", [0, 0, 0, 0, -0.1, 30]).score) == 0


def test_a_diverged_head_gives_finite_boxes():
    assert np.isfinite(one_cell(BASE_CFG, [1e4, -1e4, 1e4, 1e4, 1e4, 1e4]).box).all()


@libdarknet.needs_darknet
@pytest.mark.parametrize("cfg", [BASE_CFG, BASE_CFG + "background=1\n", YOLO.format("1,3")], ids=["v2", "bg", "v3"])
@pytest.mark.parametrize("size", [(101, 77), (200, 31)])
def test_letterboxed_detections_are_darknets(tmp_path, cfg, size):
    path, image = write_model(tmp_path, cfg.replace("width", "batch=1\nwidth")), noise_image(*size)
    model = darkparse.load(path, resize="letterbox")
    files = path, path.with_suffix(".weights")
    theirs = libdarknet.ask(libdarknet.detections, *files, model.prepare(image)[0], size, 2, 0.3, 0.2)
    ours = model.detect(image, 0.3, 0.2, clip=False)
    rows = np.column_stack([ours.xyxy / (size * 2), ours.confidence, ours.class_id])
    expected = np.column_stack([corners(theirs[:, :4]), theirs[:, 4:]])
    assert len(expected) > 5
    assert rows.shape == expected.shape
    assert (np.abs(rows[:, None] - expected).max(2).min(0) < 1e-4).all()
