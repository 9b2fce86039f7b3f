"""Detections against the ground truth: mAP and counts as in Darknet's `detector map`, and COCO's twelve figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from darkparse.datasets.labels import Doubles, Flags, Indices, Labels
from darkparse.datasets.matching import (
    MATCH_IOU,
    Matches,
    Verdicts,
    envelope,
    judge,
    match,
    precision_at,
    rank_within,
    run_starts,
)
from darkparse.detection.results import Detections
from darkparse.errors import DatasetError, require_fractions

CONF = 0.005  # Darknet scores every detection above this
CURVE_RECALLS = np.linspace(0, 1, 501)

# COCO's
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small, medium, large
_MOST = 100  # detections that count in one image and class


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
    Darknet a false positive counts as an IoU of 0. `detections` counts all that were scored. `curves` is each class's
    precision at CURVE_RECALLS. `best_threshold` is where F1 peaks. The last three fields are set by `evaluate`.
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
    best_threshold: float | None
    coco: dict[str, float | None] = field(repr=False)
    classes: tuple[ClassScores, ...] = field(repr=False)
    curves: Doubles = field(repr=False)
    size: tuple[int, int] | None = None
    ms_per_image: float | None = None
    confusion: list[dict[str, Any]] | None = field(default=None, repr=False)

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
    best_overall = _best_threshold(confidence[counted], hit[counted], int(truths.sum()), least)
    if threshold is None:
        threshold = best_overall or least
    shown = counted & (confidence > threshold)
    summary, strict_ap = _coco_scores(matches) if coco else ({}, [None] * len(truths))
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
    return Scores(*figures, points, best_overall, summary, tuple(classes), np.array(curves))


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


class CocoScores(NamedTuple):
    """`summary` is in pycocotools' order, and `ap` has AP@0.5:0.95 a class. None stands for no such labels."""

    summary: dict[str, float | None]
    ap: list[float | None]


def _coco_scores(matches: Matches) -> CocoScores:
    """By the rules of pycocotools, with every image and threshold matched at once."""
    labels, rank = matches.labels, rank_within(matches.group)
    counted = _in_range(matches.truth_area) & ~labels.ignored[:, None]
    paired, hit, matched = _assign(matches, rank, counted)
    # An unmatched detection is a false positive if its own area is in range. A matched one is a hit or is ignored.
    missable = _in_range(matches.area) & (rank < _MOST)[:, None]
    shape = len(labels.names), len(_AREAS), len(_THRESHOLDS)
    ap, recall, early_recall = np.full(shape, np.nan), np.full(shape, np.nan), np.full((len(labels.names), 2), np.nan)
    truths = np.stack([np.bincount(labels.class_id[column], minlength=len(labels.names)) for column in counted.T], 1)
    for number, rows in enumerate(matches.class_slices()):
        own = slice(*np.searchsorted(paired, [rows.start, rows.stop]))
        for area in np.flatnonzero(truths[number]):
            hits, total = hit[own, area], int(truths[number, area])
            places = np.cumsum(missable[rows, area])[paired[own] - rows.start, None] + np.cumsum(
                hits.astype(np.int64) - (matched[own, area] & missable[paired[own], area, None]), 0
            )
            for at, column in enumerate(hits.T):
                ap[number, area, at] = precision_at(_RECALLS, places[column, at], total).mean()
            recall[number, area] = hits.sum(0) / total
            if area == 0:
                early_recall[number] = [hits[rank[paired[own]] < most].sum(0).mean() / total for most in (1, 10)]
    summary = {
        "map50_95": ap[:, 0], "map50": ap[:, 0, 0], "map75": ap[:, 0, 5],
        "map_small": ap[:, 1], "map_medium": ap[:, 2], "map_large": ap[:, 3],
        "recall_1": early_recall[:, 0], "recall_10": early_recall[:, 1], "recall_100": recall[:, 0],
        "recall_small": recall[:, 1], "recall_medium": recall[:, 2], "recall_large": recall[:, 3],
    }  # fmt: skip
    return CocoScores({name: _mean(values) for name, values in summary.items()}, [_mean(row) for row in ap[:, 0]])


def _assign(matches: Matches, rank: Indices, counted: Flags) -> tuple[Indices, Flags, Flags]:
    """The detections that have a pair, and for each [area, threshold] whether it hit, and whether it matched at all.

    Best first, a detection takes the free label that it overlaps most, and an ignored one only for want of another.
    Groups do not compete, so round n matches the nth detection of every group together.
    """
    found, truth, overlap = matches.pairs.where(rank[matches.pairs.found] < _MOST)
    paired, slot = np.unique(found, return_inverse=True)
    turn = rank_within(matches.group[paired])[slot]
    order = np.lexsort((truth, overlap, slot, turn))  # so within a detection, a later pair is a better one
    taken = np.zeros((len(counted), len(_AREAS), len(_THRESHOLDS)), bool)
    hit, matched = np.zeros((2, len(paired), *taken.shape[1:]), bool)
    for rows in np.split(order, run_starts(turn[order])[1:]) if len(order) else ():
        truths, starts = truth[rows], run_starts(slot[rows])
        free = ~taken[truths] | matches.labels.crowd[truths, None, None]
        merit = (np.arange(1, len(rows) + 1)[:, None] + len(rows) * counted[truths]).astype(np.int32)
        best = np.maximum.reduceat(merit[..., None] * (free & (overlap[rows, None, None] >= _THRESHOLDS)), starts)
        matched[slot[rows[starts]]], hit[slot[rows[starts]]] = best > 0, best > len(rows)
        _, area, threshold = winners = np.nonzero(best)
        taken[truths[(best[winners] - 1) % len(rows)], area, threshold] = True
    return paired, hit, matched


def _in_range(area: Doubles) -> Flags:
    return (area[:, None] >= _AREAS[:, 0]) & (area[:, None] <= _AREAS[:, 1])


def _mean(values: Doubles) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None
