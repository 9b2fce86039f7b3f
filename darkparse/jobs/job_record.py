"""The record of a job, RESULTS.job: its settings, and which bytes of the results belong to which source.

It is JSON lines: the settings, then an `Entry` for each image or video, in the order of the results. Where the results
are not as the record has them, as after an edit, a power cut or an earlier release, the entries are rebuilt from them.
"""

import csv
import errno
import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from darkparse.detection.criteria import Criteria
from darkparse.errors import OutputError, warn
from darkparse.files.paths import StrPath
from darkparse.files.reading import read_start
from darkparse.files.writing import atomic_path
from darkparse.jobs.protocol import JobModel
from darkparse.outputs.formats import CSV_COLUMNS, Format
from darkparse.outputs.frame import Frame
from darkparse.outputs.results import ResultsFile, ResultsWriter
from darkparse.sources.listing import Input

FORMAT_VERSION = 2
MAX_LINE_BYTES = 200_000_000

_LARGEST_SUMMED_BYTES = 100_000_000
_BLOCK_BYTES = 1 << 16
_RECORD_START = b'{"darkparse_job": '
_RESULT_START = b'{"source": '
_BOM = b"\xef\xbb\xbf"


class Stamp(NamedTuple):
    """A source file as it was when it was read."""

    size: int = 0
    modified: int = 0
    checksum: int | None = None

    @classmethod
    def of(cls, origin: Input, *, checksum: bool = True) -> Self:
        with suppress(OSError, ValueError):
            if origin.is_file:
                status = os.stat(origin.location)  # noqa: PTH116  (quicker, over millions of names)
                is_summed = checksum and 0 < status.st_size <= _LARGEST_SUMMED_BYTES
                version = status.st_size, status.st_mtime_ns
                return cls(*version, _source_checksum(origin.location, version) if is_summed else None)
        return cls()

    def fits(self, origin: Input) -> bool:
        """Whether the source is as it was. A copy has a new date, but the same content."""
        now = Stamp.of(origin, checksum=False)
        if now[:2] in (self[:2], (0, 0)):  # a file that is gone keeps its results
            return True
        return now.size == self.size and self.checksum is not None and Stamp.of(origin).checksum == self.checksum


class Entry(NamedTuple):
    """A source's results, from the last entry's `end` to this one's. A header or a blank line has no source."""

    source: str = ""
    end: int = 0
    checksum: int = 0  # of those bytes
    stamp: Stamp | None = None
    next_frame: int | None = None  # None for an image
    last_id: int = 0  # the highest track id
    is_live: bool = False
    is_finished: bool = False  # the video was read to its end, and its annotated copy is whole

    def followed_by(self, data: bytes, frame: int | None = None, track_ids: Sequence[int] = ()) -> "Entry":
        return self._replace(
            end=self.end + len(data),
            checksum=zlib.crc32(data, self.checksum),
            next_frame=None if frame is None else frame + 1,
            last_id=max([self.last_id, *track_ids]),
        )


class ResultLine(NamedTuple):
    """One whole line of results. `found` has its detections or predictions."""

    data: bytes
    source: str = ""
    frame: int | None = None
    found: Sequence[dict[str, Any]] = ()
    time: float | None = None
    size: tuple[int, int] | None = None


def settings_of(model: JobModel, criteria: Criteria | None, top: int, **options: object) -> dict[str, Any]:
    """All that decides the results, each under the words by which a message names it.

    A record that lacks a key has None there, so a setting that is new in a release is None at its default.
    """
    identity = _checksum(model.network.text), _file_checksum(model.files.weights or model.files.model)
    settings = {"model": identity, "class names": _checksum(model.names), "--size": model.network.size}
    settings |= {
        "--resize": model.resize,
        "--pixel-range": model.pixel_range,
        "--precision": None if model.precision == model.body.precision else model.precision,
        **{f"--{name.replace('_', '-')}": value for name, value in options.items()},
    }
    if criteria:
        settings |= {"--conf or --classes": _checksum(criteria.thresholds), "--iou": criteria.iou}
        settings |= {"--hier": criteria.hier, "--tile": criteria.tile, "--overlap": criteria.tile and criteria.overlap}
    else:
        settings["--top"] = top
    return dict(json.loads(json.dumps(settings)))


@dataclass
class JobRecord:
    """`folders` tell the folder that the job ran in: where it was, and where it is if moved with the results."""

    model: str
    settings: dict[str, Any]
    folders: list[str] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    version: int = FORMAT_VERSION

    @staticmethod
    def path_for(results: Path) -> Path:
        return results.with_name(f"{results.name}.job")

    @staticmethod
    def is_one(path: Path) -> bool:
        return path.is_file() and read_start(path, len(_RECORD_START)) == _RECORD_START

    @classmethod
    def read(cls, path: Path) -> Self | None:
        if not cls.is_one(path):
            return None
        with path.open("rb") as file:
            try:
                head = json.loads(file.readline())
                if (version := head["darkparse_job"]) > FORMAT_VERSION:
                    raise OutputError(f"{path} was written by a newer darkparse. Upgrade to resume its job.")
                folders = [os.path.join(path.parent, folder) for folder in head["folders"]]  # noqa: PTH118
                record = cls(head["model"], dict(head["settings"]), folders, version=version)
            except (ValueError, LookupError, TypeError, RecursionError):
                raise OutputError(f"{path}:1: this is damaged. Delete it to resume without it.") from None
            for line in file:
                with suppress(ValueError, TypeError, RecursionError):  # a job may be killed in the middle of one
                    record.entries.append(_entry_of(json.loads(line), version))
        return record

    def write(self, path: Path) -> None:
        """As a job of the current folder."""
        folders = [str(Path.cwd())]
        with suppress(ValueError):  # on another drive
            folders.append(os.path.relpath(folders[0], path.parent.resolve()))
        head = {"darkparse_job": FORMAT_VERSION, "model": self.model, "settings": self.settings, "folders": folders}
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            file.write(json.dumps(head).encode() + b"\n")
            file.writelines(json.dumps(entry).encode() + b"\n" for entry in self.entries)

    def difference(self, earlier: "JobRecord") -> str | None:
        """How an earlier job differed from this one, in words."""
        before = {"--line": self.settings.get("--line")} | earlier.settings  # 0.2.0 had lines, and did not record them
        name = next((name for name, value in self.settings.items() if before.get(name) != value), None)
        if name == "model":
            return "other weights, or another cfg" if earlier.model == self.model else f"the model {earlier.model}"
        return name and ("other class names" if name == "class names" else f"another setting of {name}")


class RecordFile:
    """The record beside a file that is being written. The last entry is rewritten in place as its source goes on."""

    def __init__(self, results: Path) -> None:
        self._path, self._entry_size = JobRecord.path_for(results), 0
        self._file: IO[bytes] | None = None

    def open(self, record: JobRecord) -> None:
        self.close()
        self._entry_size = 0
        if not os.access(self._path.parent, os.W_OK):
            warn(f"{self._path} cannot be written, so --resume will have less to check the job by.")
            return
        record.write(self._path)
        self._file = self._path.open("r+b", buffering=0)

    def begin_entry(self) -> None:
        self._entry_size = 0

    def note(self, entry: Entry) -> None:
        line = json.dumps(entry).encode().ljust(self._entry_size - 1) + b"\n"
        try:
            if self._file:
                self._file.seek(-self._entry_size, os.SEEK_END)
                if self._file.write(line) != len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                self._entry_size = len(line)
        except OSError as cause:
            raise OutputError(f"Cannot write {self._path}: {cause.strerror}.") from None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


class Journal(ResultsWriter):
    """Writes results with their record, after the entries that the record has already."""

    def __init__(
        self,
        format_name: Format,
        results: ResultsFile,
        record: JobRecord,
        redone: Set[str] = frozenset(),
        last_ids: Mapping[str, int] | None = None,
    ) -> None:
        """The results of the `redone` sources are removed. Nothing is changed before `begin`."""
        super().__init__(format_name, results)
        self._log, self._record, self._redone = results, record, redone
        self._record_file, self._last_ids = RecordFile(results.path), dict(last_ids or {})
        self._origin: Input | None = None
        self._entry = Entry()

    def begin(self) -> None:
        """A job that starts afresh waits for its first result, so that it leaves nothing if it has none."""
        if not self._record.entries:
            return
        self._log.end_line_at(self._record.entries[-1].end)
        if self._redone:
            self._remove_redone()
        self._is_begun = bool(self._record.entries)
        self._open_record()

    def write(self, frame: Frame) -> None:
        self.follow_rotation(frame)
        if not self._is_begun:
            header = self.write_text("")
            self._record.entries = [Entry().followed_by(header)] if header else []
            self._open_record()
        if frame.origin is not self._origin:
            self._origin, stamp, last_id = frame.origin, Stamp.of(frame.origin), self._last_ids.get(frame.source, 0)
            self._entry = Entry(frame.source, self._entry.end, stamp=stamp, last_id=last_id, is_live=frame.live)
            self._record_file.begin_entry()
        track_ids = () if frame.detections.track_id is None else frame.detections.track_id.tolist()
        self._note(self._entry.followed_by(self.write_text(self._format.text(frame)), frame.index, track_ids))
        if frame.live:  # the ids go on after a rotation
            self._last_ids[frame.source] = self._entry.last_id

    def finish_video(self) -> None:
        self._note(self._entry._replace(is_finished=True))

    def close(self) -> None:
        self._record_file.close()

    def _remove_redone(self) -> None:
        kept, spans, start, removed = [], [], 0, 0
        for entry in self._record.entries:
            if entry.source in self._redone:
                removed += entry.end - start
            else:
                kept.append(entry._replace(end=entry.end - removed))
                spans.append((start, entry.end))
            start = entry.end
        self._record.entries, size = kept, start - removed
        if not spans or spans[-1][1] == size:  # they are the last, as after a stop in the middle of a video
            self._log.cut(size)
        else:
            self._log.replace_with(_blocks_of(self._log.path, spans))

    def _open_record(self) -> None:
        self._origin, self._entry = None, self._record.entries[-1] if self._record.entries else Entry()
        self._record_file.open(self._record)

    def _note(self, entry: Entry) -> None:
        self._entry = entry
        self._record_file.note(entry)


def verified(entries: Sequence[Entry], results: Path) -> list[Entry]:
    """The first entries, as far as the results are what they say."""
    start = 0
    with results.open("rb") as file:
        for count, entry in enumerate(entries):
            checksum = 0
            for block in _blocks(file, entry.end - start):
                checksum = zlib.crc32(block, checksum)
            if not entry.end or (file.tell(), checksum) != (entry.end, entry.checksum):
                return list(entries[:count])
            start = entry.end
    return list(entries)


def rebuilt(known: Sequence[Entry], recorded: Sequence[Entry], results: Path, format_name: str) -> list[Entry]:
    """The `known` entries, and those of the lines after them. The `recorded` ones supply the sources' stamps."""
    entries = list(known) or [Entry()]
    notes = {entry.source: entry for entry in recorded[max(0, len(known) - 1) :]}
    for line in result_lines(results, format_name, entries[-1].end):
        last, noted = entries[-1], notes.get(line.source, Entry())
        if not (line.source == last.source and line.frame is not None and line.frame + 1 >= (last.next_frame or 0)):
            entries.append(Entry(line.source, last.end, stamp=noted.stamp, is_live=noted.is_live))
        entry = entries[-1].followed_by(line.data, line.frame, [one.get("track_id") or 0 for one in line.found])
        entries[-1] = entry._replace(is_finished=noted.is_finished and noted.next_frame == entry.next_frame)
    return [entry for entry in entries if entry.end]


def result_lines(path: Path, format_name: str, start: int = 0) -> Iterator[ResultLine]:
    """The lines of a `jsonl` or `csv` file from a byte on, but for a last one that was cut short."""
    with path.open("rb") as file:
        file.seek(start)
        for line in iter(partial(file.readline, MAX_LINE_BYTES), b""):
            is_header, is_open = format_name == "csv" and not start, not line.endswith(b"\n")
            opening = CSV_COLUMNS.encode() if is_header else b'"' if format_name == "csv" else _RESULT_START
            text = line.removeprefix(_BOM).strip().rstrip(b"\0")  # after a power cut, a file can end in zeros
            try:
                if is_open and (format_name == "csv" or not text):  # half a row may look like a whole one
                    raise ValueError
                whole = line.rstrip(b"\0") + b"\n" if is_open else line
                if not text or (is_header and text.startswith(opening)):
                    yield ResultLine(line)
                else:
                    yield (_from_csv if format_name == "csv" else _from_jsonl)(whole, text.decode())
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, csv.Error):
                if not (is_open and opening.startswith(text[: len(opening)]) and b"\r" not in text):
                    number = 1 + sum(block.count(b"\n") for block in _blocks_of(path, [(0, start)]))
                    raise OutputError(
                        f"{path}:{number}: this is not a line of darkparse's {format_name} results, so the job "
                        "cannot go on from it. "
                        "Give the file that --results wrote, or start afresh with --overwrite alone."
                    ) from None
            start += len(line)


def _from_jsonl(line: bytes, text: str) -> ResultLine:
    result = json.loads(text)
    frame = None if result["frame"] is None else int(result["frame"])
    found = result["detections" if "detections" in result else "predictions"]
    numbers = (number for one in found for number in (one["class_id"], one["confidence"], *one.get("box", ())))
    if not (isinstance(result["source"], str) and all(isinstance(number, int | float) for number in numbers)):
        raise TypeError
    time = None if result["time"] is None else float(result["time"])
    return ResultLine(line, result["source"], frame, found, time, (int(result["width"]), int(result["height"])))


def _from_csv(line: bytes, text: str) -> ResultLine:
    source, frame, time, width, height, class_id, name, score, x1, y1, x2, y2, *more = next(csv.reader([text]))
    box = {"class_id": int(class_id), "name": name.removeprefix("'"), "confidence": float(score)}
    box["box"] = [float(at) for at in (x1, y1, x2, y2)]
    if more and ":" not in more[0]:  # which would be the timestamp
        box["track_id"] = int(more[0]) if more[0] else None
    size = int(width), int(height)
    return ResultLine(line, source, int(frame) if frame else None, [box], float(time) if time else None, size)


def _entry_of(fields: list[Any], version: int) -> Entry:
    if version == 1:  # it has no offsets, so its entries are always rebuilt
        source, *stamp, is_live, end = fields
        return Entry(source, stamp=Stamp(*stamp), next_frame=end, is_live=is_live, is_finished=end is not None)
    source, end, checksum, stamp, *rest = fields
    return Entry(source, int(end), checksum, Stamp(*stamp) if stamp else None, *rest)


def _blocks(file: IO[bytes], length: int) -> Iterator[bytes]:
    while length > 0 and (block := file.read(min(length, _BLOCK_BYTES))):
        length -= len(block)
        yield block


def _blocks_of(path: Path, spans: Sequence[tuple[int, int]]) -> Iterator[bytes]:
    with path.open("rb") as file:
        for start, end in spans:
            file.seek(start)
            yield from _blocks(file, end - start)


@lru_cache(maxsize=1)  # each page of a TIFF asks
def _source_checksum(path: str, version: tuple[int, int]) -> int:
    return _file_checksum(path)


def _file_checksum(path: StrPath) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (quicker, over millions of names)
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _checksum(values: object) -> int:
    return zlib.crc32(json.dumps(values).encode())
