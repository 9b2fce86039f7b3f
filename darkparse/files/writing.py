"""Writing files so that an earlier one stays until the new one is whole, and no two jobs write the same."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from darkparse.errors import OutputError, logger
from darkparse.files.locking import lock
from darkparse.files.paths import StrPath, user_path
from darkparse.files.record import Kind, remember


@contextmanager
def atomic_path(path: StrPath, kind: Kind | None = None, *, durable: bool = False) -> Iterator[Path]:
    """A temporary file with the same suffix, which becomes `path` only if the block ends without an error.

    With a `kind`, the file is recorded as ours. A `durable` one reaches the disk before it replaces the last.
    """
    with _target(path) as target:
        temporary = target.with_name(f".{uuid.uuid4().hex[:12]}.part{target.suffix}")
        try:
            if target.exists():
                create_like(target, temporary)
            yield temporary
            if kind:
                remember(temporary, kind, target.name)
            replace_file(target, temporary, durable)
        finally:
            temporary.unlink(missing_ok=True)


def write_whole(path: StrPath, content: bytes | memoryview, kind: Kind | None = None, *, durable: bool = False) -> None:
    with atomic_path(path, kind, durable=durable) as temporary:
        temporary.write_bytes(content)


@contextmanager
def growing_path(path: StrPath, kind: Kind) -> Iterator[Path]:
    """Like `atomic_path`, for a file that is of use before it is whole, such as a video.

    Where there is no earlier file to keep, it is written under its own name, and stays however the block ends.
    """
    with _target(path) as target, locked(path):
        temporary = temporary_path(target)
        temporary.unlink(missing_ok=True)  # left by a killed job
        if not target.exists():
            try:
                yield target
            finally:
                if target.exists() and target.stat().st_size:
                    remember(target, kind, target.name)
                else:
                    target.unlink(missing_ok=True)
            return
        try:
            create_like(target, temporary)
            yield temporary
            if temporary.stat().st_size:
                remember(temporary, kind, target.name)
                replace_file(target, temporary, durable=False)
        finally:
            if temporary.exists():
                temporary.unlink()
                logger.info("%s stays as it was, because the new one was not finished.", path)


@contextmanager
def locked(path: StrPath) -> Iterator[None]:
    """Keep other jobs from writing a file. The lock lies beside it, so that other machines see it too."""
    target = Path(os.path.realpath(user_path(path)))
    lock_path = target.with_name(f".{target.name}.lock")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        file = lock_path.open("ab")
    except OSError:  # the folder is read-only
        file = None
    if not file:
        yield
        return
    with file:
        lock(file, path)
        if not os.fstat(file.fileno()).st_nlink:  # its holder has just ended and deleted it, so it bars nobody
            with locked(path):
                yield
            return
        try:
            yield
        finally:
            if os.name == "nt":  # which deletes no open file
                file.close()
            with suppress(OSError):
                lock_path.unlink()


def temporary_path(target: Path) -> Path:
    """Where the file that is to replace `target` grows, so that the next run finds it."""
    return target.with_name(f".{target.stem}.part{target.suffix}")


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


def create_like(target: Path, temporary: Path) -> None:
    """What replaces a private file is private from its first byte."""
    temporary.touch(stat.S_IMODE(target.stat().st_mode) | 0o600, exist_ok=False)
