"""Whether a dataset's images can be decoded, and how large they are."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from darkparse.datasets.faults import FaultKind, Faults, Place
from darkparse.datasets.images import Image
from darkparse.datasets.labels import Indices
from darkparse.errors import SourceError
from darkparse.files.record import is_ours
from darkparse.progress import progress_bar
from darkparse.sources.images import image_size, page_offsets, read_image
from darkparse.sources.opencv import cv2

_ENDINGS = {".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9", ".png": b"IEND"}
_TAIL = 64
_AT_A_TIME = 16  # images a task


def checked_sizes(images: Sequence[Image], faults: Faults, *, decode: bool) -> Indices:
    """[n, 2] upright widths and heights, with 0 for an image that is missing or cannot be read.

    Without `decode`, only headers are read, and the whole of a file that is in doubt.
    """
    sizes = np.zeros((len(images), 2), np.int64)
    is_drawn = np.zeros(len(images), bool)

    def measure_some(start: int) -> list[tuple[Path, SourceError]]:
        errors = []
        for number, image in enumerate(images[start : start + _AT_A_TIME], start):
            try:
                if image.exists:
                    size = image_size(image.path)
                    if decode or _is_doubtful(image.path):
                        read_image(image.path, pixel_range="auto")  # the true range is a setting of the model
                    sizes[number], is_drawn[number] = size, is_ours(image.path, "image")
            except SourceError as error:
                errors.append((image.path, error.with_traceback(None)))
        return errors

    # Reading headers holds the interpreter's lock, so threads would only slow it.
    pool = ThreadPoolExecutor(cv2.getNumberOfCPUs() if decode else 1)
    try:
        with progress_bar(len(images), "images", "Checking") as advance:
            for errors in pool.map(measure_some, range(0, len(images), _AT_A_TIME)):
                advance(_AT_A_TIME)
                for path, error in errors:
                    faults.add_error(FaultKind.UNREADABLE_PICTURE, path, error)
    finally:
        pool.shutdown(cancel_futures=True)
    problem, remedy = "darkparse has drawn its boxes on this image, which gives them away", "Use the original."
    faults.add_rows(FaultKind.DRAWN_PICTURE, is_drawn, lambda row: Place(images[row].path), problem, remedy)
    return sizes


def _is_doubtful(path: Path) -> bool:
    """Whether a file seems to be cut short, or has several pages, of which its labels cannot name one."""
    if (suffix := path.suffix.lower()) in (".tif", ".tiff"):
        return len(page_offsets(path)) > 1
    if not (ending := _ENDINGS.get(suffix)):
        return False
    with path.open("rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        return ending not in file.read()
