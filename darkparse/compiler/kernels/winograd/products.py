"""The multiplications, a row of points at a time. These small functions are shared by all layers that they fit.

Transformed weights would take five to seven times the memory, and reading them would take longer than the multiplying.
So each row of points has its weights transformed just before use, for as many channels as stay in the first cache.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from darkparse.compiler.ir import F32, I16, I32, Function, Int, Number, NumberType, Pointer, Vector
from darkparse.compiler.kernels.microkernel import MicroTile, steps_per_turn
from darkparse.compiler.kernels.winograd.algorithms import combination, to_points
from darkparse.compiler.target import LINE


class WeightsOfRow(NamedTuple):
    """From [word][tap][filter] to [point][word][filter], for the row of points whose factors are `along_y`."""

    along_y: tuple[float, ...]
    along_x: tuple[tuple[float, ...], ...]
    vectors: int
    lanes: int
    depth: int
    type: NumberType

    def write(self, code: Function) -> None:
        source, destination, panel = code.pointer_argument(), code.pointer_argument(), self.vectors * self.lanes
        with code.loop(0, self.depth) as channel:
            for offset in range(0, panel, self.lanes):
                taps = [(source + channel * (9 * panel) + (tap * panel + offset)).load(self.lanes) for tap in range(9)]
                taps = [tap.bitcast(self.type) for tap in taps]
                columns = [combination(self.along_y, taps[column::3]) for column in range(3)]
                for point, value in enumerate(to_points(np.array(self.along_x), columns)):
                    (destination + channel * panel + (point * weight_plane(self.depth, panel) + offset)).store(value)


def weight_plane(depth: int, panel: int) -> int:
    return depth * panel + 3 * LINE  # not a multiple of 4 kB, at which a load waits for an unrelated store


class Strides(NamedTuple):
    """What `Products` is told as it runs: the number of units, the floats from one unit of inputs to the next, those
    from one point's weights and sums to the next's, and how many bytes to fetch ahead with each channel."""

    units: Number
    unit: Number
    weights: Number
    sums: Number
    fetched: Number


class Products(NamedTuple):
    """For each of some points, sums[tile][filter] += inputs[tile][channel] * weights[channel][filter].

    With `scale_floats` the operands are int16, and each tile's sums are multiplied by its scale for the point.
    """

    microtile: MicroTile
    unit: int
    tile_floats: int
    scale_floats: int

    def write(self, code: Function) -> None:
        microtile, unrolled = self.microtile, steps_per_turn(code.module.target, self.unit)
        each = ceil(microtile.rows * unrolled / self.unit)
        inputs, scales, weights, results, ahead, listed = (code.pointer_argument() for _ in range(6))
        word, operand = (I32, I16) if self.scale_floats else (F32, F32)
        points, adds = code.int_argument(), code.int_argument()
        strides = Strides(*(listed.word(number) for number in range(len(Strides._fields))))
        with code.loop(0, points) as point:
            destination = results + point * strides.sums

            def add_unit(unit: Int, sums: list[Vector]) -> list[Vector]:
                start = inputs + (point * self.unit + unit * strides.unit)
                rows = weights + (point * strides.weights + unit * (self.unit * microtile.panel))
                fetching = ahead.plus_bytes((point * strides.units + unit) * strides.fetched * self.unit)

                def add(turn: Int, sums: list[Vector]) -> list[Vector]:
                    channel = turn * unrolled
                    fetching.plus_bytes(channel * strides.fetched).prefetch()
                    for tile in range(each):  # the next point's inputs
                        (start + turn * (each * self.tile_floats) + (tile * self.tile_floats + LINE)).prefetch(1)
                    own, row = start + channel, rows + channel * microtile.panel
                    places = [own + tile * self.tile_floats for tile in range(microtile.rows)]
                    return microtile.steps(sums, places, row.to(operand), unrolled)

                return code.fold(0, self.unit // unrolled, sums, add)

            zeros = [code.vector(0, microtile.lanes, word)] * (microtile.rows * microtile.vectors)
            sums = code.fold(0, strides.units, zeros, add_unit)
            for is_first in (True, False):
                with code.when(adds.equals(0) if is_first else ~adds.equals(0)):
                    self._store(sums, scales + point, destination, is_first)

    def _store(self, sums: list[Vector], scales: Pointer, destination: Pointer, is_first: bool) -> None:
        _, vectors, lanes = self.microtile
        for number, total in enumerate(sums):
            place = destination + number * lanes
            if self.scale_floats:
                total, scale = total.convert(F32), (scales + number // vectors * self.scale_floats).broadcast(lanes)
                place.store(total * scale if is_first else total.fma(scale, place.load(lanes)))
            else:
                place.store(total if is_first else total + place.load(lanes))
