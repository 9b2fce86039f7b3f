"""Writing results as they come, so that whatever stops a job, what it has written can be read."""

import errno
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from darkparse.errors import OutputError
from darkparse.files.writing import atomic_path
from darkparse.messages import printable
from darkparse.outputs.formats import Format
from darkparse.outputs.frame import Frame


def is_device(path: Path) -> bool:
    """A pipe, /dev/stdout or the like, which holds nothing that could be lost or resumed."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or (path.exists() and not (path.is_file() or path.is_dir()))


class ResultsFile:
    """A results file, open for appending. If it was made here and nothing is written, it is removed again."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_new, self._is_device = path, not os.path.lexists(path), is_device(path)

    def __enter__(self) -> Self:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.file = self.path.open("ab", buffering=0)
        except OSError as cause:
            raise OutputError(f"Cannot write {self.path}: {cause.strerror}.") from None
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()
        with suppress(OSError):
            if self._is_new and not self.path.stat().st_size:
                self.path.unlink()

    @property
    def size(self) -> int:
        return 0 if self._is_device else os.fstat(self.file.fileno()).st_size

    def keep(self) -> None:
        """Leave the file even if it stays empty."""
        self._is_new = False

    def reopen_if_rotated(self) -> bool:
        """Whether the file was renamed, deleted or emptied, as by logrotate. Writing goes on under its first name."""
        if self._is_device:
            return False
        with suppress(FileNotFoundError):
            status = self.path.stat()
            if os.path.samestat(status, os.fstat(self.file.fileno())) and status.st_size >= self.file.tell():
                return False
        self.file.close()
        self.__enter__()
        return True

    def cut(self, size: int) -> None:
        if size < self.size:
            self.file.seek(self.file.truncate(size))

    def end_line_at(self, size: int) -> None:
        """Drop what follows, and give the last line its end if it lacks one."""
        with self.path.open("rb") as file:
            file.seek(size - 1)
            is_ended = file.read(1) == b"\n"
        self.cut(size - (not is_ended))
        self.file.write(b"" if is_ended else b"\n")

    def replace_with(self, blocks: Iterable[bytes]) -> None:
        with atomic_path(self.path, durable=True) as temporary:
            with temporary.open("wb") as file:
                file.writelines(blocks)
            self.file.close()  # Windows replaces no open file
        self.__enter__()


class ResultsWriter:
    """To a file, or else to standard output. The file is emptied at the first frame."""

    def __init__(self, format_name: Format, results: ResultsFile | None = None) -> None:
        self._format, self._results = format_name, results
        self._is_begun = False
        self._last_size = 0
        self._unfinished_line = ""
        self._stdout: IO[bytes] | None = None
        if not results and not sys.stdout.isatty() and hasattr(sys.stdout, "buffer"):
            sys.stdout.flush()
            self._stdout = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)

    @property
    def _file(self) -> IO[bytes] | None:
        return self._results.file if self._results else self._stdout

    def begin(self) -> None:
        """The job has passed its checks."""

    def write(self, frame: Frame) -> None:
        self.follow_rotation(frame)
        self.write_text(self._format.text(frame))

    def follow_rotation(self, frame: Frame) -> None:
        """The log of a live source begins again, with its head, once it has been rotated."""
        try:
            if frame.live and not self._format.tail and self._results and self._results.reopen_if_rotated():
                self._is_begun, self._last_size = bool(self._results.size), 0
        except OSError as cause:
            raise self._explained(cause) from None

    def write_text(self, text: str) -> bytes:
        """Returns the bytes that this has added."""
        head = data = b""
        try:
            if not self._is_begun:
                if self._results:
                    self._results.cut(0)
                head = self._put(self._format.head)
                self._is_begun = True
            if text:
                data = self._put((self._format.separator if self._last_size else "") + text)
                self._last_size = len(data)
        except OSError as cause:
            raise self._explained(cause) from None
        return head + data

    def close(self) -> None:
        try:
            if self._is_begun:
                self._finish()
        except OSError as cause:
            raise self._explained(cause) from None

    def _finish(self) -> None:
        try:
            self._put(self._format.tail)
        except OSError:
            if self._take_back(self._last_size):  # the closing bracket matters more than the last frame
                self._put(self._format.tail)
            raise

    def _put(self, text: str) -> bytes:
        """Write all of the text, past any buffer, or none of it."""
        data, written = text.encode(errors="backslashreplace"), 0
        if not self._file:  # a terminal or notebook: whole lines only, which a progress bar can keep above itself
            *lines, self._unfinished_line = (self._unfinished_line + text).split("\n")
            sys.stdout.write("".join(printable(line) + "\n" for line in lines))
            return data
        try:
            while written < len(data):
                written += self._file.write(data[written:]) or 0
        except OSError:
            self._take_back(written)
            raise
        return data

    def _take_back(self, size: int) -> bool:
        with suppress(OSError):
            if size and self._file:
                self._file.seek(self._file.truncate(self._file.tell() - size))
                return True
        return False

    def _explained(self, cause: OSError) -> Exception:
        if cause.errno == errno.EPIPE or (cause.errno == errno.EINVAL and not self._results):  # Windows says EINVAL
            return BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        return OutputError(f"Cannot write {self._results.path if self._results else 'the results'}: {cause.strerror}.")
