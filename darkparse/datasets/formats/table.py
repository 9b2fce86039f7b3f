"""Labels as their files give them, in one table for every format."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from darkparse.datasets.classes import ClassList
from darkparse.datasets.faults import FaultKind, Faults, Place

Corners = tuple[float, float, float, float]

# The bits of a row's flags.
IN_PIXELS, DIFFICULT, CROWD, LIKE_KEYPOINTS = 1, 2, 4, 8


class StatedSize(NamedTuple):
    """The size that a file gives for an image. Without a `line`, it stands where the image is named."""

    width: float
    height: float
    line: int | None


class LabelTable:
    """A row for each label, none of them validated yet. Images go by number, and `files` has each one's label file.

    A row of `values` is a class and a box: corners if it is IN_PIXELS, or else centre and size as fractions. A class
    that is given by name is -1, -2 and so on, in the order of `names`. `subset` picks one split of a file with several.
    """

    def __init__(self, faults: Faults, files: list[str | None], subset: str | None = None) -> None:
        self.faults, self.files, self.subset = faults, files, subset
        self.values, self.image_id, self.line, self.flags = array("d"), array("q"), array("q"), array("B")
        # Only COCO has these columns: the object's area in pixels, and its number in the list of annotations.
        self.area, self.entry = array("d"), array("q")
        self.names: dict[str, int] = {}
        self.sizes: dict[int, StatedSize] = {}
        self.polygon_lengths: list[int] = []  # the count of numbers in each line of text that has more than a box
        # Only an annotation file has these.
        self.image_paths: list[tuple[str, Place]] = []
        self.classes: ClassList | None = None

    @property
    def has_pixels(self) -> bool:
        return any(flags & IN_PIXELS for flags in set(self.flags))

    def add_image(self, written: str, place: Place) -> int:
        self.image_paths.append((written, place))
        self.files.append(str(place.file))
        return len(self.files) - 1

    def add_rows(self, image: int, lines: Sequence[int], values: Iterable[float], flags: int = 0) -> None:
        self.values.extend(values)
        self.line.extend(lines)
        self.image_id.extend([image] * len(lines))
        self.flags.extend([flags] * len(lines))

    def add_corners(self, image: int, line: int, label: str | int, corners: Corners, flags: int = 0) -> None:
        number = -1 - self.names.setdefault(label, len(self.names)) if isinstance(label, str) else label
        self.values.extend((number, *corners))
        self.line.append(line)
        self.image_id.append(image)
        self.flags.append(flags | IN_PIXELS)

    def state_size(self, image: int, width: object, height: object, line: int | None = None) -> None:
        """Some tools write no size, or 0. The image's own then counts."""
        try:
            size = float(str(width)), float(str(height))
        except ValueError:
            return
        if all(0 < side < math.inf for side in size):
            self.sizes[image] = StatedSize(*size, line)

    def refuse(self, place: Place, problem: str, remedy: str = "Correct it.") -> None:
        self.faults.add(FaultKind.BAD_ROW, place, problem, remedy)

    def leave_out(self, place: Place, shape: str) -> None:
        """A shape that encloses nothing, such as a point or a line."""
        self.faults.add(FaultKind.NO_AREA, place, f"this {shape} has no area, so it is left out")


def bounds(points: Iterable[Sequence[float]]) -> Corners:
    """Raises ValueError unless there are points, each of two finite numbers."""
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    if not math.isfinite(sum(xs) + sum(ys)):  # min and max would pass over a NaN
        raise ValueError
    return min(xs), min(ys), max(xs), max(ys)


def joined(parts: Iterable[Corners]) -> Corners:
    """The bounding box of an object that is outlined in several parts."""
    return bounds(point for part in parts for point in (part[:2], part[2:]))


def difficult_flag(value: object) -> int:
    return DIFFICULT if str(value).strip().lower() in ("1", "true") else 0
