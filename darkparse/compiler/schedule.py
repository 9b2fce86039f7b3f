"""Kernel calls in the order in which they run, and where their buffers lie.

A schedule holds no address. Its `tables` name each buffer by a slot and an offset, and each function by a number, so
the same tables serve this process and a library for another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import F32, NumberType
from darkparse.compiler.kernels.kernel import Kernel, Phase
from darkparse.compiler.target import LINE, round_up

StageRow = IntEnum("StageRow", "JOBS WHOLE_BATCH FIRST_CALL END_OF_CALLS", start=0)
CallRow = IntEnum("CallRow", "FUNCTION ITEMS_PER_JOB FIRST_BUFFER CONSTANTS BUFFERS", start=0)
BufferRow = IntEnum("BufferRow", "SLOT OFFSET BATCH_OFFSET IMAGE_BYTES THREAD_BYTES", start=0)
"""The columns of three tables. A buffer lies at its slot's address, plus OFFSET, plus the other three columns times
the size of the batch, the number of the image and the number of the thread."""

SHARED_SLOT, PRIVATE_SLOT, FIRST_EXTERNAL_SLOT = range(3)
MOST_BUFFERS = 64  # of one call

_LINE_BYTES = 4 * LINE


@dataclass(eq=False)
class Buffer:
    """`size` numbers for each image, or for the whole batch. It has memory for as long as it is in use.

    An `external` one has a slot of its own instead, for its `array` or for the ONNX tensor of its `name`.
    """

    size: int
    per_image: bool = True
    external: bool = False
    array: Any = None
    type: NumberType = F32
    name: str = ""

    @staticmethod
    def holding(array: NDArray[Any]) -> "Buffer":
        return Buffer(0, per_image=False, external=True, array=array)

    @property
    def bytes(self) -> int:
        return self.size * self.type.bytes


@dataclass(eq=False)
class Call:
    """A kernel with its buffers. Its `constants` are filled by earlier calls, or packed from its `parameters`."""

    kernel: Kernel
    output: Buffer
    inputs: Sequence[Buffer]
    constants: Sequence[Buffer] = ()
    parameters: Sequence[NDArray[Any]] | None = None
    name: str = ""

    def __post_init__(self) -> None:
        self.shared = Buffer(self.kernel.shared_floats())

    @property
    def buffers(self) -> list[Buffer]:
        """In the order that `Task` expects."""
        return [*reversed(self.constants), self.output, self.shared, *self.inputs]

    def pack(self) -> None:
        """It lets go of the parameters, so that they can be freed."""
        if self.parameters is not None:
            parameters, self.parameters = self.parameters, None
            self.constants = [Buffer.holding(array) for array in self.kernel.constants(*parameters)]


class Step(NamedTuple):
    """One of a call's phases."""

    call: Call
    number: int
    phase: Phase


@dataclass
class Stage:
    """Work that all threads finish before any goes on: one step, or `by_image` several for one image after another.

    A stage with a `host` has no steps. It stands for something else that runs there, and uses the `touched` buffers.
    """

    steps: list[Step] = field(default_factory=list)
    by_image: bool = False
    host: Any = None
    touched: Sequence[Buffer] = ()


class MemoryPlan(NamedTuple):
    """Offsets in bytes, into the memory that all threads share or, for a `private` buffer, into each thread's own."""

    offsets: dict[Buffer, int]
    private: set[Buffer]
    shared_bytes: int
    private_bytes: int


class Tables(NamedTuple):
    """`externals` are in the order of their slots."""

    stages: list[list[int]]
    calls: list[list[int]]
    buffers: list[list[int]]
    externals: list[Buffer]
    layout: MemoryPlan


class Schedule:
    """For a batch of any size, or of exactly `images`. Only then may a buffer that it places be for the whole batch.

    With `by_image`, a thread takes one image through every step up to the next that needs the whole batch. A tensor
    that is made and used up within such a stage needs room for one image a thread, and stays in the cache.
    """

    def __init__(self, images: int | None = None, by_image: bool = False) -> None:
        self.images, self._by_image = images, by_image
        self.stages: list[Stage] = []
        self._open = Stage(by_image=True)
        self._late: list[Stage] = []

    def add(self, call: Call, when: Literal["now", "early", "late"] = "now") -> None:
        """So as not to cut a stage in two, a call may go `early` if it reads only parameters, or `late` if only other
        late calls read its result."""
        for number, phase in enumerate(call.kernel.phases()):
            step = Step(call, number, phase)
            if when == "now" and self._by_image and not phase.whole_batch:
                self._open.steps.append(step)
                continue
            if when == "now":
                self.close()
            (self._late if when == "late" else self.stages).append(Stage([step]))

    def add_host(self, host: object, touched: Sequence[Buffer] = (), when: Literal["now", "early"] = "now") -> None:
        if when == "now":
            self.close()
        self.stages.append(Stage(host=host, touched=touched))

    def close(self) -> int:
        """Ends the stage being filled, and returns how many there are."""
        self.stages += [self._open] * bool(self._open.steps) + self._late
        self._open, self._late = Stage(by_image=True), []
        return len(self.stages)

    @property
    def calls(self) -> list[Call]:
        return [step.call for stage in self.stages for step in stage.steps if not step.number]

    @property
    def functions(self) -> dict[tuple[Kernel, int], Phase]:
        """Each distinct phase, in the order by which the tables number them."""
        return {(step.call.kernel, step.number): step.phase for stage in self.stages for step in stage.steps}

    def workspace_bytes(self, images: int) -> int:
        """What each thread needs for the kernels' own use. All calls share it, so it stays in the thread's cache."""
        return 4 * round_up(max([1, *(call.kernel.workspace_floats(images) for call in self.calls)]), LINE)

    def tables(self) -> Tables:
        """Every call must be packed by now."""
        layout, functions = self.layout(), {key: number for number, key in enumerate(self.functions)}
        slots: dict[Buffer, int] = {}

        def row_of(buffer: Buffer) -> list[int]:
            stride = buffer.bytes * buffer.per_image
            if buffer.external:
                return [slots.setdefault(buffer, FIRST_EXTERNAL_SLOT + len(slots)), 0, 0, stride, 0]
            offset = layout.offsets.get(buffer, 0)
            if buffer in layout.private:
                return [PRIVATE_SLOT, offset, 0, 0, layout.private_bytes]
            return [SHARED_SLOT, offset, 0, stride, 0] if self.images else [SHARED_SLOT, 0, offset, stride, 0]

        stages: list[list[int]] = []
        calls: list[list[int]] = []
        buffers: list[list[int]] = []
        for stage in self.stages:
            first, jobs, whole_batch = len(calls), 1, False
            for call, number, phase in stage.steps:
                if not stage.by_image:
                    jobs, whole_batch = phase.items, phase.whole_batch
                rows = list(map(row_of, call.buffers))
                assert len(rows) <= MOST_BUFFERS
                function = functions[call.kernel, number]
                calls.append([function, phase.items // jobs, len(buffers), len(call.constants), len(rows)])
                buffers += rows
            stages.append([jobs, whole_batch, first, len(calls)])
        return Tables(stages, calls, buffers, list(slots), layout)

    def layout(self) -> MemoryPlan:
        """Without a fixed batch, the shared memory's offsets and size are for each image."""
        by_stage: dict[Buffer, list[int]] = {}
        by_step: dict[Buffer, list[int]] = {}
        clock = 0
        for number, stage in enumerate(self.stages):
            for buffers in [step.call.buffers for step in stage.steps] or [list(stage.touched)]:
                clock += 1
                for buffer in (buffer for buffer in buffers if buffer.size and not buffer.external):
                    by_stage.setdefault(buffer, [number, number])[1] = number
                    by_step.setdefault(buffer, [clock, clock])[1] = clock
        private = {
            buffer: by_step[buffer]
            for buffer, (first, last) in by_stage.items()
            if buffer.per_image and first == last and self.stages[first].by_image
        }
        shared = {buffer: lifetime for buffer, lifetime in by_stage.items() if buffer not in private}
        (own_offsets, private_bytes), (offsets, shared_bytes) = _placed(private, 1), _placed(shared, self.images or 1)
        return MemoryPlan(own_offsets | offsets, set(private), shared_bytes, private_bytes)


def _placed(lifetimes: dict[Buffer, list[int]], images: int) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the bytes that they take together.

    The largest goes first. Each is centred on an earlier one if there is room, and otherwise takes the lowest gap.
    Centred, its upper half falls on memory that the first threads wrote last, and its lower half on the others'.
    Writing to memory that another core holds costs several times as much.
    """
    sizes = {one: round_up(one.bytes * (images if one.per_image else 1), 2 * _LINE_BYTES) for one in lifetimes}
    order = sorted(lifetimes, key=sizes.__getitem__, reverse=True)
    first, last = np.array([lifetimes[buffer] for buffer in order], np.int64).reshape(-1, 2).T
    starts, ends, centres = np.zeros((3, len(order)), np.int64)
    known = 0
    for at, size in enumerate(map(sizes.__getitem__, order)):
        rivals = np.flatnonzero((first[:at] <= last[at]) & (last[:at] >= first[at]))
        rivals = rivals[starts[rivals].argsort()]
        gap_starts = np.maximum.accumulate(np.concatenate([[0], ends[rivals]]))
        gap_ends = np.concatenate([starts[rivals], [2**62]])
        centred = centres[:known] - size // 2
        fitting = centred[centred + size <= gap_ends[gap_starts.searchsorted(centred, "right") - 1]]
        starts[at] = fitting[0] if len(fitting) else gap_starts[(gap_ends - gap_starts >= size).argmax()]
        ends[at] = starts[at] + size
        if not len(fitting):
            centres[known], known = starts[at] + size // 2, known + 1
    return dict(zip(order, starts.tolist(), strict=True)), int(ends.max(initial=0))
