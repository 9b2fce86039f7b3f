"""The passes that make a graph fast on the CPU, in order."""

from dataclasses import replace

import numpy as np

from darkparse.graph.builder import Graph
from darkparse.runtime.passes.block_channels import block_channels
from darkparse.runtime.passes.blocked.maps import block_size
from darkparse.runtime.passes.flush_denormals import flush_denormals
from darkparse.runtime.passes.pad_integer_picture import pad_integer_picture
from darkparse.runtime.passes.pool_before_activation import pool_before_activation
from darkparse.runtime.passes.pool_before_concat import pool_before_concat
from darkparse.runtime.passes.pool_integers_first import pool_integers_first
from darkparse.runtime.passes.separate_pools import separate_pools
from darkparse.runtime.passes.shapes import static_shapes
from darkparse.runtime.passes.simplify_mish import simplify_mish
from darkparse.runtime.passes.skip_concats import skip_concats
from darkparse.runtime.passes.split_stem import split_stem
from darkparse.runtime.passes.unsign_activations import unsign_activations
from darkparse.runtime.passes.widen_halves import widen_halves


def tune(graph: Graph, threads: int, *, winograd: bool = True, consume: bool = False) -> Graph:
    """A graph with the same inputs and outputs, for this process's CPU only. Its input must have a fixed shape.

    `consume` lets it empty `graph.constants`, so that each layer's old weights are freed as its new ones are made.
    """
    operators = {node.op for node in graph.nodes}
    is_x86 = block_size() >= 8
    if operators & {"If", "Loop", "Scan"}:  # they read tensors that they do not list
        return graph
    if operators & {"QuantizeLinear", "DequantizeLinear"}:  # the other passes would break the patterns of int8
        return unsign_activations(pad_integer_picture(pool_integers_first(graph))) if is_x86 else graph
    given, graph = graph.constants, replace(graph, constants=dict(graph.constants))
    if consume:
        given.clear()
    if is_x86:
        graph = widen_halves(graph)
    if any(array.dtype.kind == "f" and array.dtype != np.float32 for array in graph.constants.values()):
        return graph
    for rewrite in (flush_denormals, simplify_mish, pool_before_concat, pool_before_activation, separate_pools):
        graph = rewrite(graph)
    if not is_x86:
        return graph
    for sized_rewrite in (skip_concats, split_stem):
        graph = sized_rewrite(graph, static_shapes(graph))
    return block_channels(graph, threads, winograd)
