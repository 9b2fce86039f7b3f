"""PASCAL VOC's XML, one file an image."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from darkparse.messages import printable
from darkparse.outputs.frame import Frame
from darkparse.outputs.labels.writer import FileForEach


class VocXml(FileForEach):
    suffix = ".xml"

    def _content(self, frame: Frame, image: Path) -> bytes:
        root = ElementTree.Element("annotation")
        size = {"width": frame.width, "height": frame.height, "depth": 3}
        _add(root, {"folder": image.parent.name, "filename": image.name, "size": size, "segmented": 0})
        for box in frame.detections:
            x1, y1, x2, y2 = map(round, box.xyxy)  # many tools read only whole numbers
            if x1 < x2 and y1 < y2:
                usual = {"name": box.name, "pose": "Unspecified", "truncated": 0, "difficult": 0}
                _add(root, {"object": usual | {"bndbox": {"xmin": x1, "ymin": y1, "xmax": x2, "ymax": y2}}})
        ElementTree.indent(root)
        return f"{ElementTree.tostring(root, 'unicode')}\n".encode()


def _add(parent: ElementTree.Element, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        child = ElementTree.SubElement(parent, name)
        if isinstance(value, dict):
            _add(child, value)
        else:
            child.text = printable(str(value))  # XML cannot hold control characters
