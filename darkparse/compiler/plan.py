"""A graph while its nodes are being turned into kernel calls, and what comes of that."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.kernels.elementwise import Elementwise, Join
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Kernel, View
from darkparse.compiler.schedule import MOST_BUFFERS, Buffer, Call, Schedule
from darkparse.compiler.target import Target
from darkparse.graph.builder import Graph, Node, Port, Value
from darkparse.graph.editing import Edit

Shapes = dict[str, tuple[int, ...]]
"""Of one image's part of each tensor that has a row for every image."""

_MOST_SLICES = 6  # each adds to the code of the kernel that reads them
_MOST_JOINED = MOST_BUFFERS // 2
_MOST_NUMBERS = 2**31 - 1  # in one image's tensor, since kernels keep tables of int32


class Declined(Exception):
    """Why a node stays with onnxruntime."""


class Slice(NamedTuple):
    """Channels of a channels-last buffer. A Concat or Slice of channels is a list of these, and costs nothing."""

    buffer: Buffer
    view: View

    def at(self, source: int) -> View:
        """As the input of this number."""
        return self.view._replace(source=source)

    def channels(self, first: int, count: int) -> "Slice":
        return Slice(self.buffer, self.view._replace(offset=self.view.offset + first, channels=count))


class Output(NamedTuple):
    """A tensor of the plan's graph. With a `view`, it is a kernel's buffer, and otherwise of this `shape` an image."""

    tensor: str
    shape: tuple[int, ...]
    view: View | None = None


@dataclass
class Plan:
    """The schedule's hosts are the nodes that onnxruntime runs, and `reasons` say why they have no kernel.

    `graph` has the inputs, outputs and constants that go with those nodes.
    """

    target: Target
    schedule: Schedule
    graph: Graph
    outputs: list[Output]
    reasons: dict[str, str]

    @property
    def kernels(self) -> list[Kernel]:
        """Each once."""
        return list(dict.fromkeys(call.kernel for call in self.schedule.calls))


@dataclass
class Inputs:
    """The buffers that one kernel reads, numbered as they are first asked for."""

    buffers: list[Buffer] = field(default_factory=list)

    def view(self, part: Slice) -> View:
        if part.buffer not in self.buffers:
            self.buffers.append(part.buffer)
        return part.at(self.buffers.index(part.buffer))


class Planner(Edit):
    """Each tensor of the old graph is `stored` channels-last, or `present` under its own name, or both.

    It is `live` if a parameter's gradient passes through it, which is only so in training: see `Tape`.
    """

    def __init__(self, old: Graph, shapes: Shapes, target: Target, precision: str = "fp32") -> None:
        super().__init__(old)
        self.shapes, self.target, self.precision, image = shapes, target, precision, old.inputs[0]
        self.stored: dict[str, list[Slice]] = {}
        self.present = {port.name for port in old.inputs}
        self.live: set[str] = set()
        self.makers = {name: node for node in old.nodes for name in node.outputs}
        self._calls: dict[str, Call] = {}
        self._reasons: dict[str, str] = {}
        self.new.inputs = [Port(image.name, ("images", *(image.shape or ())[1:]))]

    def tensor_shape(self, name: str) -> tuple[int, int, int]:
        """Height, width and channels."""
        match self.shapes.get(name):
            case (channels, height, width) if height * width * self.target.padded(channels) <= _MOST_NUMBERS:
                return height, width, channels
        raise Declined("it does not work on feature maps of a known size")

    def constant(self, node: Node, number: int) -> NDArray[Any] | None:
        """A node's input, or None if that is left out."""
        if number >= len(node.inputs) or not node.inputs[number]:
            return None
        if node.inputs[number] not in self.old.constants:
            raise Declined("its parameters are not constants")
        return self.old.constants[node.inputs[number]]

    def is_done(self, node: Node) -> bool:
        return id(node) in self._absorbed or node.outputs[0] in self.present

    def is_worth_a_kernel(self, node: Node) -> bool:
        """Only a convolution repays a change of layout."""
        return node.op == "Conv" or any(name in self.stored for name in node.inputs)

    def record(self, output: str, backward: Callable[[Any, Slice], None]) -> None:
        """A rule's backward pass, which training calls with the tape and the gradient of `output`."""

    def add(self, kernel: Kernel, inputs: Inputs, name: str, *parameters: NDArray[Any]) -> Slice:
        """`name` is for reports. A node stands for the call until the end, so that an unused one drops out."""
        with self.new.scope(name):
            tensor = self.new.op("Call", *(self.value(buffer.name) for buffer in inputs.buffers)).name
        output = Buffer(kernel.size, type=kernel.type, name=tensor)
        self._calls[tensor] = Call(kernel, output, inputs.buffers, parameters=parameters, name=name)
        return Slice(output, View(0, *kernel.shape, kernel.pixel_stride, scale=kernel.scale))

    def leave(self, node: Node, reason: str) -> None:
        """Let onnxruntime run the node."""
        for name in node.inputs:
            self._restore(name)
        self.keep(replace(node, name=node.outputs[0]))
        self.present.update(node.outputs)
        self._reasons[node.outputs[0]] = reason

    def slices(self, name: str) -> list[Slice]:
        if name not in self.stored:
            height, width, channels = self.tensor_shape(name)
            with self.new.scope(name):
                tensor = self._checked(name).transpose(0, 2, 3, 1).name
            buffer = Buffer(height * width * channels, external=True, name=tensor)
            self.stored[name] = [Slice(buffer, View(0, height, width, channels, channels))]
        if len(self.stored[name]) > _MOST_SLICES:
            self.stored[name] = [self.joined(self.stored[name], name)]
        return self.stored[name]

    def planes(self, name: str) -> Buffer | None:
        """One of onnxruntime's tensors as it is, channels first."""
        if name in self.stored:
            return None
        return Buffer(int(np.prod(self.shapes[name])), external=True, name=self._checked(name).name)

    def whole(self, name: str) -> Slice:
        """The tensor in one piece, of which whole vectors can be read."""
        self.stored[name] = [self.in_one(self.slices(name), name)]
        return self.stored[name][0]

    def in_one(self, parts: list[Slice], name: str) -> Slice:
        return self.in_vectors(parts[0], name) if len(parts) == 1 else self.joined(parts, name)

    def in_vectors(self, part: Slice, name: str) -> Slice:
        fits = part.view.offset + self.target.padded(part.view.channels) <= part.view.pixel_stride
        return part if fits else self.joined([part], name)

    def joined(self, parts: list[Slice], name: str, shape: tuple[int, int, int] | None = None) -> Slice:
        """It stays quantized if all the parts have one scale."""
        inputs, first = Inputs(), parts[0].view
        while len(parts) > _MOST_JOINED:
            parts = [self.joined(parts[:_MOST_JOINED], name), *parts[_MOST_JOINED:]]
        shape = shape or (first.height, first.width, sum(part.view.channels for part in parts))
        scale = first.scale * all(part.view.scale == first.scale for part in parts)
        return self.add(Join(self.target, tuple(map(inputs.view, parts)), shape, scale=scale), inputs, name)

    def with_scale(self, part: Slice, scale: float, name: str) -> Slice:
        """Quantized with this scale, or with 0 as floats."""
        if part.view.scale == scale:
            return part
        source = (inputs := Inputs()).view(self.in_vectors(part, name))
        return self.add(Elementwise(self.target, source, Epilogue(), scale=scale), inputs, name)

    def _checked(self, name: str) -> Value:
        """One of onnxruntime's own tensors, which fails to be made unless it has the size that kernels will trust."""
        if name == self.old.inputs[0].name:
            return self.value(name)
        return self.value(name).op("Reshape", self.new.op("Concat", self._images, self.shapes[name], axis=0))

    @cached_property
    def _images(self) -> Value:
        return self.value(self.old.inputs[0].name).op("Shape")[:1]

    def _restore(self, name: str) -> None:
        if name in self.stored and name not in self.present:
            buffer, view = self._handed_over(name)
            with self.new.scope(name):
                pixels = self.value(buffer.name).reshape(0, view.height, view.width, view.pixel_stride)
                pixels[:, :, :, view.offset : view.offset + view.channels].transpose(0, 3, 1, 2)
            self.name_last(name)
            self.present.add(name)

    def _handed_over(self, name: str) -> Slice:
        """In one buffer of floats, which onnxruntime will hold."""
        part = self.with_scale(self.stored[name][0] if len(self.stored[name]) == 1 else self.whole(name), 0, name)
        part.buffer.external = True
        return part

    def outputs(self, channels_first: bool) -> list[Output]:
        outputs = []
        for port in self.old.outputs:
            if channels_first:
                self._restore(port.name)
            if port.name in self.stored and port.name not in self.present:  # the caller gets a transposed view of it
                buffer, view = self._handed_over(port.name)
                is_ours = buffer.name in self._calls
                shape = (buffer.size,) if is_ours else (view.height, view.width, view.pixel_stride)
                outputs.append(Output(buffer.name, shape, view))
            else:
                sizes = self.shapes.get(port.name) or (port.shape or ())[1:]
                if port.dtype is not np.float32 or not sizes or not all(isinstance(size, int) for size in sizes):
                    raise Declined(f"the output {port.name} has no known shape")
                outputs.append(Output(port.name, tuple(map(int, sizes))))
        return outputs

    def steps(self, outputs: list[Output]) -> tuple[Graph, list[Call | Node], dict[str, str]]:
        """The graph without its nodes, the calls and nodes that these outputs need, and the nodes' reasons."""
        self.new.outputs = [Port(tensor) for tensor in dict.fromkeys(output.tensor for output in outputs)]
        graph = self.finish()
        steps = [self._calls.get(node.outputs[0], node) for node in graph.nodes]
        graph.nodes = []
        return graph, steps, self._reasons
