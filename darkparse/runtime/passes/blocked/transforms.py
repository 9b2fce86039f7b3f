"""Winograd's algorithm F(m, 3) as matrices.

m outputs of a 3-tap filter g over m + 2 inputs d are `outputs @ ((filters @ g) * (inputs @ d))`: m + 2 products instead
of 3m. See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating]

# Where the polynomials are evaluated, besides infinity. Small, balanced points keep rounding errors near 1e-6.
_POINTS = (1, 0, -1, 2, -1 / 2, 1 / 2, -2, 3 / 4, -4 / 3)


class Transforms(NamedTuple):
    inputs: Matrix
    filters: Matrix
    outputs: Matrix
    """Its first column is all ones, so a bias added to the first product reaches every output."""


def span(m: int, stride: int) -> int:
    """The inputs that m outputs read, and also the products that they take."""
    return (m - 1) * stride + 3


@cache
def transforms(m: int, stride: int = 1) -> Transforms:
    """With a stride of 2, the outer taps are a filter of two over the even inputs. The middle one saves nothing."""
    if stride == 1:
        return _minimal(m, 3)
    outer, points = _minimal(m, 2), span(m, stride)
    inputs, filters = np.zeros((points, points)), np.zeros((points, 3))
    inputs[: m + 1, ::2], filters[: m + 1, ::2] = outer.inputs, outer.filters
    inputs[m + 1 :, 1::2], filters[m + 1 :, 1] = np.eye(m), 1
    return Transforms(inputs, filters, np.hstack([outer.outputs, np.eye(m)]))


def _minimal(m: int, taps: int) -> Transforms:
    points = np.array(_POINTS[: m + taps - 2], float)

    def evaluation(terms: int) -> Matrix:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(np.linalg.inv(evaluation(m + taps - 1)).T, evaluation(taps), evaluation(m).T)
