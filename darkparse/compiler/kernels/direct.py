"""Convolution as it is defined, for any window and for groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, gcd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import F32, Int, Number, NumberType, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Kernel, Phase, Task, View, Window, share
from darkparse.compiler.kernels.microkernel import MicroTile, steps_per_turn
from darkparse.compiler.target import LINE, round_up

_VECTORS_ACROSS = {16: (2, 3, 5, 1), 32: (4, 3, 5, 7, 2, 1)}  # by registers, best first: too few wait for their loads
_MOST_ROWS = 10  # each may need a register for its address
_CACHED_FLOATS = 48 << 10  # of input, which stay in the second cache while every panel passes over them
_FEWEST_PIXELS = 36  # for each pass over the weights, so that fetching them keeps up


class Run(NamedTuple):
    """The microtiles from `first` to `last` of the pixels from `origin` to `end`. The last overlaps the one before.

    What comes next is fetched meanwhile, evenly over `paced_over` microtiles. With 0, nothing is.
    """

    first: Number
    last: Number
    origin: Number
    end: Number
    paced_over: int = 0


Stream = tuple[Pointer, int]
"""An address to prefetch from, and how many numbers to fetch with each channel."""


@dataclass(frozen=True)
class Direct(Kernel):
    """With groups there is one source, and a vector's filters must be whole groups or a whole part of one.

    With a `gate`, a tensor of one pixel, each input channel is first multiplied by that. The layer must then be
    pointwise, with one source of floats.
    """

    sources: tuple[View, ...]
    along_y: Window
    along_x: Window
    filters: int
    epilogue: Epilogue
    groups: int = 1
    gate: View | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.along_y.outputs, self.along_x.outputs, self.filters

    @cached_property
    def microtile(self) -> MicroTile:
        filters = self.filters if self.groups == 1 else max(self.filters // self.groups, self.lanes)
        vectors = self.target.padded(filters) // self.target.lanes_for(filters)
        along_x = next(count for count in _VECTORS_ACROSS[self.target.registers] if vectors % count == 0)
        microtile = MicroTile.fitting(self.target, filters, along_x, _MOST_ROWS)
        return microtile._replace(rows=ceil(self.pixels / ceil(self.pixels / microtile.rows)))

    @property
    def pixels(self) -> int:
        return self.along_y.outputs * self.along_x.outputs

    @property
    def taps(self) -> int:
        return self.along_y.size * self.along_x.size

    @property
    def depths(self) -> list[int]:
        """How many channels of each source a panel reads."""
        if self.groups == 1:
            return [view.channels for view in self.sources]
        return [self.sources[0].channels // self.groups * ceil(self.microtile.panel * self.groups / self.filters)]

    @property
    def is_pointwise(self) -> bool:
        return all(window == Window(window.length, window.length) for window in (self.along_y, self.along_x))

    def cycles(self) -> float:
        return self.vectors * (self.multiplying_cycles() + 2 + self.epilogue.cycles)

    def multiplying_cycles(self) -> float:
        return self.taps * sum(self.depths) / 2

    @property
    def channels_per_step(self) -> int:
        return 1

    @property
    def operand_type(self) -> NumberType:
        """Of its inputs and weights."""
        return F32

    def load_bias(self, start: Pointer) -> list[Vector]:
        """What a row of sums starts from."""
        return self.microtile.load_row(start)

    def steps(self, sums: Sequence[Vector], inputs: Sequence[Pointer], weights: Pointer, count: int) -> list[Vector]:
        return self.microtile.steps(sums, inputs, weights, count)

    def as_floats(self, task: Task, sums: list[Vector], channel: Int) -> list[Vector]:
        return sums

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        weights, bias = parameters
        if (spanned := sum(self.depths) // weights.shape[1]) > 1:  # a panel's groups, as one group that is mostly zeros
            own = np.arange(self.filters) // (self.filters // self.groups) % spanned
            spread = np.zeros((self.filters, spanned, *weights.shape[1:]), np.float32)
            spread[np.arange(self.filters), own] = weights
            weights = spread.reshape(self.filters, -1, *weights.shape[2:])
        packed = memory.in_panels(weights.transpose(0, 2, 3, 1), self.microtile.panel)
        padding = memory.zeros(sum(view.channels for view in self.sources))
        return [packed, memory.in_panels(bias, self.microtile.panel), memory.placed(self._pixels_read()), padding]

    def _pixels_read(self) -> NDArray[np.int32]:
        """[microtile, tap, row]: the number of an input pixel, or a negative one in the padding."""
        if self.is_pointwise:
            return np.empty(0, np.int32)

        def offsets(window: Window, stride: int) -> NDArray[np.int32]:
            positions = window.position(np.arange(window.outputs)[:, None], np.arange(window.size))
            return np.where((positions >= 0) & (positions < window.length), positions * stride, -(2**30)).astype(
                np.int32
            )

        y, x, rows = offsets(self.along_y, self.along_x.length), offsets(self.along_x, 1), self.microtile.rows
        read = (y[:, None, :, None] + x[:, None, :]).reshape(self.pixels, self.taps)
        whole = self.pixels // rows * rows  # the last microtile overlaps the one before
        read = np.concatenate([read[:whole], read[-rows:]]) if whole < self.pixels else read
        return read.reshape(-1, rows, self.taps).swapaxes(1, 2)

    @property
    def microtiles(self) -> int:
        return ceil(self.pixels / self.microtile.rows)

    @property
    def panels(self) -> int:
        return self.pixel_stride // self.microtile.panel

    @property
    def weight_floats(self) -> int:
        return self.taps * sum(self.depths) * self.pixel_stride * self.operand_type.bytes // 4

    @property
    def cached_floats(self) -> int:
        """The input that has to stay in the cache while the panels pass over it."""
        inputs = self.along_y.length * self.along_x.length * sum(view.channels for view in self.sources)
        return inputs * self.operand_type.bytes // 4 if self.panels > 1 or self.gate else 0

    @cached_property
    def runs(self) -> int:
        """Into how many runs the pixels are cut. Each goes through all panels while its input stays in the cache.

        A thread that keeps to its own pixels finds them in its cache, but fetches all the weights.
        """
        threads, weights = self.target.threads, self.weight_floats
        if weights > _CACHED_FLOATS // 2 and self.pixels < threads * _FEWEST_PIXELS:
            evenly = threads // gcd(threads, self.panels) if self.panels < 4 * threads else 1
            return min(self.microtiles, round_up(max(1, self.pixels // _FEWEST_PIXELS // 2), evenly))
        for_the_cache = self.cached_floats // (_CACHED_FLOATS * (1 + (weights > _CACHED_FLOATS)))
        items = self.target.items(
            self.microtiles,
            self.vectors * (self.taps * sum(self.depths) * self.operand_type.bytes / 8 + 2 + self.epilogue.cycles),
        )
        for_balance = min(items, round_up(self.pixels // (3 * _FEWEST_PIXELS) + 1, threads))
        return min(self.microtiles, max(for_balance, round_up(for_the_cache, threads)))

    def phases(self) -> list[Phase]:
        items_per_run = min(self.panels, max(1, self.items(self.microtiles * self.panels) // self.runs))

        def write(task: Task) -> None:
            number = task.item // items_per_run
            run = Run(*share(number, self.runs, self.microtiles), 0, self.pixels, max(1, self.microtiles // self.runs))
            if self.workspace_floats(1):
                with task.code.when(~task.workspace.word().equals(number + 1)):
                    task.workspace.set_word(0, number + 1)
                    self.prepare(task, run)
            with task.code.loop(*share(task.item % items_per_run, items_per_run, self.panels)) as panel:
                self._write_panel(task, run, panel)

        return [Phase(self.runs * items_per_run, write)]

    def write_rows(self, task: Task, top: Int, bottom: Int) -> None:
        """For a pointwise layer whose tensors are in the cache. The rows must hold a whole microtile."""
        start, end, rows = top * self.shape[1], bottom * self.shape[1], self.microtile.rows
        self.prepare(task, run := Run(0, (end - start + (rows - 1)) // rows, start, end))
        with task.code.loop(0, self.panels) as panel:
            self._write_panel(task, run, panel)

    def workspace_floats(self, images: int) -> int:
        return self.run_floats(ceil(self.microtiles / self.runs) * self.microtile.rows)

    def run_floats(self, pixels: int) -> int:
        """The workspace that `prepare` needs for a run of so many pixels."""
        rows = round_up(pixels, self.microtile.rows)
        return LINE + rows * self.target.padded(self.gate.channels) if self.gate else 0

    def prepare(self, task: Task, run: Run) -> None:
        """What is done once for a run, before the panels: its gated inputs go into the workspace."""
        if not self.gate:
            return
        code, view, gate = task.code, self.sources[0], self.gate.start(task)
        lanes, ahead = self.target.lanes_for(view.channels), self.microtile.rows * view.pixel_stride
        with code.loop(run.first, run.last) as number:
            pixels = self.inputs_of(task, view, view.start(task), run, number, code.number(0))
            with code.loop(0, self.target.padded(view.channels), lanes) as channel:
                factor = (gate + channel).load(lanes)
                for pixel, gated in zip(pixels, self._gated(task, run, number), strict=True):
                    (pixel + channel + 2 * ahead).prefetch()
                    (gated + channel).store((pixel + channel).load(lanes) * factor)

    def _gated(self, task: Task, run: Run, number: Int) -> list[Pointer]:
        rows, stride = self.microtile.rows, self.target.padded(self.sources[0].channels)
        first = task.workspace + ((number - run.first) * (rows * stride) + LINE)
        return [first + row * stride for row in range(rows)]

    def _first_pixel(self, run: Run, number: Int) -> Int:
        return (number * self.microtile.rows + run.origin).min(run.end - self.microtile.rows)

    def _write_panel(self, task: Task, run: Run, panel: Int) -> None:
        code, tile, channel = task.code, self.microtile, panel * self.microtile.panel
        weights = task.constants(1)[0].to(self.operand_type) + channel * (self.taps * sum(self.depths))
        output, finish = self.output_of(task) + channel, self.epilogue.bind(task)
        with code.loop(run.first, run.last) as number:

            def store(total: Vector, row: Number, offset: int) -> None:
                (destination + (row * self.pixel_stride + offset)).store(finish(total, pixel + row, channel + offset))

            pixel = self._first_pixel(run, number)
            destination, lines = output + pixel * self.pixel_stride, range(0, tile.panel, 4 * LINE // self.type.bytes)
            for row, line in product(range(tile.rows if run.paced_over else 0), lines):
                (destination + (row * self.pixel_stride + line)).prefetch(for_writing=True)
            tile.finish(code, self.sums(task, run, number, weights, channel), self.epilogue, store)

    def sums(self, task: Task, run: Run, number: Int, weights: Pointer, channel: Int) -> list[Vector]:
        """One microtile's results for the panel of filters from `channel` on, before the epilogue."""
        tile, starts = self.microtile, [view.start(task).to(self.operand_type) for view in self.sources]
        if self.groups > 1:
            starts[0] += channel // (self.filters // self.groups) * (self.sources[0].channels // self.groups)

        def add_tap(tap: Int, sums: list[Vector]) -> list[Vector]:
            done = tap * sum(self.depths)
            for view, start, count in zip(self.sources, starts, self.depths, strict=True):
                inputs = (
                    self._gated(task, run, number) if self.gate else self.inputs_of(task, view, start, run, number, tap)
                )
                streams = self.next_weights(run, number, weights, done)
                if run.paced_over and self.is_pointwise and not self.gate:
                    streams.append((inputs[0] + (ahead := tile.rows * view.pixel_stride), ceil(ahead / count)))
                sums = self.add_channels(task, sums, inputs, weights + done * tile.panel, count, streams)
                done += count
            return sums

        first = self.load_bias(task.constants(2)[1] + channel) * tile.rows
        return self.as_floats(task, task.code.fold(0, self.taps, first, add_tap), channel)

    def inputs_of(self, task: Task, view: View, start: Pointer, run: Run, number: Int, tap: Int) -> list[Pointer]:
        """The pixel that each of a microtile's rows reads for this tap."""
        rows, (_, _, pixels_read, padding) = self.microtile.rows, task.constants(4)
        if self.is_pointwise:
            first = start + self._first_pixel(run, number) * view.pixel_stride
            return [first + row * view.pixel_stride for row in range(rows)]
        listed = pixels_read + (number * self.taps + tap) * rows
        places = [listed.int32(row) for row in range(rows)]
        return [(place > -1).select_pointer(start + place * view.pixel_stride, padding) for place in places]

    def next_weights(self, run: Run, number: Int, weights: Pointer, done: Number) -> list[Stream]:
        """The next panel's are fetched at an even pace over this panel's microtiles."""
        if not run.paced_over or self.weight_floats <= 8 << 10:
            return []
        panel, pace = self.microtile.panel, ceil(self.microtile.panel / run.paced_over)
        return [
            (weights + (((number - run.first) * pace + panel) * (self.taps * sum(self.depths)) + done * pace), pace)
        ]

    def add_channels(
        self, task: Task, sums: list[Vector], inputs: list[Pointer], weights: Pointer, count: int, streams: list[Stream]
    ) -> list[Vector]:
        microtile, each = self.microtile, self.channels_per_step
        unrolled, line = each * steps_per_turn(self.target, count // each), 4 * LINE // self.operand_type.bytes

        def add(turn: Int, sums: list[Vector]) -> list[Vector]:
            channel = turn * unrolled
            for start, pace in streams:
                for ahead in range(0, min(pace * unrolled, 2 * line), line):
                    (start + channel * pace + ahead).prefetch()
            return self.steps(
                sums, [row + channel for row in inputs], weights + channel * microtile.panel, unrolled // each
            )

        return task.code.fold(0, count // unrolled, sums, add)


@dataclass(frozen=True)
class NarrowDirect(Direct):
    """For so few filters that they fill only a half or a quarter of a vector.

    Each filter gets two or four lanes, so one multiplication takes as many input channels. They are summed at the end.
    """

    @property
    def channels_per_step(self) -> int:
        return self.target.lanes // self.lanes

    def is_worthwhile(self) -> bool:
        """A step must not reach past a source's channels, and there must be enough steps to pay for the adding up."""
        each = self.channels_per_step
        fits = self.groups == 1 and not any(depth % each for depth in self.depths)
        return fits and each > 1 and self.taps * sum(self.depths) >= 8

    def multiplying_cycles(self) -> float:
        return super().multiplying_cycles() / self.channels_per_step + 1

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        (packed, biases, *tables), each = super().constants(*parameters), self.channels_per_step
        starts = np.pad(biases.reshape(-1, 1), ((0, 0), (0, each - 1)))
        return [memory.placed(packed.reshape(-1, each, self.lanes).swapaxes(1, 2)), memory.placed(starts), *tables]

    def load_bias(self, start: Pointer) -> list[Vector]:
        return [start.load(self.target.lanes)]

    def steps(self, sums: Sequence[Vector], inputs: Sequence[Pointer], weights: Pointer, count: int) -> list[Vector]:
        each, lanes = self.channels_per_step, self.target.lanes
        for step in range(count):
            row = (weights + step * lanes).load(lanes)
            values = ((place + step * each).load(each).shuffled([*range(each)] * self.lanes) for place in inputs)
            sums = [value.fma(row, total) for value, total in zip(values, sums, strict=True)]
        return list(sums)

    def as_floats(self, task: Task, sums: list[Vector], channel: Int) -> list[Vector]:
        lanes = range(self.target.lanes)
        for distance in (1, 2)[: self.channels_per_step // 2]:
            sums = [total + total.shuffled([lane ^ distance for lane in lanes]) for total in sums]
        return [total.shuffled([*lanes[:: self.channels_per_step]]) for total in sums]

    def __str__(self) -> str:
        return "narrow"
