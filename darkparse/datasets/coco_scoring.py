"""COCO's twelve figures, by the rules of pycocotools, with every image and threshold matched at once."""

from typing import NamedTuple

import numpy as np

from darkparse.datasets.labels import Doubles, Flags, Indices
from darkparse.datasets.matching import Matches, precision_at, rank_within, run_starts

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small, medium, large
_MOST = 100  # detections that count in one image and class


class CocoScores(NamedTuple):
    """`summary` is in pycocotools' order, and `ap` has AP@0.5:0.95 a class. None stands for no such labels."""

    summary: dict[str, float | None]
    ap: list[float | None]


def coco_scores(matches: Matches) -> CocoScores:
    labels, rank = matches.labels, rank_within(matches.group)
    counted = _in_range(matches.truth_area) & ~labels.ignored[:, None]
    paired, hit, matched = _assign(matches, rank, counted)
    # A detection that matches nothing is a miss if its own area is in range. One that matches is a hit or is ignored.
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
