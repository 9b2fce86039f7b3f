"""What a kernel is.

A kernel is a frozen description of one layer, so equal layers share their code. It reads and writes channels-last
tensors, [image][y][x][channel], whose pixels are padded to whole vectors. The padding never affects a channel.

Its work comes in phases, each cut into items that threads take in any order. Generated code checks no bounds.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import F32, I8, I32, Function, Int, Number, NumberType, Pointer, Vector
from darkparse.compiler.target import Target

Floats = NDArray[np.float32]

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the low bits

_OUTPUT, _SHARED, _FIRST_INPUT = range(3)  # in the addresses that a phase is given. Its constants count down from -1


class Task:
    """One item of a phase, as the code that is being written sees it.

    Its buffers start at its own image. Only a phase for the whole batch has more `images` than that one.
    `workspace` is the thread's own. Its first word is 0 when the thread starts on a phase or an image.
    """

    def __init__(self, code: Function) -> None:
        self.code = code
        self._buffers = code.pointer_argument()
        self.workspace = code.pointer_argument()
        self.item, self.images = code.int_argument(), code.int_argument()
        self.image: Number = 0
        self._replaced: dict[int, Pointer] = {}
        self._first_constant, self._constant_step = 0, 1

    def for_image(self, image: Number) -> "Task":
        other = copy(self)
        other.image = image
        return other

    def for_part(
        self, number: int, parts: int, output: Pointer, inputs: Sequence[Pointer], workspace: Pointer
    ) -> "Task":
        """For one of the kernels that make up another, whose constants are theirs in turn."""
        other = copy(self)
        other._replaced = {_OUTPUT: output} | dict(enumerate(inputs, _FIRST_INPUT))
        other._first_constant, other._constant_step, other.workspace = number, parts, workspace
        return other

    def input(self, number: int) -> Pointer:
        return self._buffer(_FIRST_INPUT + number)

    def output(self) -> Pointer:
        return self._buffer(_OUTPUT)

    def shared(self) -> Pointer:
        """Memory that passes from one phase to the next."""
        return self._buffer(_SHARED)

    def constants(self, count: int) -> list[Pointer]:
        return [self._buffer(-1 - self._first_constant - number * self._constant_step) for number in range(count)]

    def _buffer(self, place: int) -> Pointer:
        return self._replaced[place] if place in self._replaced else self._buffers.pointer(place)


class Phase(NamedTuple):
    """There are `items` for each image, or for all images together in a phase that takes the `whole_batch`."""

    items: int
    write: Callable[[Task], None]
    whole_batch: bool = False

    def as_function(self, code: Function) -> None:
        self.write(Task(code))


def zero_point(target: Target) -> int:
    """The byte that stands for zero in an int8 tensor. x86 multiplies unsigned inputs by signed weights."""
    return 128 if target.is_x86 else 0


@dataclass(frozen=True, eq=False)
class QuantizedPointer(Pointer):
    """Into an int8 tensor, whose values are multiples of `scale`. It loads and stores floats, as any other does."""

    scale: float = 1

    def load(self, lanes: int) -> Vector:
        return (super().load(lanes) ^ zero_point(self.code.module.target)).convert(F32) * self.scale

    def store(self, vector: Vector) -> None:
        rounded = (vector * (1 / self.scale)).max(-128).min(127) + (ROUNDER + zero_point(self.code.module.target))
        super().store(rounded.bitcast(I32).convert(I8))


def _typed(start: Pointer, scale: float) -> Pointer:
    return QuantizedPointer(start.code, start.name, I8, scale) if scale else start


class View(NamedTuple):
    """`channels` channels, from `offset` on, of the tensor that is input number `source`.

    A tensor with a `scale` is quantized to int8, and any other is float32.
    """

    source: int
    height: int
    width: int
    channels: int
    pixel_stride: int
    offset: int = 0
    scale: float = 0

    def start(self, task: Task) -> Pointer:
        """The first channel of the task's image."""
        tensor = _typed(task.input(self.source), self.scale)
        return tensor + (task.image * (self.height * self.width * self.pixel_stride) + self.offset)

    def zeros(self, target: Target, count: int) -> NDArray[Any]:
        """What a kernel reads in place of the pixels beyond the tensor's edges."""
        return np.full(count, zero_point(target), np.uint8) if self.scale else np.zeros(count, np.float32)


class Window(NamedTuple):
    """A window along one axis: tap t of output o reads position o * stride + t * dilation - before."""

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
    """With a `scale`, its output is quantized."""

    target: Target
    scale: float = field(default=0, kw_only=True)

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
    def type(self) -> NumberType:
        return I8 if self.scale else F32

    @property
    def pixel_stride(self) -> int:
        return self.target.padded(self.shape[2])

    @property
    def lanes(self) -> int:
        return self.target.lanes_for(self.shape[2])

    @property
    def size(self) -> int:
        """The numbers in one image's output."""
        return self.shape[0] * self.shape[1] * self.pixel_stride

    @property
    def vectors(self) -> int:
        return self.size // self.lanes

    def items(self, units: int) -> int:
        """Into how many items to cut its work, which has `units` parts."""
        return self.target.items(units, self.cycles())

    def output_of(self, task: Task) -> Pointer:
        return _typed(task.output(), self.scale) + task.image * self.size

    def __str__(self) -> str:
        return type(self).__name__.lower()


def share(item: Int, items: int, count: int) -> tuple[Number, Number]:
    """The part of range(count) that falls to one of `items` items."""
    return (0, count) if items == 1 else (item * count // items, (item + 1) * count // items)
