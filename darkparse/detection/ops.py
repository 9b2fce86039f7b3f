"""The few named functions that box formulas need beside arithmetic and slicing.

`Ops` has two implementations, this one for NumPy and `darkparse.graph.ops` for ONNX, so each formula is written once.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Tensor = Any  # an array or a graph value

EXPONENT_CAP = 20.0  # far above any real box, and keeps a diverged model's boxes and their areas finite


class Ops(Protocol):
    def sigmoid(self, x: Tensor) -> Tensor: ...

    def capped_exp(self, x: Tensor) -> Tensor: ...

    def softmax(self, x: Tensor, axis: int) -> Tensor: ...

    def exceeds(self, x: Tensor, y: Tensor) -> Tensor:
        """1.0 where x > y, else 0.0."""

    def max(self, x: Tensor, axis: int) -> Tensor:
        """Keeps the axis."""

    def mean(self, x: Tensor, axis: int) -> Tensor:
        """Keeps the axis."""

    def take(self, x: Tensor, indices: NDArray[np.int64], axis: int) -> Tensor: ...

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor: ...

    def merge(self, x: Tensor, length: int) -> Tensor:
        """[B, a, b, N] as [B, length, N]."""


class ArrayOps:
    def sigmoid(self, x: Tensor) -> Tensor:
        return 1 / (1 + np.exp(np.minimum(-x, 80)))

    def capped_exp(self, x: Tensor) -> Tensor:
        return np.exp(np.minimum(x, EXPONENT_CAP))

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        powers = np.exp(x - self.max(x, axis))
        return powers / powers.sum(axis, keepdims=True)

    def exceeds(self, x: Tensor, y: Tensor) -> Tensor:
        return (x > y).astype(np.float32)

    def max(self, x: Tensor, axis: int) -> Tensor:
        return x.max(axis, keepdims=True)

    def mean(self, x: Tensor, axis: int) -> Tensor:
        return x.mean(axis, keepdims=True)

    def take(self, x: Tensor, indices: NDArray[np.int64], axis: int) -> Tensor:
        return x.take(indices, axis)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return np.concatenate(parts, axis)

    def merge(self, x: Tensor, length: int) -> Tensor:
        return x.reshape(len(x), length, x.shape[-1])


ARRAYS = ArrayOps()
