"""Kernels in which each output comes from one input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Kernel, Phase, Task, View, share


@dataclass(frozen=True)
class Elementwise(Kernel):
    """An epilogue on its own, where no other kernel could take it in."""

    source: View
    epilogue: Epilogue

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.source.height, self.source.width, self.source.channels

    def cycles(self) -> float:
        return self.vectors * (3 + self.epilogue.cycles)

    def phases(self) -> list[Phase]:
        pixels = self.source.height * self.source.width
        items = self.items(pixels)

        def write(task: Task) -> None:
            code, finish = task.code, self.epilogue.bind(task)
            source, output = self.source.start(task), self.output_of(task)
            with (
                code.loop(*share(task.item, items, pixels)) as pixel,
                code.loop(0, self.pixel_stride, self.lanes) as channel,
            ):
                value = (source + (pixel * self.source.pixel_stride + channel)).load(self.lanes)
                (output + (pixel * self.pixel_stride + channel)).store(finish(value, pixel, channel))

        return [Phase(items, write)]


@dataclass(frozen=True)
class Join(Kernel):
    """Several views copied side by side into one tensor. A smaller view is upsampled, and channels left over are zero.

    It is the one kernel that reads exactly a view's channels. The others read whole vectors, so a view that ends
    within a vector of the end of its pixel comes through here first.
    """

    sources: tuple[View, ...]
    output_shape: tuple[int, int, int]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.output_shape

    def phases(self) -> list[Phase]:
        height, width, _ = self.shape
        items = self.items(height)

        def write(task: Task) -> None:
            code, output, starts = task.code, self.output_of(task), [view.start(task) for view in self.sources]
            with code.loop(*share(task.item, items, height)) as y, code.loop(0, width) as x:
                destination, done = output + (y * width + x) * self.pixel_stride, 0
                for view, start in zip(self.sources, starts, strict=True):
                    pixel = y // (height // view.height) * view.width + x // (width // view.width)
                    places = destination + done, start + pixel * view.pixel_stride
                    if view.scale == self.scale:
                        places = places[0].to(self.type), places[1].to(self.type)
                    memory.copy(code, *places, view.channels)
                    done += view.channels
                memory.clear(code, destination + done, self.pixel_stride - done)

        return [Phase(items, write)]


@dataclass(frozen=True)
class Shuffle(Kernel):
    """Any fixed rearrangement of a tensor's values, one at a time.

    Its parameter holds, for each output in [channel, y, x], the number of an input in that same order.
    """

    source: View
    output_shape: tuple[int, int, int]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.output_shape

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        channel, pixel = np.divmod(parameters[0].transpose(1, 2, 0), self.source.height * self.source.width)
        places = np.pad(
            pixel * self.source.pixel_stride + channel, [(0, 0), (0, 0), (0, self.pixel_stride - self.shape[2])]
        )
        return [memory.placed(places.astype(np.int32))]

    def cycles(self) -> float:
        return self.vectors * self.lanes * 2

    def phases(self) -> list[Phase]:
        pixels = self.shape[0] * self.shape[1]
        items = self.items(pixels)

        def write(task: Task) -> None:
            source, output, (places,) = self.source.start(task), self.output_of(task), task.constants(1)
            first, last = share(task.item, items, pixels)
            with task.code.loop(first * self.pixel_stride, last * self.pixel_stride) as number:
                (output + number).store((source + places.int32(number)).load(1))

        return [Phase(items, write)]


@dataclass(frozen=True)
class Interleave(Kernel):
    """Pixel (y, x) is pixel (y // 2, x // 2) of source number y % 2 * 2 + x % 2.

    It puts together the input gradient of a convolution of stride 2.
    """

    sources: tuple[View, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        first, *_, last = self.sources
        return first.height + last.height, first.width + last.width, first.channels

    def phases(self) -> list[Phase]:
        (height, width, _), rows = self.shape, self.sources[0].height
        items = self.target.items(rows, height * width * self.pixel_stride / self.lanes * 2)

        def write(task: Task) -> None:
            code, output = task.code, self.output_of(task)
            with code.loop(*share(task.item, items, rows)) as y:
                for number, view in enumerate(self.sources):
                    source = view.start(task) + y * (view.width * view.pixel_stride)
                    destination = output + ((y * 2 + number // 2) * width + number % 2) * self.pixel_stride
                    with (
                        code.when(y < view.height),
                        code.loop(0, view.width) as x,
                        code.loop(0, self.pixel_stride, self.lanes) as channel,
                    ):
                        value = (source + (x * view.pixel_stride + channel)).load(self.lanes)
                        (destination + (x * (2 * self.pixel_stride) + channel)).store(value)

        return [Phase(items, write)]
