"""YOLO9000's tree formulas. Tensors are [batch, node, candidate]."""

from collections.abc import Callable
from functools import lru_cache
from itertools import groupby

import numpy as np

from darkparse.darknet.tree import Tree
from darkparse.detection.ops import Ops, Tensor


class Hierarchy:
    """The index tables of one tree. Groups of equal size are handled together, so no formula loops over nodes."""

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
