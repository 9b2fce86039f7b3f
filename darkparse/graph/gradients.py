"""Reverse-mode differentiation of a graph into a second graph, in standard operators that run on any device.

`differentiate` records the nodes and chains their gradients. The tables at the end have each operator's rule.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np

from darkparse.errors import ModelError
from darkparse.graph.builder import Graph, Node, Port, Value
from darkparse.graph.editing import Edit
from darkparse.graph.ops import ONNX_FLOAT

DELTA, GRADIENT = ".delta", ".gradient"

_STEEP = 1e30
"""A ramp this steep is a step. Unlike a comparison it stays in floats, where onnxruntime is quick."""
_DEFAULTS = {"strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0), "group": 1}

TensorShape = tuple[int, ...]

_Gradients = Sequence[Value | None]
"""One for each leading input of a node."""

_Backward = Callable[[Value], _Gradients]


@dataclass(frozen=True)
class _Traced:
    """A node as its rule sees it: inputs `x`, their `shapes`, and the result `y`."""

    node: Node
    x: list[Value]
    shapes: list[TensorShape]
    y: Value
    y_shape: TensorShape

    def __getitem__(self, attribute: str) -> Any:
        return self.node.attributes[attribute]

    def get(self, attribute: str, default: Any) -> Any:
        return self.node.attributes.get(attribute, default)

    def constant(self, position: int) -> Any:
        return self.y.graph.constants[self.x[position].name].tolist()


_Rule = Callable[[_Traced, Value], _Gradients]
"""From the gradient of a node's result to those of its inputs. What nothing needs is cut away afterwards."""

_Expansion = Callable[[_Traced], tuple[list[Value], _Backward]]
"""For a node that is computed by others, whose by-products its gradient uses: its outputs and their backward pass."""


def live_tensors(graph: Graph, parameters: Collection[str]) -> set[str]:
    """The parameters, and every tensor that their gradients pass through."""
    live = set(parameters)
    for node in graph.nodes:
        if node.op != "Shape" and live.intersection(node.inputs):
            live.add(node.outputs[0])
    return live


def differentiate(
    graph: Graph, shapes: Mapping[str, TensorShape], heads: Sequence[str], parameters: Sequence[str]
) -> tuple[Graph, Graph]:
    """A forward graph that also returns what its gradient needs, and a backward graph.

    The backward graph takes `HEAD.delta` for each head, then inputs and outputs of the forward graph under their own
    names. It returns `PARAMETER.gradient` for each parameter that has one.
    """
    edit, live = Edit(graph), live_tensors(graph, parameters)
    tape: list[tuple[Node, _Backward]] = []
    renamed: dict[str, str] = {}  # an Identity in its place would make onnxruntime copy what is saved
    shapes = {**shapes, **{name: array.shape for name, array in graph.constants.items()}}
    for node in graph.nodes:
        inputs, result = [renamed.get(name, name) for name in node.inputs], node.outputs[0]
        sizes = [shapes.get(name, ()) for name in node.inputs if name]
        step = _Traced(
            node, [*map(edit.value, filter(None, inputs))], sizes, edit.value(result), shapes.get(result, ())
        )
        if node.op in _EXPANSIONS:
            with edit.new.scope(result):
                results, backward = _EXPANSIONS[node.op](step)
            renamed.update(zip(node.outputs, (value.name for value in results), strict=True))
        else:
            edit.keep(replace(node, inputs=inputs))
            backward = _backward_of(step)
        if result in live:
            tape.append((node, backward))
    computed = [name for node in edit.new.nodes for name in node.outputs]
    deltas = [Port(name + DELTA, shapes[name]) for name in heads]
    gradients = {name: edit.value(port.name) for name, port in zip(heads, deltas, strict=True)}
    for node, backward in reversed(tape):
        if node.outputs[0] in gradients:
            with edit.new.scope(f"{node.outputs[0]}/gradient"):
                for name, part in zip(filter(None, node.inputs), backward(gradients[node.outputs[0]]), strict=False):
                    if part is not None and name in live:
                        gradients[name] = gradients[name] + part if name in gradients else part
    reached = [name for name in parameters if name in gradients]
    for name in reached:
        edit.keep(Node("Identity", [gradients[name].name], [name + GRADIENT], name=name + GRADIENT))
    return _split(edit.new, computed, deltas, [Port(name + GRADIENT) for name in reached])


def _backward_of(step: _Traced) -> _Backward:
    def backward(dy: Value) -> _Gradients:
        if step.node.op not in _RULES:
            raise no_gradient(step.node)
        return _RULES[step.node.op](step, dy)

    return backward


def no_gradient(node: Node, where: str = "") -> ModelError:
    number, _, kind = node.name.partition("/")[0].partition("_")
    return ModelError(
        f"Layer {number}, a [{kind}], cannot be trained: its {node.op} has no gradient{where}. "
        f"Replace it, or give --freeze {int(number) + 1}."
    )


def _split(both: Graph, computed: list[str], deltas: list[Port], gradients: list[Port]) -> tuple[Graph, Graph]:
    known = [*both.inputs, *(Port(name) for name in computed)]
    backward = both.cut([*deltas, *known], gradients)
    read = {name for node in backward.nodes for name in node.inputs}
    backward.inputs = [port for port in backward.inputs if port.name in read]
    indices = {node.outputs[1] for node in both.nodes if node.op == "MaxPool" and node.outputs[1:]}
    backward.inputs = [replace(port, dtype=np.int64) if port.name in indices else port for port in backward.inputs]
    ports = {port.name for port in (*both.inputs, *both.outputs, *deltas)}
    saved = [port for port in backward.inputs if port.name not in ports]
    return both.cut(both.inputs, [*both.outputs, *saved]), backward


def _positive(x: Value) -> Value:
    return x.op("HardSigmoid", alpha=_STEEP, beta=0.0)


def _between(x: Value, low: Value | float, high: Value | float) -> Value:
    return x.op("Greater", low).op("And", x.op("Less", high)).op("Cast", to=ONNX_FLOAT)


def _summed_to(dy: Value, y_shape: TensorShape, shape: TensorShape) -> Value:
    """Undoes broadcasting."""
    padded = (1,) * (len(y_shape) - len(shape)) + shape
    axes = [axis for axis, (size, full) in enumerate(zip(padded, y_shape, strict=True)) if size != full]
    return dy if shape == y_shape else (dy.op("ReduceSum", axes) if axes else dy).reshape(*shape)


def _broadcasting(rule: _Rule) -> _Rule:
    return lambda s, dy: [
        part and _summed_to(part, s.y_shape, shape) for part, shape in zip(rule(s, dy), s.shapes, strict=False)
    ]


def _part(x: Value, axis: int, start: int, stop: int) -> Value:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def _concat(s: _Traced, dy: Value) -> _Gradients:
    ends = np.cumsum([0, *(shape[s["axis"]] for shape in s.shapes)]).tolist()
    return [_part(dy, s["axis"], start, stop) for start, stop in pairwise(ends)]


def _slice(s: _Traced, dy: Value) -> _Gradients:
    shape = s.shapes[0]
    for start, stop, axis, stride in zip(*map(s.constant, (1, 2, 3, 4)), strict=True):
        taken, pads = range(shape[axis])[start:stop:stride], [0] * 2 * len(shape)
        if stride == 1:
            pads[axis], pads[len(shape) + axis] = taken.start, shape[axis] - taken.stop
            dy = dy.op("Pad", pads)
        else:  # what was skipped reads one added zero
            pads[len(shape) + axis] = 1
            sources = np.full(shape[axis], len(taken))
            sources[taken] = np.arange(len(taken))
            dy = dy.op("Pad", pads).op("Gather", sources, axis=axis)
    return (dy,)


def _pad(s: _Traced, dy: Value) -> _Gradients:
    return (dy[tuple(slice(start, start + size) for start, size in zip(s.constant(1), s.shapes[0], strict=False))],)


def _repeat(s: _Traced, dy: Value) -> _Gradients:
    block = [s.y_shape[2] // s.shapes[0][2]] * 2
    return (dy.op("AveragePool", kernel_shape=block, strides=block) * float(prod(block)),)


def _hard_sigmoid(s: _Traced, dy: Value) -> _Gradients:
    return (dy * _between(s.y, 0.0, 1.0) * s["alpha"],)


def _exponential_unit(s: _Traced, dy: Value) -> _Gradients:
    gamma, above = s.get("gamma", 1.0), _positive(s.y)
    return (dy * (above * gamma + (1.0 - above) * (s.y + s.get("alpha", 1.0) * gamma)),)


def _batch_norm(s: _Traced) -> tuple[list[Value], _Backward]:
    """By reductions, since onnxruntime's CUDA kernel refuses training mode."""
    (x, scale, bias, *_), shape = s.x, s.shapes[0]
    count = float(prod(shape) // shape[1])

    def each(values: Value) -> Value:
        return values.reshape(1, -1, 1, 1)

    mean = _channel_sum(x, shape) / count
    centred = x - each(mean)
    variance = _channel_sum(centred * centred, shape) / count
    inverse = 1.0 / (variance + s["epsilon"]).op("Sqrt")
    gain = scale * inverse

    def backward(dy: Value) -> _Gradients:
        d_bias, d_scale = _channel_sum(dy, shape), _channel_sum(dy * centred, shape) * inverse
        return (dy - each(d_bias / count) - centred * each(d_scale * inverse / count)) * each(gain), d_scale, d_bias

    return [centred * each(gain) + each(bias), mean, variance], backward


def _geometry_of(node: Node) -> dict[str, Any]:
    return {key: node.attributes.get(key, default) for key, default in _DEFAULTS.items()}


def _channel_sum(x: Value, shape: TensorShape) -> Value:
    """[N, C, H, W] to [C]. One axis at a time, which onnxruntime does far faster."""
    return x.reshape(*shape[:2], -1).op("ReduceSum", [2], keepdims=0).op("ReduceSum", [0], keepdims=0)


def _convolution(step: _Traced, dy: Value) -> _Gradients:
    (x, kernel, *_), (x_shape, kernel_shape, *_), geometry = step.x, step.shapes, _geometry_of(step.node)
    return (
        _input_gradient(dy, step.y_shape, kernel, kernel_shape, x_shape, geometry),
        _weight_gradient(x, x_shape, dy, step.y_shape, kernel_shape, geometry),
        _channel_sum(dy, step.y_shape),
    )


def _transposed_convolution(step: _Traced, dy: Value) -> _Gradients:
    (x, kernel, *_), (x_shape, kernel_shape, *_), geometry = step.x, step.shapes, _geometry_of(step.node)
    return (
        dy.op("Conv", kernel, **geometry),
        _weight_gradient(dy, step.y_shape, x, x_shape, kernel_shape, geometry),
        _channel_sum(dy, step.y_shape),
    )


def _average_pool(step: _Traced, dy: Value) -> _Gradients:
    (x_shape,), window, geometry = step.shapes, step["kernel_shape"], _geometry_of(step.node)
    ones = np.ones((x_shape[1], 1, *window), np.float32)
    counts = dy.graph.op("Conv", np.ones((1, 1, *x_shape[2:]), np.float32), ones[:1], **geometry)
    kernel = dy.graph.constant(ones)
    return (_input_gradient(dy / counts, step.y_shape, kernel, ones.shape, x_shape, geometry | {"group": x_shape[1]}),)


def _max_pool(step: _Traced) -> tuple[list[Value], _Backward]:
    """Windows may overlap, so the winners' gradients are added up. MaxUnpool would overwrite them."""
    y, winners = step.y.graph.multi_op("MaxPool", 2, step.x[0], **step.node.attributes)

    def backward(dy: Value) -> _Gradients:
        zeros = dy.graph.op("Expand", 0.0, [prod(step.shapes[0])])
        return (
            zeros.op("ScatterElements", winners.reshape(-1), dy.reshape(-1), reduction="add").reshape(*step.shapes[0]),
        )

    return [y], backward


def _input_gradient(
    dy: Value,
    y_shape: TensorShape,
    kernel: Value,
    kernel_shape: TensorShape,
    x_shape: TensorShape,
    geometry: dict[str, Any],
) -> Value:
    strides, pads, groups = geometry["strides"], geometry["pads"], geometry["group"]
    reach = [(size - 1) * dilation for size, dilation in zip(kernel_shape[2:], geometry["dilations"], strict=True)]
    if max(strides) == 1 and max(pads) <= min(reach):  # a plain convolution has the quicker kernels
        flipped = kernel.reshape(groups, -1, kernel_shape[1], prod(kernel_shape[2:])).transpose(0, 2, 1, 3)
        flipped = flipped.op("Gather", np.arange(prod(kernel_shape[2:]))[::-1].copy(), axis=3)
        margins = [reach[side % 2] - pad for side, pad in enumerate(pads)]
        return dy.op("Conv", flipped.reshape(x_shape[1], -1, *kernel_shape[2:]), **geometry | {"pads": margins})
    unread = [
        x_shape[2 + axis] + pads[axis] + pads[2 + axis] - (y_shape[2 + axis] - 1) * strides[axis] - reach[axis] - 1
        for axis in (0, 1)
    ]
    return dy.op("ConvTranspose", kernel, output_padding=unread, **geometry)


def _weight_gradient(
    x: Value, x_shape: TensorShape, dy: Value, y_shape: TensorShape, kernel_shape: TensorShape, geometry: dict[str, Any]
) -> Value:
    """Each tap's view of the input, times the output's gradient."""
    (images, filters, height, width), groups = y_shape, geometry["group"]
    (stride_y, stride_x), (top, left, bottom, right) = geometry["strides"], geometry["pads"]
    padded = x.op("Pad", [0, 0, top, left, 0, 0, bottom, right]) if any(geometry["pads"]) else x
    starts = (range(0, size * gap, gap) for size, gap in zip(kernel_shape[2:], geometry["dilations"], strict=True))
    views = [
        padded[
            :,
            :,
            row : row + (height - 1) * stride_y + 1 : stride_y,
            column : column + (width - 1) * stride_x + 1 : stride_x,
        ]
        for row, column in product(*starts)
    ]
    patches = views[0].op("Concat", *views[1:], axis=2).reshape(images, groups, -1, height * width)
    dy = dy.reshape(images, groups, filters // groups, height * width)
    if groups == 1 and filters > height * width:  # a gradient for each image would outweigh the feature maps
        dy, patches = (part.transpose(1, 2, 0, 3).reshape(-1, images * height * width) for part in (dy, patches))
        return dy.op("Gemm", patches, transB=1).reshape(*kernel_shape)
    each = patches.op("MatMul", dy.transpose(0, 1, 3, 2))
    return each.op("ReduceSum", [0], keepdims=0).transpose(0, 2, 1).reshape(*kernel_shape)


_RULES: dict[str, _Rule] = {
    "Identity": lambda s, dy: (dy,),
    "Add": _broadcasting(lambda s, dy: (dy, dy)),
    "Sub": _broadcasting(lambda s, dy: (dy, -dy)),
    "Mul": _broadcasting(lambda s, dy: (dy * s.x[1], dy * s.x[0])),
    "Div": _broadcasting(lambda s, dy: (dy / s.x[1], -dy * s.y / s.x[1])),
    "Max": lambda s, dy: (dy * _positive(s.x[0] - s.x[1]),),
    "Relu": lambda s, dy: (dy * _positive(s.y),),
    "LeakyRelu": lambda s, dy: (dy * _positive(s.y).op("Clip", s["alpha"]),),
    "Clip": lambda s, dy: (dy * _between(s.y, s.x[1], s.x[2]),),
    "HardSigmoid": _hard_sigmoid,
    "Elu": _exponential_unit,
    "Selu": _exponential_unit,
    "Sigmoid": lambda s, dy: (dy * s.y * (1.0 - s.y),),
    "Tanh": lambda s, dy: (dy * (1.0 - s.y * s.y),),
    "Softplus": lambda s, dy: (dy * s.x[0].op("Sigmoid"),),
    "Exp": lambda s, dy: (dy * s.y,),
    "Reshape": lambda s, dy: (dy.reshape(*s.shapes[0]),),
    "Transpose": lambda s, dy: (dy.transpose(*np.argsort(s["perm"]).tolist()),),
    "DepthToSpace": lambda s, dy: (dy.op("SpaceToDepth", blocksize=s["blocksize"]),),
    "Concat": _concat,
    "Slice": _slice,
    "Pad": _pad,
    "Resize": _repeat,
    "Expand": lambda s, dy: (_summed_to(dy, s.y_shape, s.shapes[0]),),
    "ReduceSum": lambda s, dy: (dy.op("Expand", s.shapes[0]),),
    "GlobalAveragePool": lambda s, dy: ((dy / float(prod(s.shapes[0][2:]))).op("Expand", s.shapes[0]),),
    "AveragePool": _average_pool,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "Gemm": lambda s, dy: (
        dy.op("MatMul", s.x[1]),
        dy.op("Gemm", s.x[0], transA=1),
        dy.op("ReduceSum", [0], keepdims=0),
    ),
}

_EXPANSIONS: dict[str, _Expansion] = {"BatchNormalization": _batch_norm, "MaxPool": _max_pool}
