"""The file beside a job's results that says which job they belong to: RESULTS.job.

It is JSON lines. The first holds the job's settings and folder. Each other one is `[source, *Stamp]`, and replaces any
before it for that source.
"""

import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from darkparse.detection.criteria import Criteria
from darkparse.errors import OutputError
from darkparse.files.paths import StrPath
from darkparse.files.reading import read_start
from darkparse.files.writing import atomic_path
from darkparse.jobs.protocol import JobModel
from darkparse.sources.listing import Input

FORMAT_VERSION = 1

_LARGEST_SUMMED_BYTES = 100_000_000
_START = b'{"darkparse_job": '


class Stamp(NamedTuple):
    """A source as it was when it was read. `end` follows the last frame of a video that was finished."""

    size: int = 0
    modified: int = 0
    checksum: int | None = None
    live: bool = False
    end: int | None = None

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


def settings_of(model: JobModel, criteria: Criteria | None, top: int, **options: object) -> dict[str, Any]:
    """All that decides the results, each under the words by which a message names it."""
    identity = _checksum(model.network.text), _file_checksum(model.files.weights or model.files.model)
    settings = {"model": identity, "class names": _checksum(model.names), "--size": model.network.size}
    settings |= {
        "--resize": model.resize,
        "--pixel-range": model.pixel_range,
        **{f"--{name}": value for name, value in options.items()},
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
    stamps: dict[str, Stamp] = field(default_factory=dict)

    @staticmethod
    def path_for(results: Path) -> Path:
        return results.with_name(f"{results.name}.job")

    @staticmethod
    def is_one(path: Path) -> bool:
        return read_start(path, len(_START)) == _START

    @classmethod
    def read(cls, path: Path) -> Self | None:
        if not (path.is_file() and cls.is_one(path)):
            return None
        with path.open("rb") as file:
            try:
                head = json.loads(file.readline())
                if head["darkparse_job"] > FORMAT_VERSION:
                    raise OutputError(f"{path} was written by a newer darkparse. Upgrade to resume its job.")
                folders = [os.path.join(path.parent, folder) for folder in head["folders"]]  # noqa: PTH118
                record = cls(head["model"], dict(head["settings"]), folders)
            except (ValueError, LookupError, TypeError, RecursionError):
                raise OutputError(f"{path}:1: this is damaged. Delete it to resume without its checks.") from None
            for line in file:
                with suppress(ValueError, TypeError, RecursionError):  # a job may be killed in the middle of one
                    source, *stamp = json.loads(line)
                    record.stamps[source] = Stamp(*stamp)
        return record

    def write(self, path: Path) -> None:
        """As a job of the current folder."""
        folders = [str(Path.cwd())]
        with suppress(ValueError):  # on another drive
            folders.append(os.path.relpath(folders[0], path.parent.resolve()))
        head = {"darkparse_job": FORMAT_VERSION, "model": self.model, "settings": self.settings, "folders": folders}
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            file.write(json.dumps(head).encode() + b"\n")
            file.writelines(stamp_line(*entry) for entry in self.stamps.items())

    def difference(self, earlier: "JobRecord") -> str | None:
        """How an earlier job differed from this one, in words."""
        name = next((name for name, value in self.settings.items() if earlier.settings.get(name) != value), None)
        if name == "model":
            return "other weights, or another cfg" if earlier.model == self.model else f"the model {earlier.model}"
        return name and ("other class names" if name == "class names" else f"another setting of {name}")


def stamp_line(source: str, stamp: Stamp) -> bytes:
    return json.dumps([source, *stamp]).encode() + b"\n"


@lru_cache(maxsize=1)  # each page of a TIFF asks
def _source_checksum(path: str, version: tuple[int, int]) -> int:
    return _file_checksum(path)


def _file_checksum(path: StrPath) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (quicker, over millions of names)
        for block in iter(partial(file.read, 1 << 16), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _checksum(values: object) -> int:
    return zlib.crc32(json.dumps(values).encode())
