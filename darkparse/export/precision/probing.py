"""Measuring what a graph's inner tensors hold on real images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Graph, Port, Value
from darkparse.runtime.devices import available_threads
from darkparse.runtime.session import Session

Array = NDArray[np.float32]


def editable(graph: Graph) -> Graph:
    return replace(graph, nodes=list(graph.nodes), constants=dict(graph.constants), outputs=list(graph.outputs))


def observe(graph: Graph, values: Sequence[Value], images: Sequence[Array]) -> list[Array]:
    """Each value on every image, stacked along a new first axis."""
    graph = _by_depth(graph.cut(graph.inputs, [Port(value.name) for value in values]))
    session = Session(graph, "cpu", available_threads(), in_order=True)
    results = [session.run({graph.inputs[0].name: image[None]}) for image in images]
    return [np.stack(parts) for parts in zip(*results, strict=True)]


def peaks(graph: Graph, images: Sequence[Array]) -> dict[str, Array]:
    """The largest magnitude in each float tensor, one for each image."""
    probed = editable(graph)
    names = [graph.inputs[0].name, *(node.outputs[0] for node in graph.nodes if node.op != "Shape")]
    largest = [Value(probed, name).op("Abs").op("ReduceMax", keepdims=0) for name in names]
    return dict(zip(names, observe(probed, largest, images), strict=True))


def _by_depth(graph: Graph) -> Graph:
    """Each tensor is then measured while it is in the cache, and freed, instead of all being kept to the end."""
    depths: dict[str, int] = {}
    for node in graph.nodes:
        depths |= dict.fromkeys(node.outputs, 1 + max((depths.get(name, 0) for name in node.inputs), default=0))
    return replace(graph, nodes=sorted(graph.nodes, key=lambda node: depths[node.outputs[0]]))
