"""Kernels in the order in which they run, in stages, and where the memory that they work on lies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.kernels.kernel import Kernel, Phase
from darkparse.kernels.machine import LINE, round_up


@dataclass(eq=False)
class Buffer:
    """`floats` for `each` image, or for all. It is given room for as long as it is in use, unless it is `outside`:
    then `array` is set from elsewhere, and may be replaced between runs."""

    floats: int
    each: bool = True
    outside: bool = False
    array: Any = None


class Step(NamedTuple):
    """A kernel with its buffers. A constant may be a buffer, which an earlier step has filled."""

    kernel: Kernel
    output: Buffer
    inputs: Sequence[Buffer]
    constants: Sequence[Buffer | NDArray[Any]] = ()


class Call(NamedTuple):
    step: Step
    shared: Buffer
    number: int
    phase: Phase

    @property
    def buffers(self) -> list[Buffer]:
        constants = (constant for constant in self.step.constants if isinstance(constant, Buffer))
        return [self.step.output, self.shared, *self.step.inputs, *constants]


@dataclass
class Stage:
    """Calls for one image after another if it is `by_image`, and otherwise one call. Or some Python instead."""

    calls: list[Call] = field(default_factory=list)
    by_image: bool = False
    python: Callable[[], None] | None = None
    touched: Sequence[Buffer] = ()


class Place(NamedTuple):
    """In floats, from the start of the memory that all threads share, or of each thread's `own`."""

    start: int
    own: bool


class Schedule:
    """With `by_image`, a thread takes one image through every step up to the next that needs the whole batch.

    A map that is made and used up within such a stage needs room for one image a thread, and stays in the cache.
    """

    def __init__(self, images: int, by_image: bool) -> None:
        self.images, self._by_image = images, by_image
        self.stages: list[Stage] = []
        self._open = Stage(by_image=True)
        self._late: list[Stage] = []

    def add(self, step: Step, when: Literal["now", "early", "late"] = "now") -> None:
        """So as not to cut a stage in two, a step may go `early` if it reads only parameters, or `late` if only other
        late steps read its result."""
        shared = Buffer(step.kernel.shared_floats())
        for number, phase in enumerate(step.kernel.phases()):
            call = Call(step, shared, number, phase)
            if when == "now" and self._by_image and not phase.whole_batch:
                self._open.calls.append(call)
                continue
            if when == "now":
                self.close()
            (self._late if when == "late" else self.stages).append(Stage([call]))

    def add_python(self, function: Callable[[], None], touched: Sequence[Buffer]) -> None:
        self.close()
        self.stages.append(Stage(python=function, touched=touched))

    def close(self) -> int:
        """Ends the stage being filled, and returns how many there are."""
        self.stages += [self._open] * bool(self._open.calls) + self._late
        self._open, self._late = Stage(by_image=True), []
        return len(self.stages)

    def places(self) -> tuple[dict[Buffer, Place], int, int]:
        """Each buffer's place, and the floats that all threads share and that each needs for itself."""
        stages: dict[Buffer, list[int]] = {}
        calls: dict[Buffer, list[int]] = {}
        clock = 0
        for number, stage in enumerate(self.stages):
            for buffers in [call.buffers for call in stage.calls] or [list(stage.touched)]:
                clock += 1
                for buffer in (buffer for buffer in buffers if not buffer.outside):
                    stages.setdefault(buffer, [number, number])[1] = number
                    calls.setdefault(buffer, [clock, clock])[1] = clock
        own = {
            buffer: calls[buffer]
            for buffer, (first, last) in stages.items()
            if buffer.each and first == last and self.stages[first].by_image
        }
        common = {buffer: span for buffer, span in stages.items() if buffer not in own}
        (own_starts, own_floats), (starts, floats) = _fitted(own, 1), _fitted(common, self.images)
        places = {buffer: Place(start, buffer in own) for buffer, start in (own_starts | starts).items()}
        return places, floats, own_floats


def _fitted(spans: dict[Buffer, list[int]], images: int) -> tuple[dict[Buffer, int], int]:
    """The largest first, each in the lowest gap among those that are in use at the same time."""
    sizes = {buffer: round_up(buffer.floats * (images if buffer.each else 1), LINE) + LINE for buffer in spans}
    order = sorted(spans, key=sizes.__getitem__, reverse=True)
    first, last = np.array([spans[buffer] for buffer in order], np.int64).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(order)), np.int64)
    for at, buffer in enumerate(order):
        rivals = np.flatnonzero((first[:at] <= last[at]) & (last[:at] >= first[at]))
        rivals = rivals[starts[rivals].argsort()]
        free = np.maximum.accumulate(np.r_[0, ends[rivals]])
        starts[at] = free[np.r_[starts[rivals] - free[:-1] >= sizes[buffer], True].argmax()]
        ends[at] = starts[at] + sizes[buffer]
    return dict(zip(order, starts.tolist(), strict=True)), int(ends.max(initial=0))
