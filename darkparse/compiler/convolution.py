"""The rule for Conv: which kernel it gets, what after it that kernel takes in, and its two gradients."""

from dataclasses import replace
from itertools import product
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.kernels import quantized
from darkparse.compiler.kernels.choice import candidates, quickest
from darkparse.compiler.kernels.depthwise import Depthwise
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.kernels.elementwise import Interleave
from darkparse.compiler.kernels.epilogue import Epilogue, Op, Result
from darkparse.compiler.kernels.kernel import View, Window
from darkparse.compiler.kernels.packing import Pack, Panels, Unpack
from darkparse.compiler.kernels.pool import Mean
from darkparse.compiler.kernels.stem import Stem
from darkparse.compiler.kernels.weight_gradient import Kind, WeightGradient
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.kernels.winograd.int16 import Int8Winograd
from darkparse.compiler.kernels.winograd_gradient import WinogradGradient, whole_tiles
from darkparse.compiler.plan import Declined, Inputs, Planner, Slice
from darkparse.compiler.post_ops import PostOps, is_monotonic, post_ops_after, scale_of
from darkparse.compiler.schedule import Buffer, Call
from darkparse.compiler.tape import Tape
from darkparse.graph.builder import Node

_LARGEST_WINDOW = 31  # a window's rows are unrolled
_MOST_PLANES = 4  # of an image
_LARGEST_TRAINED_WINDOW = 7  # a weight gradient holds a row of taps in registers
_FEWEST_TILES_PER_IMAGE = 40  # for its own part of a weight gradient to be worth the memory
_MOST_TILES_TOGETHER, _FILTERS_PER_THREAD = 20, 32

_Convolution = Depthwise | Stem | Direct | Winograd
_Windows = tuple[Window, Window]


def windows_of(planner: Planner, node: Node, size: tuple[int, ...]) -> _Windows:
    """How the window of a convolution or pool moves along y and x."""
    keys = node.attributes
    lengths, outputs = (planner.tensor_shape(name)[:2] for name in (node.inputs[0], node.outputs[0]))
    strides, pads, dilations = keys.get("strides", [1, 1]), keys.get("pads", [0] * 4), keys.get("dilations", [1, 1])
    if keys.get("auto_pad", "NOTSET") != "NOTSET" or min(*strides, *dilations, *size) < 1 or min(pads) < 0:
        raise Declined("its padding is not given as numbers")
    if max(size) > _LARGEST_WINDOW:
        raise Declined(f"its window is over {_LARGEST_WINDOW} wide")
    along_y, along_x = map(Window, lengths, outputs, size, strides, pads, dilations)
    return along_y, along_x


def convolution(planner: Planner, node: Node) -> None:
    if isinstance(planner, Tape) and node.outputs[0] in planner.live:
        return _trained(planner, node)
    source, groups = node.inputs[0], node.attributes.get("group", 1)
    channels, filters = planner.tensor_shape(source)[2], planner.tensor_shape(node.outputs[0])[2]
    weights, weight_scales, bias = _parameters(planner, node, channels, filters, groups)
    windows = windows_of(planner, node, weights.shape[2:])
    post_ops, inputs, input_scale = post_ops_after(planner, node.outputs[0]), Inputs(), scale_of(planner, source)
    pool = halving_pool(planner, post_ops)
    fits_int8 = (
        weight_scales is not None
        and -quantized.LARGEST_WEIGHT <= weights.min() <= weights.max() <= quantized.LARGEST_WEIGHT
    )
    kernel = _kernel(planner, node, inputs, windows, 2 if pool else 1, input_scale * fits_int8)
    (epilogue, scale), output = post_ops.fused(planner, inputs), post_ops.output
    if pool and isinstance(kernel, Stem | Winograd):
        planner.absorb(pool)
        output = pool.outputs[0]
    parameters = [weights, bias]
    if weight_scales is not None and isinstance(kernel, quantized.Int8Direct | Int8Winograd):
        parameters.append(weight_scales * np.float32(input_scale))
    elif weight_scales is not None:
        parameters[0] = weights.astype(np.float32) * weight_scales[:, None, None, None]
    kernel = replace(kernel, epilogue=epilogue, scale=scale)
    planner.stored[output] = [planner.add(kernel, inputs, node.outputs[0], *parameters)]


def _kernel(
    planner: Planner, node: Node, inputs: Inputs, windows: _Windows, pooling: int, int8_scale: float
) -> _Convolution:
    """Still without an epilogue. With an `int8_scale`, that of the input, it may multiply integers."""
    source, target, groups = node.inputs[0], planner.target, node.attributes.get("group", 1)
    channels, filters = planner.tensor_shape(source)[2], planner.tensor_shape(node.outputs[0])[2]
    if groups == channels == filters > 1:
        return Depthwise(target, inputs.view(planner.whole(source)), *windows, Epilogue())
    scale = scale_of(planner, source)  # a stem reads the image before its quantizer, and rounds it itself
    image = planner.makers[planner.makers[source].inputs[0]].inputs[0] if scale else source
    if groups == 1 and channels <= _MOST_PLANES and image in planner.present and (planes := planner.planes(image)):
        inputs.buffers.append(planes)
        return Stem(target, channels, *windows, filters, Epilogue(), pooling, scale)
    if groups == 1 and int8_scale and target.int8_gain:
        parts = (
            planner.with_scale(planner.in_vectors(part, source), int8_scale, source) for part in planner.slices(source)
        )
        return quickest(
            quantized.Int8Direct(target, tuple(map(inputs.view, parts)), *windows, filters, Epilogue()), pooling
        )
    slices = planner.slices(source) if groups == 1 else [_grouped(planner, source, filters, groups)]
    views = tuple(inputs.view(planner.with_scale(part, 0, source)) for part in slices)
    return _quickest(planner, Direct(target, views, *windows, filters, Epilogue(), groups), pooling)


def _quickest(planner: Planner, direct: Direct, pooling: int = 1) -> Direct | Winograd:
    kernel = quickest(direct, pooling, planner.precision)
    if not (isinstance(planner, Tape) and isinstance(kernel, Winograd)):
        return kernel
    # Over a whole batch, weights are transformed once, but every thread transforms and holds all the inputs.
    if kernel.tiles > _MOST_TILES_TOGETHER or direct.filters < _FILTERS_PER_THREAD * planner.batch_target.threads:
        return min((one for one in candidates(direct, pooling) if not one.whole_batch), key=Winograd.cycles)
    return kernel


def _parameters(
    planner: Planner, node: Node, channels: int, filters: int, groups: int
) -> tuple[NDArray[Any], NDArray[Any] | None, NDArray[Any]]:
    """The weights, their per-filter scales if they are int8, and the bias."""
    maker, scales, kind = planner.makers.get(node.inputs[1]), None, "float32"
    if maker and maker.op == "DequantizeLinear" and maker.attributes == {"axis": 0}:
        (weights, scales, zeros), kind = (planner.constant(maker, number) for number in range(3)), "int8"
        if scales is None or (scales.dtype.name, scales.shape) != ("float32", (filters,)) or np.any(zeros):
            raise Declined("its weights are not quantized as darkparse does it")
    else:
        weights = planner.constant(node, 1)
    bias = planner.constant(node, 2)
    bias = np.zeros(filters, np.float32) if bias is None else bias
    if weights is None or (weights.dtype.name, bias.dtype.name) != (kind, "float32"):
        raise Declined("it is not in float32")
    shapes = weights.ndim, weights.shape[:2], bias.shape
    if groups < 1 or filters % groups or shapes != (4, (filters, channels / groups), (filters,)):
        raise Declined("its weights do not fit its input")
    return weights, scales, bias


def _grouped(planner: Planner, source: str, filters: int, groups: int) -> Slice:
    lanes, each = planner.target.lanes_for(filters), filters // groups
    if filters % lanes or (each % lanes and lanes % each):
        raise Declined(f"groups of {each} filters do not fill vectors of {lanes}")
    return planner.whole(source)


def halving_pool(planner: Planner, post_ops: PostOps) -> Node | None:
    """The 2x2 max-pool that alone reads the post-ops' result, if it can be done before them."""
    match planner.readers(post_ops.output):
        case [Node(op="MaxPool", outputs=[_]) as pool] if all(is_monotonic(n, planner.old) for n in post_ops.nodes):
            windows = windows_of(planner, pool, tuple(pool.attributes["kernel_shape"]))
            if all(window == Window(2 * window.outputs, window.outputs, 2, 2) for window in windows):
                return pool
    return None


def _trained(tape: Tape, node: Node) -> None:
    """It takes in no post-ops, whose backward pass needs its result, and its weights are packed at every step."""
    (source, weights_name, *biases), groups = filter(None, node.inputs), node.attributes.get("group", 1)
    channels, filters = tape.tensor_shape(source)[2], tape.tensor_shape(node.outputs[0])[2]
    along_y, along_x = windows = windows_of(tape, node, tuple(node.attributes["kernel_shape"]))
    if groups > 1 and not groups == channels == filters:
        raise Declined("there is no kernel for the gradients of groups")
    if not all(one.before < one.size * one.dilation and one.size <= _LARGEST_TRAINED_WINDOW for one in windows):
        raise Declined("its window or its padding is too large")
    if source in tape.live and not all(
        one.stride == along_y.stride <= min(2 if one.dilation == 1 else 1, one.size, one.length) for one in windows
    ):
        raise Declined("there is no kernel for the input gradient under its stride")
    weights, *bias = map(tape.parameter, (weights_name, *biases))
    kernel, taps = _kernel(tape, node, inputs := Inputs(), windows, 1, 0), along_y.size * along_x.size
    pack = _pack(tape, kernel, channels // groups, (channels // groups * taps, taps), tuple(range(taps)))
    constants = _packed(tape, kernel, pack, weights, *bias)
    tape.stored[node.outputs[0]] = [tape.run(kernel, *inputs.buffers, constants=constants)]

    def backward(tape: Tape, dy: Slice) -> None:
        if weights_name in tape.live and isinstance(kernel, Stem):
            planes = Slice(inputs.buffers[0], View(0, along_y.length, along_x.length, channels, channels))
            _weight_gradient(tape, weights_name, windows, "planes", planes, dy)
        elif weights_name in tape.live:
            _weight_gradient(
                tape, weights_name, windows, "dense" if groups == 1 else "depthwise", tape.saved(source), dy
            )
        for name in tape.live.intersection(biases):
            sums = tape.run(Mean(tape.target, dy.at(0), divides=False), dy)
            total = Unpack(tape.batch_target, filters, 1, Panels.by_tap(sums.view.pixel_stride, 1, 1), tape.images)
            tape.schedule.add(Call(total, tape.result(name, filters), [sums.buffer]), "late")
        if source in tape.live:
            _input_gradient(tape, source, weights, windows, groups > 1, dy)

    tape.record(node.outputs[0], backward)


def _weight_gradient(tape: Tape, name: str, windows: _Windows, kind: Kind, x: Slice, dy: Slice) -> None:
    kernel: WeightGradient | WinogradGradient
    depth, filters = 1 if kind == "depthwise" else x.view.channels, dy.view.channels
    is_3x3 = all((one.size, one.dilation) == (3, 1) and one.stride <= 2 for one in windows)
    if is_3x3 and kind == "dense" and depth % 8 == 0:
        along_y, along_x = map(whole_tiles, windows)
        kernel = WinogradGradient(tape.target, x.at(0), dy.at(1), along_y, along_x)
        if along_y.count * along_x.count < max(_FEWEST_TILES_PER_IMAGE, depth / 2):
            kernel = replace(kernel, target=tape.batch_target, images=tape.images)
    else:
        kernel = WeightGradient(tape.target, x.at(0), dy.at(1), *windows, kind).in_long_rows()
    per_image = not kernel.phases()[-1].whole_batch
    parts = Buffer(kernel.parts * kernel.part_floats, per_image)
    tape.schedule.add(Call(kernel, parts, [x.buffer, dy.buffer], parameters=()), "now" if per_image else "late")
    unpack = Unpack(tape.batch_target, filters, depth, kernel.panels, kernel.parts * (tape.images if per_image else 1))
    tape.schedule.add(Call(unpack, tape.result(name, filters, depth, *kernel.shape[:2]), [parts]), "late")


def _input_gradient(tape: Tape, source: str, weights: Buffer, windows: _Windows, is_depthwise: bool, dy: Slice) -> None:
    """A convolution with the weights flipped. Under a stride, each of the four phases of pixels has its own taps."""
    channels, width, parts = tape.tensor_shape(source)[2], windows[1].size, []
    taps = windows[0].size * width
    earlier = [tape.gradients.pop(source)] if source in tape.gradients and windows[0].stride == 1 else []
    epilogue = Epilogue(tuple(Op("add", (Result(0), one.at(1))) for one in earlier))
    for (along_y, rows), (along_x, columns) in product(*map(_flipped, windows)):
        kernel: _Convolution = (
            Depthwise(tape.target, dy.at(0), along_y, along_x, epilogue)
            if is_depthwise
            else _quickest(tape, Direct(tape.target, (dy.at(0),), along_y, along_x, channels, epilogue))
        )
        own = tuple(row * width + column for row in rows for column in columns)
        pack = _pack(tape, kernel, 1 if is_depthwise else dy.view.channels, (taps, channels * taps), own)
        parts.append(tape.run(kernel, dy, *earlier, constants=_packed(tape, kernel, pack, weights)))
    views = tuple(part.at(number) for number, part in enumerate(parts))
    tape.add_gradient(source, tape.run(Interleave(tape.target, views), *parts) if parts[1:] else parts[0])


def _flipped(window: Window) -> list[tuple[Window, range]]:
    """For each phase of the input along an axis, the window over the output that reaches it, and that window's taps."""
    flipped = []
    for phase in range(window.stride):
        after, first = divmod(phase + window.before, window.stride)
        taps, outputs = range(first, window.size, window.stride)[::-1], ceil((window.length - phase) / window.stride)
        before = (len(taps) - 1) * window.dilation - after
        flipped.append((Window(window.outputs, outputs, len(taps), 1, before, window.dilation), taps))
    return flipped


def _pack(tape: Tape, kernel: _Convolution, depth: int, strides: tuple[int, int], taps: tuple[int, ...]) -> Pack:
    """Into the order that the kernel's own `constants` give the weights."""
    width = kernel.lanes if isinstance(kernel, Depthwise) else kernel.microtile.panel
    if isinstance(kernel, Direct):
        panels = Panels.by_tap(width, depth, len(taps), kernel.channels_per_step)
    else:
        panels = Panels.by_channel(width, depth, len(taps))
    return Pack(tape.batch_target, kernel.shape[2], depth, strides, taps, panels)


def _packed(tape: Tape, kernel: _Convolution, pack: Pack, weights: Buffer, bias: Buffer | None = None) -> list[Buffer]:
    """The kernel's constants, of which the weights and the bias are filled in by calls."""
    tape.schedule.add(Call(pack, packed := Buffer(pack.floats, per_image=False), [weights]), "early")
    zeros = np.broadcast_to(np.float32(0), (pack.filters, pack.channels, len(pack.taps), 1))
    biases, *tables = map(Buffer.holding, kernel.constants(zeros, np.zeros(pack.filters, np.float32))[1:])
    if bias:
        copy_padded(tape, bias, biases, pack.filters, pack.panels.interleaved)
    return [packed, biases, *tables]


def copy_padded(tape: Tape, values: Buffer, destination: Buffer, channels: int, stride: int = 1) -> Buffer:
    """A parameter with a value for each channel, padded as a pixel is."""
    panels = Panels.by_tap(tape.target.padded(channels), 1, 1, stride)
    tape.schedule.add(Call(Pack(tape.batch_target, channels, 1, (1, 0), (0,), panels), destination, [values]), "early")
    return destination
