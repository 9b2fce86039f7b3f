"""Convolution in int16, where one instruction multiplies two channels and adds them up.

Tensors stay float32 between layers. A kernel quantizes what it is about to multiply, in rows of up to a few hundred
numbers from a pixel's window or from a filter. Each row's scale follows from its Euclidean length. By Cauchy and
Schwarz a sum of products is at most the product of two lengths, so none can overflow and nothing is calibrated.

A channel may have large inputs and small weights, or the reverse, and would then take all the bits of one side and
none of the other. So each channel's weights are first divided by their typical size, and its inputs multiplied by it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import F32, I16, I32, Int, Number, NumberType, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.direct import Direct, Run
from darkparse.compiler.kernels.kernel import ROUNDER, Floats, Task
from darkparse.compiler.target import LINE, round_up

# Rounding lengthens a row by up to half the root of its size. The limits leave room for that, up to _LONGEST_ROW.
INPUT_LENGTH, WEIGHT_LENGTH, LARGEST_WEIGHT = 32_600, 65_000, 32_700
_LONGEST_ROW = 1 << 16
_BEST_ROW = 256  # longer ones round more, and shorter ones spend more on scaling

_SMALLEST_SQUARE = 1e-30  # a row of zeros gets a scale too
_SMALLEST_CHANNEL = 1e-12  # of a layer's largest. Squares of the equalized inputs stay within float32
_ORDINARY_RATIO = 3  # to the median channel. In trained networks such differences say nothing of the inputs

_Visit = Callable[[int, Number, Vector, Vector], Vector]


def equalized(weights: Floats) -> tuple[Floats, Floats]:
    """[filter, channel, tap] weights with channels of about one size, and the factor for each channel's inputs."""
    squares = np.einsum("fct,fct->fc", weights, weights)
    shares = squares / np.maximum(squares.sum(1, keepdims=True), np.float32(_SMALLEST_SQUARE))
    sizes = np.sqrt(shares.sum(0))
    sizes = np.maximum(sizes / max(sizes.max(), 1e-15), np.float32(_SMALLEST_CHANNEL))
    usual = np.median(sizes)
    sizes[(sizes > usual / _ORDINARY_RATIO) & (sizes < usual * _ORDINARY_RATIO)] = usual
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


def squared(pieces: Sequence[Vector], lanes: int, total: Vector | None = None) -> Vector:
    """total + the squares of all the pieces, in `lanes` lanes."""
    first, *others = (
        one.shuffled(range(start, start + lanes)) for one in pieces for start in range(0, one.lanes, lanes)
    )
    total = first * first if total is None else first.fma(first, total)
    for part in others:
        total = part.fma(part, total)
    return total


def quantize(values: Vector, factor: Pointer) -> Vector:
    rounded = values.fma(factor.broadcast(values.lanes), ROUNDER)
    if values.code.module.target.lanes < 16:  # LLVM finds the fewest instructions for each CPU from another spelling
        return rounded.bitcast(I32).convert(I16)
    return rounded.bitcast(I16).shuffled(range(0, 2 * values.lanes, 2))


@dataclass(frozen=True)
class Int16Direct(Direct):
    """A thread quantizes the windows of a run of pixels into its workspace, and multiplies them as a 1x1 layer would.

    A long window is cut into sections, each a row of its own: some taps, or one part of each source's channels. In
    the workspace, each section of a microtile has a cache line of factors, one of scales, and then its rows.
    """

    def is_possible(self) -> bool:
        return self.groups == 1 and not any(depth % 2 for depth in self.depths) and self._row <= _LONGEST_ROW

    @property
    def operand_type(self) -> NumberType:
        return I16

    @property
    def channels_per_step(self) -> int:
        return 2

    @cached_property
    def _taps_per_row(self) -> int:
        fitting = range(1, 3 * _BEST_ROW // 2 // sum(self.depths) + 1)
        return max((count for count in fitting if self.taps % count == 0), default=1)

    @cached_property
    def _parts(self) -> int:
        fitting = range(1, round(sum(self.depths) / _BEST_ROW) + 1)
        return max((count for count in fitting if gcd(*self.depths) % (8 * count) == 0), default=1)

    @property
    def _sections(self) -> int:
        return self.taps // self._taps_per_row * self._parts

    @property
    def _row(self) -> int:
        return self.taps * sum(self.depths) // self._sections

    @cached_property
    def _piece(self) -> int:
        """The channels that are quantized at a time."""
        return min(2 * self.target.lanes, 1 << (min(self.depths) // self._parts).bit_length() - 1)

    @property
    def _section_floats(self) -> int:
        return 2 * LINE + round_up(self.microtile.rows * self._row // 2, LINE)

    @property
    def _header_floats(self) -> int:
        """The workspace's first word, and a microtile's sums so far."""
        return LINE + round_up(self.microtile.rows * self.microtile.panel, LINE) * (self._sections > 1)

    @property
    def cached_floats(self) -> int:
        return self.microtiles * self._sections * self._section_floats

    def run_floats(self, pixels: int) -> int:
        return self._header_floats + ceil(pixels / self.microtile.rows) * self._sections * self._section_floats

    def multiplying_cycles(self) -> float:
        pieces = self._taps_per_row * sum(ceil(depth / self._parts / self._piece) for depth in self.depths)
        quantizing = (3.5 * pieces + 4) * max(1, self.target.threads // self.runs) / (self.pixel_stride // self.lanes)
        return self._sections * (self._row / 2 / self.target.int16_gain + 1 + quantizing)

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        (weights, sizes), panel = equalized(parameters[0].reshape(self.filters, -1, self.taps)), self.microtile.panel
        by_source = np.split(weights.swapaxes(1, 2), np.cumsum(self.depths)[:-1], 2)
        rows = np.concatenate([one.reshape(self.filters, self.taps, self._parts, -1) for one in by_source], 3)
        rows = rows.reshape(self.filters, self._sections, self._row)
        lengths = np.sqrt(np.einsum("fsk,fsk->fs", rows, rows).max(1))
        scales = weight_scales(lengths, np.maximum(rows.max((1, 2)), -rows.min((1, 2))))
        rows *= (1 / scales)[:, None, None]
        packed, biases, scales = (memory.in_panels(one, panel) for one in (in_pairs(rows), parameters[1], scales))
        tables = memory.placed(self._pixels_read()), memory.zeros(max(self.depths))
        return [packed, biases, *tables, scales, memory.placed(sizes)]

    def _room(self, task: Task, run: Run, number: Int, section: Int) -> tuple[Pointer, Pointer, list[Pointer]]:
        """A section's factors, its scales and its rows."""
        start = task.workspace + self._header_floats
        start += ((number - run.first) * self._sections + section) * self._section_floats
        rows = (start + 2 * LINE).to(I16)
        return start, start + LINE, [rows + row * self._row for row in range(self.microtile.rows)]

    def prepare(self, task: Task, run: Run) -> None:
        code, lanes = task.code, min(self._piece, self.target.lanes)
        with code.loop(run.first, run.last) as number, code.loop(0, self._sections) as section:
            factors, scales, rows = self._room(task, run, number, section)

            def measure(row: int, place: Number, values: Vector, total: Vector) -> Vector:
                return squared([values], lanes, total)

            def store(row: int, place: Number, values: Vector, total: Vector) -> Vector:
                (rows[row] + place).store(quantize(values, factors + row))
                return total

            factors.store(each := input_factors(self._over_rows(task, run, number, section, measure)))
            scales.store(each.like(1) / each)
            self._over_rows(task, run, number, section, store, fetch=self.is_pointwise and run.paced_over > 0)

    def _over_rows(
        self, task: Task, run: Run, number: Int, section: Int, visit: _Visit, fetch: bool = False
    ) -> list[Vector]:
        """Each row's `total = visit(row, place in it, equalized inputs, total)`, a piece at a time."""
        code, piece, sizes, rows = task.code, self._piece, task.constants(6)[5], self.microtile.rows

        def add_source(source: int, tap: Int, totals: list[Vector]) -> list[Vector]:
            view, before = self.sources[source], sum(self.depths[:source])
            count, real_tap = view.channels // self._parts, section // self._parts * self._taps_per_row + tap
            inputs, first = (
                self.inputs_of(task, view, view.start(task), run, number, real_tap),
                section % self._parts * count,
            )

            def add(turn: Int, totals: list[Vector]) -> list[Vector]:
                offset = (turn * piece).min(count - piece) if count % piece else turn * piece  # the last two overlap
                size, pixels = (
                    (sizes + (first + offset + before)).load(piece),
                    [one + (first + offset) for one in inputs],
                )
                if self.gate:
                    size *= (self.gate.start(task) + (first + offset)).load(piece)
                for pixel, line in product(pixels * fetch, range(0, piece, LINE)):  # for the next microtile
                    (pixel + (rows * view.pixel_stride + line)).prefetch()
                place = tap * sum(self.depths) + (offset + before // self._parts)
                return [visit(row, place, pixels[row].load(piece) * size, totals[row]) for row in range(rows)]

            return code.fold(0, ceil(count / piece), totals, add)

        def add_tap(tap: Int, totals: list[Vector]) -> list[Vector]:
            for source in range(len(self.sources)):
                totals = add_source(source, tap, totals)
            return totals

        return code.fold(0, self._taps_per_row, [code.vector(0, min(piece, self.target.lanes))] * rows, add_tap)

    def sums(self, task: Task, run: Run, number: Int, weights: Pointer, channel: Int) -> list[Vector]:
        code, tile, constants = task.code, self.microtile, task.constants(5)
        count = tile.rows * tile.vectors

        def of_section(section: Int) -> Iterator[tuple[Vector, Vector]]:
            """Each sum, and its row's scale."""
            (_, scales, rows), done = self._room(task, run, number, section), section * self._row
            zeros, streams = [code.vector(0, tile.lanes, I32)] * count, self.next_weights(run, number, weights, done)
            sums = self.add_channels(task, zeros, rows, weights + done * tile.panel, self._row, streams)
            for place, total in enumerate(sums):
                yield total.convert(F32), (scales + place // tile.vectors).broadcast(tile.lanes)

        if self._sections == 1:
            totals = [total * scale for total, scale in of_section(code.number(0))]
        else:
            places = [task.workspace + (LINE + place * tile.lanes) for place in range(count)]
            tile.store_row(places[0], [code.vector(0, tile.lanes)] * count)
            with code.loop(0, self._sections) as section:
                for (total, scale), place in zip(of_section(section), places, strict=True):
                    place.store(total.fma(scale, place.load(tile.lanes)))
            totals = [place.load(tile.lanes) for place in places]
        per_filter, biases = (tile.load_row(constants[place] + channel) * tile.rows for place in (4, 1))
        return list(map(Vector.fma, totals, per_filter, biases))

    def __str__(self) -> str:
        return "direct int16"
