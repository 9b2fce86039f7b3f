"""YOLO9000's class loss: a cross-entropy among the siblings of the true node, and of each of its ancestors."""

import numpy as np

from darkparse.darknet.tree import Tree
from darkparse.datasets.labels import Indices
from darkparse.detection.formulas import hierarchy_of
from darkparse.detection.nms import Floats
from darkparse.detection.ops import ARRAYS


class TreeLoss:
    def __init__(self, tree: Tree) -> None:
        self._parents, self._hierarchy = tree.parents, hierarchy_of(tree)
        self._siblings = {node: slice(group[0], group[-1] + 1) for group in tree.groups for node in group}

    def delta(self, logits: Floats, nodes: Indices) -> Floats:
        """For `logits` of [object, node]. The groups that a node says nothing about, its children's too, get 0."""
        given_parent = self._hierarchy.sibling_softmax(ARRAYS, logits[:, :, None])[:, :, 0]
        delta = np.zeros_like(logits)
        for row, true in enumerate(nodes.tolist()):
            for node in self._path(true):
                delta[row, self._siblings[node]] = -given_parent[row, self._siblings[node]]
                delta[row, node] += 1
        return delta

    def probability(self, logits: Floats, node: int) -> Floats:
        """Of one node, for `logits` of [node, predictor]."""
        product = np.ones_like(logits[0])
        for step in self._path(node):
            siblings = self._siblings[step]
            product *= ARRAYS.softmax(logits[siblings], 0)[step - siblings.start]
        return np.asarray(product)

    def _path(self, node: int) -> list[int]:
        path = [node]
        while self._parents[path[-1]] >= 0:
            path.append(self._parents[path[-1]])
        return path
