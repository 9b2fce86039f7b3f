"""What both detection losses start from: the truths, and each predictor's decoded box."""

from typing import NamedTuple

import numpy as np

from darkparse.darknet.layers.base import Shape
from darkparse.darknet.layers.heads import AnchoredHead
from darkparse.darknet.network import PlacedLayer
from darkparse.datasets.labels import Indices
from darkparse.detection import formulas
from darkparse.detection.nms import Floats, corners, iou
from darkparse.detection.ops import ARRAYS


class Truths(NamedTuple):
    """The objects of a batch, image by image. `box` is centres and sizes as fractions of the input.

    A box of zeros gives the class of a whole image, to a head with a tree.
    """

    image: Indices
    box: Floats
    class_id: Indices


class Predictors:
    """One head's output as `t`, [image, field, predictor], where a predictor is one anchor of one cell."""

    def __init__(self, head: AnchoredHead, placed: PlacedLayer, image: Shape, output: Floats) -> None:
        self._anchors, self._shape = head.boxes_per_cell, placed.shape
        self.cells = placed.shape.height * placed.shape.width
        self.grid = formulas.grid_of(head, placed.shape, image)
        by_anchor = output.reshape(len(output), self._anchors, -1, self.cells)
        self.t = by_anchor.swapaxes(1, 2).reshape(len(output), -1, self._anchors * self.cells)
        self.boxes = np.concatenate(formulas.boxes(ARRAYS, head, self.t, self.grid), 1).swapaxes(1, 2)
        self.objectness = formulas.objectness(ARRAYS, head, self.t)[:, 0]

    def best_overlaps(self, truths: Truths) -> Floats:
        """[image, predictor]: the IoU with the truth that fits best."""
        best = np.zeros_like(self.objectness)
        predicted, true = corners(self.boxes), corners(truths.box)
        for image in np.unique(truths.image):
            best[image] = iou(true[truths.image == image], np.asfortranarray(predicted[image])).max(0)
        return np.asarray(best)

    def cell_of(self, box: Floats) -> tuple[Indices, Floats]:
        """The cell that holds each centre, and the centre's offset within it."""
        size = self.grid.cells.T
        position = box[:, :2] * size
        whole = np.clip(position.astype(np.int64), 0, size.astype(np.int64) - 1)
        return whole[:, 1] * self._shape.width + whole[:, 0], position - whole

    def as_output(self, delta: Floats) -> Floats:
        """From the layout of `t` back to that of the head's input."""
        return delta.reshape(len(delta), -1, self._anchors, self.cells).swapaxes(1, 2).reshape(-1, *self._shape)


def focal_factor(true_class: Floats) -> Floats:
    """What `focal_loss` multiplies a class delta by, given the true class's probability. Its alpha is 0.5, gamma 2."""
    q = true_class + np.float32(1e-15)
    return np.asarray(-0.5 * (1 - q) * (2 * q * np.log(q) + q - 1))


def last_of_each(*keys: Indices) -> Indices:
    """The last row with each combination of keys: where Darknet overwrites, the one that stands."""
    return len(keys[0]) - 1 - np.unique(np.stack(keys, 1)[::-1], axis=0, return_index=True)[1]
