"""Images that occur twice: as one file, or as two with the same bytes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from darkparse.files.reading import sha256_of


def repeats(paths: Sequence[Path]) -> Iterator[tuple[int, int]]:
    """The number of each image that repeats an earlier one, and the number of its first occurrence."""
    lengths = [os.path.getsize(path) if os.path.isfile(path) else 0 for path in paths]  # noqa: PTH113, PTH202
    counts = Counter(lengths)
    first: dict[str, int] = {}
    for number, (path, length) in enumerate(zip(paths, lengths, strict=True)):
        if length and counts[length] > 1:
            with suppress(OSError):  # an unreadable image is reported as such
                digest = sha256_of(path)
                if first.setdefault(digest, number) != number:
                    yield number, first[digest]


def shared_images(first: Sequence[Path], second: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Each image of `second` that is also in `first`, as a pair of its paths there and here."""
    paths = [*first, *second]
    return [(paths[earlier], paths[later]) for later, earlier in repeats(paths) if earlier < len(first) <= later]
