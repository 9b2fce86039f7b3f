"""Lists of images and videos, and finding the files that a list or a dataset names, also after they have moved."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from darkparse.errors import DarkparseError, SourceError, logger
from darkparse.files.paths import expanded, places, user_path
from darkparse.files.reading import read_text
from darkparse.sources.suffixes import MEDIA_SUFFIXES, suffix_of
from darkparse.sources.urls import is_url

MAX_LIST_BYTES = 1_000_000_000
IMAGE_FOLDERS = ("images", "jpegimages")

_LONGEST_LINE = 1 << 16


class ListLine(NamedTuple):
    """A line of a list. `path` is None for a missing file, and for a URL."""

    reference: str
    line: int
    path: Path | None


def read_list(path: Path, roots: Sequence[Path] = (), error: type[DarkparseError] = SourceError) -> list[ListLine]:
    """A file a line. Paths may start from the list's folder, from one of `roots` or from the working folder."""
    lines = enumerate(re.split(r"[\n\0]", read_text(path, MAX_LIST_BYTES, error)), 1)
    rows = [(reference, number) for number, line in lines if (reference := _reference_in(line))]
    folder = path.parent
    devkit = [above(above(folder))] if above(folder).name == "ImageSets" else []
    found = resolve(
        [reference for reference, _ in rows], [folder, *roots, *devkit, Path(), *map(above, [*roots, folder])]
    )
    listed = [ListLine(reference, number, file) for (reference, number), file in zip(rows, found, strict=True)]
    for reference, number, file in {row.path.parent: row for row in reversed(listed) if row.path}.values():
        if file and os.path.isfile(reference) and file.exists() and not file.samefile(reference):  # noqa: PTH113
            raise error(
                f"{path}:{number}: {reference} could mean {file.absolute()} or {Path(reference).absolute()}. "
                "Write full paths, or run from a folder where only one of them applies."
            )
    return listed


def arriving_references() -> Iterator[list[str]]:
    """The paths and URLs on standard input, in the groups of whole lines in which they arrive."""
    unfinished = b""
    for chunk in chain(iter(lambda: sys.stdin.buffer.read1(_LONGEST_LINE), b""), [b"\n"]):  # type: ignore[union-attr]
        *lines, unfinished = re.split(rb"[\r\n\0]", unfinished + chunk)
        if re.search(rb"[\x01-\x08\x0e-\x19]", chunk) or len(unfinished) > _LONGEST_LINE:
            raise SourceError("Standard input is no list of paths. Give an image or video by its path.")
        if references := [expanded(reference) for line in lines if (reference := _reference_in(os.fsdecode(line)))]:
            yield references


def _reference_in(line: str) -> str:
    """A list's line without what editors and spreadsheets add. A comment gives nothing, but `#1.jpg` is a name."""
    cell = line.strip(" \t\r,;\xa0\ufeff\x1a").strip("\"'")
    is_remark = cell.startswith("#") and (suffix_of(cell) not in MEDIA_SUFFIXES or re.search(r"^# |[/\\]", cell))
    return "" if is_remark and not os.path.lexists(cell) else cell


class FolderContents:
    """Each folder is read once, and searched as Windows does, without regard to case."""

    def __init__(self) -> None:
        self._known: dict[Path, dict[str, str]] = {}

    def of(self, folder: Path) -> dict[str, str]:
        """Each entry under its own name, and in lower case."""
        if folder not in self._known:
            try:
                names = sorted(os.listdir(folder))  # noqa: PTH208
            except (OSError, ValueError):
                names = []
            self._known[folder] = {name.lower(): name for name in names} | {name: name for name in names}
        return self._known[folder]

    def find(self, folder: Path, *names: str) -> Path | None:
        """The first of these names that the folder holds."""
        entries = self.of(folder)
        for name in names:
            if found := entries.get(name) or entries.get(name.lower()):
                return folder / found
        return None


def resolve(references: Sequence[str], roots: Sequence[Path]) -> list[Path | None]:
    """The file that each path means, or None. Paths that share a folder must be found in one folder."""
    listings = FolderContents()
    roots = [*roots, *filter(None, (listings.find(root, *IMAGE_FOLDERS) for root in roots))]
    parts = [re.sub(r"\\+", "/", reference).rpartition("/") for reference in references]
    keep = 0 if len({written for written, _, _ in parts}) == 1 else 1  # among folders, a bare name proves nothing
    candidates: dict[str, list[Path]] = {}
    moved: set[str] = set()
    found: list[Path | None] = []
    for (written, slash, name), reference in zip(parts, references, strict=True):
        if (folder := written + slash) not in candidates and not is_url(reference):
            # A folder that is still there has not moved, so a file that it lacks is missing.
            candidates[folder] = [root / user_path(folder) for root in roots if listings.of(root / user_path(folder))]
            if not candidates[folder]:
                candidates[folder] = list(filter(listings.of, places(folder, roots, keep=keep)))
                moved.add(folder)
        # VOC's lists leave out the suffix.
        names = [name] if suffix_of(name) in MEDIA_SUFFIXES else [name + end for end in (".jpg", ".jpeg", ".png", "")]
        found.append(next(filter(None, (listings.find(place, *names) for place in candidates.get(folder, ()))), None))
        if (path := found[-1]) and len(candidates[folder]) > 1:
            candidates[folder] = [path.parent]
    return _without_doubtful(found, [written + slash for written, slash, _ in parts], moved) if moved else found


def above(folder: Path) -> Path:
    """The parent, also of `.` and `..`."""
    return folder.parent if folder.name not in ("", "..") else folder.resolve().parent


def _without_doubtful(found: list[Path | None], folders: list[str], moved: set[str]) -> list[Path | None]:
    """One file cannot stand in for those of two folders."""
    claims: dict[Path | None, set[str]] = {}
    for path, folder in zip(found, folders, strict=True):
        claims.setdefault(path, set()).add(folder)
    rows = [
        (None if folder in moved and len(claims[path]) > 1 else path, folder)
        for path, folder in zip(found, folders, strict=True)
    ]
    if first := next(((folder, path.parent) for path, folder in rows if path and folder in moved), None):
        logger.info("The folder %s is taken to be %s.", *first)
    return [path for path, _ in rows]
