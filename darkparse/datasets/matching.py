"""Which detections overlap which labels, for all images at once. Darknet's and COCO's rules both start here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darkparse.datasets.labels import Doubles, Flags, Indices, Labels
from darkparse.detection.nms import corners, paired_iou
from darkparse.detection.results import Detections
from darkparse.errors import DatasetError

MATCH_IOU = 0.5

_COCO_LEAST_IOU = 0.5
_PAIRS_AT_A_TIME = 2**16  # keeps memory flat in crowded images
_DECIMALS = 8  # undoes the rounding of fractions, so that a box on a threshold stays exactly on it


class Pairs(NamedTuple):
    """Detections and the labels that they overlap, by detection."""

    found: Indices
    truth: Indices
    overlap: Doubles

    def where(self, kept: Flags) -> "Pairs":
        return Pairs(self.found[kept], self.truth[kept], self.overlap[kept])


class Verdicts(NamedTuple):
    """For each detection: whether it is a hit, whether it counts at all, and the label that it claims, or -1."""

    hit: Flags
    counted: Flags
    claimed: Indices
    overlap: Doubles


@dataclass(frozen=True, eq=False)
class Matches:
    """All detections, by class and then best first. `group` tells pairs of image and class apart.

    `xyxy` and the labels' `truth_xyxy` are in pixels. `listed` is each detection's place in the order given.
    `pairs` are those of one group that overlap enough for Darknet's rule or for COCO's.
    """

    labels: Labels
    match_iou: float
    truth_xyxy: Doubles
    truth_area: Doubles
    xyxy: Doubles
    class_id: Indices
    confidence: Doubles
    area: Doubles
    group: Indices
    listed: Indices
    pairs: Pairs

    def class_slices(self) -> list[slice]:
        edges = np.searchsorted(self.class_id, np.arange(len(self.labels.names) + 1)).tolist()
        return list(map(slice, edges[:-1], edges[1:]))


def match(
    labels: Labels, detections: Sequence[Detections], sizes: Sequence[tuple[int, int]], match_iou: float
) -> Matches:
    if not len(labels) == len(detections) == len(sizes):
        raise DatasetError(f"There are {len(labels):,} images, so give as many detections and sizes.")
    image_id = np.repeat(np.arange(len(labels)), [len(found) for found in detections])
    confidence = np.concatenate([found.confidence for found in detections], dtype=np.float64)
    class_id = np.concatenate([found.class_id for found in detections], dtype=np.int64)
    order = np.lexsort((-confidence, class_id))
    xyxy = np.concatenate([found.xyxy for found in detections], dtype=np.float64)[order]
    group = (class_id * len(labels) + image_id)[order]
    size = np.array(sizes, np.float64)[labels.image_id]
    truth = np.round(corners(labels.box) * np.tile(size, 2), _DECIMALS).astype(np.float64)
    truth_group = labels.class_id * len(labels) + labels.image_id
    pairs = overlapping(xyxy, group, truth, truth_group, labels.crowd, min(match_iou, _COCO_LEAST_IOU))
    truth_area = np.round(labels.area * size.prod(1), _DECIMALS)
    found = xyxy, class_id[order], confidence[order], _area(xyxy), group, order
    return Matches(labels, match_iou, truth, truth_area, *found, pairs)


def judge(matches: Matches, *, first_wins: bool = False) -> Verdicts:
    """Darknet's rule: each detection claims only the label that it overlaps most, and the best claim wins.

    With `first_wins`, the first that was listed does. One that overlaps only an ignored label does not count.
    """
    found, truth, overlap = matches.pairs.where(matches.pairs.overlap > matches.match_iou)
    ignored = matches.labels.ignored[truth]
    order = np.lexsort((-overlap, ignored, found))
    claims = order[run_starts(found[order])]
    real, count = claims[~ignored[claims]], len(matches.group)
    if first_wins:
        real = real[np.argsort(matches.listed[found[real]])]
    verdicts = Verdicts(np.zeros(count, bool), np.ones(count, bool), np.full(count, -1), np.zeros(count))
    verdicts.hit[found[real[np.unique(truth[real], return_index=True)[1]]]] = True
    verdicts.counted[found[claims[ignored[claims]]]] = False
    verdicts.claimed[found[real]], verdicts.overlap[found[real]] = truth[real], overlap[real]
    return verdicts


def envelope(ranks: Indices) -> Doubles:
    """For hits at these places, counted from 1: the best precision at each one's recall or higher."""
    precision = np.arange(1, len(ranks) + 1) / ranks
    return np.maximum.accumulate(precision[::-1])[::-1]


def precision_at(recalls: Doubles, ranks: Indices, truths: int) -> Doubles:
    """The envelope at given recalls, and 0 at those never reached."""
    reached = np.arange(1, len(ranks) + 1) / max(truths, 1)
    return np.append(envelope(ranks), 0.0)[np.searchsorted(reached, recalls)]


def run_starts(values: Indices) -> Indices:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.diff(values, prepend=values[:1] - 1))


def rank_within(group: Indices) -> Indices:
    """How many earlier rows share each row's group."""
    order = np.argsort(group, kind="stable")
    starts = run_starts(group[order])
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    return rank


def overlapping(
    xyxy: Doubles, group: Indices, truth: Doubles, truth_group: Indices, crowd: Flags, least: float
) -> Pairs:
    """The detections and labels of the same group that overlap by `least` or more."""
    order = np.argsort(truth_group, kind="stable")
    first = np.searchsorted(truth_group[order], group)
    counts = np.searchsorted(truth_group[order], group, "right") - first
    starts = np.cumsum(counts) - counts
    parts = []
    for rows in np.split(np.arange(len(group)), run_starts(starts // _PAIRS_AT_A_TIME)[1:]):
        found = np.repeat(rows, counts[rows])
        truths = order[(first[found] - starts[found]) + np.arange(len(found)) + starts[rows[:1]]]
        overlap = _overlap(xyxy.take(found, 0), truth.take(truths, 0), np.flatnonzero(crowd[truths]))
        near = (overlap >= least) & (overlap > 0)
        parts.append((found[near], truths[near], overlap[near]))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _overlap(found: Doubles, truth: Doubles, crowds: Indices) -> Doubles:
    """Row by row. With a crowd, what counts is the share of the detection that lies inside it."""
    overlap = paired_iou(found, truth).astype(np.float64)
    inside = np.clip(found[crowds], np.tile(truth[crowds, :2], 2), np.tile(truth[crowds, 2:], 2))
    overlap[crowds] = _area(inside) / np.maximum(_area(found[crowds]), 1e-30)
    return overlap


def _area(xyxy: Doubles) -> Doubles:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
