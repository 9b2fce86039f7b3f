"""From a plain graph to a plan: one rule for each kind of node, which makes a kernel of it or says why not."""

from collections.abc import Callable
from math import prod

import numpy as np

from darkparse.compiler.chaining import chained
from darkparse.compiler.convolution import convolution, windows_of
from darkparse.compiler.kernels.elementwise import Elementwise, Shuffle
from darkparse.compiler.kernels.kernel import Window
from darkparse.compiler.kernels.pool import MaxPool, Mean, pool_passes
from darkparse.compiler.plan import Declined, Inputs, Plan, Planner, Shapes, Slice
from darkparse.compiler.post_ops import TRANSLATIONS, post_ops_after
from darkparse.compiler.schedule import Call, Schedule
from darkparse.compiler.target import Target
from darkparse.graph.builder import Graph, Node
from darkparse.graph.protos import TensorProto

_REARRANGING = ("Reshape", "Transpose", "Squeeze")


def lower(graph: Graph, shapes: Shapes, target: Target, precision: str = "fp32", channels_first: bool = False) -> Plan:
    """With `channels_first` the outputs are the graph's own, and otherwise they are left as the kernels store them.

    It raises Declined for a graph that must be left whole.
    """
    planner = Planner(graph, shapes, target, precision)
    for node in planner.pending():
        try:
            if node.op not in _RULES or len(node.outputs) != 1:
                raise Declined(f"there is no kernel for {node.op}")
            if node.op != "Conv" and not any(name in planner.stored for name in node.inputs):
                raise Declined("its input comes from onnxruntime")
            _RULES[node.op](planner, node)
        except Declined as reason:
            planner.leave(node, str(reason))
    graph, steps, reasons = planner.steps(outputs := planner.outputs(channels_first))
    schedule = Schedule()
    for step in chained(steps):
        if isinstance(step, Call):
            schedule.add(step)
        else:
            schedule.add_host(step)
    return Plan(target, schedule, graph, outputs, reasons)


def _elementwise(planner: Planner, node: Node) -> None:
    shape, inputs = planner.shapes.get(node.outputs[0]), Inputs()
    start = next((name for name in node.inputs if planner.shapes.get(name) == shape), node.outputs[0])
    if start not in node.inputs or not (post_ops := post_ops_after(planner, start, node)).nodes:
        raise Declined("its operands are neither numbers nor tensors of its own shape")
    epilogue, scale = post_ops.fused(planner, inputs)
    if scale and not epilogue.ops:  # each slice on its own, since some may have this scale already
        planner.stored[post_ops.output] = [planner.with_scale(part, scale, start) for part in planner.slices(start)]
    else:
        kernel = Elementwise(planner.target, inputs.view(planner.whole(start)), epilogue, scale=scale)
        planner.stored[post_ops.output] = [planner.add(kernel, inputs, node.outputs[0])]


def _max_pool(planner: Planner, node: Node) -> None:
    along_y, along_x = windows_of(planner, node, tuple(node.attributes["kernel_shape"]))
    if not (passes := pool_passes(along_y, along_x)):
        raise Declined("its window has gaps or leaves the feature map")
    _pool_parts(planner, node, planner.slices(node.inputs[0]), passes)


def _pool_parts(planner: Planner, node: Node, parts: list[Slice], passes: list[tuple[Window, Window]]) -> None:
    def pooled(part: Slice, windows: tuple[Window, Window]) -> Slice:
        source = (inputs := Inputs()).view(planner.in_vectors(part, node.outputs[0]))
        return planner.add(MaxPool(planner.target, source, *windows, scale=source.scale), inputs, node.outputs[0])

    for windows in passes:
        parts = [pooled(part, windows) for part in parts]
    planner.stored[node.outputs[0]] = parts


def _mean(planner: Planner, node: Node) -> None:
    source = (inputs := Inputs()).view(planner.whole(node.inputs[0]))
    planner.stored[node.outputs[0]] = [planner.add(Mean(planner.target, source), inputs, node.outputs[0])]


def _same(planner: Planner, node: Node) -> None:
    if node.op == "Cast" and node.attributes["to"] != TensorProto.FLOAT:
        raise Declined("it is not in float32")
    planner.stored[node.outputs[0]] = planner.slices(node.inputs[0])


def _concat(planner: Planner, node: Node) -> None:
    if node.attributes["axis"] != 1 or len({planner.tensor_shape(name)[:2] for name in node.inputs}) > 1:
        raise Declined("it does not join channels")
    planner.stored[node.outputs[0]] = [part for name in node.inputs for part in planner.slices(name)]


def _slice(planner: Planner, node: Node) -> None:
    starts, stops, axes, steps = (planner.constant(node, number) for number in range(1, 5))
    if starts is None or stops is None or axes is None or steps is None or min(steps) < 1 or not set(axes) <= {1, 2, 3}:
        raise Declined("it is not a forward slice of channels, rows or columns")
    cuts = dict(zip(axes.tolist(), map(slice, starts.tolist(), stops.tolist(), steps.tolist()), strict=True))
    lengths = tuple(np.roll(planner.tensor_shape(node.inputs[0]), 1).tolist())
    channels, *kept = (range(length)[cuts.get(axis, slice(None))] for axis, length in enumerate(lengths, 1))
    if channels.step > 1 or not all((channels, *kept)):
        raise Declined("it skips channels")
    parts, first = [], 0
    for buffer, view in planner.slices(node.inputs[0]):
        if own := range(view.channels)[max(channels.start - first, 0) : max(channels.stop - first, 0)]:
            parts.append(Slice(buffer, view._replace(offset=view.offset + own.start, channels=len(own))))
        first += view.channels
    along_y, along_x = (
        Window(length, len(own), 1, own.step, -own.start) for length, own in zip(lengths[1:], kept, strict=True)
    )
    _pool_parts(planner, node, parts, [(along_y, along_x)] if (along_y.outputs, along_x.outputs) != lengths[1:] else [])


def _enlarge(planner: Planner, node: Node) -> None:
    """Nearest-neighbour upsampling by whole factors, or zeros after the channels."""
    old, new = planner.tensor_shape(node.inputs[0]), planner.tensor_shape(node.outputs[0])
    if node.op == "Pad":
        expected, given, modes = [0, 0, 0, 0, 0, max(new[2] - old[2], 0), 0, 0], planner.constant(node, 1), {}
    else:
        expected, given = [1, 1, new[0] // old[0], new[1] // old[1]], planner.constant(node, 2)
        modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if node.attributes != modes or len(node.inputs) != 2 + bool(modes) or given is None or given.tolist() != expected:
        raise Declined("it is neither plain upsampling nor more channels of zeros")
    planner.stored[node.outputs[0]] = [planner.joined(planner.slices(node.inputs[0]), node.outputs[0], new)]


def _rearrange(planner: Planner, node: Node) -> None:
    """A run of reshapes and transposes between two feature maps, such as YOLOv2's passthrough, is one shuffle."""
    chain, shape = [node], planner.shapes.get(node.inputs[0], ())
    while following := planner.only_reader(chain[-1], *_REARRANGING):
        chain.append(following)
    size, order = planner.tensor_shape(chain[-1].outputs[0]), np.arange(prod(shape)).reshape(shape)
    for link in chain:
        axes, shape = link.attributes.get("perm", [0]), planner.shapes.get(link.outputs[0], (0,))
        if axes[0] or prod(shape) != order.size or (link.op == "Transpose" and len(axes) == 1):
            raise Declined("it mixes images")
        order = order[None].transpose(axes)[0] if link.op == "Transpose" else order.reshape(shape)
    planner.absorb(*chain)
    source = (inputs := Inputs()).view(planner.whole(node.inputs[0]))
    planner.stored[chain[-1].outputs[0]] = [
        planner.add(Shuffle(planner.target, source, size, scale=source.scale), inputs, node.outputs[0], order)
    ]


_RULES: dict[str, Callable[[Planner, Node], None]] = {
    "Conv": convolution,
    "MaxPool": _max_pool,
    "GlobalAveragePool": _mean,
    "Identity": _same,
    "Cast": _same,
    "Concat": _concat,
    "Slice": _slice,
    "Resize": _enlarge,
    "Pad": _enlarge,
    **dict.fromkeys(_REARRANGING, _rearrange),
    **dict.fromkeys(TRANSLATIONS, _elementwise),
}
