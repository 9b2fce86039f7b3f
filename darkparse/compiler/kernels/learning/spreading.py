"""Gradients that go back to a larger map: through a max-pool, and through a convolution's stride."""

from dataclasses import dataclass

from darkparse.compiler.ir import Int, Pointer, Vector
from darkparse.compiler.kernels.kernel import Kernel, Phase, Task, View, Window, share

_LARGEST_UNROLLED = 9  # taps


@dataclass(frozen=True)
class PoolGradient(Kernel):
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

                def give(tap: Int | int, held: list[Vector]) -> list[Vector]:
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
                    code.fold(0, taps, [left], give)
                else:
                    for tap in range(taps):
                        (left,) = give(tap, [left])

        return [Phase(items, write)]


@dataclass(frozen=True)
class Interleave(Kernel):
    """Pixel (y, x) is pixel (y // 2, x // 2) of source number y % 2 * 2 + x % 2."""

    sources: tuple[View, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        first, *_, last = self.sources
        return first.height + last.height, first.width + last.width, first.channels

    def phases(self) -> list[Phase]:
        (height, width, _), rows = self.shape, self.sources[0].height
        items = self.target.items(rows, height * width * self.pixel_stride / self.lanes * 2)

        def write(task: Task) -> None:
            code, output = task.code, self.output_of(task)
            with code.loop(*share(task.item, items, rows)) as y:
                for number, view in enumerate(self.sources):
                    source = view.start(task) + y * (view.width * view.pixel_stride)
                    destination = output + ((y * 2 + number // 2) * width + number % 2) * self.pixel_stride
                    with (
                        code.when(y < view.height),
                        code.loop(0, view.width) as x,
                        code.loop(0, self.pixel_stride, self.lanes) as channel,
                    ):
                        value = (source + (x * view.pixel_stride + channel)).load(self.lanes)
                        (destination + (x * (2 * self.pixel_stride) + channel)).store(value)

        return [Phase(items, write)]
