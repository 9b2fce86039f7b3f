"""A depthwise convolution with the 1x1 convolutions around it, a band of rows at a time.

The wide tensors in between then never leave the core's cache, and threads wait for one another once, not three times.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from math import ceil
from typing import Any

from numpy.typing import NDArray

from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.depthwise import Depthwise
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.kernels.kernel import Kernel, Phase, Task, share
from darkparse.compiler.target import LINE, round_up

Link = Direct | Depthwise

_BAND_FLOATS, _FEWEST_ROWS = 40 << 10, 4
_WAITING_CYCLES = 12_000  # at the end of a phase, on all cores together
_SPILLING_CYCLES = 12  # for each cache line of a tensor too large for the cache


@dataclass(frozen=True)
class Chain(Kernel):
    """For each link, `wiring` gives the chain's number for each of its inputs, or None for the link before it.

    Its parameters are each link's in turn, `parameter_counts` of them.
    """

    links: tuple[Link, ...]
    wiring: tuple[tuple[int | None, ...], ...]
    parameter_counts: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.links[-1].shape

    @cached_property
    def bands(self) -> int:
        """Small bands stay nearer to the core, but make more rows twice."""
        floats = max(link.size for link in self.links[:-1])
        count = max(ceil(floats / (3 * _BAND_FLOATS)), min(ceil(floats / _BAND_FLOATS), self.shape[0] // _FEWEST_ROWS))
        return min(self.shape[0], round_up(count, self.target.threads))

    def _heights(self, rows: float) -> list[float]:
        """The rows that each link makes for a band of this many. Neighbouring bands both make those that both need."""
        heights = [rows]
        for link in reversed(self.links[1:]):
            reach = link.along_y.position(heights[-1] - 1, link.along_y.size - 1) + link.along_y.before + 1
            heights.append(min(link.along_y.length, reach))
        return heights[::-1]

    def is_worthwhile(self) -> bool:
        """Each band must also hold a whole microtile of every link, and reach a row of every tensor."""
        for link in self.links:
            is_inside = (
                link.along_y.dilation == 1 and link.along_y.position(link.along_y.outputs - 1, 0) < link.along_y.length
            )
            if (
                not is_inside
                or link.along_y.before >= link.along_y.size
                or (isinstance(link, Direct) and link.microtile.rows > link.shape[1])
            ):
                return False
        between = [link.size for link in self.links[:-1]]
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
        return [round_up(int(height) * link.shape[1] * link.pixel_stride, LINE) for link, height in pairs]

    def workspace_floats(self, images: int) -> int:
        pairs = zip(self.links, self._heights(ceil(self.shape[0] / self.bands)), strict=True)
        own = (link.run_floats(int(height) * link.shape[1]) for link, height in pairs if isinstance(link, Direct))
        return sum(self._band_floats()) + max(own)

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        """Each link's first, then each link's second, and so on."""
        given = iter(parameters)
        each = [link.constants(*islice(given, n)) for link, n in zip(self.links, self.parameter_counts, strict=True)]
        return [array for arrays in zip_longest(*each, fillvalue=memory.zeros(0)) for array in arrays]

    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            first, last = map(task.code.number, share(task.item, self.bands, self.shape[0]))
            spans = [(first, last)]
            for link in reversed(self.links[1:]):
                first = link.along_y.position(first, 0).max(0)
                last = (link.along_y.position(last - 1, link.along_y.size - 1) + 1).min(link.along_y.length)
                spans.insert(0, (first, last))
            before, band, rest = task.workspace, task.workspace, task.workspace + sum(self._band_floats())
            for number, (link, wiring, (first, last), floats) in enumerate(
                zip(self.links, self.wiring, spans, [*self._band_floats(), 0], strict=True)
            ):
                # Where the whole tensor would start, if the band were part of it.
                output = band.to(link.type) + first * (-link.shape[1] * link.pixel_stride) if floats else task.output()
                inputs = [before if source is None else task.input(source) for source in wiring]
                link.write_rows(task.for_part(number, len(self.links), output, inputs, rest), first, last)
                before, band = output, band + floats

        return [Phase(self.bands, write)]

    def __str__(self) -> str:
        return " + ".join(map(str, self.links))
