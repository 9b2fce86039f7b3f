"""An int8 convolution of the picture gets four channels, the fewest that onnxruntime's quick integer kernel takes."""

from dataclasses import replace

import numpy as np

from darkparse.graph.builder import Graph
from darkparse.runtime.passes.editing import Edit, settings_of


def pad_integer_picture(graph: Graph) -> Graph:
    edit, picture = Edit(graph), graph.inputs[0].name
    rounding = next(node for node in graph.nodes if picture in node.inputs)
    chain = edit.only_readers(rounding, "DequantizeLinear", "Conv")
    if rounding.op != "QuantizeLinear" or not chain or "group" in settings_of(chain[-1]):
        return graph
    weights = next((node for node in graph.nodes if node.outputs == chain[-1].inputs[1:2]), None)
    kernel = graph.constants.get(weights.inputs[0]) if weights and edit.only_reader(weights, "Conv") else None
    if weights is None or kernel is None or not (extra := -kernel.shape[1] % 4):
        return graph
    padded = {
        id(rounding): edit.value(picture).op("Pad", [0, 0, 0, 0, 0, extra, 0, 0]),
        id(weights): edit.new.constant(np.pad(kernel, [(0, 0), (0, extra), (0, 0), (0, 0)])),
    }
    for node in edit.pending():
        edit.keep(replace(node, inputs=[padded[id(node)].name, *node.inputs[1:]]) if id(node) in padded else node)
    return edit.finish()
