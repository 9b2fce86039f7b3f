"""What a head's numbers mean, for NumPy and for exported graphs alike.

Formulas take `t` as [batch, field, candidate], where a candidate is one anchor of one cell. Pairs along the field
axis are (x, y) or (width, height).
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.base import Shape
from darkparse.darknet.layers.heads import AnchoredHead, Detection, GaussianYolo, Head, Region, Yolo
from darkparse.darknet.tree import Tree
from darkparse.detection.criteria import DEFAULT_HIER
from darkparse.detection.ops import Ops, Tensor


class Grid(NamedTuple):
    """Where candidates sit. `cell` and `anchor` are [2, candidate]; `cells` and `pixels` are [2, 1] sizes."""

    cell: Tensor
    anchor: Tensor
    cells: Tensor
    pixels: Tensor


def grid_of(head: Head, x: Shape, image: Shape) -> Grid:
    """Candidates in Darknet's memory order: by anchor, then row, then column."""
    rows, columns = (head.side, head.side) if isinstance(head, Detection) else x[1:]
    anchor, row, column = np.indices((head.boxes_per_cell, rows, columns)).reshape(3, -1)
    sizes = head.anchor_sizes if isinstance(head, AnchoredHead) else [(1.0, 1.0)] * head.num
    return Grid(
        cell=np.array([column, row], np.float32),
        anchor=np.array(sizes, np.float32).T[:, anchor],
        cells=np.array([[columns], [rows]], np.float32),
        pixels=np.array([[image.width], [image.height]], np.float32),
    )


def v1_positions(head: Detection) -> NDArray[np.int64]:
    """Where each [field, candidate] lies in YOLOv1's flat output."""
    cells = head.side**2
    box, cell = np.indices((head.num, cells)).reshape(2, -1)
    confidence = cells * head.classes + cell * head.num + box
    coordinates = cells * (head.classes + head.num) + 4 * (cell * head.num + box) + np.arange(4)[:, None]
    return np.vstack([coordinates, confidence, cell * head.classes + np.arange(head.classes)[:, None]])


def boxes(ops: Ops, head: Head, t: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Centres and sizes, as fractions of the network's input."""
    gaussian = isinstance(head, GaussianYolo)
    xy, wh = (t[:, 0:4:2], t[:, 4:8:2]) if gaussian else (t[:, 0:2], t[:, 2:4])
    if isinstance(head, Detection):
        return (xy + grid.cell) / grid.cells, wh * wh if head.sqrt else wh
    if not isinstance(head, Yolo):
        return (ops.sigmoid(xy) + grid.cell) / grid.cells, ops.capped_exp(wh) * (grid.anchor / grid.cells)
    offset = _squashed(ops, head, xy) * head.scale_x_y - (head.scale_x_y - 1) / 2
    centre = (offset + grid.cell) / grid.cells
    size = (wh * wh * 4.0 if head.new_coords else ops.capped_exp(wh)) * (grid.anchor / grid.pixels)
    if isinstance(head, GaussianYolo) and head.yolo_point != "center":
        centre = centre + size * (0.5 if head.yolo_point == "left_top" else -0.5)
    return centre, size


def objectness(ops: Ops, head: Head, t: Tensor) -> Tensor:
    """[batch, 1, candidate]. Reads only the fields before the classes."""
    raw = t[:, head.box_fields - 1 : head.box_fields]
    if isinstance(head, Region) and head.background:
        return raw * 0.0 + 1.0
    score = _squashed(ops, head, raw)
    return score * (1.0 - ops.exceeds(0.5, score)) if isinstance(head, Region) and head.classfix == -1 else score


def class_factors(ops: Ops, head: Head, t: Tensor, tree: Tree | None = None, hier: float = DEFAULT_HIER) -> Tensor:
    """[batch, class, candidate]: what objectness is multiplied by to give each class's score."""
    logits = t[:, head.box_fields :]
    if isinstance(head, Region) and head.tree and tree:
        return hierarchy_of(tree).predict(ops, logits, hier)
    if isinstance(head, Region) and head.background and head.softmax:
        return ops.softmax(t[:, 4:], 1)[:, 1:]
    if isinstance(head, Region | Detection) and head.softmax:
        return ops.softmax(logits, 1)
    if isinstance(head, GaussianYolo):
        return ops.sigmoid(logits) * (1.0 - ops.mean(ops.sigmoid(t[:, 1:8:2]), 1))
    return _squashed(ops, head, logits)


def is_bounded(head: Head) -> bool:
    """Whether class factors stay within 1, so that no score exceeds its objectness. YOLOv1's are plain outputs."""
    return not isinstance(head, Detection) or head.softmax


def _squashed(ops: Ops, head: Head, x: Tensor) -> Tensor:
    """Under `new_coords` the convolution before the head has applied the logistic already."""
    return x if isinstance(head, Detection) or (isinstance(head, Yolo) and head.new_coords) else ops.sigmoid(x)


class Hierarchy:
    """YOLO9000's tree formulas, on tensors of [batch, node, candidate].

    Groups of equal size are handled together, so no formula loops over nodes.
    """

    def __init__(self, tree: Tree) -> None:
        count, groups = len(tree.parents), tree.groups
        self._groups_by_size = [np.array(list(equal)) for _, equal in groupby(sorted(groups, key=len), len)]
        self._node_order = np.argsort(np.concatenate([equal.ravel() for equal in self._groups_by_size]))

        # Ancestors 1, 2, 4, ... levels up. Index `count` stands for "above the root".
        ancestor = np.array([*tree.parents, -1]) % (count + 1)
        self._jumps = []
        while (ancestor != count).any():
            self._jumps.append(ancestor)
            ancestor = ancestor[ancestor]

        # Darknet starts in the first group, and keeps one group of children a node: the last.
        children = {tree.parents[group[0]]: group for group in groups} | {-1: groups[0]}
        self._first_group, self._visited = np.zeros((2, count, 1), np.float32)
        self._first_group[groups[0]] = 1
        self._visited[[node for group in children.values() for node in group]] = 1
        self._rank = np.arange(1, count + 1, dtype=np.float32)[:, None]

    def sibling_softmax(self, ops: Ops, logits: Tensor) -> Tensor:
        """Each node's probability given its parent."""
        return self._within_groups(ops, logits, lambda group: ops.softmax(group, 2))

    def along_paths(self, ops: Ops, values: Tensor) -> Tensor:
        """Each node's value times those of all its ancestors."""
        products = ops.concat([values, values[:, :1] * 0.0 + 1.0], 1)
        for ancestor in self._jumps:
            products = products * ops.take(products, ancestor, 1)
        return products[:, :-1]

    def predict(self, ops: Ops, logits: Tensor, threshold: float) -> Tensor:
        """One-hot of pjreddie's choice: follow the best child while the confidence stays above the threshold."""
        conditional = self.sibling_softmax(ops, logits)
        best = self._within_groups(ops, conditional, lambda group: 1.0 - ops.exceeds(ops.max(group, 2), group))
        # Darknet multiplies absolute probabilities down the path, not conditional ones.
        confidence = self.along_paths(ops, self.along_paths(ops, conditional) * best * self._visited)
        # The best root is the answer at least, and of the nodes on one path the deepest has the highest number.
        rank = ops.exceeds(confidence + best * self._first_group * 2.0, threshold) * self._rank
        return 1.0 - ops.exceeds(ops.max(rank, 1), rank)

    def _within_groups(self, ops: Ops, values: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        parts = [ops.merge(function(ops.take(values, equal, 1)), equal.size) for equal in self._groups_by_size]
        return ops.take(ops.concat(parts, 1), self._node_order, 1)


hierarchy_of = lru_cache(maxsize=4)(Hierarchy)
