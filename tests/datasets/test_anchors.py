import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darkparse
from darkparse.datasets.anchors import cluster, mean_iou, shape_iou
from tests.datasets.samples import plain, write
from tests.nets import BASE_CFG

YOLO_CFG = BASE_CFG.replace("[region]", "[yolo]").replace("softmax=1\n", "").replace("1,1,2,2", "8,8,16,16")


def test_shape_iou_by_hand():
    assert shape_iou(np.array([[2.0, 4]]), np.array([[2.0, 4], [4, 2], [1, 1]])).tolist() == [[1, 1 / 3, 1 / 8]]


def test_planted_shapes_are_found_whatever_the_count():
    random = np.random.default_rng(1)
    planted = np.array([[10, 12], [60, 20], [25, 80], [200, 150]])
    sizes = planted[random.choice(4, 60_000, p=[0.7, 0.2, 0.08, 0.02])] * random.lognormal(0, 0.05, (60_000, 2))
    np.testing.assert_allclose(cluster(sizes, 4), planted, rtol=0.01)
    assert np.array_equal(cluster(sizes[:300], 6, seed=3), cluster(sizes[:300], 6, seed=3))


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 300)), min_size=1, max_size=4))
def test_as_many_anchors_as_boxes_fit_exactly(sizes):
    sizes = np.array(sizes, float)
    anchors = cluster(sizes, len(sizes))
    assert mean_iou(sizes, anchors) == pytest.approx(1)
    assert (np.diff(anchors.prod(1)) >= 0).all()


@pytest.mark.parametrize(
    ("cfg", "options", "unit", "anchors"),
    [
        (BASE_CFG, [], "cells", [[2, 1], [1.6, 1.6], [4, 2]]),
        (BASE_CFG, ["--size", "64", "--resize", "letterbox"], "cells", [[2, 1], [1.6, 1.6], [4, 2]]),
        (BASE_CFG, ["--size", "64"], "cells", [[2, 2], [1.6, 3.2], [4, 4]]),
        (YOLO_CFG, [], "pixels", [[16, 8], [12.8, 12.8], [32, 16]]),
    ],
    ids=["region", "letterbox", "stretch", "yolo"],
)
def test_units(cli, cfg, options, unit, anchors):
    words = "anchors", plain(), "--cfg", write("my.cfg", cfg), "-k", 3, *options
    report = json.loads(cli(*words, "--format", "json").stdout)
    assert (report["unit"], report["anchors"], report["mean_iou"]) == (unit, anchors, pytest.approx(1))
    assert report["line"] in cli(*words).stdout.splitlines()


def test_the_comparisons_by_hand(here):
    found = darkparse.cluster_anchors(plain(), cfg=write("my.cfg", BASE_CFG))
    assert len(found.anchors) == 2
    assert found.current_mean_iou == pytest.approx((0.64 + 0.5 + 0.5) / 3)
    write("set/labels/a.txt", "")
    write("set/labels/b.txt", f"0 .5 .5 {128 / 600} {128 / 600}")
    assert darkparse.cluster_anchors("set", 1).faster_rcnn_mean_iou == pytest.approx(1)


def test_sweep_plot_and_refusals(cli, here):
    report = json.loads(cli("anchors", plain(), "-k", 2, "--sweep", "--format", "json", "--plot", "a.svg").stdout)
    assert report["sweep"]["1"] < report["sweep"]["2"] == report["mean_iou"] < report["sweep"]["3"]
    assert "<svg" in (here / "a.svg").read_text()
    assert "Cannot make 5 anchors from 3 boxes" in cli("anchors", "set").stderr
    assert "also an input" in cli("anchors", "set", "-k", 1, "--plot", "set/images/a.jpg").stderr
    assert cli("anchors", "set", "--plot", "set/classes.names").exit_code == 2


@pytest.mark.parametrize(
    ("dataset", "size", "least"), [("bccd/train.txt", (384, 288), 0.8515), ("voc100", 416, 0.6475)]
)
def test_real_boxes_fit_better_than_with_darknets_anchors(shared, dataset, size, least):
    assert darkparse.cluster_anchors(shared / "data/datasets" / dataset, 5, size=size).mean_iou >= least
