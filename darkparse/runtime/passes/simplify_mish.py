"""Mish after a convolution takes one exponential and four cheap steps, instead of a logarithm and two exponentials.

With e = exp(x), x * tanh(softplus(x)) = x - x / (1 + e + e * e / 2). Where e overflows, the quotient is rightly 0.
"""

import numpy as np

from darkparse.graph.builder import Graph, Node
from darkparse.runtime.passes.editing import Edit


def simplify_mish(graph: Graph) -> Graph:
    edit = Edit(graph)
    for node in edit.pending():
        edit.keep(node)
        if mish := _mish_after(node, edit):
            edit.absorb(*mish)
            x, ones = edit.value(node.outputs[0]), np.ones(len(graph.constants[node.inputs[1]]), np.float32)
            e = x.op("Exp")
            # As a depthwise convolution, the halving and both sums are one step.
            divisor = (e * e).op("Conv", ones.reshape(-1, 1, 1, 1) / 2, ones, group=len(ones)) + e
            x.op("Sub", x / divisor)
            edit.name_last(mish[-1].outputs[0])
    return edit.finish()


def _mish_after(node: Node, edit: Edit) -> list[Node]:
    if node.op != "Conv" or np.ndim(edit.old.constants.get(node.inputs[1], 0)) != 4:
        return []
    match edit.readers(node.outputs[0]):
        case [Node(op="Softplus") as softplus, Node(op="Mul") as product]:
            rest = edit.only_readers(softplus, "Tanh", "Mul")
            if rest and rest[-1] is product:
                return [softplus, *rest]
    return []
