"""Convolution of each channel with a window of its own. A run of pixels shares the loads of each input row."""

from dataclasses import dataclass
from itertools import groupby
from math import ceil
from typing import Any

from numpy.typing import NDArray

from darkparse.compiler.ir import Int, Number, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Floats, Kernel, Phase, Task, View, Window, share
from darkparse.compiler.kernels.microkernel import MicroTile


@dataclass(frozen=True)
class Depthwise(Kernel):
    """It also fills the input of the number `row_means`, if there is one, with each output row's mean as one pixel."""

    source: View
    along_y: Window
    along_x: Window
    epilogue: Epilogue
    row_means: int | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.along_y.outputs, self.along_x.outputs, self.source.channels

    @property
    def _run(self) -> int:
        width, most = self.along_x.outputs, min(max(self.target.registers - self.along_x.size - 2, 4), 13)
        return ceil(width / ceil(width / most))

    def constants(self, *parameters: Floats) -> list[NDArray[Any]]:
        padding = memory.placed(self.source.zeros(self.target, self.source.width * self.source.pixel_stride))
        return [*(memory.in_panels(array, self.lanes) for array in parameters), padding]

    def cycles(self) -> float:
        return self.vectors * (self.along_y.size * self.along_x.size / 2 + 4 + self.epilogue.cycles)

    def phases(self) -> list[Phase]:
        items = self.items(self.shape[0])
        return [Phase(items, lambda task: self.write_rows(task, *share(task.item, items, self.shape[0])))]

    def write_rows(self, task: Task, top: Number, bottom: Number) -> None:
        width, run = self.shape[1], self._run
        starts = [*range(0, width - run, run), width - run]  # the last run overlaps the one before
        with task.code.loop(top, bottom) as y:
            for columns, alike in groupby(starts, self._columns_read):
                first, *others = alike
                with task.code.loop(first, first + len(others) * run + 1, run) as x:
                    self._write_run(task, y, x.min(width - run) if others else x, columns)
            if self.row_means is not None:
                self._write_mean(task, y, task.input(self.row_means) + y * self.pixel_stride)

    def _write_mean(self, task: Task, y: Int, destination: Pointer) -> None:
        """While the row is still in the cache."""
        code, lanes, width = task.code, self.lanes, self.shape[1]
        held = next(count for count in (8, 6, 5, 4, 3, 2, 1) if self.pixel_stride // lanes % count == 0)
        tile, row = MicroTile(1, held, lanes), self.output_of(task) + y * (width * self.pixel_stride)
        with code.loop(0, self.pixel_stride, tile.panel) as channel:

            def add(x: Int, sums: list[Vector]) -> list[Vector]:
                return list(map(Vector.__add__, sums, tile.load_row(row + (x * self.pixel_stride + channel))))

            sums = code.fold(0, width, [code.vector(0, lanes)] * held, add)
            tile.store_row(destination + channel, [total / width for total in sums])

    def _columns_read(self, start: int) -> list[int]:
        """The input columns of a run that are not padding, counted from its first output's."""
        wanted = {self.along_x.position(x, tap) for x in range(self._run) for tap in range(self.along_x.size)}
        return sorted(column for column in wanted if 0 <= start * self.along_x.stride + column < self.along_x.length)

    def _write_run(self, task: Task, y: Int, x: Int, columns: list[int]) -> None:
        code, view, lanes, size = task.code, self.source, self.lanes, self.along_x.size
        (packed, biases, padding), source, finish = task.constants(3), view.start(task), self.epilogue.bind(task)
        output, pixel = self.output_of(task), y * self.along_x.outputs + x
        with code.loop(0, self.pixel_stride, lanes) as channel:

            def add_line(line: Int, sums: list[Vector]) -> list[Vector]:
                row = self.along_y.position(y, line)
                start = row.within(view.height).select_pointer(source + row * (view.width * view.pixel_stride), padding)
                start += x * (self.along_x.stride * view.pixel_stride) + channel
                own = packed + (channel * self.along_y.size + line * lanes) * size
                weights = [(own + tap * lanes).load(lanes) for tap in range(size)]
                for column in columns:
                    value = (start + column * view.pixel_stride).load(lanes)
                    for tap, weight in enumerate(weights):
                        number, between = divmod(column - self.along_x.position(0, tap), self.along_x.stride)
                        if not between and 0 <= number < len(sums):
                            sums[number] = value.fma(weight, sums[number])
                return sums

            def store(total: Vector, number: Number, _: int) -> None:
                (destination + number * self.pixel_stride).store(finish(total, pixel + number, channel))

            sums = code.fold(0, self.along_y.size, [(biases + channel).load(lanes)] * self._run, add_line)
            destination = output + (pixel * self.pixel_stride + channel)
            MicroTile(self._run, 1, lanes).finish(code, sums, self.epilogue, store)
