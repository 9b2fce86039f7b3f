"""Whether a graph gets fused kernels: where they work, and where the job is long enough to pay for making them."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from darkparse.errors import warn
from darkparse.graph.builder import Graph

if TYPE_CHECKING:
    from darkparse.runtime.program import FusedSession

# Seconds on one core at 3.7 GHz. Only their ratios matter, which vary little between machines.
_CYCLE = 1 / 3.7e9
_LOADING, _STARTING_THE_COMPILER, _COMPILING_A_KERNEL = 0.02, 0.15, 0.025
_PLAIN_EXCESS = 1.5  # the plain graph takes this many times the kernels' time more
_FEWEST_IMAGES, _FEWEST_FLOPS = 4, 5e9  # below either, not even the planning pays
_OPTIMISED_BYTES_PER_IMAGE = 10 << 20


def fused(
    graph: Graph, threads: int, images: int | None, flops: float, consume: bool, precision: str
) -> FusedSession | None:
    """None where the plain graph is to run instead. `consume` empties the graph's constants if it is not."""
    if precision == "int16" or any(node.op == "QuantizeLinear" for node in graph.nodes):
        images = None  # only the kernels round as they do, and a job of any length must give the same answer
    if images is not None and images < max(_FEWEST_IMAGES, _FEWEST_FLOPS / max(flops, 1)):
        return None
    from darkparse.compiler.target import this_cpu
    from darkparse.runtime.program import FusedSession, Program, is_compiled, planned

    try:
        if not (target := this_cpu(threads)):
            raise OSError("there are none for this processor")
        if not (calls := (plan := planned(graph, target, precision)).schedule.calls):
            return None
        if images is not None:
            saved = _PLAIN_EXCESS * images * sum(call.kernel.cycles() for call in calls) * _CYCLE / threads
            compiling = _STARTING_THE_COMPILER + _COMPILING_A_KERNEL * len(plan.kernels)
            if saved < _LOADING or (saved < _LOADING + compiling and not is_compiled(plan.schedule)):
                return None
        program = Program(plan.schedule, target)
    except Exception as cause:  # whatever is wrong, the plain graph either works or reports it
        in_fp32, reason = " in fp32" * (precision == "int16"), str(cause).rstrip(".")
        _say_once(f"Running the plain graph{in_fp32}, which is slower. Fused kernels cannot be used: {reason}.")
        return None
    if consume:
        graph.constants.clear()
    return FusedSession(plan, program)


def is_worth_optimising(graph: Graph, images: int | None) -> bool:
    """onnxruntime's own optimiser copies all weights into another order, which a few images do not earn back."""
    weight_bytes = sum(array.nbytes for array in graph.constants.values())
    is_int8 = any(node.op == "QuantizeLinear" for node in graph.nodes)  # which only the optimiser makes integer
    return images is None or is_int8 or weight_bytes < _OPTIMISED_BYTES_PER_IMAGE * images


_say_once = cache(warn)
