"""Reading back the results of a job that is to go on."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from darkparse.errors import OutputError
from darkparse.outputs.formats import CSV_COLUMNS
from darkparse.sources.addresses import is_address, without_secrets

MAX_LINE_BYTES = 200_000_000

_LINE_START = b'{"source": '
_BOM = b"\xef\xbb\xbf"


class ResultLine(NamedTuple):
    """One whole line. A heading or a blank one has no source."""

    line: bytes
    source: str | None = None
    frame: int | None = None
    boxes: Sequence[dict[str, Any]] = ()
    predictions: Sequence[dict[str, Any]] = ()


@dataclass
class EarlierResults:
    """What a file holds, by source as it is spelled there. `size` is that of its whole lines."""

    size: int = 0
    images: Counter[str] = field(default_factory=Counter)
    next_frames: dict[str, int] = field(default_factory=dict)
    last_ids: dict[str, int] = field(default_factory=dict)
    lowest_scores: dict[tuple[int, str], float] = field(default_factory=dict)  # by class number and name
    kinds: set[str] = field(default_factory=set)  # of "boxes", "tracks" and "predictions"

    @classmethod
    def read(cls, path: Path, form: str) -> "EarlierResults":
        earlier = cls()
        for number, entry in enumerate(entries(path, form), 1):
            try:
                earlier._add(entry)
            except (LookupError, TypeError):
                raise _foreign(path, number, form) from None
        return earlier

    @property
    def sources(self) -> list[str]:
        return [*self.images, *self.next_frames]

    def _add(self, entry: ResultLine) -> None:
        self.size += len(entry.line)
        if entry.source is None:
            return
        if entry.frame is None:
            self.images[entry.source] += 1
        else:
            self.next_frames[entry.source] = max(self.next_frames.get(entry.source, 0), entry.frame + 1)
        for one in entry.boxes or entry.predictions:
            self.kinds.add("tracks" if "track_id" in one else "boxes" if entry.boxes else "predictions")
            key = one["class_id"], one["name"]
            self.lowest_scores[key] = min(self.lowest_scores.get(key, 1), one["confidence"])
            if track := one.get("track_id"):
                self.last_ids[entry.source] = max(self.last_ids.get(entry.source, 0), track)


def entries(path: Path, form: str) -> Iterator[ResultLine]:
    """The lines of a `jsonl` or `csv` file, but for a last one that was cut short."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            start = _LINE_START if form == "jsonl" else b'"' if number > 1 else CSV_COLUMNS.encode()
            is_open = not line.endswith(b"\n")
            text = line.removeprefix(_BOM).strip().rstrip(b"\0")  # after a power cut, a file can end in zeros
            try:
                if is_open and form == "csv":  # half a row may look like a whole one
                    raise ValueError
                whole = line.rstrip(b"\0") + b"\n" if is_open else line
                if not text or (form == "csv" and number == 1 and text.startswith(start)):
                    yield ResultLine(b"" if is_open else line)
                else:
                    yield (_from_jsonl if form == "jsonl" else _from_csv)(whole, text.decode())
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, csv.Error):
                if not (is_open and start.startswith(text[: len(start)]) and b"\r" not in text):
                    raise _foreign(path, number, form) from None


def _from_jsonl(line: bytes, text: str) -> ResultLine:
    record = json.loads(text)
    frame = None if record["frame"] is None else int(record["frame"])
    # Earlier releases masked less of an address.
    source = without_secrets(record["source"]) if is_address(record["source"]) else record["source"]
    return ResultLine(line, source, frame, record.get("detections", ()), record.get("predictions", ()))


def _from_csv(line: bytes, text: str) -> ResultLine:
    source, frame, _, _, _, class_id, name, score, x1, y1, x2, y2, *track = next(csv.reader([text]))
    box = {"class_id": int(class_id), "name": name.removeprefix("'"), "confidence": float(score)}
    box["box"] = [float(at) for at in (x1, y1, x2, y2)]
    if track:
        box["track_id"] = int(track[0]) if track[0] else None
    return ResultLine(line, source, int(frame) if frame else None, [box])


def _foreign(path: Path, number: int, form: str) -> OutputError:
    return OutputError(
        f"{path}:{number}: this is not a line of darkparse's {form} results, so the job cannot go on from it. "
        "Give the file that --results wrote, or start afresh with --overwrite alone."
    )
