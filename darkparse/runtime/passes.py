"""Graph-to-graph rewrites that give the same answers sooner. Each returns a new graph, and changes no array."""

from dataclasses import replace

import numpy as np

from darkparse.graph.builder import Graph
from darkparse.graph.editing import Edit
from darkparse.graph.protos import TensorProto


def pad_channels(graph: Graph) -> Graph:
    """A dense convolution's input gets zero channels up to a multiple of four.

    This is for right answers, not speed: WebGPU's kernel reads other multiples of three in threes, and miscomputes them
    (https://github.com/microsoft/onnxruntime/issues/29651).
    """
    edit = Edit(graph)
    stored = {node.outputs[0]: node.inputs[0] for node in graph.nodes if node.op == "DequantizeLinear"}
    for node in edit.pending():
        dense = node.op == "Conv" and node.attributes.get("group", 1) == 1
        weights = graph.constants.get(stored.get(node.inputs[1], node.inputs[1])) if dense else None
        if weights is None or weights.shape[1] % 3 or weights.shape[1] % 4 == 0:
            edit.keep(node)
            continue
        x, kernel, *bias = map(edit.value, node.inputs)
        pads = [0, 0, 0, 0, 0, -weights.shape[1] % 4, 0, 0]
        x.op("Pad", pads).op("Conv", kernel.op("Pad", pads), *bias, **node.attributes)
        edit.name_last(node.outputs[0])
    return edit.finish()


def widen_halves(graph: Graph) -> Graph:
    """A float16 graph becomes float32, with the same rounded weights.

    x86 has no float16 kernels, so onnxruntime would compute in float32 anyway, but without the other passes.
    """
    if any(port.dtype == np.float16 for port in (*graph.inputs, *graph.outputs)):
        return graph
    halves = {name: array.astype(np.float32) for name, array in graph.constants.items() if array.dtype == np.float16}
    nodes = [
        replace(node, attributes={"to": TensorProto.FLOAT})
        if node.op == "Cast" and node.attributes["to"] == TensorProto.FLOAT16
        else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=nodes, constants=graph.constants | halves)
