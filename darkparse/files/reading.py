"""Reading users' files, with a clear error for each way that fails, such as a web page downloaded in a file's place."""

import json
import os
import re
from pathlib import Path

from darkparse.errors import DarkparseError
from darkparse.files.paths import StrPath, user_path

_WRONG_DOWNLOADS = {
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)": (
        "a web page. Download it again from its raw link (on GitHub, the Raw button)"
    ),
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": "a PyTorch checkpoint, which darkparse does not read",
    rb"PK\x03\x04": "a ZIP archive. Unpack it first",
    rb"\x1f\x8b\x08": "a gzip archive. Unpack it first",
    rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|.{257}ustar(\x0000|  \0)": "an archive. Unpack it first",
    rb"\x89HDF": "a Keras or other HDF5 file, which darkparse does not read",
    rb"\{\\rtf": "a rich-text document. Save it as plain text",
}


def read_start(path: StrPath, count: int, error: type[DarkparseError] = DarkparseError) -> bytes:
    """The first `count` bytes of a file."""
    try:
        with user_path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            return file.read(min(count, size or count))  # reading sets aside all that it is asked for
    except OSError as cause:
        raise error(f"{path}: {cause.strerror}. Check the path.") from None


def read_text(path: StrPath, limit: int, error: type[DarkparseError] = DarkparseError, errors: str = "strict") -> str:
    """A Unicode text file of at most `limit` bytes, without its byte-order mark and with every line ending in LF."""
    data = read_start(path, limit + 1, error)
    if kind := wrong_download(data[:512]):
        raise error(f"{path}:1: this is {kind}.")
    if len(data) > limit:
        raise error(f"{path} is over the limit of {limit:,} bytes for such a file. Check that it is the right one.")
    try:
        return re.sub(r"\r{1,2}\n|\r", "\n", data.decode(json.detect_encoding(data), errors))
    except UnicodeDecodeError as cause:
        line = data.count(b"\n", 0, cause.start) + 1
        raise error(f"{path}:{line}: this is not UTF-8 text. If it is the right file, save it as UTF-8.") from None


def sha256_of(path: Path) -> str:
    import hashlib  # which loads OpenSSL

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_binary(path: StrPath, error: type[DarkparseError] = DarkparseError) -> bool:
    """Whether a file holds numbers rather than text. This tells weights from a cfg whatever they are called."""
    start = read_start(path, 4096, error)
    return "\0" in start.decode(json.detect_encoding(start), "replace")


def wrong_download(start: bytes) -> str | None:
    """What a file that starts with these bytes really is, and what to do, if it is a well-known wrong download."""
    if pointer := re.match(rb"version https://git-lfs.*?\bsize (\d{1,18})", start, re.DOTALL):
        return f"a Git LFS pointer to a file of {int(pointer[1]):,} bytes. Fetch that with `git lfs pull`"
    return next((kind for pattern, kind in _WRONG_DOWNLOADS.items() if re.match(pattern, start, re.DOTALL)), None)
