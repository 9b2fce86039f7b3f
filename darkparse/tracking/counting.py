"""Counting tracked objects, and their crossings of lines."""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from darkparse.detection.nms import iou
from darkparse.errors import UsageError
from darkparse.tracking.tracker import FRAMES_TO_CONFIRM

Point = tuple[float, float]
Counts = dict[str, Counter[str]]
"""For each class, its number of "objects" and of crossings in each direction."""

_TRACKS_REMEMBERED = 20_000  # far more than are ever in view, and a bound on the memory of an endless stream
_MARGIN = 0.1  # of a box's size, by which its centre must be clear of a line, so that jitter on it is not counted


class Line(NamedTuple):
    """Its ends, in pixels of the image."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def of(cls, given: str | Sequence[float]) -> Self:
        try:
            line = cls(*map(float, given.split(",") if isinstance(given, str) else given))
        except (TypeError, ValueError):
            raise UsageError(f"'{given}' is no line. Write its two ends in pixels, as X1,Y1,X2,Y2.") from None
        if not (line.length >= 2 and all(abs(value) < 1e6 for value in line)):
            raise UsageError(f"The line '{given}' is too short or too long. Give its two ends in pixels.")
        return line

    @property
    def length(self) -> float:
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    @property
    def directions(self) -> tuple[str, str]:
        """What a crossing is called: against the normal, and along it."""
        return ("left", "right") if abs(self.y2 - self.y1) >= abs(self.x2 - self.x1) else ("up", "down")

    @property
    def normal(self) -> Point:
        """At a right angle to the line, pointing mostly right or mostly down."""
        x, y = (self.y2 - self.y1) / self.length, (self.x1 - self.x2) / self.length
        return (x, y) if (x if abs(x) >= abs(y) else y) > 0 else (-x, -y)

    def distance(self, point: Point) -> float:
        """Along the normal."""
        x, y = self.normal
        return x * (point[0] - self.x1) + y * (point[1] - self.y1)

    def lies_between(self, first: Point, second: Point) -> bool:
        """Whether the step from one point to the other passes between the line's ends."""

        def turn(x: float, y: float) -> float:
            return (second[0] - first[0]) * (y - first[1]) - (second[1] - first[1]) * (x - first[0])

        return self.distance(first) * self.distance(second) < 0 and turn(*self[:2]) * turn(*self[2:]) <= 0


class Tally:
    """Counts from the boxes as the results hold them, so that a resumed job can count what it did before."""

    def __init__(self, lines: Sequence[Line] = ()) -> None:
        self._lines = lines
        self._columns = [
            [f"{direction} {number}" if len(lines) > 1 else direction for direction in line.directions]
            for number, line in enumerate(lines, 1)
        ]
        self.columns = ["objects", *(column for pair in self._columns for column in pair)]
        self.by_source: dict[str, Counts] = {}
        self._last_clear: OrderedDict[int, list[Point | None]] = OrderedDict()  # of each line, for each track
        self._unconfirmed: deque[list[dict[str, Any]]] = deque(maxlen=FRAMES_TO_CONFIRM)  # by frame, this one last
        self._sequence, self._index = "", -1

    @property
    def total(self) -> Counts:
        total: Counts = defaultdict(Counter)
        for counts in self.by_source.values():
            for name, numbers in counts.items():
                total[name].update(numbers)
        return dict(total)

    def add(self, sequence: str, index: int | None, boxes: Iterable[dict[str, Any]]) -> None:
        """A frame's boxes may come in several calls."""
        if sequence != self._sequence or (index or 0) < self._index:
            self._last_clear.clear()
            self._unconfirmed.clear()
        if index != self._index or not self._unconfirmed:
            self._unconfirmed.append([])
        self._sequence, self._index = sequence, -1 if index is None else index
        counts = self.by_source.setdefault(sequence, {})
        for box in boxes:
            if (track := box["track_id"]) is None:
                self._unconfirmed[-1].append(box)
                continue
            path = [box]
            numbers = counts.get(box["name"]) or counts.setdefault(box["name"], Counter())
            if track in self._last_clear:
                self._last_clear.move_to_end(track)
            else:
                numbers["objects"] += 1
                path = self._path_to(box) if self._lines else path
                self._last_clear[track] = [None] * len(self._lines)
                if len(self._last_clear) > _TRACKS_REMEMBERED:
                    self._last_clear.popitem(last=False)
            for step in path if self._lines else ():
                numbers.update(self._crossings(step["box"], self._last_clear[track]))

    def _path_to(self, box: dict[str, Any]) -> list[dict[str, Any]]:
        """With the boxes that led up to a track's first id, as it may have crossed a line by then."""
        path = [box]
        for earlier in list(self._unconfirmed)[-2::-1]:
            if alike := [one for one in earlier if one["name"] == box["name"]]:
                overlaps = iou(np.array([path[0]["box"]]), np.array([one["box"] for one in alike]))[0]
                if overlaps.max() > 0:
                    path.insert(0, alike[overlaps.argmax()])
        return path

    def _crossings(self, xyxy: Sequence[float], last_clear: list[Point | None]) -> Iterable[str]:
        x1, y1, x2, y2 = xyxy
        centre = (x1 + x2) / 2, (y1 + y2) / 2
        for at, (line, before) in enumerate(zip(self._lines, last_clear, strict=True)):
            distance, (x, y) = line.distance(centre), line.normal
            if abs(distance) > (_MARGIN * (abs(x) * (x2 - x1) + abs(y) * (y2 - y1)) if before else 0):
                if before and line.lies_between(before, centre):
                    yield self._columns[at][distance > 0]
                last_clear[at] = centre
