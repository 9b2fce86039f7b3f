"""A dataset's images: finding them, checking that they decode, and spotting duplicates."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darkparse.darknet.cfg import shorten
from darkparse.datasets.faults import FaultError, FaultKind, Faults, Place
from darkparse.datasets.labels import Indices
from darkparse.errors import DatasetError, SourceError
from darkparse.files.reading import read_start
from darkparse.files.record import is_ours
from darkparse.progress import progress_bar
from darkparse.sources.images import image_size, page_offsets, read_image
from darkparse.sources.lists import IMAGE_FOLDERS, FolderContents, read_list, resolve
from darkparse.sources.opencv import cv2
from darkparse.sources.searching import files_in
from darkparse.sources.suffixes import IMAGE_SUFFIXES, suffix_of
from darkparse.sources.urls import is_url, without_secrets

_ENDINGS = {".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9", ".png": b"IEND"}
_TAIL = 64
_AT_A_TIME = 16  # images a task
_MAX_FILE_BYTES = 2**32  # twice what an image of the most pixels takes at 16 bits

Checksums = dict[Path, bytes]


class Image(NamedTuple):
    """`place` is the file and line that name it, or else its own path."""

    path: Path
    place: Place
    exists: bool = True


def is_image(name: str) -> bool:
    return suffix_of(name) in IMAGE_SUFFIXES


def images_in(folder: Path) -> list[Image]:
    """Every image under a folder, or under its images/ if it has one."""
    paths = filter(is_image, files_in(str(FolderContents().find(folder, *IMAGE_FOLDERS) or folder), everything=True))
    if images := [Image(path, Place(path)) for path in map(Path, paths)]:
        return images
    raise FaultError(Place(folder), "this folder holds no images", "Give the one that does, or a list of them.")


def images_listed(path: Path, roots: Sequence[Path], faults: Faults) -> list[Image]:
    if not (rows := read_list(path, roots, DatasetError)):
        raise FaultError(Place(path, 1), "this list is empty", "Write the path of one image on each line.")
    return [_image(written, Place(path, line), found, faults) for written, line, found in rows]


def images_named(paths_and_places: Sequence[tuple[str, Place]], roots: Sequence[Path], faults: Faults) -> list[Image]:
    paths = resolve([written for written, _ in paths_and_places], roots)
    return [
        _image(written, place, found, faults) for (written, place), found in zip(paths_and_places, paths, strict=True)
    ]


def _image(written: str, place: Place, found: Path | None, faults: Faults) -> Image:
    if found:
        return Image(found, place)
    shown = without_secrets(written) if is_url(written) else written
    problem = f"there is no image {shown if is_image(shown) else repr(shorten(shown))}"
    faults.add(FaultKind.MISSING_PICTURE, place, problem, "Correct the path or remove it.")
    return Image(Path(shown.replace("\\", "/")), place, exists=False)


def checked_sizes(images: Sequence[Image], faults: Faults, checksums: Checksums | None = None) -> Indices:
    """[n, 2] upright widths and heights, with 0 for an image that is missing or cannot be read.

    With `checksums` to fill, each file is read once and decoded. Otherwise only its header is read, unless in doubt.
    """
    sizes = np.zeros((len(images), 2), np.int64)
    is_drawn = np.zeros(len(images), bool)

    def measure_some(start: int) -> list[tuple[Path, SourceError]]:
        errors = []
        for number, (path, _, exists) in enumerate(images[start : start + _AT_A_TIME], start):
            try:
                if exists:
                    sizes[number] = _size_in_header(path) if checksums is None else _decoded_size(path, checksums)
                    is_drawn[number] = is_ours(path, "image")
            except SourceError as error:
                errors.append((path, error.with_traceback(None)))
        return errors

    # Reading headers holds the GIL, so threads would only slow it.
    pool, starts = ThreadPoolExecutor(cv2.getNumberOfCPUs()), range(0, len(images), _AT_A_TIME)
    try:
        with progress_bar(len(images), "images", "Checking") as advance:
            for errors in map(measure_some, starts) if checksums is None else pool.map(measure_some, starts):
                advance(_AT_A_TIME)
                for path, error in errors:
                    faults.add_error(FaultKind.UNREADABLE_PICTURE, path, error)
    finally:
        pool.shutdown(cancel_futures=True)
    problem, remedy = "darkparse has drawn its boxes on this image, which gives them away", "Use the original."
    faults.add_rows(FaultKind.DRAWN_PICTURE, is_drawn, lambda row: Place(images[row].path), problem, remedy)
    return sizes


def _decoded_size(path: Path, checksums: Checksums) -> tuple[int, int]:
    if not path.is_file():  # a named pipe would wait for ever
        raise SourceError(f"{path} is not a file. Restore or remove it.")
    content = read_start(path, _MAX_FILE_BYTES, SourceError)
    # The true pixel range is a setting of the model.
    height, width = read_image(content, pixel_range="auto", name=str(path)).shape[:2]
    checksums[path] = hashlib.sha256(content).digest()
    return width, height


def _size_in_header(path: Path) -> tuple[int, int]:
    size = image_size(path)
    if _is_doubtful(path):
        read_image(path, pixel_range="auto")
    return size


def _is_doubtful(path: Path) -> bool:
    """Whether a file seems to be cut short, or has several pages, of which its labels cannot name one."""
    if (suffix := path.suffix.lower()) in (".tif", ".tiff"):
        return len(page_offsets(path)) > 1
    if not (ending := _ENDINGS.get(suffix)):
        return False
    with path.open("rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        return ending not in file.read()


def duplicates(paths: Sequence[Path], checksums: Checksums) -> Iterator[tuple[int, int]]:
    """The number of each image that has the bytes of an earlier one, and the number of the first with those."""
    first: dict[bytes, int] = {}
    for number, checksum in enumerate(map(checksums.get, paths)):
        if checksum and first.setdefault(checksum, number) != number:
            yield number, first[checksum]


def shared_images(first: Sequence[Path], second: Sequence[Path], checksums: Checksums) -> list[tuple[Path, Path]]:
    """Each image of `second` that is also in `first`, as a pair of its paths there and here."""
    paths = [*first, *second]
    pairs = duplicates(paths, checksums)
    return [(paths[earlier], paths[later]) for later, earlier in pairs if earlier < len(first) <= later]
