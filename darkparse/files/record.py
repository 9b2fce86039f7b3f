"""Telling darkparse's own outputs from other files.

A seal is a comment at the end of a file, `darkparse KIND CHECKSUM`, in whatever form the format passes over. It travels
with a copy. Editing the file breaks it, so that what a user has worked on is theirs.
"""

import os
import re
import struct
import zlib
from pathlib import Path
from typing import IO, Literal

from darkparse.files.paths import StrPath

Kind = Literal["image", "crop", "frame", "video", "plot", "report", "cfg"]

_PIECE_BYTES = 1 << 16
_LONGEST_SEAL = 80
_JPEG_END = b"\xff\xd9"
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def seal(path: Path, kind: Kind) -> None:
    """Mark a finished file as ours."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - len(_PNG_END)))
        before, after, replaced = _comment_form(file.read(), path.suffix.lower(), len(f"darkparse {kind} 12345678"))
        file.seek(size - replaced)
        file.write(before)
        text = f"darkparse {kind} {_checksum(file, size - replaced + len(before), kind):08x}".encode()
        if after == _PNG_END:
            text += struct.pack(">I", zlib.crc32(before[4:] + text))
        file.write(text + after)


def is_ours(path: StrPath, *kinds: Kind) -> bool:
    """Whether a file is our own output of one of these kinds, as we left it."""
    try:
        if not os.path.isfile(path):  # noqa: PTH113  (opening a pipe would wait)
            return False
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (quicker, over millions of names)
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_SEAL))
            found = re.search(rb"darkparse ([a-z]+) ([0-9a-f]{8})(?:\s*|\s*-->\s*|\xff\xd9|.{16})\Z", file.read(), re.S)
            if not found or found[1].decode() not in kinds:
                return False
            return int(found[2], 16) == _checksum(file, start + found.start(), found[1].decode())
    except (OSError, ValueError):
        return False


def _comment_form(end: bytes, suffix: str, length: int) -> tuple[bytes, bytes, int]:
    """What goes before and after a comment of this length, and how many of the file's last bytes that replaces."""
    if suffix in (".jpg", ".jpeg", ".jpe", ".jfif") and end.endswith(_JPEG_END):
        return struct.pack(">2sH", b"\xff\xfe", length + 2), _JPEG_END, len(_JPEG_END)
    if end == _PNG_END:
        return struct.pack(">I12s", length + 8, b"tEXtComment\0"), _PNG_END, len(_PNG_END)
    if suffix in (".mp4", ".m4v", ".mov"):
        return struct.pack(">I4s", length + 8, b"free"), b"", 0
    if suffix == ".mkv":
        return bytes([0xEC, 0x80 | length]), b"", 0  # EBML's Void element
    if suffix == ".avi":
        return struct.pack("<4sI", b"JUNK", length), b"\n" * (length % 2), 0
    if suffix in (".html", ".svg", ".xml"):
        return b"<!-- ", b" -->\n", 0
    line_end = b"" if end.endswith(b"\n") else b"\n"
    return line_end + (b"% " if suffix in (".pdf", ".ps", ".eps") else b"# "), b"\n", 0


def _checksum(file: IO[bytes], length: int, kind: str) -> int:
    """Of a file's first `length` bytes, or of a video's two ends, as it may be hours long. The file is left there."""
    checksum = zlib.crc32(str(length).encode())
    for start in (0, max(0, length - _PIECE_BYTES)) if kind == "video" else range(0, length, _PIECE_BYTES):
        file.seek(start)
        checksum = zlib.crc32(file.read(min(length - start, _PIECE_BYTES)), checksum)
    return checksum
