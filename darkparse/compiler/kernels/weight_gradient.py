"""A convolution's weight gradient as it is defined: each tap's inputs times the output's gradient, summed.

Each item writes partial sums of its own, a `part`, and `Unpack` adds the parts in order. So timing changes no result.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from darkparse.compiler.ir import Int, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.kernel import Kernel, Phase, Task, View, Window, share
from darkparse.compiler.kernels.microkernel import MicroTile
from darkparse.compiler.kernels.packing import Panels
from darkparse.compiler.target import round_up

_LONGEST_RUN = 256  # pixels that a microkernel tile stays in registers for, in a 1x1 convolution

Kind = Literal["dense", "depthwise", "planes"]


@dataclass(frozen=True)
class WeightGradient(Kernel):
    """A microkernel tile's rows are some channels of one tap. For a depthwise convolution they are a line of taps, and
    for the `planes` of an image, [channel][y][x], a line of taps of a few channels."""

    source: View
    gradient: View
    along_y: Window
    along_x: Window
    kind: Kind

    def in_long_rows(self) -> "WeightGradient":
        """The same sums. A 1x1 convolution does not care where its rows end."""
        pixels = self.along_y.length * self.along_x.length
        if self.kind == "planes" or any(
            window != Window(window.length, window.length) for window in (self.along_y, self.along_x)
        ):
            return self
        width = max(count for count in range(1, max(_LONGEST_RUN, self.along_x.length) + 1) if pixels % count == 0)
        source, gradient = (view._replace(height=pixels // width, width=width) for view in (self.source, self.gradient))
        along_y, along_x = (Window(length, length) for length in (pixels // width, width))
        return replace(self, source=source, gradient=gradient, along_y=along_y, along_x=along_x)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.along_y.size, self.along_x.size, self.gradient.channels

    @property
    def _depth(self) -> int:
        return {"dense": round_up(self.source.channels, 4), "depthwise": 1, "planes": self.source.channels}[self.kind]

    @cached_property
    def microtile(self) -> MicroTile:
        taps = 1 if self.kind == "dense" else self.along_x.size
        widest = max(1, min(3, (self.target.registers - 2) // (max(taps, 4) + 1)))
        microtile = MicroTile.fitting(self.target, self.gradient.channels, widest, 16)
        channels = max(n for n in range(1, max(1, microtile.rows // taps) + 1) if self._depth % n == 0)
        return microtile._replace(rows=channels * taps)

    @property
    def panels(self) -> Panels:
        width, size, depth = self.microtile.panel, self.along_x.size, self._depth
        tap, channel = (depth * width, width) if self.kind == "dense" else (width, size * width)
        taps = tuple(line * size * depth * width + n * tap for line in range(self.along_y.size) for n in range(size))
        return Panels(width, len(taps) * depth * width, channel, taps)

    @property
    def part_floats(self) -> int:
        return self.pixel_stride // self.microtile.panel * self.panels.size

    @property
    def parts(self) -> int:
        """For each image. There are few, as each is as large as the weights."""
        return min(self.target.threads, self.along_y.outputs)

    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            code, part, size = task.code, task.output() + task.item * self.part_floats, self.along_x.size
            memory.clear(code, part, self.part_floats)
            with (
                code.loop(*share(task.item, self.parts, self.along_y.outputs)) as y,
                code.loop(0, self.pixel_stride // self.microtile.panel) as panel,
                code.loop(0, self.along_y.size) as line,
                code.when((row := self.along_y.position(y, line)).within(self.along_y.length)),
            ):
                sums = part + (panel * self.panels.size + line * (size * self._depth * self.microtile.panel))
                for taps in [range(n, n + 1) for n in range(size)] if self.kind == "dense" else [range(size)]:
                    with code.loop(0, self._depth, self.microtile.rows // len(taps)) as channel:
                        own = sums + channel * self.panels.channel + self.panels.taps[taps[0]]
                        self._add_row(task, y, row, panel * self.microtile.panel, channel, taps, own)

        return [Phase(self.parts, write)]

    def _add_row(
        self, task: Task, y: Int, row: Int, first: Int, channel: Int, taps: range, destination: Pointer
    ) -> None:
        """`first` is the panel's first filter."""
        code, microtile, view, along_x = task.code, self.microtile, self.source, self.along_x
        pixel, plane = (1, view.height * view.width) if self.kind == "planes" else (view.pixel_stride, 1)
        start = view.start(task) + (
            row * (view.width * pixel) + (first if self.kind == "depthwise" else channel * plane)
        )
        gradients = self.gradient.start(task) + (y * (self.gradient.width * self.gradient.pixel_stride) + first)
        rows = [
            (n * plane + along_x.position(0, tap) * pixel, tap)
            for n in range(microtile.rows // len(taps))
            for tap in taps
        ]

        def add(x: Int, sums: list[Vector], inside: list[int] | range = taps) -> list[Vector]:
            inputs, own = (
                start + x * (along_x.stride * pixel),
                microtile.load_row(gradients + x * self.gradient.pixel_stride),
            )
            for number, (offset, tap) in enumerate(rows):
                held = slice(number * microtile.vectors, (number + 1) * microtile.vectors)
                if tap in inside and self.kind == "depthwise":
                    sums[held] = map(Vector.fma, microtile.load_row(inputs + offset), own, sums[held])
                elif tap in inside:
                    sums[held] = microtile.step(sums[held], [inputs + offset], own)
            return sums

        reached = [
            [tap for tap in taps if 0 <= along_x.position(x, tap) < along_x.length] for x in range(along_x.outputs)
        ]
        sums = [code.vector(0, microtile.lanes)] * (microtile.rows * microtile.vectors)
        if whole := [x for x, inside in enumerate(reached) if len(inside) == len(taps)]:
            sums = code.fold(whole[0], whole[-1] + 1, sums, add)
        for x, inside in enumerate(reached):
            if 0 < len(inside) < len(taps):
                sums = add(code.number(x), sums, inside)
        for number, total in enumerate(sums):
            (destination + number * microtile.lanes).store(
                total + (destination + number * microtile.lanes).load(microtile.lanes)
            )
