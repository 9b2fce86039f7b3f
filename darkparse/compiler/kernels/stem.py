"""The first convolution, which reads the image's planes as they come: [image][channel][y][x].

With so few channels, the padding cannot be looked up for each tap. A few rows at a time are copied into a padded band.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import product
from math import ceil
from typing import Any

from numpy.typing import NDArray

from darkparse.compiler.ir import Int, Number, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.epilogue import OPERATIONS, Epilogue
from darkparse.compiler.kernels.kernel import Floats, Kernel, Phase, Task, Window, share
from darkparse.compiler.kernels.microkernel import MicroTile
from darkparse.compiler.target import LINE, round_up

_BAND_ROWS = 4  # of output


@dataclass(frozen=True)
class Stem(Kernel):
    """With `pooling=2`, the maximum of each 2x2 outputs goes through the epilogue, which must therefore be monotonic.

    With an `input_scale`, the image is quantized as it is copied.
    """

    channels: int
    along_y: Window
    along_x: Window
    filters: int
    epilogue: Epilogue
    pooling: int = 1
    input_scale: float = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.along_y.outputs // self.pooling, self.along_x.outputs // self.pooling, self.filters

    @cached_property
    def microtile(self) -> MicroTile:
        """Its rows are all the outputs behind a few stored pixels."""
        each, width = self.pooling**2, self.shape[1]
        per_row = 1 if self.target.is_x86 else 1 + self.along_x.stride / 3  # Arm holds the inputs in registers too
        most = max(1, int((self.target.registers - self.along_x.size - 1) / per_row) // each)
        return MicroTile(ceil(width / ceil(width / most)) * each, 1, self.lanes)

    @property
    def _band(self) -> tuple[int, int]:
        """The rows of each channel in the band, and the floats in a row."""
        lines = self.along_y.position(_BAND_ROWS * self.pooling - 1, self.along_y.size - 1) + self.along_y.before + 1
        reach = max(self.along_x.position(self.along_x.outputs - 1, self.along_x.size - 1) + 1, self.along_x.length)
        return lines, round_up(self.along_x.before + reach, LINE)

    def workspace_floats(self, images: int) -> int:
        return self.channels * self._band[0] * self._band[1] + LINE  # Arm reads whole vectors

    def constants(self, *parameters: Floats) -> list[NDArray[Any]]:
        return [memory.in_panels(array, self.lanes) for array in parameters]

    def cycles(self) -> float:
        return self.vectors * (
            self.pooling**2 * self.channels * self.along_y.size * self.along_x.size * 0.7 + self.epilogue.cycles
        )

    def phases(self) -> list[Phase]:
        height = self.shape[0]
        items = self.items(ceil(height / _BAND_ROWS))

        def write(task: Task) -> None:
            code, (first, last) = task.code, share(task.item, items, height)
            with code.loop(first, last, _BAND_ROWS) as top:
                self._fill_band(task, self.along_y.position(top * self.pooling, 0))
                with code.loop(top, (top + _BAND_ROWS).min(last)) as y:
                    self._write_row(
                        task, task.workspace + (y - top) * (self.pooling * self.along_y.stride * self._band[1]), y
                    )

        return [Phase(items, write)]

    def _fill_band(self, task: Task, top: Int) -> None:
        code, (lines, pixel_stride), before = task.code, self._band, self.along_x.before
        height, width = self.along_y.length, self.along_x.length
        with code.loop(0, self.channels) as channel, code.loop(0, lines) as line:
            y, destination = top + line, task.workspace + (channel * lines + line) * pixel_stride
            with code.when(y.within(height)):
                source = task.input(0) + ((task.image * self.channels + channel) * height + y) * width
                memory.clear(code, destination, before)
                memory.copy(code, destination + before, source, width, self._quantized)
                memory.clear(code, destination + (before + width), pixel_stride - before - width)
            with code.when(~y.within(height)):
                memory.clear(code, destination, pixel_stride)

    def _quantized(self, values: Vector) -> Vector:
        if not self.input_scale:
            return values
        return OPERATIONS["round_to_int8"](values * (1 / self.input_scale)) * self.input_scale

    def _write_row(self, task: Task, band: Pointer, y: Int) -> None:
        code, lanes, pooling, (lines, pixel_stride) = task.code, self.lanes, self.pooling, self._band
        (packed, biases), width, each, size = task.constants(2), self.shape[1], pooling**2, self.along_x.size
        columns, output, finish = self.microtile.rows // each, self.output_of(task), self.epilogue.bind(task)
        uses = defaultdict(list)  # neighbouring outputs share inputs, and each is loaded once
        for row, (column, lower, right) in enumerate(product(range(columns), range(pooling), range(pooling))):
            corner = lower * self.along_y.stride * pixel_stride + (column * pooling + right) * self.along_x.stride
            for tap in range(size):
                uses[corner + tap * self.along_x.dilation].append((row, tap))

        with code.loop(0, width, columns) as wanted:
            x = wanted.min(width - columns)  # the last microtile overlaps the one before
            self._fetch_ahead(task, y, x, columns)
            with code.loop(0, self.pixel_stride, lanes) as channel:
                pixel, inputs = y * width + x, band + x * (pooling * self.along_x.stride)

                def add_line(number: Int, sums: list[Vector]) -> list[Vector]:
                    plane, line = number // self.along_y.size, number % self.along_y.size
                    start = inputs + (plane * lines + line * self.along_y.dilation) * pixel_stride
                    own = packed + (channel * (self.channels * self.along_y.size) + number * lanes) * size
                    weights = [(own + tap * lanes).load(lanes) for tap in range(size)]
                    fours = cache(lambda number: (start + 4 * number).load(4))
                    for offset in sorted(uses):
                        if self.target.is_x86:
                            value = (start + offset).broadcast(lanes)
                        else:
                            value = fours(offset // 4).shuffled([offset % 4] * lanes)
                        for row, tap in uses[offset]:
                            sums[row] = value.fma(weights[tap], sums[row])
                    return sums

                def store(total: Vector, column: Number, _: int) -> None:
                    (destination + column * self.pixel_stride).store(finish(total, pixel + column, channel))

                destination = output + (pixel * self.pixel_stride + channel)
                starts = [(biases + channel).load(lanes)] * self.microtile.rows
                for place in range(0, columns * self.pixel_stride, max(self.pixel_stride, LINE)):
                    (destination + (columns * self.pixel_stride + place)).prefetch(for_writing=True)
                sums = code.fold(0, self.channels * self.along_y.size, starts, add_line)
                pooled = [reduce(Vector.max, sums[first : first + each]) for first in range(0, len(sums), each)]
                self.microtile.finish(code, pooled, self.epilogue, store)

    def _fetch_ahead(self, task: Task, y: Int, x: Int, columns: int) -> None:
        """The inputs of the same pixels in the next band."""
        height, width = self.along_y.length, self.along_x.length
        rows, step = self.pooling * self.along_y.stride, self.pooling * self.along_x.stride
        start = task.input(0) + ((task.image * self.channels * height + (y + _BAND_ROWS) * rows + 1) * width + x * step)
        for plane, row, column in product(range(self.channels), range(rows), range(0, columns * step, LINE)):
            (start + ((plane * height + row) * width + column)).prefetch()
