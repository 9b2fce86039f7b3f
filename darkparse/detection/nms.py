"""Box overlap and Darknet's per-class non-maximum suppression."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.heads import Head, Yolo
from darkparse.detection.ops import Tensor

Floats = NDArray[np.floating[Any]]

_BLOCK = 128  # boxes settled at a time: memory stays linear, and most comparisons are never made


def edges(centre: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    half = size / 2.0
    return centre - half, centre + half


def corners(centre_size: Floats) -> Floats:
    """[..., 4] centres and sizes as x1, y1, x2, y2."""
    return np.concatenate(edges(centre_size[..., :2], centre_size[..., 2:]), -1)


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


def suppress(
    xyxy: Floats, scores: Floats, class_id: NDArray[np.int64], limit: float, exponent: float | None = None
) -> NDArray[np.int64]:
    """The indices that survive, best first. With an `exponent`, boxes must be in fractions of the picture."""
    queue = np.lexsort((-scores, class_id))
    alive = np.ones(len(queue), bool)
    boxes, classes, start = xyxy[queue], class_id[queue], 0
    while start < len(queue):
        stop = min(start + _BLOCK, len(queue))
        class_end = int(np.searchsorted(classes, classes[stop - 1], "right"))
        block = start + np.flatnonzero(alive[start:class_end])[:_BLOCK]
        start = int(block[-1]) + 1 if len(block) == _BLOCK else class_end
        hits = _overlapping(boxes[block], boxes[block], limit, exponent)
        alive[block] = _greedy(np.triu(hits, 1) & (classes[block, None] == classes[block]))
        if start < class_end:
            winners = block[alive[block] & (classes[block] == classes[start])]
            rest = start + np.flatnonzero(alive[start:class_end])
            alive[rest] = ~_overlapping(boxes[winners], boxes[rest], limit, exponent).any(0)
    kept = queue[alive]
    return kept[np.argsort(-scores[kept], kind="stable")]


def _greedy(beats: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Who survives when only survivors suppress. Each round settles at least one more box, and a few settle all."""
    kept: NDArray[np.bool_] = np.ones(len(beats), bool)
    while not np.array_equal(kept, survivors := np.asarray(~beats[kept].any(0))):
        kept = survivors
    return kept


def _overlapping(first: Floats, second: Floats, limit: float, exponent: float | None) -> NDArray[np.bool_]:
    overlap = iou(first, second)
    hits = overlap > limit
    if exponent is not None:  # the penalty only lowers the overlap, so other pairs need none
        rows, columns = np.nonzero(hits)
        a, b = first[rows], second[columns]
        apart = np.square((a[:, :2] + a[:, 2:] - b[:, :2] - b[:, 2:]) / 2).sum(1)
        diagonal = np.square(np.maximum(a[:, 2:], b[:, 2:]) - np.minimum(a[:, :2], b[:, :2])).sum(1)
        hits[rows, columns] = overlap[rows, columns] - (apart / diagonal) ** exponent > limit
    return hits
