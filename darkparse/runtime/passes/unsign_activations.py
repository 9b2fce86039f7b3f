"""Quantised activations go from int8 to uint8, with the same steps and a zero point 128 higher.

x86 multiplies unsigned activations by signed weights. onnxruntime makes this change itself, but not for a tensor that
has several readers, and the operators around such a tensor then run in float.
"""

from dataclasses import replace

import numpy as np

from darkparse.graph.builder import Graph, Node
from darkparse.runtime.passes.editing import Edit


def unsign_activations(graph: Graph) -> Graph:
    edit = Edit(graph)
    changed: set[str] = set()
    for node in edit.pending():
        if node.op == "QuantizeLinear" and _is_signed(node, graph):
            readers = edit.readers(node.outputs[0])
            if all(reader and reader.op == "DequantizeLinear" and _is_signed(reader, graph) for reader in readers):
                changed.add(node.outputs[0])
        if changed.intersection([*node.inputs, *node.outputs]):
            zero = edit.new.constant(np.asarray(graph.constants[node.inputs[2]].astype(np.int16) + 128, np.uint8))
            node = replace(node, inputs=[*node.inputs[:2], zero.name])
        edit.keep(node)
    return edit.finish()


def _is_signed(node: Node, graph: Graph) -> bool:
    zero = graph.constants.get(node.inputs[2]) if len(node.inputs) == 3 else None
    return zero is not None and zero.dtype == np.int8
