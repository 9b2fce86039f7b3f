"""What became of each label and detection at one threshold, and the confusion matrix that follows."""

from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

import numpy as np

from darkparse.datasets.labels import Classified, Doubles, Flags, Indices
from darkparse.datasets.matching import Matches, Pairs, judge, overlapping

NONE = -1

_TOUCHING = 0.1  # the IoU from which a false alarm is about a labelled object of its class


class Outcome(IntEnum):
    """The last three are false alarms: on an object found already, beside one of their class, and anywhere else."""

    HIT = 0
    MISSED = 1
    WRONG_CLASS = 2
    REPEATED = 3
    MISPLACED = 4
    UNLABELLED = 5


@dataclass(frozen=True, eq=False)
class Review:
    """Parallel arrays with a row for each pair of a label and a detection, and for each that is left alone.

    `label_class` or `found_class` is NONE where that side is lacking. `xyxy` is the detection's box in pixels, or else
    the label's. A classifier has none.
    """

    images: tuple[Path, ...] = field(repr=False)
    names: tuple[str, ...]
    image_id: Indices
    outcome: Indices
    label_class: Indices
    found_class: Indices
    confidence: Doubles
    xyxy: Doubles | None

    def confusion(self, classes: Indices | None = None) -> Indices:
        """Labels down and detections across, with a last row and column for none. `classes` picks some, in order."""
        chosen = np.append(np.arange(len(self.names)) if classes is None else classes, NONE)
        position = np.full(len(self.names) + 1, -1)
        position[chosen] = np.arange(len(chosen))
        down, across = position[self.label_class], position[self.found_class]
        cells = (down * len(chosen) + across)[(down >= 0) & (across >= 0)]
        return np.bincount(cells, minlength=len(chosen) ** 2).reshape(len(chosen), -1)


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
    outcome[pairs.found[class_id[pairs.found] == labels.class_id[pairs.truth]]] = Outcome.MISPLACED
    outcome[close.found] = Outcome.REPEATED
    outcome[partner != NONE] = Outcome.WRONG_CLASS
    outcome[label_class == class_id] = Outcome.HIT
    missed = np.setdiff1d(np.flatnonzero(~labels.ignored), partner)
    return Review(
        labels.images,
        labels.names,
        np.append(image_id, labels.image_id[missed]),
        np.append(outcome, np.full(len(missed), Outcome.MISSED)),
        np.append(label_class, labels.class_id[missed]),
        np.append(class_id, np.full(len(missed), NONE)),
        np.append(matches.confidence[shown], np.zeros(len(missed))),
        np.vstack([xyxy, matches.truth_xyxy[missed]]),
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
