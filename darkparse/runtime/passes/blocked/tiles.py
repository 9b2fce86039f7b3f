"""Winograd's algorithm F(m, 3) as matrices, and the choice of m for a layer.

m outputs of a 3-tap filter g over m + 2 inputs d are `outputs @ ((filters @ g) * (inputs @ d))`: m + 2 products instead
of 3m. See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
"""

from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Where the polynomials are evaluated, besides infinity. Small, balanced points keep rounding errors near 1e-6.
_POINTS = (1, 0, -1, 2, -1 / 2, 1 / 2, -2, 3 / 4, -4 / 3)


class Transforms(NamedTuple):
    inputs: NDArray[np.floating]
    filters: NDArray[np.floating]
    outputs: NDArray[np.floating]
    """Its first column is all ones, so a bias added to the first product reaches every output."""


@cache
def transforms(m: int) -> Transforms:
    def evaluation(terms: int) -> NDArray[np.floating]:
        return np.vstack([np.vander(np.array(_POINTS[: m + 1], float), terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(np.linalg.inv(evaluation(m + 2)).T, evaluation(3), evaluation(m).T)


@dataclass(frozen=True)
class Layer:
    """A 3x3 convolution of stride 1 and padding 1."""

    inputs: int
    outputs: int
    height: int
    width: int
    pooled: bool
    """Whether a 2x2 max-pool of stride 2 follows."""


@dataclass(frozen=True)
class Tile:
    """Outputs computed together. A width of 1 makes bands: Winograd down the columns, and term by term along rows."""

    height: int
    width: int

    def bands(self, layer: Layer) -> int:
        return ceil(layer.height / self.height)

    def pitch(self, layer: Layer) -> int:
        """Bands are laid end to end, sharing their padding, so a tile that overhangs one starts on the next."""
        return layer.width + (2 if layer.pooled else 1)

    def count(self, layer: Layer, images: int = 1) -> int:
        return ceil(((images * self.bands(layer) - 1) * self.pitch(layer) + layer.width) / self.width)

    def holds_pool_windows(self) -> bool:
        return self.height % 2 == 0 and (self.width == 1 or self.width % 2 == 0)


TILES = [Tile(height, 1) for height in (4, 6, 8)] + [Tile(h, w) for h in range(2, 7) for w in range(2, h + 1)]

# Costs for each float, in the time of one multiply-add, fitted to timings of onnxruntime's kernels.
_COPY = 16
_GATHER = 44
_CACHED = 1 << 18  # floats that a core keeps at hand
_CALLS = 12e6  # starting a layer's extra operators


def best_tile(layer: Layer, block: int, threads: int) -> Tile | None:
    """The tile with the least estimated time, or None where the direct convolution should be as quick."""
    # Reading a weight from main memory. Wider vectors and more cores multiply faster, but memory does not keep up.
    fetch = (12 + 0.6 * block) * max(1, threads / 4)
    costs = {tile: _cost(layer, tile, fetch) + _CALLS * threads / 2 for tile in TILES}
    tile = min(costs, key=costs.__getitem__)
    direct = _products(9 * layer.inputs * layer.outputs, layer.height * layer.width, fetch)
    # The extra copies can cost far more where cores share no cache, and the more so the faster those multiply.
    return tile if costs[tile] < (1 - block / 80) * direct else None


def _products(weights: int, uses: int, fetch: float) -> float:
    """Fetching weights and multiplying by them overlap only in part."""
    return weights * (max(uses, fetch) + min(uses, fetch) / 2)


def _cost(layer: Layer, tile: Tile, fetch: float) -> float:
    gather: float
    if tile.width == 1:
        points, taps, count, gather = tile.height + 2, 3, tile.bands(layer) * layer.width, _COPY
    else:
        points, taps, count, gather = (tile.height + 2) * (tile.width + 2), 1, tile.count(layer), _GATHER + _COPY / 2
    area = tile.height * tile.width
    before = points * count * layer.inputs * (gather + points + _COPY)
    after = points * count * layer.outputs * (area + _COPY)
    reorder = 0 if layer.pooled and tile.holds_pool_windows() else area * count * layer.outputs * gather / 2
    weights = points * taps * layer.inputs * layer.outputs
    passes = tile.bands(layer) if tile.width == 1 and weights > _CACHED else 1  # each band reads all the weights
    return before + passes * _products(weights, count // passes, fetch) + after + reorder
