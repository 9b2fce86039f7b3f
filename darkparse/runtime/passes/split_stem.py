"""A net's first layers run on one horizontal strip of the picture after another, so that their maps stay in cache.

Strips overlap by as many rows as the layers reach, and the rows that a strip's false edges spoil are cut off. Small
maps, and layers that see more than nearby rows, are left alone.
"""

from dataclasses import replace
from math import ceil, prod
from typing import NamedTuple

from darkparse.graph.builder import Graph, Node
from darkparse.runtime.passes.editing import ELEMENTWISE, Edit, settings_of
from darkparse.runtime.passes.shapes import Shapes

_CACHED = 3_000_000  # floats in a map, such that two or three fit a last-level cache
_FEWEST_STRIPS = 3  # fewer do not repay joining them
_MOST_OVERLAP = 0.07  # of the picture


class _Reach(NamedTuple):
    """A row of a map stands for `stride` rows of the picture, and depends on some more above and below those."""

    stride: int = 1
    above: int = 0
    below: int = 0


def split_stem(graph: Graph, shapes: Shapes) -> Graph:
    picture = graph.inputs[0].name
    if len(shapes.get(picture, ())) != 4 or not (found := _stem(graph, shapes)):
        return graph
    stem, (stride, above, below) = found
    above, below = (ceil(rows / stride) * stride for rows in (above, below))
    height, overlap = shapes[picture][2], above + below
    largest = max(prod(shapes[node.outputs[0]]) for node in stem)
    count = min(ceil(largest / _CACHED), 1 + int(_MOST_OVERLAP * height / max(overlap, stride)))
    if count < _FEWEST_STRIPS:
        return graph

    edit, parts, done = Edit(graph), [], 0
    rows = ceil((height + (count - 1) * overlap) / count / stride) * stride
    while done < height:
        top = min(max(done - above, 0), height - rows)
        end = height if top + rows == height else top + rows - below
        values = {picture: edit.value(picture)[:, :, top : top + rows]}
        for node in stem:
            operands = [values.get(name, edit.value(name)) for name in node.inputs]
            values[node.outputs[0]] = edit.new.op(node.op, *operands, **node.attributes)
        parts.append(values[stem[-1].outputs[0]][:, :, (done - top) // stride : (end - top) // stride])
        done = end
    edit.new.op("Concat", *parts, axis=2)
    edit.name_last(stem[-1].outputs[0])
    return replace(edit.new, nodes=edit.new.nodes + graph.nodes[len(stem) :])


def _stem(graph: Graph, shapes: Shapes) -> tuple[list[Node], _Reach] | None:
    """The first nodes, until maps have shrunk for good to a quarter of the largest and only one is still needed."""
    last_read = {name: index for index, node in enumerate(graph.nodes) for name in node.inputs}
    last_read |= {port.name: len(graph.nodes) for port in graph.outputs}
    sizes = [prod(shapes.get(node.outputs[0], ())) for node in graph.nodes]
    quarter = max(sizes, default=0) / 4
    last_large = max((index for index, size in enumerate(sizes) if size > quarter), default=0)
    reaches = {graph.inputs[0].name: _Reach()}
    for index, node in enumerate(graph.nodes):
        if not (reach := _reach_of(node, reaches, graph, shapes)):
            return None
        reaches[node.outputs[0]] = reach
        reaches = {name: reach for name, reach in reaches.items() if last_read.get(name, 0) > index}
        if index > last_large and list(reaches) == node.outputs:
            return graph.nodes[: index + 1], reach
    return None


def _reach_of(node: Node, reaches: dict[str, _Reach], graph: Graph, shapes: Shapes) -> _Reach | None:
    maps, others = [name for name in node.inputs if name in reaches], set(node.inputs) - reaches.keys()
    if node.domain or not maps or node.outputs[0] not in shapes or others - graph.constants.keys():
        return None
    height = shapes[node.outputs[0]][2:3]
    if node.op in ("Conv", "MaxPool") and settings_of(node).keys() <= {"pads", "strides", "group"}:
        size = node.attributes.get("kernel_shape") or graph.constants[node.inputs[1]].shape[2:]
        step, padding = node.attributes.get("strides", [1])[0], node.attributes.get("pads", [0])[0]
        stride, above, below = reaches[maps[0]]
        if len(node.outputs) == 1 and height[0] * step == shapes[maps[0]][2]:
            return _Reach(stride * step, above + padding * stride, below + max(size[0] - padding - step, 0) * stride)
    keeps_rows = node.op in ELEMENTWISE or (node.op == "Concat" and node.attributes["axis"] == 1)
    alike = all(shapes[name][2:3] == height for name in maps) and all(graph.constants[n].size == 1 for n in others)
    return _Reach(*map(max, zip(*(reaches[name] for name in maps), strict=True))) if keeps_rows and alike else None
