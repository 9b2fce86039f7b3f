"""A graph while its nodes are being turned into kernels, and what comes of that."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Graph, Node, Port, Value
from darkparse.graph.dequantise import dequantised
from darkparse.graph.editing import Edit
from darkparse.kernels.join import Join
from darkparse.kernels.kernel import Kernel, View
from darkparse.kernels.machine import Machine
from darkparse.runtime.fused import operator
from darkparse.runtime.fused.c_api import output_shapes
from darkparse.runtime.fused.rounded import rounded_convolutions
from darkparse.runtime.shapes import static_shapes

_TRIAL_BATCH = 2  # tells tensors that have a row for each image from those that have one for all
_MOST_PARTS = 6  # each adds to the code of the kernel that reads them
_MOST_FLOATS = 2**31 - 1  # in one image's map, since kernels keep tables of int32


class Declined(Exception):
    """Why a node stays with onnxruntime."""


class Part(NamedTuple):
    """Channels of a stored, channels-last tensor. Joins and slices of channels are lists of these, and cost nothing."""

    tensor: str
    view: View


@dataclass
class FusedLayer:
    node: Node
    kernel: Kernel
    parameters: list[NDArray[Any]]


class Output(NamedTuple):
    """`shape` is for one image. With `channels`, the tensor is channels-last and those are the ones that count."""

    tensor: str
    shape: tuple[int, ...]
    channels: slice | None = None


@dataclass
class Plan:
    """`graph` is to be fed the images, then the workspace. `reasons` say why its other nodes are not fused."""

    graph: Graph
    layers: list[FusedLayer]
    outputs: list[Output]
    reasons: dict[str, str]

    @property
    def kernels(self) -> list[Kernel]:
        """Each once."""
        return list(dict.fromkeys(layer.kernel for layer in self.layers))


@dataclass
class Inputs:
    """The tensors that one kernel reads, numbered as they are first asked for."""

    tensors: list[str] = field(default_factory=list)

    def view(self, part: Part) -> View:
        if part.tensor not in self.tensors:
            self.tensors.append(part.tensor)
        return part.view._replace(source=self.tensors.index(part.tensor))


class Planner(Edit):
    """Each tensor of the old graph is `stored` channels-last, or exists under its own name, or both.

    An int8 graph is taken as a float one with rounded weights. Only integer kernels round their input.
    """

    def __init__(self, old: Graph, machine: Machine) -> None:
        self.rounded = rounded_convolutions(old)
        super().__init__(old := dequantised(old))
        self.machine, (image,) = machine, old.inputs
        batch = replace(image, shape=(_TRIAL_BATCH, *(image.shape or ())[1:]))
        shapes = static_shapes(replace(old, inputs=[batch]), output_shapes)
        self.shapes = {name: shape[1:] for name, shape in shapes.items() if shape[:1] == (_TRIAL_BATCH,)}
        self.stored: dict[str, list[Part]] = {}
        self.present = {image.name}
        self._layers: list[FusedLayer] = []
        self._reasons: dict[str, str] = {}
        self._workspace = self.new.constant(np.empty(0), "workspace").name  # for the name only
        del self.new.constants[self._workspace]
        self.new.inputs = [Port(image.name, ("images", *(image.shape or ())[1:])), Port(self._workspace)]

    def map_shape(self, name: str) -> tuple[int, int, int]:
        """Height, width and channels."""
        match self.shapes.get(name):
            case (channels, height, width) if height * width * self.machine.padded(channels) <= _MOST_FLOATS:
                return height, width, channels
        raise Declined("it does not work on maps of a known size")

    def constant(self, node: Node, number: int) -> NDArray[Any] | None:
        """A node's input, or None if that is left out."""
        if number >= len(node.inputs) or not node.inputs[number]:
            return None
        if node.inputs[number] not in self.old.constants:
            raise Declined("its parameters are not constants")
        return self.old.constants[node.inputs[number]]

    def is_done(self, node: Node) -> bool:
        return id(node) in self._absorbed or node.outputs[0] in self.present

    def add(self, kernel: Kernel, inputs: Inputs, name: str, *parameters: NDArray[Any]) -> Part:
        """`name` is for reports."""
        with self.new.scope(name):
            sources = (self.value(tensor) for tensor in (self._workspace, *inputs.tensors))
            (output,) = self.new.multi_op(operator.NAME, 1, *sources, domain=operator.DOMAIN)
        self._layers.append(FusedLayer(self.new.nodes[-1], kernel, list(parameters)))
        return Part(output.name, View(0, *kernel.shape, kernel.pitch))

    def leave(self, node: Node, reason: str) -> None:
        """Let onnxruntime run the node."""
        for name in node.inputs:
            self._restore(name)
        self.keep(replace(node, name=node.outputs[0]))
        self.present.update(node.outputs)
        self._reasons[node.outputs[0]] = reason

    def parts(self, name: str) -> list[Part]:
        if name not in self.stored:
            height, width, channels = self.map_shape(name)
            with self.new.scope(name):
                tensor = self.checked(name).transpose(0, 2, 3, 1).name
            self.stored[name] = [Part(tensor, View(0, height, width, channels, channels))]
        if len(self.stored[name]) > _MOST_PARTS:
            self.stored[name] = [self.joined(self.stored[name], name)]
        return self.stored[name]

    def whole(self, name: str) -> Part:
        """The tensor in one piece, of which whole vectors can be read."""
        parts = self.parts(name)
        self.stored[name] = [self.in_vectors(parts[0], name) if len(parts) == 1 else self.joined(parts, name)]
        return self.stored[name][0]

    def in_vectors(self, part: Part, name: str) -> Part:
        fits = part.view.offset + self.machine.padded(part.view.channels) <= part.view.pitch
        return part if fits else self.joined([part], name)

    def joined(self, parts: list[Part], name: str, shape: tuple[int, int, int] | None = None) -> Part:
        inputs, (_, height, width, *_) = Inputs(), parts[0].view
        while len(parts) > operator.MOST_INPUTS:
            parts = [self.joined(parts[: operator.MOST_INPUTS], name), *parts[operator.MOST_INPUTS :]]
        shape = shape or (height, width, sum(part.view.channels for part in parts))
        return self.add(Join(self.machine, tuple(map(inputs.view, parts)), shape), inputs, name)

    def checked(self, name: str) -> Value:
        """One of onnxruntime's own tensors, which fails to be made unless it has the size that kernels will trust."""
        if name == self.old.inputs[0].name:
            return self.value(name)
        return self.value(name).op("Reshape", self.new.op("Concat", self._images, self.shapes[name], axis=0))

    @cached_property
    def _images(self) -> Value:
        return self.value(self.old.inputs[0].name).op("Shape")[:1]

    def _restore(self, name: str) -> None:
        if name in self.stored and name not in self.present:
            tensor, view = self._one_part(name)
            with self.new.scope(name):
                self.value(tensor)[:, :, :, view.offset : view.offset + view.channels].transpose(0, 3, 1, 2)
            self.name_last(name)
            self.present.add(name)

    def _one_part(self, name: str) -> Part:
        return self.stored[name][0] if len(self.stored[name]) == 1 else self.whole(name)

    def plan(self) -> Plan:
        outputs = []
        for port in self.old.outputs:
            if port.name in self.stored and port.name not in self.present:  # the caller gets a transposed view of it
                tensor, view = self._one_part(port.name)
                channels = slice(view.offset, view.offset + view.channels)
                outputs.append(Output(tensor, (view.height, view.width, view.pitch), channels))
            else:
                shape = self.shapes.get(port.name) or (port.shape or ())[1:]
                if port.dtype is not np.float32 or not shape or not all(isinstance(size, int) for size in shape):
                    raise Declined(f"the output {port.name} has no known shape")
                outputs.append(Output(port.name, tuple(map(int, shape))))
        self.new.outputs = [Port(tensor) for tensor in dict.fromkeys(output.tensor for output in outputs)]
        graph = self.finish()
        needed = set(map(id, graph.nodes))
        return Plan(graph, [layer for layer in self._layers if id(layer.node) in needed], outputs, self._reasons)
