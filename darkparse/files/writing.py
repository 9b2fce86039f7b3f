"""Writing files so that an earlier one stays until its successor is whole."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from darkparse.errors import OutputError, logger
from darkparse.files.locking import lock
from darkparse.files.paths import StrPath, user_path
from darkparse.files.record import Kind, seal


@contextmanager
def atomic_path(path: StrPath, kind: Kind | None = None, *, durable: bool = False) -> Iterator[Path]:
    """A temporary path with the same suffix, which becomes `path` only if the block ends without an error.

    With a `kind`, the file is sealed as ours. A `durable` one reaches the disk before it replaces the last.
    """
    with _target(path) as target:
        temporary = target.with_name(f".{uuid.uuid4().hex[:12]}.part{target.suffix}")
        try:
            if target.exists():
                _create_like(target, temporary).close()
            yield temporary
            if kind:
                seal(temporary, kind)
            replace_file(target, temporary, durable)
        finally:
            temporary.unlink(missing_ok=True)


def write_whole(path: StrPath, content: bytes | memoryview, kind: Kind | None = None, *, durable: bool = False) -> None:
    with atomic_path(path, kind, durable=durable) as temporary:
        temporary.write_bytes(content)


@contextmanager
def growing_path(path: StrPath, kind: Kind) -> Iterator[Path]:
    """Like `atomic_path`, for a file that is of use before it is whole, such as a video. Open it without replacing it.

    Where there is no earlier file to keep, it has its name from the start, and stays however the block ends.
    """
    with _target(path) as target:
        temporary = unfinished_path(target)
        if temporary.exists():  # left by a killed job, or in use by a running one
            with temporary.open("ab") as earlier:
                lock(earlier, path)
            if is_unfinished(target):
                seal(target, kind)  # so that it is still known as ours if this job fails too
            temporary.unlink()
        is_first, is_whole = not target.exists(), False
        file = _create_like(target, temporary)
        try:
            with file:
                lock(file, path)
                if is_first:
                    with suppress(OSError):  # a disk without hard links shows the file at the end
                        os.link(temporary, target)
                yield temporary
            is_whole = True
        finally:
            try:
                if temporary.stat().st_size and (is_whole or is_first):
                    _finish_growing(target, temporary, kind)
                elif is_first:
                    target.unlink(missing_ok=True)
                else:
                    logger.info("%s stays as it was, because its successor was not finished.", path)
            finally:
                temporary.unlink(missing_ok=True)


def is_unfinished(path: Path) -> bool:
    """Whether `growing_path` is writing this file, or was when its process was killed."""
    temporary = unfinished_path(path.resolve())
    return temporary.exists() and temporary.samefile(path)


@contextmanager
def _target(path: StrPath) -> Iterator[Path]:
    """The file that a path leads to, in a folder that exists. Failures in the block are explained."""
    target = Path(os.path.realpath(user_path(path)))
    try:
        if target.exists() and not target.is_file():
            raise OutputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        yield target
    except OSError as cause:
        raise OutputError(f"Cannot write {path}: {cause.strerror or cause}.") from None


def unfinished_path(target: Path) -> Path:
    """Where a file's successor grows."""
    return target.with_name(f".{target.stem}.part{target.suffix}")


def _finish_growing(target: Path, temporary: Path, kind: Kind) -> None:
    with suppress(OSError):  # on a full disk, the file is worth more than its seal
        seal(temporary, kind)
    if not is_unfinished(target):
        replace_file(target, temporary, durable=False)


def _create_like(target: Path, temporary: Path) -> IO[bytes]:
    """The successor of a private file is private from its first byte."""
    mode = stat.S_IMODE(target.stat().st_mode) | 0o600 if target.exists() else 0o666
    return open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def replace_file(target: Path, temporary: Path, durable: bool) -> None:
    """Put `temporary` in the place of `target`, with its mode."""
    if durable:
        with temporary.open("ab") as file:
            os.fsync(file.fileno())
    with suppress(OSError):  # there is no earlier file, or the disk keeps no modes
        shutil.copymode(target, temporary)
    temporary.replace(target)
    if durable:
        with suppress(OSError):  # Windows cannot open a folder
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
