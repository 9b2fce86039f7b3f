"""Static int8 quantization in QuantizeLinear/DequantizeLinear form, and the calibration that it rests on.

Every zero point is 0, which TensorRT needs. Weights have per-filter scales and 7 bits, because with 8 the sums overflow
on CPUs without VNNI. Convolutions stay in float where they feed a head, and where a trial shows too much noise.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Graph, Node, Port, Value
from darkparse.runtime.devices import available_threads
from darkparse.runtime.session import Session

Array = NDArray[np.float32]

MAX_NOISE = 0.08  # of a layer's output, as a ratio of root mean squares

_KERNEL_LIMIT, _ACTIVATION_LIMIT = 63, 127
_MOVERS = frozenset({"MaxPool", "Reshape", "Transpose", "Slice", "Resize", "DepthToSpace"})
_RECTIFIERS = frozenset({"LeakyRelu", "Relu"})
_JOINERS = frozenset({"Concat", "Add"})


class Quantized(NamedTuple):
    kernel: NDArray[np.int8]
    scales: Array
    bias: Array


def to_int8(graph: Graph, images: Sequence[Array]) -> tuple[Graph, int]:
    """The quantized graph, and how many of its convolutions are in int8."""
    scales = activation_scales(graph, peaks(graph, images))
    quantized = {node.name: _quantize(graph, node, scales[node.inputs[0]]) for node in inner_convolutions(graph)}
    chosen = _try_out(graph, quantized, scales, images) if quantized else {}
    return rewritten(graph, chosen, scales), len(chosen)


def inner_convolutions(graph: Graph) -> list[Node]:
    """Those with a bias, less the last before each output: box offsets need a finer scale than 8 bits give."""
    near_output, inner = {port.name for port in graph.outputs}, []
    for node in reversed(graph.nodes):
        if node.op not in ("Conv", "Gemm") and node.outputs[0] in near_output:
            near_output.update(node.inputs)
        elif node.op == "Conv" and len(node.inputs) == 3 and node.outputs[0] not in near_output:
            inner.append(node)
    return inner[::-1]


def activation_scales(graph: Graph, seen: dict[str, Array]) -> dict[str, float]:
    # A high percentile of the images' peaks: one odd image should not coarsen the scale for all.
    scales = {name: max(float(np.percentile(peak, 75)), 1e-6) / _ACTIVATION_LIMIT for name, peak in seen.items()}
    for node in graph.nodes:
        if node.op in _MOVERS and node.inputs[0] in scales:  # with equal scales these run on the integers as they are
            scales[node.outputs[0]] = scales[node.inputs[0]]
        elif node.op in _RECTIFIERS:
            # Equal scales round a positive value once, not twice. What that clips is far below zero and counts little.
            scales[node.inputs[0]] = scales[node.outputs[0]]
    return scales


def _quantize(graph: Graph, node: Node, input_scale: float) -> Quantized:
    kernel, bias = (graph.constants[name] for name in node.inputs[1:])
    # The runtime keeps the bias as an int32 count of input_scale x scale, which must not overflow for a dead filter.
    scales = np.maximum(np.abs(kernel).max((1, 2, 3)) / _KERNEL_LIMIT, (np.abs(bias) + 1e-6) / input_scale / 2**28)
    return Quantized(np.rint(kernel / scales[:, None, None, None]).astype(np.int8), scales, bias)


def _try_out(
    graph: Graph, quantized: dict[str, Quantized], scales: dict[str, float], images: Sequence[Array]
) -> dict[str, Quantized]:
    """Run a quantized copy beside each convolution. Its mean error goes into the bias, and the rest is its noise."""
    trial, measures = _editable(graph), []
    for node in graph.nodes:
        if weights := quantized.get(node.name):
            scale, exact = scales[node.inputs[0]], Value(trial, node.outputs[0])
            x = (Value(trial, node.inputs[0]) / scale).op("Round").op("Clip", -128.0, 127.0) * scale
            error = x.op("Conv", weights.kernel * weights.scales[:, None, None, None], weights.bias, **node.attributes)
            error = error - exact
            measures += [value.op("GlobalAveragePool") for value in (error, error * error, exact, exact * exact)]
    means = iter([values.mean(0).ravel() for values in _observe(trial, measures, images)])
    chosen = {}
    for name, weights in quantized.items():
        drift, error_square, signal, signal_square = (next(means) for _ in range(4))
        if (error_square - drift**2).sum() <= MAX_NOISE**2 * (signal_square - signal**2).sum():
            chosen[name] = weights._replace(bias=weights.bias - drift)
    return chosen


def rewritten(graph: Graph, chosen: dict[str, Quantized], scales: dict[str, float]) -> Graph:
    result = replace(_editable(graph), nodes=[])
    wanted = {name for node in graph.nodes if node.name in chosen for name in (node.inputs[0], node.outputs[0])}
    heads = {port.name for port in graph.outputs}
    restored: dict[str, str] = {}

    def quantize(name: str) -> None:
        with result.scope(name):
            scale, zero = result.constant(np.array(scales[name], np.float32)), result.constant(np.zeros((), np.int8))
            restored[name] = (
                Value(result, name).op("QuantizeLinear", scale, zero).op("DequantizeLinear", scale, zero).name
            )

    if graph.inputs[0].name in wanted:
        quantize(graph.inputs[0].name)
    for node in graph.nodes:
        inputs = [restored.get(name, name) for name in node.inputs]
        if weights := chosen.get(node.name):
            with result.scope(node.name):
                zeros = np.zeros(len(weights.scales), np.int8)
                kernel = result.op("DequantizeLinear", weights.kernel, weights.scales, zeros, axis=0)
                inputs[1:] = kernel.name, result.constant(weights.bias, "bias").name
        result.nodes.append(replace(node, inputs=inputs))
        data = node.inputs if node.op in _JOINERS else node.inputs[:1]
        stays_integer = node.op in _MOVERS | _RECTIFIERS | _JOINERS and all(name in restored for name in data)
        if node.outputs[0] not in heads and (stays_integer or node.outputs[0] in wanted):
            quantize(node.outputs[0])
    return result.cut(result.inputs, result.outputs)


def _editable(graph: Graph) -> Graph:
    return replace(graph, nodes=list(graph.nodes), constants=dict(graph.constants), outputs=list(graph.outputs))


def _observe(graph: Graph, values: Sequence[Value], images: Sequence[Array]) -> list[Array]:
    """Each value on every image, stacked along a new first axis."""
    graph = _by_depth(graph.cut(graph.inputs, [Port(value.name) for value in values]))
    session = Session(graph, "cpu", available_threads(), in_order=True)
    results = [session.run({graph.inputs[0].name: image[None]}) for image in images]
    return [np.stack(parts) for parts in zip(*results, strict=True)]


def peaks(graph: Graph, images: Sequence[Array]) -> dict[str, Array]:
    """The largest magnitude in each float tensor, one for each image."""
    probed = _editable(graph)
    names = [graph.inputs[0].name, *(node.outputs[0] for node in graph.nodes if node.op != "Shape")]
    largest = [Value(probed, name).op("Abs").op("ReduceMax", keepdims=0) for name in names]
    return dict(zip(names, _observe(probed, largest, images), strict=True))


def _by_depth(graph: Graph) -> Graph:
    """Each tensor is then measured while it is in the cache, and freed, instead of all being kept to the end."""
    depths: dict[str, int] = {}
    for node in graph.nodes:
        depths |= dict.fromkeys(node.outputs, 1 + max((depths.get(name, 0) for name in node.inputs), default=0))
    return replace(graph, nodes=sorted(graph.nodes, key=lambda node: depths[node.outputs[0]]))
