"""A 1x1 convolution of joined maps becomes a sum of convolutions of each, so that nothing is copied to join them.

It is done only where the joined maps are large, nothing else reads them, and each fills whole blocks of channels.
"""

from itertools import accumulate, pairwise
from math import prod

from darkparse.graph.builder import Graph
from darkparse.runtime.passes.blocked.maps import block_size
from darkparse.runtime.passes.editing import Edit, settings_of
from darkparse.runtime.passes.shapes import Shapes

_SMALLEST = 600_000  # floats; smaller maps are joined in less time than the extra convolutions take


def skip_concats(graph: Graph, shapes: Shapes) -> Graph:
    edit = Edit(graph)
    for node in edit.pending():
        conv = edit.only_reader(node, "Conv") if node.op == "Concat" and node.attributes["axis"] == 1 else None
        if not conv or settings_of(conv) or any(name not in graph.constants for name in conv.inputs[1:]):
            edit.keep(node)
            continue
        weights, *bias = (graph.constants[name] for name in conv.inputs[1:])
        widths = [shapes[name][1] if name in shapes else 1 for name in node.inputs]
        is_small = prod(shapes.get(node.outputs[0], ())) < _SMALLEST
        if is_small or weights.shape[2:] != (1, 1) or any(width % block_size() for width in widths):
            edit.keep(node)
            continue
        edit.absorb(conv)
        total = None
        for name, (start, stop) in zip(node.inputs, pairwise(accumulate(widths, initial=0)), strict=True):
            term = edit.value(name).op("Conv", weights[:, start:stop], *([] if total else bias))
            total = term + total if total else term
        edit.name_last(conv.outputs[0])
    return edit.finish()
