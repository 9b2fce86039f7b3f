"""Reading users' files with a clear error for each way that fails, and writing files atomically."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from darkparse.errors import DarkparseError, OutputError

StrPath = str | os.PathLike[str]

_IMPOSTORS = {
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)": (
        "a web page. Download it again from its raw link (on GitHub, the Raw button)"
    ),
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": "a PyTorch checkpoint, which darkparse does not read",
    rb"PK\x03\x04": "a ZIP archive. Unpack it first",
    rb"\x1f\x8b\x08": "a gzip archive. Unpack it first",
    rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|.{257}ustar": "an archive. Unpack it first",
    rb"\x89HDF": "a Keras or other HDF5 file, which darkparse does not read",
    rb"\{\\rtf": "a rich-text document. Save it as plain text",
}


def impostor(start: bytes) -> str | None:
    """What a file that starts with these bytes really is, and what to do, if it is a well-known wrong download."""
    if pointer := re.match(rb"version https://git-lfs.*?\bsize (\d{1,18})", start, re.DOTALL):
        return f"a Git LFS pointer to a file of {int(pointer[1]):,} bytes. Fetch that with `git lfs pull`"
    return next((kind for pattern, kind in _IMPOSTORS.items() if re.match(pattern, start, re.DOTALL)), None)


def read_start(path: StrPath, count: int, error: type[DarkparseError] = DarkparseError) -> bytes:
    """The first `count` bytes of a file."""
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            return file.read(min(count, size or count))  # reading sets aside all that it is asked for
    except OSError as cause:
        raise error(f"{path}: {cause.strerror}. Check the path.") from None


def read_text(path: StrPath, limit: int, error: type[DarkparseError] = DarkparseError, errors: str = "strict") -> str:
    """A Unicode text file of at most `limit` bytes, without its byte-order mark and with every line ending in LF."""
    data = read_start(path, limit + 1, error)
    if kind := impostor(data[:512]):
        raise error(f"{path}:1: this is {kind}.")
    if len(data) > limit:
        raise error(f"{path} is over the limit of {limit:,} bytes for such a file. Check that it is the right one.")
    try:
        return re.sub(r"\r{1,2}\n|\r", "\n", data.decode(json.detect_encoding(data), errors))
    except UnicodeDecodeError as cause:
        line = data.count(b"\n", 0, cause.start) + 1
        raise error(f"{path}:{line}: this is not UTF-8 text. If it is the right file, save it as UTF-8.") from None


def is_binary(path: StrPath, error: type[DarkparseError] = DarkparseError) -> bool:
    """Whether a file holds numbers rather than text. This tells weights from a cfg whatever they are called."""
    start = read_start(path, 4096, error)
    return "\0" in start.decode(json.detect_encoding(start), "replace")


def find_mentioned(mention: str, mentioned_in: Path) -> Path | None:
    """The file that a cfg or .data file names. Darknet looks from its working folder, which has rarely survived."""
    path, folder = Path(mention.replace("\\", "/")), mentioned_in.absolute().parent
    places = (folder / path, path, folder.parent / path, folder / path.name)
    return next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113  (never raises)


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listed(items: Sequence[object], most: int) -> str:
    """The first few items, for a message."""
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else "")


def refuse_overwriting(output: StrPath, inputs: Iterable[StrPath]) -> None:
    """Stop if `output` is one of `inputs` under any name."""
    if Path(output).exists() and any(Path(path).exists() and Path(path).samefile(output) for path in inputs):
        raise OutputError(f"{output} is also an input and would be overwritten. Choose another output path.")


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """A temporary path with the same suffix, which becomes `path` only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OutputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}.part{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as cause:
        raise OutputError(f"Cannot write {path}: {cause.strerror or cause}.") from None


def cache_folder() -> Path:
    """Where downloads and other things that can be made again are kept. It may not exist yet."""
    import platformdirs

    return Path(os.environ.get("DARKPARSE_CACHE") or platformdirs.user_cache_path("darkparse"))
