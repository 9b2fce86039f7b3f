"""Writing what happens at lines and zones, as it happens."""

import codecs
import json
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from darkparse.files.reading import read_start
from darkparse.jobs.job_record import Entry, JobRecord, RecordFile
from darkparse.outputs.formats import Format, csv_rows, iso_8601
from darkparse.outputs.frame import Frame
from darkparse.outputs.results import ResultsFile, ResultsWriter
from darkparse.tracking.counting import Event

Events = Sequence[tuple[str, Event]]
"""Each with its source."""

_FIELDS = "kind", "place", "direction", "track_id", "name", "source", "frame", "time", "dwell", "occupancy", "timestamp"
_HEADS = {"jsonl": "", "csv": ",".join(_FIELDS) + "\n"}
# A last line that has only lost its line feed. The event of a live source ends in its timestamp.
_WHOLE_LINE = {"jsonl": rb':\d\d"}\s*$|\r', "csv": rb'[+-]\d\d:\d\d"\s*$|\r'}
_LONGEST_LINE = 1 << 20


def has_content(path: Path, format_name: str) -> bool:
    head = _HEADS[format_name].encode()
    return path.exists() and read_start(path, len(head) + 1) not in (b"", head)


def holds_events(path: Path, format_name: str) -> bool:
    opening = _HEADS[format_name].strip().encode() or b'{"kind": '
    start = read_start(path, len(opening) + len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    return opening.startswith(start[: len(opening)].rstrip(b"\0"))


class EventLog(ResultsWriter):
    """To a file with its `record`, to a device, or to standard output. It starts afresh unless it `appends`.

    The record of a live source has one entry, with the frame number and the track id that a restart goes on from.
    """

    def __init__(
        self, format_name: str, file: ResultsFile | None = None, record: JobRecord | None = None, appends: bool = False
    ) -> None:
        super().__init__(Format(lambda _: "", _HEADS[format_name]), file)
        self._form, self._record, self._appends = format_name, record, appends
        self._record_file: RecordFile | None = None
        self._entry = record.entries.pop() if record and record.entries else Entry()
        self._live: Frame | None = None  # the latest, which ties the source's clock to the wall's

    def begin(self) -> None:
        """Drop the half of a line that a kill or a power cut may have left."""
        if not (self._appends and (log := self._results) and log.size):
            return
        with log.path.open("rb") as file:
            file.seek(max(0, log.size - _LONGEST_LINE))
            last = file.read().rpartition(b"\n")[2]
        if re.search(_WHOLE_LINE[self._form], last):
            self._is_begun = True
            self.write_text("\n")
        else:
            log.cut(log.size - len(last))
            self._is_begun = bool(log.size)

    def add(self, events: Events, frame: Frame | None = None) -> None:
        """`frame` is the one that settled them, unless they come from earlier results or from the job's end."""
        if self._record and self._results and not self._record_file:
            self._results.keep()
            self._record_file = RecordFile(self._results.path)
            self._record_file.open(self._record)
        if frame and frame.live:
            self._live = frame
            self.follow_rotation(frame)
            if self._record_file:  # first, so that no id of a written event is ever given again
                ids = () if frame.detections.track_id is None else frame.detections.track_id.tolist()
                self._entry = self._entry._replace(source=frame.source, is_live=True).followed_by(b"", frame.index, ids)
                self._record_file.note(self._entry)
        self.write_text("".join(self._line(source, event) for source, event in events))

    def close(self) -> None:
        if self._record_file:
            self._record_file.close()

    def _line(self, source: str, event: Event) -> str:
        values: dict[str, Any] = {**event._asdict(), "source": source, "time": round(event.time, 3)}
        if event.dwell is not None:
            values["dwell"] = round(event.dwell, 3)
        if (live := self._live) and live.timestamp and live.source == source:
            values["timestamp"] = iso_8601(live.timestamp + timedelta(seconds=event.time - (live.time or 0)))
        if self._form == "csv":
            return csv_rows([map(values.get, _FIELDS)])
        fields = (name for name in _FIELDS if name == "direction" or values.get(name) is not None)
        return json.dumps({name: values[name] for name in fields}) + "\n"
