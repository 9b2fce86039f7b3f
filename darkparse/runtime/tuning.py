"""The passes that make a float32 graph fast on the CPU, in order."""

from dataclasses import replace

import numpy as np

from darkparse.graph.builder import Graph
from darkparse.runtime.passes.block_channels import block_channels
from darkparse.runtime.passes.flush_denormals import flush_denormals
from darkparse.runtime.passes.pool_before_activation import pool_before_activation
from darkparse.runtime.passes.separate_pools import separate_pools
from darkparse.runtime.passes.simplify_mish import simplify_mish


def tune(graph: Graph, threads: int, *, winograd: bool = True, consume: bool = False) -> Graph:
    """A graph with the same inputs and outputs, for this process's CPU only. Its input must have a fixed shape.

    `consume` lets it empty `graph.constants`, so that each layer's old weights are freed as its new ones are made.
    """
    if not _is_plain_float32(graph):
        return graph
    given, graph = graph.constants, replace(graph, constants=dict(graph.constants))
    if consume:
        given.clear()
    for rewrite in (flush_denormals, simplify_mish, pool_before_activation, separate_pools):
        graph = rewrite(graph)
    return block_channels(graph, threads, winograd)


def _is_plain_float32(graph: Graph) -> bool:
    """Quantised graphs rely on patterns that the passes would break; branches read tensors that they do not list."""
    return not any(
        node.op in ("QuantizeLinear", "DequantizeLinear", "If", "Loop", "Scan") for node in graph.nodes
    ) and all(array.dtype == np.float32 for array in graph.constants.values() if array.dtype.kind == "f")
