from itertools import product

import numpy as np
import pytest

from darkparse.compiler.kernels.winograd.algorithms import LARGEST_TILE, algorithm


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("tile", "balanced"), [*product(range(1, 7), [False]), *product(range(1, 5), [True])])
def test_the_transforms_compute_a_correlation_with_the_largest_tiles_weights(tile, balanced, stride):
    inputs, _, outputs = algorithm(tile, stride, balanced)
    random = np.random.default_rng(tile)
    patch, taps = random.normal(size=(tile - 1) * stride + 3), random.normal(size=3)
    weights = algorithm(4 if balanced else LARGEST_TILE, stride, balanced).weights[: len(inputs)]
    found = outputs @ ((weights @ taps) * (inputs @ patch))
    np.testing.assert_allclose(found, np.correlate(patch, taps)[::stride], atol=1e-9)
