"""What a kernel is.

A kernel is a frozen description of one layer, so equal layers share their code. It reads and writes channels-last
maps, [image][y][x][channel], whose pixels are padded to whole vectors. The padding never affects a channel.

Its work comes in phases, each cut into items that threads take in any order. Generated code checks no bounds.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.kernels.emitter import Function
from darkparse.kernels.machine import Machine
from darkparse.kernels.values import Int, Number, Pointer

Floats = NDArray[np.float32]

OUTPUT, SHARED, CONSTANTS, FIRST_INPUT = range(4)
"""Places in the array of addresses that a phase is given. CONSTANTS is itself such an array."""


class Task:
    """One item of a phase, as the code that is being written sees it.

    `workspace` is the thread's own. Its first word is 0 when the thread starts on a phase.
    """

    def __init__(self, code: Function) -> None:
        self.code = code
        self._buffers = code.pointer_argument()
        self.workspace = code.pointer_argument()
        self.item, self.image, self.images = (code.int_argument() for _ in range(3))

    def for_image(self, image: Int) -> "Task":
        other = copy(self)
        other.image = image
        return other

    def with_buffers(self, output: Pointer, constants: Pointer, inputs: list[Pointer]) -> "Task":
        """For a kernel that is written as a part of another."""
        other = copy(self)
        other._buffers = self.code.local(2 * (FIRST_INPUT + len(inputs)))
        for place, address in ((OUTPUT, output), (CONSTANTS, constants), *enumerate(inputs, FIRST_INPUT)):
            other._buffers.set_word(place, address)
        return other

    def input(self, number: int) -> Pointer:
        return self._buffers.pointer(FIRST_INPUT + number)

    def output(self) -> Pointer:
        return self._buffers.pointer(OUTPUT)

    def shared(self) -> Pointer:
        """Memory that passes from one phase to the next."""
        return self._buffers.pointer(SHARED)

    def constants(self, count: int) -> list[Pointer]:
        return [self._buffers.pointer(CONSTANTS).pointer(number) for number in range(count)]


class Phase(NamedTuple):
    """There are `items` for each image, or for all images together in a phase that takes the `whole_batch`."""

    items: int
    write: Callable[[Task], None]
    whole_batch: bool = False

    def as_function(self, code: Function) -> None:
        self.write(Task(code))


class View(NamedTuple):
    """`channels` channels, from `offset` on, of the map that is input number `source`. A pixel is `pitch` floats."""

    source: int
    height: int
    width: int
    channels: int
    pitch: int
    offset: int = 0

    def start(self, task: Task) -> Pointer:
        """The first channel of the task's image."""
        return task.input(self.source) + (task.image * (self.height * self.width * self.pitch) + self.offset)


class Sweep(NamedTuple):
    """How a window moves along one axis: tap t of output o reads position o * stride + t * dilation - before."""

    length: int
    outputs: int
    size: int = 1
    stride: int = 1
    before: int = 0
    dilation: int = 1

    def position(self, output: Any, tap: Any) -> Any:
        """For numbers, arrays or generated integers."""
        return output * self.stride + tap * self.dilation - self.before


@dataclass(frozen=True)
class Kernel:
    machine: Machine

    @property
    def shape(self) -> tuple[int, int, int]:
        """The output's height, width and channels."""
        raise NotImplementedError

    def phases(self) -> list[Phase]:
        raise NotImplementedError

    def cycles(self) -> float:
        """Roughly how long one image takes on one core."""
        return self.vectors * 3

    def constants(self, *parameters: Floats) -> list[NDArray[Any]]:
        """The arrays that the code reads, from the layer's weights and bias if it has any."""
        return []

    def workspace_floats(self, images: int) -> int:
        return 0

    def shared_floats(self) -> int:
        """For each image."""
        return 0

    @property
    def pitch(self) -> int:
        return self.machine.padded(self.shape[2])

    @property
    def lanes(self) -> int:
        return self.machine.lanes_for(self.shape[2])

    @property
    def vectors(self) -> int:
        """In one image's output."""
        return self.shape[0] * self.shape[1] * self.pitch // self.lanes

    def items(self, units: int) -> int:
        """Into how many items to cut its work, which has `units` parts."""
        return self.machine.items(units, self.cycles())

    def output_of(self, task: Task) -> Pointer:
        return task.output() + task.image * (self.shape[0] * self.shape[1] * self.pitch)

    def __str__(self) -> str:
        return type(self).__name__.lower()


def share(item: Int, items: int, count: int) -> tuple[Number, Number]:
    """The part of range(count) that falls to one of `items` items."""
    return (0, count) if items == 1 else (item * count // items, (item + 1) * count // items)
