"""Results as text, a frame at a time."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import Any

from darkparse.detection.results import Detections
from darkparse.messages import format_table, printable
from darkparse.outputs import darknet_json
from darkparse.outputs.frame import Frame

CSV_COLUMNS = "source,frame,time,width,height,class_id,name,confidence,x1,y1,x2,y2"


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
    return Format(lambda frame: json.dumps(record(frame)) + "\n")


def csv_format(tracked: bool, timestamped: bool = False) -> Format:
    def text(frame: Frame) -> str:
        result = record(frame)
        timestamp = [result.pop("timestamp", None)][:timestamped]
        *place, boxes = result.values()
        fields = (box.values() for box in boxes)
        return csv_rows(
            [*place, class_id, name, score, *xyxy, *track_id, *timestamp]
            for class_id, name, score, xyxy, *track_id in fields
        )

    return Format(text, CSV_COLUMNS + ",track_id" * tracked + ",timestamp" * timestamped + "\n")


def table_format(named: bool) -> Format:
    """A table for each image, under its name if `named`, and for each frame in which something was found."""

    def text(frame: Frame) -> str:
        table = _table(frame)
        if frame.index is not None:
            when = iso_8601(frame.timestamp) if frame.timestamp else f"{frame.time:.2f} s"
            return table and f"{printable(frame.source)}, frame {frame.index} at {when}\n{table}"
        return (printable(frame.source) + "\n" if named else "") + (table or "Nothing found.\n")

    return Format(text, separator="\n")


def darknet_format() -> Format:
    """The layout of Darknet's `-out result.json`."""
    numbers = count(1)

    def text(frame: Frame) -> str:
        number = next(numbers)
        frame_id = number if frame.index is None else frame.index + 1
        return darknet_json.entry(frame_id, frame.source, frame.detections, (frame.width, frame.height))

    return Format(text, darknet_json.HEAD, darknet_json.SEPARATOR, darknet_json.TAIL)


def record(frame: Frame) -> dict[str, Any]:
    """A line of `jsonl`."""
    place = {
        "source": frame.source,
        "frame": frame.index,
        "time": None if frame.time is None else round(frame.time, 3),
        **({"timestamp": iso_8601(frame.timestamp)} if frame.timestamp else {}),
        "width": frame.width,
        "height": frame.height,
    }
    if frame.predictions:
        ranked = [{**one._asdict(), "confidence": round(one.confidence, 6)} for one in frame.predictions]
        return {**place, "predictions": ranked}
    return {**place, "detections": box_records(frame.detections)}


def iso_8601(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")


def box_records(found: Detections) -> list[dict[str, Any]]:
    is_tracked = found.track_id is not None
    return [
        {
            "class_id": box.class_id,
            "name": box.name,
            "confidence": round(box.confidence, 4),
            "box": [round(at, 1) for at in box.xyxy],
            **({"track_id": box.track_id} if is_tracked else {}),
        }
        for box in found
    ]


def _table(frame: Frame) -> str:
    if frame.predictions:
        ranked = [[one.name, f"{one.confidence:.4f}"] for one in frame.predictions]
        return format_table(["class", "confidence"], ranked)
    columns = ["class", "confidence", "x1", "y1", "x2", "y2", *["track"] * (frame.detections.track_id is not None)]
    rows = [[box.name, f"{box.confidence:.2f}", *map(round, box.xyxy), box.track_id or "-"] for box in frame.detections]
    return format_table(columns, (row[: len(columns)] for row in rows)) if rows else ""


def csv_rows(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    # Text is always quoted, so that a spreadsheet that splits at semicolons finds no formula inside a name either.
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet takes a cell that starts with an apostrophe for text."""
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in ("\t", "\r"))
    return f"'{cell}" if is_formula else cell
