"""Detections against labels: mAP as Darknet's `detector map` computes it, the best threshold, and COCO's figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from darkparse.datasets.coco_scoring import coco_scores
from darkparse.datasets.labels import Doubles, Flags, Labels
from darkparse.datasets.matching import LEAST_OVERLAP, Matches, envelope, match, precision_at, run_starts
from darkparse.detection.results import Detections
from darkparse.errors import DatasetError

CONF = 0.005  # Darknet scores every detection above this
CURVE_RECALLS = np.linspace(0, 1, 501)


class ClassScores(NamedTuple):
    """`precision`, `recall` and `f1` are at the best threshold of all classes together."""

    name: str
    labels: int
    ap50: float
    ap50_95: float | None
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False)
class Scores:
    """Figures from 0 to 1. As in Darknet, `map50` counts a class without labels as 0; `map50_labelled` leaves it out.

    `precision`, `recall` and `f1` are for detections above `threshold`. `curves` is each class's precision at
    CURVE_RECALLS. `size` and `ms_per_image` are set by `evaluate`.
    """

    map50: float
    map50_95: float | None
    map50_labelled: float
    threshold: float
    precision: float
    recall: float
    f1: float
    images: int
    labels: int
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
) -> Scores:
    """Score each picture's detections, given its width and height.

    AP is the area under the precision envelope, or with `points` its mean at that many recalls.
    """
    check_scorable(labels, points)
    matches = match(labels, detections, sizes)
    hit, counted = _judge(matches)
    truths = np.bincount(labels.class_id[~labels.ignored], minlength=len(labels.names))
    threshold = _best_threshold(matches.confidence[counted], hit[counted], int(truths.sum()))
    shown = counted & (matches.confidence > threshold)
    summary, strict_ap = coco_scores(matches) if coco else ({}, [None] * len(truths))
    classes, curves = [], []
    for name, total, rows, strict in zip(labels.names, truths.tolist(), matches.class_slices(), strict_ap, strict=True):
        ranks = np.flatnonzero(hit[rows][counted[rows]]) + 1
        if points:
            ap = precision_at(np.arange(points) / (points - 1), ranks, total).mean()
        else:
            ap = envelope(ranks).sum() / max(total, 1)
        classes.append(ClassScores(name, total, float(ap), strict, *_rates(hit[rows][shown[rows]], total)))
        curves.append(precision_at(CURVE_RECALLS, ranks, total))
    ap50 = np.array([scores.ap50 for scores in classes])
    means = float(ap50.mean()), summary.get("map50_95"), float(ap50[truths > 0].mean())
    counts = len(labels), int(truths.sum()), points
    return Scores(*means, threshold, *_rates(hit[shown], counts[1]), *counts, summary, tuple(classes), np.array(curves))


def check_scorable(labels: Labels, points: int) -> None:
    if points != 0 and not 2 <= points <= 1001:
        raise DatasetError(f"points must be 0, for the whole curve, or a count such as 11 or 101, not {points}.")
    if labels.ignored.all():
        raise DatasetError(
            f"{labels.images[0].parent}: no picture here has a label that counts, so there is nothing to score. "
            "Check the label files."
        )


def _judge(matches: Matches) -> tuple[Flags, Flags]:
    """Which detections are hits, and which count at all.

    Each claims only the label that it overlaps most, and the first claim wins. One that claims nothing but overlaps an
    ignored label does not count.
    """
    found, truth, overlap = matches.pairs.where(matches.pairs.overlap > LEAST_OVERLAP)
    ignored = matches.labels.ignored[truth]
    order = np.lexsort((-overlap, ignored, found))
    claims = order[run_starts(found[order])]
    real = claims[~ignored[claims]]
    hit, counted = np.zeros(len(matches.group), bool), np.ones(len(matches.group), bool)
    hit[found[real[np.unique(truth[real], return_index=True)[1]]]] = True
    counted[found[claims[ignored[claims]]]] = False
    return hit, counted


def _best_threshold(confidence: Doubles, hit: Flags, truths: int) -> float:
    """Where F1 peaks: halfway between the last detection worth keeping and the next."""
    if not hit.any():
        return 0.0
    levels = np.unique(confidence[hit])
    ascending = np.sort(confidence)
    below = np.searchsorted(ascending, levels)
    hits = hit.sum() - np.searchsorted(np.sort(confidence[hit]), levels)
    best = int(np.argmax(hits / (len(confidence) - below + truths)))
    return float(levels[best] + (ascending[below[best] - 1] if below[best] else 0.0)) / 2


def _rates(hit: Flags, truths: int) -> tuple[float, float, float]:
    """Precision, recall and F1."""
    hits = int(hit.sum())
    return hits / max(len(hit), 1), hits / max(truths, 1), 2 * hits / max(len(hit) + truths, 1)
