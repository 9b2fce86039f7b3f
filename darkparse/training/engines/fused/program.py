"""A training schedule, run a range of stages at a time, with Python between its segments."""

from itertools import groupby

import numpy as np

from darkparse.compiler.schedule import Schedule
from darkparse.compiler.target import Target
from darkparse.graph.builder import Graph, Port
from darkparse.runtime.operator import Frame, Segment
from darkparse.runtime.program import FRAME, Memory, Program

_DONE = "darkparse/0"


class Runnable:
    """Making one fails as `compiled` does. It sets the `array` of each buffer that Python touches."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        self._stages, program = schedule.stages, Program(schedule, target)
        program.pack()
        self._memory = Memory(program, schedule.images or 1, target.threads)
        self._session = program.session(
            Graph(outputs=[Port(_DONE)]), [Segment(range(len(self._stages)))], target.threads
        )
        for buffer in (buffer for stage in self._stages for buffer in stage.touched if not buffer.external):
            buffer.array = self._memory.array(buffer)

    def run(self, first: int, end: int) -> None:
        """The stages in this range."""
        self._memory.bind()
        frame = self._memory.frame
        for host, group in groupby(range(first, end), lambda number: self._stages[number].host):
            if host:
                host()
            else:
                numbers = list(group)
                frame[[Frame.FIRST_STAGE, Frame.END_OF_STAGES]] = numbers[0], numbers[-1] + 1
                self._session.run({FRAME.encode(): frame.view(np.float32)}, {_DONE.encode(): np.empty(0, np.float32)})
