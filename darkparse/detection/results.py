"""What a model found in one image."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkparse.detection import nms
from darkparse.detection.criteria import DEFAULT_IOU
from darkparse.errors import ModelError, require_fractions
from darkparse.messages import counted, format_table
from darkparse.sources.pixels import as_pixel_range

if TYPE_CHECKING:
    from darkparse.files.paths import StrPath
    from darkparse.sources.images import ImageLike

NO_TRACK = -1

_ROWS_SHOWN = 20
_OWN_ARRAYS = ("xyxy", "confidence", "class_id")
_OWN_COLUMNS = frozenset({"xyxy", "confidence", "class_id", "name", "class_name"})


class _BoxFields(NamedTuple):
    xyxy: tuple[float, ...]
    confidence: float
    class_id: int
    name: str


class Box(_BoxFields):
    """One row of `Detections`. It unpacks as the same four values whether it was tracked or not."""

    track_id: int | None = None


class Prediction(NamedTuple):
    """One of a classifier's answers."""

    class_id: int
    name: str
    confidence: float


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Parallel arrays, best first. Filter it like an array: `found[found.names == "dog"]`.

    `xyxy` is [n, 4], in pixels of the original image. `class_names` lists all of the model's classes. `columns` holds
    any further arrays with a row for each box, which stay with their boxes.

    Another detector's results can be given as lists or arrays, and the names also as a dict by class id. They keep
    their order.
    """

    xyxy: NDArray[np.floating[Any]]
    confidence: NDArray[np.floating[Any]]
    class_id: NDArray[np.int64]
    class_names: Sequence[str]
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        xyxy, confidence, class_id = (_numbers(name, getattr(self, name)) for name in _OWN_ARRAYS)
        xyxy, names = xyxy if xyxy.size else xyxy.reshape(0, 4), cast(Any, self.class_names)
        if xyxy.shape[1:] != (4,):
            raise ModelError(f"xyxy needs a row of x1, y1, x2, y2 for each box, but has shape {xyxy.shape}.")
        if not confidence.shape == class_id.shape == xyxy.shape[:1]:
            raise ModelError(
                f"confidence and class_id need a number for each of {len(xyxy)} boxes, "
                f"but have shapes {confidence.shape} and {class_id.shape}."
            )
        if isinstance(names, Mapping) and all(isinstance(key, Integral) for key in names):
            names = [names.get(number, str(number)) for number in range(max(names, default=-1) + 1)]
        if isinstance(names, Mapping | str) or not isinstance(names, Sequence | np.ndarray):
            raise ModelError(f"The class names must be a list, or a dict by class id, not {type(names).__name__}.")
        limit = len(names) or np.inf  # scoring needs no names
        if not (is_known := (class_id >= 0) & (class_id < limit) & (class_id == np.floor(class_id))).all():
            raise ModelError(
                f"class_id {class_id[is_known.argmin()]:g} is no index into the {len(names)} class names. "
                "Give all of the detector's names, in the order of their ids."
            )
        vars(self).update(
            xyxy=xyxy if xyxy.dtype.kind == "f" else xyxy.astype(np.float32),
            confidence=confidence if confidence.dtype.kind == "f" else confidence.astype(np.float32),
            class_id=class_id.astype(np.int64, copy=False),
            class_names=names.tolist() if isinstance(names, np.ndarray) else names,
            columns=_as_columns(self.columns, len(xyxy)),
        )

    @classmethod
    def empty(cls, class_names: Sequence[str] = ()) -> Detections:
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64), class_names)

    @classmethod
    def join(cls, parts: Iterable[Detections]) -> Detections:
        """The boxes of all the parts, best first. Parts with boxes must have the same classes and extra columns."""
        parts = list(parts)
        parts = [part for part in parts if len(part)] or parts[:1] or [cls.empty()]
        if len({(tuple(part.class_names), frozenset(part.columns)) for part in parts}) > 1:
            raise ModelError("Only detections with the same class names and the same extra columns can be joined.")
        joined = unchecked_detections(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.confidence for part in parts]),
            np.concatenate([part.class_id for part in parts]),
            parts[0].class_names,
            {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
        )
        return joined[np.argsort(-joined.confidence, kind="stable")]

    @property
    def names(self) -> NDArray[np.str_]:
        """The class name of each box."""
        return np.array([self.class_names[number] for number in self.class_id], np.str_)

    @property
    def track_id(self) -> NDArray[np.int64] | None:
        """The track of each box, which is -1 until it is confirmed. None if the boxes were not tracked."""
        return self.columns.get("track_id")

    @property
    def data(self) -> dict[str, NDArray[Any]]:
        """The names and extra columns, as supervision takes them."""
        return {"class_name": self.names, **self.columns}

    def with_columns(self, **columns: ArrayLike) -> Detections:
        """The same boxes with these columns added or replaced."""
        if taken := _OWN_COLUMNS.intersection(columns):
            raise ModelError(f"Detections have a column '{min(taken)}' already. Choose another name.")
        arrays = {**self.columns, **_as_columns(columns, len(self))}
        return unchecked_detections(self.xyxy, self.confidence, self.class_id, self.class_names, arrays)

    def suppress(self, iou: float = DEFAULT_IOU, *, across_classes: bool = False) -> Detections:
        """Without each box that overlaps a better one of its class, or of any class, by more than `iou`."""
        require_fractions(iou=iou)
        rivals = np.zeros_like(self.class_id) if across_classes else self.class_id
        return self[nms.suppress(self.xyxy, self.confidence, rivals, iou)]

    def to_dict(self) -> dict[str, list[Any]]:
        """Each column as a list of plain values, ready for JSON or a data frame."""
        own = {"xyxy": self.xyxy, "confidence": self.confidence, "class_id": self.class_id, "name": self.names}
        plain: dict[str, list[Any]] = {name: column.tolist() for name, column in {**own, **self.columns}.items()}
        return plain if self.track_id is None else plain | {"track_id": [box.track_id for box in self]}

    def draw(
        self,
        image: ImageLike,
        *,
        labels: bool = True,
        line_width: int | None = None,
        blur: bool = False,
        pixel_range: str | Sequence[float] | None = None,
    ) -> NDArray[np.uint8]:
        """A BGR copy of the image, with boxes and labels. `blur` hides what is inside the boxes."""
        from darkparse.detection.drawing import draw_boxes
        from darkparse.sources.images import as_pixels

        pixels = as_pixels(image, pixel_range=as_pixel_range(pixel_range))
        return draw_boxes(pixels, self, labels=labels, line_width=line_width, blur=blur)

    def save(
        self,
        path: StrPath,
        image: ImageLike,
        *,
        labels: bool = True,
        line_width: int | None = None,
        blur: bool = False,
        pixel_range: str | Sequence[float] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write what `draw` gives. Without `overwrite`, only an image that darkparse drew is replaced."""
        from darkparse.files.guard import OutputGuard
        from darkparse.sources.images import write_image

        # An open file and a PIL image know where they came from.
        origin = image if isinstance(image, PathLike) else getattr(image, "filename", getattr(image, "name", image))
        target = OutputGuard([origin] if isinstance(origin, str | PathLike) else [], overwrite).check(path, "image")
        drawn = self.draw(image, labels=labels, line_width=line_width, blur=blur, pixel_range=pixel_range)
        write_image(target, drawn, "image")

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[Box]:
        tracks = [NO_TRACK] * len(self) if self.track_id is None else self.track_id.tolist()
        rows = zip(self.xyxy.tolist(), self.confidence.tolist(), self.class_id.tolist(), tracks, strict=True)
        for xyxy, score, number, track in rows:
            box = Box(tuple(xyxy), score, number, self.class_names[number])
            if track != NO_TRACK:
                box.track_id = track
            yield box

    def __getitem__(self, rows: int | slice | Sequence[int] | NDArray[Any]) -> Detections:
        kept = np.atleast_1d(np.arange(len(self))[rows])
        columns = {name: column[kept] for name, column in self.columns.items()}
        arrays = self.xyxy[kept], self.confidence[kept], self.class_id[kept]
        return unchecked_detections(*arrays, self.class_names, columns)

    def __repr__(self) -> str:
        caption, header, rows = self._table()
        return f"{caption}\n{format_table(header, rows)}".rstrip() if rows else caption

    def _repr_html_(self) -> str:
        """What a notebook shows."""

        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        caption, header, rows = self._table()
        return f"<table><caption>{caption}</caption>{line('th', header)}{''.join(line('td', r) for r in rows)}</table>"

    def _table(self) -> tuple[str, list[str], list[list[str]]]:
        """A caption, the header and the first rows."""
        shown = self[:_ROWS_SHOWN]
        plain, rows = shown.to_dict(), []
        for box, *extra in zip(shown, *(plain[name] for name in self.columns), strict=True):
            cells = ["" if cell is None else f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in extra]
            rows.append([box.name, f"{box.confidence:.2f}", *(f"{at:z.0f}" for at in box.xyxy), *cells])
        caption = counted(len(self), "detection") + f", of which the first {len(shown)}" * (len(self) > len(shown))
        return caption, ["class", "confidence", "x1", "y1", "x2", "y2", *self.columns], rows


def unchecked_detections(
    xyxy: NDArray[Any],
    confidence: NDArray[Any],
    class_id: NDArray[np.int64],
    class_names: Sequence[str],
    columns: Mapping[str, NDArray[Any]] | None = None,
) -> Detections:
    """From our own arrays, for which the constructor's checks would only take time."""
    found = object.__new__(Detections)
    vars(found).update(
        xyxy=xyxy, confidence=confidence, class_id=class_id, class_names=class_names, columns=columns or {}
    )
    return found


def _as_columns(columns: Mapping[str, ArrayLike], count: int) -> dict[str, NDArray[Any]]:
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    for name, array in arrays.items():
        if array.shape[:1] != (count,):
            raise ModelError(f"'{name}' needs a row for each of {count} boxes, but has shape {array.shape}.")
    return arrays


def _numbers(name: str, values: Any) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as cause:  # rows of several lengths, or a tensor on a GPU
        raise ModelError(f"{name} cannot be made an array: {cause}") from None
    if array.dtype.kind not in "iuf":
        raise ModelError(f"{name} must hold numbers, not {array.dtype.name} values.")
    return array
