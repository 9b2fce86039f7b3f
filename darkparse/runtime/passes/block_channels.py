"""Convolutions, and the operators between them, move to the blocked layout, and 3x3 ones to Winograd where it pays.

onnxruntime makes the same change of layout itself, but only along unbroken runs of operators that it knows. Here an
operator without a rule gets its inputs back in NCHW and runs unchanged.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from darkparse.graph.builder import Graph, Node, Value
from darkparse.runtime.passes.blocked import direct, winograd
from darkparse.runtime.passes.blocked.choices import Choice, bands_ahead, choose_tiles, halves, is_pointwise
from darkparse.runtime.passes.blocked.maps import Floats, Map, block_size, blocked_op, whole_blocks
from darkparse.runtime.passes.editing import ELEMENTWISE, Edit, settings_of
from darkparse.runtime.passes.shapes import Shapes, static_shapes

_MOST_UNUSED = 1.08  # a map with more stored pixels than this for each real one is put in order at once


def block_channels(graph: Graph, threads: int, use_winograd: bool) -> Graph:
    """Takes weights out of `graph.constants` as it replaces them, so that both forms are never whole in memory."""
    return _Blocker(graph, threads, use_winograd).run()


class _Blocker:
    """Each rule returns the node's result, or None to leave the node as it is."""

    def __init__(self, graph: Graph, threads: int, use_winograd: bool) -> None:
        self.edit = Edit(graph)
        self.constants = graph.constants
        self.shapes: Shapes = {name: shape for name, shape in static_shapes(graph).items() if len(shape) == 4}
        self.choices = choose_tiles(self.edit, self.shapes, threads) if use_winograd else {}
        self.maps: dict[str, Map] = {}
        self.plain = {*graph.constants, *(port.name for port in graph.inputs), ""}
        self.result = ""

    def run(self) -> Graph:
        for node in self.edit.pending():
            self.result = node.outputs[0]
            rule = _RULES.get(node.op) if self._is_eligible(node) else None
            if result := rule and rule(self, node):
                self.maps[self.result] = result
                if node.op == "Conv":
                    self.edit.release(node)
            else:
                self._unblock(*node.inputs)
                self.edit.keep(node)
                self.plain.update(node.outputs)
        self._unblock(*(port.name for port in self.edit.old.outputs))
        return self.edit.finish()

    def _is_eligible(self, node: Node) -> bool:
        return (
            (node.domain, len(node.outputs)) == ("", 1)
            and node.outputs[0] in self.shapes
            and "auto_pad" not in node.attributes
            and (node.inputs[0] in self.shapes if node.op == "Conv" else any(n in self.maps for n in node.inputs))
        )

    def _unblock(self, *names: str) -> None:
        for name in names:
            if name not in self.plain:
                x = self._ordered(name)
                blocked_op("ReorderOutput", x.value, channels=x.channels)
                self.edit.name_last(name)
                self.plain.add(name)

    def _map(self, name: str) -> Map:
        if name not in self.maps:
            x, shape = self.edit.value(name), self.shapes[name]
            if extra := -shape[1] % 4:  # the kernel takes four channels at a time
                x = x.op("Pad", [0, 0, 0, 0, 0, extra, 0, 0])
            self.maps[name] = Map.ordered(blocked_op("ReorderInput", x), shape)
        return self.maps[name]

    def _ordered(self, name: str) -> Map:
        self.maps[name] = self._map(name).in_order()
        return self.maps[name]

    def _alike(self, names: list[str]) -> list[Map]:
        """The first sets the order, so that a chain of shortcuts stays in that of its Winograd layers."""
        maps = [self._map(name) for name in names]
        if len(maps) > 1 and maps[0].shares_slots():
            maps[0] = maps[0].in_order()
        return [x.laid_out_like(maps[0]) for x in maps]

    def _fuse(self, node: Node) -> None:
        self.edit.absorb(node)
        self.result = node.outputs[0]

    def convolution(self, node: Node) -> Map | None:
        source, *parameters = node.inputs
        if any(name not in self.constants for name in parameters):
            return None
        weights = self.constants[parameters[0]]
        bias = self.constants[parameters[1]] if parameters[1:] else np.zeros(len(weights), np.float32)
        settings, channels, block = settings_of(node), self.shapes[source][1], block_size()
        groups = settings.get("group", 1)
        depthwise = groups == channels == len(weights)
        if groups > 1 and not depthwise and (channels // groups % block or len(weights) // groups % block):
            return None
        if choice := self.choices.get(self.result):
            return self._winograd(node, weights, bias, choice)

        shape = self.shapes[self.result]
        if groups == 1 and channels < block and source in self.plain:
            picture, attributes = self.edit.value(source), settings | self._fused_activation(node)
            return Map.ordered(direct.convolve_picture(picture, self.shapes[source], weights, bias, attributes), shape)
        in_place = is_pointwise(node, self.edit)
        x = self._map(source) if in_place else self._ordered(source)
        result = replace(x, channels=len(weights)) if in_place else Map.ordered(x.value, shape)
        last, addend = self._fused_sum(node, result)
        attributes = settings | self._fused_activation(last)
        result = replace(result, value=direct.convolve(x, weights, bias, addend, attributes))
        # Stored by rows, a map is split between the cores in the same way by every operator, and stays in their caches.
        bands = None if in_place else bands_ahead(self.result, self.edit, self.choices)
        return result.laid_out_like(Map.by_rows(result.value, shape, bands.height)) if bands else result

    def _fused_sum(self, node: Node, result: Map) -> tuple[Node, Value | None]:
        """A convolution can add its result into a map that is ready. Gives the last node fused, and that map."""
        add = self.edit.only_reader(node, "Add")
        other = next((self.maps[name] for name in add.inputs if name in self.maps), None) if add else None
        if not add or not other or other.shape != result.shape:
            return node, None
        if result.shares_slots() and not other.is_laid_out_like(result):
            return node, None
        self._fuse(add)
        return add, other.laid_out_like(result).value

    def _fused_activation(self, node: Node) -> dict[str, Any]:
        if not (activation := self.edit.only_reader(node, "LeakyRelu", "Relu", "Sigmoid", "Tanh")):
            return {}
        self._fuse(activation)
        if activation.op == "LeakyRelu":
            return {"activation": activation.op, "activation_params": [activation.attributes.get("alpha", 0.01)]}
        return {"activation": activation.op}

    def _winograd(self, node: Node, weights: Floats, bias: Floats, choice: Choice) -> Map:
        y = winograd.convolve(self._map(node.inputs[0]), weights, bias, choice.layer, choice.tile)
        if choice.pool:
            self._fuse(node := choice.pool)
        if choice.tile.turned:
            return direct.scale(y.in_order(), 1, bias, None, self._fused_activation(node))
        return _compact(y)

    def pool(self, node: Node) -> Map | None:
        if settings_of(node).keys() - {"pads", "strides"}:
            return None
        if halves(node, self.shapes) and (result := self.maps[node.inputs[0]].halved()):
            return result
        value = blocked_op(node.op, self._ordered(node.inputs[0]).value, **node.attributes)
        return Map.ordered(value, self.shapes[self.result])

    def elementwise(self, node: Node) -> Map | None:
        shape = self.shapes[self.result]
        scalars = {name for name in node.inputs if not name or np.size(self.constants.get(name, ())) == 1}
        tensors = [name for name in node.inputs if name not in scalars]
        if any(self.shapes.get(name) != shape for name in tensors):
            return None
        if node.op in ("Div", "Exp") and shape[1] % block_size():  # an infinity in an unused channel would spread
            return None
        maps = dict(zip(tensors, self._alike(tensors), strict=True))
        operands = [maps[name].value if name in maps else self.edit.value(name) for name in node.inputs]
        return replace(maps[tensors[0]], value=self.edit.new.op(node.op, *operands, **node.attributes))

    def sum(self, node: Node) -> Map | None:
        """A depthwise convolution adds in place, and with whole vectors, which Add and Sub do not."""
        first, second = node.inputs
        is_spent = self.edit.readers(first)[-1] is node
        if not is_spent or any(self.shapes.get(name) != self.shapes[self.result] for name in node.inputs):
            return self.elementwise(node)
        total, term = self._alike([first, second])
        return direct.scale(term, 1 if node.op == "Add" else -1, np.zeros(term.channels, np.float32), total.value, {})

    def product(self, node: Node) -> Map | None:
        """Squeeze-and-excitation scales each channel of each image, as a depthwise 1x1 convolution does."""
        images, channels, height, width = shape = self.shapes[self.result]
        operands = {self.shapes.get(name): name for name in node.inputs}
        if len(operands) != 2 or operands.keys() != {shape, (images, channels, 1, 1)}:
            return self.elementwise(node)
        x, factors = (self._ordered(operands[key]).value for key in (shape, (images, channels, 1, 1)))
        groups = images * whole_blocks(channels)
        y = blocked_op("Conv", x.reshape(1, groups, height, width), factors.reshape(groups, 1, 1, 1), group=groups)
        return Map.ordered(y.reshape(images, -1, height, width), shape)

    def concat(self, node: Node) -> Map | None:
        if node.attributes["axis"] == 2 and all(name in self.maps for name in node.inputs):
            return self._stacked([self.maps[name] for name in node.inputs])
        if node.attributes["axis"] != 1 or any(name not in self.shapes for name in node.inputs):
            return None
        if any(self.shapes[name][1] % block_size() for name in node.inputs[:-1]):
            return None
        maps = self._alike(node.inputs)
        value = self.edit.new.op("Concat", *(x.value for x in maps), axis=1)
        return replace(maps[0], value=value, channels=self.shapes[self.result][1])

    def _stacked(self, strips: list[Map]) -> Map | None:
        if len({x.grid for x in strips}) > 1:
            return None
        count, height, width = strips[0].grid
        slots = np.concatenate([x.slots + index * count * height * width for index, x in enumerate(strips)], axis=1)
        value = self.edit.new.op("Concat", *(x.value for x in strips), axis=0)
        return _compact(Map(value, strips[0].channels, (len(strips) * count, height, width), slots))

    def slice(self, node: Node) -> Map | None:
        match [self.constants[name].tolist() if name in self.constants else None for name in node.inputs[1:]]:
            case [[start], [_], [1]] | [[start], [_], [1], [1]] if start >= 0 and start % block_size() == 0:
                x, channels = self.maps[node.inputs[0]], self.shapes[self.result][1]
                return replace(x, value=x.value[:, start : start + whole_blocks(channels)], channels=channels)
            case [[start], [stop], [2], [1]]:
                x = self.maps[node.inputs[0]]
                return replace(x, slots=x.slots[:, start:stop])
        return None

    def upsample(self, node: Node) -> Map | None:
        """Nearest-neighbour enlargement moves no data: several pixels share a slot."""
        rounding = tuple(node.attributes.get(key) for key in ("coordinate_transformation_mode", "nearest_mode"))
        repeats = node.attributes.get("mode", "nearest") == "nearest" and rounding in _REPEATING
        scales = self.constants.get(node.inputs[2]) if len(node.inputs) == 3 else None
        match scales.tolist() if repeats and scales is not None else None:
            case [1, 1, down, across] if down % 1 == across % 1 == 0:
                x = self.maps[node.inputs[0]]
                return replace(x, slots=x.slots.repeat(int(down), 1).repeat(int(across), 2))
        return None


def _compact(x: Map) -> Map:
    return x.in_order() if prod(x.grid) > _MOST_UNUSED * x.slots.size else x


_REPEATING = {(None, None), ("asymmetric", "floor")}
_RULES: dict[str, Callable[[_Blocker, Node], Map | None]] = {
    "Conv": _Blocker.convolution,
    "Concat": _Blocker.concat,
    "Resize": _Blocker.upsample,
    "Slice": _Blocker.slice,
    **dict.fromkeys(["MaxPool", "AveragePool", "GlobalAveragePool"], _Blocker.pool),
    **dict.fromkeys(ELEMENTWISE, _Blocker.elementwise),
    **dict.fromkeys(["Add", "Sub"], _Blocker.sum),
    "Mul": _Blocker.product,
}
