"""The kernel: gather a group's tiles into points, multiply them by a panel of filters, and scatter the sums."""

from dataclasses import dataclass
from itertools import product
from math import ceil
from typing import Any

from numpy.typing import NDArray

from darkparse.compiler.ir import Int, Number, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.kernel import Floats, Phase, Task, share
from darkparse.compiler.kernels.winograd.algorithms import Matrix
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
        items_per_group = self.panels if self.by_filters else 1

        def write(task: Task) -> None:
            code, group, images = task.code, task.item // items_per_group, task.images if self.whole_batch else 1
            wanted = group + 1
            with code.when(~task.workspace.word().equals(wanted)), code.loop(0, images) as image:
                task.workspace.set_word(0, wanted)
                self._gather(task.for_image(image), group, image)
            with code.loop(*share(task.item % items_per_group, items_per_group, self.panels)) as panel:
                self._multiply(task, group, panel, images)
                with code.loop(0, images) as image:
                    self._scatter(task.for_image(image), group, panel, image)

        return [Phase(self.groups * items_per_group, write, self.whole_batch)]

    def weight_transforms(self) -> tuple[Matrix, Matrix]:
        return self.along_y.full.weights, self.along_x.full.weights

    def scale_of_point(self, row: int, column: int) -> int:
        """Its place among a tile's scales."""
        return 0

    def per_filter_scales(self, task: Task) -> Pointer | None:
        return None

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
        sums, scales = self._inputs_and_sums(task, image)[1], self.per_filter_scales(task)
        first, last = self._tiles_of(group)
        with code.loop(first, last) as number:
            tile = self._tile(task, number)
            corner = tile.top // self.pooling * width + tile.left // self.pooling
            self._fetch_outputs(task, (number + 1).min(self.tiles - 1), output + panel * microtile.panel)
            with code.loop(0, microtile.panel, microtile.lanes) as offset:
                channel = panel * microtile.panel + offset
                bias = (biases + channel).load(microtile.lanes)
                scale = None if scales is None else (scales + channel).load(microtile.lanes)

                def store(total: Vector, row: Int, column: Number) -> None:
                    pixel = corner + row * width
                    destination = output + (pixel * self.pixel_stride + channel) + column * self.pixel_stride
                    total = total + bias if scale is None else total.fma(scale, bias)
                    destination.store(finish(total, pixel + column, channel))

                own = sums + ((number - first) * microtile.panel + offset)
                tile.scatter(own, self.sum_plane, microtile.lanes, self.pooling, store)

    @property
    def _word_floats(self) -> int:
        """Of a panel's stored weights, for each word of channels."""
        return (self.points if self.stores_points else 9) * self.microtile.panel

    def _multiply(self, task: Task, group: Int, panel: Int, images: Number) -> None:
        code, tile, wide, (packed,) = task.code, self.microtile, self.along_x.full.points, task.constants(1)
        plane = self.depth * tile.panel if self.stores_points else weight_plane(self.depth, tile.panel)
        along_y, along_x = (tuple(map(tuple, matrix.tolist())) for matrix in self.weight_transforms())
        passes = sum(len(columns) for row in range(len(along_y)) for columns, _ in self.runs(row))
        coming, fetched = self._coming(task, group, panel, passes)
        strides = code.local(2 * len(Strides._fields))
        listed = Strides(self.depth // self.unit, self.unit_plane, plane, self.sum_plane, fetched)
        for number, stride in enumerate(listed):
            strides.set_word(number, stride)
        with code.loop(0, self.words, self.depth) as word:
            weights, passed = packed + (panel * self.words + word) * self._word_floats, 0
            for row, factors in enumerate(along_y):
                if self.stores_points:
                    points = weights + row * wide * plane
                else:
                    points = task.workspace + self.parts_of_workspace[1]
                    making = WeightsOfRow(factors, along_x, tile.vectors, tile.lanes, self.depth, self.operand_type)
                    code.call(code.module.define(making, making.write), weights, points)
                with code.loop(0, images) as image:
                    inputs, sums = self._inputs_and_sums(task, image)
                    for columns, tiles in self.runs(row):
                        products = Products(
                            tile._replace(rows=len(tiles)), self.unit, self.tile_floats, self.scale_floats
                        )
                        point = row * wide + columns.start
                        code.call(
                            code.module.define(products, products.write),
                            inputs
                            + (
                                word // self.unit * self.unit_plane
                                + (tiles.start * self.tile_floats + point * self.unit)
                            ),
                            inputs + (self.scales_at(word, tiles.start) + self.scale_of_point(row, columns.start)),
                            points + columns.start * plane,
                            sums + (point * self.sum_plane + tiles.start * tile.panel),
                            coming.plus_bytes((word * passes + self.depth * passed) * fetched),
                            strides,
                            len(columns),
                            word,
                        )
                        passed += len(columns)

    def _coming(self, task: Task, group: Int, panel: Int, passes: int) -> tuple[Pointer, int]:
        """What to fetch from memory while multiplying, and how many bytes of it with each word and pass.

        That is the next weights or, where all of those stay in the cache, the next group's input.
        """
        view, weight_floats = self.sources[0], self.panels * self.words * self._word_floats
        if self.groups <= self.target.threads or weight_floats > self.target.cache_floats:
            lead = self.depth * self._word_floats // (self.along_y.full.points if self.stores_points else 1)
            weights = task.constants(1)[0] + (panel * (self.words * self._word_floats) + lead)
            return weights, ceil(4 * self._word_floats / passes)
        row_floats = view.width * view.pixel_stride
        group_floats = view.height * row_floats // self.groups
        lead = self.along_y.tile * self.along_y.window.stride * row_floats  # a group reaches a row of tiles further
        fetched = min(ceil(4 * group_floats / (self.panels * self.words * passes)), 32)
        start = view.start(task) + ((group + 1) * group_floats + lead)
        return start.plus_bytes(panel * (self.words * passes * fetched)), fetched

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
