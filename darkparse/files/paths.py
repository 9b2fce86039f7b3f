"""Where files are."""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

StrPath = str | os.PathLike[str]


def expanded(path: StrPath) -> str:
    """A path as typed, with `~` for the home folder, which a shell leaves alone in quotes and in `--output=~/x`."""
    text = os.fspath(path)
    return os.path.expanduser(text) if text.startswith("~") and not os.path.lexists(text) else text  # noqa: PTH111


def user_path(path: StrPath) -> Path:
    return Path(expanded(path))


def places(reference: str, roots: Sequence[Path], *, keep: int = 1) -> Iterator[Path]:
    """Where a path reference may lead: as written from each root, then cut down to its last `keep` parts."""
    path = user_path(reference.replace("\\", "/"))
    parts = path.parts[-40:]
    tails = [path, *(Path(*parts[at:]) for at in range(1, len(parts) + 1 - keep))]
    return (root / tail for tail in tails for root in roots)


def find_referenced(reference: str, source: Path) -> Path | None:
    """The file that a cfg or .data file names. Darknet looks from its working folder, which has rarely survived."""
    folder = source.absolute().parent
    # A bare obj.names in the current folder may well be another model's, so only `folder` is searched for the rest.
    as_written = places(reference, (folder, Path(), folder.parent), keep=sys.maxsize)
    return next(filter(os.path.isfile, chain(as_written, places(reference, [folder]))), None)


def cache_folder() -> Path:
    """Where downloads and other things that can be made again are kept. It may not exist yet."""
    import platformdirs

    return user_path(os.environ.get("DARKPARSE_CACHE") or platformdirs.user_cache_path("darkparse"))
