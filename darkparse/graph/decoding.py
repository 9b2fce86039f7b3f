"""Raw heads to boxes and scores, inside a graph."""

from typing import NamedTuple

import numpy as np

from darkparse.darknet.layers.heads import AnchoredHead, Detection, Head
from darkparse.darknet.network import Network
from darkparse.detection import formulas
from darkparse.detection.formulas import Grid
from darkparse.graph.builder import Value
from darkparse.graph.ops import ONNX_FLOAT, GraphOps


class Decoded(NamedTuple):
    """Each is [batch, field, candidate]. Centres and sizes are in pixels of the network's input."""

    centre: Value
    size: Value
    scores: Value


def decode(network: Network, raw: list[Value], hier: float, image: Value | None = None) -> Decoded:
    """Every head's candidates, in cfg order. Given the input `image`, the grids follow its size at run time."""
    graph = raw[0].graph
    ops, parts = GraphOps(graph), []
    for (head, placed), x in zip(network.heads, raw, strict=True):
        with graph.scope(placed.name):
            if image and isinstance(head, AnchoredHead):
                grid = _measured_grid(head, x, image)
            else:
                grid = formulas.grid_of(head, placed.shape, network.input)
            t = _fields(head, x)
            centre, size = formulas.boxes(ops, head, t, grid)
            scores = formulas.class_factors(ops, head, t, network.tree, hier) * formulas.objectness(ops, head, t)
            parts.append((centre * grid.pixels, size * grid.pixels, scores))
    with graph.scope("heads"):
        return Decoded(*(ops.concat(part, 2) for part in zip(*parts, strict=True)))


def candidate_count(network: Network) -> int:
    return sum(formulas.grid_of(head, placed.shape, network.input).cell.shape[1] for head, placed in network.heads)


def _fields(head: Head, x: Value) -> Value:
    """A head as [batch, field, candidate]."""
    if isinstance(head, Detection):
        return x.reshape(0, -1).op("Gather", formulas.v1_positions(head), axis=1)
    fields = head.box_fields + head.classes
    return x.reshape(0, head.boxes_per_cell, fields, -1).transpose(0, 2, 1, 3).reshape(0, fields, -1)


def _measured_grid(head: AnchoredHead, x: Value, image: Value) -> Grid:
    graph, shape = x.graph, x.op("Shape")
    candidates = graph.op("Concat", [head.boxes_per_cell], shape[2:], axis=0)  # anchors, rows, columns
    rows, columns = (
        graph.op("Range", 0.0, shape.op("Gather", np.array(axis, np.int64)).op("Cast", to=ONNX_FLOAT), 1.0)
        for axis in (2, 3)
    )
    cell = [along.op("Expand", candidates).reshape(1, -1) for along in (columns, rows.reshape(-1, 1))]
    anchors = np.array(head.anchor_sizes, np.float32).T[:, :, None, None]
    cells, pixels = (
        measured.op("Gather", np.array([[3], [2]], np.int64)).op("Cast", to=ONNX_FLOAT)
        for measured in (shape, image.op("Shape"))
    )
    return Grid(GraphOps(graph).concat(cell, 0), graph.op("Expand", anchors, candidates).reshape(2, -1), cells, pixels)
