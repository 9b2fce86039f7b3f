"""The loss of [yolo]: pjreddie's, or AlexeyAB's where the cfg has a key that only his fork reads."""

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
from darkparse.training.losses.matching import Predictors, Truths, focal_factor, last_of_each
from darkparse.training.losses.overlap import iou_of_centred, overlap_direction

_CONFIDENT = 0.25  # AlexeyAB spares only predictors that are this sure of some class


@dataclass(frozen=True)
class _YoloKeys:
    ignore_thresh: float = 0.5
    iou_loss: Literal["iou", "mse", "giou", "diou", "ciou"] = "mse"
    iou_normalizer: float = 0.75
    obj_normalizer: float = 1.0
    delta_normalizer: float = 1.0
    max_delta: float = np.inf
    iou_thresh: float = 1.0
    objectness_smooth: bool = False
    label_smooth_eps: float = 0.0
    focal_loss: bool = False
    counters_per_class: tuple[int, ...] = ()
    cls_normalizer: float = 1.0


class YoloLoss:
    def __init__(self, placed: PlacedLayer, network: Network) -> None:
        assert isinstance(placed.layer, Yolo)
        self._head, self._placed, self._image = placed.layer, placed, network.input
        self._keys = keys = placed.section.read(_YoloKeys)
        counts = keys.counters_per_class
        self._original = not (
            "iou_normalizer" in placed.section.entries or keys.iou_loss != "mse" or keys.focal_loss or counts
        )
        if counts and len(counts) != self._head.classes:
            raise placed.section.error(
                f"counters_per_class has {len(counts)} counts for {self._head.classes} classes. Give one for each.",
                "counters_per_class",
            )
        labels = np.maximum(counts or [1] * self._head.classes, 1)
        self._class_weights = np.minimum(labels.max() / labels, keys.max_delta if counts else 1).astype(np.float32)
        self.iou_loss: float | None = None
        """Under an IoU loss, the last call's sum of 1 - IoU. The delta is no measure: it grows as the boxes improve."""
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
        self.iou_loss = None if keys.iou_loss == "mse" else 0.0
        if len(rows):
            self._assign(found, Truths(truths.image[rows], truths.box[rows], truths.class_id[rows]), anchor, delta)
        delta[:, 4] *= keys.obj_normalizer
        return found.as_output(delta * keys.delta_normalizer)

    def _assign(self, found: Predictors, truths: Truths, anchor: Indices, delta: Floats) -> None:
        keys, (image, box, class_id) = self._keys, truths
        cell, true_offset = found.cell_of(box)
        chosen, weight = anchor * found.cells + cell, self._class_weights[class_id]
        moves = self._moves(found, image, chosen, box, true_offset, weight[:, None])
        if self._original:
            kept = last_of_each(image, chosen)
            delta[image[kept], :4, chosen[kept]] = moves[kept]
        else:
            np.add.at(delta, (image[:, None], np.arange(4), chosen[:, None]), moves)
        untouched = delta[image, 4, chosen] == 0 if keys.objectness_smooth else slice(None)
        delta[image[untouched], 4, chosen[untouched]] = (weight * (1 - found.objectness[image, chosen]))[untouched]
        self._classify(found, image, chosen, class_id, delta)
        if keys.iou_thresh < 1:
            delta[image, :4, chosen] /= np.maximum((delta[image, 5:, chosen] > 0).sum(1, keepdims=True), 1)

    def _classify(self, found: Predictors, image: Indices, chosen: Indices, class_id: Indices, delta: Floats) -> None:
        """A predictor's first truth sets the deltas of all its classes, and a later one only that of its own."""
        keys, smoothing = self._keys, self._keys.label_smooth_eps / 2
        predicted = formulas.class_factors(ARRAYS, self._head, found.t[image, :, chosen])
        true = np.arange(self._head.classes) == class_id[:, None]
        own = (1 - smoothing - predicted[true]) * self._class_weights[class_id]
        if keys.focal_loss:  # with neither smoothing nor weights
            classes = (true - predicted) * focal_factor(predicted[true])[:, None]
        else:
            classes = smoothing - predicted
            classes[true] = own * (keys.cls_normalizer if keys.counters_per_class else 1)
        first = np.zeros(len(image), bool)
        first[np.unique(image * found.t.shape[2] + chosen, return_index=True)[1]] = True
        delta[image[first], 5:, chosen[first]] = classes[first]
        delta[image[~first], 5 + class_id[~first], chosen[~first]] = own[~first]

    def _moves(
        self, found: Predictors, image: Indices, chosen: Indices, box: Floats, true_offset: Floats, weight: Floats
    ) -> Floats:
        """The delta of each pair's four box values."""
        keys, predicted, t = self._keys, found.boxes[image, chosen], found.t[image, 2:4, chosen]
        if keys.iou_loss != "mse":
            self.iou_loss = float((1 - iou_of_centred(predicted, box)).sum())
            moves = overlap_direction(keys.iou_loss, predicted, box) * keys.iou_normalizer * weight
            moves[:, 2:] *= 1 if self._head.new_coords else ARRAYS.capped_exp(t)
            return np.where(np.isfinite(moves), moves.clip(-keys.max_delta, keys.max_delta), 0)
        offset = predicted[:, :2] * found.grid.cells.T - found.grid.cell.T[chosen]
        ratio = box[:, 2:] * found.grid.pixels.T / found.grid.anchor.T[chosen]
        errors = np.hstack([true_offset - offset, (np.sqrt(ratio / 4) if self._head.new_coords else np.log(ratio)) - t])
        scale = 1 if self._original else keys.iou_normalizer * weight
        return np.asarray(errors * (2 - box[:, 2:3] * box[:, 3:4]) * scale)
