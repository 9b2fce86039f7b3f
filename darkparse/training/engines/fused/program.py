"""A schedule as machine code, memory and the runner's tables."""

import ctypes
import sys
from concurrent.futures import Executor, wait
from functools import partial
from itertools import groupby

import numpy as np

from darkparse.kernels import memory
from darkparse.kernels.emitter import Module
from darkparse.kernels.kernel import Kernel, Phase
from darkparse.kernels.learning import runner
from darkparse.kernels.machine import LINE, Machine, round_up
from darkparse.kernels.program import Program, compiled
from darkparse.runtime.fused import code_cache
from darkparse.training.engines.fused.schedule import Buffer, Call, Schedule

_Runner = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 3)


class Runnable:
    """Making one fails as `compiled` does. It sets the `array` of each buffer that Python touches."""

    def __init__(self, schedule: Schedule, machine: Machine, pool: Executor) -> None:
        self._schedule, self._pool, self._threads = schedule, pool, (threads := machine.threads)
        calls = [call for stage in schedule.stages for call in stage.calls]
        phases = {(call.step.kernel, call.number): call.phase for call in calls}
        code = code_cache.cached_code(
            code_cache.key_of(["training", machine, *phases]), partial(_compile, machine, phases)
        )
        self._program = Program(code, 1 + len(phases))
        self._runner, self._sleep = _Runner(self._program.entries[0]), _sleep_function()
        self._functions = dict(zip(phases, self._program.entries[1:], strict=True))

        self._places, common, own = schedule.places()
        workspace = round_up(max([LINE, *(call.step.kernel.workspace_floats(schedule.images) for call in calls)]), LINE)
        self._common, self._own = memory.allocate((common,)), memory.allocate((threads, own + workspace))
        self._workspaces = [row[own:].ctypes.data for row in self._own]
        for buffer in {buffer for stage in schedule.stages for buffer in stage.touched}:
            buffer.array = self._common[self._places[buffer].start :][: buffer.floats * schedule.images]

        self._outside: list[tuple[int, Buffer]] = []
        self._constants: list[np.ndarray] = []
        self._tabulate()

    def run(self, first: int, end: int) -> None:
        """The stages in this range."""
        self._stages[first:end, : runner.Stage.JOBS] = 0
        for row, buffer in self._outside:
            self._buffers[row, runner.Buffer.ADDRESS] = buffer.array.__array_interface__["data"][0]
        for python, numbers in groupby(range(first, end), lambda number: self._schedule.stages[number].python):
            if python:
                python()
            else:
                run = list(numbers)
                self._run_calls(run[0], run[-1] + 1)

    def _run_calls(self, first: int, end: int) -> None:
        tables = [table.ctypes.data for table in (self._stages, self._calls, self._buffers)]

        def work(thread: int) -> None:
            self._runner(*tables, self._workspaces[thread], self._sleep, first, end, thread)

        helpers = [self._pool.submit(work, thread) for thread in range(1, self._threads)]
        try:
            work(0)
        finally:
            wait(helpers)

    def _tabulate(self) -> None:
        images = self._schedule.images
        stages: list[list[int]] = []
        calls: list[list[int]] = []
        buffers: list[list[int]] = []
        for stage in self._schedule.stages:
            first, jobs, each = len(calls), images, 1
            for call in stage.calls:
                items, whole, rows = call.phase.items, call.phase.whole_batch, self._rows(call, len(buffers))
                if not stage.by_image:
                    items, jobs, each = 1, items * (1 if whole else images), items
                function = self._functions[call.step.kernel, call.number]
                calls.append([function, items, images if whole else 1, len(buffers), len(rows)])
                buffers += rows
            stages.append([0, 0, jobs, each, first, len(calls), *[0] * (runner.STAGE_WORDS - len(runner.Stage))])
        self._stages, self._calls, self._buffers = (
            memory.placed(np.array(t, np.int64)) for t in (stages, calls, buffers)
        )

    def _rows(self, call: Call, first: int) -> list[list[int]]:
        """In the order that `Task` expects."""
        step = call.step
        addresses = [self._row(one)[0] if isinstance(one, Buffer) else one.ctypes.data for one in step.constants]
        self._constants.append(np.array(addresses, np.int64))
        buffers = [step.output, call.shared, None, *step.inputs]
        self._outside += [(row, buffer) for row, buffer in enumerate(buffers, first) if buffer and buffer.outside]
        return [self._row(buffer) if buffer else [self._constants[-1].ctypes.data, 0, 0] for buffer in buffers]

    def _row(self, buffer: Buffer) -> list[int]:
        if buffer.outside:
            return [0, 4 * buffer.floats * buffer.each, 0]
        start, own = self._places[buffer]
        if own:
            return [self._own.ctypes.data + 4 * start, 0, self._own.strides[0]]
        return [self._common.ctypes.data + 4 * start, 4 * buffer.floats * buffer.each, 0]


def _compile(machine: Machine, phases: dict[tuple[Kernel, int], Phase]) -> bytes:
    module = Module(machine)
    entries = [module.define("runner", runner.run_stages)]
    return compiled(module, entries + [module.define(key, phase.as_function) for key, phase in phases.items()])


def _sleep_function() -> int | None:
    """Windows cannot sleep so briefly. Its function takes no argument, and only gives way to another thread."""
    if sys.platform == "win32":
        return ctypes.cast(ctypes.WinDLL("kernel32").SwitchToThread, ctypes.c_void_p).value
    return ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value
