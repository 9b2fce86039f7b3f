"""Convolutions computed term by term, on the blocked kernels."""

from dataclasses import replace
from typing import Any

import numpy as np

from darkparse.graph.builder import Value
from darkparse.runtime.passes.blocked.maps import (
    Floats,
    Map,
    aligned_zeros,
    block_size,
    blocked_op,
    whole_blocks,
    zero_extended,
)

_ACTIVATION = {"activation", "activation_params"}


def convolve(x: Map, weights: Floats, bias: Floats, addend: Value | None, attributes: dict[str, Any]) -> Value:
    """A convolution over the grid of `x` that is dense, depthwise, or in groups of whole blocks, plus `addend`."""
    if weights.shape[1] == 1 and (groups := attributes.get("group", 1)) > 1:
        attributes = attributes | {"group": whole_blocks(groups)}
        return blocked_op("Conv", x.value, _pack(weights, 1), _pack_bias(bias), addend, **attributes)
    if weights.shape[2:] == (1, 1) and x.channels <= block_size() * 3 // 4 and attributes.keys() <= _ACTIVATION:
        return _convolve_narrow(x, weights, bias, addend, attributes)
    weights = zero_extended(weights, len(weights), whole_blocks(weights.shape[1]))
    return blocked_op("Conv", x.value, _pack(weights, block_size()), _pack_bias(bias), addend, **attributes)


def _convolve_narrow(x: Map, weights: Floats, bias: Floats, addend: Value | None, attributes: dict[str, Any]) -> Value:
    """A 1x1 convolution that skips a block's unused channels: each row is seen as one channel under a wide filter."""
    (slope,) = attributes.get("activation_params", [1])
    if slope < 1 and addend is None and x.channels <= block_size() // 2:
        # The kernel has ReLU for free, and convolving twice is quicker than its leaky one: y + relu((slope - 1) y).
        lift = slope - 1
        addend, attributes = _convolve_narrow(x, lift * weights, lift * bias, None, {"activation": "Relu"}), {}
    rows, filters = x.value.reshape(x.grid[0], 1, x.grid[1], -1), _pack(weights.swapaxes(1, 3), 1)
    return blocked_op("Conv", rows, filters, _pack_bias(bias), addend, strides=[1, block_size()], **attributes)


def scale(x: Map, factor: float, bias: Floats, addend: Value | None, attributes: dict[str, Any]) -> Map:
    """`factor * x + bias + addend`, in one pass."""
    weights = np.full((whole_blocks(x.channels), 1, 1, 1), factor, np.float32)
    return replace(x, value=convolve(x, weights, bias, addend, attributes | {"group": len(weights)}))


def convolve_picture(
    x: Value, shape: tuple[int, ...], weights: Floats, bias: Floats, attributes: dict[str, Any]
) -> Value:
    """A dense convolution of a plain NCHW tensor that has fewer channels than a block.

    The kernel writes its sums out and reads them back for each input channel. So the channels' rows are interleaved
    into one tall channel, under one tall filter, and the sums stay in registers.
    """
    images, channels, height, width = shape
    if channels > 1 and max(attributes.get("dilations", [1])) == 1:
        order = np.arange(images * channels * height).reshape(images, channels, height).transpose(0, 2, 1)
        x = x.reshape(-1, width).op("Gather", order.ravel()).reshape(images, 1, height * channels, width)
        weights = weights.transpose(0, 2, 1, 3).reshape(len(weights), 1, -1, weights.shape[3])
        top, left, bottom, right = attributes.get("pads", [0] * 4)
        down, across = attributes.get("strides", [1, 1])
        attributes = attributes | {
            "kernel_shape": weights.shape[2:],
            "pads": [top * channels, left, bottom * channels, right],
            "strides": [down * channels, across],
        }
    return blocked_op("Conv", x, _pack(weights, 1), _pack_bias(bias), **attributes)


def _pack(weights: Floats, input_block: int) -> Floats:
    """Claims [O, I, H, W] and holds [O / block, I / input_block, H, W, input_block, block]."""
    block = block_size()
    weights = zero_extended(weights, whole_blocks(len(weights)))
    split = weights.reshape(len(weights) // block, block, weights.shape[1] // input_block, input_block, -1)
    ordered = split.transpose(0, 2, 4, 3, 1)
    packed = aligned_zeros(*ordered.shape)
    packed[...] = ordered
    return packed.reshape(weights.shape)


def _pack_bias(bias: Floats) -> Floats:
    return zero_extended(bias, whole_blocks(len(bias)))
