"""The heart of every convolution: a tile of sums that stays in registers.

It has a row for each of a few pixels, and a few vectors of filters across. Each step multiplies one input of each row
by one weight of each filter, so a load serves several multiplications.
"""

from collections.abc import Callable, Iterable, Sequence
from math import gcd
from typing import NamedTuple

from darkparse.compiler.ir import F32, I8, I16, I32, Function, Number, Pointer, Vector
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.target import Target

_LONGEST_UNROLLED_EPILOGUE = 4  # cycles
_BYTE_PAIRS = {128: "x86.ssse3.pmadd.ub.sw.128", 256: "x86.avx2.pmadd.ub.sw", 512: "x86.avx512.pmaddubs.w.512"}
_WORD_PAIRS = {128: "x86.sse2.pmadd.wd", 256: "x86.avx2.pmadd.wd", 512: "x86.avx512.pmaddw.d.512"}


def dot_int8(inputs: Vector, weights: Vector, total: Vector) -> Vector:
    """total + the products of each lane's four bytes."""
    target, bits = total.code.module.target, total.lanes * 32
    if not target.is_x86:
        return total.intrinsic("aarch64.neon.sdot.v4i32.v16i8", total, inputs.bitcast(I8), weights.bitcast(I8))
    if target.has("avx512vnni"):
        return total.intrinsic(f"x86.avx512.vpdpbusd.{bits}", total, inputs, weights)
    ones = total.code.vector(1, 2 * total.lanes, I16)
    pairs = ones.intrinsic(_BYTE_PAIRS[bits], inputs.bitcast(I8), weights.bitcast(I8))
    return total + total.intrinsic(_WORD_PAIRS[bits], pairs, ones)


def dot_int16(inputs: Vector, weights: Vector, total: Vector) -> Vector:
    """total + the products of each lane's two halves."""
    if total.code.module.target.has("avx512vnni"):
        return total.intrinsic(f"x86.avx512.vpdpwssd.{total.lanes * 32}", total, inputs, weights)
    return total + total.intrinsic(_WORD_PAIRS[total.lanes * 32], inputs.bitcast(I16), weights.bitcast(I16))


_MULTIPLICATIONS = {F32: Vector.fma, I16: dot_int16, I8: dot_int8}


def _products(
    sums: Sequence[Vector], inputs: Iterable[Vector], weights: Sequence[Vector], multiply: Callable[..., Vector]
) -> list[Vector]:
    old = iter(sums)
    return [multiply(value, weight, next(old)) for value in inputs for weight in weights]


def steps_per_turn(target: Target, steps: int) -> int:
    """How far to unroll a loop of so many."""
    return gcd(steps, 2 if target.is_x86 else 4)


class MicroTile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @staticmethod
    def fitting(target: Target, filters: int, most_vectors: int, most_rows: int) -> "MicroTile":
        """The largest tile whose panels divide the filters, with room beside it for a step's operands."""
        lanes = target.lanes_for(filters)
        vectors = next(count for count in range(most_vectors, 0, -1) if target.padded(filters) // lanes % count == 0)
        per_row = vectors + (not target.is_x86)  # see `steps`
        return MicroTile(min((target.registers - vectors - 1) // per_row, most_rows), vectors, lanes)

    @property
    def panel(self) -> int:
        """The filters that it covers."""
        return self.vectors * self.lanes

    def load_row(self, start: Pointer) -> list[Vector]:
        return [(start + vector * self.lanes).load(self.lanes) for vector in range(self.vectors)]

    def store_row(self, start: Pointer, row: Sequence[Vector]) -> None:
        """Several rows go one after another."""
        for vector, value in enumerate(row):
            (start + vector * self.lanes).store(value)

    def step(self, sums: Sequence[Vector], inputs: Sequence[Pointer], weights: Sequence[Vector]) -> list[Vector]:
        """sums[row, vector] += inputs[row] * weights[vector]"""
        return _products(sums, (place.broadcast(self.lanes) for place in inputs), weights, Vector.fma)

    def steps(self, sums: Sequence[Vector], inputs: Sequence[Pointer], weights: Pointer, count: int) -> list[Vector]:
        """Several steps, over four bytes of each row's inputs and a row of weights each. They may be integers.

        Arm multiplies by any lane of a register, so there one load serves a row for all the steps.
        """
        multiply, word = _MULTIPLICATIONS[weights.type], F32 if weights.type == F32 else I32
        places, by_lane = [place.to(word) for place in inputs], not weights.code.module.target.is_x86
        loaded = [place.load(count) for place in places if by_lane]
        for step in range(count):
            row = self.load_row(weights.to(word) + step * self.panel)
            lanes = (values.shuffled([step] * self.lanes) for values in loaded)
            broadcasts = ((place + step).broadcast(self.lanes) for place in places)
            sums = _products(sums, lanes if by_lane else broadcasts, row, multiply)
        return list(sums)

    def finish(
        self, code: Function, sums: Sequence[Vector], epilogue: Epilogue, store: Callable[[Vector, Number, int], None]
    ) -> None:
        """Call `store` with each sum, its row and its first filter. A long epilogue is written for one row only."""
        if epilogue.cycles <= _LONGEST_UNROLLED_EPILOGUE:
            for number, total in enumerate(sums):
                store(total, number // self.vectors, number % self.vectors * self.lanes)
            return
        parked = code.local(len(sums) * self.lanes)
        self.store_row(parked, sums)
        with code.loop(0, len(sums) // self.vectors) as row:
            for vector, total in enumerate(self.load_row(parked + row * self.panel)):
                store(total, row, vector * self.lanes)
