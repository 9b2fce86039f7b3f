"""How stored parameters enter a graph. Training supplies another `Parameters`, and shares every lowering."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from darkparse.darknet.layers.learned import Deconvolutional
from darkparse.darknet.network import PlacedLayer
from darkparse.darknet.weights import BATCH_NORM_EPSILON, Arrays, Weights
from darkparse.graph.builder import Graph, Value

Product = Callable[[Value, Value | None], Value]
"""Applies a kernel, and a bias if one is given, to the layer's input."""


class Parameters(Protocol):
    def array(self, placed: PlacedLayer, name: str) -> Value:
        """One of the layer's stored arrays, as it is."""

    def affine(self, placed: PlacedLayer, product: Product) -> Value:
        """The layer's product, followed by its batch norm or its bias."""


class FoldedParameters:
    """Constants for inference, with batch norm folded into each kernel and bias."""

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self._graph, self._weights = graph, weights
        self._folded: dict[int, tuple[Value, Value]] = {}

    def array(self, placed: PlacedLayer, name: str) -> Value:
        return self._graph.constant(self._weights.layers[placed.owner][name], name)

    def affine(self, placed: PlacedLayer, product: Product) -> Value:
        if placed.owner not in self._folded:
            folded = _fold(self._weights.layers[placed.owner], int(isinstance(placed.layer, Deconvolutional)))
            kernel, bias = (self._graph.constant(folded[name], name) for name in ("kernel", "bias"))
            self._folded[placed.owner] = kernel, bias
        return product(*self._folded[placed.owner])


def _fold(arrays: Arrays, filter_axis: int) -> Arrays:
    if "scale" not in arrays:
        return arrays
    # A lone [batchnorm] is a depthwise convolution of ones.
    kernel = arrays.get("kernel", np.ones((len(arrays["bias"]), 1, 1, 1), np.float32))
    factor = arrays["scale"] / np.sqrt(arrays["variance"] + np.float32(BATCH_NORM_EPSILON))
    return {
        "kernel": kernel * factor.reshape(-1, *[1] * (kernel.ndim - 1 - filter_axis)),
        "bias": arrays["bias"] - arrays["mean"] * factor,
    }
