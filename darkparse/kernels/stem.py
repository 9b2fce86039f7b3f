"""The first convolution, which reads the image's planes as they come: [image][channel][y][x].

With so few channels, the padding cannot be looked up for each tap. A few rows at a time are copied into a padded band.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from math import ceil
from typing import Any

from numpy.typing import NDArray

from darkparse.kernels import memory
from darkparse.kernels.block import Block
from darkparse.kernels.formula import Formula
from darkparse.kernels.kernel import Floats, Kernel, Phase, Sweep, Task, share
from darkparse.kernels.machine import LINE, round_up
from darkparse.kernels.values import Int, Number, Pointer, Vector

_BAND_ROWS = 4  # of output


@dataclass(frozen=True)
class Stem(Kernel):
    """With `pooling=2`, the maximum of each 2x2 outputs goes through the formula, which must therefore be rising."""

    channels: int
    down: Sweep
    across: Sweep
    filters: int
    formula: Formula
    pooling: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.down.outputs // self.pooling, self.across.outputs // self.pooling, self.filters

    @cached_property
    def block(self) -> Block:
        """Its rows are all the outputs behind a few stored pixels."""
        each, width = self.pooling**2, self.shape[1]
        most = max(1, (self.machine.registers - self.across.size - 1) // each)
        return Block(ceil(width / ceil(width / most)) * each, 1, self.lanes)

    @property
    def _band(self) -> tuple[int, int]:
        """The rows of each channel in the band, and the floats in a row."""
        lines = self.down.position(_BAND_ROWS * self.pooling - 1, self.down.size - 1) + self.down.before + 1
        reach = max(self.across.position(self.across.outputs - 1, self.across.size - 1) + 1, self.across.length)
        return lines, round_up(self.across.before + reach, LINE)

    def workspace_floats(self, images: int) -> int:
        return self.channels * self._band[0] * self._band[1]

    def constants(self, *parameters: Floats) -> list[NDArray[Any]]:
        return [memory.in_panels(array, self.lanes) for array in parameters]

    def cycles(self) -> float:
        return self.vectors * (
            self.pooling**2 * self.channels * self.down.size * self.across.size * 0.7 + self.formula.cycles
        )

    def phases(self) -> list[Phase]:
        height = self.shape[0]
        items = self.items(ceil(height / _BAND_ROWS))

        def write(task: Task) -> None:
            code, (first, last) = task.code, share(task.item, items, height)
            with code.loop(first, last, _BAND_ROWS) as top:
                self._fill_band(task, self.down.position(top * self.pooling, 0))
                with code.loop(top, (top + _BAND_ROWS).at_most(last)) as y:
                    self._write_row(
                        task, task.workspace + (y - top) * (self.pooling * self.down.stride * self._band[1]), y
                    )

        return [Phase(items, write)]

    def _fill_band(self, task: Task, top: Int) -> None:
        code, (lines, pitch), before = task.code, self._band, self.across.before
        height, width = self.down.length, self.across.length
        with code.loop(0, self.channels) as channel, code.loop(0, lines) as line:
            y, target = top + line, task.workspace + (channel * lines + line) * pitch
            with code.when(y.within(height)):
                source = task.input(0) + ((task.image * self.channels + channel) * height + y) * width
                memory.clear(code, target, before)
                memory.copy(code, target + before, source, width)
                memory.clear(code, target + (before + width), pitch - before - width)
            with code.when(~y.within(height)):
                memory.clear(code, target, pitch)

    def _write_row(self, task: Task, band: Pointer, y: Int) -> None:
        code, lanes, pooling, (lines, pitch) = task.code, self.lanes, self.pooling, self._band
        (packed, biases), width, each, size = task.constants(2), self.shape[1], pooling**2, self.across.size
        columns, output, finish = self.block.rows // each, self.output_of(task), self.formula.bind(task)
        uses = defaultdict(list)  # neighbouring outputs share inputs, and each is loaded once
        for row, (column, lower, right) in enumerate(product(range(columns), range(pooling), range(pooling))):
            corner = lower * self.down.stride * pitch + (column * pooling + right) * self.across.stride
            for tap in range(size):
                uses[corner + tap * self.across.dilation].append((row, tap))

        with code.loop(0, width, columns) as wanted:
            x = wanted.at_most(width - columns)  # the last block overlaps the one before
            self._fetch_ahead(task, y, x, columns)
            with code.loop(0, self.pitch, lanes) as channel:
                pixel, inputs = y * width + x, band + x * (pooling * self.across.stride)

                def add_line(number: Int, sums: list[Vector]) -> list[Vector]:
                    plane, line = number // self.down.size, number % self.down.size
                    start = inputs + (plane * lines + line * self.down.dilation) * pitch
                    own = packed + (channel * (self.channels * self.down.size) + number * lanes) * size
                    weights = [(own + tap * lanes).load(lanes) for tap in range(size)]
                    for offset in sorted(uses):
                        value = (start + offset).broadcast(lanes)
                        for row, tap in uses[offset]:
                            sums[row] = value.times_plus(weights[tap], sums[row])
                    return sums

                def store(total: Vector, column: Number, _: int) -> None:
                    (target + column * self.pitch).store(finish(total, pixel + column, channel))

                target = output + (pixel * self.pitch + channel)
                starts = [(biases + channel).load(lanes)] * self.block.rows
                for place in range(0, columns * self.pitch, max(self.pitch, LINE)):
                    (target + (columns * self.pitch + place)).prefetch(for_writing=True)
                sums = code.fold(0, self.channels * self.down.size, starts, add_line)
                pooled = [reduce(Vector.at_least, sums[first : first + each]) for first in range(0, len(sums), each)]
                self.block.finish(code, pooled, self.formula, store)

    def _fetch_ahead(self, task: Task, y: Int, x: Int, columns: int) -> None:
        """The inputs of the same pixels in the next band."""
        height, width = self.down.length, self.across.length
        rows, step = self.pooling * self.down.stride, self.pooling * self.across.stride
        start = task.input(0) + ((task.image * self.channels * height + (y + _BAND_ROWS) * rows + 1) * width + x * step)
        for plane, row, column in product(range(self.channels), range(rows), range(0, columns * step, LINE)):
            (start + ((plane * height + row) * width + column)).prefetch()
