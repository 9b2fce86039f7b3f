"""A training graph's two passes on generated kernels. Each run of nodes that have none is left to onnxruntime."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from darkparse.compiler.lower import apply_rules
from darkparse.compiler.plan import Slice
from darkparse.compiler.post_ops import pool_before_activation
from darkparse.compiler.schedule import Schedule
from darkparse.compiler.tape import Tape
from darkparse.compiler.target import Target
from darkparse.darknet.weights import Arrays
from darkparse.detection.nms import Floats
from darkparse.graph.body import INPUT_NAME
from darkparse.graph.builder import Graph, Port, Value
from darkparse.graph.gradients import live_tensors
from darkparse.runtime import c_api
from darkparse.runtime.operator import Frame, Segment
from darkparse.runtime.program import FRAME, Memory, Program
from darkparse.runtime.session import static_shapes
from darkparse.training.engines.operators import OperatorPasses
from darkparse.training.graph import TrainingGraph

_DONE = "darkparse/0"
_RESULT = ".result"


class KernelPasses:
    """The arrays that it returns are its own, and the next pass overwrites them.

    Once its code is compiled it empties the graph's constants, so that frozen weights are freed as they are packed.
    """

    def __init__(self, training: TrainingGraph, target: Target) -> None:
        self._training, self._threads, graph = training, target.threads, training.graph
        self._feeds: Arrays = {}
        self._made: Arrays = {}
        self._deltas: Sequence[Floats] = ()
        self._tensors = {node.outputs[0]: node.inputs[0] for node in graph.nodes[-len(graph.outputs) :]}
        """The tensor behind each of the graph's outputs."""
        live = live_tensors(graph, training.parameters)
        graph = pool_before_activation(graph.cut(graph.inputs, [*map(Port, self._tensors.values())]), live)
        shapes = static_shapes(graph, c_api.output_shapes)
        shapes = {name: shape[1:] for name, shape in shapes.items() if shape[:1] == (training.images,)}
        self._tape = tape = Tape(graph, shapes, target, training.images, live, self._fetch)

        apply_rules(tape)
        heads = [self._tensors[head] for head in training.heads]
        self._heads = [tape.whole(name) for name in heads]
        self._add_operators()
        tape.schedule.add_host(self._give_heads, [head.buffer for head in self._heads])
        self._middle = tape.schedule.close()

        self._head_gradients = [tape.empty(*tape.tensor_shape(name)) for name in heads]
        tape.schedule.add_host(self._take_deltas, [gradient.buffer for gradient in self._head_gradients])
        for name, gradient in zip(heads, self._head_gradients, strict=True):
            tape.add_gradient(name, gradient)
        for backward in reversed(tape.backward):
            backward()
        self._end = tape.schedule.close()
        self._program = Runnable(tape.schedule, target)
        for one in (training.graph, tape.old, tape.new):
            one.constants.clear()
        self._program.pack()

    def forward(self, feeds: Arrays) -> Arrays:
        if feeds[INPUT_NAME].shape != (self._training.images, *self._training.network.input):
            raise ValueError("these images are not of the graph's shape, and kernels check no bounds")
        self._feeds, self._made = feeds, dict(self._tape.results)
        for name, buffer in self._tape.fed.items():
            buffer.array = np.ascontiguousarray(feeds[name], np.float32)
        self._program.run(0, self._middle)
        return {name: self._made[tensor] for name, tensor in self._tensors.items()}

    def backward(self, deltas: Sequence[Floats]) -> Arrays:
        self._deltas = deltas
        self._program.run(self._middle, self._end)
        return {name: self._made[name] for name in self._training.parameters}

    def _give_heads(self) -> None:
        for name, head in zip(self._training.heads, self._heads, strict=True):
            self._made[self._tensors[name]] = _array(head).copy()

    def _take_deltas(self) -> None:
        for gradient, delta in zip(self._head_gradients, self._deltas, strict=True):
            _array(gradient)[...] = delta

    def _fetch(self, name: str) -> None:
        """Store a tensor that onnxruntime makes, or one that is fed."""
        tape = self._tape
        if name in tape.makers:
            self._add_operators()
        else:
            tape.stored[name] = [x := tape.empty(*tape.tensor_shape(name))]
            tape.schedule.add_host(lambda: np.copyto(_array(x), self._feeds[name]), [x.buffer], "early")

    def _add_operators(self) -> None:
        """The nodes left so far, as a graph from stored tensors to the feature maps and statistics that others need."""
        tape, (nodes, self._tape.left) = self._tape, (self._tape.left, [])
        needed = [
            name for node in nodes for name in node.outputs if any(one not in nodes for one in tape.readers(name))
        ]
        results = {name: tape.empty(*tape.tensor_shape(name)) for name in needed if len(tape.shapes.get(name, ())) == 3}
        statistics = [name for name in needed if name not in results and None in tape.readers(name)]
        if not (results or statistics):
            return
        stored = [Port(name, (tape.images, *tape.shapes[name])) for name in tape.stored if name in tape.makers]
        graph = tape.old.cut([*tape.old.inputs, *stored], [*map(Port, (*results, *statistics))])
        read = {name for node in graph.nodes for name in node.inputs}
        graph = replace(graph, inputs=[port for port in graph.inputs if port.name in read], outputs=[])
        for name in (*results, *statistics):
            graph.output(Value(graph, name), name + _RESULT)
        sources = {port.name: tape.whole(port.name) for port in stored if port.name in read}
        heads = [name for name in results if name in tape.live]
        wanted = [port.name for port in graph.inputs if port.name in tape.live]
        passes = OperatorPasses(graph, [name + _RESULT for name in heads], wanted, "cpu", self._threads)

        def forward() -> None:
            feeds = {name: array for name, array in self._feeds.items() if name in read}
            outputs = passes.forward(feeds | {name: _array(x).copy() for name, x in sources.items()})
            self._made |= {name: outputs[name + _RESULT] for name in statistics}
            for name, y in results.items():
                _array(y)[...] = outputs[name + _RESULT]

        def add_backward() -> None:
            deltas = {name: tape.gradients[name] for name in heads if name in tape.gradients}
            parts = {name: tape.empty(*tape.tensor_shape(name)) for name in sources if name in passes.gradients}

            def backward() -> None:
                given = [_array(deltas[n]) if n in deltas else np.zeros_like(_array(results[n])) for n in heads]
                for name, gradient in passes.backward(given).items():
                    if name in parts:
                        _array(parts[name])[...] = gradient
                    else:  # shared parameters may be used in several runs of nodes
                        self._made[name] = self._made[name] + gradient if name in self._made else gradient

            tape.schedule.add_host(backward, [x.buffer for x in (*deltas.values(), *parts.values())])
            for name, part in parts.items():
                tape.add_gradient(name, part)

        tape.schedule.add_host(forward, [x.buffer for x in (*sources.values(), *results.values())])
        tape.stored |= {name: [y] for name, y in results.items()}
        if passes.gradients:
            tape.backward.append(add_backward)


def _array(x: Slice) -> Floats:
    """As [image, channel, y, x]. Only a host that touches its buffer may use it."""
    pixels: Floats = x.buffer.array.reshape(-1, x.view.height, x.view.width, x.view.pixel_stride)
    return pixels[..., x.view.offset : x.view.offset + x.view.channels].transpose(0, 3, 1, 2)


class Runnable:
    """A schedule whose hosts are Python functions. Making one fails as `compiled` does, and `pack` must follow."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        self._stages, self._program, self._threads = schedule.stages, Program(schedule, target), target.threads

    def pack(self) -> None:
        """It also sets the `array` of each buffer that a host touches."""
        program, everything = self._program, Segment(range(len(self._stages)))
        program.pack()
        self._memory = Memory(program, program.schedule.images or 1, self._threads)
        self._session = program.session(Graph(outputs=[Port(_DONE)]), [everything], self._threads)
        for buffer in (buffer for stage in self._stages for buffer in stage.touched if not buffer.external):
            buffer.array = self._memory.array(buffer)

    def run(self, first: int, end: int) -> None:
        """The stages in this range."""
        self._memory.bind()
        frame = self._memory.frame
        for host, group in groupby(range(first, end), lambda number: self._stages[number].host):
            if host:
                host()
            else:
                numbers = list(group)
                frame[[Frame.FIRST_STAGE, Frame.END_OF_STAGES]] = numbers[0], numbers[-1] + 1
                self._session.run({FRAME.encode(): frame.view(np.float32)}, {_DONE.encode(): np.empty(0, np.float32)})
