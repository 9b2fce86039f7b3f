"""Calls that are quicker as one `Chain`."""

from collections import Counter

from darkparse.compiler.kernels.chain import Chain, Link
from darkparse.compiler.kernels.depthwise import Depthwise
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.schedule import Buffer, Call
from darkparse.graph.builder import Node


def chained(steps: list[Call | Node]) -> list[Call | Node]:
    reads = Counter(buffer for step in steps if isinstance(step, Call) for buffer in step.inputs)
    result = list(steps)
    for middle in steps:
        if isinstance(middle, Call) and isinstance(middle.kernel, Depthwise):
            at = next(number for number, step in enumerate(result) if step is middle)
            for start, stop in ((at - 1, at + 2), (at, at + 2), (at - 1, at + 1)):
                if start >= 0 and stop <= len(result) and (merged := _merged(result[start:stop], middle, reads)):
                    result[start:stop] = [merged]
                    break
    return result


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
