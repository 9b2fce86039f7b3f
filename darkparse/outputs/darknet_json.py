"""The text of Darknet's `-out result.json`. Scripts search its lines, so even its spaces are kept."""

import json

from darkparse.detection.results import Box, Detections

HEAD, SEPARATOR, TAIL = "[\n", ", \n", "\n]"

_OBJECT = (
    '  {"class_id":%d, "name":%s, "relative_coordinates":{"center_x":%f, "center_y":%f, "width":%f, "height":%f}, '
    '"confidence":%f}'
)


def entry(frame_id: int, filename: str, found: Detections, size: tuple[int, int]) -> str:
    """One image's part of the file, with its boxes in the order given. `size` is its width and height."""
    objects = (_OBJECT % (box.class_id, json.dumps(box.name), *relative(box, size), box.confidence) for box in found)
    start = f'{{\n "frame_id":{frame_id}, \n "filename":{json.dumps(filename)}, \n "objects": [ \n'
    return f"{start}{SEPARATOR.join(objects)}\n ] \n}}"


def relative(box: Box, size: tuple[int, int]) -> tuple[float, float, float, float]:
    """Centre and size as fractions of the image."""
    left, top, right, bottom = (value / length for value, length in zip(box.xyxy, size * 2, strict=True))
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
