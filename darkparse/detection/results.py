"""What a model found in one picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from darkparse.sources.images import ImageLike


class Box(NamedTuple):
    """One row of `Detections`."""

    xyxy: tuple[float, ...]
    confidence: float
    class_id: int
    name: str


class Prediction(NamedTuple):
    """One of a classifier's answers."""

    class_id: int
    name: str
    confidence: float


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best first. Filter it like an array: `found[found.names == "dog"]`.

    `xyxy` is [n, 4], in pixels of the original picture. `class_names` lists all of the model's classes.
    """

    xyxy: NDArray[np.floating[Any]]
    confidence: NDArray[np.floating[Any]]
    class_id: NDArray[np.int64]
    class_names: Sequence[str] = field(repr=False)

    @property
    def names(self) -> NDArray[np.str_]:
        """The class name of each box."""
        return np.array([self.class_names[number] for number in self.class_id], np.str_)

    @property
    def data(self) -> dict[str, NDArray[np.str_]]:
        """The names, in the form that supervision takes."""
        return {"class_name": self.names}

    def draw(self, image: ImageLike) -> NDArray[np.uint8]:
        """A BGR copy of the picture, with boxes and labels."""
        from darkparse.detection.drawing import draw_boxes
        from darkparse.sources.images import as_pixels

        return draw_boxes(as_pixels(image), self)

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[Box]:
        rows = zip(self.xyxy.tolist(), self.confidence.tolist(), self.class_id.tolist(), strict=True)
        return (Box(tuple(xyxy), score, number, self.class_names[number]) for xyxy, score, number in rows)

    def __getitem__(self, rows: int | slice | Sequence[int] | NDArray[Any]) -> Detections:
        kept = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, xyxy=self.xyxy[kept], confidence=self.confidence[kept], class_id=self.class_id[kept])
