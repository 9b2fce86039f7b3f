"""Batch norm with its activation, forward and backward. Each is a sum over the batch, then a pass over the tensor.

Each item writes partial sums of its own, a `part`, and one kernel adds the parts in order. So timing changes no result.

With `pooling=2`, a 2x2 max-pool comes before the activation. The winner of each window is known before the statistics
are, by the sign of the scale alone, so all but the first and last passes have a quarter of the work.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce

from darkparse.compiler.ir import Int, Number, Pointer, Vector
from darkparse.compiler.kernels.epilogue import Epilogue
from darkparse.compiler.kernels.kernel import Kernel, Phase, Task, View, share

_AHEAD = 1024  # floats

Coefficient = IntEnum("Coefficient", "MEAN GAIN BIAS INVERSE SLOPE OFFSET", start=0)
"""The rows of a layer's table, which has a column for each channel. The last two are for the backward pass."""


@dataclass(frozen=True)
class _OverTensor(Kernel):
    """Input 0 is `source`, the batch norm's input, and input 1 is the table of coefficients."""

    source: View
    activation: Epilogue = field(default_factory=Epilogue)
    pooling: int = 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.source.height, self.source.width, self.source.channels

    @property
    def parts(self) -> int:
        """The items of an image. They are of equal size, so that their sums weigh the same."""
        rows = self.source.height // self.pooling
        wanted = self.target.items(rows, self.source.height * self.source.width * self.pixel_stride / self.lanes)
        return max(count for count in range(1, wanted + 1) if rows % count == 0)

    @property
    def sum_floats(self) -> int:
        """Of all the parts of one image."""
        return 2 * self.pixel_stride * self.parts

    def _coefficient(self, task: Task, row: Coefficient, channel: Number) -> Vector:
        return (task.input(1) + channel + row * self.pixel_stride).load(self.lanes)

    def _normaliser(self, task: Task, channel: Number) -> Callable[[Vector], tuple[Vector, Vector]]:
        """From a value to that less its mean, and to the activation's input."""
        rows = Coefficient.MEAN, Coefficient.GAIN, Coefficient.BIAS
        mean, gain, bias = (self._coefficient(task, row, channel) for row in rows)
        return lambda value: (centred := value - mean, centred.fma(gain, bias))

    def _activation_gradient(self, value: Vector, dy: Vector) -> Vector:
        return self.activation.backward(self.source, self.source).apply(dy, lambda _: value)

    def _read(self, place: Pointer) -> Vector:
        """The tensors of a batch come from memory, so they are prefetched."""
        (place + _AHEAD).prefetch()
        return place.load(self.lanes)

    def _window(self, view: View, start: Pointer, y: Int, x: Int) -> list[Pointer]:
        corner, steps = start + (y * view.width + x) * (self.pooling * view.pixel_stride), range(self.pooling)
        return [corner + (row * view.width + column) * view.pixel_stride for row in steps for column in steps]

    def _each(self, task: Task, prepare: Callable[[Number], Callable[[Int, Int], None]]) -> None:
        """Calls what `prepare` gave for a vector of channels, with each window's row and column."""
        code, (height, width, _), held = task.code, self.shape, self._held
        with code.loop(*share(task.item, self.parts, height // self.pooling)) as y:
            if held * self.lanes == self.pixel_stride:  # the coefficients stay in registers
                writers = [prepare(channel) for channel in range(0, self.pixel_stride, self.lanes)]
                with code.loop(0, width // self.pooling) as x:
                    for write in writers:
                        write(y, x)
            else:
                with code.loop(0, width // self.pooling) as x, code.loop(0, self.pixel_stride, self.lanes) as channel:
                    prepare(channel)(y, x)

    def _sum(
        self, task: Task, prepare: Callable[[Number], Callable[[Int, Int, Vector, Vector], tuple[Vector, Vector]]]
    ) -> Pointer:
        """Likewise, for two sums, the two rows of this item's part. Each row of pixels is added on its own."""
        code, (height, width, _), lanes = task.code, self.shape, self.lanes
        part, zero = task.output() + task.item * (2 * self.pixel_stride), code.vector(0, lanes)
        with code.loop(0, 2 * self.pixel_stride, lanes) as channel:
            (part + channel).store(zero)
        rows = share(task.item, self.parts, height // self.pooling)
        with code.loop(*rows) as y, code.loop(0, self.pixel_stride, self._held * lanes) as first:
            adders = [prepare(first + vector * lanes) for vector in range(self._held)]

            def add_window(x: Int, sums: list[Vector]) -> list[Vector]:
                return [total for n, add in enumerate(adders) for total in add(y, x, sums[2 * n], sums[2 * n + 1])]

            for n, total in enumerate(code.fold(0, width // self.pooling, [zero] * (2 * self._held), add_window)):
                place = part + first + (n % 2 * self.pixel_stride + n // 2 * lanes)
                place.store(place.load(lanes) + total)
        return part

    @property
    def _held(self) -> int:
        most = self.target.registers // 8
        return max(count for count in range(1, most + 1) if self.pixel_stride // self.lanes % count == 0)


@dataclass(frozen=True)
class Moments(_OverTensor):
    """Each part holds the mean and the variance of its rows. With pooling, input 1 is the scales, and the winners are
    written to input 2."""

    def phases(self) -> list[Phase]:
        height, width, _ = self.shape
        winners = View(2, height // 2, width // 2, self.source.channels, self.pixel_stride)

        def write(task: Task) -> None:
            # Values are measured from one of them, or the squares of a large mean would drown a small variance.
            source, middle_row = self.source.start(task), task.item * (height // self.parts) + height // self.parts // 2
            pivots = source + (middle_row * width + width // 2) * self.source.pixel_stride

            def prepare(channel: Number) -> Callable[[Int, Int, Vector, Vector], tuple[Vector, Vector]]:
                pivot = (pivots + channel).load(self.lanes)

                def add(y: Int, x: Int, total: Vector, squares: Vector) -> tuple[Vector, Vector]:
                    values = [place.load(self.lanes) for place in self._window(self.source, source + channel, y, x)]
                    if self.pooling > 1:
                        scale = (task.input(1) + channel).load(self.lanes)
                        winner = scale.if_above(0, reduce(Vector.max, values), reduce(Vector.min, values))
                        (winners.start(task) + channel + (y * winners.width + x) * self.pixel_stride).store(winner)
                    first, *others = (value - pivot for value in values)
                    own = reduce(lambda squared, value: value.fma(value, squared), others, first * first)
                    return total + sum(others, first), squares + own

                return add

            part, count = self._sum(task, prepare), height * width // self.parts
            with task.code.loop(0, self.pixel_stride, self.lanes) as channel:
                mean, square = ((part + channel + row).load(self.lanes) / count for row in (0, self.pixel_stride))
                (part + channel).store(mean + (pivots + channel).load(self.lanes))
                (part + channel + self.pixel_stride).store((square - mean * mean).max(0))

        return [Phase(self.parts, write)]


@dataclass(frozen=True)
class Normalise(_OverTensor):
    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            source, output = self.source.start(task), self.output_of(task)

            def prepare(channel: Number) -> Callable[[Int, Int], None]:
                normalise, finish = self._normaliser(task, channel), self.activation.bind(task)

                def activate(y: Int, x: Int) -> None:
                    pixel = y * self.source.width + x
                    _, value = normalise(self._read(source + channel + pixel * self.source.pixel_stride))
                    (output + channel + pixel * self.pixel_stride).store(finish(value, pixel, channel))

                return activate

            self._each(task, prepare)

        return [Phase(self.parts, write)]


@dataclass(frozen=True, kw_only=True)
class GradientSums(_OverTensor):
    """Each part holds the sums of the gradient before the activation, and of that times the centred value."""

    gradient: View

    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            starts = {view: view.start(task) for view in (self.source, self.gradient)}

            def prepare(channel: Number) -> Callable[[Int, Int, Vector, Vector], tuple[Vector, Vector]]:
                normalise = self._normaliser(task, channel)

                def add(y: Int, x: Int, total: Vector, weighted: Vector) -> tuple[Vector, Vector]:
                    value, dy = (self._read(self._window(view, starts[view] + channel, y, x)[0]) for view in starts)
                    centred, value = normalise(value)
                    gradient = self._activation_gradient(value, dy)
                    return total + gradient, gradient.fma(centred, weighted)

                return add

            self._sum(task, prepare)

        return [Phase(self.parts, write)]


@dataclass(frozen=True, kw_only=True)
class BatchNormGradient(_OverTensor):
    """The gradient of `source`, from that of the activated and pooled result. Of equal values, the first wins."""

    gradient: View

    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            source, gradients, output = self.source.start(task), self.gradient.start(task), self.output_of(task)
            own = self.source._replace(pixel_stride=self.pixel_stride)

            def prepare(channel: Number) -> Callable[[Int, Int], None]:
                rows = Coefficient.GAIN, Coefficient.SLOPE, Coefficient.OFFSET
                gain, slope, offset = (self._coefficient(task, row, channel) for row in rows)
                normalise = self._normaliser(task, channel)

                def pass_back(y: Int, x: Int) -> None:
                    window = [normalise(self._read(at)) for at in self._window(self.source, source + channel, y, x)]
                    best = reduce(Vector.max, (value for _, value in window))
                    dy = self._read(gradients + channel + (y * self.gradient.width + x) * self.gradient.pixel_stride)
                    left = self._activation_gradient(best, dy)
                    for (centred, value), place in zip(window, self._window(own, output + channel, y, x), strict=True):
                        won = best.if_above(value, 0, left) if self.pooling > 1 else left
                        left = left - won
                        # Through the statistics, every value gets a gradient that is linear in itself.
                        place.store(won.fma(gain, centred.fma(slope, offset)))

                return pass_back

            self._each(task, prepare)

        return [Phase(self.parts, write)]


@dataclass(frozen=True)
class _OverParts(Kernel):
    """Input 0 holds the parts. It works a channel at a time, since the layer's own arrays are not padded."""

    channels: int
    parts: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, 1, self.channels

    def _totals(self, task: Task, channel: Int, terms: Callable[[Vector, Vector], list[Vector]]) -> list[Vector]:
        def add(part: Int, totals: list[Vector]) -> list[Vector]:
            start = task.input(0) + (part * (2 * self.pixel_stride) + channel)
            return list(map(Vector.__add__, totals, terms(start.load(1), (start + self.pixel_stride).load(1))))

        return task.code.fold(0, self.parts, [task.code.vector(0, 1)] * 2, add)

    def _set(self, table: Pointer, **coefficients: Vector) -> None:
        for name, value in coefficients.items():
            (table + Coefficient[name.upper()] * self.pixel_stride).store(value)


@dataclass(frozen=True)
class BatchStatistics(_OverParts):
    """From `Moments`, the scales and the biases to the table. Inputs 3 and 4 get the batch's mean and variance."""

    epsilon: float

    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            with task.code.loop(0, self.channels) as channel:
                mean, within = (total / self.parts for total in self._totals(task, channel, lambda *pair: [*pair]))
                between, _ = self._totals(task, channel, lambda own, _: [(own - mean) * (own - mean)] * 2)
                variance = within + between / self.parts
                inverse = variance.like(1) / (variance + self.epsilon).sqrt()
                scale, bias = ((task.input(number) + channel).load(1) for number in (1, 2))
                self._set(task.output() + channel, mean=mean, gain=scale * inverse, bias=bias, inverse=inverse)
                (task.input(3) + channel).store(mean)
                (task.input(4) + channel).store(variance)

        return [Phase(1, write, whole_batch=True)]


@dataclass(frozen=True)
class ParameterGradients(_OverParts):
    """From `GradientSums` over `count` values to the gradients of the bias and, in input 2, of the scale.

    It also completes the table, input 1.
    """

    count: int

    def phases(self) -> list[Phase]:
        def write(task: Task) -> None:
            with task.code.loop(0, self.channels) as channel:
                total, weighted = self._totals(task, channel, lambda *pair: [*pair])
                table, rows = task.input(1) + channel, (Coefficient.GAIN, Coefficient.INVERSE)
                gain, inverse = ((table + row * self.pixel_stride).load(1) for row in rows)
                (task.output() + channel).store(total)
                (task.input(2) + channel).store(weighted * inverse)
                each = gain / -self.count
                self._set(table, slope=each * weighted * inverse * inverse, offset=each * total)

        return [Phase(1, write, whole_batch=True)]
