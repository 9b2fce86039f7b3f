"""The files of `detector test` beside its image: the JSON of `-out`, and the labels of `-save_labels`."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from darkparse.detection.results import Detections
from darkparse.errors import OutputError
from darkparse.files.guard import OutputGuard
from darkparse.files.writing import atomic_path, write_whole
from darkparse.outputs import darknet_json
from darkparse.outputs.frame import Frame

Sides = tuple[int, int]

# JSON has no comment to hold a seal. A last line break, which Darknet leaves out, tells our file from Darknet's.
_OWN_START = (darknet_json.HEAD + '{\n "frame_id":').encode()
_OWN_END = (darknet_json.TAIL + "\n").encode()


def is_own_json(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(_OWN_START))
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_OWN_END)))
        return start in (_OWN_START, darknet_json.HEAD.encode() + _OWN_END) and file.read() == _OWN_END


@contextmanager
def json_writer(path: Path) -> Iterator[Callable[[int, str, Detections, Sides], None]]:
    """Gives a function that adds an image. Ctrl-C keeps the images so far, unless they would replace a file."""
    separator, interruption = "", None
    with atomic_path(path) as temporary, temporary.open("w", encoding="ascii", newline="") as file:

        def add(number: int, name: str, found: Detections, size: Sides) -> None:
            nonlocal separator
            in_darknets_order = found[np.argsort(-found.class_id, kind="stable")]
            file.write(separator + darknet_json.entry(number, name, in_darknets_order, size))
            separator = darknet_json.SEPARATOR

        file.write(darknet_json.HEAD)
        try:
            yield add
        except KeyboardInterrupt as stop:
            if path.exists():
                raise
            interruption = stop
        file.write(_OWN_END.decode())
    if interruption:
        raise interruption


def save_labels(frame: Frame, guard: OutputGuard) -> None:
    """A line for each box, with its best class, in the file where AlexeyAB's Darknet looks for the image's labels."""
    if not frame.origin.is_file:
        raise OutputError(f"{frame.source} is no file, so its labels have no place. Download it first.")
    best = {box.xyxy: box for box in reversed(list(frame.detections))}
    size, image = (frame.width, frame.height), frame.source
    rows = ((box.class_id, *darknet_json.relative(box, size)) for box in reversed(best.values()))
    text = "".join("{} {:.4f} {:.4f} {:.4f} {:.4f}\n".format(*row) for row in rows).encode()
    moved = re.sub(r"(?<=[/\\])(JPEGImages|images(?=[/\\](train|val)201[47][/\\]))(?=[/\\])", "labels", image)
    path = guard.check(Path(moved).with_suffix(".txt"), lambda path: path.read_bytes() == text, "Move it")
    write_whole(path, text)
