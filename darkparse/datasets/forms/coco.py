"""COCO's JSON, one file for all images."""

import os
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from darkparse.datasets.classes import ClassList
from darkparse.datasets.faults import FaultError, FaultKind, Faults, Place
from darkparse.datasets.forms.gathering import CROWD, PLAIN, Catalogue, Gathered, bounds
from darkparse.datasets.forms.parsing import lines_of_key, parse_json

_PARTS = {"images": "file_name", "annotations": "category_id", "categories": "name"}  # with a key that each entry has
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_BACKGROUNDS = ("_background_", "__background__")
_NUMBERS = struct.Struct("6d")  # corners, crowd, area


class _Annotation(NamedTuple):
    image_id: Any
    category_id: Any
    numbers: bytes


def read(text: str, path: Path, faults: Faults) -> Catalogue:
    """Images and classes go by id, as pycocotools takes them."""
    content = parse_json(text, path, _compacted)
    is_whole = isinstance(content, dict) and all(isinstance(content.get(part), list) for part in _PARTS)
    if not (is_whole and content["images"] and content["categories"]):
        raise FaultError(
            Place(path, 1), f"a COCO dataset has lists of {', '.join(_PARTS)}", "Give the file that has them."
        )
    lines = {part: lines_of_key(text, key, len(content[part])) for part, key in _PARTS.items()}

    def place(part: str, at: int) -> Place:
        return Place(path, lines[part][at] or None, f"{part}[{at}]")

    gathered = Gathered(faults, lambda _, at: place("annotations", at))
    images = _by_id(content, "images", place, faults)
    categories = _without_parents(_by_id(content, "categories", place, faults), content["annotations"])
    for image, (entry, _) in enumerate(images.values()):
        gathered.state_size(image, entry.get("width"), entry.get("height"))
    image_of, class_of = ({key: number for number, key in enumerate(keys)} for keys in (images, categories))
    for at, entry in enumerate(content["annotations"]):
        try:
            x1, y1, x2, y2, crowd, area = _NUMBERS.unpack(entry.numbers)
            image, number = image_of[entry.image_id], class_of[entry.category_id]
            gathered.add_corners(image, at, number, (x1, y1, x2, y2), CROWD if crowd else PLAIN, area)
        except _MALFORMED:
            needs = "an image_id and a category_id that this file lists, and a bbox of four numbers"
            gathered.refuse(0, at, f"this needs {needs}", "Correct it.")
    classes = ClassList(tuple(str(entry["name"]) for entry, _ in categories.values()), str(path))
    return Catalogue([(_mention(entry, path.parent), where) for entry, where in images.values()], gathered, classes)


def _mention(image: dict[str, Any], folder: Path) -> str:
    """`detect` adds a `path` where the image is not in the JSON's folder. Other tools' paths rarely still exist."""
    path = image.get("path")
    return path if isinstance(path, str) and os.path.isfile(folder / path) else str(image["file_name"])  # noqa: PTH113


def _by_id(
    content: dict[str, Any], part: str, place: Callable[[str, int], Place], faults: Faults
) -> dict[Any, tuple[dict[str, Any], Place]]:
    entries = {}
    for at, entry in enumerate(content[part]):
        key = entry.get("id") if isinstance(entry, dict) and _PARTS[part] in entry else None
        if isinstance(key, int | float | str) and key not in entries:
            entries[key] = entry, place(part, at)
        else:
            problem = f"this needs an id of its own and a {_PARTS[part]}"
            faults.add(FaultKind.BAD_ROW, place(part, at), problem, "Correct it.")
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
    """Outlines and dicts would take most of the memory, so each annotation is boiled down as soon as it is parsed."""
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
