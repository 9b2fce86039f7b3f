"""Lists of images and videos, in a file or on standard input."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from darkparse.errors import DarkparseError, SourceError
from darkparse.files.paths import expanded
from darkparse.files.reading import read_text
from darkparse.sources.mentions import above, resolve
from darkparse.sources.suffixes import MEDIA_SUFFIXES, suffix_of

MAX_LIST_BYTES = 1_000_000_000
_LONGEST_LINE = 1 << 16


class ListLine(NamedTuple):
    """A line of a list. `path` is None for a missing file, and for an address."""

    mention: str
    line: int
    path: Path | None


def read_list(path: Path, roots: Sequence[Path] = (), error: type[DarkparseError] = SourceError) -> list[ListLine]:
    """A file a line. Paths may start from the list's folder, from one of `roots` or from the working folder."""
    lines = enumerate(re.split(r"[\n\0]", read_text(path, MAX_LIST_BYTES, error)), 1)
    rows = [(mention, number) for number, line in lines if (mention := _mention_in(line))]
    folder = path.parent
    devkit = [above(above(folder))] if above(folder).name == "ImageSets" else []
    found = resolve([mention for mention, _ in rows], [folder, *roots, *devkit, Path(), *map(above, [*roots, folder])])
    listed = [ListLine(mention, number, file) for (mention, number), file in zip(rows, found, strict=True)]
    for mention, number, file in {row.path.parent: row for row in reversed(listed) if row.path}.values():
        if file and os.path.isfile(mention) and file.exists() and not file.samefile(mention):  # noqa: PTH113
            raise error(
                f"{path}:{number}: {mention} could mean {file.absolute()} or {Path(mention).absolute()}. "
                "Write full paths, or run from a folder where only one of them applies."
            )
    return listed


def arriving_mentions() -> Iterator[list[str]]:
    """The paths and addresses on standard input, in the groups of whole lines in which they arrive."""
    unfinished = b""
    for chunk in chain(iter(lambda: sys.stdin.buffer.read1(_LONGEST_LINE), b""), [b"\n"]):  # type: ignore[union-attr]
        *lines, unfinished = re.split(rb"[\r\n\0]", unfinished + chunk)
        if re.search(rb"[\x01-\x08\x0e-\x19]", chunk) or len(unfinished) > _LONGEST_LINE:
            raise SourceError("Standard input is no list of paths. Give an image or video by its path.")
        if mentions := [expanded(mention) for line in lines if (mention := _mention_in(os.fsdecode(line)))]:
            yield mentions


def _mention_in(line: str) -> str:
    """A list's line without what editors and spreadsheets add. A comment gives nothing, but `#1.jpg` is a name."""
    cell = line.strip(" \t\r,;\xa0\ufeff\x1a").strip("\"'")
    is_remark = cell.startswith("#") and (suffix_of(cell) not in MEDIA_SUFFIXES or re.search(r"^# |[/\\]", cell))
    return "" if is_remark and not os.path.lexists(cell) else cell
