"""A COCO dataset: one JSON file for all images."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from darkparse.errors import logger
from darkparse.files.guard import OutputGuard
from darkparse.files.writing import atomic_path
from darkparse.messages import counted
from darkparse.outputs.frame import Frame
from darkparse.outputs.labels.writer import LabelWriter, has_own_file, with_ending
from darkparse.outputs.places import OutputNames, absolute
from darkparse.sources.listing import Input

_FILE_NAME = "_annotations.coco.json"


class CocoJson(LabelWriter):
    """Its two lists wait in temporary files, so that memory stays level however long the job."""

    def __init__(self, folder: Path, output_names: OutputNames, names: Sequence[str], guard: OutputGuard) -> None:
        super().__init__(folder, output_names, names, guard)
        self._path, self._stack = folder / _FILE_NAME, ExitStack()
        self._lists: dict[str, Any] = {}
        self._counts = {"images": 0, "annotations": 0}

    def planned(self, inputs: Iterable[Input]) -> Iterator[tuple[Path, str]]:
        for origin in inputs:
            if not has_own_file(origin):
                yield with_ending(self._first_stem(origin), ".jpg"), origin.name

    def check(self, inputs: Sequence[Input]) -> None:
        self._guard.check(self._path, None, "Choose another folder")
        super().check(inputs)

    def write(self, frame: Frame) -> None:
        path, name = self._image(frame)
        image = {"file_name": name.as_posix(), "width": frame.width, "height": frame.height}
        if absolute(path) != absolute(self._folder / name):
            is_same_drive = Path(absolute(path)).anchor == Path(absolute(self._folder)).anchor
            image["path"] = Path(os.path.relpath(path, self._folder) if is_same_drive else absolute(path)).as_posix()
        image_id = self._append("images", image)
        for (x1, y1, x2, y2), _, class_id, _ in frame.detections:
            bbox = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
            if area := bbox[2] * bbox[3]:
                box = {"bbox": bbox, "area": round(area, 4), "segmentation": [], "iscrowd": 0}
                self._append("annotations", {"image_id": image_id, "category_id": class_id + 1, **box})

    def close(self, is_whole: bool = True) -> None:
        with self._stack:
            if not self._counts["images"] or (self._path.exists() and not is_whole):
                return
            categories = [{"id": at, "name": name, "supercategory": ""} for at, name in enumerate(self._names, 1)]
            with atomic_path(self._path) as temporary, temporary.open("wb") as file:
                file.write(json.dumps({"info": {}, "licenses": [], "categories": categories})[:-1].encode())
                for part, entries in self._lists.items():
                    file.write(f',\n"{part}": ['.encode())
                    entries.seek(0)
                    shutil.copyfileobj(entries, file)
                    file.write(b"\n]")
                file.write(b"}\n")
        logger.info("Saved %s, with %s.", self._path, counted(self._counts["images"], "image"))

    def _append(self, part: str, entry: dict[str, Any]) -> int:
        """Add an entry to a list, and return the id that it gets."""
        if not self._lists:
            self._lists = {name: self._stack.enter_context(tempfile.TemporaryFile()) for name in self._counts}  # noqa: SIM115
        number = self._counts[part] = self._counts[part] + 1
        self._lists[part].write(f"{',' * (number > 1)}\n{json.dumps({'id': number, **entry})}".encode())
        return number
