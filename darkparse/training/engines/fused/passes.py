"""A training graph's two passes, on kernels as far as they reach. Each run of other layers is left to onnxruntime."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from darkparse.compiler.kernels.kernel import View
from darkparse.compiler.schedule import Buffer
from darkparse.compiler.target import Target
from darkparse.darknet.layers.spatial import Dropout
from darkparse.darknet.weights import Arrays
from darkparse.detection.nms import Floats
from darkparse.graph.body import INPUT_NAME
from darkparse.graph.builder import Port, Value
from darkparse.training.engines.fused.layers import RULES, Backward, Site, has_kernels, takes_in
from darkparse.training.engines.fused.program import Runnable
from darkparse.training.engines.fused.tape import Map, Tape
from darkparse.training.engines.operators import OperatorPasses
from darkparse.training.graph import TrainingGraph


class FusedPasses:
    """The arrays that it returns are its own, and the next pass overwrites them."""

    def __init__(self, training: TrainingGraph, target: Target) -> None:
        self._training, self._tape, self._threads = training, (tape := Tape(training, target)), target.threads
        self._feeds: Arrays = {}
        self._made: Arrays = {}
        self._deltas: Sequence[Floats] = ()
        graph = training.graph
        self._readers = Counter(name for node in graph.nodes for name in node.inputs)
        self._tensors = {node.outputs[0]: node.inputs[0] for node in graph.nodes[-len(graph.outputs) :]}
        """The tensor behind each of the graph's outputs."""
        channels, height, width = training.network.input
        tape.fed[INPUT_NAME] = Buffer(channels * height * width, external=True)
        tape.maps[INPUT_NAME] = Map(tape.fed[INPUT_NAME], View(0, height, width, channels, channels))
        tape.maps |= {name: tape.new_map(shape[2], shape[3], shape[1]) for name, (shape, _) in training.masks.items()}
        tape.schedule.add_host(self._take_masks, [tape.maps[name].buffer for name in training.masks])

        shared = {placed.owner for placed in training.network.layers if placed.owner != placed.index}
        for on_kernels, sites in groupby(self._sites(), partial(has_kernels, shared=shared)):
            (self._add_layers if on_kernels else self._add_operators)(list(sites))
        heads = [self._tensors[head] for head in training.heads]
        tape.schedule.add_host(self._give_heads, [tape.maps[name].buffer for name in heads])
        self._middle = tape.schedule.close()

        self._delta_maps = [tape.new_map(*tape.maps[name].view[1:4]) for name in heads]
        tape.schedule.add_host(self._take_deltas, [delta.buffer for delta in self._delta_maps])
        for name, delta in zip(heads, self._delta_maps, strict=True):
            tape.add_gradient(name, delta)
        for backward in reversed(tape.backward):
            backward()
        self._end = tape.schedule.close()
        self._program = Runnable(tape.schedule, target)

    def forward(self, feeds: Arrays) -> Arrays:
        self._feeds, self._made = feeds, dict(self._tape.results)
        for name, buffer in self._tape.fed.items():
            buffer.array = np.ascontiguousarray(feeds[name], np.float32)
        if self._tape.fed[INPUT_NAME].array.shape != (self._training.images, *self._training.network.input):
            raise ValueError("these images are not of the graph's shape, and kernels check no bounds")
        self._program.run(0, self._middle)
        return {port.name: self._made[port.name] for port in self._training.graph.outputs}

    def backward(self, deltas: Sequence[Floats]) -> Arrays:
        self._deltas = deltas
        self._program.run(self._middle, self._end)
        return {name: self._made[name] for name in self._training.parameters}

    def _take_masks(self) -> None:
        for name in self._training.masks:
            self._tape.maps[name].array()[...] = self._feeds[name]

    def _give_heads(self) -> None:
        self._made |= {head: self._tape.maps[self._tensors[head]].array().copy() for head in self._training.heads}

    def _take_deltas(self) -> None:
        for destination, delta in zip(self._delta_maps, self._deltas, strict=True):
            destination.array()[...] = delta

    def _sites(self) -> Iterator[Site]:
        """A node's name starts with its layer's. A dropout's node follows the layer that it works on."""
        training = self._training
        layers = {placed.name: placed for placed in training.network.layers}
        for name, group in groupby(training.graph.nodes[: -len(self._tensors)], lambda node: node.name.split("/")[0]):
            placed, nodes = layers[name], list(group)
            sources = [training.tensors[source] if source >= 0 else INPUT_NAME for source in placed.sources]
            yield Site(placed, nodes, nodes[0].inputs if isinstance(placed.layer, Dropout) else sources)

    def _add_layers(self, sites: list[Site]) -> None:
        tape = self._tape
        while sites:
            site = sites.pop(0)
            pooled = sites and sites[0].sources == [site.result] and self._readers[site.result] == 1
            pooling = [2] if pooled and takes_in(site, sites[0]) else []
            result = sites.pop(0).result if pooling else site.result
            tape.maps[result], backward = RULES[type(site.placed.layer)](tape, site, site.placed.layer, *pooling)
            if any(
                name in tape.live or name in self._training.parameters for node in site.nodes for name in node.inputs
            ):
                tape.live.add(result)
                tape.backward.append(partial(self._go_back, result, backward))

    def _go_back(self, result: str, backward: Backward) -> None:
        if result in self._tape.gradients:  # a map may be read for its shape alone
            backward(self._tape.gradients[result])

    def _add_operators(self, sites: list[Site]) -> None:
        tape, training = self._tape, self._training
        nodes = [node for site in sites for node in site.nodes]
        read, made = (
            Counter(name for node in nodes for name in node.inputs),
            {n for node in nodes for n in node.outputs},
        )
        fed = [port for port in training.graph.inputs if port.name in read]
        sources = {
            name: tape.maps[name] for name in read if name in tape.maps and name not in {port.name for port in fed}
        }
        results = {
            site.result: tape.new_map(*site.placed.shape[1:], site.placed.shape.channels)
            for site in sites
            if self._readers[site.result] > read[site.result]
        }
        wanted = [name for name in read if name in training.parameters or name in tape.live]
        for node in nodes:
            if node.op != "Shape" and any(name in tape.live or name in training.parameters for name in node.inputs):
                tape.live.add(node.outputs[0])
        ports = [
            Port(name, (training.images, x.view.channels, x.view.height, x.view.width)) for name, x in sources.items()
        ]
        graph = replace(training.graph, nodes=nodes, inputs=[*fed, *ports], outputs=[])
        statistics = [name for name in training.statistics if self._tensors[name] in made]
        for name in statistics:
            graph.output(Value(graph, self._tensors[name]), name)
        for name in results:
            graph.output(Value(graph, name), f"{name}.result")
        heads = [name for name in results if name in tape.live]
        graph = graph.cut(graph.inputs, graph.outputs)
        passes = OperatorPasses(graph, [f"{name}.result" for name in heads], wanted, "cpu", self._threads)

        def forward() -> None:
            feeds = {port.name: self._feeds[port.name] for port in fed}
            outputs = passes.forward(feeds | {name: x.array().copy() for name, x in sources.items()})
            self._made |= {name: outputs[name] for name in statistics}
            for name, y in results.items():
                y.array()[...] = outputs[f"{name}.result"]

        def add_backward() -> None:
            deltas = [tape.gradients.get(name) for name in heads]
            parts = {name: tape.new_map(*x.view[1:4]) for name, x in sources.items() if name in passes.gradients}

            def backward() -> None:
                shapes = (results[name].array().shape for name in heads)
                given = [
                    dy.array() if dy else np.zeros(shape, np.float32) for dy, shape in zip(deltas, shapes, strict=True)
                ]
                for name, gradient in passes.backward(given).items():
                    if name in parts:
                        parts[name].array()[...] = gradient
                    else:  # shared parameters may be used in several runs of layers
                        self._made[name] = self._made[name] + gradient if name in self._made else gradient

            tape.schedule.add_host(backward, [x.buffer for x in (*filter(None, deltas), *parts.values())])
            for name, part in parts.items():
                tape.add_gradient(name, part)

        tape.schedule.add_host(forward, [x.buffer for x in (*sources.values(), *results.values())])
        tape.maps |= results
        if passes.gradients:
            tape.backward.append(add_backward)
