import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.darknet.reader import parse_network, read_network
from darkparse.doctor import cases as fixtures
from darkparse.errors import CfgError
from darkparse.training.losses import losses_of
from darkparse.training.losses.matching import Truths
from darkparse.training.losses.overlap import iou_of_centred, overlap_direction
from tests.training.small import HEAD, conv, net

CASES = sorted((Path(__file__).parent / "gradients").glob("*.json"))


def truths_of(rows, image=0):
    rows = np.array(rows, np.float32).reshape(-1, 5)
    return Truths(np.full(len(rows), image), rows[:, :4], rows[:, 4].astype(np.int64))


def load(path):
    (loss,) = losses_of(read_network(path.with_suffix(".cfg"))).values()
    output = np.asarray(fixtures.uniform(0, 576, -1.5, 1.5), np.float32).reshape(1, 24, 4, 6)
    return loss, output, json.loads(path.read_text())


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_delta_is_darknets(path):
    loss, output, case = load(path)
    assert np.abs(loss(output, truths_of(case["truths"]), case["seen"]).ravel() - case["delta"]).max() < 1e-4


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_images_of_a_batch_do_not_affect_each_other(path):
    loss, output, case = load(path)
    delta = loss(np.vstack([-output, output]), truths_of(case["truths"], image=1), case["seen"])
    assert np.abs(delta[1].ravel() - case["delta"]).max() < 1e-4
    np.testing.assert_array_equal(delta[:1], loss(-output, truths_of([]), case["seen"]))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_extreme_outputs_and_boxes_give_a_finite_delta(path):
    loss, output, _ = load(path)
    edges = truths_of([[1, 1, 1e-3, 1e-3, 0], [0, 0, 1, 1, 1], [0.5, 0.5, 1, 1, 2]])
    assert np.isfinite(loss(output * 60, edges, 0)).all()


@given(st.integers(0, 10**6))
def test_the_iou_direction_is_the_gradient_with_its_size_terms_doubled(seed):
    random = np.random.default_rng(seed)
    predicted, true = np.hstack([random.uniform(0.45, 0.55, (2, 2)), random.uniform(0.2, 0.5, (2, 2))])
    nudges = np.eye(4) * 1e-7
    slope = (iou_of_centred(predicted + nudges, true) - iou_of_centred(predicted - nudges, true)) / 2e-7
    np.testing.assert_allclose(
        overlap_direction("iou", predicted[None], true[None])[0], slope * [1, 1, 2, 2], atol=1e-5
    )


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (conv(22, 1, "linear", 0) + "[Gaussian_yolo]\nclasses=2\nnum=2\nanchors=1,1,2,2\n", "loss of .Gaussian_yolo"),
        (HEAD + "[yolo]\nclasses=2\nnum=2\nanchors=1,1,2,2\niou_thresh_kind=giou\n", "iou_thresh_kind"),
        (HEAD, "no loss"),
        (HEAD + "[avgpool]\n[softmax]\n[cost]\ntype=L1\n", "type=sse"),
        (HEAD + "[avgpool]\n[softmax]\nnoloss=1\n", "noloss"),
    ],
)
def test_a_loss_that_is_not_implemented_is_named(tail, cause):
    with pytest.raises(CfgError, match=cause):
        losses_of(parse_network(net() + tail, "test.cfg"))
