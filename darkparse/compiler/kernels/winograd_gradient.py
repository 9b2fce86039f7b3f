"""The weight gradient of a 3x3 convolution by Winograd's algorithm: the forward pass's three steps in another order.

Inputs and the output's gradient are transformed to points and multiplied. The products are summed over tiles instead of
channels, and the weights' transform, transposed, takes them back to nine taps.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import Int, Number, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.kernel import Floats, Kernel, Phase, Task, View, Window, share
from darkparse.compiler.kernels.microkernel import MicroTile
from darkparse.compiler.kernels.packing import Panels
from darkparse.compiler.kernels.winograd.algorithms import Algorithm, AxisTiles, algorithm, from_points
from darkparse.compiler.kernels.winograd.tiles import Tile
from darkparse.compiler.target import LINE, round_up

_CACHED_FLOATS = 128 << 10  # of a group's points, which stay in a core's own cache
_FEWEST_SLOTS = 28  # tiles in a group, so that going back to taps is a small share of the work


class _OfOutputs(AxisTiles):
    """The same tiles, whose outputs go to points instead of coming from them."""

    @property
    def full(self) -> Algorithm:
        usual = algorithm(self.tile, self.window.dilation)
        return usual._replace(inputs=np.pad(usual.outputs.T, [(0, 0), (0, usual.points - self.tile)]))

    @property
    def last(self) -> Algorithm:
        return self.full

    @staticmethod
    def like(tiling: AxisTiles) -> AxisTiles:
        """Outputs are read without a stride, which a window of one tap can keep as its dilation."""
        return _OfOutputs(
            Window(tiling.window.outputs, tiling.window.outputs, dilation=tiling.window.stride), tiling.tile
        )


@dataclass(frozen=True)
class WinogradGradient(Kernel):
    """Each image has parts of its own. Or, if `images` are given, all share one part and threads share out the
    filters, which suits small feature maps with many weights."""

    source: View
    gradient: View
    along_y: AxisTiles
    along_x: AxisTiles
    images: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return 3, 3, self.gradient.channels

    @cached_property
    def unit(self) -> int:
        """The channels in a vector of transformed inputs."""
        return gcd(self.target.lanes, self.source.channels)

    @cached_property
    def microtile(self) -> MicroTile:
        microtile = MicroTile.fitting(self.target, self.gradient.channels, 2 if self.target.is_x86 else 4, self.unit)
        return microtile._replace(rows=1 << microtile.rows.bit_length() - 1)

    @property
    def panels(self) -> Panels:
        return Panels.by_channel(self.microtile.panel, self.source.channels, 9)

    @property
    def part_floats(self) -> int:
        return self.pixel_stride // self.microtile.panel * self.panels.size

    @property
    def parts(self) -> int:
        return 1 if self.images else min(self.target.threads, self._groups)

    @cached_property
    def _points(self) -> int:
        return self.along_y.full.points * self.along_x.full.points

    @property
    def _tiles(self) -> int:
        return self.along_y.count * self.along_x.count * (self.images or 1)

    @cached_property
    def _groups(self) -> int:
        held = self.microtile.panel + (0 if self.images else self.source.channels)
        return max(1, round(self._tiles / max(_FEWEST_SLOTS, _CACHED_FLOATS / (self._points * held))))

    @property
    def _slots(self) -> int:
        return ceil(self._tiles / self._groups)

    def _plane(self, width: int) -> int:
        """From one point of a group to the next. An odd number of lines keeps them out of the same sets."""
        return (ceil(self._slots * width / LINE) | 1) * LINE

    @property
    def _input_floats(self) -> int:
        """Of a group, as [channel // unit][point][tile][channel % unit]."""
        return self.source.channels // self.unit * self._points * self._plane(self.unit)

    @property
    def _parts_of_workspace(self) -> list[int]:
        """Where a microtile's sums, a panel's gradients and a group's inputs start, after a tile's half-way values."""
        sizes = LINE, round_up(self.microtile.rows * self.microtile.panel, LINE), self._plane(self.microtile.panel)
        return [self._points * sum(sizes[:count]) for count in (1, 2, 3)]

    def workspace_floats(self, images: int) -> int:
        return self._parts_of_workspace[-1] + (0 if self.images else self._input_floats)

    def shared_floats(self) -> int:
        return ceil(self._groups * self._input_floats / self.images) if self.images else 0

    def constants(self, *parameters: Floats) -> list[NDArray[Any]]:
        return [memory.zeros(LINE)]

    def phases(self) -> list[Phase]:
        panels, units = self.pixel_stride // self.microtile.panel, self.source.channels // self.unit

        def some_groups(task: Task) -> None:
            code, part = task.code, task.output() + task.item * self.part_floats
            inputs = task.workspace + self._parts_of_workspace[2]
            memory.clear(code, part, self.part_floats)
            with code.loop(*share(task.item, self.parts, self._groups)) as group:
                self._gather_inputs(task, group, 0, units, inputs)
                with code.loop(0, panels) as panel:
                    self._add_panel(task, group, panel, inputs, part + panel * self.panels.size)

        def some_inputs(task: Task) -> None:
            group, unit = task.item // units, task.item % units
            self._gather_inputs(task, group, unit, unit + 1, task.shared() + group * self._input_floats)

        def one_panel(task: Task) -> None:
            memory.clear(task.code, destination := task.output() + task.item * self.panels.size, self.panels.size)
            with task.code.loop(0, self._groups) as group:
                self._add_panel(task, group, task.item, task.shared() + group * self._input_floats, destination)

        if self.images:
            return [Phase(self._groups * units, some_inputs, True), Phase(panels, one_panel, True)]
        return [Phase(self.parts, some_groups)]

    def _count(self, group: Int) -> Int:
        return (self._tiles - group * self._slots).min(self._slots)

    def _tile(
        self, task: Task, number: Int, view: View, along_y: AxisTiles, along_x: AxisTiles
    ) -> tuple[Tile, Pointer]:
        """A tile by its number in the batch, and the start of its image."""
        line = number // along_x.count
        tile = Tile(task.code, along_y, along_x, line % along_y.count, number % along_x.count, task.workspace)
        return tile, view.start(task.for_image(line // along_y.count))

    def _gather_inputs(self, task: Task, group: Int, first: Number, last: Number, inputs: Pointer) -> None:
        code, plane, (padding,) = task.code, self._plane(self.unit), task.constants(1)
        with code.loop(0, self._count(group)) as slot:
            tile, start = self._tile(task, group * self._slots + slot, self.source, self.along_y, self.along_x)
            with code.loop(first, last) as unit:
                destination = inputs + (unit * (self._points * plane) + slot * self.unit)
                tile.gather(self.source, start + unit * self.unit, padding, self.unit, destination, plane)

    def _add_panel(self, task: Task, group: Int, panel: Int, inputs: Pointer, destination: Pointer) -> None:
        code, microtile, count, (padding,) = task.code, self.microtile, self._count(group), task.constants(1)
        sums, gradients = (task.workspace + start for start in self._parts_of_workspace[:2])
        planes, held = (self._plane(self.unit), self._plane(microtile.panel)), microtile.rows * microtile.panel
        tilings = [_OfOutputs.like(tiling) for tiling in (self.along_y, self.along_x)]
        with code.loop(0, count) as slot:
            tile, start = self._tile(task, group * self._slots + slot, self.gradient, *tilings)
            with code.loop(0, microtile.panel, microtile.lanes) as lane:
                source, points = start + (panel * microtile.panel + lane), gradients + (slot * microtile.panel + lane)
                tile.gather(self.gradient, source, padding, microtile.lanes, points, planes[1])
        with code.loop(0, self.source.channels, microtile.rows) as channel:
            own = inputs + (channel // self.unit * (self._points * planes[0]) + channel % self.unit)
            with code.loop(0, self._points) as point:
                left, right = own + point * planes[0], gradients + point * planes[1]

                def add(slot: Int, totals: list[Vector]) -> list[Vector]:
                    first = left + slot * self.unit
                    (first + 2 * planes[0]).prefetch(1)
                    rows = [first + row for row in range(microtile.rows)]
                    return microtile.step(totals, rows, microtile.load_row(right + slot * microtile.panel))

                zero = [code.vector(0, microtile.lanes)] * (microtile.rows * microtile.vectors)
                microtile.store_row(sums + point * held, code.fold(0, count, zero, add))
            with code.loop(0, microtile.rows) as row, code.loop(0, microtile.panel, microtile.lanes) as lane:
                taps = destination + ((channel + row) * self.panels.channel + lane)
                self._add_taps(sums + (row * microtile.panel + lane), held, taps)

    def _add_taps(self, points: Pointer, plane: int, taps: Pointer) -> None:
        along_y, along_x, lanes = self.along_y.full, self.along_x.full, self.microtile.lanes
        lines = [
            from_points(along_x.weights.T, [(points + (line + n) * plane).load(lanes) for n in range(along_x.points)])
            for line in range(0, self._points, along_x.points)
        ]
        for column, values in enumerate(zip(*lines, strict=True)):
            for row, total in enumerate(from_points(along_y.weights.T, values)):
                place = taps + self.panels.taps[3 * row + column]
                place.store(place.load(lanes) + total)


def whole_tiles(window: Window) -> AxisTiles:
    """The tiling with the fewest points, less a little for the longer transforms of a larger tile."""
    tilings = [
        AxisTiles(window._replace(outputs=round_up(window.outputs, tile)), tile)
        for tile in range(2, 7 - 2 * (window.stride - 1))
    ]
    return min(tilings, key=lambda tiling: tiling.count * tiling.full.points * (1 + 0.04 * tiling.tile))
