"""Which layers have kernels, and what each writes on the tape. They compute what `graph/lowering.py` does."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from darkparse.compiler.kernels import pool
from darkparse.compiler.kernels.depthwise import Depthwise
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Window
from darkparse.compiler.kernels.learning.activations import GRADIENTS, MONOTONIC
from darkparse.compiler.kernels.learning.spreading import PoolGradient
from darkparse.compiler.schedule import MOST_BUFFERS
from darkparse.darknet.layers.learned import Convolutional
from darkparse.darknet.layers.merging import Route, Shortcut
from darkparse.darknet.layers.spatial import Dropout, MaxPool, Upsample
from darkparse.darknet.network import PlacedLayer
from darkparse.graph.body import INPUT_NAME
from darkparse.graph.builder import Node
from darkparse.training.engines.fused.convolution import Convolution
from darkparse.training.engines.fused.normalising import activated, bias_gradient, normalised
from darkparse.training.engines.fused.tape import Map, Tape

_LARGEST_WINDOW = 7  # of a convolution, whose lines of taps are unrolled
_MOST_PLANES = 4


class Site(NamedTuple):
    """A layer with its nodes in the training graph, and the names of the maps that it reads."""

    placed: PlacedLayer
    nodes: list[Node]
    sources: list[str]

    @property
    def result(self) -> str:
        return self.nodes[-1].outputs[0]

    @property
    def windows(self) -> tuple[Window, Window]:
        """Of a convolution or a pool."""
        keys = self.nodes[0].attributes
        sizes = self.placed.inputs[0][1:], self.placed.shape[1:], keys["kernel_shape"], keys["strides"], keys["pads"]
        along_y, along_x = map(Window, *sizes)
        return along_y, along_x


Backward = Callable[[Map], None]
"""Given the gradient of a layer's result, it passes gradients on to the layer's live sources and its parameters."""


def has_kernels(site: Site, shared: set[int]) -> bool:
    """`shared` holds the owners of parameters that several layers use."""
    (placed, nodes, sources), layer = site, site.placed.layer
    if getattr(layer, "antialiasing", 0) or getattr(layer, "activation", "linear") not in GRADIENTS:
        return False
    if isinstance(layer, Convolutional):
        is_depthwise = layer.groups == layer.filters == placed.inputs[0].channels
        if (layer.groups > 1 and not is_depthwise) or layer.dilation > 1 or placed.owner in shared:
            return False
        along_y, along_x = site.windows
        if not along_y.stride == along_x.stride <= min(2, layer.size, along_y.length, along_x.length):
            return False
        is_readable = sources != [INPUT_NAME] or (layer.groups == 1 and placed.inputs[0].channels <= _MOST_PLANES)
        return is_readable and layer.margin < layer.size <= _LARGEST_WINDOW
    if INPUT_NAME in sources or len(sources) > MOST_BUFFERS // 2:
        return False
    if isinstance(layer, MaxPool):
        return not layer.maxpool_depth and bool(pool.pool_passes(*site.windows))
    if isinstance(layer, Shortcut):
        return layer.weights_type == "none" and (layer.alpha, layer.beta) == (1, 1) and len(set(placed.inputs)) == 1
    if isinstance(layer, Upsample):
        return [node.op for node in nodes] == ["Resize"]
    return isinstance(layer, Route | Dropout)


def takes_in(site: Site, following: Site) -> bool:
    """Whether a layer's batch norm can do the pool that alone reads it."""
    layer = site.placed.layer
    return (
        isinstance(layer, Convolutional)
        and any(node.op == "BatchNormalization" for node in site.nodes)
        and layer.activation in MONOTONIC
        and isinstance(following.placed.layer, MaxPool)
        and all(window == Window(2 * window.outputs, window.outputs, 2, 2) for window in following.windows)
    )


def convolutional(tape: Tape, site: Site, layer: Convolutional, pooling: int = 1) -> tuple[Map, Backward]:
    (source,), (_, weights, *bias), channels = site.sources, site.nodes[0].inputs, site.placed.inputs[0].channels
    kind: Any = "planes" if source == INPUT_NAME else "depthwise" if layer.groups > 1 else "dense"
    convolution = Convolution(tape, tape.given(weights), kind, channels, layer.filters, *site.windows)
    z = convolution.forward(tape.maps[source], tape.given(bias[0]) if bias else None)
    y, pullback = (
        activated(tape, z, layer.activation) if bias else normalised(tape, z, site.placed, layer.activation, pooling)
    )

    def backward(dy: Map) -> None:
        dz = pullback(dy)
        if weights in tape.training.parameters:
            convolution.weight_gradient(weights, tape.again(tape.maps[source]), dz)
            if bias:
                bias_gradient(tape, bias[0], dz)
        if source in tape.live:
            tape.gradients[source] = convolution.input_gradient(dz, tape.gradients.get(source))

    return y, backward


def _max_pool(tape: Tape, site: Site, layer: MaxPool) -> tuple[Map, Backward]:
    x = y = tape.maps[site.sources[0]]
    for windows in pool.pool_passes(*site.windows):
        y = tape.run(pool.MaxPool(tape.target, y.at(0), *windows), y)

    def backward(dy: Map) -> None:
        kernel = PoolGradient(tape.target, x.at(0), y.at(1), dy.at(2), *site.windows)
        tape.add_gradient(site.sources[0], tape.run(kernel, tape.again(x), y, dy))

    return y, backward


def _route(tape: Tape, site: Site, layer: Route) -> tuple[Map, Backward]:
    (channels, height, width), runs = (
        site.placed.shape,
        [shape.channels // layer.groups for shape in site.placed.inputs],
    )
    parts = [
        tape.sliced(tape.maps[name], run * layer.group_id, run) for name, run in zip(site.sources, runs, strict=True)
    ]

    def backward(dy: Map) -> None:
        for name, run, end in zip(site.sources, runs, accumulate(runs), strict=True):
            if name in tape.live:
                part = tape.sliced(dy, end - run, run)
                if layer.groups > 1:
                    before = [tape.zeros(run * layer.group_id)] if layer.group_id else []
                    part = tape.joined([*before, part], (height, width, tape.maps[name].view.channels))
                tape.add_gradient(name, part)

    return tape.joined(parts, (height, width, channels), cheap=True) if parts[1:] else parts[0], backward


def _shortcut(tape: Tape, site: Site, layer: Shortcut) -> tuple[Map, Backward]:
    total, *others = (tape.maps[name] for name in site.sources)
    for other in others:
        total = tape.combined("add", total, other)
    y, pullback = activated(tape, total, layer.activation)

    def backward(dy: Map) -> None:
        gradient = pullback(dy)
        for name in filter(tape.live.__contains__, site.sources):
            tape.add_gradient(name, gradient)

    return y, backward


def _upsample(tape: Tape, site: Site, layer: Upsample) -> tuple[Map, Backward]:
    (channels, height, width), times = site.placed.shape, layer.stride

    def backward(dy: Map) -> None:
        along_y, along_x = (Window(length, length // times, times, times) for length in (height, width))
        kernel = Depthwise(tape.target, dy.at(0), along_y, along_x, Epilogue())
        ones = kernel.constants(np.ones((channels, 1, times, times), np.float32), np.zeros(channels, np.float32))
        tape.add_gradient(site.sources[0], tape.run(kernel, dy, constants=ones))

    return tape.joined([tape.maps[site.sources[0]]], (height, width, channels), cheap=True), backward


def _dropout(tape: Tape, site: Site, layer: Dropout) -> tuple[Map, Backward]:
    x, mask = (tape.maps[name] for name in site.sources)
    y = tape.combined("multiply", x, mask)
    return y, lambda dy: tape.add_gradient(site.sources[0], tape.combined("multiply", dy, mask))


RULES: dict[type, Callable[..., tuple[Map, Backward]]] = {
    Convolutional: convolutional,
    MaxPool: _max_pool,
    Route: _route,
    Shortcut: _shortcut,
    Upsample: _upsample,
    Dropout: _dropout,
}
