"""Which kernel a Conv node gets, and what after it that kernel takes in."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.kernels import quantized
from darkparse.compiler.kernels.choice import quickest
from darkparse.compiler.kernels.depthwise import Depthwise
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Window
from darkparse.compiler.kernels.stem import Stem
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.plan import Declined, Inputs, Planner, Slice
from darkparse.compiler.post_ops import PostOps, post_ops_after, scale_of
from darkparse.graph.builder import Node
from darkparse.graph.dequantise import dequantised_weights

_LARGEST_WINDOW = 31  # a window's rows are unrolled
_MOST_PLANES = 4  # of an image


def windows_of(planner: Planner, node: Node, size: tuple[int, ...]) -> tuple[Window, Window]:
    """How the window of a convolution or pool moves down and across."""
    keys = node.attributes
    lengths, outputs = (planner.tensor_shape(name)[:2] for name in (node.inputs[0], node.outputs[0]))
    strides, pads, dilations = keys.get("strides", [1, 1]), keys.get("pads", [0] * 4), keys.get("dilations", [1, 1])
    if keys.get("auto_pad", "NOTSET") != "NOTSET" or min(*strides, *dilations, *size) < 1 or min(pads) < 0:
        raise Declined("its padding is not given as numbers")
    if max(size) > _LARGEST_WINDOW:
        raise Declined(f"its window is over {_LARGEST_WINDOW} wide")
    along_y, along_x = map(Window, lengths, outputs, size, strides, pads, dilations)
    return along_y, along_x


def convolution(planner: Planner, node: Node) -> None:
    source, target, groups = node.inputs[0], planner.target, node.attributes.get("group", 1)
    channels, filters = planner.tensor_shape(source)[2], planner.tensor_shape(node.outputs[0])[2]
    weights, weight_scales, bias = _parameters(planner, node, channels, filters, groups)
    windows = windows_of(planner, node, weights.shape[2:])
    post_ops, inputs, input_scale = post_ops_after(planner, node.outputs[0]), Inputs(), scale_of(planner, source)
    pool = _halving_pool(planner, post_ops)
    fits_int8 = (
        weight_scales is not None
        and -quantized.LARGEST_WEIGHT <= weights.min() <= weights.max() <= quantized.LARGEST_WEIGHT
    )
    kernel: Depthwise | Stem | Direct | Winograd
    if groups == channels == filters > 1:
        kernel = Depthwise(target, inputs.view(planner.whole(source)), *windows, Epilogue())
    elif groups == 1 and channels <= _MOST_PLANES and source not in planner.stored:
        inputs.buffers.append(planner.planes(source))
        kernel = Stem(target, channels, *windows, filters, Epilogue(), 2 if pool else 1)
    elif groups == 1 and fits_int8 and input_scale and quantized.int8_gain(target):
        parts = (
            planner.with_scale(planner.in_vectors(part, source), input_scale, source) for part in planner.slices(source)
        )
        kernel = quantized.Int8Direct(target, tuple(map(inputs.view, parts)), *windows, filters, Epilogue())
    else:
        slices = planner.slices(source) if groups == 1 else [_grouped(planner, source, filters, groups)]
        views = tuple(inputs.view(planner.with_scale(part, 0, source)) for part in slices)
        kernel = quickest(
            Direct(target, views, *windows, filters, Epilogue(), groups), 2 if pool else 1, planner.precision
        )
    (epilogue, scale), output = post_ops.fused(planner, inputs), post_ops.output
    if pool and isinstance(kernel, Stem | Winograd):
        planner.absorb(pool)
        output = pool.outputs[0]
    parameters = [weights, bias]
    if weight_scales is not None and isinstance(kernel, quantized.Int8Direct):
        parameters.append(weight_scales * np.float32(input_scale))
    elif weight_scales is not None:
        parameters[0] = dequantised_weights(weights, weight_scales)
    kernel = replace(kernel, epilogue=epilogue, scale=scale)
    planner.stored[output] = [planner.add(kernel, inputs, node.outputs[0], *parameters)]


def _parameters(
    planner: Planner, node: Node, channels: int, filters: int, groups: int
) -> tuple[NDArray[Any], NDArray[Any] | None, NDArray[Any]]:
    """The weights, their per-filter scales if they are int8, and the bias."""
    maker, scales, kind = planner.makers.get(node.inputs[1]), None, "float32"
    if maker and maker.op == "DequantizeLinear" and maker.attributes == {"axis": 0}:
        (weights, scales, zeros), kind = (planner.constant(maker, number) for number in range(3)), "int8"
        if scales is None or (scales.dtype.name, scales.shape) != ("float32", (filters,)) or np.any(zeros):
            raise Declined("its weights are not quantized as darkparse does it")
    else:
        weights = planner.constant(node, 1)
    bias = planner.constant(node, 2)
    bias = np.zeros(filters, np.float32) if bias is None else bias
    if weights is None or (weights.dtype.name, bias.dtype.name) != (kind, "float32"):
        raise Declined("it is not in float32")
    shapes = weights.ndim, weights.shape[:2], bias.shape
    if groups < 1 or filters % groups or shapes != (4, (filters, channels / groups), (filters,)):
        raise Declined("its weights do not fit its input")
    return weights, scales, bias


def _grouped(planner: Planner, source: str, filters: int, groups: int) -> Slice:
    lanes, each = planner.target.lanes_for(filters), filters // groups
    if filters % lanes or (each % lanes and lanes % each):
        raise Declined(f"groups of {each} filters do not fill vectors of {lanes}")
    return planner.whole(source)


def _halving_pool(planner: Planner, post_ops: PostOps) -> Node | None:
    """The 2x2 max-pool that alone reads the post-ops' result, if it can be done before them."""
    match planner.readers(post_ops.output):
        case [Node(op="MaxPool", outputs=[_]) as pool] if post_ops.is_monotonic(planner):
            windows = windows_of(planner, pool, tuple(pool.attributes["kernel_shape"]))
            if all(window == Window(2 * window.outputs, window.outputs, 2, 2) for window in windows):
                return pool
    return None
