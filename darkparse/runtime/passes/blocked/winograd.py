"""3x3 convolutions with a half to a quarter of the multiplications.

Each is a Gather of overlapping tiles, a MatMul that transforms them, one grouped convolution that holds the products
for all the points of a tile, and a MatMul that transforms back. The result stays in tile order.
"""

from math import gcd

import numpy as np
from numpy.typing import NDArray

from darkparse.runtime.passes.blocked.maps import (
    OUTSIDE,
    Floats,
    Map,
    aligned_zeros,
    block_size,
    blocked_op,
    whole_blocks,
    zero_extended,
)
from darkparse.runtime.passes.blocked.tiles import Layer, Tile, transforms

_FEW_TILES = 64  # below this the products wait for their weights


def convolve(x: Map, weights: Floats, bias: Floats, layer: Layer, tile: Tile) -> Map:
    """The convolution, and the max-pool after it if `layer.pooled`."""
    return (_in_bands if tile.width == 1 else _in_tiles)(x, weights, bias, layer, tile)


def _in_bands(x: Map, weights: Floats, bias: Floats, layer: Layer, tile: Tile) -> Map:
    """For large maps of few channels, where moving data costs more than multiplying. Whole rows move at once."""
    down, points = transforms(tile.height), tile.height + 2
    images, bands = x.shape[0], tile.bands(layer)
    rows = np.arange(bands)[:, None] * tile.height + np.arange(points) - 1
    inside = rows.clip(0, layer.height - 1)
    # Any row will do as padding, since the band's own transform gives it no weight.
    forward = np.tile(down.inputs * (rows == inside)[:, None, :], (images, 1, 1))
    data = x.gather(x.slots[:, inside]).reshape(images * bands, points, -1)
    data = data.graph.op("MatMul", forward.astype(np.float32), data).reshape(0, -1, 1, layer.width)
    filters = _transformed(weights, down.filters, taps=3).reshape(-1, layer.inputs, 1, 3)
    data = blocked_op("Conv", data, filters, zero_extended(bias, len(filters)), group=points, pads=[0, 1, 0, 1])
    data = data.graph.op("MatMul", down.outputs.astype(np.float32), data.reshape(0, points, -1))

    height, width, stored = layer.height, layer.width, bands * tile.height
    if layer.pooled:
        pairs = data.reshape(images * stored // 2, block_size(), 2, -1)
        data = blocked_op("MaxPool", pairs, kernel_shape=[2, 2], strides=[2, 2])
        height, width, stored = height // 2, width // 2, stored // 2
    slots = np.arange(images * stored * width, dtype=np.int32).reshape(images, stored, width)[:, :height]
    return Map(data.reshape(-1, layer.outputs, 1, width), len(weights), (images * stored, 1, width), slots)


def _in_tiles(x: Map, weights: Floats, bias: Floats, layer: Layer, tile: Tile) -> Map:
    down, across = transforms(tile.height), transforms(tile.width)
    forward, spread, back = (np.kron(*pair) for pair in zip(down, across, strict=True))
    points, images = len(forward), x.shape[0]
    bands, pitch, count = tile.bands(layer), tile.pitch(layer), tile.count(layer, images)

    padded = np.full((images, bands * tile.height + 2, pitch), OUTSIDE, np.int32)
    padded[:, 1 : layer.height + 1, 1 : layer.width + 1] = x.slots
    rows = np.arange(tile.height + 2)[:, None] + np.arange(bands) * tile.height
    strip = padded[:, rows].transpose(1, 0, 2, 3).reshape(tile.height + 2, -1)
    strip = np.pad(strip, [(0, 0), (0, tile.width + 1)], constant_values=OUTSIDE)
    columns = np.arange(tile.width + 2)[:, None] + np.arange(count) * tile.width
    data = x.gather(strip[:, columns]).reshape(points, -1)
    data = data.graph.op("MatMul", forward.astype(np.float32), data)

    # The same memory, seen as half the channels under a filter of two taps, goes to a kernel that reads weights in
    # shorter bursts. That lets the CPU fetch the next ones while it multiplies.
    taps = 2 if layer.inputs % (2 * block_size()) == 0 and count < _FEW_TILES else 1
    filters = _transformed(weights, spread, taps=1).reshape(-1, layer.inputs // taps, 1, taps)
    bias = zero_extended(bias, len(filters))
    data = blocked_op("Conv", data.reshape(1, -1, 1, taps * count), filters, bias, group=points, dilations=[1, count])

    if layer.pooled:  # the four outputs of a window come out side by side
        back = back.reshape(tile.height // 2, 2, tile.width // 2, 2, -1).transpose(0, 2, 1, 3, 4).reshape(-1, points)
    data = data.graph.op("MatMul", back.astype(np.float32), data.reshape(points, -1))
    step = 2 if layer.pooled else 1
    height, width = tile.height // step, tile.width // step
    if layer.pooled:
        data = blocked_op("MaxPool", data.reshape(height * width, block_size(), 4, -1), kernel_shape=[4, 1])

    image, y, column = np.indices((images, layer.height // step, layer.width // step), np.int32, sparse=True)
    along = (image * bands + y // height) * (pitch // step) + column
    slots = (y % height * width + along % width) * count + along // width
    return Map(data.reshape(-1, layer.outputs, 1, count), len(weights), (height * width, 1, count), slots)


def _transformed(weights: Floats, matrix: NDArray[np.floating], taps: int) -> Floats:
    """`matrix` applied to each filter, stored as [point, O / block, I / block, tap, block of I, block of O]."""
    block = block_size()
    weights = zero_extended(weights, *map(whole_blocks, weights.shape[:2]))
    split = weights.reshape(len(weights) // block, block, -1, block, 9 // taps, taps)
    result = aligned_zeros(len(matrix), len(split), weights.shape[1] * taps * block)
    matrix = matrix.astype(np.float32)
    run = gcd(result.shape[2], 512)  # so small that BLAS wakes no threads, which would crawl on a busy machine
    for index, filters in enumerate(split):  # a block at a time stays in cache
        terms = filters.transpose(3, 1, 4, 2, 0).reshape(9 // taps, -1, run)
        np.matmul(matrix, terms.swapaxes(0, 1), out=result[:, index].reshape(len(matrix), -1, run).swapaxes(0, 1))
    return result
