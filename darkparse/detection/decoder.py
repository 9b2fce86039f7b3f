"""From one picture's raw heads to its boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.heads import Detection, Head
from darkparse.darknet.network import Network
from darkparse.detection import formulas, nms
from darkparse.detection.geometry import Placement
from darkparse.detection.ops import ARRAYS


class Candidates(NamedTuple):
    """One row for each box and class. `box` holds centres and sizes as fractions of the input, or pixel corners."""

    box: nms.Floats
    score: nms.Floats
    class_id: NDArray[np.int64]


class Decoder:
    def __init__(self, network: Network) -> None:
        self._tree = network.tree
        self._heads = [(head, formulas.grid_of(head, placed.shape, network.input)) for head, placed in network.heads]

    def candidates(self, outputs: Sequence[nms.Floats], conf: float, hier: float = formulas.DEFAULT_HIER) -> Candidates:
        """Every box and class that scores above `conf`, before NMS, as fractions of the input."""
        parts = []
        for (head, grid), output in zip(self._heads, outputs, strict=True):
            fields = by_anchor(head, output)
            objectness = formulas.objectness(ARRAYS, head, fields).ravel()
            # Few candidates pass on objectness, and only those have their boxes and classes decoded.
            chosen = np.flatnonzero(objectness > conf) if formulas.is_bounded(head) else np.arange(len(objectness))
            anchor, cell = np.divmod(chosen, fields.shape[2])
            t = fields[anchor, :, cell].T[None]
            grid = grid._replace(cell=grid.cell[:, chosen], anchor=grid.anchor[:, chosen])
            boxes = np.concatenate(formulas.boxes(ARRAYS, head, t, grid), 1)[0].T
            scores = formulas.class_factors(ARRAYS, head, t, self._tree, hier)[0] * objectness[chosen]
            class_id, row = np.nonzero(scores > conf)
            parts.append((boxes[row], scores[class_id, row], class_id))
        return Candidates(*map(np.concatenate, zip(*parts, strict=True)))

    def survivors(self, found: Candidates, placement: Placement, iou: float) -> Candidates:
        """What NMS keeps, best first, as unclipped corners in the picture's pixels."""
        xyxy = nms.corners(placement.to_picture(found.box))
        kept = nms.suppress(xyxy, found.score, found.class_id, iou, nms.distance_exponent(self._heads[-1][0]))
        return Candidates(
            xyxy[kept] * np.array(placement.picture * 2, np.float32), found.score[kept], found.class_id[kept]
        )


def by_anchor(head: Head, output: nms.Floats) -> nms.Floats:
    """One picture's head as [anchor, field, cell]."""
    if isinstance(head, Detection):
        fields = output.ravel()[formulas.v1_positions(head)]
        return fields.reshape(len(fields), head.num, -1).swapaxes(0, 1)
    return output.reshape(head.boxes_per_cell, head.box_fields + head.classes, -1)
