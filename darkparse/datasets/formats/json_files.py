"""Label formats in JSON: COCO's and LabelMe's."""

import json
import math
import os
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from darkparse.datasets.classes import ClassList
from darkparse.datasets.faults import FaultError, Place
from darkparse.datasets.formats.table import CROWD, Corners, LabelTable, bounds, difficult_flag, joined

_PARTS = {"images": "file_name", "annotations": "category_id", "categories": "name"}  # with a key that each entry has
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_BACKGROUNDS = ("_background_", "__background__")
_NUMBERS = struct.Struct("6d")  # corners, crowd, area
_NO_OBJECTS = ("__ignore__", "_background_")
_NO_AREA = ("point", "points", "line", "linestrip")


class _Annotation(NamedTuple):
    image_id: Any
    category_id: Any
    numbers: bytes


def read_coco(text: str, path: Path, table: LabelTable) -> None:
    """Images and classes go by id, as pycocotools takes them."""
    content = _parsed(text, path, _compacted)
    is_whole = isinstance(content, dict) and all(isinstance(content.get(part), list) for part in _PARTS)
    if not (is_whole and content["images"] and content["categories"]):
        raise FaultError(
            Place(path, 1), f"a COCO dataset has lists of {', '.join(_PARTS)}", "Give the file that has them."
        )
    lines = {part: _lines_of_key(text, key, len(content[part])) for part, key in _PARTS.items()}

    def place(part: str, at: int) -> Place:
        return Place(path, lines[part][at] or None, f"{part}[{at}]")

    images = _by_id(content, "images", place, table)
    categories = _without_parents(_by_id(content, "categories", place, table), content["annotations"])
    for entry, where in images.values():
        image = table.add_image(_image_path(entry, path.parent), where)
        table.state_size(image, entry.get("width"), entry.get("height"))
    image_of, class_of = ({key: number for number, key in enumerate(keys)} for keys in (images, categories))
    for at, entry in enumerate(content["annotations"]):
        try:
            x1, y1, x2, y2, crowd, area = _NUMBERS.unpack(entry.numbers)
            image, number = image_of[entry.image_id], class_of[entry.category_id]
            table.add_corners(image, lines["annotations"][at], number, (x1, y1, x2, y2), CROWD if crowd else 0)
            table.area.append(area)
            table.entry.append(at)
        except _MALFORMED:
            needs = "an image_id and a category_id that this file lists, and a bbox of four numbers"
            table.refuse(place("annotations", at), f"this needs {needs}")
    table.classes = ClassList(tuple(str(entry["name"]).strip() for entry, _ in categories.values()), str(path))


def _image_path(image: dict[str, Any], folder: Path) -> str:
    """`detect` adds a `path` where the image is not in the JSON's folder. Other tools' paths rarely still exist."""
    path = image.get("path")
    return path if isinstance(path, str) and os.path.isfile(folder / path) else str(image["file_name"])  # noqa: PTH113


def _by_id(
    content: dict[str, Any], part: str, place: Callable[[str, int], Place], table: LabelTable
) -> dict[Any, tuple[dict[str, Any], Place]]:
    entries = {}
    for at, entry in enumerate(content[part]):
        key = entry.get("id") if isinstance(entry, dict) and _PARTS[part] in entry else None
        if isinstance(key, int | float | str) and key not in entries:
            entries[key] = entry, place(part, at)
        else:
            problem = f"this needs an id of its own and a {_PARTS[part]}"
            table.refuse(place(part, at), problem)
    return {key: entries[key] for key in sorted(entries, key=lambda key: (isinstance(key, str), key))}


def _without_parents(categories: dict[Any, Any], annotations: list[Any]) -> dict[Any, Any]:
    """Roboflow lists the parent of all classes as a category, and others the background. Without labels, it is none."""
    parents = {str(entry.get("supercategory")) for entry, _ in categories.values()}

    def is_class(key: Any, entry: dict[str, Any]) -> bool:
        name, parent = str(entry["name"]), entry.get("supercategory")
        if name in _BACKGROUNDS or (name in parents and parent in (None, "", "none") and name != "none"):
            return any(isinstance(one, _Annotation) and one.category_id == key for one in annotations)
        return True

    return {key: value for key, value in categories.items() if is_class(key, value[0])}


def _compacted(entry: dict[str, Any]) -> dict[str, Any] | _Annotation:
    """Polygons and dicts would take most of the memory, so each annotation is boiled down as soon as it is parsed."""
    if "image_id" in entry and "category_id" in entry:
        with suppress(*_MALFORMED):  # it stays a dict, which is reported
            if entry.get("bbox"):
                x, y, width, height = map(float, entry["bbox"])
                corners = x, y, x + width, y + height
            else:
                parts = entry["segmentation"]
                corners = bounds(point for part in parts for point in zip(part[::2], part[1::2], strict=True))
            numbers = _NUMBERS.pack(*corners, int(entry.get("iscrowd") or 0), float(entry.get("area") or 0))
            return _Annotation(entry["image_id"], entry["category_id"], numbers)
    return entry


def read_labelme(text: str, path: Path, image: int, table: LabelTable) -> None:
    content = _parsed(text, path)
    if not isinstance(content, dict) or not isinstance(shapes := content.get("shapes"), list):
        raise FaultError(Place(path, 1), "LabelMe's JSON has a list of shapes, and this has none", "Save it again.")
    size_line = _lines_of_key(text, "imageWidth", 1)[0] or 1
    table.state_size(image, content.get("imageWidth"), content.get("imageHeight"), size_line)
    objects: dict[object, tuple[int, str, int, list[Corners]]] = {}
    for number, (shape, line) in enumerate(zip(shapes, _lines_of_key(text, "label", len(shapes)), strict=True)):
        try:
            name, kind = shape["label"].strip(), shape.get("shape_type") or "polygon"
            if kind in _NO_AREA:
                table.leave_out(Place(path, line or 1), kind)
            elif name not in _NO_OBJECTS:
                corners = _labelme_corners(kind, shape["points"])
                if not name:
                    raise ValueError
                difficult = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
                # The parts of a half-hidden object are outlined one by one, and share a group.
                is_part = kind in ("polygon", "mask") and shape.get("group_id") is not None
                key = (name, shape["group_id"]) if is_part else number
                objects.setdefault(key, (line or 1, name, difficult_flag(difficult), []))[3].append(corners)
        except _MALFORMED:
            table.refuse(Place(path, line or 1), f"shapes[{number}] needs a label and a list of points")
    for line, name, flags, parts in objects.values():
        table.add_corners(image, line, name, joined(parts), flags)


def _labelme_corners(kind: str, points: list[Any]) -> Corners:
    if kind != "circle":
        return bounds(points)
    (x, y), radius = points[0], math.dist(*points)
    return bounds([(x - radius, y - radius), (x + radius, y + radius)])


def _parsed(text: str, path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(text, object_hook=object_hook)
    except (ValueError, RecursionError) as cause:
        line, problem = getattr(cause, "lineno", 1), getattr(cause, "msg", "it is nested too deeply or too long")
        raise FaultError(Place(path, line), f"this is not valid JSON ({problem})", "Export it again.") from None


def _lines_of_key(text: str, key: str, count: int) -> list[int]:
    """The line of each of `count` JSON objects that have this key once. Where that cannot be told, each is 0."""
    lines, line, at = [], 1, 0
    for match in re.finditer(f'"{key}"\\s*:', text):
        line, at = line + text.count("\n", at, match.start()), match.start()
        lines.append(line)
    return lines if len(lines) == count and line > 1 else [0] * count
