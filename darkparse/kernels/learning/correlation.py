"""The gradient of a convolution's weights as it is defined: each tap's inputs times the output's gradient, summed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from darkparse.kernels import memory
from darkparse.kernels.block import Block
from darkparse.kernels.kernel import Kernel, Phase, Sweep, Task, View, share
from darkparse.kernels.learning.packing import Panels
from darkparse.kernels.machine import round_up
from darkparse.kernels.values import Int, Pointer, Vector

_LONGEST_RUN = 256  # pixels that a block of sums stays in registers for, in a 1x1 convolution


@dataclass(frozen=True)
class Correlation(Kernel):
    """A block's rows are some channels of one tap. For a depthwise convolution they are a line of taps, and for the
    `planes` of an image, [channel][y][x], a line of taps of a few channels."""

    source: View
    gradient: View
    down: Sweep
    across: Sweep
    kind: Literal["dense", "depthwise", "planes"]

    def in_long_rows(self) -> "Correlation":
        """The same sums. A 1x1 convolution does not care where its rows end."""
        pixels = self.down.length * self.across.length
        if self.kind == "planes" or any(
            sweep != Sweep(sweep.length, sweep.length) for sweep in (self.down, self.across)
        ):
            return self
        width = max(count for count in range(1, max(_LONGEST_RUN, self.across.length) + 1) if pixels % count == 0)
        source, gradient = (view._replace(height=pixels // width, width=width) for view in (self.source, self.gradient))
        down, across = (Sweep(length, length) for length in (pixels // width, width))
        return replace(self, source=source, gradient=gradient, down=down, across=across)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.down.size, self.across.size, self.gradient.channels

    @property
    def _depth(self) -> int:
        return {"dense": round_up(self.source.channels, 4), "depthwise": 1, "planes": self.source.channels}[self.kind]

    @cached_property
    def block(self) -> Block:
        taps = 1 if self.kind == "dense" else self.across.size
        widest = max(1, min(3, (self.machine.registers - 2) // (max(taps, 4) + 1)))
        block = Block.fitting(self.machine, self.gradient.channels, widest, 16)
        channels = max(n for n in range(1, max(1, block.rows // taps) + 1) if self._depth % n == 0)
        return block._replace(rows=channels * taps)

    @property
    def panels(self) -> Panels:
        width, size, depth = self.block.panel, self.across.size, self._depth
        tap, channel = (depth * width, width) if self.kind == "dense" else (width, size * width)
        taps = tuple(line * size * depth * width + n * tap for line in range(self.down.size) for n in range(size))
        return Panels(width, len(taps) * depth * width, channel, taps)

    @property
    def part_floats(self) -> int:
        return self.pitch // self.block.panel * self.panels.size

    @property
    def parts(self) -> int:
        """For each image. There are few, as each is as large as the weights."""
        return min(self.machine.threads, self.down.outputs)

    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            code, part, size = task.code, task.output() + task.item * self.part_floats, self.across.size
            memory.clear(code, part, self.part_floats)
            with (
                code.loop(*share(task.item, self.parts, self.down.outputs)) as y,
                code.loop(0, self.pitch // self.block.panel) as panel,
                code.loop(0, self.down.size) as line,
                code.when((row := self.down.position(y, line)).within(self.down.length)),
            ):
                sums = part + (panel * self.panels.size + line * (size * self._depth * self.block.panel))
                for taps in [range(n, n + 1) for n in range(size)] if self.kind == "dense" else [range(size)]:
                    with code.loop(0, self._depth, self.block.rows // len(taps)) as channel:
                        own = sums + channel * self.panels.channel + self.panels.taps[taps[0]]
                        self._add_row(task, y, row, panel * self.block.panel, channel, taps, own)

        return [Phase(self.parts, write)]

    def _add_row(self, task: Task, y: Int, row: Int, first: Int, channel: Int, taps: range, target: Pointer) -> None:
        """`first` is the panel's first filter."""
        code, block, view, across = task.code, self.block, self.source, self.across
        pixel, plane = (1, view.height * view.width) if self.kind == "planes" else (view.pitch, 1)
        start = view.start(task) + (
            row * (view.width * pixel) + (first if self.kind == "depthwise" else channel * plane)
        )
        gradients = self.gradient.start(task) + (y * (self.gradient.width * self.gradient.pitch) + first)
        rows = [
            (n * plane + across.position(0, tap) * pixel, tap) for n in range(block.rows // len(taps)) for tap in taps
        ]

        def add(x: Int, sums: list[Vector], inside: list[int] | range = taps) -> list[Vector]:
            inputs, own = start + x * (across.stride * pixel), block.load_row(gradients + x * self.gradient.pitch)
            for number, (offset, tap) in enumerate(rows):
                held = slice(number * block.vectors, (number + 1) * block.vectors)
                if tap in inside and self.kind == "depthwise":
                    sums[held] = map(Vector.times_plus, block.load_row(inputs + offset), own, sums[held])
                elif tap in inside:
                    sums[held] = block.step(sums[held], [inputs + offset], own)
            return sums

        reached = [[tap for tap in taps if 0 <= across.position(x, tap) < across.length] for x in range(across.outputs)]
        sums = [code.vector(0, block.lanes)] * (block.rows * block.vectors)
        if whole := [x for x, inside in enumerate(reached) if len(inside) == len(taps)]:
            sums = code.fold(whole[0], whole[-1] + 1, sums, add)
        for x, inside in enumerate(reached):
            if 0 < len(inside) < len(taps):
                sums = add(code.number(x), sums, inside)
        for number, total in enumerate(sums):
            (target + number * block.lanes).store(total + (target + number * block.lanes).load(block.lanes))
