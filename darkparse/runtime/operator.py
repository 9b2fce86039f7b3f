"""The one custom operator, `Kernels`, which runs some of a schedule's stages on onnxruntime's threads.

It is machine code too, so no Python runs between layers. It works from two arrays of int64:

- The program: the struct OrtCustomOp, then the schedule's tables and a record for each node. A node's attribute
  `record` is where its own starts. Only the struct and the words API and CODE are addresses.
- The frame, which is each node's first input: the sizes and addresses that belong to one run.

A node's further inputs and outputs are the tensors that it shares with onnxruntime's own nodes, as [image, number].
Its first output is empty, and is the next such node's last input, which holds them to their order.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.codegen import Source
from darkparse.compiler.ir import Function, Int, Module, Number, Pointer
from darkparse.compiler.schedule import (
    FIRST_EXTERNAL_SLOT,
    MOST_BUFFERS,
    PRIVATE_SLOT,
    SHARED_SLOT,
    Buffer,
    BufferRow,
    CallRow,
    Schedule,
    StageRow,
    Tables,
)
from darkparse.compiler.target import LINE, Target, round_up
from darkparse.runtime import c_api

Words = NDArray[np.int64]

NAME, ATTRIBUTE = "Kernels", "record"
CALLBACKS = 18
"""The code's first entries are these functions of the struct, and the schedule's follow."""
COUNTER_BYTES = 64
"""Each thread's memory starts with a cache line for its count of jobs taken. Its workspace follows."""

Frame = IntEnum("Frame", "IMAGES THREADS THREAD_MEMORY THREAD_BYTES FIRST_STAGE END_OF_STAGES SLOTS", start=0)
"""A node skips the stages outside the frame's range. From SLOTS on comes the address of each of the schedule's."""

Header = IntEnum("Header", "NAME ATTRIBUTE API CODE STAGES CALLS BUFFERS END", start=24)
"""What follows the struct in a program. The last three are where the tables start."""

_Record = IntEnum("_Record", "START FIRST_STAGE END_OF_STAGES INPUTS OUTPUTS TENSORS", start=0)
_Job = IntEnum("_Job", "PROGRAM FRAME STAGE JOBS", start=0)

_OPERATOR_VERSION, _VARIADIC = 16, 2
_UNUSED_CALLBACKS = 0, 7  # without CreateKernel and KernelCompute, onnxruntime takes the two that can report errors


class Segment(NamedTuple):
    """What one node runs: a range of stages, with the tensors that they get from onnxruntime and give to it."""

    stages: range
    inputs: Sequence[Buffer] = ()
    outputs: Sequence[Buffer] = ()


def source_of(schedule: Schedule, target: Target) -> Source:
    module = Module(target)
    entries = define_callbacks(module, module.define("create", _create), module.define("compute", _compute))
    entries += [module.define(key, phase.as_function) for key, phase in schedule.functions.items()]
    return Source(str(module), entries, target.triple, target.cpu, target.features)


def header_words(name: str) -> list[int]:
    """The struct of an operator with this name, and the rest of the header, without addresses."""
    words = [_OPERATOR_VERSION] + [0] * (Header.END - 1)
    words[Header.NAME : Header.API] = np.array([name, ATTRIBUTE], "S8").view(np.int64).tolist()
    return words


def program_words(tables: Tables, segments: Sequence[Segment]) -> tuple[Words, list[int]]:
    """A program that is still to be `link`ed, and where each segment's record starts in it."""
    words, starts = header_words(NAME), []
    for place, rows in zip(range(Header.STAGES, Header.END), tables[:3], strict=True):
        words[place] = len(words)
        words += (word for row in rows for word in row)
    slots = {buffer: slot for slot, buffer in enumerate(tables.externals, FIRST_EXTERNAL_SLOT)}
    for stages, inputs, outputs in segments:
        starts.append(len(words))
        words += len(words), stages.start, stages.stop, len(inputs), len(outputs)
        words += (word for buffer in (*inputs, *outputs) for word in (slots[buffer], buffer.size))
    return np.array(words, np.int64), starts


def callback_places() -> dict[int, int]:
    """The words of the struct that hold a function, each with that function's number among the callbacks."""
    return {number + 1: number for number in range(CALLBACKS) if number not in _UNUSED_CALLBACKS}


def relocations(entries: Sequence[int]) -> dict[int, int]:
    """The words of a program that are addresses in its code, each with its offset there."""
    return {place: entries[number] for place, number in callback_places().items()} | {Header.CODE: 0}


def link(program: Words, code: int, entries: Sequence[int]) -> None:
    """Give a program the address of its code, whose `entries` are offsets."""
    for place, offset in relocations(entries).items():
        program[place] = code + offset


class FrameLayout:
    """A run's memory as one block: the frame, each thread's counter and workspace, private buffers, shared buffers.

    Its numbers are Python's, or those of the code being written. The block must start on a cache line.
    """

    def __init__(self, schedule: Schedule, tables: Tables, images: Any, threads: Any, workspace_bytes: Any) -> None:
        self.frame_words = Frame.SLOTS + FIRST_EXTERNAL_SLOT + len(tables.externals)
        thread_memory, thread_bytes = round_up(8 * self.frame_words, 4 * LINE), workspace_bytes + COUNTER_BYTES
        private = threads * thread_bytes + thread_memory
        self.shared = threads * tables.layout.private_bytes + private
        self.bytes = self.shared + (1 if schedule.images else images) * tables.layout.shared_bytes
        self._sizes: dict[int, Any] = {
            Frame.IMAGES: images,
            Frame.THREADS: threads,
            Frame.THREAD_BYTES: thread_bytes,
            Frame.FIRST_STAGE: 0,
            Frame.END_OF_STAGES: len(schedule.stages),
        }
        self._offsets = {
            Frame.THREAD_MEMORY: thread_memory,
            Frame.SLOTS + PRIVATE_SLOT: private,
            Frame.SLOTS + SHARED_SLOT: self.shared,
        }

    def words(self, start: Any) -> dict[int, Any]:
        """The frame of a block at this address, as far as the slots of the external buffers."""
        return self._sizes | {place: start + offset for place, offset in self._offsets.items()}


def define_callbacks(module: Module, create: str, compute: str, destroy: str | None = None) -> list[str]:
    """The functions of the struct OrtCustomOp, in its order, for an operator on any number of float tensors."""

    def always(number: int) -> str:
        return module.define(("always", number), lambda _: number)

    callbacks = {
        "CreateKernel": always(0),
        "GetName": module.define("name", lambda code: code.pointer_argument().plus_words(Header.NAME)),
        "GetExecutionProviderType": always(0),
        "GetInputType": always(c_api.FLOAT),
        "GetInputTypeCount": always(1),
        "GetOutputType": always(c_api.FLOAT),
        "GetOutputTypeCount": always(1),
        "KernelCompute": always(0),
        "KernelDestroy": destroy or always(0),
        "GetInputCharacteristic": always(_VARIADIC),
        "GetOutputCharacteristic": always(_VARIADIC),
        "GetInputMemoryType": always(0),
        "GetVariadicInputMinArity": always(1),
        "GetVariadicInputHomogeneity": always(1),
        "GetVariadicOutputMinArity": always(1),
        "GetVariadicOutputHomogeneity": always(1),
        "CreateKernelV2": create,
        "KernelComputeV2": compute,
    }
    return list(callbacks.values())


def call_api(code: Function, api: Pointer, name: str, *arguments: Number | Pointer) -> None:
    """An error goes back to onnxruntime."""
    status = code.call(api.pointer(c_api.PLACES[name]), *arguments)
    with code.when(~status.equals(0)):
        code.leave(status)


def _create(code: Function) -> int:
    program, api, node, result = (code.pointer_argument() for _ in range(4))
    call_api(code, api, "KernelInfoGetAttribute_int64", node, program.plus_words(Header.ATTRIBUTE), result)
    program.set_word(Header.API, api)
    result.set_word(0, program.plus_words(result.word()))
    return 0


def _compute(code: Function) -> int:
    record, context = code.pointer_argument(), code.pointer_argument()
    program = record.plus_words(0 - record.word(_Record.START))
    api, value, shape, job = program.pointer(Header.API), code.local(2), code.local(4), code.local(2 * len(_Job))

    def fetch(getter: str, address: Pointer, *arguments: Number | Pointer) -> None:
        call_api(code, api, getter, context, *arguments, value)
        call_api(code, api, "GetTensorMutableData", value.pointer(), address)

    fetch("KernelContext_GetInput", job.plus_words(_Job.FRAME), 0)
    frame, inputs, tensors = job.pointer(_Job.FRAME), record.word(_Record.INPUTS), record.plus_words(_Record.TENSORS)
    images, threads, slots = frame.word(Frame.IMAGES), frame.word(Frame.THREADS), frame.plus_words(Frame.SLOTS)
    with code.loop(0, inputs) as number:
        fetch("KernelContext_GetInput", slots.plus_words(tensors.word(number * 2)), number + 1)
    shape.set_word(0, 0)
    call_api(code, api, "KernelContext_GetOutput", context, 0, shape, 1, value)
    shape.set_word(0, images)
    with code.loop(0, record.word(_Record.OUTPUTS)) as number:
        tensor = tensors.plus_words((inputs + number) * 2)
        shape.set_word(1, tensor.word(1))
        fetch("KernelContext_GetOutput", slots.plus_words(tensor.word()), number + 1, shape, 2)

    job.set_word(_Job.PROGRAM, program)
    work = code.module.define("work", _work)
    first = record.word(_Record.FIRST_STAGE).max(frame.word(Frame.FIRST_STAGE))
    with code.loop(first, record.word(_Record.END_OF_STAGES).min(frame.word(Frame.END_OF_STAGES))) as number:
        stage = _row(program, Header.STAGES, len(StageRow), number)
        jobs = stage.word(StageRow.JOBS) * stage.word(StageRow.WHOLE_BATCH).equals(0).select(images, 1)
        job.set_word(_Job.STAGE, stage)
        job.set_word(_Job.JOBS, jobs)
        with code.loop(0, threads) as thread:
            _memory_of(frame, thread).set_word(0, 0)
        alone = jobs.min(threads).equals(1)
        with code.when(alone):
            code.call(work, job, 0)
        with code.when(~alone):
            call_api(code, api, "KernelContext_ParallelFor", context, code.address_of(work), threads, 0, job)
    return 0


def _work(code: Function) -> None:
    """One thread's part of a stage.

    It starts on its own share of the jobs, whose input is likely to be in its cache, and then helps with the others'.
    So a slow or busy core holds up only the job that it has begun.
    """
    job, thread = code.pointer_argument(), code.int_argument()
    program, frame, stage = (job.pointer(place) for place in (_Job.PROGRAM, _Job.FRAME, _Job.STAGE))
    threads, jobs, per_image = frame.word(Frame.THREADS), job.word(_Job.JOBS), stage.word(StageRow.JOBS)
    images = stage.word(StageRow.WHOLE_BATCH).equals(0).select(1, frame.word(Frame.IMAGES))
    workspace, functions = _memory_of(frame, thread).plus_bytes(COUNTER_BYTES), program.pointer(Header.CODE)
    addresses, located = code.local(2 * MOST_BUFFERS), code.local(2)
    located.set_word(0, -1)
    with code.flushing_denormals(), code.loop(thread, thread + threads) as turn, code.repeat() as go_on_if:
        owner = turn % threads
        first, last = (((owner + n) * jobs + threads - 1) // threads for n in (0, 1))
        taken = first + _memory_of(frame, owner).atomic_add()
        go_on_if(taken < last)
        image, first_item = taken // per_image, taken % per_image
        with code.loop(stage.word(StageRow.FIRST_CALL), stage.word(StageRow.END_OF_CALLS)) as number:
            call, call_and_image = _row(program, Header.CALLS, len(CallRow), number), number * 2**32 + image
            with code.when(~located.word().equals(call_and_image)):
                located.set_word(0, call_and_image)
                workspace.set_word(0, 0)
                _locate(code, program, frame, call, image, thread, addresses)
            function = functions.plus_bytes(functions.word(call.word(CallRow.FUNCTION) + CALLBACKS))
            with code.loop(first_item, first_item + call.word(CallRow.ITEMS_PER_JOB)) as item:
                code.call(function, addresses.plus_words(call.word(CallRow.CONSTANTS)), workspace, item, images)


def _locate(
    code: Function, program: Pointer, frame: Pointer, call: Pointer, image: Int, thread: Int, addresses: Pointer
) -> None:
    with code.loop(0, call.word(CallRow.BUFFERS)) as number:
        row = _row(program, Header.BUFFERS, len(BufferRow), call.word(CallRow.FIRST_BUFFER) + number)
        offset = row.word(BufferRow.OFFSET) + frame.word(Frame.IMAGES) * row.word(BufferRow.BATCH_OFFSET)
        offset += image * row.word(BufferRow.IMAGE_BYTES) + thread * row.word(BufferRow.THREAD_BYTES)
        addresses.set_word(number, frame.word(row.word(BufferRow.SLOT) + Frame.SLOTS) + offset)


def _row(program: Pointer, table: int, columns: int, number: Int) -> Pointer:
    return program.plus_words(program.word(table) + number * columns)


def _memory_of(frame: Pointer, thread: Int) -> Pointer:
    return frame.pointer(Frame.THREAD_MEMORY).plus_bytes(thread * frame.word(Frame.THREAD_BYTES))
