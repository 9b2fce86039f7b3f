"""The inputs and outputs that an exported file offers, built around the body."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from darkparse.darknet.network import Network, PlacedLayer
from darkparse.detection.criteria import DEFAULT_CONF, DEFAULT_HIER, DEFAULT_IOU
from darkparse.detection.nms import distance_exponent, edges
from darkparse.errors import DarkparseError, ModelError, require_fractions
from darkparse.graph import end_to_end
from darkparse.graph.body import INPUT_NAME, Body
from darkparse.graph.builder import Graph, Node, Port, Value
from darkparse.graph.decoding import Decoded, candidate_count, decode
from darkparse.graph.ops import ONNX_FLOAT

LAYOUTS = ("decoded", "raw", "best-class", "end-to-end")
OUTPUT_NAME = "output0"

_INNER_INPUT = "network_input"  # where the body starts, in a file that does something to its input first


@dataclass(frozen=True)
class Layout:
    """`conf`, `iou` and `nms` serve the end-to-end layout. With `colour`, a grey network takes RGB."""

    name: str = "decoded"
    dynamic: bool = False
    conf: float = DEFAULT_CONF
    iou: float = DEFAULT_IOU
    nms: str | None = None
    hier: float = DEFAULT_HIER
    colour: bool = False

    def __post_init__(self) -> None:
        if self.name not in LAYOUTS:
            raise ModelError(f"There is no layout '{self.name}'. Choose from {', '.join(LAYOUTS)}.")
        if self.nms not in (None, "iou"):
            raise ModelError(f"There is no NMS '{self.nms}'. ONNX offers only 'iou'.")
        require_fractions(conf=self.conf, iou=self.iou, hier=self.hier)

    def check(self, network: Network) -> None:
        """Stop if this layout cannot serve the network."""
        if self.name in ("best-class", "end-to-end") and not network.heads:
            raise ModelError(
                f"{network.source} has no detection head, so {self.name} has no boxes to give. Use the default layout."
            )
        if (self.colour or self.name == "end-to-end") and network.input.channels not in (1, 3):
            raise ModelError(
                f"{network.source} takes {network.input.channels} channels, which an RGB image cannot fill. "
                "Use the default layout, and make the input yourself."
            )
        if self.name == "end-to-end" and not self.nms and distance_exponent(network.heads[-1][0]) is not None:
            section = network.heads[-1][1].section
            raise ModelError(
                f"{section.place('nms_kind')}: nms_kind={section.get('nms_kind', str)}, but ONNX's NMS knows only "
                "plain IoU. Add `--nms iou` to accept that, which drops more of the boxes that overlap."
            )

    def body_input(self, body: Body) -> str:
        """The tensor at which the body starts in the exported file."""
        adapted = self.name == "end-to-end" or (self.colour and body.network.input.channels == 1)
        return _INNER_INPUT if adapted else INPUT_NAME


def with_layout(body: Body, layout: Layout) -> Graph:
    """The whole graph of an exported file. Past its input, the body's tensors keep their names."""
    layout.check(body.network)
    graph = replace(body.graph, inputs=[], outputs=[], constants=dict(body.graph.constants))
    graph.nodes = []  # their names stay taken, and they come back once their input exists
    if layout.name == "end-to-end":
        _add_end_to_end(graph, body, layout)
        return graph
    network = body.network
    batch = "batch" if layout.dynamic else 1
    larger = _at_another_size(body) if layout.dynamic else None
    channels = 3 if layout.colour else network.input.channels
    image = graph.input(INPUT_NAME, (batch, channels, *(("height", "width") if larger else network.input[1:])))
    with graph.scope("input"):
        tensor = image if channels == network.input.channels else end_to_end.to_grey(image)
    raw = _add_body(graph, body, tensor, layout.body_input(body))
    if layout.name == "raw":
        for value, placed, other in zip(raw, network.outputs, (larger or network).outputs, strict=True):
            graph.outputs.append(Port(value.name, (batch, *_free_sides(placed, other))))
    elif not network.heads:
        length = network.classes if network.classes == (larger or network).classes else "values"
        with graph.scope("output"):
            graph.output(raw[0].reshape(0, -1), OUTPUT_NAME, (batch, length))
    else:
        decoded = decode(network, raw, layout.hier, image if larger else None)
        count = "candidates" if larger else candidate_count(network)
        with graph.scope("output"):
            if layout.name == "decoded":
                graph.output(graph.op("Concat", *decoded, axis=1), OUTPUT_NAME, (batch, 4 + network.classes, count))
            else:
                graph.output(_best_class(decoded), OUTPUT_NAME, (batch, count, 6))
    return graph


def _add_end_to_end(graph: Graph, body: Body, layout: Layout) -> None:
    with graph.scope("input"):
        fitted = end_to_end.fit(graph.input(INPUT_NAME, ("height", "width", 3), np.uint8), body.network, body.resize)
    decoded = decode(body.network, _add_body(graph, body, fitted.tensor, layout.body_input(body)), layout.hier)
    with graph.scope("output"):
        rows = end_to_end.survivors(decoded, fitted, body.network, layout.conf, layout.iou)
    graph.output(rows, OUTPUT_NAME, ("boxes", 6))


def _add_body(graph: Graph, body: Body, tensor: Value, input_name: str) -> list[Value]:
    if tensor.name != input_name:
        graph.nodes.append(Node("Identity", [tensor.name], [input_name], name=input_name))
    old = body.graph.inputs[0].name
    graph.nodes += [
        replace(node, inputs=[input_name if name == old else name for name in node.inputs]) for node in body.graph.nodes
    ]
    return [Value(graph, port.name) for port in body.graph.outputs]


def _best_class(decoded: Decoded) -> Value:
    scores = decoded.scores
    best = scores.op("ReduceMax", axes=[1]), scores.op("ArgMax", axis=1).op("Cast", to=ONNX_FLOAT)
    return scores.graph.op("Concat", *edges(decoded.centre, decoded.size), *best, axis=1).transpose(0, 2, 1)


def _at_another_size(body: Body) -> Network | None:
    """The network at a larger size, or None if its nodes or weights hold the size."""
    (width, height), step = body.network.size, body.network.stride
    for size in ((width + 2 * step, height + 2 * step), (2 * width, 2 * height)):
        with suppress(DarkparseError):
            return body.resized(size).network
    return None


def _free_sides(placed: PlacedLayer, larger: PlacedLayer) -> tuple[int | str, ...]:
    if placed.shape == larger.shape:
        return placed.shape
    return placed.shape.channels, f"rows_{placed.index}", f"columns_{placed.index}"
