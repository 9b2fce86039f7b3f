"""The gradients of convolutions and pools, in standard operators on NCHW tensors."""

from itertools import product
from math import prod
from typing import Any

import numpy as np

from darkparse.graph.builder import Node, Value
from darkparse.training.gradients.tape import Gradients, Pullback, Step, TensorShape

_DEFAULTS = {"strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0), "group": 1}


def geometry_of(node: Node) -> dict[str, Any]:
    return {key: node.attributes.get(key, default) for key, default in _DEFAULTS.items()}


def channel_sum(x: Value, shape: TensorShape) -> Value:
    """[N, C, H, W] to [C]. One axis at a time, which onnxruntime does far faster."""
    return x.reshape(*shape[:2], -1).op("ReduceSum", [2], keepdims=0).op("ReduceSum", [0], keepdims=0)


def convolution(step: Step, dy: Value) -> Gradients:
    (x, kernel, *_), (x_shape, kernel_shape, *_), geometry = step.x, step.shapes, geometry_of(step.node)
    return (
        _spread(dy, step.y_shape, kernel, kernel_shape, x_shape, geometry),
        _correlate(x, x_shape, dy, step.y_shape, kernel_shape, geometry),
        channel_sum(dy, step.y_shape),
    )


def transposed_convolution(step: Step, dy: Value) -> Gradients:
    (x, kernel, *_), (x_shape, kernel_shape, *_), geometry = step.x, step.shapes, geometry_of(step.node)
    return (
        dy.op("Conv", kernel, **geometry),
        _correlate(dy, step.y_shape, x, x_shape, kernel_shape, geometry),
        channel_sum(dy, step.y_shape),
    )


def average_pool(step: Step, dy: Value) -> Gradients:
    (x_shape,), window, geometry = step.shapes, step["kernel_shape"], geometry_of(step.node)
    ones = np.ones((x_shape[1], 1, *window), np.float32)
    counts = dy.graph.op("Conv", np.ones((1, 1, *x_shape[2:]), np.float32), ones[:1], **geometry)
    kernel = dy.graph.constant(ones)
    return (_spread(dy / counts, step.y_shape, kernel, ones.shape, x_shape, geometry | {"group": x_shape[1]}),)


def max_pool(step: Step) -> tuple[list[Value], Pullback]:
    """Windows may overlap, so the winners' gradients are added up. MaxUnpool would overwrite them."""
    y, winners = step.y.graph.multi_op("MaxPool", 2, step.x[0], **step.node.attributes)

    def pullback(dy: Value) -> Gradients:
        zeros = dy.graph.op("Expand", 0.0, [prod(step.shapes[0])])
        return (
            zeros.op("ScatterElements", winners.reshape(-1), dy.reshape(-1), reduction="add").reshape(*step.shapes[0]),
        )

    return [y], pullback


def _spread(
    dy: Value,
    y_shape: TensorShape,
    kernel: Value,
    kernel_shape: TensorShape,
    x_shape: TensorShape,
    geometry: dict[str, Any],
) -> Value:
    """The gradient of a convolution's input."""
    strides, pads, groups = geometry["strides"], geometry["pads"], geometry["group"]
    reach = [(size - 1) * dilation for size, dilation in zip(kernel_shape[2:], geometry["dilations"], strict=True)]
    if max(strides) == 1 and max(pads) <= min(reach):  # a plain convolution has the quicker kernels
        turned = kernel.reshape(groups, -1, kernel_shape[1], prod(kernel_shape[2:])).transpose(0, 2, 1, 3)
        turned = turned.op("Gather", np.arange(prod(kernel_shape[2:]))[::-1].copy(), axis=3)
        margins = [reach[side % 2] - pad for side, pad in enumerate(pads)]
        return dy.op("Conv", turned.reshape(x_shape[1], -1, *kernel_shape[2:]), **geometry | {"pads": margins})
    unread = [
        x_shape[2 + axis] + pads[axis] + pads[2 + axis] - (y_shape[2 + axis] - 1) * strides[axis] - reach[axis] - 1
        for axis in (0, 1)
    ]
    return dy.op("ConvTranspose", kernel, output_padding=unread, **geometry)


def _correlate(
    x: Value, x_shape: TensorShape, dy: Value, y_shape: TensorShape, kernel_shape: TensorShape, geometry: dict[str, Any]
) -> Value:
    """The gradient of a convolution's kernel: each tap's view of the input, times the output's gradient."""
    (images, filters, height, width), groups = y_shape, geometry["group"]
    (down, across), (top, left, bottom, right) = geometry["strides"], geometry["pads"]
    padded = x.op("Pad", [0, 0, top, left, 0, 0, bottom, right]) if any(geometry["pads"]) else x
    starts = (range(0, size * gap, gap) for size, gap in zip(kernel_shape[2:], geometry["dilations"], strict=True))
    views = [
        padded[:, :, row : row + (height - 1) * down + 1 : down, column : column + (width - 1) * across + 1 : across]
        for row, column in product(*starts)
    ]
    patches = views[0].op("Concat", *views[1:], axis=2).reshape(images, groups, -1, height * width)
    dy = dy.reshape(images, groups, filters // groups, height * width)
    if groups == 1 and filters > height * width:  # a gradient for each image would outweigh the maps
        dy, patches = (part.transpose(1, 2, 0, 3).reshape(-1, images * height * width) for part in (dy, patches))
        return dy.op("Gemm", patches, transB=1).reshape(*kernel_shape)
    each = patches.op("MatMul", dy.transpose(0, 1, 3, 2))
    return each.op("ReduceSum", [0], keepdims=0).transpose(0, 2, 1).reshape(*kernel_shape)
