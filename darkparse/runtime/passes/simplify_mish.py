"""Mish after a convolution takes one sigmoid and four cheap steps, instead of a logarithm and two exponentials.

With z = -x and s = sigmoid(z), x * tanh(softplus(x)) = z - z / ((s * s + 1) / 2). The convolution's weights are negated
so that it yields z for nothing.
"""

from darkparse.graph.builder import Graph, Node
from darkparse.runtime.passes.editing import Edit


def simplify_mish(graph: Graph) -> Graph:
    edit = Edit(graph)
    for node in edit.pending():
        if not (mish := _mish_after(node, edit)):
            edit.keep(node)
            continue
        edit.absorb(*mish)
        negated = [-graph.constants[name] for name in node.inputs[1:]]
        z = edit.value(node.inputs[0]).op("Conv", *negated, **node.attributes)
        s = z.op("Sigmoid")
        z.op("Sub", z / (s * s).op("HardSigmoid", alpha=0.5, beta=0.5))  # one step for the sum and the halving
        edit.name_last(mish[-1].outputs[0])
    return edit.finish()


def _mish_after(node: Node, edit: Edit) -> list[Node]:
    if node.op != "Conv" or node.domain or any(name not in edit.old.constants for name in node.inputs[1:]):
        return []
    match edit.readers(node.outputs[0]):
        case [Node(op="Softplus") as softplus, Node(op="Mul") as product]:
            tanh = edit.only_reader(softplus, "Tanh")
            if tanh and edit.only_reader(tanh, "Mul") is product:
                return [softplus, tanh, product]
    return []
