"""One rule for each ONNX operator, for inference and training alike.

A rule gives a node its kernel, or says why not. Beside that it records the backward pass, which only training runs.
"""

from collections.abc import Callable
from math import prod

import numpy as np

from darkparse.compiler.chaining import chained
from darkparse.compiler.convolution import convolution, copy_padded, halving_pool, windows_of
from darkparse.compiler.kernels import batch_norm, memory
from darkparse.compiler.kernels.depthwise import Depthwise
from darkparse.compiler.kernels.elementwise import Elementwise, Shuffle
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import View, Window
from darkparse.compiler.kernels.pool import MaxPoolGradient, MaxPooling, Mean, pool_passes
from darkparse.compiler.plan import Declined, Inputs, Plan, Planner, Shapes, Slice
from darkparse.compiler.post_ops import TRANSLATIONS, PostOps, post_ops_after
from darkparse.compiler.schedule import Buffer, Call, Schedule
from darkparse.compiler.tape import Tape
from darkparse.compiler.target import Target
from darkparse.graph.builder import Graph, Node
from darkparse.graph.protos import TensorProto

_REARRANGING = ("Reshape", "Transpose", "Squeeze")


def lower(graph: Graph, shapes: Shapes, target: Target, precision: str = "fp32", channels_first: bool = False) -> Plan:
    """With `channels_first` the outputs are the graph's own, and otherwise they are left as the kernels store them.

    It raises Declined for a graph that must be left whole.
    """
    apply_rules(planner := Planner(graph, shapes, target, precision))
    graph, steps, reasons = planner.steps(outputs := planner.outputs(channels_first))
    schedule = Schedule()
    for step in chained(steps):
        if isinstance(step, Call):
            schedule.add(step)
        else:
            schedule.add_host(step)
    return Plan(target, schedule, graph, outputs, reasons)


def apply_rules(planner: Planner) -> None:
    for node in planner.pending():
        try:
            if node.op not in _RULES or (len(node.outputs) != 1 and node.op != "BatchNormalization"):
                raise Declined(f"there is no kernel for {node.op}")
            if not planner.is_worth_a_kernel(node):
                raise Declined("its input comes from onnxruntime")
            _RULES[node.op](planner, node)
        except Declined as reason:
            planner.leave(node, str(reason))


def _elementwise(planner: Planner, node: Node) -> None:
    shape, inputs = planner.shapes.get(node.outputs[0]), Inputs()
    start = next((name for name in node.inputs if planner.shapes.get(name) == shape), node.outputs[0])
    if start not in node.inputs or not (post_ops := post_ops_after(planner, start, node)).nodes:
        raise Declined("its operands are neither numbers nor tensors of its own shape")
    epilogue, scale = post_ops.fused(planner, inputs)
    if scale and not epilogue.ops:  # each slice on its own, since some may have this scale already
        planner.stored[post_ops.output] = [planner.with_scale(part, scale, start) for part in planner.slices(start)]
        return
    kernel = Elementwise(planner.target, inputs.view(planner.whole(start)), epilogue, scale=scale)
    planner.stored[post_ops.output] = [planner.add(kernel, inputs, node.outputs[0])]
    names = {inputs.view(planner.whole(name)): name for name in (*post_ops.operands(planner.old), start)}

    def gradient(tape: Tape, dy: Slice, wanted: View) -> Slice:
        source = (reads := Inputs()).view(dy)
        if (derived := epilogue.backward(kernel.source, wanted, lambda view: reads.view(tape.saved(names[view])))).ops:
            dy = tape.run(Elementwise(tape.target, source, derived), *reads.buffers)
        if source.height * source.width > wanted.height * wanted.width:
            dy = tape.run(Mean(tape.target, dy.at(0), divides=False), dy)
        return dy

    def backward(tape: Tape, dy: Slice) -> None:
        for view, name in names.items():
            if name in tape.live:
                tape.add_gradient(name, gradient(tape, dy, view))

    planner.record(post_ops.output, backward)


def _batch_norm(tape: Planner, node: Node) -> None:
    """On the batch's statistics. It takes in a 2x2 max-pool and the activation."""
    if not isinstance(tape, Tape):
        raise Declined(f"there is no kernel for {node.op}")
    (source, *parameters), target = node.inputs[:3], tape.target
    (height, width, channels), (scale, bias) = tape.tensor_shape(source), map(tape.parameter, parameters)
    if pool := halving_pool(tape, PostOps(node.outputs[0], [])):
        tape.absorb(pool)
    post_ops, pooling = post_ops_after(tape, (pool or node).outputs[0]), 2 if pool else 1
    (activation, _), x = post_ops.fused(tape, Inputs()), tape.whole(source)

    moments = batch_norm.Moments(target, x.at(0), pooling=pooling)
    pooled = tape.empty(height // 2, width // 2, channels) if pool else x
    scales = Buffer(moments.pixel_stride, per_image=False)
    for_pool = [copy_padded(tape, scale, scales, channels), pooled.buffer] if pool else []
    tape.schedule.add(Call(moments, parts := Buffer(moments.sum_floats), [x.buffer, *for_pool]))
    epsilon, results = node.attributes["epsilon"], [tape.result(name, channels) for name in node.outputs[1:]]
    statistics = batch_norm.BatchStatistics(tape.batch_target, channels, tape.images * moments.parts, epsilon)
    table = Buffer(len(batch_norm.Coefficient) * moments.pixel_stride, per_image=False)
    tape.schedule.add(Call(statistics, table, [parts, scale, bias, *results]))
    tape.stored[post_ops.output] = [tape.run(batch_norm.Normalise(target, pooled.at(0), activation), pooled, table)]

    def backward(tape: Tape, dy: Slice) -> None:
        sums = batch_norm.GradientSums(target, pooled.at(0), activation, gradient=dy.at(2))
        tape.schedule.add(Call(sums, parts := Buffer(sums.sum_floats), [pooled.buffer, table, dy.buffer]))
        (d_scale, d_bias), count = (tape.result(name, channels) for name in parameters), tape.images * height * width
        totals = batch_norm.ParameterGradients(tape.batch_target, channels, tape.images * sums.parts, count)
        tape.schedule.add(Call(totals, d_bias, [parts, table, d_scale]))
        kernel = batch_norm.BatchNormGradient(target, x.at(0), activation, pooling, gradient=dy.at(2))
        tape.add_gradient(source, tape.run(kernel, x, table, dy))

    tape.record(post_ops.output, backward)


def _max_pool(planner: Planner, node: Node) -> None:
    along_y, along_x = windows_of(planner, node, tuple(node.attributes["kernel_shape"]))
    if not (passes := pool_passes(along_y, along_x)):
        raise Declined("its window has gaps or leaves the feature map")
    _pool_parts(planner, node, planner.slices(node.inputs[0]), passes)

    def backward(tape: Tape, dy: Slice) -> None:
        x, y = tape.saved(node.inputs[0]), tape.saved(node.outputs[0])
        tape.add_gradient(node.inputs[0], _unpooled(tape, x, y, dy, along_y, along_x))

    planner.record(node.outputs[0], backward)


def _pool_parts(planner: Planner, node: Node, parts: list[Slice], passes: list[tuple[Window, Window]]) -> None:
    def pooled(part: Slice, windows: tuple[Window, Window]) -> Slice:
        source = (inputs := Inputs()).view(planner.in_vectors(part, node.outputs[0]))
        return planner.add(MaxPooling(planner.target, source, *windows, scale=source.scale), inputs, node.outputs[0])

    for windows in passes:
        parts = [pooled(part, windows) for part in parts]
    planner.stored[node.outputs[0]] = parts


def _unpooled(tape: Tape, x: Slice, y: Slice, dy: Slice, along_y: Window, along_x: Window) -> Slice:
    return tape.run(MaxPoolGradient(tape.target, x.at(0), y.at(1), dy.at(2), along_y, along_x), x, y, dy)


def _mean(planner: Planner, node: Node) -> None:
    source = (inputs := Inputs()).view(planner.whole(node.inputs[0]))
    planner.stored[node.outputs[0]] = [planner.add(Mean(planner.target, source), inputs, node.outputs[0])]

    def backward(tape: Tape, dy: Slice) -> None:
        tape.add_gradient(node.inputs[0], tape.combined("divide", dy, source.height * source.width))

    planner.record(node.outputs[0], backward)


def _same(planner: Planner, node: Node) -> None:
    if node.op == "Cast" and node.attributes["to"] != TensorProto.FLOAT:
        raise Declined("it is not in float32")
    planner.stored[node.outputs[0]] = planner.slices(node.inputs[0])
    planner.record(node.outputs[0], lambda tape, dy: tape.add_gradient(node.inputs[0], dy))


def _concat(planner: Planner, node: Node) -> None:
    if node.attributes["axis"] != 1 or len({planner.tensor_shape(name)[:2] for name in node.inputs}) > 1:
        raise Declined("it does not join channels")
    planner.stored[node.outputs[0]] = [part for name in node.inputs for part in planner.slices(name)]

    def backward(tape: Tape, dy: Slice) -> None:
        first = 0
        for name in node.inputs:
            tape.add_gradient(name, dy.channels(first, count := tape.tensor_shape(name)[2]))
            first += count

    planner.record(node.outputs[0], backward)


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
    for part in planner.slices(node.inputs[0]):
        if own := range(part.view.channels)[max(channels.start - first, 0) : max(channels.stop - first, 0)]:
            parts.append(part.channels(own.start, len(own)))
        first += part.view.channels
    along_y, along_x = (
        Window(length, len(own), 1, own.step, -own.start) for length, own in zip(lengths[1:], kept, strict=True)
    )
    samples = (along_y.outputs, along_x.outputs) != lengths[1:]  # which is a pool with a window of one
    _pool_parts(planner, node, parts, [(along_y, along_x)] * samples)

    def backward(tape: Tape, dy: Slice) -> None:
        name = node.inputs[0]
        if samples:
            x = tape.in_vectors(tape.saved(name).channels(channels.start, len(channels)), name)
            dy = _unpooled(tape, x, tape.saved(node.outputs[0]), dy, along_y, along_x)
        zeros = Slice(Buffer.holding(memory.zeros(lengths[0])), View(0, 1, 1, channels.start, lengths[0]))
        tape.add_gradient(name, tape.joined([zeros, dy], name, tape.tensor_shape(name)))

    planner.record(node.outputs[0], backward)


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

    def backward(tape: Tape, dy: Slice) -> None:
        if node.op == "Resize":  # the sum of each block of pixels
            times = new[0] // old[0], new[1] // old[1]
            along_y, along_x = map(Window, new, old, times, times)
            parameters = np.ones((old[2], 1, *times), np.float32), np.zeros(old[2], np.float32)
            dy = tape.run(Depthwise(tape.target, dy.at(0), along_y, along_x, Epilogue()), dy, parameters=parameters)
        tape.add_gradient(node.inputs[0], dy.channels(0, old[2]))

    planner.record(node.outputs[0], backward)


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
    source = (inputs := Inputs()).view(planner.whole(node.inputs[0]))
    planner.absorb(*chain)
    planner.stored[chain[-1].outputs[0]] = [
        planner.add(Shuffle(planner.target, source, size, scale=source.scale), inputs, node.outputs[0], order)
    ]

    def backward(tape: Tape, dy: Slice) -> None:
        name = node.inputs[0]
        inverse = order.argsort(None).reshape(tape.shapes[name])
        kernel = Shuffle(tape.target, dy.at(0), tape.tensor_shape(name))
        tape.add_gradient(name, tape.run(kernel, dy, parameters=[inverse]))

    planner.record(chain[-1].outputs[0], backward)


_RULES: dict[str, Callable[[Planner, Node], None]] = {
    "Conv": convolution,
    "BatchNormalization": _batch_norm,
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
