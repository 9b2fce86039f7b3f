"""The loss of [yolo]: pjreddie's, or AlexeyAB's where the cfg has `iou_normalizer` or an IoU loss."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from darkparse.darknet.layers.heads import Yolo
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.datasets.anchors import learners
from darkparse.datasets.labels import Indices
from darkparse.detection import formulas
from darkparse.detection.nms import Floats
from darkparse.detection.ops import ARRAYS
from darkparse.training.losses.matching import Predictors, Truths, last_of_each
from darkparse.training.losses.overlap import overlap_direction

_CONFIDENT = 0.25  # AlexeyAB spares only predictors that are this sure of some class


@dataclass(frozen=True)
class _Keys:
    ignore_thresh: float = 0.5
    iou_loss: Literal["iou", "mse", "giou", "diou", "ciou"] = "mse"
    iou_normalizer: float = 0.75
    obj_normalizer: float = 1.0
    delta_normalizer: float = 1.0
    max_delta: float = np.inf
    iou_thresh: float = 1.0
    objectness_smooth: bool = False
    label_smooth_eps: float = 0.0


class YoloLoss:
    def __init__(self, placed: PlacedLayer, network: Network) -> None:
        assert isinstance(placed.layer, Yolo)
        self._head, self._placed, self._image = placed.layer, placed, network.input
        self._keys = placed.section.read(_Keys)
        self._original = "iou_normalizer" not in placed.section.entries and self._keys.iou_loss == "mse"
        if placed.section.get("iou_thresh_kind", str, "iou") != "iou":
            raise placed.section.error("training implements iou_thresh_kind=iou only. Remove this.", "iou_thresh_kind")

    def __call__(self, output: Floats, truths: Truths, seen: int) -> Floats:
        keys, found = self._keys, Predictors(self._head, self._placed, self._image, output)
        delta, best = np.zeros_like(found.t), found.best_overlaps(truths)
        image, spared = np.nonzero(best > keys.ignore_thresh)
        if not self._original:
            confident = (formulas.class_factors(ARRAYS, self._head, found.t[image, :, spared]) > _CONFIDENT).any(1)
            image, spared = image[confident], spared[confident]
        delta[:, 4] = -found.objectness
        delta[image, 4, spared] = (best - found.objectness)[image, spared] if keys.objectness_smooth else 0
        rows, anchor = np.nonzero(learners(self._head, truths.box[:, 2:] * self._image[:0:-1], keys.iou_thresh))
        if len(rows):
            self._assign(found, Truths(truths.image[rows], truths.box[rows], truths.class_id[rows]), anchor, delta)
        delta[:, 4] *= keys.obj_normalizer
        return found.as_output(delta * keys.delta_normalizer)

    def _assign(self, found: Predictors, truths: Truths, anchor: Indices, delta: Floats) -> None:
        keys, (image, box, class_id) = self._keys, truths
        cell, true_offset = found.cell_of(box)
        chosen = anchor * found.cells + cell
        moves = self._moves(found, image, chosen, box, true_offset)
        if self._original:
            kept = last_of_each(image, chosen)
            delta[image[kept], :4, chosen[kept]] = moves[kept]
        else:
            np.add.at(delta, (image[:, None], np.arange(4), chosen[:, None]), moves)
        untouched = delta[image, 4, chosen] == 0 if keys.objectness_smooth else slice(None)
        delta[image[untouched], 4, chosen[untouched]] = 1 - found.objectness[image, chosen][untouched]
        classes = formulas.class_factors(ARRAYS, self._head, found.t[image, :, chosen])
        delta[image, 5:, chosen] = keys.label_smooth_eps / 2 - classes
        delta[image, 5 + class_id, chosen] = 1 - keys.label_smooth_eps / 2 - classes[np.arange(len(box)), class_id]
        if keys.iou_thresh < 1:
            delta[image, :4, chosen] /= np.maximum((delta[image, 5:, chosen] > 0).sum(1, keepdims=True), 1)

    def _moves(self, found: Predictors, image: Indices, chosen: Indices, box: Floats, true_offset: Floats) -> Floats:
        """The delta of each pair's four box values."""
        keys, predicted, t = self._keys, found.boxes[image, chosen], found.t[image, 2:4, chosen]
        if keys.iou_loss != "mse":
            moves = overlap_direction(keys.iou_loss, predicted, box) * keys.iou_normalizer
            moves[:, 2:] *= 1 if self._head.new_coords else ARRAYS.capped_exp(t)
            return np.where(np.isfinite(moves), moves.clip(-keys.max_delta, keys.max_delta), 0)
        offset = predicted[:, :2] * found.grid.cells.T - found.grid.cell.T[chosen]
        ratio = box[:, 2:] * found.grid.pixels.T / found.grid.anchor.T[chosen]
        errors = np.hstack([true_offset - offset, (np.sqrt(ratio / 4) if self._head.new_coords else np.log(ratio)) - t])
        return np.asarray(errors * (2 - box[:, 2:3] * box[:, 3:4]) * (1 if self._original else keys.iou_normalizer))
