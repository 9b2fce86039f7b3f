"""The lines and zones at which objects are counted, and reading them as users write them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from darkparse.errors import UsageError
from darkparse.sources.opencv import cv2

Point = tuple[float, float]
Coordinates: TypeAlias = str | Sequence[Any]
"""`"0,50%,100%,50%"`, or the same as a sequence of values or of points."""
Places: TypeAlias = str | Iterable[Coordinates] | Mapping[str, Coordinates]

_Place = TypeVar("_Place")

MARGIN = 0.1  # of a box's size, by which its centre must be clear of a border, so that jitter on it is not counted
_FARTHEST = 1e6
_MOST_CORNERS = 1000


class Line(NamedTuple):
    """Its ends, in pixels of the image."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def of(cls, given: Coordinates, size: tuple[int, int] | None = None) -> Self:
        points = _points(given, size)
        if len(points) != 2:
            raise UsageError(f"'{given}' is no line. Write its two ends in pixels or percentages, as X1,Y1,X2,Y2.")
        if math.dist(*points) < 2:
            raise UsageError(f"The line '{given}' is too short. Give its two ends in pixels, or as in 0,50%,100%,50%.")
        return cls(*points[0], *points[1])

    @property
    def directions(self) -> tuple[str, str]:
        """What a crossing is called: to the side that `side` calls False, and to the other."""
        return ("left", "right") if abs(self.y2 - self.y1) >= abs(self.x2 - self.x1) else ("up", "down")

    def side(self, centre: Point, width: float, height: float) -> tuple[bool, bool]:
        """Whether a box's centre is right of the line or below it, and whether it is clear of it."""
        x1, y1, x2, y2 = self
        x, y = y2 - y1, x1 - x2  # the normal
        distance = x * (centre[0] - x1) + y * (centre[1] - y1)
        is_clear = abs(distance) > MARGIN * (abs(x) * width + abs(y) * height)
        return distance * (x if abs(x) >= abs(y) else y) > 0, is_clear

    def is_crossed(self, start: Point, end: Point) -> bool:
        """Whether a step from one side to the other passes between the line's ends."""

        def turn(x: float, y: float) -> float:
            return (end[0] - start[0]) * (y - start[1]) - (end[1] - start[1]) * (x - start[0])

        return turn(self.x1, self.y1) * turn(self.x2, self.y2) <= 0


class Zone:
    """A polygon, whose `corners` are in pixels of the image."""

    def __init__(self, corners: Sequence[Point]) -> None:
        self.corners = tuple(corners)
        self._contour = np.array(corners, np.float32)
        self.area = cv2.contourArea(self._contour)
        perimeter = sum(math.dist(*edge) for edge in pairwise([*corners, corners[0]]))
        self._widest_margin = self.area / max(perimeter, 1) / 2  # or no large box could be clear inside a narrow zone

    @classmethod
    def of(cls, given: Coordinates, size: tuple[int, int] | None = None) -> Self:
        points = _points(given, size)
        if not 3 <= len(points) <= _MOST_CORNERS:
            raise UsageError(
                f"'{given}' is no zone. Write 3 to {_MOST_CORNERS:,} corners in pixels or percentages, "
                "as X1,Y1,X2,Y2,X3,Y3."
            )
        if (zone := cls(points)).area < 2:
            raise UsageError(
                f"The zone '{given}' encloses nothing. Give its corners in order around it, in pixels or percentages."
            )
        return zone

    def side(self, centre: Point, width: float, height: float) -> tuple[bool, bool]:
        """Whether a box's centre is inside, and whether it is clear of the border."""
        depth = cv2.pointPolygonTest(self._contour, centre, True)
        return depth > 0, abs(depth) > min(MARGIN * min(width, height), self._widest_margin)

    def is_crossed(self, start: Point, end: Point) -> bool:
        """A border has no ends to walk around."""
        return True


def named_places(
    given: Places, read: Callable[[Coordinates, tuple[int, int] | None], _Place], size: tuple[int, int] | None
) -> dict[str, _Place]:
    """`read` is `Line.of` or `Zone.of`. A text may start with `NAME=`. One without a name is called by its position."""
    if isinstance(given, Mapping):
        return {str(name): read(coordinates, size) for name, coordinates in given.items()}
    places: dict[str, _Place] = {}
    for number, one in enumerate([given] if isinstance(given, str) else given, 1):
        name, _, coordinates = one.rpartition("=") if isinstance(one, str) else ("", "", one)
        if (name := name.strip() or str(number)) in places:
            raise UsageError(f"Two lines or two zones are called '{name}'. Give each a name of its own.")
        places[name] = read(coordinates, size)
    return places


def _points(given: Coordinates, size: tuple[int, int] | None) -> list[Point]:
    """An empty list if these are not pairs of coordinates."""
    try:
        values = given.split(",") if isinstance(given, str) else np.array(given, object).ravel().tolist()
        numbers = [_pixels(str(value).strip(), size and size[at % 2]) for at, value in enumerate(values)]
        points = list(zip(numbers[::2], numbers[1::2], strict=True))
    except ValueError:
        return []
    return points if all(abs(number) < _FARTHEST for number in numbers) else []


def _pixels(value: str, extent: int | None) -> float:
    if not value.endswith("%"):
        return float(value)
    if extent is None:
        raise UsageError(f"{value} needs the image's size. Give size=(width, height), or write pixels.")
    return float(value[:-1]) * extent / 100
