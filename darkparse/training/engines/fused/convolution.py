"""A convolution and its two gradients."""

from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from typing import Literal

import numpy as np

from darkparse.kernels import formula
from darkparse.kernels.depthwise import Depthwise
from darkparse.kernels.direct import Direct
from darkparse.kernels.kernel import Kernel, Sweep, View
from darkparse.kernels.learning.correlation import Correlation
from darkparse.kernels.learning.packing import Pack, Panels, Unpack
from darkparse.kernels.learning.spreading import Interleave
from darkparse.kernels.learning.winograd import WinogradGradient, whole_tiles
from darkparse.kernels.stem import Stem
from darkparse.kernels.winograd.choice import best_winograd, candidates
from darkparse.kernels.winograd.convolution import Winograd
from darkparse.training.engines.fused.normalising import in_vectors
from darkparse.training.engines.fused.schedule import Buffer, Step
from darkparse.training.engines.fused.tape import Map, Tape

_FEWEST_TILES_PER_IMAGE = 40  # for its own part of a gradient to be worth the room
_MOST_TILES_TOGETHER, _FILTERS_A_THREAD = 20, 32


@dataclass(frozen=True)
class Convolution:
    """`weights` are [filter][channel][y][x]. Of kind `planes`, it reads the images as they are fed."""

    tape: Tape
    weights: Buffer
    kind: Literal["dense", "depthwise", "planes"]
    channels: int
    filters: int
    down: Sweep
    across: Sweep

    @property
    def _depth(self) -> int:
        return 1 if self.kind == "depthwise" else self.channels

    @property
    def _taps(self) -> int:
        return self.down.size * self.across.size

    def forward(self, x: Map, bias: Buffer | None) -> Map:
        strides = self._depth * self._taps, self._taps
        return self._convolve(x, self.filters, self.down, self.across, strides, tuple(range(self._taps)), bias)

    def input_gradient(self, dz: Map, addend: Map | None) -> Map:
        """A convolution with the weights turned round. Under a stride, each phase of the pixels has its own taps."""
        strides = (self._taps, 0) if self.kind == "depthwise" else (self._taps, self.channels * self._taps)
        parts = []
        for (down, rows), (across, columns) in product(_turned(self.down), _turned(self.across)):
            taps = tuple(row * self.across.size + column for row in rows for column in columns)
            parts.append(
                self._convolve(
                    dz, self.channels, down, across, strides, taps, None, addend if self.down.stride == 1 else None
                )
            )
        if len(parts) == 1:
            return parts[0]
        whole = self.tape.run(Interleave(self.tape.machine, tuple(map(Map.at, parts, range(4)))), *parts)
        return self.tape.combined("add", whole, addend) if addend else whole

    def weight_gradient(self, name: str, x: Map, dz: Map) -> None:
        tape, views = self.tape, (x.at(0), dz.at(1))
        kernel: Correlation | WinogradGradient
        if self.kind == "dense" and self._taps == 9 and self.channels % 8 == 0:
            kernel = WinogradGradient(tape.machine, *views, whole_tiles(self.down), whole_tiles(self.across))
            if kernel.down.count * kernel.across.count < max(_FEWEST_TILES_PER_IMAGE, self.channels / 2):
                kernel = replace(kernel, machine=tape.batch_machine, images=tape.images)
        else:
            kernel = Correlation(tape.machine, *views, self.down, self.across, self.kind).in_long_rows()
        each = not kernel.phases()[-1].whole_batch
        parts = Buffer(kernel.parts * kernel.part_floats, each)
        tape.schedule.add(Step(kernel, parts, [x.buffer, dz.buffer], kernel.constants()), "now" if each else "late")
        unpack = Unpack(
            tape.batch_machine, self.filters, self._depth, kernel.panels, kernel.parts * (tape.images if each else 1)
        )
        gradient = tape.result(name, (self.filters, self._depth, self.down.size, self.across.size))
        tape.schedule.add(Step(unpack, gradient, [parts]), "late")

    def _convolve(
        self,
        x: Map,
        filters: int,
        down: Sweep,
        across: Sweep,
        strides: tuple[int, int],
        taps: tuple[int, ...],
        bias: Buffer | None,
        addend: Map | None = None,
    ) -> Map:
        """`strides` and `taps` say where in the weights this convolution's own lie, as for `Pack`."""
        tape, depth = self.tape, 1 if self.kind == "depthwise" else x.view.channels
        steps = (formula.Step("add", (formula.Result(0), addend.at(1))),) if addend else ()
        kernel, panels = self._kernel(x.at(0), filters, down, across, formula.Formula(steps))
        pack = Pack(tape.batch_machine, filters, depth, strides, taps, panels)
        tape.schedule.add(Step(pack, packed := Buffer(pack.floats, each=False), [self.weights]), "early")
        weights = np.broadcast_to(np.float32(0), (filters, depth, down.size, across.size))
        _, no_bias, *tables = kernel.constants(weights, np.zeros(filters, np.float32))
        constants = [packed, in_vectors(tape, bias, filters) if bias else no_bias, *tables]
        return tape.run(kernel, x, *filter(None, [addend]), constants=constants)

    def _kernel(
        self, x: View, filters: int, down: Sweep, across: Sweep, ending: formula.Formula
    ) -> tuple[Kernel, Panels]:
        """With the order that its `constants` give the weights."""
        machine, taps = self.tape.machine, down.size * across.size
        if self.kind == "depthwise":
            return Depthwise(machine, x, down, across, ending), Panels.by_channel(machine.lanes_for(filters), 1, taps)
        if self.kind == "planes":
            stem = Stem(machine, x.channels, down, across, filters, ending)
            return stem, Panels.by_channel(stem.block.panel, x.channels, taps)
        direct = Direct(machine, (x,), down, across, filters, ending)
        if winograd := best_winograd(direct, 1):
            # Over a whole batch, weights are transformed once, but every thread transforms and holds all the inputs.
            if winograd.tiles > _MOST_TILES_TOGETHER or filters < _FILTERS_A_THREAD * self.tape.batch_machine.threads:
                winograd = min((one for one in candidates(direct, 1) if not one.whole_batch), key=Winograd.cycles)
            return winograd, Panels.by_channel(winograd.block.panel, x.channels, taps)
        return direct, Panels.by_tap(direct.block.panel, x.channels, taps)


def _turned(sweep: Sweep) -> list[tuple[Sweep, range]]:
    """For each phase of the input along an axis, the sweep over the output that reaches it, and that sweep's taps."""
    turned = []
    for phase in range(sweep.stride):
        after, first = divmod(phase + sweep.before, sweep.stride)
        taps = range(first, sweep.size, sweep.stride)[::-1]
        outputs = ceil((sweep.length - phase) / sweep.stride)
        turned.append((Sweep(sweep.outputs, outputs, len(taps), 1, len(taps) - 1 - after), taps))
    return turned
