"""3x3 convolutions with a half to a quarter of the multiplications.

Each is a Gather of overlapping tiles, a MatMul that transforms them, one grouped convolution that holds the products
for all the points of a tile, and a MatMul that transforms back. The result stays in tile order.
"""

from dataclasses import replace
from math import ceil, gcd

import numpy as np

from darkparse.graph.builder import Value
from darkparse.runtime.passes.blocked.maps import (
    OUTSIDE,
    Floats,
    Indices,
    Map,
    aligned_zeros,
    block_size,
    blocked_op,
    zero_extended,
)
from darkparse.runtime.passes.blocked.tiles import Layer, Tile
from darkparse.runtime.passes.blocked.transforms import Matrix, transforms

_FEW_TILES = 64  # below this the products wait for their weights
_TURNED_TAPS = 8  # blocks of channels in one call of the kernel, few enough for their tiles to stay in the first cache


def convolve(x: Map, weights: Floats, bias: Floats, layer: Layer, tile: Tile) -> Map:
    """The convolution, and the max-pool after it if `layer.pooled`. A turned tile leaves the bias to the caller."""
    filters = zero_extended(weights, layer.outputs, layer.inputs)
    return replace((_in_bands if tile.width == 1 else _in_tiles)(x, filters, bias, layer, tile), channels=len(weights))


def _in_bands(x: Map, weights: Floats, bias: Floats, layer: Layer, tile: Tile) -> Map:
    """For large maps of few channels, where moving data costs more than multiplying. Whole rows move at once."""
    down, rows = transforms(tile.height), _rows_read(layer, tile)
    images, (bands, points) = x.shape[0], rows.shape
    inside = rows.clip(0, layer.height - 1)
    # Any row will do as padding, since the band's own transform gives it no weight.
    forward = np.tile(down.inputs * (rows == inside)[:, None, :], (images, 1, 1))
    data = _product(forward, x.gather(x.slots[:, inside]).reshape(images * bands, points, -1))
    filters = _for_channel_lanes(weights, down.filters, taps=3).reshape(-1, layer.inputs, 1, 3)
    data, bias = data.reshape(0, -1, 1, layer.width), zero_extended(bias, len(filters))
    data = blocked_op("Conv", data, filters, bias, group=points, pads=[0, 1, 0, 1])
    data = _product(down.outputs, data.reshape(0, points, -1)).reshape(-1, layer.outputs, 1, layer.width)
    return Map.by_rows(data, (images, layer.outputs, layer.height, layer.width), tile.height)


def _in_tiles(x: Map, weights: Floats, bias: Floats, layer: Layer, tile: Tile) -> Map:
    down, across = transforms(tile.height), transforms(tile.width)
    forward, spread, back = (np.kron(*pair) for pair in zip(down, across, strict=True))
    points, images = len(forward), x.shape[0]
    # Tiles are stored in runs: [point or output, run, C / block, tile of the run, block].
    count = tile.count(layer, images)
    run = block_size() if tile.turned else count
    runs = ceil(count / run)
    along = np.add.outer(tile.starts(layer, images), np.arange(layer.width))
    data = x.gather(_tile_slots(x, layer, tile, along, runs * run).reshape(-1, runs, run))
    data = _product(forward, data.reshape(points, -1))
    data = _turned_products(data, weights, spread) if tile.turned else _products(data, weights, bias, spread, run)

    step = 2 if layer.pooled else 1
    height, width = tile.height // step, tile.width // step
    back = back.reshape(height, step, width, step, points).swapaxes(1, 2)  # a pool's window comes out in one piece
    data = _product(back.reshape(-1, points), data.reshape(points, -1))
    if layer.pooled:
        data = blocked_op("MaxPool", data.reshape(height * width, block_size(), 4, -1), kernel_shape=[4, 1])
    if tile.turned:
        data = _turned(data)

    y = np.arange(layer.height // step)[:, None]
    number, column = np.divmod(along.reshape(images, -1, layer.width)[:, y[:, 0] // height, ::step] // step, width)
    slots = (y % height * width + column) * runs * run + number
    grid = (height * width * runs, 1, run)
    return Map(data.reshape(-1, layer.outputs, 1, run), layer.outputs, grid, slots.astype(np.int32))


def _rows_read(layer: Layer, tile: Tile) -> Indices:
    """For each band, the input's rows, of which some may lie outside it."""
    tops = np.arange(tile.bands(layer), dtype=np.int32) * tile.height - 1
    return np.add.outer(tops, np.arange(tile.height + 2, dtype=np.int32))


def _tile_slots(x: Map, layer: Layer, tile: Tile, along: Indices, count: int) -> Indices:
    """Where each [row, column, tile] is read from. `along` gives each [band, output column] its place in the tiles."""
    rows = _rows_read(layer, tile) + 1
    padded = np.pad(x.slots, [(0, 0), (1, rows.shape[1]), (1, 1)], constant_values=OUTSIDE)
    bands = padded[:, rows].reshape(len(along), rows.shape[1], -1).swapaxes(0, 1)
    slots = np.full((len(bands), tile.width + 2, count), OUTSIDE, np.int32)
    number, column = np.divmod(along, tile.width)
    for tap in range(3):
        slots[:, column + tap, number] = bands[:, :, tap : tap + layer.width]
    return slots


def _product(matrix: Matrix, data: Value) -> Value:
    return data.graph.op("MatMul", matrix.astype(np.float32), data)


def _products(data: Value, weights: Floats, bias: Floats, spread: Matrix, count: int) -> Value:
    # The same memory, seen as half the channels under a filter of two taps, goes to a kernel that reads weights in
    # shorter bursts. That lets the CPU fetch the next ones while it multiplies.
    inputs = weights.shape[1]
    taps = 2 if inputs % (2 * block_size()) == 0 and count < _FEW_TILES else 1
    filters = _for_channel_lanes(weights, spread, taps=1).reshape(-1, inputs // taps, 1, taps)
    data, bias = data.reshape(1, -1, 1, taps * count), zero_extended(bias, len(filters))
    return blocked_op("Conv", data, filters, bias, group=len(spread), dilations=[1, count])


def _turned_products(data: Value, weights: Floats, spread: Matrix) -> Value:
    """The tiles are the kernel's filters, and the weights its picture, which it reads once from end to end.

    So the CPU sees the weights coming, and memory keeps pace with the multipliers. The result is still turned.
    """
    outputs, inputs = weights.shape[:2]
    taps = gcd(inputs // block_size(), _TURNED_TAPS)
    picture = _spread(weights.reshape(outputs, -1, taps * block_size(), 9).transpose(1, 3, 0, 2), spread)
    filters = _turned(data).reshape(-1, inputs // taps, 1, taps)
    constant = data.graph.constant(picture.reshape(1, -1, 1, outputs * taps))
    return blocked_op("Conv", constant, filters, group=len(spread), strides=[1, taps])


def _turned(data: Value) -> Value:
    """Transposes each square of a block of tiles by a block of channels."""
    return blocked_op("ReorderInput", data.reshape(1, -1, 1, block_size()))


def _for_channel_lanes(weights: Floats, matrix: Matrix, taps: int) -> Floats:
    """`matrix` applied to each filter, stored as [point, O / block, I / block, tap, block of I, block of O]."""
    block = block_size()
    split = weights.reshape(len(weights) // block, block, -1, block, 9 // taps, taps)
    return _spread(split.transpose(0, 4, 2, 5, 3, 1), matrix)


def _spread(parts: Floats, matrix: Matrix) -> Floats:
    """From weights as [part, term, the rest] to their transforms as [point, part, the rest]."""
    result = aligned_zeros(len(matrix), len(parts), parts[0, 0].size)
    matrix = matrix.astype(np.float32)
    run = gcd(result.shape[2], 512)  # so small that BLAS wakes no threads, which would crawl on a busy machine
    for index, part in enumerate(parts):  # a part at a time stays in cache
        terms = part.reshape(len(part), -1, run)
        np.matmul(matrix, terms.swapaxes(0, 1), out=result[:, index].reshape(len(matrix), -1, run).swapaxes(0, 1))
    return result
