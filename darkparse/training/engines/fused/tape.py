"""Writing a network's kernels down: forward at once, and backward from what each layer leaves to be done."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.kernels import epilogue, memory
from darkparse.compiler.kernels.elementwise import Elementwise, Join
from darkparse.compiler.kernels.kernel import Kernel, View
from darkparse.compiler.schedule import Buffer, Call, Schedule
from darkparse.compiler.target import Target
from darkparse.training.graph import TrainingGraph


class Map(NamedTuple):
    """Channels of a channels-last buffer, of which whole vectors can be read."""

    buffer: Buffer
    view: View

    def at(self, source: int) -> View:
        """As the input of this number."""
        return self.view._replace(source=source)

    def array(self) -> NDArray[np.float32]:
        """As [image, channel, y, x]. Only Python that a schedule runs may use it."""
        _, height, width, channels, pixel_stride, offset, _ = self.view
        whole: NDArray[np.float32] = self.buffer.array.reshape(-1, height, width, pixel_stride)
        return whole[..., offset : offset + channels].transpose(0, 3, 1, 2)


class Tape:
    """Tensors go by their names in the training graph. One is `live` if a parameter's gradient passes through it."""

    def __init__(self, training: TrainingGraph, target: Target) -> None:
        self.training, self.images = training, training.images
        by_image = self.images % target.threads == 0 or self.images >= 4 * target.threads
        self.schedule = Schedule(self.images, by_image)
        self.batch_target, self.target = target, replace(target, threads=1) if by_image else target
        """For kernels that take the whole batch, and for those that take an image."""
        self.maps: dict[str, Map] = {}
        self.gradients: dict[str, Map] = {}
        self.live: set[str] = set()
        self.backward: list[Callable[[], None]] = []
        self.fed: dict[str, Buffer] = {}
        self.results: dict[str, NDArray[np.float32]] = {}
        """The batch statistics and the parameters' gradients."""
        self._cheap: dict[Buffer, Call] = {}

    def new_map(self, height: int, width: int, channels: int) -> Map:
        pixel_stride = self.target.padded(channels)
        return Map(Buffer(height * width * pixel_stride), View(0, height, width, channels, pixel_stride))

    def run(
        self,
        kernel: Kernel,
        *inputs: Map | Buffer,
        constants: Sequence[Buffer | NDArray[Any]] = (),
        cheap: bool = False,
    ) -> Map:
        """A `cheap` map is not kept for the backward pass, but made `again` there."""
        result = self.new_map(*kernel.shape)
        held = [one if isinstance(one, Buffer) else Buffer.holding(one) for one in constants]
        step = Call(kernel, result.buffer, [one.buffer if isinstance(one, Map) else one for one in inputs], held)
        self.schedule.add(step)
        if cheap:
            self._cheap[result.buffer] = step
        return result

    def again(self, x: Map) -> Map:
        return x._replace(buffer=self._again(x.buffer))

    def _again(self, buffer: Buffer) -> Buffer:
        if not (step := self._cheap.get(buffer)):
            return buffer
        return self.run(step.kernel, *map(self._again, step.inputs)).buffer

    def combined(self, operation: str, first: Map, second: Map) -> Map:
        steps = (epilogue.Op(operation, (epilogue.Result(0), second.at(1))),)
        return self.run(Elementwise(self.target, first.at(0), epilogue.Epilogue(steps)), first, second)

    def joined(self, parts: Sequence[Map], shape: tuple[int, int, int], cheap: bool = False) -> Map:
        views = tuple(part.at(number) for number, part in enumerate(parts))
        return self.run(Join(self.target, views, shape), *parts, cheap=cheap)

    def sliced(self, x: Map, first: int, channels: int) -> Map:
        part = x._replace(view=x.view._replace(offset=x.view.offset + first, channels=channels))
        if part.view.offset + self.target.padded(channels) <= part.view.pixel_stride:
            return part
        return self.joined([part], (x.view.height, x.view.width, channels))

    def zeros(self, channels: int) -> Map:
        """A single pixel, which `joined` repeats."""
        return Map(Buffer(channels, False, True, memory.zeros(channels)), View(0, 1, 1, channels, channels))

    def add_gradient(self, name: str, part: Map) -> None:
        self.gradients[name] = self.combined("add", part, self.gradients[name]) if name in self.gradients else part

    def given(self, name: str) -> Buffer:
        """A parameter as it is fed, or a frozen layer's constant."""
        if (constant := self.training.graph.constants.get(name)) is not None:
            return Buffer.holding(np.ascontiguousarray(constant))
        return self.fed.setdefault(name, Buffer(0, False, True))

    def result(self, name: str, shape: Sequence[int]) -> Buffer:
        self.results[name] = memory.allocate(tuple(shape))
        return Buffer.holding(self.results[name])
