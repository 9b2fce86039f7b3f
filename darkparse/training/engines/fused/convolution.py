"""A convolution and its two gradients."""

from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from typing import Literal

import numpy as np

from darkparse.compiler.kernels import epilogue
from darkparse.compiler.kernels.choice import best_winograd, candidates
from darkparse.compiler.kernels.depthwise import Depthwise
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.kernels.kernel import Kernel, View, Window
from darkparse.compiler.kernels.learning.correlation import WeightGradient
from darkparse.compiler.kernels.learning.packing import Pack, Panels, Unpack
from darkparse.compiler.kernels.learning.spreading import Interleave
from darkparse.compiler.kernels.learning.winograd import WinogradGradient, whole_tiles
from darkparse.compiler.kernels.stem import Stem
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.schedule import Buffer, Call
from darkparse.training.engines.fused.normalising import in_vectors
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
    along_y: Window
    along_x: Window

    @property
    def _depth(self) -> int:
        return 1 if self.kind == "depthwise" else self.channels

    @property
    def _taps(self) -> int:
        return self.along_y.size * self.along_x.size

    def forward(self, x: Map, bias: Buffer | None) -> Map:
        strides = self._depth * self._taps, self._taps
        return self._convolve(x, self.filters, self.along_y, self.along_x, strides, tuple(range(self._taps)), bias)

    def input_gradient(self, dz: Map, addend: Map | None) -> Map:
        """A convolution with the weights turned round. Under a stride, each phase of the pixels has its own taps."""
        strides = (self._taps, 0) if self.kind == "depthwise" else (self._taps, self.channels * self._taps)
        parts = []
        for (along_y, rows), (along_x, columns) in product(_turned(self.along_y), _turned(self.along_x)):
            taps = tuple(row * self.along_x.size + column for row in rows for column in columns)
            parts.append(
                self._convolve(
                    dz,
                    self.channels,
                    along_y,
                    along_x,
                    strides,
                    taps,
                    None,
                    addend if self.along_y.stride == 1 else None,
                )
            )
        if len(parts) == 1:
            return parts[0]
        whole = self.tape.run(Interleave(self.tape.target, tuple(map(Map.at, parts, range(4)))), *parts)
        return self.tape.combined("add", whole, addend) if addend else whole

    def weight_gradient(self, name: str, x: Map, dz: Map) -> None:
        tape, views = self.tape, (x.at(0), dz.at(1))
        kernel: WeightGradient | WinogradGradient
        if self.kind == "dense" and self._taps == 9 and self.channels % 8 == 0:
            kernel = WinogradGradient(tape.target, *views, whole_tiles(self.along_y), whole_tiles(self.along_x))
            if kernel.along_y.count * kernel.along_x.count < max(_FEWEST_TILES_PER_IMAGE, self.channels / 2):
                kernel = replace(kernel, target=tape.batch_target, images=tape.images)
        else:
            kernel = WeightGradient(tape.target, *views, self.along_y, self.along_x, self.kind).in_long_rows()
        each = not kernel.phases()[-1].whole_batch
        parts = Buffer(kernel.parts * kernel.part_floats, each)
        tape.schedule.add(Call(kernel, parts, [x.buffer, dz.buffer], parameters=()), "now" if each else "late")
        unpack = Unpack(
            tape.batch_target, self.filters, self._depth, kernel.panels, kernel.parts * (tape.images if each else 1)
        )
        gradient = tape.result(name, (self.filters, self._depth, self.along_y.size, self.along_x.size))
        tape.schedule.add(Call(unpack, gradient, [parts]), "late")

    def _convolve(
        self,
        x: Map,
        filters: int,
        along_y: Window,
        along_x: Window,
        strides: tuple[int, int],
        taps: tuple[int, ...],
        bias: Buffer | None,
        addend: Map | None = None,
    ) -> Map:
        """`strides` and `taps` say where in the weights this convolution's own lie, as for `Pack`."""
        tape, depth = self.tape, 1 if self.kind == "depthwise" else x.view.channels
        steps = (epilogue.Op("add", (epilogue.Result(0), addend.at(1))),) if addend else ()
        kernel, panels = self._kernel(x.at(0), filters, along_y, along_x, epilogue.Epilogue(steps))
        pack = Pack(tape.batch_target, filters, depth, strides, taps, panels)
        tape.schedule.add(Call(pack, packed := Buffer(pack.floats, per_image=False), [self.weights]), "early")
        weights = np.broadcast_to(np.float32(0), (filters, depth, along_y.size, along_x.size))
        _, no_bias, *tables = kernel.constants(weights, np.zeros(filters, np.float32))
        constants = [packed, in_vectors(tape, bias, filters) if bias else no_bias, *tables]
        return tape.run(kernel, x, *filter(None, [addend]), constants=constants)

    def _kernel(
        self, x: View, filters: int, along_y: Window, along_x: Window, ending: epilogue.Epilogue
    ) -> tuple[Kernel, Panels]:
        """With the order that its `constants` give the weights."""
        target, taps = self.tape.target, along_y.size * along_x.size
        if self.kind == "depthwise":
            return Depthwise(target, x, along_y, along_x, ending), Panels.by_channel(target.lanes_for(filters), 1, taps)
        if self.kind == "planes":
            stem = Stem(target, x.channels, along_y, along_x, filters, ending)
            return stem, Panels.by_channel(stem.microtile.panel, x.channels, taps)
        direct = Direct(target, (x,), along_y, along_x, filters, ending)
        if winograd := best_winograd(direct, 1):
            # Over a whole batch, weights are transformed once, but every thread transforms and holds all the inputs.
            if winograd.tiles > _MOST_TILES_TOGETHER or filters < _FILTERS_A_THREAD * self.tape.batch_target.threads:
                winograd = min((one for one in candidates(direct, 1) if not one.whole_batch), key=Winograd.cycles)
            return winograd, Panels.by_channel(winograd.microtile.panel, x.channels, taps)
        return direct, Panels.by_tap(direct.microtile.panel, x.channels, taps)


def _turned(window: Window) -> list[tuple[Window, range]]:
    """For each phase of the input along an axis, the sweep over the output that reaches it, and that sweep's taps."""
    turned = []
    for phase in range(window.stride):
        after, first = divmod(phase + window.before, window.stride)
        taps = range(first, window.size, window.stride)[::-1]
        outputs = ceil((window.length - phase) / window.stride)
        turned.append((Window(window.outputs, outputs, len(taps), 1, len(taps) - 1 - after), taps))
    return turned
