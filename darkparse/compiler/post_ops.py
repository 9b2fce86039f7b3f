"""ONNX's elementwise nodes as a kernel's epilogue. So an activation and its gradient are defined once, by its nodes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from darkparse.compiler.kernels.epilogue import Epilogue, Op, Operand, Result
from darkparse.compiler.plan import Inputs, Planner
from darkparse.graph.builder import Graph, Node
from darkparse.graph.editing import Edit

_MOST_NODES = 20


class _Ops(list[Op]):
    def __call__(self, operation: str, *operands: Operand) -> Result:
        self.append(Op(operation, operands))
        return Result(len(self))


def _leaky(do: _Ops, x: Operand, alpha: float = 0.01) -> Result:
    scaled = do("multiply", x, alpha)
    return do("maximum", x, scaled) if 0 <= alpha <= 1 else do("if_above", x, 0.0, x, scaled)


def _clip(do: _Ops, x: Operand, low: Operand = -np.inf, high: Operand = np.inf) -> Result:
    return do("minimum", do("maximum", x, low), high)


def _elu(do: _Ops, x: Operand, alpha: float = 1.0) -> Result:
    return do("if_above", x, 0.0, x, do("multiply", do("exp_minus_one", x), alpha))


# Each takes the node's inputs, then its attributes by name, with ONNX's defaults.
TRANSLATIONS: dict[str, Callable[..., Result]] = {
    "Add": lambda do, a, b: do("add", a, b),
    "Sub": lambda do, a, b: do("subtract", a, b),
    "Mul": lambda do, a, b: do("multiply", a, b),
    "Div": lambda do, a, b: do("divide", a, b),
    "Relu": lambda do, x: do("maximum", x, 0.0),
    "LeakyRelu": _leaky,
    "Clip": _clip,
    "Sigmoid": lambda do, x: do("sigmoid", x),
    "Tanh": lambda do, x: do("tanh", x),
    "Elu": _elu,
    "Selu": lambda do, x, alpha=1.6732632, gamma=1.050701: do("multiply", _elu(do, x, alpha), gamma),
    "HardSigmoid": lambda do, x, alpha=0.2, beta=0.5: _clip(do, do("add", do("multiply", x, alpha), beta), 0.0, 1.0),
    "QuantizeLinear": lambda do, x, scale, _: do("round_to_int8", do("multiply", x, 1 / scale)),
    "DequantizeLinear": lambda do, x, scale, _: do("multiply", x, scale),
    "Softplus": lambda do, x: do("tanh_of_softplus", x),  # together with the Tanh after it
}
_MONOTONIC = frozenset({"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "QuantizeLinear", "DequantizeLinear"})
_PAIRED = {"Softplus": "Tanh", "QuantizeLinear": "DequantizeLinear"}  # the first is never taken without the second


class PostOps(NamedTuple):
    """The elementwise nodes that follow a tensor and lead to one other, `output`."""

    start: str
    nodes: list[Node]

    @property
    def output(self) -> str:
        return self.nodes[-1].outputs[0] if self.nodes else self.start

    def operands(self, graph: Graph) -> list[str]:
        """The other tensors that they read."""
        inside = {self.start, *(node.outputs[0] for node in self.nodes)}
        return [name for node in self.nodes for name in node.inputs if not (name in inside or name in graph.constants)]

    def fused(self, planner: Planner, inputs: Inputs) -> tuple[Epilogue, float]:
        """As an epilogue, and the scale of the result. The other tensors that it reads are added to `inputs`.

        A last quantizer is left to the store, where integer kernels can make use of that.
        """
        scale = scale_of(planner, self.output) if self.nodes[1:] and planner.target.int8_gain else 0
        ops = self._replace(nodes=self.nodes[:-2]) if scale else self
        epilogue = _translated(ops, planner.old, lambda name: inputs.view(planner.whole(name)))
        planner.absorb(*self.nodes)
        return epilogue, scale


def is_monotonic(node: Node, graph: Graph) -> bool:
    """Whether the maximum of its results is its result for the maximum."""
    is_unary = all(name in graph.constants for name in node.inputs[1:])
    return node.op in _MONOTONIC and node.attributes.get("alpha", 0) >= 0 and is_unary


def pool_before_activation(graph: Graph, live: set[str]) -> Graph:
    """A max-pool with a stride moves ahead of a `live` monotonic activation, which then has fewer values to work on."""
    edit = Edit(graph)
    for node in edit.pending():
        pool = edit.only_reader(node, "MaxPool") if node.outputs[0] in live else None
        if pool and max(pool.attributes.get("strides", [1])) > 1 and is_monotonic(node, graph):
            edit.absorb(pool)
            edit.keep(replace(pool, inputs=node.inputs[:1], outputs=node.outputs))
            edit.keep(replace(node, inputs=[*node.outputs, *node.inputs[1:]], outputs=pool.outputs))
        else:
            edit.keep(node)
    return edit.finish()


def scale_of(planner: Planner, name: str) -> float:
    """The scale of a tensor that was just quantized and dequantized as `convert` does it, and otherwise 0."""
    last = planner.makers.get(name)
    first = last and last.op == "DequantizeLinear" and planner.makers.get(last.inputs[0])
    if not (last and first and first.op == "QuantizeLinear") or first.attributes or last.attributes:
        return 0
    match [planner.old.constants.get(name, np.empty(0)) for name in (*first.inputs[1:], *last.inputs[1:])]:
        case [scale, zero, same_scale, same_zero] if all(one.size == 1 for one in (scale, zero, same_scale, same_zero)):
            is_usual = scale.dtype == np.float32 and zero.dtype == np.int8 and not (zero or same_zero)
            return float(scale.item()) if is_usual and 1e-30 < scale == same_scale else 0
    return 0


def _translated(post_ops: PostOps, graph: Graph, other_tensor: Callable[[str], Operand]) -> Epilogue:
    do, values = _Ops(), dict[str, Operand]({post_ops.start: Result(0)})

    def operand(name: str) -> Operand:
        if name in graph.constants:
            return float(graph.constants[name].item())
        return values[name] if name in values else other_tensor(name)

    for before, node in zip([None, *post_ops.nodes], post_ops.nodes, strict=False):
        if before and before.op == "Softplus":  # which included this Tanh
            values[node.outputs[0]] = values[node.inputs[0]]
        else:
            values[node.outputs[0]] = TRANSLATIONS[node.op](do, *map(operand, node.inputs), **node.attributes)
    return Epilogue(tuple(do))


def post_ops_after(planner: Planner, start: str, first: Node | None = None) -> PostOps:
    """The longest that a kernel can compute as it makes `start`.

    With a `first` node, `start` is stored already and may have other readers. A live node that reads a second tensor
    stands alone, so that the backward pass of an activation needs only one.
    """
    shape, best = planner.tensor_shape(start), PostOps(start, [])
    nodes: list[Node] = []
    inside = [start]

    def fits(node: Node | None) -> bool:
        if node is None or node.op not in TRANSLATIONS or planner.is_done(node) or node in nodes:
            return False
        if (
            node.outputs[0] in planner.live
            and node is not first
            and PostOps(start, [*nodes, node]).operands(planner.old)
        ):
            return False
        if node.op in _PAIRED and not planner.only_reader(node, _PAIRED[node.op]):  # which is then taken next
            return False
        if node.op.endswith("uantizeLinear"):
            last = planner.only_reader(node, "DequantizeLinear") if node.op == "QuantizeLinear" else node
            return bool(last and node.inputs[0] in inside and scale_of(planner, last.outputs[0]))
        return all(name in inside or _is_operand(planner, name, shape) for name in node.inputs)

    while len(nodes) < _MOST_NODES:
        shared = inside[1:] if first else inside
        readers = [reader for name in reversed(inside) for reader in planner.readers(name)]
        if not (node := next(filter(fits, [first] if first and not nodes else readers), None)):
            break
        nodes.append(node)
        is_closed = all(reader in nodes for name in shared for reader in planner.readers(name))
        if is_closed and node.op not in _PAIRED:
            best = PostOps(start, list(nodes))
        inside = [*inside, node.outputs[0]]
    return best


def _is_operand(planner: Planner, name: str, shape: tuple[int, int, int]) -> bool:
    """A number, or a tensor that exists by now and has this shape or a single pixel."""
    if name in planner.old.constants:
        array = planner.old.constants[name]
        return array.size == 1 and array.ndim <= 4 and array.dtype == np.float32
    height, width, channels = shape
    exists = name in planner.stored or name in planner.present
    return exists and planner.shapes.get(name) in ((channels, height, width), (channels, 1, 1))
