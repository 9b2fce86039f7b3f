import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from darkparse.darknet.layers.heads import Region, Yolo
from darkparse.detection.nms import corners, distance_exponent, iou, suppress


def overlap(a, b, exponent):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    result = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    if exponent is None:
        return result
    apart = math.hypot(a[0] + a[2] - b[0] - b[2], a[1] + a[3] - b[1] - b[3]) / 2
    diagonal = math.hypot(max(a[2], b[2]) - min(a[0], b[0]), max(a[3], b[3]) - min(a[1], b[1]))
    return result - (apart / diagonal) ** (2 * exponent)


@given(st.integers(0, 999), st.integers(0, 450), st.integers(1, 4), st.floats(0, 1), st.sampled_from([None, 0.6, 2.0]))
def test_equals_the_plain_greedy_loop(seed, count, classes, limit, exponent):
    random = np.random.RandomState(seed)
    boxes, scores = corners(random.uniform(0.2, 0.6, (count, 4))), random.rand(count)
    class_id, rows, kept = random.randint(classes, size=count), boxes.tolist(), []
    for at in np.argsort(-scores):
        if all(class_id[at] != class_id[won] or overlap(rows[at], rows[won], exponent) <= limit for won in kept):
            kept.append(at)
    assert suppress(boxes, scores, class_id, limit, exponent).tolist() == kept


def test_iou_has_no_plus_one_and_survives_empty_boxes():
    boxes = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [1, 1, 1, 1]], np.float32)
    np.testing.assert_allclose(iou(boxes, boxes), [[1, 1 / 3, 0], [1 / 3, 1, 0], [0, 0, 0]], 1e-6)


def test_greedynms_ignores_beta():
    kinds = ["default", "cornersnms", "greedynms", "diounms"]
    assert [distance_exponent(Yolo(nms_kind=kind, beta_nms=0.9)) for kind in kinds] == [None, None, 0.6, 0.9]
    assert distance_exponent(Region()) is None
