"""What the end-to-end layout adds: Darknet's resize before the network, and NMS after it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.network import Network
from darkparse.detection.geometry import LETTERBOX_GREY, Resize, from_letterbox
from darkparse.detection.nms import edges
from darkparse.graph.builder import Value
from darkparse.graph.decoding import Decoded, candidate_count
from darkparse.graph.ops import ONNX_FLOAT

_LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)  # as OpenCV turns colour to grey


class Fitted(NamedTuple):
    """The network's input, then widths and heights as [2, 1]: the image's, and its share of a letterbox."""

    tensor: Value
    image: Value
    share: Value | None


def to_grey(colour: Value) -> Value:
    return colour.op("Conv", _LUMA, kernel_shape=[1, 1])


def fit(image: Value, network: Network, rule: Resize) -> Fitted:
    """A uint8 [height, width, 3] image as the network's input."""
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
    return Fitted(to_grey(tensor) if network.input.channels == 1 else tensor, _width_and_height(sides), share)


def survivors(decoded: Decoded, fitted: Fitted, network: Network, conf: float, iou: float) -> Value:
    """Rows of x1, y1, x2, y2, score and class after per-class NMS: best first, clipped to the image."""
    graph = decoded.scores.graph
    centre, size = decoded.centre / _pixels(network), decoded.size / _pixels(network)
    if fitted.share:
        centre, size = from_letterbox(centre, size, fitted.share)
    corners = graph.op("Concat", *edges(centre, size), axis=1).transpose(0, 2, 1)
    limits = [candidate_count(network)], np.array([iou], np.float32), np.array([conf], np.float32)
    kept = corners.op("NonMaxSuppression", decoded.scores, *limits)  # rows of batch, class and candidate
    scores, order = graph.multi_op("TopK", 2, decoded.scores.op("GatherND", kept), kept.op("Shape")[:1])
    kept = kept.op("Gather", order, axis=0)
    extent = graph.op("Concat", fitted.image, fitted.image, axis=0).reshape(4)
    boxes = corners.op("GatherND", kept[:, ::2]).op("Clip", 0.0, 1.0) * extent
    return boxes.op("Concat", scores.op("Unsqueeze", [1]), kept[:, 1:2].op("Cast", to=ONNX_FLOAT), axis=1)


def _width_and_height(sides: Value) -> Value:
    return sides.op("Gather", np.array([[1], [0]], np.int64)).op("Cast", to=ONNX_FLOAT)


def _pixels(network: Network) -> NDArray[np.float32]:
    return np.array(network.size, np.float32)[:, None]
