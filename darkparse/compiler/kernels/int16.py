"""Convolution in int16, where one instruction multiplies two channels and adds them up.

Tensors stay float32 between layers. A kernel quantizes what it is about to multiply, and gives each row (one pixel's
window, or one filter) a scale of its own, from the row's Euclidean length. By Cauchy and Schwarz a sum of products is
at most the product of two lengths, so none can overflow and nothing is calibrated.

A channel may have large inputs and small weights, or the reverse, and would then take all the bits of one side and
none of the other. So each channel's weights are first divided by their typical size, and its inputs multiplied by it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import F32, I16, I32, Int, Number, NumberType, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.direct import Direct, Run
from darkparse.compiler.kernels.kernel import ROUNDER, Floats, Task
from darkparse.compiler.kernels.microkernel import dot_int16
from darkparse.compiler.target import LINE, round_up

# Rounding lengthens a row by up to half the root of its size. The limits leave room for that, up to LONGEST_ROW.
INPUT_LENGTH, WEIGHT_LENGTH, LARGEST_WEIGHT = 32_600, 65_000, 32_700
LONGEST_ROW = 1 << 16

_SMALLEST_SQUARE = 1e-30  # a row of zeros gets a scale too
_SMALLEST_CHANNEL = 1e-12  # of a layer's largest. Squares of the equalized inputs stay within float32


def equalized(weights: Floats) -> tuple[Floats, Floats]:
    """[filter, channel, tap] weights whose channels are of one size, and the factor that each channel's inputs get."""
    squares = np.einsum("fct,fct->fc", weights, weights)
    shares = squares / np.maximum(squares.sum(1, keepdims=True), np.float32(_SMALLEST_SQUARE))
    sizes = np.sqrt(shares.sum(0))
    sizes = np.maximum(sizes / max(sizes.max(), 1e-15), np.float32(_SMALLEST_CHANNEL))
    return weights * (1 / sizes)[:, None], sizes


def weight_scales(lengths: Floats, peaks: Floats) -> Floats:
    return np.asarray(np.maximum(np.maximum(lengths / WEIGHT_LENGTH, peaks / LARGEST_WEIGHT), 1e-22), np.float32)


def in_pairs(weights: NDArray[Any]) -> NDArray[np.int32]:
    """Rounded, with each two neighbours along the last axis as one word."""
    pairs = np.empty(weights.shape, np.int16)
    np.rint(weights, out=pairs, casting="unsafe")
    return pairs.view(np.int32)


def input_factors(squares: Sequence[Vector]) -> Vector:
    """From each row's squares, spread over a vector's lanes, a vector with each row's 1 / scale."""
    count = 1 << (len(squares) - 1).bit_length()
    sums, parts = [*squares, *[squares[-1]] * (count - len(squares))], squares[0].lanes
    while len(sums) > 1:  # two vectors become one, in which each row has half as many parts
        pairs, lanes = zip(sums[::2], sums[1::2], strict=True), range(2 * sums[0].lanes)
        if parts > 1:
            sums, parts = [a.shuffled(lanes[::2], b) + a.shuffled(lanes[1::2], b) for a, b in pairs], parts // 2
        else:
            sums = [a.shuffled(lanes, b) for a, b in pairs]
    (total,) = sums
    while total.lanes > count:
        total = total.shuffled(range(0, total.lanes, 2)) + total.shuffled(range(1, total.lanes, 2))
    return total.like(INPUT_LENGTH) / (total + _SMALLEST_SQUARE).sqrt()


def squared(values: Vector, total: Vector | None, lanes: int) -> Vector:
    """total + values², in `lanes` lanes."""
    for first in range(0, values.lanes, lanes):
        part = values.shuffled(range(first, first + lanes))
        total = part * part if total is None else part.fma(part, total)
    assert total is not None
    return total


def quantize(values: Vector, factor: Pointer) -> Vector:
    rounded = values.fma(factor.broadcast(values.lanes), ROUNDER)
    return rounded.bitcast(I16).shuffled(range(0, 2 * values.lanes, 2))


@dataclass(frozen=True)
class Int16Direct(Direct):
    """A thread quantizes the windows of a run of pixels into its workspace, and multiplies them as a 1x1 layer would.

    There each microtile has a cache line of factors, one of scales, and its rows.
    """

    def is_possible(self) -> bool:
        return self.groups == 1 and not any(depth % 2 for depth in self.depths) and self._row <= LONGEST_ROW

    @property
    def operand_type(self) -> NumberType:
        return I16

    @property
    def channels_per_step(self) -> int:
        return 2

    @property
    def _row(self) -> int:
        return self.taps * sum(self.depths)

    @property
    def _row_stride(self) -> int:
        """Rows that are a multiple of 1 kB apart would compete for the same sets of the cache."""
        return self._row + 2 * LINE * (self._row % 512 == 0)

    @cached_property
    def _piece(self) -> int:
        """The channels that are quantized at a time."""
        return min(2 * self.target.lanes, 1 << min(self.depths).bit_length() - 1)

    @property
    def _microtile_floats(self) -> int:
        return 2 * LINE + round_up(self.microtile.rows * self._row_stride // 2, LINE)

    @property
    def cached_floats(self) -> int:
        return self.pixels * self._row // 2

    def workspace_floats(self, images: int) -> int:
        return self.run_floats(ceil(self.microtiles / self.runs) * self.microtile.rows)

    def run_floats(self, pixels: int) -> int:
        return LINE + ceil(pixels / self.microtile.rows) * self._microtile_floats

    def multiplying_cycles(self) -> float:
        pieces = self.taps * sum(ceil(depth / self._piece) for depth in self.depths)
        quantizing = (3.5 * pieces + 4) * max(1, self.target.threads // self.runs)
        return self._row / 2 / self.target.int16_gain + 1 + quantizing / (self.pixel_stride // self.lanes)

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        (weights, sizes), panel = equalized(parameters[0].reshape(self.filters, -1, self.taps)), self.microtile.panel
        rows = weights.swapaxes(1, 2).reshape(self.filters, -1)
        scales = weight_scales(np.sqrt(np.einsum("fk,fk->f", rows, rows)), np.maximum(rows.max(1), -rows.min(1)))
        rows *= (1 / scales)[:, None]
        packed, biases, scales = (memory.in_panels(one, panel) for one in (in_pairs(rows), parameters[1], scales))
        tables = memory.placed(self._pixels_read()), memory.zeros(max(self.depths))
        return [packed, biases, *tables, scales, memory.placed(sizes)]

    def _room(self, task: Task, run: Run, number: Int) -> tuple[Pointer, Pointer, list[Pointer]]:
        """A microtile's factors, its scales and its rows."""
        start = task.workspace + ((number - run.first) * self._microtile_floats + LINE)
        rows = (start + 2 * LINE).to(I16)
        return start, start + LINE, [rows + row * self._row_stride for row in range(self.microtile.rows)]

    def prepare(self, task: Task, run: Run) -> None:
        code, lanes = task.code, min(self._piece, self.target.lanes)
        with code.loop(run.first, run.last) as number:
            factors, scales, rows = self._room(task, run, number)

            def add(row: int, place: Number, values: Vector, total: Vector) -> Vector:
                return squared(values, total, lanes)

            def store(row: int, place: Number, values: Vector, total: Vector) -> Vector:
                (rows[row] + place).store(quantize(values, factors + row))
                return total

            factors.store(each := input_factors(self._over_windows(task, run, number, lanes, add)))
            scales.store(each.like(1) / each)
            self._over_windows(task, run, number, lanes, store, fetch=True)

    def _over_windows(
        self,
        task: Task,
        run: Run,
        number: Int,
        lanes: int,
        visit: Callable[[int, Number, Vector, Vector], Vector],
        fetch: bool = False,
    ) -> list[Vector]:
        """Each row's `total = visit(row, place in it, equalized inputs, total)`. The last two pieces may overlap."""
        code, piece, sizes, rows = task.code, self._piece, task.constants(6)[5], self.microtile.rows

        def add_tap(tap: Int, totals: list[Vector]) -> list[Vector]:
            done = 0
            for view in self.sources:
                inputs = self.inputs_of(task, view, view.start(task), run, number, tap)

                def add(
                    turn: Int, totals: list[Vector], view: Any = view, inputs: Any = inputs, done: int = done
                ) -> list[Vector]:
                    channel = (turn * piece).min(view.channels - piece) if view.channels % piece else turn * piece
                    size, place = (sizes + (channel + done)).load(piece), tap * sum(self.depths) + (channel + done)
                    for row in inputs * (fetch and self.is_pointwise):  # for the next microtile
                        for line in range(0, piece, LINE):
                            (row + channel + (rows * view.pixel_stride + line)).prefetch()
                    values = ((row + channel).load(piece) * size for row in inputs)
                    return [visit(row, place, one, totals[row]) for row, one in enumerate(values)]

                totals = code.fold(0, ceil(view.channels / piece), totals, add)
                done += view.channels
            return totals

        return code.fold(0, self.taps, [code.vector(0, lanes)] * rows, add_tap)

    def load_filters(self, start: Pointer) -> list[Vector]:
        return self.microtile.load_row(start.to(I32))

    def step(self, sums: Sequence[Vector], inputs: Sequence[Pointer], weights: Sequence[Vector]) -> list[Vector]:
        return self.microtile.step(sums, [place.to(I32) for place in inputs], weights, dot_int16)

    def sums(self, task: Task, run: Run, number: Int, weights: Pointer, channel: Int) -> list[Vector]:
        tile, (_, scales, rows), constants = self.microtile, self._room(task, run, number), task.constants(5)
        zeros = [task.code.vector(0, tile.lanes, I32)] * (tile.rows * tile.vectors)
        streams = self.next_weights(run, number, weights, 0)
        sums = iter(self.add_channels(task, zeros, rows, weights, self._row, streams))
        per_filter, biases = (tile.load_row(constants[place] + channel) for place in (4, 1))
        return [
            (next(sums).convert(F32) * per_row).fma(scale, bias)
            for per_row in ((scales + row).broadcast(tile.lanes) for row in range(tile.rows))
            for scale, bias in zip(per_filter, biases, strict=True)
        ]

    def __str__(self) -> str:
        return "direct int16"
