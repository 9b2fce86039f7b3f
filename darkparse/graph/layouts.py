"""The outputs that an exported file offers, built on the raw heads."""

from dataclasses import replace

from darkparse.darknet.layers.heads import Detection, Head
from darkparse.detection import formulas
from darkparse.errors import ModelError
from darkparse.graph.body import Body
from darkparse.graph.builder import Graph, Value
from darkparse.graph.ops import GraphOps

LAYOUTS = ("decoded", "raw")
OUTPUT_NAME = "output0"


def with_layout(body: Body, layout: str, hier: float = formulas.DEFAULT_HIER) -> Graph:
    """The whole graph of an exported file. The body's own tensors keep their names."""
    if layout not in LAYOUTS:
        raise ModelError(f"There is no layout '{layout}'. Choose {' or '.join(LAYOUTS)}.")
    source, network = body.graph, body.network
    graph = replace(source, nodes=list(source.nodes), constants=dict(source.constants), outputs=[])
    raw = [Value(graph, port.name) for port in source.outputs]
    if layout == "raw":
        graph.outputs = list(source.outputs)
    elif not network.heads:
        graph.output(raw[0].reshape(0, -1), OUTPUT_NAME, (1, network.classes))
    else:
        ops, parts, count = GraphOps(graph), [], 0
        for (head, placed), x in zip(network.heads, raw, strict=True):
            with graph.scope(placed.name):
                t, grid = _fields(head, x), formulas.grid_of(head, placed.shape, network.input)
                centre, size = formulas.boxes(ops, head, t, grid)
                scores = formulas.class_factors(ops, head, t, network.tree, hier) * formulas.objectness(ops, head, t)
                parts.append(ops.concat([centre * grid.pixels, size * grid.pixels, scores], 1))
                count += grid.cell.shape[1]
        graph.output(ops.concat(parts, 2), OUTPUT_NAME, (1, 4 + network.classes, count))
    return graph


def _fields(head: Head, x: Value) -> Value:
    """A head as [batch, field, candidate]."""
    if isinstance(head, Detection):
        return x.reshape(0, -1).op("Gather", formulas.v1_positions(head), axis=1)
    fields = head.box_fields + head.classes
    return x.reshape(0, head.boxes_per_cell, fields, -1).transpose(0, 2, 1, 3).reshape(0, fields, -1)
