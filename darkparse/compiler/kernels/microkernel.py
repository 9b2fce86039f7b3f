"""The heart of every convolution: a tile of sums that stays in registers.

It has a row for each of a few pixels, and a few vectors of filters across. Each step multiplies one input of each row
by one weight of each filter, so a load serves several multiplications.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from darkparse.compiler.ir import I8, I16, Function, Number, Pointer, Vector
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


class MicroTile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @staticmethod
    def fitting(target: Target, filters: int, most_vectors: int, most_rows: int) -> "MicroTile":
        """The largest tile whose panels divide the filters, with room beside it for a step's operands."""
        lanes = target.lanes_for(filters)
        vectors = next(count for count in range(most_vectors, 0, -1) if target.padded(filters) // lanes % count == 0)
        return MicroTile(min((target.registers - vectors - 1) // vectors, most_rows), vectors, lanes)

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

    def step(
        self,
        sums: Sequence[Vector],
        inputs: Sequence[Pointer],
        weights: Sequence[Vector],
        fma: Callable[[Vector, Vector, Vector], Vector] = Vector.fma,
    ) -> list[Vector]:
        """sums[row, vector] += inputs[row] * weights[vector]"""
        old, new = iter(sums), []
        for place in inputs:
            value = place.broadcast(self.lanes)
            new += [fma(value, weight, next(old)) for weight in weights]
        return new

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
