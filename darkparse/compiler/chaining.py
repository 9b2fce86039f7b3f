"""Neighbouring calls that are quicker as one: a depthwise block, and the two ends of a squeeze-and-excite block."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

from darkparse.compiler.kernels.chain import Chain, Link
from darkparse.compiler.kernels.depthwise import Depthwise
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.kernels.elementwise import Elementwise
from darkparse.compiler.kernels.epilogue import Epilogue, Result
from darkparse.compiler.kernels.kernel import View
from darkparse.compiler.kernels.pool import Mean
from darkparse.compiler.schedule import Buffer, Call
from darkparse.graph.builder import Node


def chained(steps: list[Call | Node]) -> list[Call | Node]:
    reads = Counter(buffer for step in steps if isinstance(step, Call) for buffer in step.inputs)
    gated = {id(before) for before, call in pairwise(steps) if _take_gate(before, call, reads)}
    steps = [step for step in steps if id(step) not in gated]
    for before, call in pairwise(steps):
        _take_row_means(before, call)
    result = list(steps)
    for middle in steps:
        if isinstance(middle, Call) and isinstance(middle.kernel, Depthwise):
            at = next(number for number, step in enumerate(result) if step is middle)
            for start, stop in ((at - 1, at + 2), (at, at + 2), (at - 1, at + 1)):
                if start >= 0 and stop <= len(result) and (merged := _merged(result[start:stop], middle, reads)):
                    result[start:stop] = [merged]
                    break
    return result


def _take_gate(before: Call | Node, call: Call | Node, reads: Counter[Buffer]) -> bool:
    """Whether a 1x1 layer now does the multiplication of each channel that came before it."""
    match before, call:
        case Call(kernel=Elementwise(source=source, epilogue=Epilogue(ops=[op]), scale=0)), Call(
            kernel=Direct(sources=[view], groups=1, is_pointwise=True) as layer
        ) if op.operation == "multiply" and Result(0) in op.operands:
            assert isinstance(before, Call) and isinstance(call, Call)
            gate = next((one for one in op.operands if isinstance(one, View) and one.height * one.width == 1), None)
            is_whole = call.inputs[0] is before.output and view.channels == source.channels and not source.scale
            is_private = reads[before.output] == 1 and not before.output.external
            if gate and is_whole and is_private and not any(one.source == 0 for one in layer.epilogue.views):
                call.inputs = [before.inputs[source.source], *call.inputs[1:], before.inputs[gate.source]]
                gate = gate._replace(source=len(call.inputs) - 1)
                call.kernel = replace(layer, sources=(source._replace(source=0),), gate=gate)
                return True
    return False


def _take_row_means(before: Call | Node, call: Call | Node) -> None:
    """A depthwise layer does most of the work of a mean that follows it."""
    if not (isinstance(before, Call) and isinstance(call, Call) and list(call.inputs) == [before.output]):
        return
    layer, mean = before.kernel, call.kernel
    if isinstance(layer, Depthwise) and isinstance(mean, Mean) and mean.source.channels == layer.shape[2]:
        rows = Buffer(layer.shape[0] * layer.pixel_stride)
        before.kernel, before.inputs = replace(layer, row_means=len(before.inputs)), [*before.inputs, rows]
        call.kernel, call.inputs = replace(mean, source=mean.source._replace(width=1, scale=0)), [rows]


def _merged(steps: list[Call | Node], middle: Call, reads: Counter[Buffer]) -> Call | None:
    """One call for them all, if they can and should be one."""
    calls = [step for step in steps if isinstance(step, Call)]
    links: list[Link] = [
        kernel
        for call in calls
        if (isinstance(kernel := call.kernel, Direct) and kernel.is_pointwise)
        or (call is middle and isinstance(kernel, Depthwise))
        if isinstance(kernel, Link)
    ]
    inner = [call.output for call in calls[:-1]]
    if len(links) < len(steps) or any(buffer.external or reads[buffer] > 1 for buffer in inner):
        return None
    if inner != [call.inputs[0] for call in calls[1:]]:
        return None
    if any(view.source == 0 for link in links[1:] for view in link.epilogue.views):
        return None  # an epilogue would read other rows of an inner tensor than the band holds
    outer = list(dict.fromkeys(buffer for call in calls for buffer in call.inputs if buffer not in inner))
    wiring = tuple(tuple(None if one in inner else outer.index(one) for one in call.inputs) for call in calls)
    counts = tuple(len(call.parameters or ()) for call in calls)
    chain = Chain(middle.kernel.target, tuple(links), wiring, counts, scale=links[-1].scale)
    if not chain.is_worthwhile():
        return None
    parameters = [array for call in calls for array in call.parameters or ()]
    return Call(chain, calls[-1].output, outer, parameters=parameters, name=calls[-1].name)
