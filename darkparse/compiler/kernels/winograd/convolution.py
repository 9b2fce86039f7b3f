"""The kernel: gather a group's tiles into points, multiply them by a panel of filters, and scatter the sums."""

from dataclasses import dataclass
from itertools import product
from math import ceil
from typing import Any

from numpy.typing import NDArray

from darkparse.compiler.ir import Int, Number, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.kernel import Floats, Phase, Task, share
from darkparse.compiler.kernels.winograd.grouping import GroupedTiles
from darkparse.compiler.kernels.winograd.products import Products, Strides, WeightsOfRow, weight_plane
from darkparse.compiler.kernels.winograd.tiles import Tile
from darkparse.compiler.target import LINE


@dataclass(frozen=True)
class Winograd(GroupedTiles):
    def constants(self, *parameters: Floats) -> list[NDArray[Any]]:
        weights, bias = parameters
        packed = memory.in_panels(weights.reshape(self.filters, -1), self.microtile.panel)
        padding = memory.zeros(self.unit)
        return [packed, memory.in_panels(bias, self.microtile.panel), memory.placed(self.order()), padding]

    def phases(self) -> list[Phase]:
        panels = self.pixel_stride // self.microtile.panel
        items_per_group = panels if self.by_filters else 1

        def write(task: Task) -> None:
            code, group, images = task.code, task.item // items_per_group, task.images if self.whole_batch else 1
            wanted = group + 1
            with code.when(~task.workspace.word().equals(wanted)), code.loop(0, images) as image:
                task.workspace.set_word(0, wanted)
                self._gather(task.for_image(image), group, image)
            with code.loop(*share(task.item % items_per_group, items_per_group, panels)) as panel:
                self._multiply(task, group, panel, images)
                with code.loop(0, images) as image:
                    self._scatter(task.for_image(image), group, panel, image)

        return [Phase(self.groups * items_per_group, write, self.whole_batch)]

    def _inputs_and_sums(self, task: Task, image: Number) -> tuple[Pointer, Pointer]:
        inputs = task.workspace + (self.parts_of_workspace[-1] + image * self.image_floats)
        return inputs, inputs + self.input_floats

    def _tiles_of(self, group: Int) -> tuple[Int, Int]:
        return group * self.slots, ((group + 1) * self.slots).min(self.tiles)

    def _tile(self, task: Task, number: Int) -> Tile:
        listed, between = task.constants(3)[2] + number * 2, task.workspace + self.parts_of_workspace[0]
        return Tile(task.code, self.along_y, self.along_x, listed.int32(0), listed.int32(1), between)

    def _gather(self, task: Task, group: Int, image: Number) -> None:
        (first, last), padding = self._tiles_of(group), task.constants(4)[3]
        with task.code.loop(first, last) as number:
            tile = self._tile(task, number)
            destination = self._inputs_and_sums(task, image)[0] + (number - first) * self.tile_floats
            for view in self.sources:
                start = view.start(task)
                with task.code.loop(0, view.channels // self.unit) as unit:
                    points = destination + unit * self.unit_plane
                    tile.gather(view, start + unit * self.unit, padding, self.unit, points, self.unit)
                destination += view.channels // self.unit * self.unit_plane

    def _scatter(self, task: Task, group: Int, panel: Int, image: Number) -> None:
        code, microtile, width = task.code, self.microtile, self.shape[1]
        output, finish, biases = self.output_of(task), self.epilogue.bind(task), task.constants(2)[1]
        sums = self._inputs_and_sums(task, image)[1]
        first, last = self._tiles_of(group)
        with code.loop(first, last) as number:
            tile = self._tile(task, number)
            corner = tile.top // self.pooling * width + tile.left // self.pooling
            self._fetch_outputs(task, (number + 1).min(self.tiles - 1), output + panel * microtile.panel)
            with code.loop(0, microtile.panel, microtile.lanes) as offset:
                channel = panel * microtile.panel + offset
                bias = (biases + channel).load(microtile.lanes)

                def store(total: Vector, row: Int, column: Number) -> None:
                    pixel = corner + row * width
                    destination = output + (pixel * self.pixel_stride + channel) + column * self.pixel_stride
                    destination.store(finish(total + bias, pixel + column, channel))

                own = sums + ((number - first) * microtile.panel + offset)
                tile.scatter(own, self.sum_plane, microtile.lanes, self.pooling, store)

    def _multiply(self, task: Task, group: Int, panel: Int, images: Number) -> None:
        code, microtile, wide, (packed,) = task.code, self.microtile, self.along_x.full.points, task.constants(1)
        transformed, plane = task.workspace + self.parts_of_workspace[1], weight_plane(self.depth, microtile.panel)
        along_x = tuple(map(tuple, self.along_x.full.weights.tolist()))
        passes = sum(len(columns) for row in range(self.along_y.full.points) for columns, _ in self.blocks(row))
        coming, fetched = self._coming(task, group, panel, passes)
        strides = code.local(2 * len(Strides._fields))
        listed = Strides(self.depth // self.unit, self.unit_plane, plane, self.sum_plane, fetched)
        for number, stride in enumerate(listed):
            strides.set_word(number, stride)
        with code.loop(0, self.channels, self.depth) as channel:
            weights, passed = packed + (panel * self.channels + channel) * (9 * microtile.panel), 0
            for row, along_y in enumerate(self.along_y.full.weights.tolist()):
                making = WeightsOfRow(tuple(along_y), along_x, microtile.vectors, microtile.lanes, self.depth)
                code.call(code.module.define(making, making.write), weights, transformed)
                with code.loop(0, images) as image:
                    inputs, sums = self._inputs_and_sums(task, image)
                    inputs += channel // self.unit * self.unit_plane
                    for columns, tiles in self.blocks(row):
                        products = Products(microtile._replace(rows=len(tiles)), self.unit, self.tile_floats)
                        point = row * wide + columns.start
                        code.call(
                            code.module.define(products, products.write),
                            inputs + (tiles.start * self.tile_floats + point * self.unit),
                            transformed + columns.start * plane,
                            sums + (point * self.sum_plane + tiles.start * microtile.panel),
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
        view, panels, channel_floats = (
            self.sources[0],
            self.pixel_stride // self.microtile.panel,
            9 * self.microtile.panel,
        )
        if self.groups <= self.target.threads or 9 * self.channels * self.pixel_stride > self.target.cache_floats:
            weights = task.constants(1)[0] + (panel * self.channels + self.depth) * channel_floats
            return weights, ceil(4 * channel_floats / passes)
        row_floats = view.width * view.pixel_stride
        group_floats = view.height * row_floats // self.groups
        lead = (
            self.along_y.tile * self.along_y.window.stride * row_floats
        )  # a group reaches a row of tiles further down
        fetched = min(ceil(4 * group_floats / (panels * self.channels * passes)), 32)
        start = view.start(task) + ((group + 1) * group_floats + lead)
        return start.plus_bytes(panel * (self.channels * passes * fetched)), fetched

    def _fetch_outputs(self, task: Task, number: Int, output: Pointer) -> None:
        tile, width, pooling = self._tile(task, number), self.shape[1], self.pooling
        corner = output + (tile.top * width + tile.left) // pooling * self.pixel_stride
        with task.code.loop(0, self.along_y.tile // pooling) as row:
            for column, line in product(range(self.along_x.tile // pooling), range(0, self.microtile.panel, LINE)):
                (corner + row * (width * self.pixel_stride) + (column * self.pixel_stride + line)).prefetch(
                    for_writing=True
                )

    def __str__(self) -> str:
        return f"winograd {self.along_y.tile}x{self.along_x.tile}"
