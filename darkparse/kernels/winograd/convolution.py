"""The kernel: gather a group's tiles into points, multiply them by a panel of filters, and scatter the sums."""

from dataclasses import dataclass
from itertools import product
from math import ceil
from typing import Any

from numpy.typing import NDArray

from darkparse.kernels import memory
from darkparse.kernels.kernel import Floats, Phase, Task, share
from darkparse.kernels.machine import LINE
from darkparse.kernels.values import Int, Number, Pointer, Vector
from darkparse.kernels.winograd.grouping import GroupedTiles
from darkparse.kernels.winograd.products import Products, Strides, WeightsOfRow, weight_plane
from darkparse.kernels.winograd.tiles import Tile


@dataclass(frozen=True)
class Winograd(GroupedTiles):
    def constants(self, *parameters: Floats) -> list[NDArray[Any]]:
        weights, bias = parameters
        packed = memory.in_panels(weights.reshape(self.filters, -1), self.block.panel)
        padding = memory.zeros(self.unit)
        return [packed, memory.in_panels(bias, self.block.panel), memory.placed(self.order()), padding]

    def phases(self) -> list[Phase]:
        panels = self.pitch // self.block.panel
        items_a_group = panels if self.by_filters else 1

        def write(task: Task) -> None:
            code, group, images = task.code, task.item // items_a_group, task.images if self.whole_batch else 1
            wanted = task.image * self.groups + group + 1
            with code.when(~task.workspace.word().equals(wanted)), code.loop(0, images) as image:
                task.workspace.set_word(0, wanted)
                self._gather(task.for_image(task.image + image), group, image)
            with code.loop(*share(task.item % items_a_group, items_a_group, panels)) as panel:
                self._multiply(task, group, panel, images)
                with code.loop(0, images) as image:
                    self._scatter(task.for_image(task.image + image), group, panel, image)

        return [Phase(self.groups * items_a_group, write, self.whole_batch)]

    def _inputs_and_sums(self, task: Task, image: Number) -> tuple[Pointer, Pointer]:
        inputs = task.workspace + (self.parts_of_workspace[-1] + image * self.image_floats)
        return inputs, inputs + self.input_floats

    def _tiles_of(self, group: Int) -> tuple[Int, Int]:
        return group * self.slots, ((group + 1) * self.slots).at_most(self.tiles)

    def _tile(self, task: Task, number: Int) -> Tile:
        listed, between = task.constants(3)[2] + number * 2, task.workspace + self.parts_of_workspace[0]
        return Tile(task.code, self.down, self.across, listed.int32(0), listed.int32(1), between)

    def _gather(self, task: Task, group: Int, image: Number) -> None:
        (first, last), padding = self._tiles_of(group), task.constants(4)[3]
        with task.code.loop(first, last) as number:
            tile = self._tile(task, number)
            target = self._inputs_and_sums(task, image)[0] + (number - first) * self.tile_floats
            for view in self.sources:
                start = view.start(task)
                with task.code.loop(0, view.channels // self.unit) as unit:
                    points = target + unit * self.unit_plane
                    tile.gather(view, start + unit * self.unit, padding, self.unit, points, self.unit)
                target += view.channels // self.unit * self.unit_plane

    def _scatter(self, task: Task, group: Int, panel: Int, image: Number) -> None:
        code, block, width = task.code, self.block, self.shape[1]
        output, finish, biases = self.output_of(task), self.formula.bind(task), task.constants(2)[1]
        sums = self._inputs_and_sums(task, image)[1]
        first, last = self._tiles_of(group)
        with code.loop(first, last) as number:
            tile = self._tile(task, number)
            corner = tile.top // self.pooling * width + tile.left // self.pooling
            self._fetch_outputs(task, (number + 1).at_most(self.tiles - 1), output + panel * block.panel)
            with code.loop(0, block.panel, block.lanes) as offset:
                channel = panel * block.panel + offset
                bias = (biases + channel).load(block.lanes)

                def store(total: Vector, row: Int, column: Number) -> None:
                    pixel = corner + row * width
                    target = output + (pixel * self.pitch + channel) + column * self.pitch
                    target.store(finish(total + bias, pixel + column, channel))

                own = sums + ((number - first) * block.panel + offset)
                tile.scatter(own, self.sum_plane, block.lanes, self.pooling, store)

    def _multiply(self, task: Task, group: Int, panel: Int, images: Number) -> None:
        code, block, wide, (packed,) = task.code, self.block, self.across.full.points, task.constants(1)
        transformed, plane = task.workspace + self.parts_of_workspace[1], weight_plane(self.depth, block.panel)
        across = tuple(map(tuple, self.across.full.weights.tolist()))
        passes = sum(len(columns) for row in range(self.down.full.points) for columns, _ in self.blocks(row))
        coming, fetched = self._coming(task, group, panel, passes)
        strides = code.local(2 * len(Strides._fields))
        listed = Strides(self.depth // self.unit, self.unit_plane, plane, self.sum_plane, fetched)
        for number, stride in enumerate(listed):
            strides.set_word(number, stride)
        with code.loop(0, self.channels, self.depth) as channel:
            weights, passed = packed + (panel * self.channels + channel) * (9 * block.panel), 0
            for row, down in enumerate(self.down.full.weights.tolist()):
                making = WeightsOfRow(tuple(down), across, block.vectors, block.lanes, self.depth)
                code.call(code.module.define(making, making.write), weights, transformed)
                with code.loop(0, images) as image:
                    inputs, sums = self._inputs_and_sums(task, image)
                    inputs += channel // self.unit * self.unit_plane
                    for columns, tiles in self.blocks(row):
                        products = Products(block._replace(rows=len(tiles)), self.unit, self.tile_floats)
                        point = row * wide + columns.start
                        code.call(
                            code.module.define(products, products.write),
                            inputs + (tiles.start * self.tile_floats + point * self.unit),
                            transformed + columns.start * plane,
                            sums + (point * self.sum_plane + tiles.start * block.panel),
                            coming.plus_bytes((channel * passes + self.depth * passed) * fetched),
                            strides,
                            len(columns),
                            channel,
                        )
                        passed += len(columns)

    def _coming(self, task: Task, group: Int, panel: Int, passes: int) -> tuple[Pointer, int]:
        """What to fetch from memory while multiplying, and how many bytes of it with each channel and pass.

        That is the next weights or, where all of those stay in the cache, the next group's input.
        """
        view, panels, channel_floats = self.sources[0], self.pitch // self.block.panel, 9 * self.block.panel
        if self.groups <= self.machine.threads or 9 * self.channels * self.pitch > self.machine.cache_floats:
            weights = task.constants(1)[0] + (panel * self.channels + self.depth) * channel_floats
            return weights, ceil(4 * channel_floats / passes)
        row_floats = view.width * view.pitch
        group_floats = view.height * row_floats // self.groups
        lead = self.down.tile * self.down.sweep.stride * row_floats  # a group reaches a row of tiles further down
        fetched = min(ceil(4 * group_floats / (panels * self.channels * passes)), 32)
        start = view.start(task) + ((group + 1) * group_floats + lead)
        return start.plus_bytes(panel * (self.channels * passes * fetched)), fetched

    def _fetch_outputs(self, task: Task, number: Int, output: Pointer) -> None:
        tile, width, pooling = self._tile(task, number), self.shape[1], self.pooling
        corner = output + (tile.top * width + tile.left) // pooling * self.pitch
        with task.code.loop(0, self.down.tile // pooling) as row:
            for column, line in product(range(self.across.tile // pooling), range(0, self.block.panel, LINE)):
                (corner + row * (width * self.pitch) + (column * self.pitch + line)).prefetch(for_writing=True)

    def __str__(self) -> str:
        return f"winograd {self.down.tile}x{self.across.tile}"
