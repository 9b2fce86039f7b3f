"""Small ONNX graphs for tests."""

import numpy as np

from darkparse.graph.builder import Graph
from darkparse.runtime.session import Session


def conv(x, inputs, outputs, size=3, group=1, **attributes):
    random = np.random.default_rng(len(x.graph.nodes))
    weights = random.normal(0, (inputs / group) ** -0.5 / size, (outputs, inputs // group, size, size))
    attributes = {"pads": [size // 2] * 4, "group": group} | attributes
    return x.op("Conv", weights.astype(np.float32), random.normal(size=outputs).astype(np.float32), **attributes)


def image_input(channels=3, height=12, width=12):
    return Graph().input("x", (1, channels, height, width))


def ending_in(*values):
    for index, value in enumerate(values):
        value.graph.output(value, f"y{index}")
    return values[0].graph


def noise_for(graph, images=1):
    return np.random.default_rng(1).normal(size=(images, *graph.inputs[0].shape[1:])).astype(np.float32)


def plainly(graph, batch):
    """What onnxruntime's own operators give, an image at a time."""
    session = Session(graph, "cpu", 1, optimise=False)
    return list(map(np.concatenate, zip(*(session.run({"x": one[None]}) for one in batch), strict=True)))
