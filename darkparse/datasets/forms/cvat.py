"""The XML that CVAT exports as "CVAT for images", one file for all images."""

import html
import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from darkparse.datasets.classes import ClassList
from darkparse.datasets.faults import FaultError, Faults, Place
from darkparse.datasets.forms.gathering import (
    MAX_CATALOGUE_BYTES,
    Catalogue,
    Corners,
    Gathered,
    bounds,
    by_line,
    joined,
    standing_of,
)
from darkparse.datasets.forms.parsing import line_of, xml_elements
from darkparse.errors import DatasetError
from darkparse.files.reading import read_text

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_OTHER_LABEL_TYPES = ("tag", "points", "polyline", "skeleton", "cuboid")


def read(text: str, path: Path, faults: Faults, subset: str | None = None) -> Catalogue:
    """A project's export has all its subsets in one file, and each one's images in a folder of that name."""
    gathered, names = Gathered(faults, by_line(path)), {}
    mentions: list[tuple[str, Place]] = []
    for element in xml_elements(text, path, "annotations", "CVAT"):
        place, own_subset = Place(path, line_of(element)), element.get("subset", "")
        if element.tag == "meta":
            labels = element.iterfind(".//labels/label")
            kept = (one for one in labels if one.findtext("type", "").strip() not in _OTHER_LABEL_TYPES)
            names = dict.fromkeys(label.findtext("name", "").strip() for label in kept)
        elif element.tag == "track":
            problem = 'this is in the form "CVAT for video", which darkparse does not read'
            raise FaultError(place, problem, 'Export it as "CVAT for images".')
        elif element.tag == "image" and subset in (None, own_subset):
            gathered.state_size(len(mentions), element.get("width"), element.get("height"))
            _gather(element, len(mentions), gathered)
            in_subset = own_subset and (path.parent / "images" / own_subset).is_dir()
            mentions.append((f"{own_subset}/" * bool(in_subset) + element.get("name", ""), place))
    if not mentions:
        raise FaultError(Place(path, 1), "this XML has no <image>", 'Export it as "CVAT for images".')
    return Catalogue(mentions, gathered, ClassList(tuple(names), str(path)) if names else None)


def subsets_of(path: Path) -> set[str]:
    found = re.finditer(r'<image\s[^<>]*?\bsubset="([^"]+)"', read_text(path, MAX_CATALOGUE_BYTES, DatasetError))
    return {html.unescape(match[1]) for match in found}


def _gather(image: Element, number: int, gathered: Gathered) -> None:
    objects: dict[object, tuple[Element, list[Corners]]] = {}
    for shape in image:
        if shape.tag in _WITH_AREA:
            try:
                # The parts of a half-hidden object are outlined one by one, and share a group.
                is_part = shape.tag in ("polygon", "mask") and shape.get("group_id", "0") != "0"
                name, corners = shape.attrib["label"], _corners(shape)
                objects.setdefault((name, shape.get("group_id")) if is_part else shape, (shape, []))[1].append(corners)
            except (KeyError, ValueError):
                gathered.refuse(number, line_of(shape), f"this {shape.tag} needs a label and numbers", "Correct it.")
        elif shape.tag != "tag":
            gathered.leave_out(number, line_of(shape), f"<{shape.tag}>")
    for shape, parts in objects.values():
        standing = standing_of(shape.findtext("attribute[@name='difficult']") if len(shape) else None)
        corners = parts[0] if len(parts) == 1 else joined(parts)
        gathered.add_corners(number, line_of(shape), shape.attrib["label"].strip(), corners, standing)


def _corners(shape: Element) -> Corners:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    if shape.tag == "polygon":
        return bounds(list(map(float, point.split(","))) for point in shape.attrib["points"].strip("; ").split(";"))
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    angle = math.radians(float(shape.get("rotation") or 0))  # about the centre
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, a, b = numbers("cx", "cy", "rx", "ry")
        across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        if not angle:
            return x1, y1, x2, y2
        x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        across, down = a * cos + b * sin, a * sin + b * cos
    return x - across, y - down, x + across, y + down
