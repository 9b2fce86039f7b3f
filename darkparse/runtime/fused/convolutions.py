"""Which kernel a Conv node gets, and what after it that kernel takes in."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Node
from darkparse.kernels import integers
from darkparse.kernels.depthwise import Depthwise
from darkparse.kernels.direct import Direct
from darkparse.kernels.formula import Formula
from darkparse.kernels.integers import IntegerDirect
from darkparse.kernels.kernel import Sweep
from darkparse.kernels.narrow import NarrowDirect
from darkparse.kernels.stem import Stem
from darkparse.kernels.winograd.choice import best_winograd
from darkparse.kernels.winograd.convolution import Winograd
from darkparse.runtime.fused.formulas import Tail, tail_after
from darkparse.runtime.fused.plan import Declined, Inputs, Part, Planner

_LARGEST_WINDOW = 31  # a window's rows are unrolled
_MOST_PLANES = 4  # of an image


def sweeps_of(planner: Planner, node: Node, size: tuple[int, ...]) -> tuple[Sweep, Sweep]:
    """How the window of a convolution or pool moves down and across."""
    keys = node.attributes
    lengths, outputs = (planner.map_shape(name)[:2] for name in (node.inputs[0], node.outputs[0]))
    strides, pads, dilations = keys.get("strides", [1, 1]), keys.get("pads", [0] * 4), keys.get("dilations", [1, 1])
    if keys.get("auto_pad", "NOTSET") != "NOTSET" or min(*strides, *dilations, *size) < 1 or min(pads) < 0:
        raise Declined("its padding is not given as numbers")
    if max(size) > _LARGEST_WINDOW:
        raise Declined(f"its window is over {_LARGEST_WINDOW} wide")
    down, across = map(Sweep, lengths, outputs, size, strides, pads, dilations)
    return down, across


def convolution(planner: Planner, node: Node) -> None:
    source, machine, groups = node.inputs[0], planner.machine, node.attributes.get("group", 1)
    channels, filters = planner.map_shape(source)[2], planner.map_shape(node.outputs[0])[2]
    parameters = _weights_and_bias(planner, node, channels, filters, groups)
    down, across = sweeps_of(planner, node, parameters[0].shape[2:])
    tail, inputs = tail_after(planner, node.outputs[0]), Inputs()
    pool = _halving_pool(planner, tail)
    kernel: Depthwise | Stem | Direct | Winograd
    if groups == channels == filters > 1:
        kernel = Depthwise(machine, inputs.view(planner.whole(source)), down, across, Formula())
    elif groups == 1 and channels <= _MOST_PLANES and source not in planner.stored:
        inputs.tensors.append(planner.checked(source).name)
        kernel = Stem(machine, channels, down, across, filters, Formula(), 2 if pool else 1)
    else:
        parts = planner.parts(source) if groups == 1 else [_grouped(planner, source, filters, groups)]
        layer = machine, tuple(part.view for part in parts), down, across, filters, Formula(), groups
        direct, narrow = Direct(*layer), NarrowDirect(*layer)
        kernel = best_winograd(direct, 2 if pool else 1) or direct
        if narrow.is_worthwhile() and narrow.cycles() < kernel.cycles():
            kernel = narrow
        if (rounded := planner.rounded.get(node.outputs[0])) and integers.is_quicker(direct, kernel):
            kernel = IntegerDirect(machine, (), down, across, filters, Formula())
            parts = _quantised(planner, source, rounded.input_step)
            parameters = rounded.weights, parameters[1], rounded.weight_steps * rounded.input_step.item()
        kernel = replace(kernel, sources=tuple(map(inputs.view, parts)))
    kernel, output = replace(kernel, formula=tail.formula(planner, inputs)), tail.output
    if pool and isinstance(kernel, Stem | Winograd):
        planner.absorb(pool)
        output = pool.outputs[0]
    planner.stored[output] = [planner.add(kernel, inputs, node.outputs[0], *parameters)]


def _weights_and_bias(
    planner: Planner, node: Node, channels: int, filters: int, groups: int
) -> tuple[NDArray[Any], ...]:
    weights, bias = planner.constant(node, 1), planner.constant(node, 2)
    bias = np.zeros(filters, np.float32) if bias is None else bias
    if weights is None or {weights.dtype, bias.dtype} != {np.dtype(np.float32)}:
        raise Declined("it is not in float32")
    shapes = weights.ndim, weights.shape[:2], bias.shape
    if groups < 1 or filters % groups or shapes != (4, (filters, channels / groups), (filters,)):
        raise Declined("its weights do not fit its input")
    return weights, bias


def _quantised(planner: Planner, source: str, step: NDArray[Any]) -> list[Part]:
    def quantise(part: Part) -> Part:
        view = (inputs := Inputs()).view(planner.in_vectors(part, source))
        return planner.add(integers.Quantise(planner.machine, view), inputs, source, step)

    parts = planner.parts(source)
    return list(map(quantise, [planner.whole(source)] if any(part.view.channels % 4 for part in parts) else parts))


def _grouped(planner: Planner, source: str, filters: int, groups: int) -> Part:
    lanes, each = planner.machine.lanes_for(filters), filters // groups
    if filters % lanes or (each % lanes and lanes % each):
        raise Declined(f"groups of {each} filters do not fill vectors of {lanes}")
    return planner.whole(source)


def _halving_pool(planner: Planner, tail: Tail) -> Node | None:
    """The 2x2 max-pool that alone reads the tail's result, if it can be done before the tail."""
    match planner.readers(tail.output):
        case [Node(op="MaxPool", outputs=[_]) as pool] if tail.is_rising(planner):
            sweeps = sweeps_of(planner, pool, tuple(pool.attributes["kernel_shape"]))
            if all(sweep == Sweep(2 * sweep.outputs, sweep.outputs, 2, 2) for sweep in sweeps):
                return pool
    return None
