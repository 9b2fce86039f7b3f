"""Fetching one file over HTTP."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from darkparse.errors import OutputError, SourceError

TIMEOUT_SECONDS = 20

# By the name of requests' exception. Its own messages are not shown, because they quote the address and its secrets.
_CAUSES = {
    "ChunkedEncodingError": "was cut short",
    "ReadTimeout": "did not answer in time",
    "SSLError": "has no valid certificate",
}


def download(address: str, target: Path, limit: int, advance: Callable[[int], None] = lambda _: None) -> None:
    """A failure is a SourceError whose text completes a sentence that starts with the address."""
    from importlib.metadata import version

    import pooch

    agent = {"User-Agent": f"darkparse/{version('darkparse')}"}  # some hosts turn Python's default one away
    fetch = pooch.HTTPDownloader(chunk_size=1 << 16, headers=agent, timeout=TIMEOUT_SECONDS)
    with target.open("wb") as file:
        try:
            fetch(address, _Meter(file, limit, advance), None)
        except (OSError, ValueError) as cause:
            status = getattr(getattr(cause, "response", None), "status_code", None)
            reason = f"answered with status {status}" if status else _CAUSES.get(type(cause).__name__)
            raise SourceError(reason or "cannot be reached") from None


class _Meter:
    """A file that reports what it takes, and takes no more than `limit` bytes."""

    def __init__(self, file: BinaryIO, limit: int, advance: Callable[[int], None]) -> None:
        self._file, self._limit, self._advance = file, limit, advance

    def write(self, chunk: bytes) -> None:
        if self._file.tell() + len(chunk) > self._limit:
            raise SourceError(f"sent more than {self._limit:,} bytes")
        try:
            self._file.write(chunk)
        except OSError as cause:  # which must not pass for a fault of the address
            raise OutputError(f"Cannot write to {Path(self._file.name).parent}: {cause.strerror}.") from None
        self._advance(len(chunk))

    def flush(self) -> None:
        """Closing the file is soon enough."""
