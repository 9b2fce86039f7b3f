"""The record of the files that darkparse wrote, which tells them from users' files and from ones that were edited.

An entry identifies a file by its name, size, date and checksum. It has no path, so that a folder can be moved.
Entries are appended to one of many small shards in the cache, which jobs can do at the same time without a lock. An
entry that is lost only makes its file the user's.
"""

import os
import struct
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from darkparse.files.paths import StrPath, cache_folder

Kind = Literal[
    "image", "crop", "frame", "video", "recording", "plot", "report", "cfg", "model", "label file", "results file"
]

HEADER_BYTES = 1024
"""A video that is still being written is identified by this much of its start, which changes when it is closed."""

_SUMMED_BYTES = 1 << 22  # a video may be hours long
_SHARDS = 1024
_SHARD_BYTES = 4096 * 16  # a full shard drops its older half, so the record keeps at least 2 million entries in 64 MB

_unsaved: dict[int, bytes] = {}  # entries that the cache would not take last as long as this process


def remember(path: Path, kind: Kind, name: str) -> None:
    """Record a finished file under the `name` that it is about to get."""
    _append(_key(name, path.stat()), _checksum(_start_of(path, _SUMMED_BYTES), kind))


def remember_unfinished(path: Path, kind: Kind) -> None:
    """Record a video by its header, as neither `kill -9` nor a full disk leaves a chance to do so at the end."""
    _append(_key(path.name), _checksum(_start_of(path, HEADER_BYTES), kind))


def is_ours(path: StrPath, *kinds: Kind) -> bool:
    """Whether darkparse wrote this file as one of these kinds, and it has not been changed since."""
    try:
        name = os.path.basename(os.path.realpath(path) if os.path.islink(path) else path)  # noqa: PTH114, PTH119
        lookups = {_key(name, os.stat(path)): _SUMMED_BYTES}  # noqa: PTH116  (quicker, over millions of names)
        if "video" in kinds or "recording" in kinds:
            lookups[_key(name)] = HEADER_BYTES
        for key, length in lookups.items():
            if key in (entries := _entries(key)) and os.path.isfile(path):  # noqa: PTH113  (opening a pipe would wait)
                start = _start_of(path, length)
                if any(key + _checksum(start, kind) in entries for kind in kinds):
                    return True
    except (OSError, ValueError):
        pass
    return False


def _key(name: str, status: os.stat_result | None = None) -> bytes:
    size, modified = (status.st_size, status.st_mtime_ns) if status else (0, 0)
    return struct.pack("<IQ", zlib.crc32(os.fsencode(f"{name}/{size}")), modified % 2**64)


def _checksum(content: bytes, kind: Kind) -> bytes:
    return struct.pack("<I", zlib.crc32(content, zlib.crc32(kind.encode())))


def _start_of(path: StrPath, length: int) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(min(length, os.fstat(file.fileno()).st_size))


def _shard_of(key: bytes) -> tuple[int, str]:
    number = zlib.crc32(key) % _SHARDS
    return number, f"{_folder(os.environ.get('DARKPARSE_CACHE'))}/{number:03x}"


@cache
def _folder(setting: str | None) -> str:
    """Worked out once for each setting of the cache, as it takes longer than a lookup."""
    return str(cache_folder() / "written")


def _entries(key: bytes) -> bytes:
    number, shard = _shard_of(key)
    saved = b""
    with suppress(OSError):
        saved = _start_of(shard, 2 * _SHARD_BYTES)
    return saved + _unsaved.get(number, b"")


def _append(key: bytes, checksum: bytes) -> None:
    number, shard = _shard_of(key)
    try:
        if not os.access(shard, os.F_OK):
            Path(shard).parent.mkdir(parents=True, exist_ok=True)
        with open(shard, "a+b", buffering=0) as file:  # noqa: PTH123
            file.write(key + checksum)
            if file.tell() >= _SHARD_BYTES:
                file.seek(-_SHARD_BYTES // 2, os.SEEK_END)
                newer = file.read()
                file.truncate(0)
                file.write(newer)
    except OSError:
        _unsaved[number] = _unsaved.get(number, b"")[-_SHARD_BYTES // 2 :] + key + checksum
