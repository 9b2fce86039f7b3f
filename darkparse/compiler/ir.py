"""Typed values, and the functions that hold them, as LLVM's text. Arithmetic on a value writes an instruction.

Python's own `for` and `if` run while the code is written: they unroll and specialise it. `loop`, `fold` and `when`
become loops and branches in the code.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

from darkparse.compiler.target import Target

_DENORMALS_ARE_ZERO = 0x8040  # in x86's register MXCSR


class NumberType(NamedTuple):
    name: str
    bytes: int

    def __repr__(self) -> str:
        return self.name


F32, I32, I16, I8 = NumberType("float", 4), NumberType("i32", 4), NumberType("i16", 2), NumberType("i8", 1)


@dataclass(frozen=True, eq=False)
class Register:
    code: Function
    name: str

    kind: ClassVar[str]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("This is known only when the code runs. Use `when` or `select`.")


class Flag(Register):
    kind = "i1"

    def __and__(self, other: Flag) -> Flag:
        return Flag(self.code, self.code.assign(f"and {self}, {other.name}"))

    def __invert__(self) -> Flag:
        return Flag(self.code, self.code.assign(f"xor {self}, true"))

    def select(self, yes: Number, no: Number) -> Int:
        return Int(self.code, self.code.assign(f"select {self}, {as_operand(yes)}, {as_operand(no)}"))

    def select_pointer(self, yes: Pointer, no: Pointer) -> Pointer:
        return replace(yes, name=self.code.assign(f"select {self}, {yes}, {no}"))


class Int(Register):
    """A 64-bit integer. `//` and `%` are for numbers that are not negative."""

    kind = "i64"

    def _with(self, instruction: str, other: Number) -> str:
        return self.code.assign(f"{instruction} {self}, {other.name if isinstance(other, Int) else int(other)}")

    def __add__(self, other: Number) -> Int:
        return self if other == 0 else Int(self.code, self._with("add", other))

    def __sub__(self, other: Number) -> Int:
        return self if other == 0 else Int(self.code, self._with("sub", other))

    def __rsub__(self, other: int) -> Int:
        return Int(self.code, str(other)) - self

    def __mul__(self, other: Number) -> Int:
        return self if other == 1 else Int(self.code, self._with("mul", other))

    def __floordiv__(self, other: Number) -> Int:
        return self if other == 1 else Int(self.code, self._with("udiv", other))

    def __mod__(self, other: Number) -> Int:
        return Int(self.code, self._with("urem", other))

    def __or__(self, other: Number) -> Int:
        return Int(self.code, self._with("or", other))

    def __lt__(self, other: Number) -> Flag:
        return Flag(self.code, self._with("icmp slt", other))

    def __gt__(self, other: Number) -> Flag:
        return Flag(self.code, self._with("icmp sgt", other))

    def equals(self, other: Number) -> Flag:
        return Flag(self.code, self._with("icmp eq", other))

    def within(self, length: Number) -> Flag:
        """Whether 0 <= self < length."""
        return Flag(self.code, self._with("icmp ult", length))

    def min(self, other: Number) -> Int:
        return (self < other).select(self, other)

    def max(self, other: Number) -> Int:
        return (self > other).select(self, other)

    __radd__ = __add__
    __rmul__ = __mul__


@dataclass(frozen=True, eq=False)
class Pointer(Register):
    """The address of numbers of one type. Adding to it steps over those."""

    type: NumberType = F32

    kind = "ptr"

    def __add__(self, count: Number) -> Self:
        return self if count == 0 else self._step(self.type.name, count)

    def plus_bytes(self, count: Number) -> Self:
        return self._step("i8", count)

    def plus_words(self, count: Number) -> Self:
        """A word is an int64, here and in `word`, `set_word` and `pointer`."""
        return self._step("i64", count)

    def _step(self, over: str, count: Number) -> Self:
        return replace(self, name=self.code.assign(f"getelementptr {over}, {self}, {as_operand(count)}"))

    def to(self, type: NumberType) -> Pointer:
        """The same address, for numbers of another type."""
        return Pointer(self.code, self.name, type)

    def load(self, lanes: int) -> Vector:
        loaded = self.code.assign(f"load <{lanes} x {self.type.name}>, {self}, align {self.type.bytes}")
        return Vector(self.code, loaded, lanes, self.type)

    def store(self, vector: Vector) -> None:
        self.code.lines.append(f"store {vector}, {self}, align {self.type.bytes}")

    def broadcast(self, lanes: int) -> Vector:
        """The number at this address, in every lane."""
        return self.load(1).shuffled([0] * lanes)

    def word(self, index: Number = 0) -> Int:
        return Int(self.code, self.code.assign(f"load i64, {self.plus_words(index)}"))

    def set_word(self, index: Number, value: Number | Pointer) -> None:
        self.code.lines.append(f"store {as_operand(value)}, {self.plus_words(index)}")

    def pointer(self, index: Number = 0) -> Pointer:
        return Pointer(self.code, self.code.assign(f"load ptr, {self.plus_words(index)}"))

    def int32(self, index: Number = 0) -> Int:
        loaded = self.code.assign(f"load i32, {self._step('i32', index)}")
        return Int(self.code, self.code.assign(f"sext i32 {loaded} to i64"))

    def atomic_add(self) -> Int:
        """Add one to the word here and give its old value, which no other thread then gets."""
        return Int(self.code, self.code.assign(f"atomicrmw add {self}, i64 1 monotonic"))

    def prefetch(self, cache_level: int = 2, for_writing: bool = False) -> None:
        """Start fetching this cache line. Any address is allowed."""
        self.code.intrinsic(
            "void", "prefetch.p0", str(self), f"i32 {int(for_writing)}", f"i32 {4 - cache_level}", "i32 1"
        )


@dataclass(frozen=True, eq=False)
class Vector(Register):
    """Some numbers of one type. A plain number beside one stands for itself in every lane. Integers wrap around."""

    lanes: int
    type: NumberType = F32

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"<{self.lanes} x {self.type.name}>"

    def like(self, other: Factor) -> Vector:
        return other if isinstance(other, Vector) else self.code.vector(other, self.lanes, self.type)

    def _made_by(self, instruction: str) -> Vector:
        return Vector(self.code, self.code.assign(instruction), self.lanes, self.type)

    def _with(self, instruction: str, other: Factor) -> Vector:
        return self._made_by(f"{'f' * (self.type == F32)}{instruction} {self}, {self.like(other).name}")

    def __add__(self, other: Factor) -> Vector:
        return self._with("add", other)

    def __sub__(self, other: Factor) -> Vector:
        return self._with("sub", other)

    def __mul__(self, other: Factor) -> Vector:
        return self._with("mul", other)

    def __truediv__(self, other: Factor) -> Vector:
        return self._with("div", other)

    def __lshift__(self, bits: int) -> Vector:
        return self._with("shl", bits)

    def __rshift__(self, bits: int) -> Vector:
        return self._with("ashr", bits)

    def __xor__(self, other: Factor) -> Vector:
        return self._with("xor", other)

    def intrinsic(self, name: str, *operands: Vector | str) -> Vector:
        """One of LLVM's own functions, whose result is of this vector's kind."""
        return replace(self, name=self.code.intrinsic(self.kind, name, *map(str, operands)))

    def fma(self, factor: Factor, term: Factor) -> Vector:
        """self * factor + term, in one instruction where the CPU has it."""
        return self.intrinsic(f"fmuladd.v{self.lanes}f32", self, self.like(factor), self.like(term))

    def sqrt(self) -> Vector:
        return self.intrinsic(f"sqrt.v{self.lanes}f32", self)

    def if_above(self, bound: Factor, yes: Factor, no: Factor) -> Vector:
        above = self.code.assign(f"{'fcmp ogt' if self.type == F32 else 'icmp sgt'} {self}, {self.like(bound).name}")
        return self._made_by(f"select <{self.lanes} x i1> {above}, {self.like(yes)}, {self.like(no)}")

    def max(self, other: Factor) -> Vector:
        """A NaN stays a NaN, here and in `min`."""
        return self._on_arm("maximum", other) if self._is_arm_float else self.like(other).if_above(self, other, self)

    def min(self, other: Factor) -> Vector:
        return self._on_arm("minimum", other) if self._is_arm_float else self.if_above(other, other, self)

    @property
    def _is_arm_float(self) -> bool:
        """Each architecture has one instruction for its own way of keeping a NaN, and needs several for the other's."""
        return self.type == F32 and not self.code.module.target.is_x86

    def _on_arm(self, name: str, other: Factor) -> Vector:
        return self.intrinsic(f"{name}.v{self.lanes}f32", self, self.like(other))

    def bitcast(self, type: NumberType) -> Vector:
        """The same bits as numbers of another type."""
        return self._cast("bitcast", type, self.lanes * self.type.bytes // type.bytes)

    def convert(self, type: NumberType) -> Vector:
        """Integers as floats, or as integers of another width."""
        return self._cast("sitofp" if type == F32 else "trunc" if type.bytes < self.type.bytes else "sext", type)

    def _cast(self, instruction: str, type: NumberType, lanes: int = 0) -> Vector:
        if type == self.type:
            return self
        lanes = lanes or self.lanes
        return Vector(self.code, self.code.assign(f"{instruction} {self} to <{lanes} x {type.name}>"), lanes, type)

    def shuffled(self, picks: Sequence[int], other: Vector | None = None) -> Vector:
        """The lanes with these numbers. Those of `other` are numbered after its own."""
        mask = f"<{', '.join(f'i32 {pick}' for pick in picks)}>" if any(picks) else "zeroinitializer"
        second = f"{self.kind} poison" if other is None else other
        name = self.code.assign(f"shufflevector {self}, {second}, <{len(picks)} x i32> {mask}")
        return Vector(self.code, name, len(picks), self.type)


Number = Int | int
Factor = Vector | float


def as_operand(value: Register | int) -> str:
    return str(value) if isinstance(value, Register) else f"i64 {int(value)}"


class Module:
    """Functions that are compiled together."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: set[str] = set()
        self._names: dict[Hashable, str] = {}
        self._definitions: list[str] = []

    def define(self, key: Hashable, body: Callable[[Function], Number | Pointer | None]) -> str:
        """The name of the function that `body` writes. It is written once for each key."""
        if key not in self._names:
            self._names[key] = name = f"f{len(self._names)}"
            function = Function(self)
            self._definitions.append(function.definition(name, body(function)))
        return self._names[key]

    def __str__(self) -> str:
        return "\n".join([*sorted(self.declarations), *self._definitions])


class Function:
    """Its arguments are declared by asking for them, in order."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.lines: list[str] = []
        self._arguments: list[Register] = []
        self._locals: list[str] = []
        self._block = "entry"

    def assign(self, instruction: str) -> str:
        self.lines.append(f"{(name := f'%v{len(self.lines)}')} = {instruction}")
        return name

    def intrinsic(self, result: str, name: str, *arguments: str) -> str:
        """Call one of LLVM's own functions. Each argument is a type and a value."""
        kinds = (text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in arguments)
        self.module.declarations.add(f"declare {result} @llvm.{name}({', '.join(kinds)})")
        call = f"call {result} @llvm.{name}({', '.join(arguments)})"
        if result != "void":
            return self.assign(call)
        self.lines.append(call)
        return ""

    def pointer_argument(self) -> Pointer:
        self._arguments.append(argument := Pointer(self, f"%a{len(self._arguments)}"))
        return argument

    def int_argument(self) -> Int:
        self._arguments.append(argument := Int(self, f"%a{len(self._arguments)}"))
        return argument

    def number(self, number: Number) -> Int:
        return number if isinstance(number, Int) else Int(self, str(number))

    def vector(self, number: float, lanes: int, type: NumberType = F32) -> Vector:
        if type != F32:
            return Vector(self, f"splat ({type.name} {int(number)})", lanes, type)
        (rounded,) = struct.unpack("f", struct.pack("f", number))
        return Vector(self, f"splat (float 0x{struct.pack('>d', rounded).hex()})", lanes)

    def local(self, floats: int) -> Pointer:
        """Room on the stack. Keep it under 2 kB, since Windows needs a library call for frames over 4 kB."""
        self._locals.append(f"{(name := f'%l{len(self._locals)}')} = alloca [{floats} x float], align 64")
        return Pointer(self, name)

    def call(self, function: str | Pointer, *arguments: Number | Pointer) -> Int:
        """Call a function of this module by name, or any by address. The result is what it returned, if anything."""
        callee = f"@{function}" if isinstance(function, str) else function.name
        return Int(self, self.assign(f"call i64 {callee}({', '.join(map(as_operand, arguments))})"))

    def address_of(self, function: str) -> Pointer:
        return Pointer(self, f"@{function}")

    @contextmanager
    def loop(self, start: Number, stop: Number, step: int = 1) -> Iterator[Int]:
        with self._loop(start, stop, step, []) as index:
            yield index

    def fold(
        self, start: Number, stop: Number, sums: Sequence[Vector], body: Callable[[Int, list[Vector]], list[Vector]]
    ) -> list[Vector]:
        """`sums = body(index, sums)` in a loop. The sums stay in registers."""
        carried = list(sums)
        with self._loop(start, stop, 1, carried) as index:
            carried[:] = body(index, list(carried))
        return carried

    @contextmanager
    def when(self, condition: Flag) -> Iterator[None]:
        then, after = self._labels("then", "after")
        self.lines.append(f"br {condition}, label %{then}, label %{after}")
        self._start(then)
        yield
        self.lines.append(f"br label %{after}")
        self._start(after)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Flag], None]]:
        """An endless loop. It gives a function that leaves the loop unless a flag is set."""
        again, after = self._labels("again", "after")

        def go_on_if(condition: Flag) -> None:
            (rest,) = self._labels("rest")
            self.lines.append(f"br {condition}, label %{rest}, label %{after}")
            self._start(rest)

        self.lines.append(f"br label %{again}")
        self._start(again)
        yield go_on_if
        self.lines.append(f"br label %{again}")
        self._start(after)

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Dead filters have weights near 1e-38, over which x86 takes a hundred times longer."""
        if self.module.target.is_x86:
            usual, quick = self.local(2), self.local(2)
            self.intrinsic("void", "x86.sse.stmxcsr", str(usual))
            quick.set_word(0, usual.int32() | _DENORMALS_ARE_ZERO)
            self.intrinsic("void", "x86.sse.ldmxcsr", str(quick))
        yield
        if self.module.target.is_x86:
            self.intrinsic("void", "x86.sse.ldmxcsr", str(usual))

    def leave(self, result: Number | Pointer) -> None:
        self.lines.append(f"ret {self._as_result(result)}")
        self._start(*self._labels("unreached"))

    def definition(self, name: str, result: Number | Pointer | None) -> str:
        ending = f"ret {self._as_result(result)}"
        heading = f"define internal i64 @{name}({', '.join(map(str, self._arguments))}) nounwind noinline {{"
        return "\n".join([heading, "entry:", *self._locals, *self.lines, ending, "}"])

    def _as_result(self, result: Number | Pointer | None) -> str:
        if isinstance(result, Pointer):
            return f"i64 {self.assign(f'ptrtoint {result} to i64')}"
        return "i64 undef" if result is None else as_operand(result)

    @contextmanager
    def _loop(self, start: Number, stop: Number, step: int, carried: list[Vector]) -> Iterator[Int]:
        """`carried` holds the first values, then those of each turn, which the block replaces, and then the last."""
        turns = len(range(start, stop, step)) if isinstance(start, int) and isinstance(stop, int) else 0
        if turns == 1:
            yield self.number(start)
            return
        before, (body, after), first = self._block, self._labels("loop", "after"), list(carried)
        self.lines.append(
            f"br label %{body}" if turns else f"br {self.number(start) < stop}, label %{body}, label %{after}"
        )
        self._start(body)
        top = len(self.lines)  # where the phi instructions go, once their second values are known
        index, carried[:] = Int(self, self.assign("")), [replace(value, name=self.assign("")) for value in first]
        yield index
        following = index + step
        self.lines.append(f"br {following < stop}, label %{body}, label %{after}")
        pairs = zip([self.number(start), *first], [following, *carried], strict=True)
        phis = [f"phi {old.kind} [{old.name}, %{before}], [{new.name}, %{self._block}]" for old, new in pairs]
        for line, phi in enumerate(phis, top):
            self.lines[line] += phi
        self._start(after)
        if not turns:
            carried[:] = [replace(value, name=self.assign(phi)) for value, phi in zip(first, phis[1:], strict=True)]

    def _labels(self, *purposes: str) -> list[str]:
        return [f"{purpose}{len(self.lines)}" for purpose in purposes]

    def _start(self, microtile: str) -> None:
        self.lines.append(f"{microtile}:")
        self._block = microtile
