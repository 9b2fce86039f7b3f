"""The ground truth of a split, whichever label format it was kept in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.datasets.faults import Place

Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Sample(NamedTuple):
    """One image's rows of `Labels`."""

    image: Path
    class_id: Indices
    box: Doubles
    ignored: Flags


@dataclass(frozen=True, eq=False)
class Labels:
    """Parallel arrays with a row for each box, in the order of the images.

    `box` holds centre x, centre y, width and height as fractions of the image. `ignored` marks VOC's difficult boxes
    and COCO's crowds, and `crowd` the crowds alone. `area` is the fraction of the image that the object covers.

    Labels that were read from files also have each image's size and label file, and each row's `position` in that.
    """

    images: tuple[Path, ...] = field(repr=False)
    names: tuple[str, ...]
    image_id: Indices
    class_id: Indices
    box: Doubles
    ignored: Flags
    crowd: Flags
    area: Doubles
    sizes: Indices | None = field(default=None, repr=False)  # upright widths and heights, and 0 where unreadable
    files: Sequence[str | None] = field(default=(), repr=False)
    position: Indices | None = field(default=None, repr=False)  # the line or 0, and the number in COCO's list or -1

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, number: int) -> Sample:
        number = range(len(self))[number]
        rows = slice(*np.searchsorted(self.image_id, [number, number + 1]))
        return Sample(self.images[number], self.class_id[rows], self.box[rows], self.ignored[rows])

    def place(self, row: int) -> Place:
        """Where a row is written, or else its image."""
        image = self.image_id[row]
        if self.position is None:
            return Place(self.images[image])
        line, entry = self.position[row].tolist()
        return Place(Path(self.files[image] or ""), line or None, f"annotations[{entry}]" * (entry >= 0))

    def take(self, rows: Flags | Indices) -> "Labels":
        """All the images, with only these rows."""
        names = "image_id", "class_id", "box", "ignored", "crowd", "area", "position"
        return replace(self, **{name: column[rows] for name in names if (column := getattr(self, name)) is not None})

    def subset(self, numbers: Sequence[int] | Indices) -> "Labels":
        """The images with these ascending numbers."""
        kept = self.take(np.isin(self.image_id, numbers))
        return replace(
            kept,
            images=tuple(self.images[number] for number in numbers),
            image_id=np.searchsorted(numbers, kept.image_id),
            sizes=None if self.sizes is None else self.sizes[list(numbers)],
            files=[self.files[number] for number in numbers] if self.files else (),
        )


@dataclass(frozen=True, eq=False)
class Classified:
    """Images with one class each."""

    images: tuple[Path, ...] = field(repr=False)
    names: tuple[str, ...]
    class_id: Indices

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, numbers: Sequence[int] | Indices) -> "Classified":
        """The images with these ascending numbers."""
        return Classified(tuple(self.images[number] for number in numbers), self.names, self.class_id[list(numbers)])


def from_corners(xyxy: Doubles) -> Doubles:
    """[..., 4] corners as centres and sizes."""
    return np.concatenate([(xyxy[..., :2] + xyxy[..., 2:]) / 2, xyxy[..., 2:] - xyxy[..., :2]], -1)
