"""YOLOv2's loss: squared errors on boxes and objectness, and cross-entropy on classes."""

from dataclasses import dataclass

import numpy as np

from darkparse.darknet.layers.heads import Region
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.detection import formulas
from darkparse.detection.nms import Floats
from darkparse.detection.ops import ARRAYS
from darkparse.training.losses.matching import Predictors, Truths, focal_factor, last_of_each
from darkparse.training.losses.overlap import iou_of_centred
from darkparse.training.losses.tree import TreeLoss

PRIOR_IMAGES = 12800
"""Until this many images have been seen, every box is pulled towards its anchor."""

_PRIOR_SCALE = 0.01


@dataclass(frozen=True)
class _RegionKeys:
    object_scale: float = 1.0
    noobject_scale: float = 1.0
    class_scale: float = 1.0
    coord_scale: float = 1.0
    thresh: float = 0.5
    bias_match: bool = False
    rescore: bool = False
    focal_loss: bool = False


class RegionLoss:
    def __init__(self, placed: PlacedLayer, network: Network) -> None:
        assert isinstance(placed.layer, Region)
        self._head, self._placed, self._image = placed.layer, placed, network.input
        self._keys = placed.section.read(_RegionKeys)
        self._tree = TreeLoss(network.tree) if network.tree and self._head.tree else None

    def __call__(self, output: Floats, truths: Truths, seen: int) -> Floats:
        keys, found = self._keys, Predictors(self._head, self._placed, self._image, output)
        offset, objectness = ARRAYS.sigmoid(found.t[:, :2]), found.objectness
        delta = np.zeros_like(found.t)
        # A predictor that has no truth of its own is taught "no object", unless its box already fits one well.
        delta[:, 4] = -keys.noobject_scale * objectness * (found.best_overlaps(truths) <= keys.thresh)
        if seen < PRIOR_IMAGES:
            delta[:, :2], delta[:, 2:4] = _PRIOR_SCALE * (0.5 - offset), -_PRIOR_SCALE * found.t[:, 2:4]
        if (boxed := truths.box.any(1)).any():
            self._assign(found, Truths(truths.image[boxed], truths.box[boxed], truths.class_id[boxed]), offset, delta)
        for image, node in zip(truths.image[~boxed], truths.class_id[~boxed], strict=True):
            delta[image] = self._classify(found.t[image], objectness[image], int(node))
        delta[:, :2] *= offset * (1 - offset)
        delta[:, 4] *= objectness * (1 - objectness)
        return found.as_output(delta)

    def _assign(self, found: Predictors, truths: Truths, offset: Floats, delta: Floats) -> None:
        """Each truth goes to the cell of its centre, and there to the anchor with the most similar shape."""
        keys, (cell, true_offset) = self._keys, found.cell_of(truths.box)
        rivals = cell[:, None] + np.arange(self._head.num) * found.cells
        anchors = (found.grid.anchor / found.grid.cells).T
        sizes = anchors[rivals] if keys.bias_match else found.boxes[truths.image[:, None], rivals, 2:]
        centred = np.concatenate([np.broadcast_to(truths.box[:, None, :2], sizes.shape), sizes], 2)
        chosen = cell + iou_of_centred(centred, truths.box[:, None]).argmax(1) * found.cells

        kept = last_of_each(truths.image, chosen)
        image, box, class_id, chosen = truths.image[kept], truths.box[kept], truths.class_id[kept], chosen[kept]
        t = found.t[image, :, chosen]
        weight = keys.coord_scale * (2 - box[:, 2:3] * box[:, 3:4])  # small boxes count for more
        delta[image, :2, chosen] = weight * (true_offset[kept] - offset[image, :, chosen])
        delta[image, 2:4, chosen] = weight * (np.log(box[:, 2:] / anchors[chosen]) - t[:, 2:4])
        target = iou_of_centred(found.boxes[image, chosen], box) if keys.rescore else 1
        delta[image, 4, chosen] = keys.object_scale * (target - found.objectness[image, chosen])
        if self._tree:
            classes = self._tree.delta(t[:, 5:], class_id)
        else:
            true, predicted = (
                np.arange(self._head.classes) == class_id[:, None],
                formulas.class_factors(ARRAYS, self._head, t),
            )
            classes = (true - predicted) * (focal_factor(predicted[true])[:, None] if keys.focal_loss else 1)
        delta[image, 5:, chosen] = keys.class_scale * classes

    def _classify(self, t: Floats, objectness: Floats, node: int) -> Floats:
        """An image with a class but no box: the surest predictor learns the class, and the others "no object"."""
        assert self._tree
        chosen, delta = (objectness * self._tree.probability(t[5:], node)).argmax(), np.zeros_like(t)
        delta[4] = -self._keys.noobject_scale * objectness
        delta[4, chosen] = 0
        delta[5:, chosen] = self._keys.class_scale * self._tree.delta(t[None, 5:, chosen], np.array([node]))[0]
        return delta
