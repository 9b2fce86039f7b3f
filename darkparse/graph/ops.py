"""`darkparse.detection.ops.Ops` for graph values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.ops import EXPONENT_CAP
from darkparse.graph.builder import Graph, Operand, Value

ONNX_FLOAT = 1


class GraphOps:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def sigmoid(self, x: Value) -> Value:
        return x.op("Sigmoid")

    def capped_exp(self, x: Value) -> Value:
        return x.op("Min", EXPONENT_CAP).op("Exp")

    def softmax(self, x: Value, axis: int) -> Value:
        return x.op("Softmax", axis=axis)

    def exceeds(self, x: Operand, y: Operand) -> Value:
        return self._graph.op("Greater", x, y).op("Cast", to=ONNX_FLOAT)

    def max(self, x: Value, axis: int) -> Value:
        return x.op("ReduceMax", axes=[axis])

    def mean(self, x: Value, axis: int) -> Value:
        return x.op("ReduceMean", axes=[axis])

    def take(self, x: Value, indices: NDArray[np.int64], axis: int) -> Value:
        return x.op("Gather", indices, axis=axis)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]

    def merge(self, x: Value, length: int) -> Value:
        return x.reshape(0, length, -1)
