"""What became of each label and prediction, the confusion matrix that follows, and a classifier's accuracy."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darkparse.datasets.labels import Classified, Doubles, Flags, Indices
from darkparse.datasets.matching import Matches, Pairs, judge, overlapping

NONE = -1

_TOUCHING = 0.1  # the IoU from which a false positive is about a labelled object of its class


class Outcome(IntEnum):
    """The last three are false positives: on an object found already, beside one of their class, and anywhere else."""

    HIT = 0
    MISSED = 1
    WRONG_CLASS = 2
    DUPLICATE = 3
    MISPLACED = 4
    UNLABELLED = 5


@dataclass(frozen=True, eq=False)
class Review:
    """Parallel arrays with a row for each pair of a label and a detection, and for each that is left alone.

    `label_class` or `found_class` is NONE where that side is lacking. `boxes` is [n, 2, 4]: the corners of the label
    and of the detection in pixels, or NaN. A false positive has the label that it is about. A classifier has none.
    """

    images: tuple[Path, ...] = field(repr=False)
    names: tuple[str, ...]
    image_id: Indices
    outcome: Indices
    label_class: Indices
    found_class: Indices
    confidence: Doubles
    boxes: Doubles | None

    def confusion(self, classes: Indices | None = None) -> Indices:
        """A row a label and a column a prediction, and a last one of each for none. `classes` picks some, in order."""
        chosen = np.append(np.arange(len(self.names)) if classes is None else classes, NONE)
        position = np.full(len(self.names) + 1, -1)
        position[chosen] = np.arange(len(chosen))
        row, column = position[self.label_class], position[self.found_class]
        cells = (row * len(chosen) + column)[(row >= 0) & (column >= 0)]
        return np.bincount(cells, minlength=len(chosen) ** 2).reshape(len(chosen), -1)

    def cells(self) -> list[dict[str, Any]]:
        """Each number of the matrix that is not 0, largest first, with how much each file adds to it."""
        files: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        columns = self.label_class.tolist(), self.found_class.tolist(), self.image_id.tolist()
        for label, found, image in zip(*columns, strict=True):
            files[label, found][str(self.images[image])] += 1
        names = [*self.names, None]  # NONE picks the last
        return [
            {"label": names[label], "prediction": names[found], "count": own.total(), "files": dict(own.most_common())}
            for (label, found), own in sorted(files.items(), key=lambda cell: -cell[1].total())
        ]


def review_detections(matches: Matches, threshold: float) -> Review:
    """Labels and detections pair off as in supervision: within a class first, then across classes, best IoU first."""
    labels = matches.labels
    shown = np.flatnonzero(judge(matches).counted & (matches.confidence > threshold))
    image_id, class_id, xyxy = matches.group[shown] % len(labels), matches.class_id[shown], matches.xyxy[shown]
    least = min(_TOUCHING, matches.match_iou)
    pairs = overlapping(xyxy, image_id, matches.truth_xyxy, labels.image_id, labels.crowd, least)
    close = pairs.where((pairs.overlap >= matches.match_iou) & ~labels.ignored[pairs.truth])
    partner = _pair_off(close, class_id[close.found] == labels.class_id[close.truth], len(shown))
    label_class = np.append(labels.class_id, NONE)[partner]
    outcome = np.full(len(shown), Outcome.UNLABELLED)
    nearest, beside = np.full(len(shown), NONE), pairs.where(class_id[pairs.found] == labels.class_id[pairs.truth])
    for kind, (found, truth, overlap) in ((Outcome.MISPLACED, beside), (Outcome.DUPLICATE, close)):
        order = np.argsort(overlap, kind="stable")  # of several labels, the last is assigned
        outcome[found], nearest[found[order]] = kind, truth[order]
    outcome[partner != NONE] = Outcome.WRONG_CLASS
    outcome[label_class == class_id] = Outcome.HIT
    missed = np.setdiff1d(np.flatnonzero(~labels.ignored), partner)
    truths = np.vstack([matches.truth_xyxy, np.full(4, np.nan)])[
        np.append(np.where(partner == NONE, nearest, partner), missed)
    ]
    return Review(
        labels.images,
        labels.names,
        np.append(image_id, labels.image_id[missed]),
        np.append(outcome, np.full(len(missed), Outcome.MISSED)),
        np.append(label_class, labels.class_id[missed]),
        np.append(class_id, np.full(len(missed), NONE)),
        np.append(matches.confidence[shown], np.zeros(len(missed))),
        np.stack([truths, np.vstack([xyxy, np.full((len(missed), 4), np.nan)])], 1),
    )


def review_answers(truth: Classified, answers: Indices, confidence: Doubles) -> Review:
    """A classifier's first answer to each image."""
    outcome = np.where(answers == truth.class_id, Outcome.HIT, Outcome.WRONG_CLASS)
    return Review(truth.images, truth.names, np.arange(len(truth)), outcome, truth.class_id, answers, confidence, None)


def _pair_off(pairs: Pairs, same_class: Flags, count: int) -> Indices:
    """The label of each of `count` detections, or NONE."""
    order = np.lexsort((pairs.found, pairs.truth, -pairs.overlap, ~same_class))
    partner, taken = [NONE] * count, set()
    for found, truth in zip(pairs.found[order].tolist(), pairs.truth[order].tolist(), strict=True):
        if partner[found] == NONE and truth not in taken:
            partner[found] = truth
            taken.add(truth)
    return np.array(partner, np.int64)


class ClassAccuracy(NamedTuple):
    name: str
    images: int
    top1: float | None


@dataclass(frozen=True)
class Accuracy:
    """A classifier's figures: the share of images whose class is its first answer, or among its first five."""

    top1: float
    top5: float
    images: int
    classes: tuple[ClassAccuracy, ...] = field(repr=False)
    size: tuple[int, int] | None = None
    ms_per_image: float | None = None
    confusion: list[dict[str, Any]] | None = field(default=None, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """What `eval --format json` prints."""
        return vars(self) | {"classes": [one._asdict() for one in self.classes]}


def accuracy(truth: Classified, ranked: Indices) -> Accuracy:
    """`ranked` has each image's first five answers."""
    right = ranked == truth.class_id[:, None]
    totals = np.bincount(truth.class_id, minlength=len(truth.names)).tolist()
    firsts = np.bincount(truth.class_id[right[:, 0]], minlength=len(truth.names)).tolist()
    classes = tuple(
        ClassAccuracy(name, total, first / total if total else None)
        for name, total, first in zip(truth.names, totals, firsts, strict=True)
    )
    return Accuracy(float(right[:, 0].mean()), float(right.any(1).mean()), len(truth), classes)
