"""Box overlap and Darknet's per-class non-maximum suppression."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.heads import Head, Yolo
from darkparse.detection.ops import Tensor

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]

_FEW_BOXES = 128  # up to here, trying every pair is quicker than looking for neighbours
_MOST_NEIGHBOURS = 24  # of the average box. Beyond that, most pairs are of boxes that will be dropped anyway
_PAIRS_AT_ONCE = 1 << 17


def edges(centre: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    half = size / 2.0
    return centre - half, centre + half


def corners(centre_size: Floats) -> Floats:
    """[..., 4] centres and sizes as x1, y1, x2, y2."""
    return np.concatenate(edges(centre_size[..., :2], centre_size[..., 2:]), -1)


def centres(xyxy: Floats) -> Floats:
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2


def iou(first: Floats, second: Floats) -> Floats:
    """[n, m] intersection over union of [n, 4] and [m, 4] corners."""
    return paired_iou(first[:, None], second)


def paired_iou(first: Floats, second: Floats) -> Floats:
    """The IoU of [..., 4] corners that broadcast together, in continuous coordinates."""
    (left, top, right, bottom), (x1, y1, x2, y2) = (
        [boxes[..., edge] for edge in range(4)] for boxes in (first, second)
    )
    width = np.maximum(np.minimum(right, x2) - np.maximum(left, x1), 0)
    shared = width * np.maximum(np.minimum(bottom, y2) - np.maximum(top, y1), 0)
    union = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared
    return np.asarray(shared / np.maximum(union, 1e-30))


def distance_exponent(head: Head) -> float | None:
    """The power of the centre distance that a head's `nms_kind` takes off the IoU, or None for plain IoU."""
    return {"greedynms": 0.6, "diounms": head.beta_nms}.get(head.nms_kind) if isinstance(head, Yolo) else None


def suppress(xyxy: Floats, scores: Floats, class_id: Indices, limit: float, exponent: float | None = None) -> Indices:
    """The indices that survive, best first. With an `exponent`, boxes must be in fractions of the image."""
    order = np.lexsort((class_id, -scores))
    if len(order) < 2 or limit >= 1:
        return order
    boxes = xyxy[order]
    size = boxes[:, 2:] - boxes[:, :2]
    kept = np.asarray(~((size > 0) & (size < np.inf)).all(1))  # these overlap nothing, however many lie in one place
    kept[_Suppression(boxes, class_id[order], limit, exponent).survivors(np.flatnonzero(~kept))] = True
    return order.compress(kept)


class PointsInAreas:
    """Pairs of an area and a point of the same group: all where the point is inside, and a few where it is near.

    Points are sorted by group, then by horizontal strip, then by x, so an area covers one run of them in each strip
    that it crosses. Ranks stand in for coordinates, which suits any scale and any clustering.
    """

    def __init__(self, points: NDArray[Any], point_groups: Indices, areas: NDArray[Any], area_groups: Indices) -> None:
        (x, left, right), (y, top, bottom) = (_ranks(points[:, axis], areas[:, axis::2]) for axis in (0, 1))
        strip = int((bottom - top).sum()) // max(2 * len(areas), 1) + 1  # the average area crosses about three
        strips, width = len(points) // strip + 1, len(points) + 1
        keys = (point_groups * strips + y // strip) * width + x
        self._points = np.argsort(keys)
        self._areas, crossed = _spelled_out(top // strip, (bottom - 1) // strip + 1)
        line = (area_groups[self._areas] * strips + crossed) * width
        self._starts, self._stops = np.searchsorted(keys[self._points], line + np.stack([left, right])[:, self._areas])

    def __len__(self) -> int:
        """The number of pairs, which is known before any is made."""
        return int((self._stops - self._starts).sum())

    def __iter__(self) -> Iterator[tuple[Indices, Indices]]:
        """The indices of areas, in ascending order, and of their points. They come in chunks, to bound memory."""
        chunk = np.cumsum(self._stops - self._starts) // _PAIRS_AT_ONCE
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(chunk)) + 1), len(chunk)]):
            run, place = _spelled_out(self._starts[first:last], self._stops[first:last])
            yield self._areas[first:last][run], self._points[place]


class _Suppression:
    """Greedy NMS that compares only neighbours. Boxes come best first, so a lower index is a better box."""

    def __init__(self, xyxy: Floats, class_id: Indices, limit: float, exponent: float | None) -> None:
        self._xyxy, self._class_id, self._limit, self._exponent = xyxy, class_id, limit, exponent

    def survivors(self, queue: Indices) -> Indices:
        pairs: Iterable[tuple[Indices, ...]]
        if len(queue) <= _FEW_BOXES:
            classes = self._class_id[queue]
            pairs = [np.nonzero(classes[:, None] == classes)]
        elif len(pairs := self._neighbours(queue, queue)) > _MOST_NEIGHBOURS * len(queue):
            # In a crowd, a few winners drop most boxes before those are ever compared with one another.
            best, rest = np.split(queue, [len(queue) // 4])
            winners = self.survivors(best)
            spared = np.ones(len(rest), bool)
            for winner, other in self._neighbours(winners, rest):
                spared[other[self._beats(winners[winner], rest[other])]] = False
            return np.concatenate([winners, self.survivors(rest[spared])])
        alive = [True] * len(queue)
        for first, second in pairs:
            ordered = first < second
            first, second = first[ordered], second[ordered]
            hits = self._beats(queue[first], queue[second])
            for better, worse in zip(first[hits].tolist(), second[hits].tolist(), strict=True):
                if alive[better]:
                    alive[worse] = False
        return queue.compress(alive)

    def _neighbours(self, boxes: Indices, others: Indices) -> PointsInAreas:
        """For each of `boxes`, the `others` whose centre is close enough for an IoU above the limit.

        That takes an IoU above the limit along each axis, which bounds the distance by the sum of the two lengths,
        and the other's length by one's own.
        """
        limit = max(0.999 * self._limit, 1e-30)  # room for rounding
        own, other = self._xyxy[boxes].astype(np.float64), self._xyxy[others].astype(np.float64)
        centre, size = centres(own), own[:, 2:] - own[:, :2]
        longest = np.minimum(size / limit, (other[:, 2:] - other[:, :2]).max(0))
        areas = np.hstack(edges(centre, (size + longest) * ((1 - limit) / (1 + limit))))
        return PointsInAreas(centres(other), self._class_id[others], areas, self._class_id[boxes])

    def _beats(self, first: Indices, second: Indices) -> NDArray[np.bool_]:
        a, b = self._xyxy.take(first, 0), self._xyxy.take(second, 0)
        overlap = paired_iou(a, b)
        hits = overlap > self._limit
        if self._exponent is not None:  # the penalty only lowers the overlap, so other pairs need none
            a, b = a[hits], b[hits]
            apart = np.square((a[:, :2] + a[:, 2:] - b[:, :2] - b[:, 2:]) / 2).sum(1)
            diagonal = np.square(np.maximum(a[:, 2:], b[:, 2:]) - np.minimum(a[:, :2], b[:, :2])).sum(1)
            hits[hits] = overlap[hits] - (apart / diagonal) ** self._exponent > self._limit
        return hits


def _ranks(values: NDArray[Any], spans: NDArray[Any]) -> tuple[Indices, Indices, Indices]:
    """Each value's rank, and for each span the first rank inside it and the first beyond it."""
    order = np.argsort(values)
    ranks, ordered = np.empty(len(values), np.int64), values[order]
    ranks[order] = np.arange(len(values))
    first = np.searchsorted(ordered, spans[:, 0])
    return ranks, first, np.maximum(first, np.searchsorted(ordered, spans[:, 1], "right"))


def _spelled_out(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """Every number of every range, after the index of its range."""
    lengths = stops - starts
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) + np.repeat(stops - np.cumsum(lengths), lengths)
