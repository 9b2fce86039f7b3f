"""Detections against labels: mAP and counts as in Darknet's `detector map`, the best thresholds, and COCO's figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from darkparse.datasets.coco_scoring import coco_scores
from darkparse.datasets.labels import Doubles, Flags, Labels
from darkparse.datasets.matching import MATCH_IOU, Matches, Verdicts, envelope, judge, match, precision_at
from darkparse.detection.results import Detections
from darkparse.errors import DatasetError, require_fractions

CONF = 0.005  # Darknet scores every detection above this
CURVE_RECALLS = np.linspace(0, 1, 501)


class ClassScores(NamedTuple):
    """From `precision` to `mean_iou`, these are at `Scores.threshold`.

    `threshold` is where this class's own F1 peaks, or None if it has no hit.
    """

    name: str
    labels: int
    ap50: float
    ap50_95: float | None
    precision: float
    recall: float
    f1: float
    tp: int
    fp: int
    fn: int
    mean_iou: float
    threshold: float | None


@dataclass(frozen=True, eq=False)
class Scores:
    """Figures from 0 to 1. As in Darknet, `map50` counts a class without labels as 0; `map50_labelled` leaves it out.

    Both are at `match_iou`. From `precision` to `mean_iou`, the figures are for detections above `threshold`, and as in
    Darknet a false alarm counts as an IoU of 0. `detections` counts all that were scored. `curves` is each class's
    precision at CURVE_RECALLS. `size` and `ms_per_image` are set by `evaluate`.
    """

    map50: float
    map50_95: float | None
    map50_labelled: float
    match_iou: float
    threshold: float
    precision: float
    recall: float
    f1: float
    tp: int
    fp: int
    fn: int
    mean_iou: float
    images: int
    labels: int
    detections: int
    points: int
    coco: dict[str, float | None] = field(repr=False)
    classes: tuple[ClassScores, ...] = field(repr=False)
    curves: Doubles = field(repr=False)
    size: tuple[int, int] | None = None
    ms_per_image: float | None = None

    def as_dict(self) -> dict[str, Any]:
        """What `eval --format json` prints."""
        plain = {key: value for key, value in vars(self).items() if key != "curves"}
        return plain | {"classes": [scores._asdict() for scores in self.classes]}


def score(
    labels: Labels,
    detections: Sequence[Detections],
    sizes: Sequence[tuple[int, int]],
    *,
    points: int = 0,
    coco: bool = True,
    match_iou: float = MATCH_IOU,
    threshold: float | None = None,
) -> Scores:
    """Score each image's detections, given its width and height.

    AP is the area under the precision envelope, or with `points` its mean at that many recalls. A hit overlaps its
    label by more than `match_iou`. Hits and mistakes are counted above `threshold`, by default where F1 peaks.
    """
    check_scorable(labels, points, match_iou, threshold)
    return score_matches(match(labels, detections, sizes, match_iou), points=points, coco=coco, threshold=threshold)


def score_matches(
    matches: Matches,
    *,
    points: int = 0,
    coco: bool = True,
    threshold: float | None = None,
    least: float = 0.0,
    first_wins: bool = False,
) -> Scores:
    """`least` is the confidence that the detections were cut off at. `first_wins` is for the counts, as in `judge`."""
    labels, verdicts = matches.labels, judge(matches)
    hit, counted, confidence = verdicts.hit, verdicts.counted, matches.confidence
    if first_wins:
        verdicts = judge(matches, first_wins=True)
    truths = np.bincount(labels.class_id[~labels.ignored], minlength=len(labels.names))
    if threshold is None:
        threshold = _best_threshold(confidence[counted], hit[counted], int(truths.sum()), least) or least
    shown = counted & (confidence > threshold)
    summary, strict_ap = coco_scores(matches) if coco else ({}, [None] * len(truths))
    classes, curves = [], []
    for name, total, rows, strict in zip(labels.names, truths.tolist(), matches.class_slices(), strict_ap, strict=True):
        hits = hit[rows][counted[rows]]
        ranks = np.flatnonzero(hits) + 1
        if points:
            ap = precision_at(np.arange(points) / (points - 1), ranks, total).mean()
        else:
            ap = envelope(ranks).sum() / max(total, 1)
        best = _best_threshold(confidence[rows][counted[rows]], hits, total, least)
        classes.append(ClassScores(name, total, float(ap), strict, *_counts(verdicts, rows, shown, total), best))
        curves.append(precision_at(CURVE_RECALLS, ranks, total))
    ap50 = np.array([scores.ap50 for scores in classes])
    means = float(ap50.mean()), summary.get("map50_95"), float(ap50[truths > 0].mean())
    counts = _counts(verdicts, slice(None), shown, int(truths.sum()))
    totals = len(labels), int(truths.sum()), int(counted.sum())
    figures = (*means, matches.match_iou, threshold, *counts, *totals)
    return Scores(*figures, points, summary, tuple(classes), np.array(curves))


def check_scorable(
    labels: Labels, points: int = 0, match_iou: float = MATCH_IOU, threshold: float | None = None
) -> None:
    require_fractions(match_iou=match_iou, threshold=threshold or 0)
    if points != 0 and not 2 <= points <= 1001:
        raise DatasetError(f"points must be 0, for the whole curve, or a count such as 11 or 101, not {points}.")
    if labels.ignored.all():
        raise DatasetError(
            f"{labels.images[0].parent}: no image here has a label that counts, so there is nothing to score. "
            "Check the label files."
        )


def _best_threshold(confidence: Doubles, hit: Flags, truths: int, least: float) -> float | None:
    """Where F1 peaks: the shortest decimal near the middle between the last detection worth keeping and the next."""
    if not hit.any():
        return None
    levels = np.unique(confidence[hit])
    ascending = np.sort(confidence)
    below = np.searchsorted(ascending, levels)
    hits = hit.sum() - np.searchsorted(np.sort(confidence[hit]), levels)
    best = int(np.argmax(hits / (len(confidence) - below + truths)))
    dropped, kept = float(ascending[below[best] - 1]) if below[best] else least, float(levels[best])
    # What is printed must select the same detections when it is given to `detect`.
    rounded = (round((dropped + kept) / 2, digits) for digits in range(2, 17))
    return next((value for value in rounded if dropped < value < kept), dropped)


def _counts(
    verdicts: Verdicts, rows: slice, shown: Flags, truths: int
) -> tuple[float, float, float, int, int, int, float]:
    """Precision, recall, F1, TP, FP, FN and mean IoU."""
    hit = verdicts.hit[rows] & shown[rows]
    hits, found = int(hit.sum()), int(shown[rows].sum())
    rates = hits / max(found, 1), hits / max(truths, 1), 2 * hits / max(found + truths, 1)
    return *rates, hits, found - hits, truths - hits, float(verdicts.overlap[rows][hit].sum()) / max(found, 1)
