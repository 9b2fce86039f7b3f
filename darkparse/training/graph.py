"""The training graph that both engines run: the inference lowering, with parameters as inputs and live batch norm."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from darkparse.darknet.layers.spatial import Dropout
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.weights import BATCH_NORM_EPSILON, Weights
from darkparse.graph.body import INPUT_NAME
from darkparse.graph.builder import Graph, Node, Value
from darkparse.graph.lowering import lower
from darkparse.graph.parameters import FoldedParameters, Product
from darkparse.training.recipe import require_within

_OPSET = 17  # has training-mode batch norm, and a scatter that adds


class Slot(NamedTuple):
    """One stored array: `weights.layers[layer][array]`."""

    layer: int
    array: str


@dataclass
class TrainingGraph:
    """Every shape is fixed. The inputs are the images, then `parameters` and `masks`; the outputs are the heads,
    then `statistics`. Frozen layers are constants."""

    graph: Graph
    network: Network
    images: int
    tensors: list[str] = field(default_factory=list)
    """The name of each layer's output."""
    heads: list[str] = field(default_factory=list)
    parameters: dict[str, Slot] = field(default_factory=dict)
    statistics: dict[str, tuple[Slot, int]] = field(default_factory=dict)
    """A batch mean or biased variance: where its rolling value is stored, and how many values it is taken over."""
    masks: dict[str, tuple[tuple[int, ...], float]] = field(default_factory=dict)
    """A dropout's factors: their shape, and the probability of a zero."""


def build_training_graph(
    network: Network, weights: Weights, heads: list[int], batch: int, frozen: int
) -> TrainingGraph:
    """The graph as far as the layers numbered in `heads`, with the first `frozen` layers held as they are."""
    result = TrainingGraph(graph := Graph(opset=_OPSET), network, batch)
    parameters = _Trainable(result, weights, batch, frozen)
    values = lower(network, graph.input(INPUT_NAME, (batch, *network.input)), parameters)
    result.tensors = [value.name for value in values]
    for index in heads:
        result.heads.append(f"head_{index}")
        graph.output(values[index], result.heads[-1], (batch, *network.layers[index].shape))
    for placed in network.layers:
        if isinstance(placed.layer, Dropout) and placed.index >= max(frozen, 1):
            _drop(result, placed, values[placed.index], batch)
    used = {name for node in graph.cut(graph.inputs, graph.outputs).nodes for name in (*node.inputs, *node.outputs)}
    for value, slot, placed in parameters.statistics:
        if value.name in used:
            name = f"{placed.name}.batch_{slot.array}"
            graph.output(value, name, (placed.shape.channels,))
            result.statistics[name] = slot, batch * placed.shape.height * placed.shape.width
    result.graph = graph.cut([port for port in graph.inputs if port.name in used], graph.outputs)
    result.parameters = {name: slot for name, slot in result.parameters.items() if name in used}
    result.masks = {name: mask for name, mask in result.masks.items() if name in used}
    return result


class _Trainable:
    def __init__(self, result: TrainingGraph, weights: Weights, batch: int, frozen: int) -> None:
        self._result, self._graph, self._weights, self._frozen = result, result.graph, weights, frozen
        self._folded = FoldedParameters(result.graph, weights)
        self.statistics: list[tuple[Value, Slot, PlacedLayer]] = []

    def array(self, placed: PlacedLayer, name: str) -> Value:
        if placed.owner < self._frozen:
            return self._folded.array(placed, name)
        if (label := f"{placed.owner}.{name}") not in self._result.parameters:
            self._result.parameters[label] = Slot(placed.owner, name)
            self._graph.input(label, self._weights.layers[placed.owner][name].shape)
        return Value(self._graph, label)

    def affine(self, placed: PlacedLayer, product: Product) -> Value:
        if placed.owner < self._frozen:
            return self._folded.affine(placed, product)
        stored, bias = self._weights.layers[placed.owner], self.array(placed, "bias")
        if "scale" not in stored:
            return product(self.array(placed, "kernel"), bias)
        ones = np.ones_like(stored["scale"])
        # A lone [batchnorm] is a depthwise convolution of ones.
        kernel = self.array(placed, "kernel") if "kernel" in stored else self._graph.constant(ones.reshape(-1, 1, 1, 1))
        # With no momentum, the running statistics that come out are those of this batch.
        y, mean, variance = self._graph.multi_op(
            "BatchNormalization", 3, product(kernel, None), self.array(placed, "scale"), bias, 0 * ones, ones.copy(),
            epsilon=BATCH_NORM_EPSILON, momentum=0.0, training_mode=1,
        )  # fmt: skip
        self.statistics += [
            (mean, Slot(placed.owner, "mean"), placed),
            (variance, Slot(placed.owner, "variance"), placed),
        ]
        return y


def _drop(result: TrainingGraph, placed: PlacedLayer, value: Value, batch: int) -> None:
    """Darknet drops values in place, so every reader of the layer before sees the zeros."""
    require_within(placed.section, probability=(0, 0.999))
    nodes, mask, whole = result.graph.nodes, f"{placed.name}.mask", f"{placed.name}/whole"
    at = next(at for at, node in enumerate(nodes) if node.outputs[0] == value.name)
    nodes[at].outputs[0] = whole
    nodes.insert(at + 1, Node("Mul", [whole, mask], [value.name], name=f"{placed.name}/Mul"))
    result.graph.input(mask, (batch, *placed.shape))
    result.masks[mask] = (batch, *placed.shape), placed.section.get("probability", float, 0.5)
