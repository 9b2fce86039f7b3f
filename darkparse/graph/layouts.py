"""The inputs and outputs that an exported file offers, built around the body."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.network import Network, PlacedLayer
from darkparse.detection.criteria import DEFAULT_CONF, DEFAULT_HIER, DEFAULT_IOU
from darkparse.detection.geometry import LETTERBOX_GREY, Resize, from_letterbox
from darkparse.detection.nms import distance_exponent, edges
from darkparse.errors import DarkparseError, ModelError, require_fractions
from darkparse.graph.body import INPUT_NAME, Body
from darkparse.graph.builder import Graph, Node, Port, Value
from darkparse.graph.decoding import Decoded, candidate_count, decode
from darkparse.graph.ops import ONNX_FLOAT

LAYOUTS = ("decoded", "raw", "best-class", "end-to-end")
OUTPUT_NAME = "output0"

_INNER_INPUT = "network_input"  # where the body starts, in a file that does something to its input first

_LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)  # as OpenCV turns colour to grey


@dataclass(frozen=True)
class Layout:
    """`conf`, `iou` and `nms` serve the end-to-end layout. With `colour`, a grey network takes RGB.

    With `fixed_size`, `dynamic` frees only the batch.
    """

    name: str = "decoded"
    dynamic: bool = False
    conf: float = DEFAULT_CONF
    iou: float = DEFAULT_IOU
    nms: str | None = None
    hier: float = DEFAULT_HIER
    colour: bool = False
    fixed_size: bool = False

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
    larger = _at_another_size(body) if layout.dynamic and not layout.fixed_size else None
    channels = 3 if layout.colour else network.input.channels
    image = graph.input(INPUT_NAME, (batch, channels, *(("height", "width") if larger else network.input[1:])))
    with graph.scope("input"):
        tensor = image if channels == network.input.channels else _to_grey(image)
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
        preprocessed = _preprocess(graph.input(INPUT_NAME, ("height", "width", 3), np.uint8), body.network, body.resize)
    decoded = decode(body.network, _add_body(graph, body, preprocessed.tensor, layout.body_input(body)), layout.hier)
    with graph.scope("output"):
        rows = _after_nms(decoded, preprocessed, body.network, layout.conf, layout.iou)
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


class _Preprocessed(NamedTuple):
    """The network's input, then widths and heights as [2, 1]: the image's, and its share of a letterbox."""

    tensor: Value
    image: Value
    share: Value | None


def _to_grey(colour: Value) -> Value:
    return colour.op("Conv", _LUMA, kernel_shape=[1, 1])


def _preprocess(image: Value, network: Network, rule: Resize) -> _Preprocessed:
    """A uint8 [height, width, 3] image as the network's input, by Darknet's resize or letterbox."""
    graph, target = image.graph, np.array(network.input[1:], np.int64)
    sides = image.op("Shape")[:2]
    if rule == "letterbox":  # the side that overflows is the one that fills the input
        scaled = (sides * target[::-1].copy() / sides.op("Gather", [1, 0])).op("Min", target).op("Max", [1, 1])
    else:
        scaled = graph.constant(target)
    planes = image.op("Cast", to=ONNX_FLOAT).op("Unsqueeze", [0]).transpose(0, 3, 1, 2)
    sizes = graph.op("Concat", [1, 3], scaled, axis=0)
    tensor = planes.op("Resize", None, None, sizes, mode="linear", coordinate_transformation_mode="align_corners")
    tensor, share = tensor / 255.0, None
    if rule == "letterbox":
        margins = target - scaled
        before = margins / [2]
        tensor = tensor.op("Pad", graph.op("Concat", [0, 0], before, [0, 0], margins - before, axis=0), LETTERBOX_GREY)
        share = _width_and_height(scaled) / _pixels(network)
    return _Preprocessed(_to_grey(tensor) if network.input.channels == 1 else tensor, _width_and_height(sides), share)


def _after_nms(decoded: Decoded, preprocessed: _Preprocessed, network: Network, conf: float, iou: float) -> Value:
    """Rows of x1, y1, x2, y2, score and class after per-class NMS: best first, clipped to the image."""
    graph = decoded.scores.graph
    centre, size = decoded.centre / _pixels(network), decoded.size / _pixels(network)
    if preprocessed.share:
        centre, size = from_letterbox(centre, size, preprocessed.share)
    corners = graph.op("Concat", *edges(centre, size), axis=1).transpose(0, 2, 1)
    limits = [candidate_count(network)], np.array([iou], np.float32), np.array([conf], np.float32)
    kept = corners.op("NonMaxSuppression", decoded.scores, *limits)  # rows of batch, class and candidate
    scores, order = graph.multi_op("TopK", 2, decoded.scores.op("GatherND", kept), kept.op("Shape")[:1])
    kept = kept.op("Gather", order, axis=0)
    extent = graph.op("Concat", preprocessed.image, preprocessed.image, axis=0).reshape(4)
    boxes = corners.op("GatherND", kept[:, ::2]).op("Clip", 0.0, 1.0) * extent
    return boxes.op("Concat", scores.op("Unsqueeze", [1]), kept[:, 1:2].op("Cast", to=ONNX_FLOAT), axis=1)


def _width_and_height(sides: Value) -> Value:
    return sides.op("Gather", np.array([[1], [0]], np.int64)).op("Cast", to=ONNX_FLOAT)


def _pixels(network: Network) -> NDArray[np.float32]:
    return np.array(network.size, np.float32)[:, None]
