"""Static int8 in QuantizeLinear/DequantizeLinear form.

Every zero point is 0, which TensorRT needs. Kernels have a scale a filter and 7 bits, because with 8 the sums overflow
on CPUs without VNNI. Convolutions stay in float where they feed a head, and where a trial shows too much noise.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.export.precision.probing import Array, editable, observe, peaks
from darkparse.graph.builder import Graph, Node, Value

MAX_NOISE = 0.08  # of a layer's output, as a ratio of root mean squares

_KERNEL_LIMIT, _ACTIVATION_LIMIT = 63, 127
_MOVERS = frozenset({"MaxPool", "Reshape", "Transpose", "Slice", "Resize", "DepthToSpace"})
_RECTIFIERS = frozenset({"LeakyRelu", "Relu"})
_JOINERS = frozenset({"Concat", "Add"})


class _Rounded(NamedTuple):
    kernel: NDArray[np.int8]
    steps: Array
    bias: Array


def to_int8(graph: Graph, images: Sequence[Array]) -> tuple[Graph, int]:
    """The quantised graph, and how many of its convolutions are in int8."""
    steps = _activation_steps(graph, peaks(graph, images))
    rounded = {node.name: _round(graph, node, steps[node.inputs[0]]) for node in _inner_convolutions(graph)}
    chosen = _try_out(graph, rounded, steps, images) if rounded else {}
    return _rewrite(graph, chosen, steps), len(chosen)


def _inner_convolutions(graph: Graph) -> list[Node]:
    """Those with a bias, less the last before each output: box offsets need finer steps than 8 bits give."""
    near_output, inner = {port.name for port in graph.outputs}, []
    for node in reversed(graph.nodes):
        if node.op not in ("Conv", "Gemm") and node.outputs[0] in near_output:
            near_output.update(node.inputs)
        elif node.op == "Conv" and len(node.inputs) == 3 and node.outputs[0] not in near_output:
            inner.append(node)
    return inner[::-1]


def _activation_steps(graph: Graph, seen: dict[str, Array]) -> dict[str, float]:
    # A high percentile of the images' peaks: one odd image should not coarsen the steps for all.
    steps = {name: max(float(np.percentile(peak, 75)), 1e-6) / _ACTIVATION_LIMIT for name, peak in seen.items()}
    for node in graph.nodes:
        if node.op in _MOVERS and node.inputs[0] in steps:  # with equal steps these run on the integers as they are
            steps[node.outputs[0]] = steps[node.inputs[0]]
        elif node.op in _RECTIFIERS:
            # Equal steps round a positive value once, not twice. What that clips is far below zero and counts little.
            steps[node.inputs[0]] = steps[node.outputs[0]]
    return steps


def _round(graph: Graph, node: Node, input_step: float) -> _Rounded:
    kernel, bias = (graph.constants[name] for name in node.inputs[1:])
    # The runtime keeps the bias as an int32 count of input_step x step, which must not overflow for a dead filter.
    steps = np.maximum(np.abs(kernel).max((1, 2, 3)) / _KERNEL_LIMIT, (np.abs(bias) + 1e-6) / input_step / 2**28)
    return _Rounded(np.rint(kernel / steps[:, None, None, None]).astype(np.int8), steps, bias)


def _try_out(
    graph: Graph, rounded: dict[str, _Rounded], steps: dict[str, float], images: Sequence[Array]
) -> dict[str, _Rounded]:
    """Run a rounded twin beside each convolution. Its mean error goes into the bias, and the rest is its noise."""
    trial, measures = editable(graph), []
    for node in graph.nodes:
        if weights := rounded.get(node.name):
            step, exact = steps[node.inputs[0]], Value(trial, node.outputs[0])
            x = (Value(trial, node.inputs[0]) / step).op("Round").op("Clip", -128.0, 127.0) * step
            error = x.op("Conv", weights.kernel * weights.steps[:, None, None, None], weights.bias, **node.attributes)
            error = error - exact
            measures += [value.op("GlobalAveragePool") for value in (error, error * error, exact, exact * exact)]
    means = iter([values.mean(0).ravel() for values in observe(trial, measures, images)])
    chosen = {}
    for name, weights in rounded.items():
        drift, error_square, signal, signal_square = (next(means) for _ in range(4))
        if (error_square - drift**2).sum() <= MAX_NOISE**2 * (signal_square - signal**2).sum():
            chosen[name] = weights._replace(bias=weights.bias - drift)
    return chosen


def _rewrite(graph: Graph, chosen: dict[str, _Rounded], steps: dict[str, float]) -> Graph:
    result = replace(editable(graph), nodes=[])
    wanted = {name for node in graph.nodes if node.name in chosen for name in (node.inputs[0], node.outputs[0])}
    heads = {port.name for port in graph.outputs}
    restored: dict[str, str] = {}

    def quantise(name: str) -> None:
        with result.scope(name):
            step, zero = result.constant(np.array(steps[name], np.float32)), result.constant(np.zeros((), np.int8))
            restored[name] = (
                Value(result, name).op("QuantizeLinear", step, zero).op("DequantizeLinear", step, zero).name
            )

    if graph.inputs[0].name in wanted:
        quantise(graph.inputs[0].name)
    for node in graph.nodes:
        inputs = [restored.get(name, name) for name in node.inputs]
        if weights := chosen.get(node.name):
            with result.scope(node.name):
                zeros = np.zeros(len(weights.steps), np.int8)
                kernel = result.op("DequantizeLinear", weights.kernel, weights.steps, zeros, axis=0)
                inputs[1:] = kernel.name, result.constant(weights.bias, "bias").name
        result.nodes.append(replace(node, inputs=inputs))
        data = node.inputs if node.op in _JOINERS else node.inputs[:1]
        stays_integer = node.op in _MOVERS | _RECTIFIERS | _JOINERS and all(name in restored for name in data)
        if node.outputs[0] not in heads and (stays_integer or node.outputs[0] in wanted):
            quantise(node.outputs[0])
    return result.cut(result.inputs, result.outputs)
