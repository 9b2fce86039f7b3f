"""Max-pooling with its gradient, and the global average pool."""

from dataclasses import dataclass
from functools import reduce
from math import gcd

from darkparse.compiler.ir import Int, Pointer, Vector
from darkparse.compiler.kernels.kernel import Kernel, Phase, Task, View, Window, share, zero_point

_LARGEST_UNROLLED = 9  # taps


@dataclass(frozen=True)
class MaxPooling(Kernel):
    """Every window must touch the feature map. Its taps are unrolled, so give a large window one axis at a time.

    Its scale must be its source's.
    """

    source: View
    along_y: Window
    along_x: Window

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.along_y.outputs, self.along_x.outputs, self.source.channels

    def cycles(self) -> float:
        return self.vectors * (self.along_y.size * self.along_x.size + 2)

    def phases(self) -> list[Phase]:
        height, width, _ = self.shape
        items = self.items(height)

        def write(task: Task) -> None:
            code, source, output = task.code, self.source.start(task).to(self.type), self.output_of(task).to(self.type)
            lanes = gcd(self.pixel_stride, 4 * self.lanes // self.type.bytes)
            with code.loop(*share(task.item, items, height)) as y:
                rows = [
                    source + row * (self.source.width * self.source.pixel_stride) for row in _clamped(self.along_y, y)
                ]
                with code.loop(0, width) as x:
                    places = [
                        row + column * self.source.pixel_stride for column in _clamped(self.along_x, x) for row in rows
                    ]
                    destination = output + (y * width + x) * self.pixel_stride
                    with code.loop(0, self.pixel_stride, lanes) as channel:
                        values = [self._signed((place + channel).load(lanes)) for place in places]
                        (destination + channel).store(self._signed(reduce(Vector.max, values)))

        return [Phase(items, write)]

    def _signed(self, values: Vector) -> Vector:
        """To stored bytes that compare as their values do, and back."""
        return values ^ zero_point(self.target) if self.scale else values

    def __str__(self) -> str:
        return "maxpool"


def pool_passes(along_y: Window, along_x: Window) -> list[tuple[Window, Window]]:
    """The windows of the kernels that make up a pool, or none if it has gaps or leaves the feature map."""
    for window in (along_y, along_x):
        if (
            window.dilation > 1
            or window.before >= window.size
            or window.position(window.outputs - 1, 0) >= window.length
        ):
            return []
    if along_y.size * along_x.size > _LARGEST_UNROLLED:
        return [(Window(along_y.length, along_y.length), along_x), (along_y, Window(along_x.outputs, along_x.outputs))]
    return [(along_y, along_x)]


def _clamped(window: Window, output: Int) -> list[Int]:
    """A tap in the padding repeats the edge, which leaves the maximum as it is."""
    return [window.position(output, tap).max(0).min(window.length - 1) for tap in range(window.size)]


@dataclass(frozen=True)
class MaxPoolGradient(Kernel):
    """Each window's gradient goes to the first value in it that equals the `pooled` one."""

    source: View
    pooled: View
    gradient: View
    along_y: Window
    along_x: Window

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.source.height, self.source.width, self.source.channels

    def phases(self) -> list[Phase]:
        """Windows may overlap, so threads share out the channels."""
        (height, width, _), lanes, taps = self.shape, self.lanes, self.along_y.size * self.along_x.size
        items = min(self.pixel_stride // lanes, self.target.threads)
        once = all(
            window == Window(window.size * window.outputs, window.outputs, window.size, window.size)
            for window in (self.along_y, self.along_x)
        )

        def write(task: Task) -> None:
            code, vectors = task.code, share(task.item, items, self.pixel_stride // lanes)
            source, output = self.source.start(task), self.output_of(task)
            if not once:
                with code.loop(0, height * width) as pixel, code.loop(*vectors) as vector:
                    (output + (pixel * self.pixel_stride + vector * lanes)).store(code.vector(0, lanes))
            with (
                code.loop(0, self.along_y.outputs) as y,
                code.loop(0, self.along_x.outputs) as x,
                code.loop(*vectors) as vector,
            ):
                channel, pixel = vector * lanes, y * self.along_x.outputs + x
                best, left = (
                    (view.start(task) + (pixel * view.pixel_stride + channel)).load(lanes)
                    for view in (self.pooled, self.gradient)
                )

                def pass_back(tap: Int | int, held: list[Vector]) -> list[Vector]:
                    row, column = (
                        self.along_y.position(y, tap // self.along_x.size),
                        self.along_x.position(x, tap % self.along_x.size),
                    )
                    if not once:  # a tap in the padding repeats the edge
                        row, column = row.max(0).min(height - 1), column.max(0).min(width - 1)
                    at = row * width + column
                    won = best.if_above((source + (at * self.source.pixel_stride + channel)).load(lanes), 0, held[0])
                    place: Pointer = output + (at * self.pixel_stride + channel)
                    place.store(won if once else place.load(lanes) + won)
                    return [held[0] - won]

                if taps > _LARGEST_UNROLLED:
                    code.fold(0, taps, [left], pass_back)
                else:
                    for tap in range(taps):
                        (left,) = pass_back(tap, [left])

        return [Phase(items, write)]


@dataclass(frozen=True)
class Mean(Kernel):
    """Of each channel. Unless it `divides` it is the sum, which is the gradient of a broadcast."""

    source: View
    divides: bool = True

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, 1, self.source.channels

    def cycles(self) -> float:
        return self.vectors * self.source.height * self.source.width * 2

    def phases(self) -> list[Phase]:
        height, width, vectors = self.source.height, self.source.width, self.vectors
        held = next(count for count in (8, 6, 5, 4, 3, 2, 1) if vectors % count == 0)
        items = self.items(vectors // held)

        def write(task: Task) -> None:
            code, zero = task.code, [task.code.vector(0, self.lanes)] * held
            with code.loop(*share(task.item, items, vectors // held)) as run:
                channel = run * (held * self.lanes)
                source, output = self.source.start(task) + channel, self.output_of(task) + channel

                def add_row(y: Int, totals: list[Vector]) -> list[Vector]:  # rounds less than one long sum
                    def add_pixel(x: Int, sums: list[Vector]) -> list[Vector]:
                        pixel = source + (y * width + x) * self.source.pixel_stride
                        return [total + (pixel + n * self.lanes).load(self.lanes) for n, total in enumerate(sums)]

                    return list(map(Vector.__add__, totals, code.fold(0, width, zero, add_pixel)))

                for n, total in enumerate(code.fold(0, height, zero, add_row)):
                    (output + n * self.lanes).store(total / (height * width) if self.divides else total)

        return [Phase(items, write)]
