"""Results as labels for a labelling tool, to be corrected by hand and trained on."""

import json
import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from darkparse.darknet.names import (
    CLASS_LIST_FILES,
    MAX_NAMES_BYTES,
    are_numbered,
    format_names,
    normalized_name,
    numbered,
    read_names,
)
from darkparse.errors import OutputError, logger
from darkparse.files.guard import OutputGuard
from darkparse.files.reading import read_text
from darkparse.files.record import is_ours
from darkparse.files.writing import atomic_path, write_whole
from darkparse.messages import counted, printable
from darkparse.outputs.darknet_json import relative
from darkparse.outputs.frame import Frame
from darkparse.outputs.places import OutputNames, absolute
from darkparse.sources.images import write_image
from darkparse.sources.listing import Input

_FRAME_NUMBER = re.compile(r"_\d{6,}$")
_TEXT_LIST, _YAML_LIST = "classes.txt", "data.yaml"  # labelImg reads the first, and supervision the second
_COCO_FILE = "_annotations.coco.json"


class LabelWriter(ABC):
    """Labels mirror the inputs in `folder`. An image that has no file of its own is saved there too."""

    def __init__(self, folder: Path, output_names: OutputNames, names: Sequence[str], guard: OutputGuard) -> None:
        self._folder, self._output_names, self._names, self._guard = folder, output_names, names, guard

    @abstractmethod
    def planned(self, inputs: Iterable[Input]) -> Iterator[tuple[Path, str]]:
        """The first file of each input, and what it is for."""

    def without_own_frames(self, inputs: Sequence[Input]) -> list[Input]:
        """A search may have found what an earlier run saved here of the other inputs."""
        stems = {absolute(self._stem(origin, None)) for origin in inputs if not _has_own_file(origin)}

        def is_own(origin: Input) -> bool:
            stem = absolute(origin.location).removesuffix(".jpg")
            return not stems.isdisjoint((stem, _FRAME_NUMBER.sub("", stem))) and is_ours(origin.location, "frame")

        return [origin for origin in inputs if not (stems and origin.root and is_own(origin))]

    def check(self, inputs: Sequence[Input]) -> None:
        """Refuse the job if it would replace what it must not."""
        self._guard.check_folder(self._folder)
        videos = {self._stem(origin, None) for origin in inputs if origin.kind != "image"}
        for folder in {stem.parent for stem in videos}:
            for path in folder.glob("*_[0-9]*.jpg"):
                if (match := _FRAME_NUMBER.search(path.stem)) and folder / path.stem[: match.start()] in videos:
                    self._check_frame(path)
        for origin in inputs:
            if origin.kind == "image" and not _has_own_file(origin):
                self._check_frame(_with_ending(self._stem(origin, None), ".jpg"))

    @abstractmethod
    def write(self, frame: Frame) -> None: ...

    @abstractmethod
    def close(self, is_whole: bool = True) -> None: ...

    def _check_frame(self, path: Path) -> None:
        self._guard.check(path, "frame", "Choose another folder")

    def _image(self, frame: Frame) -> tuple[Path, Path]:
        """Where a frame's image is, once it has been saved if need be, and its name below the folder."""
        if _has_own_file(frame.origin):
            return Path(frame.origin.location), self._output_names.name(frame.origin)
        path = _with_ending(self._stem(frame.origin, frame.index), ".jpg")
        write_image(self._guard.check(path, "frame", "Choose another folder"), frame.image, "frame")
        return path, path.relative_to(self._folder)

    def _stem(self, origin: Input, index: int | None) -> Path:
        path = self._folder / self._output_names.name(origin)
        return path.with_name(path.stem + ("" if index is None else f"_{index:06}"))

    def _first_stem(self, origin: Input) -> Path:
        return self._stem(origin, None if origin.kind == "image" else 0)


class FilePerImage(LabelWriter):
    """A label file that exists may have been corrected by hand, so it is kept."""

    suffix: str
    _written = _kept = 0

    def planned(self, inputs: Iterable[Input]) -> Iterator[tuple[Path, str]]:
        return ((_with_ending(self._first_stem(origin), self.suffix), origin.name) for origin in inputs)

    def write(self, frame: Frame) -> None:
        path = _with_ending(self._stem(frame.origin, frame.index), self.suffix)
        if self._is_kept(path):
            self._kept += 1
            return
        self._guard.refuse_input(path)
        content = self._content(frame, self._image(frame)[1])
        write_whole(path, content)
        self._written += 1

    def check(self, inputs: Sequence[Input]) -> None:
        super().check(inputs)
        if self._guard.overwrite:
            for path, _ in self.planned(inputs):
                self._guard.refuse_input(path)

    def close(self, is_whole: bool = True) -> None:
        if self._written:
            logger.info("Label files written to %s: %s.", self._folder, f"{self._written:,}")
        if self._kept:
            logger.info("Existing label files kept: %s. --overwrite replaces them.", f"{self._kept:,}")

    def _is_kept(self, path: Path) -> bool:
        return not self._guard.overwrite and path.exists()

    def _check_frame(self, path: Path) -> None:
        if not self._is_kept(path.with_suffix(self.suffix)):
            super()._check_frame(path)

    @abstractmethod
    def _content(self, frame: Frame, image: Path) -> bytes: ...


def _has_own_file(origin: Input) -> bool:
    """False for a frame, a download and a page of a TIFF."""
    return origin.kind == "image" and origin.is_file and not origin.page


def _with_ending(stem: Path, suffix: str) -> Path:
    return stem.with_name(stem.name + suffix)


class DarknetText(FilePerImage):
    """Darknet's label files, with the class lists that say what their numbers mean."""

    suffix = ".txt"

    def planned(self, inputs: Iterable[Input]) -> Iterator[tuple[Path, str]]:
        yield self._folder / _TEXT_LIST, "the class list"
        yield from super().planned(inputs)

    def check(self, inputs: Sequence[Input]) -> None:
        """Under a class list of another order, the new labels would mean other classes."""
        for path in (self._folder / name for name in (*CLASS_LIST_FILES, _YAML_LIST)):
            if path.is_file() and not self._agrees(path):
                if not (self._guard.overwrite and self._is_replaceable(path)):
                    overwrite = ", or replace it and the labels with --overwrite" * self._is_replaceable(path)
                    raise OutputError(
                        f"{path} lists other classes than the model's, so the new labels would be misread. "
                        f"Choose another folder{overwrite}."
                    )
                self._guard.refuse_input(path)
        super().check(inputs)

    def _content(self, frame: Frame, image: Path) -> bytes:
        if not self._written:
            self._write_lists()
        size = frame.width, frame.height
        rows = ((box.class_id, *relative(box, size)) for box in frame.detections)
        with_area = (row for row in rows if round(min(row[3:]), 6))
        return "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in with_area).encode()

    def _write_lists(self) -> None:
        settings = yaml.safe_dump({"nc": len(self._names), "names": list(self._names)}, allow_unicode=True)
        for name, text in {_TEXT_LIST: format_names(self._names), _YAML_LIST: settings}.items():
            if not (path := self._folder / name).exists() or not self._agrees(path):
                write_whole(path, text.encode())

    def _agrees(self, path: Path) -> bool:
        """A list may go on after the model's classes, as when a labeller has added some."""
        listed = (
            _yaml_settings(path).get("names", ()) if path.name == _YAML_LIST else read_names(path, error=OutputError)
        )
        if isinstance(listed, dict):
            listed = [listed.get(number) for number in numbered(len(listed))]
        if not listed or are_numbered(self._names):
            return True
        return [normalized_name(str(name)) for name in listed[: len(self._names)]] == list(
            map(normalized_name, self._names)
        )

    @staticmethod
    def _is_replaceable(path: Path) -> bool:
        """Only what is written here, and not a YAML that also says where a dataset's splits are."""
        return path.name == _TEXT_LIST or (path.name == _YAML_LIST and set(_yaml_settings(path)) <= {"nc", "names"})


def _yaml_settings(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_text(path, MAX_NAMES_BYTES, OutputError), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return {}
    return settings if isinstance(settings, dict) else {}


class VocXml(FilePerImage):
    """PASCAL VOC's XML."""

    suffix = ".xml"

    def _content(self, frame: Frame, image: Path) -> bytes:
        root = ElementTree.Element("annotation")
        size = {"width": frame.width, "height": frame.height, "depth": 3}
        _add_elements(root, {"folder": image.parent.name, "filename": image.name, "size": size, "segmented": 0})
        for box in frame.detections:
            x1, y1, x2, y2 = map(round, box.xyxy)  # many tools read only whole numbers
            if x1 < x2 and y1 < y2:
                usual = {"name": box.name, "pose": "Unspecified", "truncated": 0, "difficult": 0}
                _add_elements(root, {"object": usual | {"bndbox": {"xmin": x1, "ymin": y1, "xmax": x2, "ymax": y2}}})
        ElementTree.indent(root)
        return f"{ElementTree.tostring(root, 'unicode')}\n".encode()


def _add_elements(parent: ElementTree.Element, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        child = ElementTree.SubElement(parent, name)
        if isinstance(value, dict):
            _add_elements(child, value)
        else:
            child.text = printable(str(value))  # XML cannot hold control characters


class CocoJson(LabelWriter):
    """One annotation file for all images. Its two lists wait in temporary files, so that memory stays level."""

    def __init__(self, folder: Path, output_names: OutputNames, names: Sequence[str], guard: OutputGuard) -> None:
        super().__init__(folder, output_names, names, guard)
        self._path, self._stack = folder / _COCO_FILE, ExitStack()
        self._lists: dict[str, Any] = {}
        self._counts = {"images": 0, "annotations": 0}

    def planned(self, inputs: Iterable[Input]) -> Iterator[tuple[Path, str]]:
        for origin in inputs:
            if not _has_own_file(origin):
                yield _with_ending(self._first_stem(origin), ".jpg"), origin.name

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


_WRITERS: dict[str, Callable[..., LabelWriter]] = {"yolo": DarknetText, "voc": VocXml, "coco-dataset": CocoJson}


def label_writer(
    format_name: str, folder: Path, output_names: OutputNames, names: Sequence[str], guard: OutputGuard
) -> LabelWriter:
    return _WRITERS[format_name](folder, output_names, names, guard)
