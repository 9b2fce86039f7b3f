"""Running a list of stages on several threads, with no Python between them.

A stage has jobs, which threads take in any order, and it starts once all jobs of the one before are done. A job is one
item of one phase, or else every item of several phases for one image, whose maps then stay in that core's cache.
"""

from enum import IntEnum

from darkparse.kernels.emitter import Function
from darkparse.kernels.values import Int, Pointer

Stage = IntEnum("Stage", "TAKEN DONE JOBS JOBS_PER_IMAGE FIRST_CALL END_OF_CALLS", start=0)
Call = IntEnum("Call", "FUNCTION ITEMS_A_JOB IMAGES FIRST_BUFFER BUFFERS", start=0)
Buffer = IntEnum("Buffer", "ADDRESS BYTES_PER_IMAGE BYTES_A_THREAD", start=0)
"""The columns of three tables of int64. A phase is given each buffer from its own image on, so it sees image 0."""

STAGE_WORDS = 16  # two cache lines, so that one stage's counters do not disturb the next's
MOST_BUFFERS = 40

_SPINS = 20_000  # some microseconds
_NAP = 30  # microseconds, in which a thread that was pushed off its core can have this one


def run_stages(code: Function) -> None:
    """One thread's work. `sleep` is the address of a function that takes microseconds."""
    stages, calls, buffers, workspace, sleep = (code.pointer_argument() for _ in range(5))
    first, end, thread = (code.int_argument() for _ in range(3))
    addresses, doing = code.local(2 * MOST_BUFFERS), code.local(2)
    doing.set_word(0, -1)
    with code.flushing_denormals(), code.loop(first, end) as number:
        stage = stages.plus_bytes(number * (8 * STAGE_WORDS))
        jobs, each = stage.word(Stage.JOBS), stage.word(Stage.JOBS_PER_IMAGE)
        with code.repeat() as go_on_if:
            job = stage.take_next()
            go_on_if(job < jobs)
            with code.loop(stage.word(Stage.FIRST_CALL), stage.word(Stage.END_OF_CALLS)) as row:
                call = calls.plus_bytes(row * (8 * len(Call)))
                _locate(code, call, buffers, addresses, job // each, thread)
                items, call_and_image = call.word(Call.ITEMS_A_JOB), row * 2**32 + job // each
                with code.when(~doing.word().equals(call_and_image)):  # a new phase, as far as the kernel can tell
                    doing.set_word(0, call_and_image)
                    workspace.set_word(0, 0)
                with code.loop(job % each, job % each + items) as item:
                    code.call(call.pointer(Call.FUNCTION), addresses, workspace, item, 0, call.word(Call.IMAGES))
            code.lines.append("fence release")
            stage.plus_bytes(8 * Stage.DONE).take_next()
        _wait(code, stage.plus_bytes(8 * Stage.DONE), jobs, sleep)


def _locate(code: Function, call: Pointer, buffers: Pointer, addresses: Pointer, image: Int, thread: Int) -> None:
    with code.loop(0, call.word(Call.BUFFERS)) as number:
        buffer = buffers.plus_bytes((call.word(Call.FIRST_BUFFER) + number) * (8 * len(Buffer)))
        moved = image * buffer.word(Buffer.BYTES_PER_IMAGE) + thread * buffer.word(Buffer.BYTES_A_THREAD)
        addresses.set_word(number, buffer.word(Buffer.ADDRESS) + moved)


def _wait(code: Function, counter: Pointer, wanted: Int, sleep: Pointer) -> None:
    with code.repeat() as go_on_if:
        with code.loop(0, _SPINS):
            go_on_if(Int(code, code.assign(f"load atomic i64, {counter} acquire, align 8")) < wanted)
        code.call(sleep, _NAP)
