"""A layer cut into tiles and groups: where its points lie in the workspace, and what it costs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, pairwise, product
from math import ceil, gcd, log, prod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import F32, Number, NumberType
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Kernel, View
from darkparse.compiler.kernels.microkernel import MicroTile
from darkparse.compiler.kernels.winograd.algorithms import LARGEST_TILE, AxisTiles
from darkparse.compiler.kernels.winograd.products import weight_plane
from darkparse.compiler.target import LINE, round_up

_CROSSING_CYCLES = 30  # for each line of a tensor that passes from one core's cache to another's
_BEST_DEPTH = 32  # words at a time: their transformed weights stay in the first cache


@dataclass(frozen=True)
class GroupedTiles(Kernel):
    """The tiles go through the multiplications in `groups` of equal size.

    A group is one item, or with `by_filters` an item for each panel of filters. A thread transforms a group's inputs
    into its own workspace, once for as long as it stays with that group, which is quicker than fetching them from
    another core. `pooling` is as in `Stem`.
    """

    sources: tuple[View, ...]
    along_y: AxisTiles
    along_x: AxisTiles
    filters: int
    epilogue: Epilogue
    pooling: int = 1
    groups: int = 1
    by_filters: bool = True

    operand_type: ClassVar[NumberType] = F32
    largest_tile: ClassVar[int] = LARGEST_TILE

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.along_y.window.outputs // self.pooling, self.along_x.window.outputs // self.pooling, self.filters

    @cached_property
    def microtile(self) -> MicroTile:
        return MicroTile.fitting(self.target, self.filters, 2 if self.target.is_x86 else 4, 14)

    @cached_property
    def channels(self) -> int:
        return sum(view.channels for view in self.sources)

    @property
    def words(self) -> int:
        """Channels are multiplied four bytes at a time. From here on they are counted in such words."""
        return self.channels * self.operand_type.bytes // 4

    @cached_property
    def unit(self) -> int:
        """The words in a vector of transformed inputs."""
        return gcd(self.target.lanes, *(view.channels * self.operand_type.bytes // 4 for view in self.sources))

    @property
    def gathered_lanes(self) -> int:
        return min(self.target.lanes, self.unit * 4 // self.operand_type.bytes)

    @cached_property
    def depth(self) -> int:
        best = _BEST_DEPTH // 2 if self.slots < 16 else _BEST_DEPTH
        fitting = (count for count in range(self.unit, 4 * best, self.unit) if self.words % count == 0)
        return min(fitting, key=lambda count: abs(log(count / best)))

    @property
    def panels(self) -> int:
        return self.pixel_stride // self.microtile.panel

    @property
    def stores_points(self) -> bool:
        """Whether its weights are transformed once and for all."""
        return False

    @property
    def scale_floats(self) -> int:
        """For each tile and `depth` words of quantized inputs."""
        return 0

    @property
    def scratch_floats(self) -> int:
        """What quantizing one tile needs."""
        return 0

    @cached_property
    def points(self) -> int:
        return self.along_y.full.points * self.along_x.full.points

    @cached_property
    def tiles(self) -> int:
        return self.along_y.count * self.along_x.count

    @cached_property
    def slots(self) -> int:
        """The tiles in a group."""
        return ceil(self.tiles / self.groups)

    @property
    def whole_batch(self) -> bool:
        """Whether each transformed weight serves all images."""
        return self.by_filters and self.groups == 1

    @property
    def tile_floats(self) -> int:
        """Transformed inputs lie as [unit][tile][point][channel in unit], so that they are written in one run."""
        return _odd_lines(self.points * self.unit)

    @property
    def unit_plane(self) -> int:
        return self.slots * self.tile_floats

    @property
    def input_floats(self) -> int:
        return self.words // self.unit * self.unit_plane + self.words // self.depth * self.slots * self.scale_floats

    def scales_at(self, word: Number, slot: Number) -> Number:
        """They follow the transformed inputs."""
        return (word // self.depth * self.slots + slot) * self.scale_floats + self.words // self.unit * self.unit_plane

    @property
    def sum_plane(self) -> int:
        return _odd_lines(self.slots * self.microtile.panel)

    def slots_at(self, row: int, column: int) -> range:
        """The tiles of a group that need this point. See `order`."""
        if self.groups > 1:
            return range(self.slots)
        rows = self.along_y.count - (row >= self.along_y.last.points)
        if column < self.along_x.last.points:
            return range(rows * self.along_x.count)
        first = self.along_y.count - 1
        return range(first, first + rows * (self.along_x.count - 1))

    def order(self) -> NDArray[np.int32]:
        """Each tile's row and column. In a lone group, the last column's come first and the last row's last."""
        tiles = list(product(range(self.along_y.count), range(self.along_x.count)))
        if self.groups == 1:
            tiles.sort(key=lambda tile: tile[1] < self.along_x.count - 1 or tile[0] == self.along_y.count - 1)
        return np.array(tiles, np.int32)

    @property
    def parts_of_workspace(self) -> list[int]:
        """Where a tile's half-way values start, then a row's weights, the scratch, and each image's inputs and sums."""
        weights = LINE + self.points * LINE
        row_floats = self.along_x.full.points * weight_plane(self.depth, self.microtile.panel)
        scratch = weights + round_up(row_floats, LINE)
        return [LINE, weights, scratch, scratch + self.scratch_floats]

    @property
    def image_floats(self) -> int:
        return self.input_floats + self.points * self.sum_plane

    def workspace_floats(self, images: int) -> int:
        return self.parts_of_workspace[-1] + (images if self.whole_batch else 1) * self.image_floats

    def cycles(self) -> float:
        """Cores that wait for the last item count too."""
        threads, panels, vectors = self.target.threads, self.panels, self.pixel_stride // self.microtile.lanes
        is_quantized = self.operand_type != F32
        rows = self.slots * self.points * self.groups
        if self.groups == 1:
            rows = prod((one.count - 1) * one.full.points + one.last.points for one in (self.along_y, self.along_x))
        products = self.channels * rows / 2 / (self.target.int16_gain if is_quantized else 1)
        multiplying = vectors * (
            products + self.words * self.groups * self.points * (0.8 if self.stores_points else 1.3)
        )
        slowness = max(1, min(self.image_floats / self.target.cache_floats, 4) ** 0.5)
        sharers = min(panels, ceil(threads / self.groups)) if self.by_filters else 1  # each gathers the group itself
        gathering = sharers * rows * self.channels / self.gathered_lanes * (3.5 * slowness + 2 * is_quantized)
        scattering = rows * vectors * (2.5 + self.words / self.depth) * slowness
        lines = self.shape[0] * self.shape[1] * (self.channels + self.pixel_stride) / LINE
        crossing = lines * _CROSSING_CYCLES if sharers > 1 else 0
        total = multiplying + gathering + scattering + crossing + self.vectors * self.epilogue.cycles
        items = self.groups * (panels if self.by_filters else 1)
        return total / items * round_up(items, threads)

    def runs(self, row: int) -> Iterator[tuple[range, range]]:
        """A row of points as runs of points, each with a microtile of the tiles that need them."""
        for tiles, alike in groupby(range(self.along_x.full.points), partial(self.slots_at, row)):
            columns, count = list(alike), ceil(len(tiles) / self.microtile.rows)
            for first, last in pairwise(tiles.start + len(tiles) * number // count for number in range(count + 1)):
                yield range(columns[0], columns[-1] + 1), range(first, last)


def _odd_lines(floats: int) -> int:
    """Planes that are an odd number of cache lines apart do not compete for the same sets."""
    return (ceil(floats / LINE) | 1) * LINE
