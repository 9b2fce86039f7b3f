"""How to feed an exported file and read its output, in words."""

import numpy as np

from darkparse.graph.body import Body
from darkparse.graph.builder import Graph, Port
from darkparse.graph.layouts import Layout

_FITTING = {
    "stretch": "stretched to fit",
    "letterbox": "scaled to fit and centred on grey 0.5",
    "crop": "scaled to cover and cropped at the centre",
}


def usage(graph: Graph, body: Body, layout: Layout) -> list[str]:
    """A line for the input, and one for each output."""
    output = _output(body, layout)
    return [
        f"Input:  {_port(graph.inputs[0])}: {_input(graph.inputs[0], body, layout)}.",
        *(f"Output: {_port(port)}: {output}." for port in graph.outputs),
    ]


def _port(port: Port) -> str:
    return f"{port.name}, {np.dtype(port.dtype)} [{', '.join(map(str, port.shape or ()))}]"


def _input(port: Port, body: Body, layout: Layout) -> str:
    if layout.name == "end-to-end":
        return "an RGB image of any size" + (", so --dynamic changes nothing" if layout.dynamic else "")
    _, channels, height, _ = port.shape or ()
    text = f"{ {1: 'grey', 3: 'RGB', 4: 'RGBA'}.get(int(channels), 'values') } from 0 to 1, {_FITTING[body.resize]}"
    if isinstance(height, str):
        return f"{text}; height and width are multiples of {body.network.stride}"
    return f"{text}; only the batch is free, as this network is built for one size" if layout.dynamic else text


def _output(body: Body, layout: Layout) -> str:
    if not body.network.heads:
        return (
            "each class's probability given its parent in the tree" if body.network.tree else "a score for each class"
        )
    return {
        "decoded": "centre x, centre y, width, height in input pixels, then a score for each class; apply NMS",
        "raw": "a head's input, not decoded",
        "best-class": "x1, y1, x2, y2 in input pixels, score, class; apply NMS",
        "end-to-end": f"x1, y1, x2, y2 in its pixels, score, class; above {layout.conf:g}, after NMS at {layout.iou:g}",
    }[layout.name]
