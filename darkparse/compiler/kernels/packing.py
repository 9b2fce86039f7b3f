"""Between the order in which Darknet stores weights and the panels of filters in which kernels hold them."""

from dataclasses import dataclass
from math import ceil, prod

from darkparse.compiler.ir import Int, Number
from darkparse.compiler.kernels.kernel import Kernel, Phase, Task, share
from darkparse.compiler.target import Target

_RUN = 16  # channels at a time, whose part of a panel stays in the L1 cache


@dataclass(frozen=True)
class Panels:
    """Filter f's weight for channel c and tap t lies at f // width * size + f % width + c * channel + taps[t].

    Within a panel, `interleaved` channels of one filter lie side by side instead.
    """

    width: int
    size: int
    channel: int
    taps: tuple[int, ...]
    interleaved: int = 1

    @staticmethod
    def by_channel(width: int, channels: int, taps: int) -> "Panels":
        return Panels(width, channels * taps * width, taps * width, tuple(range(0, taps * width, width)))

    @staticmethod
    def by_tap(width: int, channels: int, taps: int, interleaved: int = 1) -> "Panels":
        size = channels * taps * width
        return Panels(width, size, width, tuple(range(0, size, channels * width)), interleaved)


@dataclass(frozen=True)
class Pack(Kernel):
    """It reads filter f's weight for channel c and tap t at f * strides[0] + c * strides[1] + taps[t]."""

    filters: int
    channels: int
    strides: tuple[int, int]
    taps: tuple[int, ...]
    panels: Panels

    @property
    def floats(self) -> int:
        return self.target.padded(self.filters) // self.panels.width * self.panels.size

    def phases(self) -> list[Phase]:
        width, each = self.panels.width, self.panels.interleaved
        blocks = _Blocks(self.target, self.target.padded(self.filters) // width, self.channels, width * len(self.taps))

        def write(task: Task) -> None:
            code, weights, output = task.code, task.input(0), task.output()
            with code.loop(*share(task.item, blocks.items, blocks.count)) as block:
                panel, first, last = blocks.place(block)
                with code.loop(0, width) as lane:
                    row = weights + (panel * width + lane).min(self.filters - 1) * self.strides[0]
                    packed = output + (panel * self.panels.size + lane * each)
                    with code.loop(first, last) as channel:
                        source = row + channel * self.strides[1]
                        destination = packed + (channel // each * (each * self.panels.channel) + channel % each)
                        for read, written in zip(self.taps, self.panels.taps, strict=True):
                            (destination + written).store((source + read).load(1))

        return [Phase(blocks.items, write, whole_batch=True)]


@dataclass(frozen=True)
class Unpack(Kernel):
    """Adds up `parts` gradients in panels, and stores the sum as [filter][channel][tap]."""

    filters: int
    channels: int
    panels: Panels
    parts: int

    def workspace_floats(self, images: int) -> int:
        return _RUN * len(self.panels.taps) * self.panels.width

    def phases(self) -> list[Phase]:
        width, taps, lanes = self.panels.width, len(self.panels.taps), self.target.lanes_for(self.filters)
        count = self.target.padded(self.filters) // width
        blocks = _Blocks(self.target, count, self.channels, width * taps * (1 + self.parts / lanes))

        def write(task: Task) -> None:
            code, parts, output, sums = task.code, task.input(0), task.output(), task.workspace
            with code.loop(*share(task.item, blocks.items, blocks.count)) as block:
                panel, first, last = blocks.place(block)
                with code.loop(first, last) as channel, code.loop(0, width, lanes) as lane:
                    start = parts + (panel * self.panels.size + channel * self.panels.channel + lane)
                    totals = code.fold(
                        0,
                        self.parts,
                        [code.vector(0, lanes)] * taps,
                        lambda part, totals: [
                            total + (start + part * (count * self.panels.size) + tap).load(lanes)
                            for total, tap in zip(totals, self.panels.taps, strict=True)
                        ],
                    )
                    for tap, total in enumerate(totals):
                        (sums + ((channel - first) * (taps * width) + lane) + tap * width).store(total)
                with code.loop(0, (self.filters - panel * width).min(width)) as lane:
                    row = output + (panel * width + lane) * (self.channels * taps)
                    with code.loop(first, last) as channel:
                        source, destination = sums + ((channel - first) * (taps * width) + lane), row + channel * taps
                        for tap in range(taps):
                            (destination + tap).store((source + tap * width).load(1))

        return [Phase(blocks.items, write, whole_batch=True)]


class _Blocks:
    """A panel and a run of channels each."""

    def __init__(self, target: Target, panels: int, channels: int, cycles_per_channel: float) -> None:
        self._runs, self._channels = ceil(channels / _RUN), channels
        self.count = panels * self._runs
        self.items = target.items(self.count, prod((panels, channels, cycles_per_channel)))

    def place(self, block: Int) -> tuple[Int, Int, Number]:
        first = block % self._runs * _RUN
        return block // self._runs, first, (first + _RUN).min(self._channels)
