"""The elementwise operations that a kernel applies to a value before storing it: an activation, a residual, or both.

Only primitive operations are written here. Which of them make up an activation is the caller's business.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import log
from typing import NamedTuple

import numpy as np

from darkparse.compiler.ir import F32, I32, Number, Vector
from darkparse.compiler.kernels.kernel import ROUNDER, Task, View

_LARGEST_EXPONENT = 87.0


@cache
def _series() -> list[float]:
    """(e^r - 1) / r to float32's precision, for r within half of ln 2, highest power first."""
    nodes = np.cos(np.pi * (np.arange(6) + 0.5) / 6) * log(2) / 2
    return [float(term) for term in np.polyfit(nodes, np.expm1(nodes) / nodes, 4)]


def _exp(x: Vector, minus: float = 0, largest: float = _LARGEST_EXPONENT) -> Vector:
    """e^x - minus. With `minus=1` it stays precise near zero."""
    x = x.max(-_LARGEST_EXPONENT).min(largest)
    rounded = x.fma(1 / log(2), ROUNDER + 127)
    rest, power = (rounded - (ROUNDER + 127)).fma(-log(2), x), (rounded.bitcast(I32) << 23).bitcast(F32)
    total = x.like(_series()[0])
    for term in _series()[1:]:
        total = total.fma(rest, term)
    return (total * rest).fma(power, power - minus if minus else power)


def _tanh(x: Vector) -> Vector:
    grown = _exp(x + x, 1)
    return grown / (grown + 2)


def _tanh_of_softplus(x: Vector) -> Vector:
    e = _exp(x, largest=20)
    return e * (e + 2) / e.fma(e + 2, 2)


OPERATIONS: dict[str, Callable[..., Vector]] = {
    "add": Vector.__add__,
    "subtract": Vector.__sub__,
    "multiply": Vector.__mul__,
    "divide": Vector.__truediv__,
    "maximum": Vector.max,
    "minimum": Vector.min,
    "round_to_int8": lambda x: x.max(-128).min(127) + ROUNDER - ROUNDER,
    "if_positive": lambda x, yes, no: x.if_above(0, yes, no),
    "exp_minus_one": lambda x: _exp(x, 1),
    "sigmoid": lambda x: x.like(1) / (_exp(x * -1) + 1),
    "tanh": _tanh,
    "tanh_of_softplus": _tanh_of_softplus,
}
_SLOW = frozenset({"exp_minus_one", "sigmoid", "tanh", "tanh_of_softplus"})


class Result(NamedTuple):
    """The value after this many operations. Result(0) is what the kernel itself computed."""

    ops: int


Operand = Result | View | float


class Op(NamedTuple):
    operation: str
    operands: tuple[Operand, ...]


Finish = Callable[[Vector, Number, Number], Vector]
"""From a value, its pixel's number and its first channel to what is stored."""


@dataclass(frozen=True)
class Epilogue:
    ops: tuple[Op, ...] = ()

    @property
    def cycles(self) -> float:
        """Roughly, for one vector."""
        return sum(6 if op.operation in _SLOW else 0.5 for op in self.ops)

    @property
    def views(self) -> list[View]:
        return list(dict.fromkeys(one for op in self.ops for one in op.operands if isinstance(one, View)))

    def bind(self, task: Task) -> Finish:
        starts = {view: view.start(task) for view in self.views}

        def finish(own: Vector, pixel: Number, channel: Number) -> Vector:
            def value_of(operand: Operand) -> Vector:
                if isinstance(operand, View):  # a tensor of one pixel applies to every pixel
                    place = channel + pixel * operand.pixel_stride if operand.height * operand.width > 1 else channel
                    return (starts[operand] + place).load(own.lanes)
                return values[operand.ops] if isinstance(operand, Result) else own.like(operand)

            values = [own]
            for op in self.ops:
                values.append(OPERATIONS[op.operation](*map(value_of, op.operands)))
            return values[-1]

        return finish
