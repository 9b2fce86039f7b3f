"""A network's graph from its input to its raw heads: what darkparse runs, and what every layout is built around."""

from __future__ import annotations

from dataclasses import dataclass, replace

from darkparse.darknet.layers.merging import Shortcut
from darkparse.darknet.network import Network
from darkparse.darknet.sizes import Size
from darkparse.darknet.weights import Weights
from darkparse.detection.geometry import Resize
from darkparse.errors import ModelError
from darkparse.graph.builder import Graph, Port
from darkparse.graph.lowering import holds_size, lower
from darkparse.graph.parameters import FoldedParameters

INPUT_NAME = "images"


@dataclass(frozen=True)
class Body:
    """`graph` has one float32 input, and an output for each of `network.outputs`."""

    network: Network
    graph: Graph
    names: tuple[str, ...]
    resize: Resize
    precision: str = "fp32"

    def resized(self, size: Size | None) -> Body:
        """The same nodes and weights for another input size."""
        network = self.network.resized(size)
        if network is self.network:
            return self
        for old, new in zip(self.network.layers, network.layers, strict=True):
            steps = [[shape.width // placed.shape.width for shape in placed.inputs] for placed in (old, new)]
            if holds_size(old) or holds_size(new) or (isinstance(old.layer, Shortcut) and steps[0] != steps[1]):
                raise ModelError(
                    f"{old} of {network.source} is built for {self.network.input.width}x{self.network.input.height}. "
                    "Load or convert the cfg and weights at the size that you want."
                )
        outputs = [port.name for port in self.graph.outputs]
        return replace(self, network=network, graph=between(self.graph, network, self.graph.inputs[0].name, outputs))


def build_graph(network: Network, weights: Weights, layers: list[int] | None = None) -> Graph:
    """The inference graph as far as the heads, or as far as the layers with these numbers."""
    graph = Graph()
    values = lower(network, graph.input(INPUT_NAME, (1, *network.input)), FoldedParameters(graph, weights))
    wanted = network.outputs if layers is None else [network.layers[index] for index in layers]
    for placed in wanted:
        graph.output(values[placed.index], placed.name, (1, *placed.shape))
    return graph.cut(graph.inputs, graph.outputs)


def between(graph: Graph, network: Network, image: str, heads: list[str]) -> Graph:
    """The part of a graph from the tensor `image` to the tensors `heads`, with the network's shapes."""
    outputs = [Port(name, (1, *placed.shape)) for name, placed in zip(heads, network.outputs, strict=True)]
    return graph.cut([Port(image, (1, *network.input))], outputs)
