"""The elementwise operations that a kernel applies to a value before storing it: an activation, a residual, or both.

Only primitive operations are written here, each with its derivative. Which of them make up an activation is the
caller's business, and its gradient follows by the chain rule.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from math import log
from typing import Any, NamedTuple

import numpy as np

from darkparse.compiler.ir import F32, I32, Number, Vector
from darkparse.compiler.kernels.kernel import ROUNDER, Task, View

_LARGEST_EXPONENT = 87.0
_ROUND_DOWN = 9


@cache
def _fitted(function: Callable[[Any], Any], low: float, high: float, degree: int) -> list[float]:
    """A polynomial's terms, highest power first."""
    nodes = low + (high - low) * (np.cos(np.pi * (np.arange(6) + 0.5) / 6) + 1) / 2
    return [float(term) for term in np.polyfit(nodes, function(nodes), degree)]


def _polynomial(x: Vector, terms: list[float]) -> Vector:
    return reduce(lambda total, term: total.fma(x, term), terms[1:], x.like(terms[0]))


def _relative_growth(x: Any) -> Any:
    return np.expm1(x) / x


def _exp(x: Vector, minus: float = 0) -> Vector:
    """e^x - minus, to float32's precision. With `minus=1` it stays precise near zero."""
    if not minus and x.lanes == 16 and x.code.module.target.has("avx512f"):
        return _power_of_two(x * (1 / log(2)))
    x = x.max(-_LARGEST_EXPONENT).min(_LARGEST_EXPONENT)
    rounded = x.fma(1 / log(2), ROUNDER + 127)
    rest, power = (rounded - (ROUNDER + 127)).fma(-log(2), x), (rounded.bitcast(I32) << 23).bitcast(F32)
    growth = _polynomial(rest, _fitted(_relative_growth, -log(2) / 2, log(2) / 2, 4)) * rest
    return growth.fma(power, power - minus if minus else power)


def _power_of_two(x: Vector) -> Vector:
    """AVX-512 has one instruction for the fraction of x, and one that multiplies by 2 to its floor."""
    every_lane = x, "i16 -1", "i32 4"
    fraction = x.intrinsic("x86.avx512.mask.reduce.ps.512", x, f"i32 {_ROUND_DOWN}", *every_lane)
    return x.intrinsic(
        "x86.avx512.mask.scalef.ps.512", _polynomial(fraction, _fitted(np.exp2, 0, 1, 5)), x, *every_lane
    )


def _tanh(x: Vector) -> Vector:
    grown = _exp(x + x, 1)
    return grown / (grown + 2)


def _tanh_of_softplus(x: Vector) -> Vector:
    e = _exp(x.min(20))
    return e * (e + 2) / e.fma(e + 2, 2)


OPERATIONS: dict[str, Callable[..., Vector]] = {
    "add": Vector.__add__,
    "subtract": Vector.__sub__,
    "multiply": Vector.__mul__,
    "divide": Vector.__truediv__,
    "maximum": Vector.max,
    "minimum": Vector.min,
    "round_to_int8": lambda x: x.max(-128).min(127) + ROUNDER - ROUNDER,
    "if_above": Vector.if_above,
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


_Term = Any
"""An operand, or an `Op` whose operands are terms."""


def _plus(a: _Term, b: _Term) -> _Term:
    return b if a == 0 else a if b == 0 else Op("add", (a, b))


def _times(a: _Term, b: _Term) -> _Term:
    return 0.0 if 0 in (a, b) else b if a == 1 else a if b == 1 else Op("multiply", (a, b))


def _minus(a: _Term, b: _Term) -> _Term:
    return a if b == 0 else Op("subtract", (a, b))


# Each takes the operation's result, its operands, and then the derivatives of those.
_DERIVATIVES: dict[str, Callable[..., _Term]] = {
    "add": lambda y, a, b, da, db: _plus(da, db),
    "subtract": lambda y, a, b, da, db: _minus(da, db),
    "multiply": lambda y, a, b, da, db: _plus(_times(da, b), _times(db, a)),
    "divide": lambda y, a, b, da, db: Op("divide", (_minus(da, _times(db, y)), b)),
    "maximum": lambda y, a, b, da, db: Op("if_above", (a, b, da, db)),
    "minimum": lambda y, a, b, da, db: Op("if_above", (b, a, da, db)),
    "if_above": lambda y, a, b, yes, no, da, db, d_yes, d_no: Op("if_above", (a, b, d_yes, d_no)),
    "exp_minus_one": lambda y, x, dx: _times(dx, _plus(y, 1.0)),
    "sigmoid": lambda y, x, dx: _times(dx, _minus(y, _times(y, y))),
    "tanh": lambda y, x, dx: _times(dx, _minus(1.0, _times(y, y))),
    "tanh_of_softplus": lambda y, x, dx: _times(dx, _times(Op("sigmoid", (x,)), _minus(1.0, _times(y, y)))),
}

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
            def load(view: View) -> Vector:  # a tensor of one pixel applies to every pixel
                place = channel + pixel * view.pixel_stride if view.height * view.width > 1 else channel
                return (starts[view] + place).load(own.lanes)

            return self.apply(own, load)

        return finish

    def apply(self, own: Vector, load: Callable[[View], Vector]) -> Vector:
        def value_of(operand: Operand) -> Vector:
            if isinstance(operand, View):
                return load(operand)
            return values[operand.ops] if isinstance(operand, Result) else own.like(operand)

        values = [own]
        for op in self.ops:
            values.append(OPERATIONS[op.operation](*map(value_of, op.operands)))
        return values[-1]

    def backward(self, source: View, wanted: View, read: Callable[[View], View] = lambda view: view) -> "Epilogue":
        """From the gradient of the result to that of the `wanted` view. `source` holds what this epilogue started from.

        `read` is asked where to find each view that the derivative depends on. A derivative of 1 gives no operations.
        """
        terms: list[tuple[_Term, _Term]] = [(source, float(source == wanted))]
        for op in self.ops:
            pairs = (terms[one.ops] if isinstance(one, Result) else (one, float(one == wanted)) for one in op.operands)
            values, derivatives = zip(*pairs, strict=True)
            result = Op(op.operation, values)
            terms.append((result, _DERIVATIVES[op.operation](result, *values, *derivatives)))
        ops: list[Op] = []

        @cache
        def operand(term: _Term) -> _Term:
            if not isinstance(term, Op):
                return read(term) if isinstance(term, View) else term
            ops.append(Op(term.operation, tuple(map(operand, term.operands))))
            return Result(len(ops))

        if (derivative := terms[-1][1]) != 1:
            operand(Op("multiply", (Result(0), derivative)))
        return Epilogue(tuple(ops))
