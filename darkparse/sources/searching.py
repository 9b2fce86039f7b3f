"""The images and videos in a folder, or that match a pattern."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from darkparse.errors import logger, warn
from darkparse.files.record import is_ours
from darkparse.messages import counted, listed
from darkparse.sources.suffixes import MEDIA_SUFFIXES, UNREAD_SUFFIXES, VIDEO_SUFFIXES, suffix_of

_SYSTEM_FOLDERS = ("lost+found", "System Volume Information")
_NOTICED_SUFFIXES = MEDIA_SUFFIXES | UNREAD_SUFFIXES


def files_in(folder: str, *, everything: bool = False) -> list[str]:
    """At any depth, in natural order. darkparse's own outputs are left out, unless it is to be `everything`."""
    return _sifted(_walk(folder), folder, everything)


def files_matching(pattern: str) -> list[str]:
    matches = sorted(glob.glob(pattern, recursive=True), key=natural_order)  # noqa: PTH207  (may be absolute)
    paths = (path for match in matches for path in (_walk(match) if os.path.isdir(match) else [match]))  # noqa: PTH112
    return _sifted((path for path in dict.fromkeys(paths) if suffix_of(path) in _NOTICED_SUFFIXES), pattern)


def pattern_root(pattern: str) -> Path:
    """The folder that a pattern searches."""
    return Path(*takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts))


def natural_order(path: str) -> tuple[list[list[str | int]], str]:
    """A sort key that puts img2 before img10, whatever the letter case."""
    pieces = (re.split(r"([0-9]+)", part) for part in path.casefold().split(os.sep))  # noqa: PTH206
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(part)] for part in pieces], path


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Links are followed, but not in circles. Hidden entries, such as macOS's `._a.jpg`, are not images."""
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        with os.scandir(folder) as entries:
            found = {entry.name: _is_folder(entry) for entry in entries}
    except OSError:
        if os.path.basename(folder) not in _SYSTEM_FOLDERS:  # noqa: PTH119
            yield folder  # reading it fails in its turn, and is reported like any unreadable file
        return
    for name in sorted((name for name in found if not name.startswith(".")), key=natural_order):
        path = os.path.join(folder, name)  # noqa: PTH118
        if found[name]:
            yield from _walk(path, (*above, real))
        elif suffix_of(name) in _NOTICED_SUFFIXES:
            yield path


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112  (a link may loop)


def _is_output(path: str) -> bool:
    if suffix_of(path) in VIDEO_SUFFIXES:
        return is_ours(path, "video", "recording")
    return path.endswith(".detections.jpg") or is_ours(path, "image", "crop", "plot")


def _sifted(paths: Iterable[str], source: str, everything: bool = False) -> list[str]:
    """Without the kinds that cannot be read, nor our own outputs, unless there is nothing else. Both are counted."""
    wanted: list[str] = []
    unread: list[str] = []
    ours: list[str] = []
    for path in paths:
        if suffix_of(path) in UNREAD_SUFFIXES:
            unread.append(path)
        elif not everything and _is_output(path):
            ours.append(path)
        else:
            wanted.append(path)
    if unread:
        kinds = listed(sorted(set(map(suffix_of, unread))), 5)
        files = counted(len(unread), "file")
        warn(f"{source}: passed over {files} of a kind that is not read ({kinds}). Convert to JPEG or MP4.")
    if ours and wanted:
        logger.info("%s: passed over %s that darkparse made, such as %s.", source, counted(len(ours), "file"), ours[0])
    return wanted or ours
