"""The lines and zones at which objects are counted, and reading them as users write them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.results import Detections
from darkparse.errors import UsageError
from darkparse.outputs.frame import Frame
from darkparse.outputs.images import Outline
from darkparse.sources.opencv import cv2

Point = tuple[float, float]
Coordinates: TypeAlias = str | Sequence[Any]
"""`"0,50%,100%,50%"`, or the same as a sequence of values or of points."""
Places: TypeAlias = str | Iterable[Coordinates] | Mapping[str, Coordinates]

_Place = TypeVar("_Place")

MARGIN = 0.1  # of a box's size, by which its centre must be clear of a border, so that jitter on it is not counted
ANY_SIZE = (10_000, 10_000)  # for checking percentages before an image has been seen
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
    def corners(self) -> tuple[Point, Point]:
        return (self.x1, self.y1), (self.x2, self.y2)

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

    def holds(self, xyxy: NDArray[Any]) -> NDArray[np.bool_]:
        """For each box, whether its centre is inside."""
        centres = ((xyxy[:, :2] + xyxy[:, 2:]) / 2).tolist()
        return np.array([cv2.pointPolygonTest(self._contour, centre, False) > 0 for centre in centres], bool)


class Placed(NamedTuple):
    """A layout in the pixels of one size of image."""

    size: tuple[int, int]
    lines: dict[str, Line]
    zones: dict[str, Zone]
    roi: dict[str, Zone]


class SceneLayout:
    """A job's lines, zones and regions of interest, as they were given. A region may be given as a zone's name."""

    def __init__(self, lines: Any = (), zones: Any = (), roi: Any = ()) -> None:
        self.lines, self.zones, self._roi = map(_several, (lines, zones, roi))
        self._placed = placed = self._place(ANY_SIZE)
        self.counts = bool(placed.lines or placed.zones)
        self.settings = {
            option: {name: place.corners for name, place in places.items()} or None
            for option, places in (("line", placed.lines), ("zone", placed.zones), ("roi", placed.roi))
        }

    def at(self, size: tuple[int, int]) -> Placed:
        if (placed := self._placed).size != size:
            self._placed = placed = self._place(size)
        return placed

    def of_interest(self, found: Detections, size: tuple[int, int]) -> Detections:
        if not self._roi:
            return found
        return found[np.any([region.holds(found.xyxy) for region in self.at(size).roi.values()], axis=0)]

    def outlines(self, frame: Frame) -> list[Outline]:
        """A zone's caption has the number of tracked boxes in it. A lone line without a name has none."""
        if not self.counts:
            return []
        _, lines, zones, _ = self.at((frame.width, frame.height))
        found = frame.detections
        tracked = found.xyxy if found.track_id is None else found.xyxy[found.track_id >= 0]
        return [
            *(Outline(line.corners, "" if list(lines) == ["1"] else name) for name, line in lines.items()),
            *(Outline(zone.corners, f"{name}: {zone.holds(tracked).sum()} inside") for name, zone in zones.items()),
        ]

    def outside(self, size: tuple[int, int]) -> Iterator[str]:
        """In words, what cannot be done because a place lies wholly beyond an edge of the image."""
        _, lines, zones, roi = self.at(size)
        for words, places in (("cross the line", lines), ("enter the zone", zones), ("be found in the region", roi)):
            for place in places.values():
                if (np.min(place.corners, 0) >= size).any() or (np.max(place.corners, 0) <= 0).any():
                    yield f"{words} {','.join(f'{number:g}' for number in np.ravel(place.corners))}"

    def _place(self, size: tuple[int, int]) -> Placed:
        zones = named_places(self.zones, Zone.of, size)

        def region(given: Coordinates, size: tuple[int, int] | None) -> Zone:
            if not isinstance(given, str) or "," in given:
                return Zone.of(given, size)
            if given not in zones:
                raise UsageError(f"No zone is called '{given}'. Give --roi a zone's name, or corners as for --zone.")
            return zones[given]

        return Placed(size, named_places(self.lines, Line.of, size), zones, named_places(self._roi, region, size))


def _several(given: Any) -> Places:
    """The coordinates of one place may stand for a list of one."""

    def is_value(item: object) -> bool:
        return isinstance(item, Real) or (isinstance(item, str) and item.endswith("%") and "," not in item)

    def is_point(item: Any) -> bool:
        return isinstance(item, tuple | list | np.ndarray) and len(item) == 2 and all(map(is_value, item))

    if isinstance(given, str | Mapping):
        return given
    items = list(given)
    return [items] if any(is_value(item) or is_point(item) for item in items) else items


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
