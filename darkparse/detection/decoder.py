"""From raw heads to boxes. A batch takes hardly longer than one image, since few boxes pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.heads import Detection, Head
from darkparse.darknet.network import Network
from darkparse.detection import formulas, nms
from darkparse.detection.criteria import DEFAULT_HIER
from darkparse.detection.geometry import Placement, from_letterbox
from darkparse.detection.ops import ARRAYS


class Candidates(NamedTuple):
    """One row for each box and class. `box` holds centres and sizes as fractions of the input, or pixel corners."""

    box: nms.Floats
    score: nms.Floats
    class_id: NDArray[np.int64]
    image: NDArray[np.int64]

    def rows(self, chosen: NDArray[Any]) -> "Candidates":
        return Candidates(*(column[chosen] for column in self))


_NONE = Candidates(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0, np.int64))


class Decoder:
    def __init__(self, network: Network) -> None:
        self._tree = network.tree
        self.distance_exponent = nms.distance_exponent(network.heads[-1][0]) if network.heads else None
        self._heads = [(head, formulas.grid_of(head, placed.shape, network.input)) for head, placed in network.heads]

    def candidates(
        self, outputs: Sequence[nms.Floats], conf: float | Sequence[float], hier: float = DEFAULT_HIER
    ) -> Candidates:
        """Every box and class that scores above `conf`, or its class's `conf`, as fractions of the input."""
        thresholds = np.array(conf, np.float32).reshape(-1, 1)
        parts = []
        for (head, grid), output in zip(self._heads, outputs, strict=True):
            fields = by_anchor(head, output)
            # Heads may lie in memory channels last, where this reshape copies, so the classes stay out of it.
            before_classes = fields[:, :, : head.box_fields].reshape(-1, head.box_fields, fields.shape[3])
            objectness = formulas.objectness(ARRAYS, head, before_classes).ravel()
            # Few candidates pass on objectness, and only those have their boxes and classes decoded.
            chosen = (
                np.flatnonzero(objectness > thresholds.min())
                if formulas.is_bounded(head)
                else np.arange(len(objectness))
            )
            if not len(chosen):
                continue
            image, place = np.divmod(chosen, grid.cell.shape[1])
            anchor, cell = np.divmod(place, fields.shape[3])
            t = fields[image, anchor, :, cell].T[None]
            grid = formulas.Grid(grid.cell.take(place, 1), grid.anchor.take(place, 1), grid.cells, grid.pixels)
            boxes = np.concatenate(formulas.boxes(ARRAYS, head, t, grid), 1)[0].T
            scores = formulas.class_factors(ARRAYS, head, t, self._tree, hier)[0] * objectness[chosen]
            class_id, row = np.nonzero(scores > thresholds)
            parts.append(Candidates(boxes[row], scores[class_id, row], class_id, image[row]))
        return parts[0] if len(parts) == 1 else Candidates(*map(np.concatenate, zip(_NONE, *parts, strict=True)))

    def survivors(self, found: Candidates, placements: Sequence[Placement], iou: float, clip: bool) -> Candidates:
        """What NMS keeps, best first, as corners in the pixels of each box's image."""
        if not len(found.score):
            return found
        sizes = np.array([(one.image, one.scaled, one.input) for one in placements], np.float32)[found.image]
        centre, size = from_letterbox(found.box[:, :2], found.box[:, 2:], sizes[:, 1] / sizes[:, 2])
        xyxy = np.concatenate(nms.edges(centre, size), 1)
        rivals = found.class_id * len(placements) + found.image
        kept = nms.suppress(xyxy, found.score, rivals, iou, self.distance_exponent)
        pixels = (xyxy.clip(0, 1) if clip else xyxy).reshape(-1, 2, 2) * sizes[:, :1]
        return Candidates(pixels.reshape(-1, 4), *found[1:]).rows(kept)


def by_anchor(head: Head, output: nms.Floats) -> nms.Floats:
    """A head as [image, anchor, field, cell]."""
    if isinstance(head, Detection):
        fields = output.reshape(len(output), -1)[:, formulas.v1_positions(head)]
        return fields.reshape(*fields.shape[:2], head.num, -1).swapaxes(1, 2)
    return output.reshape(len(output), head.boxes_per_cell, head.box_fields + head.classes, -1)
