"""Darknet's label files: a line of `class x y w h` for each object, or its class and the points of its outline."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from darkparse.darknet.cfg import shorten
from darkparse.datasets.faults import FaultKind, Faults, Place
from darkparse.datasets.forms.gathering import Gathered, bounds
from darkparse.datasets.labels import Doubles, Flags, from_corners

_PLAIN = re.compile(r"(?:\d++(?: \d++(?:\.\d++)?+){4} ?+(?:\n|\Z))*+", re.ASCII)
_NUMBER = re.compile(r"[-+]?(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:[eE][-+]?\d{1,2}+|[eE]-\d++)?", re.ASCII)
_HEADER = re.compile(r"(class|label)\S* \S*x\S* \S*y\S* \S*w\S* \S*h\S*", re.IGNORECASE)
_FORM = "Write one object a line as `class x y width height`, with the centre and size as fractions of the image."
_EVIDENCE = 5  # rows, before a whole dataset is taken to be in another form


def read(text: str, path: Path, image: int, gathered: Gathered) -> None:
    if _PLAIN.fullmatch(text):
        fields = text.split()
        gathered.add_fractions(image, range(1, len(fields) // 5 + 1), map(float, fields))
        return
    for line, content in enumerate(text.split("\n"), 1):
        # A comma inside a field is a decimal mark only where something else separates the fields.
        fields = _split(content, r"[\s;\"\ufeff\x1a]+")
        fields = fields if len(fields) >= 5 else _split(content, r"[\s;\"\ufeff\x1a,]+")
        if not fields or (line == 1 and _HEADER.fullmatch(" ".join(fields))):
            continue
        if word := next((field for field in fields if not _NUMBER.fullmatch(field[:300])), None):
            gathered.refuse(image, line, f"'{shorten(word)}' is not a number", _FORM)
            continue
        row = [float(field[:300].replace(",", ".")) for field in fields]
        if len(row) == 5:
            gathered.add_fractions(image, [line], row)
        elif len(row) > 5 and len(row) % 2 and not _has_visibilities(row):
            corners = bounds(zip(row[1::2], row[2::2], strict=True))
            gathered.add_fractions(image, [line], (row[0], *from_corners(np.array(corners)).tolist()))
            gathered.outlines.append((image, line, len(row), _fits_as_keypoints(row)))
        else:
            likely = ", perhaps with a score" if len(row) == 6 else ", perhaps with keypoints" * (len(row) > 6)
            gathered.refuse(image, line, f"this line has {len(row)} numbers, not 5{likely}", _FORM)


def check_rows(rows: Doubles, place: Callable[[int], Place], faults: Faults) -> Flags:
    """Which of [n, 5] rows follow Darknet's convention."""
    number, box = rows[:, 0], rows[:, 1:]
    no_class = (number < 0) | (number > 2**31) | (number != np.floor(number))
    faults.add_rows(FaultKind.BAD_ROW, no_class, place, lambda row: f"{number[row]:g} is no class number", _FORM)
    too_large = (box >= 2).any(1) & ~no_class
    remedy = "Give its centre and size as fractions of the image's width and height."
    faults.add_rows(FaultKind.WRONG_UNIT, too_large, place, "this box is in pixels or percent", remedy)
    sound = ~(no_class | too_large)
    sticks_out = (np.abs(box[:, :2] - 0.5) + box[:, 2:] / 2 > 0.55).any(1) & sound
    ascending = (box[:, 2:] >= box[:, :2])[sound].all()
    from_corner = (box[:, 2:] + box[:, :2] <= 1.001)[sound].all()
    if sticks_out.sum() >= max(_EVIDENCE, sound.sum() / 10) and (ascending or from_corner):
        problem = (
            f"this box and {sticks_out.sum() - 1:,} others stick out of their images, "
            f"and all would fit as {'x1 y1 x2 y2' if ascending else 'left, top, width, height'}"
        )
        faults.add(FaultKind.WRONG_UNIT, place(int(sticks_out.argmax())), problem, _FORM)
    return np.asarray(sound)


def check_outlines(gathered: Gathered) -> None:
    """A box followed by keypoints can have as many numbers as an outline. Many such lines give it away."""
    fitting = [(image, line) for image, line, _, fits in gathered.outlines if fits]
    lengths = {length for _, _, length, _ in gathered.outlines}
    if len(lengths) == 1 and len(fitting) >= max(_EVIDENCE, 0.8 * len(gathered.outlines)):
        problem = f"this line and {len(fitting) - 1:,} others look like a box with keypoints, not an outline"
        gathered.faults.add(FaultKind.WRONG_UNIT, gathered.locate(*fitting[0]), problem, _FORM)


def _has_visibilities(row: list[float]) -> bool:
    """Whether a box is followed by keypoints as x, y and a visibility of 0, 1 or 2."""
    return len(row) % 3 == 2 and all(value in (0, 1, 2) for value in row[7::3])


def _fits_as_keypoints(row: list[float]) -> bool:
    """Whether the first four numbers are a box within the image, and the points are spread over it."""
    x, y, width, height = row[1:5]
    points = [point for point in zip(row[5::2], row[6::2], strict=True) if any(point)] or [(x, y)]
    x1, y1, x2, y2 = bounds(points)
    inside = max(x - x1, x2 - x) <= 0.55 * width and max(y - y1, y2 - y) <= 0.55 * height
    within = abs(x - 0.5) + width / 2 <= 0.51 and abs(y - 0.5) + height / 2 <= 0.51
    return inside and within and (len(points) == 1 or x2 - x1 > width / 4 or y2 - y1 > height / 4)


def _split(line: str, separators: str) -> list[str]:
    fields = (field.rstrip(",") for field in re.split(separators, line.partition("#")[0]))
    return [field for field in fields if field]
