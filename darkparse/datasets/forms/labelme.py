"""LabelMe's JSON, one file an image."""

import math
from pathlib import Path
from typing import Any

from darkparse.datasets.faults import FaultError, Place
from darkparse.datasets.forms.gathering import Corners, Gathered, bounds, joined, standing_of
from darkparse.datasets.forms.parsing import lines_of_key, parse_json

_NO_OBJECTS = ("__ignore__", "_background_")
_NO_AREA = ("point", "points", "line", "linestrip")


def read(text: str, path: Path, image: int, gathered: Gathered) -> None:
    content = parse_json(text, path)
    if not isinstance(content, dict) or not isinstance(shapes := content.get("shapes"), list):
        raise FaultError(Place(path, 1), "LabelMe's JSON has a list of shapes, and this has none", "Save it again.")
    size_line = lines_of_key(text, "imageWidth", 1)[0] or 1
    gathered.state_size(image, content.get("imageWidth"), content.get("imageHeight"), size_line)
    objects: dict[object, tuple[int, str, int, list[Corners]]] = {}
    for number, (shape, line) in enumerate(zip(shapes, lines_of_key(text, "label", len(shapes)), strict=True)):
        try:
            name, kind = shape["label"].strip(), shape.get("shape_type") or "polygon"
            if kind in _NO_AREA:
                gathered.leave_out(image, line or 1, kind)
            elif name not in _NO_OBJECTS:
                corners = _corners(kind, shape["points"])
                if not name:
                    raise ValueError
                difficult = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
                # The parts of a half-hidden object are outlined one by one, and share a group.
                is_part = kind in ("polygon", "mask") and shape.get("group_id") is not None
                key = (name, shape["group_id"]) if is_part else number
                objects.setdefault(key, (line or 1, name, standing_of(difficult), []))[3].append(corners)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            gathered.refuse(image, line or 1, f"shapes[{number}] needs a label and a list of points", "Correct it.")
    for line, name, standing, parts in objects.values():
        gathered.add_corners(image, line, name, joined(parts), standing)


def _corners(kind: str, points: list[Any]) -> Corners:
    if kind != "circle":
        return bounds(points)
    (x, y), radius = points[0], math.dist(*points)
    return bounds([(x - radius, y - radius), (x + radius, y + radius)])
