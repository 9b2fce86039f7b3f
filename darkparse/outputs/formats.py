"""Results as text, a frame at a time."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from darkparse.outputs.frame import Frame


@dataclass(frozen=True)
class Format:
    """A file is `head`, then each frame's `text` that is not empty with `separator` between, then `tail`."""

    text: Callable[[Frame], str]
    head: str = ""
    separator: str = ""
    tail: str = ""


def json_array(elements: Callable[[Frame], Sequence[dict[str, Any]]]) -> Format:
    return Format(lambda frame: ",\n".join(map(json.dumps, elements(frame))), "[\n", ",\n", "\n]\n")


def jsonl_format() -> Format:
    return Format(lambda frame: json.dumps(_record(frame)) + "\n")


def csv_format() -> Format:
    return Format(_csv_rows, "source,frame,time,width,height,class_id,name,confidence,x1,y1,x2,y2\n")


def darknet_format() -> Format:
    """The layout of Darknet's `-out result.json`."""
    numbers = count(1)

    def elements(frame: Frame) -> list[dict[str, Any]]:
        objects = [
            {
                "class_id": box.class_id,
                "name": box.name,
                "relative_coordinates": dict(
                    zip(("center_x", "center_y", "width", "height"), relative(box.xyxy, frame), strict=True)
                ),
                "confidence": round(box.confidence, 6),
            }
            for box in frame.detections
        ]
        number = next(numbers)
        frame_id = number if frame.index is None else frame.index + 1
        return [{"frame_id": frame_id, "filename": frame.source, "objects": objects}]

    return json_array(elements)


def relative(xyxy: Sequence[float], frame: Frame) -> list[float]:
    """Centre and size as fractions of the picture, to Darknet's six decimals."""
    x1, y1, x2, y2 = (value / length for value, length in zip(xyxy, (frame.width, frame.height) * 2, strict=True))
    return [round(value, 6) for value in ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)]


def _record(frame: Frame) -> dict[str, Any]:
    record: dict[str, Any] = {
        "source": frame.source,
        "frame": frame.index,
        "time": None if frame.time is None else round(frame.time, 3),
        "width": frame.width,
        "height": frame.height,
    }
    if frame.predictions:
        ranked = [{**one._asdict(), "confidence": round(one.confidence, 6)} for one in frame.predictions]
        return {**record, "predictions": ranked}
    boxes = [
        {"class_id": class_id, "name": name, "confidence": round(confidence, 4), "box": [round(at, 1) for at in xyxy]}
        for xyxy, confidence, class_id, name in frame.detections
    ]
    return {**record, "detections": boxes}


def _csv_rows(frame: Frame) -> str:
    *place, boxes = _record(frame).values()
    rows = ([*place, box["class_id"], box["name"], box["confidence"], *box["box"]] for box in boxes)
    text = io.StringIO()
    # Text is always quoted, so that a spreadsheet that splits at semicolons finds no formula inside a name either.
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet takes a cell that starts with an apostrophe for text."""
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("\t", "\r"))
    return f"'{cell}" if is_formula else cell
