"""A head's output as OpenCV 4's Region layer gives it, with that layer's own filtering."""

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.heads import Head, Region
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.detection import formulas, nms
from darkparse.detection.decoder import by_anchor
from darkparse.detection.ops import ARRAYS

Array = NDArray[np.float32]


class Rows:
    """For one head at one input size. Rows run by grid row, then column, then anchor."""

    def __init__(self, network: Network, head: Head, placed: PlacedLayer) -> None:
        self._head, self._tree = head, network.tree
        region = isinstance(head, Region)
        # Darknet uses `thresh` only in training, but OpenCV zeroes the scores up to it.
        self._thresh = placed.section.get("thresh", float, 0.001 if region else 0.2)
        self._iou = 0.4 if region else placed.section.get("nms_threshold", float, 0.0)
        grid = formulas.grid_of(head, placed.shape, network.input)
        order = np.arange(grid.cell.shape[1]).reshape(head.boxes_per_cell, -1).T.ravel()
        self._grid = grid._replace(cell=grid.cell.take(order, 1), anchor=grid.anchor.take(order, 1))

    def of(self, outputs: Array, suppress: bool) -> Array:
        """[row, 5 + classes] for one image, and [batch, row, 5 + classes] for more."""
        rows = np.zeros((len(outputs), self._grid.cell.shape[1], 5 + self._head.classes), np.float32)
        for image_rows, fields in zip(rows, by_anchor(self._head, outputs), strict=True):
            self._fill(image_rows, fields, suppress and self._iou > 0)
        return rows if len(rows) > 1 else rows[0]

    def _fill(self, rows: Array, fields: nms.Floats, suppress: bool) -> None:
        head = self._head
        t = fields[:, : head.box_fields].transpose(1, 2, 0).reshape(1, head.box_fields, -1)
        objectness = formulas.objectness(ARRAYS, head, t)
        rows[:, :5] = np.concatenate([*formulas.boxes(ARRAYS, head, t, self._grid), objectness], 1)[0].T
        # Only where objectness passes the threshold can a score do so.
        chosen = np.flatnonzero(objectness > self._thresh) if formulas.is_bounded(head) else np.arange(len(rows))
        cell, anchor = np.divmod(chosen, len(fields))
        scores = formulas.class_factors(ARRAYS, head, fields[anchor, :, cell].T[None], self._tree)[0] * rows[chosen, 4]
        class_id, passed = np.nonzero(scores > self._thresh)
        row, score = chosen[passed], scores[class_id, passed]
        kept = nms.suppress(nms.corners(rows[row, :4]), score, class_id, self._iou) if suppress else slice(None)
        rows[row[kept], 5 + class_id[kept]] = score[kept]
