"""PASCAL VOC's XML, one file an image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from darkparse.datasets.forms.gathering import Corners, Gathered, bounds, standing_of
from darkparse.datasets.forms.parsing import line_of, xml_elements


def read(text: str, path: Path, image: int, gathered: Gathered) -> None:
    for element in xml_elements(text, path, "annotation", "VOC"):
        line = line_of(element)
        if element.tag == "size":
            gathered.state_size(image, element.findtext("width"), element.findtext("height"), line)
        elif element.tag == "object" and element.findtext("deleted", "").strip() != "1":
            if not (name := element.findtext("name", "").strip()):
                gathered.refuse(image, line, "this object has no <name>", "Add its class.")
                continue
            try:
                gathered.add_corners(image, line, name, _corners(element), standing_of(element.findtext("difficult")))
            except ValueError as problem:
                gathered.refuse(image, line, str(problem), "Give its box in pixels.")


def _corners(element: Element) -> Corners:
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
