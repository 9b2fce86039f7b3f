"""What a dataset says about its images, whichever form it was kept in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    """

    images: tuple[Path, ...] = field(repr=False)
    names: tuple[str, ...]
    image_id: Indices
    class_id: Indices
    box: Doubles
    ignored: Flags
    crowd: Flags
    area: Doubles

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, number: int) -> Sample:
        number = range(len(self))[number]
        rows = slice(*np.searchsorted(self.image_id, [number, number + 1]))
        return Sample(self.images[number], self.class_id[rows], self.box[rows], self.ignored[rows])

    def subset(self, numbers: Sequence[int] | Indices) -> "Labels":
        """The images with these ascending numbers."""
        rows = np.isin(self.image_id, numbers)
        columns = self.class_id[rows], self.box[rows], self.ignored[rows], self.crowd[rows], self.area[rows]
        images = tuple(self.images[number] for number in numbers)
        return Labels(images, self.names, np.searchsorted(numbers, self.image_id[rows]), *columns)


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
