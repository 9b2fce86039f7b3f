"""Weights too small to matter become zero.

Weight decay leaves dead filters with values near 1e-38. Many CPUs take a hundred times longer over an operation that
reads or yields such a denormal number. The limit is far above that range so that products stay out of it too.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Graph

_NEGLIGIBLE = 1e-25
_CHUNK = 1 << 16  # keeps the temporaries in cache


def flush_denormals(graph: Graph) -> Graph:
    weights = {name for node in graph.nodes if node.op in ("Conv", "Gemm", "MatMul") for name in node.inputs[1:]}
    flushed = {
        name: np.where(np.abs(array) < _NEGLIGIBLE, np.float32(0), array)
        for name, array in graph.constants.items()
        if name in weights and array.dtype == np.float32 and _has_negligible(array)
    }
    return replace(graph, constants=graph.constants | flushed)


def _has_negligible(array: NDArray[Any]) -> bool:
    flat = array.ravel()
    sizes = (np.abs(flat[start : start + _CHUNK]) for start in range(0, flat.size, _CHUNK))
    return any(size.min() < _NEGLIGIBLE and size[size < _NEGLIGIBLE].any() for size in sizes)
