"""Estimated times, by which a layer gets its tile. The unit is one multiply-add of one float.

The constants are fitted to timings of onnxruntime's kernels on one core, on two that share a cache, and on two that do
not. Copies cost far more in the last case, and a virtual machine can pass from one to the other at any time.
"""

from dataclasses import dataclass, replace
from functools import cache
from math import ceil

from darkparse.runtime.passes.blocked.tiles import TILES, Layer, Tile

_COPY = 11
_GATHER = 60  # a vector at a time
_FEWEST_LANES = 24  # with fewer, the kernel has too few sums under way to keep the multipliers busy
_CORE_CACHE = 1 << 18  # floats
_CACHED_MAPS = 2e6  # floats in a layer's input and output, past which its copies begin to come from memory
_SMALL_NET = 1 << 20  # weights that stay in the last cache from picture to picture, even once transformed
_CALLS = 15e6


@dataclass(frozen=True)
class Machine:
    block: int
    threads: int
    weights: int
    """How many the whole net has."""

    @property
    def calls(self) -> float:
        """Starting a layer's extra operators, and handing their data from core to core.

        It counts less in a small net, which mostly runs streams, with a frame on each core.
        """
        return _CALLS * self.threads / (10 if self.weights < _SMALL_NET else 2)

    @property
    def fetch(self) -> float:
        """Reading a weight. Wider vectors and more cores multiply faster, but memory does not keep up."""
        from_memory = (12 + 0.6 * self.block) * max(1, self.threads / 4)
        return from_memory / 3 if self.weights < _SMALL_NET else from_memory


@cache
def best_tile(layer: Layer, machine: Machine) -> Tile | None:
    """The tile with the least estimated time, or None where the direct convolution should be as quick."""
    # Only with AVX-512 do the multipliers outrun memory, and only there does onnxruntime transpose quickly.
    tiles = [tile for tile in TILES if machine.block >= 16 or not tile.turned]
    costs = {tile: _cost(layer, tile, machine) + machine.calls for tile in tiles}
    tile = min(costs, key=costs.__getitem__)
    direct = _products(9 * layer.inputs * layer.outputs, layer.height * layer.width, machine)
    return tile if costs[tile] < 0.9 * direct else None


def _matmul(rows: int, terms: int) -> float:
    """A column of a product with a small matrix. onnxruntime first copies the terms."""
    return rows * terms + _COPY * terms + 4 * rows


def _products(weights: int, uses: int, machine: Machine) -> float:
    """Weights are read in bursts, so fetching them and multiplying by them overlap only in part."""
    return weights * (max(uses, machine.fetch) + min(uses, machine.fetch) / 2)


def _turned_products(weights: int, uses: int, machine: Machine) -> float:
    """Weights are read at an even pace. The kernel takes up to four vectors of tiles at once."""
    rest = uses % (4 * machine.block)
    return weights * (max(uses - rest + (rest and max(rest, _FEWEST_LANES)), machine.fetch) + machine.fetch / 16)


def _cost(layer: Layer, tile: Tile, machine: Machine) -> float:
    products, moves = (_in_bands if tile.width == 1 else _in_tiles)(layer, tile, machine)
    floats = (layer.inputs + layer.outputs) * layer.height * layer.width
    return products + moves * min(max(floats / _CACHED_MAPS, 1), 2)


def _in_bands(layer: Layer, tile: Tile, machine: Machine) -> tuple[float, float]:
    """The time of the products, and of everything around them."""
    points, count = tile.height + 2, tile.bands(layer) * layer.width
    weights = 3 * points * layer.inputs * layer.outputs
    passes = tile.bands(layer) if weights > _CORE_CACHE else 1  # each band reads all the weights
    before = points * _COPY + _matmul(points, points)
    after = _matmul(tile.height, points) + tile.height * _COPY / (8 if layer.pooled else 2)
    products = passes * _products(weights, count // passes, machine)
    return products, count * (before * layer.inputs + after * layer.outputs)


def _in_tiles(layer: Layer, tile: Tile, machine: Machine) -> tuple[float, float]:
    layer = replace(layer, pooled=layer.pooled and tile.holds_pool_windows())
    points, count = (tile.height + 2) * (tile.width + 2), tile.count(layer)
    weights, pixels = points * layer.inputs * layer.outputs, layer.height * layer.width // (4 if layer.pooled else 1)
    before = points * (_GATHER + _COPY / 2) + _matmul(points, points)
    after = _matmul(tile.height * tile.width, points)
    if tile.turned:
        count = ceil(count / machine.block) * machine.block
        before += points * _COPY
    products = (_turned_products if tile.turned else _products)(weights, count, machine)
    reorder = pixels * (_GATHER + _COPY if tile.turned else _GATHER / 2)
    return products, count * before * layer.inputs + (count * after + reorder) * layer.outputs
