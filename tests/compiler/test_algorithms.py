import numpy as np
import pytest

from darkparse.compiler.kernels.winograd.algorithms import LARGEST_TILE, algorithm


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("tile", range(1, LARGEST_TILE + 1))
def test_the_transforms_compute_a_correlation_with_the_largest_tiles_weights(tile, stride):
    inputs, _, outputs = algorithm(tile, stride)
    random = np.random.default_rng(tile)
    patch, taps = random.normal(size=(tile - 1) * stride + 3), random.normal(size=3)
    weights = algorithm(LARGEST_TILE, stride).weights[: len(inputs)]
    found = outputs @ ((weights @ taps) * (inputs @ patch))
    np.testing.assert_allclose(found, np.correlate(patch, taps)[::stride], atol=1e-9)
