"""Winograd's convolution in int16. See `kernels/int16.py` for how rows are scaled.

Here a row is one point of one tile or filter, over `depth` words of two channels each. The sums of such a short row
are exact, and go on in float32.

A small layer's weights are stored transformed. A large one's would take too long to read that way, so they are stored
as int16 taps and transformed just before use, exactly, and at twice the rate of floats.
"""

from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import I16, Int, Number, NumberType, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.int16 import equalized, in_pairs, input_factors, quantize, squared, weight_scales
from darkparse.compiler.kernels.kernel import Floats, Task
from darkparse.compiler.kernels.winograd.algorithms import Matrix
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.target import LINE, round_up

_MOST_STORED_PAIRS = 128 * 128  # of a channel and a filter
_FILTERS_AT_A_TIME = 32  # while they are packed, so that they stay in the cache


@dataclass(frozen=True)
class Int16Winograd(Winograd):
    """Each source's channels are a multiple of 8."""

    operand_type: ClassVar[NumberType] = I16
    largest_tile: ClassVar[int] = 4

    @property
    def stores_points(self) -> bool:
        return self.channels * self.filters <= _MOST_STORED_PAIRS

    @cached_property
    def depth(self) -> int:
        """It decides which numbers share a scale, so it does not follow the groups, which follow the threads."""
        most = 16 if self.tiles < 16 and not self.stores_points else 32
        common = gcd(*(view.channels // 2 for view in self.sources))
        return max(count for count in range(self.unit, max(most, self.unit) + 1, self.unit) if common % count == 0)

    @property
    def _row_of_scales(self) -> int:
        return 1 << (self.along_x.full.points - 1).bit_length()

    @property
    def scale_floats(self) -> int:
        return round_up(self.along_y.full.points * self._row_of_scales, LINE)

    @property
    def scratch_floats(self) -> int:
        """A tile's factors, then its points as [point][channel]."""
        return self.scale_floats + round_up(self.points * 2 * self.depth, LINE)

    def _tap_factors(self) -> list[Matrix]:
        """Along each axis, what the taps are multiplied by so that their transform needs only whole numbers."""
        return [np.array([1, 2**0.5 if one.window.stride == 1 else 1, 1]) for one in (self.along_y, self.along_x)]

    def weight_transforms(self) -> tuple[Matrix, Matrix]:
        y, x = (
            np.rint(matrix / taps)
            for matrix, taps in zip(super().weight_transforms(), self._tap_factors(), strict=True)
        )
        return y, x

    def constants(self, *parameters: Floats) -> list[NDArray[Any]]:
        weights, sizes = equalized(parameters[0].reshape(self.filters, -1, 9))
        transform = np.kron(*self.weight_transforms()).astype(np.float32)
        weights *= np.kron(*self._tap_factors()).astype(np.float32)
        per_point = np.ones(self.points)
        if self.stores_points:
            points = (transform @ weights.swapaxes(1, 2)).reshape(self.filters, self.points, -1, 2 * self.depth)
            lengths = np.sqrt(np.einsum("fpkc,fpkc->fpk", points, points).max(2))
            each = weight_scales(lengths, np.abs(points).max((2, 3)))
            per_point = (each / each.max(1, keepdims=True)).mean(0)
            scales = (each / per_point).max(1).astype(np.float32)
            pairs = in_pairs(points / (scales[:, None] * per_point)[..., None, None]).swapaxes(1, 2)
        else:
            scales = np.empty(self.filters, np.float32)
            pairs = np.empty((self.filters, self.words, 9), np.int32)
            for first in range(0, self.filters, _FILTERS_AT_A_TIME):
                some = slice(first, first + _FILTERS_AT_A_TIME)
                scales[some], pairs[some] = self._quantized_taps(weights[some], transform)
        return self._laid_out(pairs, parameters[1], scales, sizes, per_point)

    def _laid_out(
        self, pairs: NDArray[np.int32], bias: Floats, scales: Floats, sizes: Floats, per_point: NDArray[Any]
    ) -> list[NDArray[Any]]:
        """`scales` are for each filter's results, `sizes` for each channel's inputs, and `per_point` for its sums."""
        panel, padding = self.microtile.panel, self.sources[0].zeros(self.target, LINE)
        rows = np.zeros((self.along_y.full.points, self._row_of_scales), np.float32)
        rows[:, : self.along_x.full.points] = per_point.reshape(len(rows), -1)
        packed, biases, scales = (memory.in_panels(one, panel) for one in (pairs, bias, scales))
        return [packed, biases, *map(memory.placed, (self.order(), padding, scales, sizes, rows))]

    def _quantized_taps(self, weights: Floats, transform: Floats) -> tuple[Floats, NDArray[np.int32]]:
        """A scale for each filter under which none of its points is too long or too large, and [filter, word, tap]."""
        rows = weights.reshape(len(weights), -1, 2 * self.depth, 9)
        products = (rows.swapaxes(2, 3) @ rows).reshape(-1, 81)
        squares = products @ np.einsum("pi,pj->ijp", transform, transform).reshape(81, -1)
        peaks = (
            (np.abs(weights).reshape(-1, 9) @ np.unique(np.abs(transform), axis=0).T).reshape(len(weights), -1).max(1)
        )
        scales = weight_scales(np.sqrt(np.abs(squares).reshape(len(weights), -1).max(1)), peaks)
        return scales, in_pairs(weights.swapaxes(1, 2) * (1 / scales)[:, None, None]).swapaxes(1, 2)

    def _gather(self, task: Task, group: Int, image: Number) -> None:
        code, (first, last), constants = task.code, self._tiles_of(group), task.constants(7)
        factors, inputs = task.workspace + self.parts_of_workspace[2], self._inputs_and_sums(task, image)[0]
        points, lanes, row = factors + self.scale_floats, self.gathered_lanes, 2 * self.depth
        with code.loop(first, last) as number:
            tile, slot, done = self._tile(task, number), number - first, 0
            for view in self.sources:
                start = view.start(task)
                with code.loop(0, view.channels, row) as channel:
                    with code.loop(0, row, lanes) as offset:
                        size = (constants[5] + (channel + offset + done)).load(lanes)
                        tile.gather(view, start + (channel + offset), constants[3], lanes, points + offset, row, size)
                    word = (channel + done) // 2
                    scales = inputs + self.scales_at(word, slot)
                    self._quantize(
                        task,
                        tile.rows,
                        points,
                        inputs + (word // self.unit * self.unit_plane + slot * self.tile_floats),
                        scales,
                    )
                done += view.channels

    def _quantize(self, task: Task, rows: Int, points: Pointer, destination: Pointer, scales: Pointer) -> None:
        """The first `rows` rows of a tile's points."""
        code, wide, piece = task.code, self.along_x.full.points, 2 * self.unit
        factors, per_point = task.workspace + self.parts_of_workspace[2], task.constants(7)[6]

        def pieces(point: Int) -> list[Vector]:
            start = points + point * (2 * self.depth)
            return [(start + offset).load(piece) for offset in range(0, 2 * self.depth, piece)]

        with code.loop(0, rows) as row:
            place, each = row * self._row_of_scales, self._factors(task, [pieces(row * wide + x) for x in range(wide)])
            (factors + place).store(each)
            (scales + place).store((per_point + place).load(each.lanes) / each)
        with code.loop(0, rows) as row:
            for column in range(wide):
                point = row * wide + column
                for unit, values in enumerate(pieces(point)):
                    quantized = quantize(values, factors + (row * self._row_of_scales + column))
                    (destination + point * self.unit + unit * self.unit_plane).store(quantized)

    def _factors(self, task: Task, pieces: list[list[Vector]]) -> Vector:
        """For some points, each given as pieces of its channels."""
        lanes = min(2 * self.unit, self.target.lanes)
        return input_factors([squared(point, lanes) for point in pieces])

    def scale_of_point(self, row: int, column: int) -> int:
        return row * self._row_of_scales + column

    def per_filter_scales(self, task: Task) -> Pointer | None:
        return task.constants(5)[4]

    def __str__(self) -> str:
        return f"{super().__str__()} int16"


@dataclass(frozen=True)
class Int8Winograd(Int16Winograd):
    """For what `Int8Direct` takes, with half its multiplying time. Its tiles must be on the usual points.

    Those transform int8 inputs and weights to whole numbers that int16 holds, so nothing more is rounded. The largest
    sum, of 64 channels at the points 2 and 2, is 64 * (6 * 7)² * 128 * 63, which is under 2³¹.
    """

    def _tap_factors(self) -> list[Matrix]:
        return [np.ones(3)] * 2

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        weights, bias, scales = parameters
        taps = np.ascontiguousarray(weights.reshape(self.filters, -1, 9).swapaxes(1, 2), np.int16)
        if self.stores_points:
            points = np.kron(*self.weight_transforms()).astype(np.float32) @ taps
            pairs = in_pairs(points.reshape(self.filters, self.points, -1, 2 * self.depth)).swapaxes(1, 2)
        else:
            pairs = taps.view(np.int32).swapaxes(1, 2)
        sizes = np.full(self.channels, 1 / self.sources[0].scale, np.float32)
        return self._laid_out(pairs, bias, scales, sizes, np.ones(self.points))

    def _factors(self, task: Task, pieces: list[list[Vector]]) -> Vector:
        return task.code.vector(1, self._row_of_scales)

    def __str__(self) -> str:
        return super().__str__().replace("int16", "int8")
