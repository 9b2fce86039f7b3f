"""One tile into its points and out of them, an axis at a time. `between` holds the result of the first axis."""

from collections.abc import Callable, Iterator
from functools import reduce

from darkparse.compiler.ir import Flag, Function, Int, Number, Pointer, Vector
from darkparse.compiler.kernels.kernel import View
from darkparse.compiler.kernels.winograd.algorithms import Algorithm, AxisTiles, from_points, to_points


class Tile:
    """The tile in a given row and column of tiles, which are known only when the code runs."""

    def __init__(
        self, code: Function, along_y: AxisTiles, along_x: AxisTiles, row: Int, column: Int, between: Pointer
    ) -> None:
        self._code, self._along_y, self._along_x, self._between = code, along_y, along_x, between
        self._is_last_row, self._is_last_column = row.equals(along_y.count - 1), column.equals(along_x.count - 1)
        self.top, self.left = row * along_y.tile, column * along_x.tile
        self.rows = self._is_last_row.select(along_y.last.points, along_y.full.points)
        """Of points."""

    def gather(
        self,
        view: View,
        start: Pointer,
        padding: Pointer,
        lanes: int,
        destination: Pointer,
        plane: int,
        factor: Vector | None = None,
    ) -> None:
        """Transform `lanes` channels from `start` on, times a `factor`.

        Each point goes `plane` floats after the one before.
        """
        code, wide = self._code, self._along_x.full.points
        top, left = self._along_y.window.position(self.top, 0), self._along_x.window.position(self.left, 0)

        def along_rows(algorithm: Algorithm, is_inside: bool) -> None:
            with code.loop(0, self.rows) as row:
                first = start + ((top + row) * view.width + left) * view.pixel_stride
                places = [first + column * view.pixel_stride for column in range(algorithm.points)]
                for place in places[2:]:  # for the next tile
                    (place + self._along_x.tile * self._along_x.window.stride * view.pixel_stride).prefetch()
                if not is_inside:
                    width = (top + row).within(view.height).select(view.width, 0)
                    places = [(left + n).within(width).select_pointer(place, padding) for n, place in enumerate(places)]
                results = self._between + row * (wide * lanes)
                values = [place.load(lanes) if factor is None else place.load(lanes) * factor for place in places]
                for point, value in enumerate(to_points(algorithm.inputs, values)):
                    (results + point * lanes).store(value)

        is_inside = top.within(max(0, view.height - self._along_y.full.points + 1)) & left.within(
            max(0, view.width - wide + 1)
        )
        is_inside &= ~self._is_last_column
        with code.when(is_inside):
            along_rows(self._along_x.full, True)
        with code.when(~is_inside):
            for algorithm in self._either(self._along_x, self._is_last_column):
                along_rows(algorithm, False)
        for algorithm in self._either(self._along_y, self._is_last_row):
            with code.loop(0, self._is_last_column.select(self._along_x.last.points, wide)) as column:
                source, results = self._between + column * lanes, destination + column * plane
                values = [(source + row * wide * lanes).load(lanes) for row in range(algorithm.points)]
                for point, value in enumerate(to_points(algorithm.inputs, values)):
                    (results + point * wide * plane).store(value)

    def scatter(
        self, sums: Pointer, plane: int, lanes: int, pooling: int, store: Callable[[Vector, Int, Number], None]
    ) -> None:
        """Transform one vector of filters back. `store` gets each pooled output, its row and its column in the tile."""
        code, wide = self._code, self._along_x.full.points
        for algorithm in self._either(self._along_y, self._is_last_row):
            with code.loop(0, self._is_last_column.select(self._along_x.last.points, wide)) as column:
                source, results = sums + column * plane, self._between + column * lanes
                values = [(source + point * wide * plane).load(lanes) for point in range(algorithm.points)]
                for row, value in enumerate(from_points(algorithm.outputs, values)):
                    (results + row * wide * lanes).store(value)
        rows = self._is_last_row.select(self._along_y.last_tile // pooling, self._along_y.tile // pooling)
        for algorithm in self._either(self._along_x, self._is_last_column):
            with code.loop(0, rows) as pooled_row:
                sources = [self._between + (pooled_row * pooling + extra) * (wide * lanes) for extra in range(pooling)]
                lines = [
                    from_points(algorithm.outputs, [(source + n * lanes).load(lanes) for n in range(algorithm.points)])
                    for source in sources
                ]
                for first in range(0, len(algorithm.outputs), pooling):
                    window = [value for line in lines for value in line[first : first + pooling]]
                    store(reduce(Vector.max, window), pooled_row, first // pooling)

    def _either(self, tiling: AxisTiles, is_last: Flag) -> Iterator[Algorithm]:
        """The caller's loop body is written for a full tile and for a short one, and the right one runs."""
        if tiling.last_tile == tiling.tile:
            yield tiling.full
            return
        with self._code.when(~is_last):
            yield tiling.full
        with self._code.when(is_last):
            yield tiling.last
