"""Label formats in XML: PASCAL VOC's, and "CVAT for images"."""

import html
import io
import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from darkparse.datasets.classes import ClassList
from darkparse.datasets.faults import FaultError, Place
from darkparse.datasets.formats.table import Corners, LabelTable, bounds, difficult_flag, joined
from darkparse.errors import require_package

Element: TypeAlias = Any  # lxml has no type annotations

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_OTHER_LABEL_TYPES = ("tag", "points", "polyline", "skeleton", "cuboid")
_LAST_EXACT_LINE = 65534


def read_voc(text: str, path: Path, image: int, table: LabelTable) -> None:
    for element in _children(text, path, "VOC", "annotation", ("size", "object")):
        line = _line_of(element)
        if element.tag == "size":
            table.state_size(image, element.findtext("width"), element.findtext("height"), line)
        elif element.findtext("deleted", "").strip() != "1":
            if not (name := element.findtext("name", "").strip()):
                table.refuse(Place(path, line), "this object has no <name>", "Add its class.")
                continue
            try:
                table.add_corners(
                    image, line, name, _voc_corners(element), difficult_flag(element.findtext("difficult"))
                )
            except ValueError as problem:
                table.refuse(Place(path, line), str(problem), "Give its box in pixels.")


def _voc_corners(element: Element) -> Corners:
    """The online LabelMe writes VOC's XML with a polygon in place of the box."""
    if (box := element.find("bndbox")) is not None:
        return _number(box, "xmin"), _number(box, "ymin"), _number(box, "xmax"), _number(box, "ymax")
    if points := element.findall("polygon/pt"):
        return bounds([(_number(point, "x"), _number(point, "y")) for point in points])
    raise ValueError("this object has no <bndbox>")


def _number(element: Element, tag: str) -> float:
    try:
        return float(element.findtext(tag, ""))
    except ValueError:
        raise ValueError(f"this object has no number in <{element.tag}/{tag}>") from None


def read_cvat(text: str, path: Path, table: LabelTable) -> None:
    """A project's export has all its subsets in one file, and each one's images in a folder of that name."""
    for element in _children(text, path, "CVAT", "annotations", ("meta", "track", "image")):
        place, subset = Place(path, _line_of(element)), element.get("subset", "")
        if element.tag == "meta":
            labels = element.iterfind(".//labels/label")
            kept = (one for one in labels if one.findtext("type", "").strip() not in _OTHER_LABEL_TYPES)
            names = tuple(dict.fromkeys(label.findtext("name", "").strip() for label in kept))
            table.classes = ClassList(names, str(path)) if names else None
        elif element.tag == "track":
            problem = 'this is "CVAT for video", which darkparse does not read'
            raise FaultError(place, problem, 'Export it as "CVAT for images".')
        elif table.subset in (None, subset):
            in_subset = subset and (path.parent / "images" / subset).is_dir()
            image = table.add_image(f"{subset}/" * bool(in_subset) + element.get("name", ""), place)
            table.state_size(image, element.get("width"), element.get("height"))
            _add_shapes(element, path, image, table)
    if not table.image_paths:
        raise FaultError(Place(path, 1), "this XML has no <image>", 'Export it as "CVAT for images".')


def cvat_subsets(text: str) -> set[str]:
    return {html.unescape(match[1]) for match in re.finditer(r'<image\s[^<>]*?\bsubset="([^"]+)"', text)}


def _add_shapes(element: Element, path: Path, image: int, table: LabelTable) -> None:
    objects: dict[object, tuple[Element, list[Corners]]] = {}
    for shape in element:
        if shape.tag in _WITH_AREA:
            try:
                # The parts of a half-hidden object are outlined one by one, and share a group.
                is_part = shape.tag in ("polygon", "mask") and shape.get("group_id", "0") != "0"
                name, corners = shape.attrib["label"], _cvat_corners(shape)
                objects.setdefault((name, shape.get("group_id")) if is_part else shape, (shape, []))[1].append(corners)
            except (KeyError, ValueError):
                table.refuse(Place(path, _line_of(shape)), f"this {shape.tag} needs a label and numbers")
        elif shape.tag != "tag":
            table.leave_out(Place(path, _line_of(shape)), f"<{shape.tag}>")
    for shape, parts in objects.values():
        flags = difficult_flag(shape.findtext("attribute[@name='difficult']") if len(shape) else None)
        corners = parts[0] if len(parts) == 1 else joined(parts)
        table.add_corners(image, _line_of(shape), shape.attrib["label"].strip(), corners, flags)


def _cvat_corners(shape: Element) -> Corners:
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
        half_width, half_height = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        if not angle:
            return x1, y1, x2, y2
        x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        half_width, half_height = a * cos + b * sin, a * sin + b * cos
    return x - half_width, y - half_height, x + half_width, y + half_height


def _children(text: str, path: Path, tool: str, root_tag: str, tags: tuple[str, ...]) -> Iterator[Element]:
    """The root's children with these tags, each as soon as it is whole, so that a large file is never all in memory."""
    etree = _etree()
    safely = {"resolve_entities": False, "load_dtd": False, "no_network": True}
    parser = etree.iterparse(
        io.BytesIO(text.encode()), tag=tags, encoding="utf-8", remove_comments=True, remove_pis=True, **safely
    )
    root = None
    try:
        for _, element in parser:
            if root is None:
                root = _checked_root(element.getroottree(), path, tool, root_tag)
            if element.getparent() is root:
                yield element
                element.clear()
    except etree.XMLSyntaxError as cause:
        problem = f"this is not valid XML ({cause.msg.partition(', line ')[0].strip()})"
        raise FaultError(Place(path, cause.lineno or 1), problem, "Correct it.") from None
    if root is None:
        _checked_root(parser.root.getroottree(), path, tool, root_tag)


@cache
def _etree() -> Any:
    """Only datasets in XML pay for the import."""
    require_package("lxml", "A dataset in XML")
    from lxml import etree

    return etree


def _checked_root(tree: Element, path: Path, tool: str, root_tag: str) -> Element:
    root, dtd = tree.getroot(), tree.docinfo.internalDTD
    if dtd is not None and (dtd.system_url or dtd.entities()):
        problem = "this XML's DOCTYPE may define entities, which labels never need"
        raise FaultError(Place(path, 1), problem, "Remove it.")
    if root.tag.lower() != root_tag:
        problem = f"this XML is not in {tool}'s format, which starts with <{root_tag}>"
        raise FaultError(Place(path, root.sourceline), problem, "Export it so.")
    return root


def _line_of(element: Element) -> int:
    """libxml2 keeps 16 bits of an element's line. Beyond those, it gives the line on which the next text ends."""
    line: int = element.sourceline
    return line if line <= _LAST_EXACT_LINE else line - str(element.text or element.tail or "").count("\n")
