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


def with_keys(name, keys):
    """Darknet's recorded delta without the keys and ours with them, as [anchor, field, cell], and the head's input."""
    path = Path(__file__).parent / "gradients" / f"{name}.json"
    _, output, case = load(path)
    (loss,) = losses_of(parse_network(f"{path.with_suffix('.cfg').read_text()}\n{keys}\n", "test.cfg")).values()
    ours = loss(output, truths_of(case["truths"]), case["seen"])
    return (np.reshape(array, (3, 8, 24)).swapaxes(1, 2) for array in (case["delta"], ours, output))


def test_counters_per_class_weigh_darknets_box_objectness_and_true_class():
    recorded, ours, _ = with_keys("yolo-v4-tiny", "counters_per_class=10,60,30")
    true = recorded[..., 5:] > 0
    single, weights = true.sum(2) == 1, np.array([6, 1, 2])
    expected = recorded.copy()
    expected[single, :5] *= (true[single] @ weights)[:, None]
    expected[..., 5:] *= np.where(true, weights, 1)
    assert len(set(true[single] @ weights)) > 1
    np.testing.assert_allclose(ours[true.sum(2) < 2], expected[true.sum(2) < 2], atol=1e-3)


@pytest.mark.parametrize("name", ["yolo-v4-tiny", "region-plain"])
def test_focal_loss_scales_darknets_class_delta_to_the_gradient_of_the_papers_loss(name):
    recorded, ours, _ = with_keys(name, "focal_loss=1")
    true = recorded[..., 5:] > 0
    single = true.sum(2) == 1
    q = 1 - recorded[single, 5:].max(1, keepdims=True)
    focal, plain = ((loss(q + 1e-6) - loss(q - 1e-6)) for loss in (lambda p: 0.5 * (1 - p) ** 2 * np.log(p), np.log))
    assert single.any()
    np.testing.assert_allclose(ours[single, 5:], recorded[single, 5:] * focal / plain, atol=1e-4)
    np.testing.assert_allclose(ours[..., :5], recorded[..., :5], atol=1e-4)


def test_counters_for_other_classes_are_refused():
    with pytest.raises(CfgError, match="2 counts for 3 classes"):
        with_keys("yolo-v4-tiny", "counters_per_class=1,2")
