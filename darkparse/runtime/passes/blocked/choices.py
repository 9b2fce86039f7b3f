"""Which of a graph's convolutions use Winograd's algorithm, and with what tile."""

from dataclasses import replace
from typing import NamedTuple

from darkparse.graph.builder import Node
from darkparse.runtime.passes.blocked.costs import Machine, best_tile
from darkparse.runtime.passes.blocked.maps import block_size, whole_blocks
from darkparse.runtime.passes.blocked.tiles import Layer, Tile
from darkparse.runtime.passes.editing import ELEMENTWISE, Edit, settings_of
from darkparse.runtime.passes.shapes import Shapes


class Choice(NamedTuple):
    layer: Layer
    tile: Tile
    pool: Node | None
    """The max-pool that is done along with it."""


def choose_tiles(edit: Edit, shapes: Shapes, threads: int) -> dict[str, Choice]:
    """By the name of each convolution's result."""
    machine = Machine(block_size(), threads, sum(array.size for array in edit.old.constants.values()))
    choices = {}
    for node in edit.old.nodes:
        size = _filter_size(node, edit)
        if size[1:] != (3, 3) or size[0] < machine.block or node.outputs[0] not in shapes:
            continue
        _, channels, height, width = shapes[node.outputs[0]]
        pool = edit.only_reader(node, "MaxPool")
        layer = Layer(whole_blocks(size[0]), whole_blocks(channels), height, width, bool(pool and halves(pool, shapes)))
        if settings_of(node) == {"pads": [1] * 4} and (tile := best_tile(layer, machine)):
            pooled = layer.pooled and tile.holds_pool_windows()
            choices[node.outputs[0]] = Choice(replace(layer, pooled=pooled), tile, pool if pooled else None)
    return choices


def bands_ahead(name: str, edit: Edit, choices: dict[str, Choice]) -> Tile | None:
    """The bands that a map reaches through 1x1 convolutions, and whatever else leaves its pixels where they are."""
    waiting, seen = [(name, False)], set()
    while waiting:
        name, mixed = waiting.pop()
        for node in filter(None, edit.readers(name)):
            if mixed and (choice := choices.get(node.outputs[0])) and choice.tile.width == 1:
                return choice.tile
            mixes = is_pointwise(node, edit)
            step = (node.outputs[0], mixed or mixes)
            if (mixes or node.op in ELEMENTWISE) and step not in seen:
                seen.add(step)
                waiting.append(step)
    return None


def is_pointwise(node: Node, edit: Edit) -> bool:
    return _filter_size(node, edit)[1:] == (1, 1) and settings_of(node).keys() <= {"group"}


def halves(pool: Node, shapes: Shapes) -> bool:
    """Whether a max-pool takes 2x2 windows from the corner of an even map. They never reach Darknet's padding."""
    if pool.op != "MaxPool" or any(length % 2 for length in shapes[pool.inputs[0]][2:]):
        return False
    settings = settings_of(pool)
    top, left, bottom, right = settings.pop("pads", [0] * 4)
    is_2x2 = list(pool.attributes["kernel_shape"]) == [2, 2] and settings == {"strides": [2, 2]}
    return is_2x2 and top == left == 0 and max(bottom, right) <= 1


def _filter_size(node: Node, edit: Edit) -> tuple[int, ...]:
    """Channels, height and width, or nothing unless it is a convolution with stored weights."""
    weights = edit.old.constants.get(node.inputs[1]) if node.op == "Conv" else None
    return () if weights is None else weights.shape[1:]
