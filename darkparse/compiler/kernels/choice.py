"""Choosing a convolution's kernel from a rough count of cycles. Nothing is timed, so the choice never varies."""

from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import product
from math import ceil

from darkparse.compiler.kernels.direct import Direct, NarrowDirect
from darkparse.compiler.kernels.kernel import Window
from darkparse.compiler.kernels.winograd.algorithms import LARGEST_TILE, AxisTiles
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.target import round_up

_LEAST_GAIN = 1.05  # it takes longer to compile, and rounds more
_GROUP_SIZES = 14, 26, 42  # tiles
_MOST_TILES = 100  # in one group, whose blocks are unrolled
_LARGEST_ITEM = 3000  # tiles times filters


def quickest(direct: Direct, pooling: int = 1, precision: str = "fp32") -> Direct | Winograd:
    """The kernel for a convolution of floats. Only a `Winograd` does the `pooling` that follows it."""
    kernel = best_winograd(direct, pooling) or direct
    narrow = NarrowDirect(**{field.name: getattr(direct, field.name) for field in fields(direct)})
    return narrow if narrow.is_worthwhile() and narrow.cycles() < kernel.cycles() else kernel


def best_winograd(direct: Direct, pooling: int) -> Winograd | None:
    """The same layer, followed by this much pooling, if Winograd's way suits it and is quicker."""
    windows = direct.along_y, direct.along_x
    if direct.groups > 1 or any(window.size != 3 or window.dilation != 1 or window.stride > 2 for window in windows):
        return None
    best = min(candidates(direct, pooling), key=Winograd.cycles, default=None)
    return best if best and best.cycles() * _LEAST_GAIN < direct.cycles() else None


def candidates(direct: Direct, pooling: int) -> Iterator[Winograd]:
    threads = direct.target.threads
    for along_y, along_x in product(_tilings(direct.along_y, pooling), _tilings(direct.along_x, pooling)):
        whole = Winograd(direct.target, direct.sources, along_y, along_x, direct.filters, direct.epilogue, pooling)
        if whole.tiles <= _MOST_TILES:
            yield from (whole, replace(whole, by_filters=False))
        counts = {round_up(ceil(whole.tiles / slots), threads) for slots in _GROUP_SIZES}
        for count in sorted(count for count in {*counts, ceil(whole.tiles / _GROUP_SIZES[-1])} if count <= whole.tiles):
            is_coarse = count % threads > 0 or whole.tiles / count * direct.filters > _LARGEST_ITEM
            yield replace(whole, groups=count, by_filters=is_coarse)


def _tilings(window: Window, pooling: int) -> list[AxisTiles]:
    """For each number of tiles the smallest that reaches it, and of those the two largest."""
    tiles = range(pooling, LARGEST_TILE + 1, pooling)
    smallest = {AxisTiles(window, tile).count: AxisTiles(window, tile) for tile in reversed(tiles)}
    return list(smallest.values())[:2]
