"""Choosing a convolution's kernel from a rough count of cycles. Nothing is timed, so the choice never varies."""

from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import product
from math import ceil
from typing import TypeVar

from darkparse.compiler.kernels.direct import Direct, NarrowDirect
from darkparse.compiler.kernels.int16 import Int16Direct
from darkparse.compiler.kernels.kernel import Window
from darkparse.compiler.kernels.quantized import Int8Direct
from darkparse.compiler.kernels.winograd.algorithms import AxisTiles
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.kernels.winograd.int16 import Int8Winograd, Int16Winograd
from darkparse.compiler.target import round_up

_LEAST_GAIN = 1.05  # it takes longer to compile, and rounds more
_GROUP_SIZES = 14, 26, 42  # tiles
_MOST_TILES = 100  # in one group, whose microtiles are unrolled
_LARGEST_ITEM = 3000  # tiles times filters
_USUAL_THREADS = 2

_Direct = TypeVar("_Direct", bound=Direct)


def quickest(direct: Direct, pooling: int = 1, precision: str = "fp32") -> Direct | Winograd:
    """The kernel for a layer of floats, or for an `Int8Direct`. Only a `Winograd` does the `pooling` that follows."""
    is_int8, target = isinstance(direct, Int8Direct), direct.target
    if not is_int8 and (precision != "int16" or not target.int16_gain):
        return _in_floats(direct, pooling)
    # The kind of kernel and its tiles decide what is rounded, so the real number of threads decides only the groups.
    usual = replace(direct, target=replace(target, threads=_USUAL_THREADS))
    rivals = [usual if is_int8 else _in_floats(usual, pooling)]
    if not is_int8 and (in_int16 := _as(Int16Direct, usual)).is_possible():
        rivals.append(in_int16)
    if target.int16_gain and _suits_winograd(direct) and not any(view.channels % 8 for view in direct.sources):
        rivals += candidates(usual, pooling, Int8Winograd if is_int8 else Int16Winograd)
    best = min(rivals, key=lambda one: one.cycles() * (_LEAST_GAIN if isinstance(one, Winograd) else 1))
    best = replace(best, target=target)
    return min(_groupings(best), key=Winograd.cycles) if isinstance(best, Winograd) else best


def _in_floats(direct: Direct, pooling: int) -> Direct | Winograd:
    kernel, narrow = best_winograd(direct, pooling) or direct, _as(NarrowDirect, direct)
    return narrow if narrow.is_worthwhile() and narrow.cycles() < kernel.cycles() else kernel


def _as(kind: type[_Direct], direct: Direct) -> _Direct:
    return kind(**{field.name: getattr(direct, field.name) for field in fields(direct)})


def _suits_winograd(direct: Direct) -> bool:
    windows = direct.along_y, direct.along_x
    return direct.groups == 1 and all(one.size == 3 and one.dilation == 1 and one.stride <= 2 for one in windows)


def best_winograd(direct: Direct, pooling: int) -> Winograd | None:
    """The same layer, followed by this much pooling, if Winograd's way suits it and is quicker."""
    best = min(candidates(direct, pooling), key=Winograd.cycles) if _suits_winograd(direct) else None
    return best if best and best.cycles() * _LEAST_GAIN < direct.cycles() else None


def candidates(direct: Direct, pooling: int, kind: type[Winograd] = Winograd) -> Iterator[Winograd]:
    tilings = (_tilings(window, pooling, kind) for window in (direct.along_y, direct.along_x))
    for along_y, along_x in product(*tilings):
        yield from _groupings(
            kind(direct.target, direct.sources, along_y, along_x, direct.filters, direct.epilogue, pooling)
        )


def _groupings(layer: Winograd) -> Iterator[Winograd]:
    threads, tiles = layer.target.threads, layer.tiles
    if tiles <= _MOST_TILES:
        yield from (replace(layer, groups=1, by_filters=by_filters) for by_filters in (True, False))
    counts = {round_up(ceil(tiles / slots), threads) for slots in _GROUP_SIZES}
    counts |= {count for count in range(2, threads) if threads % count == 0 and tiles / count <= _GROUP_SIZES[-1]}
    for count in sorted(count for count in {*counts, ceil(tiles / _GROUP_SIZES[-1])} if count <= tiles):
        is_coarse = count % threads > 0 or tiles / count * layer.filters > _LARGEST_ITEM
        yield replace(layer, groups=count, by_filters=is_coarse)


def _tilings(window: Window, pooling: int, kind: type[Winograd]) -> list[AxisTiles]:
    """For each number of tiles the smallest that reaches it, and of those the two largest."""
    tiles = range(pooling, kind.largest_tile + 1, pooling)
    smallest = {
        AxisTiles(window, tile).count: AxisTiles(window, tile, kind is Int16Winograd) for tile in reversed(tiles)
    }
    return list(smallest.values())[:2]
