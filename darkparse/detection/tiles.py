"""A large image as overlapping tiles, and the tiles' boxes as those of the image.

Each tile reports the boxes whose centre is nearer to its own than to a neighbour's, and pieces that a seam has cut are
joined. Ever larger tiles, up to the whole image, add the objects that are too large for the size before.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from darkparse.detection import nms
from darkparse.detection.results import Detections
from darkparse.errors import ModelError

MAX_TILES = 100_000

_GROWTH = 4  # from one size of tile to the next, which then costs a sixteenth as much
_LARGE = 0.7  # of a tile: a longer box is taken from the next size too
_NEAR_EDGE = 0.03  # of a tile: a box that ends this near a seam counts as cut by it
_SAME_OBJECT = 0.5  # the IoU of two pieces, within what both of their tiles saw
_WEAKEST_PIECE = 0.3  # of the other piece's score. Faint guesses would otherwise stretch good boxes
_INWARDS = np.array([1, 1, -1, -1], np.float32)


class Tiling:
    """`windows` holds each tile's x1, y1, x2, y2. `overlap` is the least share of a tile that a neighbour sees too."""

    def __init__(self, image: tuple[int, int], tile: tuple[int, int], overlap: float) -> None:
        windows, zones, shortest = [], [], []
        finer = (0, 0)
        for size in _sizes(image, tile):
            columns, rows = (_spans(*lengths, overlap) for lengths in zip(image, size, strict=True))
            if len(columns) * len(rows) > MAX_TILES:
                raise ModelError(
                    f"An image of {image[0]}x{image[1]} makes {len(columns) * len(rows):,} tiles of "
                    f"{tile[0]}x{tile[1]}, over the limit of {MAX_TILES:,}. Use larger tiles or less overlap."
                )
            for (y1, y2, top, bottom), (x1, x2, left, right) in product(rows, columns):
                windows.append((x1, y1, x2, y2))
                zones.append((left, top, right, bottom))
                shortest.append(finer)
            finer = size
        self.windows: list[tuple[int, int, int, int]] = windows
        self._corners, self._zones = np.array(windows, np.float32), np.array(zones)
        self._shortest = _LARGE * np.array(shortest)
        # The image's own edges cut nothing, so they count as infinitely far away.
        self._seams = np.where(self._corners == (0, 0, *image), -np.inf * _INWARDS, self._corners)
        self._margins = _NEAR_EDGE * _INWARDS * np.tile(self._corners[:, 2:] - self._corners[:, :2], 2)

    def merged(self, parts: Sequence[Detections], iou: float, exponent: float | None) -> Detections:
        """The image's boxes, from those of each window in its own pixels. `iou` and `exponent` are as for NMS."""
        found = Detections.join(part.with_columns(tile=np.full(len(part), at)) for at, part in enumerate(parts))
        tile = found.columns["tile"]
        xyxy = _clipped(found.xyxy + np.tile(self._corners[tile, :2], 2), self._seams[tile])
        centre = nms.centres(xyxy)
        is_own = ((self._zones[tile, :2] <= centre) & (centre <= self._zones[tile, 2:])).all(1)
        is_large = (xyxy[:, 2:] - xyxy[:, :2] > self._shortest[tile]).any(1)
        found = self._joined(replace(found, xyxy=xyxy)[is_own & is_large])
        fractions = found.xyxy / np.tile(self._corners[0, 2:], 2)
        return found[nms.suppress(fractions, found.confidence, found.class_id, iou, exponent)]

    def _joined(self, found: Detections) -> Detections:
        """Each object's best piece, with every side that is cut moved out to where another piece ends."""
        tile = found.columns["tile"]
        is_cut = (found.xyxy - self._seams[tile] - self._margins[tile]) * _INWARDS < 0
        pairs = self._pieces(found, is_cut) if is_cut.any() else []
        inwards, cut, best_piece = (found.xyxy * _INWARDS).tolist(), is_cut.tolist(), list(range(len(found)))

        def best_of(piece: int) -> int:
            while best_piece[piece] != piece:
                piece = best_piece[piece]
            return piece

        for pair in pairs:
            better, worse = sorted(map(best_of, pair))
            best_piece[worse] = better
            for side in range(4):
                if cut[better][side] and inwards[worse][side] < inwards[better][side]:
                    inwards[better][side], cut[better][side] = inwards[worse][side], cut[worse][side]
        whole = replace(found, xyxy=np.array(inwards, np.float32).reshape(-1, 4) * _INWARDS, columns={})
        return whole[np.equal(best_piece, np.arange(len(found)))]

    def _pieces(self, found: Detections, is_cut: NDArray[np.bool_]) -> list[tuple[int, int]]:
        """The pairs of boxes, one of them cut, that two tiles drew around one object. The best come first."""
        tile = found.columns["tile"]
        # Cut sides are carried on past their seam, so that pieces meet even where tiles do not overlap.
        sight = (self._seams - self._margins)[tile]
        xyxy = np.where(is_cut, sight, found.xyxy)
        centre = nms.centres(xyxy)
        reach = np.hstack(nms.edges(centre, 2 * (xyxy[:, 2:] - xyxy[:, :2])))
        pairs: set[tuple[int, int]] = set()
        for near in nms.PointsInAreas(centre, found.class_id, reach, found.class_id):
            a, b = np.minimum(*near), np.maximum(*near)
            possible = (tile[a] != tile[b]) & (is_cut[a] | is_cut[b]).any(1)
            possible &= found.confidence[b] >= _WEAKEST_PIECE * found.confidence[a]
            a, b = a[possible], b[possible]
            same = nms.paired_iou(_clipped(xyxy[a], sight[b]), _clipped(xyxy[b], sight[a])) > _SAME_OBJECT
            pairs.update(zip(a[same].tolist(), b[same].tolist(), strict=True))
        return sorted(pairs)


def _sizes(image: tuple[int, int], tile: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """The tile's size, then larger ones, and last the image's. One that is nearly the image's is left out."""
    growth, most = 1, max(image[0] / tile[0], image[1] / tile[1])
    while most > (1 if growth == 1 else 1.5 * growth):
        yield min(tile[0] * growth, image[0]), min(tile[1] * growth, image[1])
        growth *= _GROWTH
    yield image


def _spans(length: int, tile: int, overlap: float) -> list[tuple[int, int, float, float]]:
    """Along one axis: where each tile starts and stops, and between which places the centres of its boxes lie."""
    count = math.ceil((length - tile) / max(1, round(tile * (1 - overlap)))) + 1
    starts = np.linspace(0, length - tile, count).round().astype(int)
    borders = np.concatenate([[-np.inf], (starts[:-1] + tile + starts[1:]) / 2, [np.inf]])
    slack = _NEAR_EDGE * tile / 2  # two tiles never quite agree on a centre, and must not both leave it to the other
    return list(zip(starts.tolist(), (starts + tile).tolist(), borders[:-1] - slack, borders[1:] + slack, strict=True))


def _clipped(xyxy: nms.Floats, windows: nms.Floats) -> nms.Floats:
    return xyxy.clip(np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2))
