"""Half precision between the input and the heads. Both ends, and so all decoding, stay in fp32."""

from dataclasses import replace

import numpy as np

from darkparse.errors import ModelError
from darkparse.graph.builder import Graph, Node
from darkparse.graph.protos import TensorProto

LARGEST = float(np.finfo(np.float16).max)


def to_fp16(graph: Graph, peaks: dict[str, float]) -> Graph:
    """`peaks` holds the largest magnitude that each tensor was seen to reach."""
    scales = {node.inputs[2] for node in graph.nodes if node.op == "Resize"}  # ONNX wants these in fp32
    floats = {name for name, array in graph.constants.items() if array.dtype == np.float32} - scales
    peaks = peaks | {name: float(np.abs(graph.constants[name]).max()) for name in sorted(floats)}
    if name := next((name for name, peak in peaks.items() if not peak <= LARGEST), None):
        raise ModelError(f"{name} reaches {peaks[name]:.3g}, more than fp16 can hold. Use fp32 or int8.")

    image, heads = graph.inputs[0].name, [port.name for port in graph.outputs]
    half = {name: f"{name}/fp16" for name in (image, *heads)}

    def renamed(names: list[str]) -> list[str]:
        return [half.get(name, name) for name in names]

    nodes = [
        Node("Cast", [image], [half[image]], {"to": TensorProto.FLOAT16}, f"{image}/to_fp16"),
        *(replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs)) for node in graph.nodes),
        *(Node("Cast", [half[name]], [name], {"to": TensorProto.FLOAT}, f"{name}/to_fp32") for name in heads),
    ]
    constants = {name: array.astype(np.float16) if name in floats else array for name, array in graph.constants.items()}
    return replace(graph, nodes=nodes, constants=constants)
