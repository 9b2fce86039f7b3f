"""What every pass needs in order to read one graph and write another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from darkparse.graph.builder import Graph, Node, Value

ELEMENTWISE = frozenset(
    {
        "Add",
        "Clip",
        "Div",
        "Elu",
        "Exp",
        "HardSigmoid",
        "LeakyRelu",
        "Mul",
        "Neg",
        "Relu",
        "Selu",
        "Sigmoid",
        "Softplus",
        "Sub",
        "Tanh",
    }
)

_DEFAULTS = {
    "pads": 0,
    "strides": 1,
    "dilations": 1,
    "group": 1,
    "ceil_mode": 0,
    "storage_order": 0,
    "auto_pad": "NOTSET",
}


class Edit:
    """A graph being rewritten: a pass goes through `pending()` and keeps or replaces each node."""

    def __init__(self, old: Graph) -> None:
        self.old = old
        self.new = replace(old, constants=dict(old.constants))  # made with the old nodes, so their names stay taken
        self.new.nodes = []
        self._absorbed: set[int] = set()
        self._readers: dict[str, list[Node | None]] = {port.name: [None] for port in old.outputs}
        for node in old.nodes:
            for name in node.inputs:
                self._readers.setdefault(name, []).append(node)

    def readers(self, name: str) -> list[Node | None]:
        """The nodes that read a tensor. None stands for the graph's caller."""
        return self._readers.get(name, [])

    def only_reader(self, node: Node, *ops: str) -> Node | None:
        """The one node that reads the result of `node`, if it is one of these standard operators."""
        match self.readers(node.outputs[0]):
            case [Node(domain="", outputs=[_]) as reader] if reader.op in ops:
                return reader
        return None

    def only_readers(self, node: Node, *ops: str) -> list[Node]:
        """The nodes after `node`, if they are these operators in turn and each alone reads the one before it."""
        chain = [node]
        for op in ops:
            if not (reader := self.only_reader(chain[-1], op)):
                return []
            chain.append(reader)
        return chain[1:]

    def absorb(self, *nodes: Node) -> None:
        """Skip these later nodes: their work is done by what replaces the current one."""
        self._absorbed.update(map(id, nodes))

    def release(self, node: Node) -> None:
        """Let go, in both graphs, of the constants that only this replaced node read."""
        for name in node.inputs[1:]:
            if self.readers(name) == [node]:
                del self.old.constants[name], self.new.constants[name]

    def pending(self) -> Iterator[Node]:
        return (node for node in self.old.nodes if id(node) not in self._absorbed)

    def keep(self, node: Node) -> None:
        self.new.nodes.append(node)

    def value(self, name: str) -> Value:
        return Value(self.new, name)

    def name_last(self, name: str) -> None:
        """Make the newest node produce the old graph's tensor `name`."""
        self.new.nodes[-1].outputs = [name]

    def finish(self) -> Graph:
        """The new graph, without whatever it no longer needs."""
        return self.new.cut(self.new.inputs, self.new.outputs)


def settings_of(node: Node) -> dict[str, Any]:
    """The attributes of a convolution or pool that differ from ONNX's defaults."""
    return {
        key: np.array(value).tolist()
        for key, value in node.attributes.items()
        if key in _DEFAULTS and any(item != _DEFAULTS[key] for item in np.ravel(value))
    }
