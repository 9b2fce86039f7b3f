"""An ONNX graph as plain Python objects, with its constants as NumPy arrays so that weights are never copied."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Operand: TypeAlias = "Value | NDArray[Any] | float | Sequence[int] | None"


@dataclass
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""


@dataclass(frozen=True)
class Port:
    """An input or output of a graph. A dimension given as a name is free."""

    name: str
    shape: tuple[int | str, ...] | None = None
    dtype: type[np.generic] = np.float32


@dataclass
class Graph:
    """Nodes are kept in an order in which they can run."""

    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    opset: int = 13

    def __post_init__(self) -> None:
        self._scope = ""
        self._uses: Counter[str] = Counter()
        self._taken = {*self.constants, *(name for node in self.nodes for name in (node.name, *node.outputs))}

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Start the names of everything made inside the block with `name`."""
        outer, self._scope = self._scope, f"{self._scope}{name}/"
        try:
            yield
        finally:
            self._scope = outer

    def input(self, name: str, shape: Sequence[int | str] | None, dtype: type[np.generic] = np.float32) -> Value:
        self.inputs.append(Port(name, None if shape is None else tuple(shape), dtype))
        return Value(self, name)

    def output(
        self, value: Value, name: str, shape: Sequence[int | str] | None = None, dtype: type[np.generic] = np.float32
    ) -> None:
        """Return `value` under `name`. The value keeps its own name as well."""
        self.nodes.append(Node("Identity", [value.name], [name], name=name))
        self.outputs.append(Port(name, None if shape is None else tuple(shape), dtype))

    def constant(self, array: NDArray[Any], name: str = "constant") -> Value:
        name = self._unique(name)
        self.constants[name] = array
        return Value(self, name)

    def op(self, op: str, *inputs: Operand, **attributes: Any) -> Value:
        """Add a node. A number becomes a float32 constant, a list an int64 one, and None an omitted input."""
        return self.multi_op(op, 1, *inputs, **attributes)[0]

    def multi_op(self, op: str, count: int, *inputs: Operand, domain: str = "", **attributes: Any) -> list[Value]:
        """Add a node that has `count` outputs."""
        names = [self._name_of(operand) for operand in inputs]
        outputs = [self._unique(op) for _ in range(count)]
        self.nodes.append(Node(op, names, outputs, attributes, outputs[0], domain))
        return [Value(self, name) for name in outputs]

    def cut(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> Graph:
        """The part that computes the tensors named by `outputs` from those named by `inputs`."""
        given = {port.name for port in inputs}
        needed = {port.name for port in outputs} - given
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(name for name in node.inputs if name not in given)
        constants = {name: array for name, array in self.constants.items() if name in needed}
        return replace(self, inputs=list(inputs), outputs=list(outputs), nodes=nodes[::-1], constants=constants)

    def _name_of(self, operand: Operand) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Value):
            return operand.name
        if not isinstance(operand, np.ndarray):
            operand = np.array(operand, np.int64 if isinstance(operand, Sequence) else np.float32)
        return self.constant(operand).name

    def _unique(self, stem: str) -> str:
        name = stem = self._scope + stem
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._taken.add(name)
        return name


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Arithmetic and slicing add nodes, so one formula serves both arrays and graphs."""

    graph: Graph = field(repr=False)
    name: str

    __array_ufunc__ = None  # makes `array * value` come here

    def op(self, op: str, *others: Operand, **attributes: Any) -> Value:
        return self.graph.op(op, self, *others, **attributes)

    def reshape(self, *shape: int) -> Value:
        """As in ONNX: 0 keeps the dimension at that position, and -1 takes what is left."""
        return self.op("Reshape", shape)

    def transpose(self, *order: int) -> Value:
        return self.op("Transpose", perm=order)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Value:
        parts = key if isinstance(key, tuple) else (key,)
        cuts = {axis: part for axis, part in enumerate(parts) if part != slice(None)}
        starts = [part.start or 0 for part in cuts.values()]
        stops = [2**31 - 1 if part.stop is None else part.stop for part in cuts.values()]
        return self.op("Slice", starts, stops, list(cuts), [part.step or 1 for part in cuts.values()])

    def __add__(self, other: Operand) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.op("Div", other)

    def __rsub__(self, other: Operand) -> Value:
        return self.graph.op("Sub", other, self)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.graph.op("Div", other, self)

    def __neg__(self) -> Value:
        return self.op("Neg")

    __radd__ = __add__
    __rmul__ = __mul__
