"""int8 weights as floats, for devices and layers that do not multiply integers."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Graph


def dequantized_weights(integers: NDArray[Any], scales: NDArray[Any]) -> NDArray[np.float32]:
    """It takes what `convert` writes: zero points of 0, and the scales along the first axis."""
    return np.asarray(integers.astype(np.float32) * scales.reshape(-1, *[1] * (integers.ndim - 1)))


def dequantized(graph: Graph) -> Graph:
    """With its weights dequantized once, and not in every run. Activations are still rounded as the file says."""
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        if node.op == "DequantizeLinear" and node.inputs[0] in constants:
            constants[node.outputs[0]] = dequantized_weights(*(constants[name] for name in node.inputs[:2]))
        else:
            nodes.append(node)
    if len(nodes) == len(graph.nodes):
        return graph
    return replace(graph, nodes=nodes, constants=constants).cut(graph.inputs, graph.outputs)
