"""In an int8 graph too, a max-pool moves ahead of a rising activation, where all their tensors have the same steps."""

from dataclasses import replace

import numpy as np

from darkparse.graph.builder import Graph, Node
from darkparse.runtime.passes.editing import Edit
from darkparse.runtime.passes.pool_before_activation import is_rising, shrinks

_AFTER_ROUNDING = ("LeakyRelu", "QuantizeLinear", "DequantizeLinear", "MaxPool", "QuantizeLinear")


def pool_integers_first(graph: Graph) -> Graph:
    edit = Edit(graph)
    swapped: dict[int, Node] = {}
    for node in edit.pending():
        edit.keep(swapped.get(id(node), node))
        if node.op != "DequantizeLinear" or not (chain := edit.only_readers(node, *_AFTER_ROUNDING)):
            continue
        activation, rounding, restoring, pool, last = chain
        same_steps = all(_same_steps(graph, node, other) for other in (rounding, restoring, last))
        if is_rising(activation) and shrinks(pool) and same_steps:
            for old, new in ((activation, pool), (pool, activation)):
                swapped[id(old)] = replace(old, op=new.op, attributes=new.attributes)
    return edit.finish()


def _same_steps(graph: Graph, first: Node, second: Node) -> bool:
    ours, theirs = ([graph.constants.get(name, np.nan) for name in node.inputs[1:]] for node in (first, second))
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
