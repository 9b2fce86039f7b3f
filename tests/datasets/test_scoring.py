import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darkparse.datasets import matching
from darkparse.datasets.labels import Labels
from darkparse.datasets.reader import read_dataset
from darkparse.datasets.scoring import score
from darkparse.detection.results import Detections
from darkparse.errors import DatasetError
from tests.datasets.samples import write, write_coco
from tools.benchmark_datasets import SIZE, as_detections, make_case, pycocotools_figures

A, B, C, NOWHERE = (0, 0, 20, 20), (40, 0, 60, 20), (0, 40, 20, 60), (70, 70, 90, 90)


def scored(truths, found, ignored=(), crowd=False, names=("a",), **options):
    """One 100x100 image and one class. `found` is best first, with confidences 0.9, 0.8, ..."""
    xyxy = np.array(truths) / 100
    box = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])
    zeros, flags = np.zeros(len(box), int), np.isin(np.arange(len(box)), ignored)
    labels = Labels((Path("a.jpg"),), names, zeros, zeros, box, flags, flags & crowd, box[:, 2:].prod(1))
    confidence = 0.9 - np.arange(len(found)) / 10
    detections = Detections(np.reshape(found, (-1, 4)), confidence, np.zeros(len(found), int), names)
    return score(labels, [detections], [(100, 100)], **options)


def test_ap_by_hand():
    found = [A, NOWHERE, A, B, NOWHERE]  # precision is 1 up to recall 1/3, and 1/2 up to 2/3
    assert scored([A, B, C], found).map50 == pytest.approx(1 / 3 + 1 / 6)
    assert scored([A, B, C], found, points=11).map50 == pytest.approx((4 + 3 / 2) / 11)
    assert scored([A, B, C], found, points=101).map50 == pytest.approx((34 + 33 / 2) / 101)


def test_the_best_threshold():
    scores = scored([A, B, C], [A, NOWHERE, A, B, NOWHERE])
    assert (scores.threshold, scores.precision, scores.recall, scores.f1) == pytest.approx((0.55, 1 / 2, 2 / 3, 4 / 7))


def test_counts_at_a_threshold():
    scores = scored([A, B, C], [(0, 0, 20, 15), NOWHERE, A, B, NOWHERE], threshold=0.65)
    assert (scores.tp, scores.fp, scores.fn, scores.mean_iou, scores.detections) == (1, 2, 2, 0.75 / 3, 5)
    assert scores.classes[0][7:] == (1, 2, 2, 0.25, 0.55)


@pytest.mark.parametrize(("match_iou", "hits"), [(0.2, 2), (0.25, 1), (0.5, 1), (0.75, 0)])
def test_the_overlap_that_a_hit_needs(match_iou, hits):
    scores = scored([A, B], [(0, 0, 20, 15), (40, 0, 60, 5)], match_iou=match_iou, threshold=0)
    assert (scores.tp, scores.map50) == (hits, hits / 2)
    assert scores.coco["map50"] == pytest.approx(51 / 101)


def test_darknet_and_coco_differ_where_they_should():
    twins = scored([A, (2, 0, 22, 20)], [A, A])  # only COCO lets the second fall back on the other label
    assert (twins.map50, twins.coco["map50"]) == (0.5, 1)
    half = scored([A], [(0, 0, 10, 20)])  # only COCO accepts an IoU of exactly 0.5
    assert (half.map50, half.coco["map50"]) == (0, 1)
    absent = scored([A], [A], names=("a", "b"))
    assert (absent.map50, absent.map50_labelled, absent.map50_95) == (0.5, 1, 1)


def test_ignored_labels_neither_help_nor_harm():
    assert scored([A, B, C], [B, B, A], ignored=[1, 2]).map50 == 1
    inside = (42, 2, 46, 6)
    assert scored([A, B], [inside, A], ignored=[1]).map50 == 0.5
    assert scored([A, B], [inside, A], ignored=[1], crowd=True).map50 == 1


def test_nothing_found_and_nothing_to_find():
    scores = scored([A], [])
    assert (scores.map50, scores.map50_95, scores.f1) == (0, 0, 0)
    with pytest.raises(DatasetError, match="nothing to score"):
        scored([A], [A], ignored=[0])


@pytest.mark.parametrize(
    ("images", "per_image", "classes", "truths", "grid"),
    [(40, 30, 5, 4, 0.01), (40, 30, 2, 6, 8), (4, 260, 1, 40, 4), (30, 6, 40, 1, 16)],
)
def test_coco_figures_equal_pycocotools(here, monkeypatch, images, per_image, classes, truths, grid):
    monkeypatch.setattr(matching, "_PAIRS_AT_A_TIME", 500)
    content, results = make_case(images, per_image, classes, truths, grid=grid)
    Image.new("L", SIZE).save(blank := io.BytesIO(), "JPEG")
    for entry in content["images"]:
        write(entry["file_name"], blank.getvalue())
    labels = read_dataset(write_coco("truth.json", content)).labels("valid")
    ours = score(labels, as_detections(results, images), [SIZE] * images).coco
    expected = pycocotools_figures(content, results)[0]
    assert expected[0] > 0.01
    np.testing.assert_allclose(
        [-1 if value is None else value for value in ours.values()], expected, atol=1e-12, rtol=0
    )
