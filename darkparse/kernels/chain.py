"""A depthwise convolution with the 1x1 convolutions around it, a band of rows at a time.

The wide maps in between then never leave the core's cache, and threads wait for one another once, not three times.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.kernels import memory
from darkparse.kernels.depthwise import Depthwise
from darkparse.kernels.direct import Direct
from darkparse.kernels.kernel import Kernel, Phase, Task, share
from darkparse.kernels.machine import LINE, round_up

Link = Direct | Depthwise

_BAND_FLOATS, _FEWEST_ROWS = 40 << 10, 4
_WAITING_CYCLES = 12_000  # at the end of a phase, on all cores together
_SPILLING_CYCLES = 12  # for each cache line of a map too large for the cache


@dataclass(frozen=True)
class Chain(Kernel):
    """For each link, `wiring` gives the chain's number for each of its inputs, or None for the link before it.

    Its parameters are each link's weights and bias in turn.
    """

    links: tuple[Link, ...]
    wiring: tuple[tuple[int | None, ...], ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.links[-1].shape

    @cached_property
    def bands(self) -> int:
        """Small bands stay nearer to the core, but make more rows twice."""
        floats = max(link.vectors * link.lanes for link in self.links[:-1])
        count = max(ceil(floats / (3 * _BAND_FLOATS)), min(ceil(floats / _BAND_FLOATS), self.shape[0] // _FEWEST_ROWS))
        return min(self.shape[0], round_up(count, self.machine.threads))

    def _heights(self, rows: float) -> list[float]:
        """The rows that each link makes for a band of this many. Neighbouring bands both make those that both need."""
        heights = [rows]
        for link in reversed(self.links[1:]):
            reach = link.down.position(heights[-1] - 1, link.down.size - 1) + link.down.before + 1
            heights.append(min(link.down.length, reach))
        return heights[::-1]

    def is_worthwhile(self) -> bool:
        """Each band must also hold a whole block of every link, and reach a row of every map."""
        for link in self.links:
            is_inside = link.down.dilation == 1 and link.down.position(link.down.outputs - 1, 0) < link.down.length
            if (
                not is_inside
                or link.down.before >= link.down.size
                or (isinstance(link, Direct) and link.block.rows > link.shape[1])
            ):
                return False
        between = [link.vectors * link.lanes for link in self.links[:-1]]
        saved = sum(
            _WAITING_CYCLES + (floats > 4 * _BAND_FLOATS) * floats / LINE * _SPILLING_CYCLES for floats in between
        )
        return self.cycles() < sum(link.cycles() for link in self.links) + saved

    def cycles(self) -> float:
        pairs = zip(self.links, self._heights(self.shape[0] / self.bands), strict=True)
        return sum(link.cycles() * self.bands * height / link.shape[0] for link, height in pairs)

    def _band_floats(self) -> list[int]:
        """For each link but the last."""
        pairs = zip(self.links[:-1], self._heights(ceil(self.shape[0] / self.bands)), strict=False)
        return [round_up(int(height) * link.shape[1] * link.pitch, LINE) for link, height in pairs]

    def workspace_floats(self, images: int) -> int:
        return sum(self._band_floats())

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        """First a table of addresses for each link, then the arrays that those point to."""
        each = [link.constants(*parameters[2 * number : 2 * number + 2]) for number, link in enumerate(self.links)]
        tables = [memory.placed(np.array([array.ctypes.data for array in arrays], np.int64)) for arrays in each]
        return [*tables, *(array for arrays in each for array in arrays)]

    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            first, last = map(task.code.number, share(task.item, self.bands, self.shape[0]))
            spans = [(first, last)]
            for link in reversed(self.links[1:]):
                first = link.down.position(first, 0).at_least(0)
                last = (link.down.position(last - 1, link.down.size - 1) + 1).at_most(link.down.length)
                spans.insert(0, (first, last))
            before, band, tables = task.workspace, task.workspace, task.constants(len(self.links))
            for link, wiring, (first, last), table, floats in zip(
                self.links, self.wiring, spans, tables, [*self._band_floats(), 0], strict=True
            ):
                # Where the whole batch of maps would start, if the band were part of it.
                rows_above = task.image * link.shape[0] + first
                output = band + rows_above * (-link.shape[1] * link.pitch) if floats else task.output()
                inputs = [before if number is None else task.input(number) for number in wiring]
                link.write_rows(task.with_buffers(output, table, inputs), first, last)
                before, band = output, band + floats

        return [Phase(self.bands, write)]

    def __str__(self) -> str:
        return " + ".join(map(str, self.links))
