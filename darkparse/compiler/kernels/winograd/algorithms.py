"""The transforms along one axis, and writing them as few instructions."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import F32, Vector
from darkparse.compiler.kernels.kernel import Window

Matrix = NDArray[np.float64]

LARGEST_TILE = 6  # beyond it float32 loses too many digits

# As fractions, so that the first is infinity. A shorter tile uses the first few, and with them the same weights.
_POINTS = np.array([(1, 0), (0, 1), (1, 1), (-1, 1), (2, 1), (-2, 1), (0.5, 1), (-0.5, 1)])
# These magnify rounding a quarter as much as the largest tile above, which int16 needs. With the middle tap multiplied
# by the root of 2, they also transform weights by whole numbers.
_BALANCED_POINTS = np.array([(1, 0), (0, 1), (1, 2**0.5), (-1, 2**0.5), (2**0.5, 1), (-(2**0.5), 1)])


class Algorithm(NamedTuple):
    """tile = outputs @ ((weights @ taps) * (inputs @ patch))"""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix

    @property
    def points(self) -> int:
        return len(self.inputs)


class AxisTiles(NamedTuple):
    """An axis in tiles of `tile` outputs. The last may be shorter, and then needs fewer points."""

    window: Window
    tile: int
    balanced: bool = False

    @property
    def count(self) -> int:  # type: ignore[override]
        return -(-self.window.outputs // self.tile)

    @property
    def last_tile(self) -> int:
        return self.window.outputs - (self.count - 1) * self.tile

    @property
    def full(self) -> Algorithm:
        return algorithm(self.tile, self.window.stride, self.balanced)

    @property
    def last(self) -> Algorithm:
        return algorithm(self.last_tile, self.window.stride, self.balanced)


@cache
def algorithm(tile: int, stride: int, balanced: bool = False) -> Algorithm:
    if stride == 1:
        return _by_interpolation(tile, 3, _BALANCED_POINTS if balanced else _POINTS)
    # The outer taps meet only even inputs, as a window of two. The middle tap meets each odd input once.
    even, odd_points = _by_interpolation(tile, 2, _POINTS), np.arange(2, 2 * tile + 1, 2)
    even_points = np.setdiff1d(np.arange(2 * tile + 1), odd_points)
    result = Algorithm(np.zeros((2 * tile + 1,) * 2), np.zeros((2 * tile + 1, 3)), np.zeros((tile, 2 * tile + 1)))
    result.inputs[even_points, ::2], result.weights[even_points, ::2], result.outputs[:, even_points] = even
    result.inputs[odd_points, odd_points - 1] = result.weights[odd_points, 1] = 1
    result.outputs[np.arange(tile), odd_points] = 1
    return result


def _by_interpolation(tile: int, taps: int, points: Matrix) -> Algorithm:
    """Toom and Cook's product of polynomials, transposed."""
    above, below = points[: tile + taps - 1].T[:, :, None]

    def powers(terms: int) -> Matrix:
        return np.asarray(above ** np.arange(terms) * below ** np.arange(terms)[::-1])

    inputs = np.linalg.inv(powers(tile + taps - 1)).T
    scales = np.array([row[np.abs(row) > 1e-9][-1] for row in inputs])  # a factor of 1 saves a multiplication
    return Algorithm((inputs / scales[:, None]).round(12), powers(taps).round(12), (powers(tile).T * scales).round(12))


def combination(factors: Sequence[float] | Matrix, values: Sequence[Vector]) -> Vector:
    terms = [(float(factor), value) for factor, value in zip(factors, values, strict=True) if factor]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if first == 1 else total * first
    for factor, value in rest:
        if abs(factor) == 1:
            total = total + value if factor == 1 else total - value
        else:
            total = value.fma(factor, total) if value.type == F32 else total + value * factor
    return total


def to_points(matrix: Matrix, values: Sequence[Vector]) -> list[Vector]:
    """matrix @ values. The rows of two opposite points are the sum and the difference of the same two halves."""
    results = {}
    for first, second in _opposites(matrix):
        alike, unlike = (combination((matrix[first] + sign * matrix[second]) / 2, values) for sign in (1, -1))
        results[first], results[second] = alike + unlike, alike - unlike
    return [results[n] if n in results else combination(row, values) for n, row in enumerate(matrix)]


def from_points(matrix: Matrix, values: Sequence[Vector]) -> list[Vector]:
    """matrix @ values. Each row needs only the sum or the difference of two opposite points."""
    matrix, values = matrix.copy(), list(values)
    for first, second in _opposites(matrix.T):
        values[first], values[second] = values[first] + values[second], values[first] - values[second]
        matrix[:, [first, second]] = matrix[:, [first, second]] @ [[0.5, 0.5], [0.5, -0.5]]
    return [combination(row, values) for row in matrix]


def _opposites(rows: Matrix) -> list[tuple[int, int]]:
    """Pairs of rows that differ in some of their signs only."""
    sizes, pairs = np.abs(rows).tolist(), list[tuple[int, int]]()
    for first, second in combinations(range(len(rows)), 2):
        is_free = all(first not in pair and second not in pair for pair in pairs)
        if is_free and sizes[first] == sizes[second] and len(set(np.sign(rows[first] * rows[second])) - {0}) == 2:
            pairs.append((first, second))
    return pairs
