"""Labels as their files give them, before any is checked."""

import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from darkparse.datasets.classes import ClassList
from darkparse.datasets.faults import FaultKind, Faults, Place

MAX_LABEL_BYTES = 20_000_000  # of one image's label file
MAX_CATALOGUE_BYTES = 2_000_000_000

Corners = tuple[float, float, float, float]

PLAIN, DIFFICULT, CROWD = range(3)


class StatedSize(NamedTuple):
    """The size that a label file gives for its image. A catalogue has no `line`: it is where the image is named."""

    width: float
    height: float
    line: int | None


class Gathered:
    """Images go by number. A row's `at` is its line, or whatever else `locate(image, at)` makes a place of."""

    def __init__(self, faults: Faults, locate: Callable[[int, int], Place]) -> None:
        self.faults, self.locate = faults, locate
        self.sizes: dict[int, StatedSize] = {}
        self.names: dict[str, int] = {}
        self.in_fractions = array("d")  # rows of class, centre x, centre y, width, height
        self.fraction_images, self.fraction_lines = array("q"), array("q")
        self.in_pixels = array("d")  # rows of image, at, class, x1, y1, x2, y2, standing, area
        self.outlines: list[tuple[int, int, int, bool]] = []  # image, line, count of numbers, whether like keypoints

    def add_fractions(self, image: int, lines: Sequence[int], values: Iterable[float]) -> None:
        self.in_fractions.extend(values)
        self.fraction_images.extend([image] * len(lines))
        self.fraction_lines.extend(lines)

    def add_corners(
        self, image: int, at: int, label: str | int, corners: Corners, standing: int = PLAIN, area: float = 0
    ) -> None:
        """A named class is kept as -1, -2 and so on, in the order of `names`."""
        number = -1 - self.names.setdefault(label, len(self.names)) if isinstance(label, str) else label
        self.in_pixels.extend((image, at, number, *corners, standing, area))

    def state_size(self, image: int, width: object, height: object, line: int | None = None) -> None:
        """Some tools write no size, or 0. The image's own then counts."""
        try:
            size = float(str(width)), float(str(height))
        except ValueError:
            return
        if all(0 < side < math.inf for side in size):
            self.sizes[image] = StatedSize(*size, line)

    def refuse(self, image: int, at: int, problem: str, remedy: str) -> None:
        self.faults.add(FaultKind.BAD_ROW, self.locate(image, at), problem, remedy)

    def leave_out(self, image: int, at: int, shape: str) -> None:
        """A shape that encloses nothing, such as a point or a line."""
        self.faults.add(FaultKind.NO_AREA, self.locate(image, at), f"this {shape} has no area, so it is left out")


class Catalogue(NamedTuple):
    """One file with the labels of many images. `mentions` are their paths as written, with the place of each."""

    mentions: list[tuple[str, Place]]
    gathered: Gathered
    classes: ClassList | None


def by_line(path: Path) -> Callable[[int, int], Place]:
    return lambda _, line: Place(path, line)


def bounds(points: Iterable[Sequence[float]]) -> Corners:
    """Raises ValueError unless there are points, each of two finite numbers."""
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    if not math.isfinite(sum(xs) + sum(ys)):  # min and max would pass over a NaN
        raise ValueError
    return min(xs), min(ys), max(xs), max(ys)


def joined(parts: Iterable[Corners]) -> Corners:
    """The bounds of an object that is outlined in several parts."""
    return bounds(point for part in parts for point in (part[:2], part[2:]))


def standing_of(difficult: object) -> int:
    return DIFFICULT if str(difficult).strip().lower() in ("1", "true") else PLAIN
