"""Where the maps lie that only kernels read: in a few slots of the workspace, each of which is used again and again.

Every map is centred in its slot. So whatever its size, its upper half falls on memory that the first threads wrote
last, and its lower half on the others'. Writing to memory that another core holds costs several times as much.
"""

from typing import NamedTuple

from darkparse.kernels.machine import LINE, round_up
from darkparse.runtime.fused.plan import Plan


class Placing(NamedTuple):
    """In floats, for one image. It holds only if the layers run in the plan's order."""

    starts: dict[str, int]
    floats: int


def place_maps(plan: Plan) -> Placing:
    fused = {id(layer.node) for layer in plan.layers}
    public = {name for node in plan.graph.nodes if id(node) not in fused for name in node.inputs}
    public |= {port.name for port in plan.graph.outputs}
    last_reader = {name: number for number, layer in enumerate(plan.layers) for name in layer.node.inputs}
    reaches: list[int] = []  # from each slot's middle to its ends
    free: list[int] = []
    taken: dict[str, tuple[int, int]] = {}
    for number, layer in enumerate(plan.layers):
        if (output := layer.node.outputs[0]) not in public:
            if not free:
                free.append(len(reaches))
                reaches.append(0)
            slot, reach = free.pop(), round_up(layer.kernel.vectors * layer.kernel.lanes, 2 * LINE) // 2
            taken[output], reaches[slot] = (slot, reach), max(reaches[slot], reach)
        free += [taken[name][0] for name in layer.node.inputs if name in taken and last_reader[name] == number]
    starts = {name: 2 * sum(reaches[:slot]) + reaches[slot] - reach for name, (slot, reach) in taken.items()}
    return Placing(starts, 2 * sum(reaches))
