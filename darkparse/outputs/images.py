"""The images that a job saves: annotated copies of its inputs, and crops of their bounding boxes."""

import math
import os
import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.results import Box
from darkparse.errors import OutputError
from darkparse.files.guard import OutputGuard
from darkparse.files.paths import user_path
from darkparse.files.record import is_ours
from darkparse.outputs.format_choice import names_a_format
from darkparse.outputs.frame import Frame
from darkparse.outputs.places import OutputNames, file_name
from darkparse.sources.images import write_image
from darkparse.sources.listing import Input
from darkparse.sources.opencv import cv2
from darkparse.sources.suffixes import MEDIA_SUFFIXES

WRITTEN_IMAGES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
WRITTEN_VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".avi")

_YELLOW = (0, 255, 255)
_BEST_CROPS_REMEMBERED = 10_000  # which bounds the memory of an endless stream


class Outline(NamedTuple):
    """A line or a polygon to draw."""

    points: Sequence[tuple[float, float]]
    caption: str


@dataclass(frozen=True)
class Style:
    """How frames are annotated."""

    labels: bool = True
    line_width: int | None = None
    blur: bool = False

    def draw(self, frame: Frame, outlines: Sequence[Outline] = ()) -> NDArray[np.uint8]:
        image = frame.draw(labels=self.labels, line_width=self.line_width, blur=self.blur)
        width = self.line_width or max(1, round(max(frame.width, frame.height) / 400))
        for points, _ in outlines:
            corners = np.round(points).astype(np.int32)
            for colour, thickness in (((0, 0, 0), width + 2), (_YELLOW, width)):
                cv2.polylines(image, [corners], len(corners) > 2, colour, thickness, cv2.LINE_AA)
        if self.labels and any(outline.caption for outline in outlines):
            _caption(image, outlines)
        return image


def _caption(image: NDArray[np.uint8], outlines: Sequence[Outline]) -> None:
    """Each as the label of an unseen box at its highest point. A label's size follows its box's."""
    from darkparse.detection.drawing import draw_boxes

    height, width = image.shape[:2]
    side, boxes = (width + height) / 6, []
    for number, (points, caption) in enumerate(outlines, 1):
        x, y = min(points, key=lambda point: point[::-1])
        x, y = min(max(x, 0), width - side / 2), min(max(y, 0), height - 1)
        boxes += [((x, y, x + side, y + side), None, number, caption)] * bool(caption)
    draw_boxes(image, boxes, line_width=0, colours={box[2]: _YELLOW for box in boxes}, in_place=True)


@dataclass(frozen=True)
class Annotated:
    """Where annotated images and videos go: to one file, or to a folder that mirrors the inputs."""

    target: Path
    output_names: OutputNames | None = None

    @classmethod
    def at(cls, output: str, inputs: Sequence[Input], output_names: OutputNames) -> "Annotated":
        """A path is a file's if it has the suffix of an image or video."""
        target = user_path(output)
        suffix = target.suffix.lower()
        if target.is_dir() or output.endswith(("/", "\\")) or suffix not in MEDIA_SUFFIXES:
            if target.is_file() or (names_a_format(target) and not output.endswith(("/", "\\"))):
                raise OutputError(f"{output} is no folder, image or video. Results go to a file with --results.")
            return cls(target, output_names)
        if len(inputs) > 1:
            raise OutputError(f"{len(inputs):,} inputs cannot be saved as {output}. Give -o a folder.")
        if suffix not in (suffixes := _written(inputs[0])):
            raise OutputError(f"{inputs[0].name} cannot be saved as {output}. Use one of {', '.join(suffixes)}.")
        return cls(target)

    def path(self, origin: Input) -> Path:
        path = self.target
        if self.output_names:
            path /= self.output_names.name(origin)
            if path.suffix.lower() not in _written(origin):  # added, not swapped: a.gif must not meet a.jpg
                path = path.with_name(path.name + _written(origin)[0])
        return path.with_stem(f"{path.stem}.from-{origin.start}") if origin.start and not origin.is_file else path

    def planned(self, inputs: Sequence[Input]) -> Iterator[tuple[Path, str]]:
        return ((self.path(origin), origin.name) for origin in inputs)

    def check(self, inputs: Sequence[Input], guard: OutputGuard) -> None:
        for origin in inputs:
            if origin.kind == "image":
                guard.check(self.path(origin), "image")
            else:  # an earlier recording of a live source could not be made again
                guard.check(self.path(origin), "video" if origin.is_file else None)


def _written(origin: Input) -> tuple[str, ...]:
    return WRITTEN_IMAGES if origin.kind == "image" else WRITTEN_VIDEOS


@dataclass(frozen=True)
class Crops:
    """Each box as FOLDER/CLASS/NAME-N.jpg, or NAME-FRAME-N.jpg from a video. N counts a frame's boxes, best first."""

    folder: Path
    output_names: OutputNames

    def save(self, frame: Frame) -> None:
        for number, box in enumerate(frame.detections, 1):
            self.save_box(frame, box, number)

    def save_box(self, frame: Frame, box: Box, number: int) -> Path | None:
        """Where it was saved, unless it covers no pixel."""
        x1, y1, x2, y2 = (max(0, value) for value in box.xyxy)
        if not (crop := frame.image[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)]).size:
            return None
        name = f"{self.output_names.name(frame.origin)}{'' if frame.index is None else f'-{frame.index:06}'}"
        write_image(path := self.folder / file_name(box.name) / f"{name}-{number}.jpg", crop, "crop")
        return path


class BestCrops:
    """One crop for each track, whose id is its N. A better one replaces it at once, so a killed job loses none."""

    def __init__(self, crops: Crops) -> None:
        self._crops = crops
        self._best: OrderedDict[tuple[str, int], tuple[tuple[bool, float], Path]] = OrderedDict()

    def save(self, frame: Frame, sequence: str) -> None:
        """The best box has the highest score, among those that the image's edge does not cut if there are any."""
        for box in frame.detections:
            if box.track_id is None:
                continue
            key, (x1, y1, x2, y2) = (sequence, box.track_id), box.xyxy
            worth = min(x1, y1, frame.width - x2, frame.height - y2) >= 1, box.confidence
            best = self._best.pop(key, None)
            if (not best or worth > best[0]) and (path := self._crops.save_box(frame, box, box.track_id)):
                if best and best[1] != path:
                    best[1].unlink(missing_ok=True)
                best = worth, path
            if best:
                self._best[key] = best
            if len(self._best) > _BEST_CROPS_REMEMBERED:
                self._best.popitem(last=False)


class _Earlier(NamedTuple):
    frame: int
    path: Path
    version: tuple[int, int]


class EarlierCrops:
    """The crops that an earlier run made of the same inputs. Each goes once its frame has been done again."""

    def __init__(self, crops: Crops, inputs: Sequence[Input], classes: Sequence[str], guard: OutputGuard) -> None:
        """Refuses the job if it would replace other files, or mix its crops with those of other classes."""
        self._names = crops.output_names
        self._found: dict[Path, list[_Earlier]] = defaultdict(list)
        own_folders = {crops.folder / file_name(name) for name in classes}
        guard.check_folder(crops.folder)
        _refuse_mixing(own_folders, inputs)
        origins = {self._names.name(origin): origin for origin in inputs} if crops.folder.is_dir() else {}
        for folder, name, frame, path in _crops_of(origins, crops.folder):
            origin = origins[name]
            if frame < origin.start or not (folder in own_folders or is_ours(path, "crop")):
                continue
            # Those in another folder may have been sorted by hand, and those of a live source cannot be made again.
            can_be_remade = folder in own_folders and (origin.is_file or origin.kind == "image" or origin.start)
            guard.check(path, "crop" if can_be_remade else None, "Choose another folder for the crops")
            self._found[name].append(_Earlier(frame, path, _version(path)))
        for earlier in self._found.values():
            earlier.sort(reverse=True)

    def remove(self, origin: Input, up_to: int | None = None) -> None:
        """Delete those that were not replaced, of the frames up to this one or of all."""
        earlier = self._found.get(self._names.name(origin)) if self._found else None
        while earlier and (up_to is None or earlier[-1].frame <= up_to):
            crop = earlier.pop()
            with suppress(FileNotFoundError):
                if _version(crop.path) == crop.version:
                    crop.path.unlink()


def _refuse_mixing(own_folders: set[Path], inputs: Sequence[Input]) -> None:
    places = {folder.resolve() for folder in own_folders}
    for folder in {Path(origin.location).parent for origin in inputs if origin.is_file}:
        if not places.isdisjoint((folder.resolve(), *folder.resolve().parents)):
            raise OutputError(f"Crops would be written among the inputs in {folder}. Choose another folder.")


def _crops_of(origins: dict[Path, Input], root: Path) -> Iterator[tuple[Path, Path, int, Path]]:
    """Each file that is named like a crop of these inputs: its class's folder, its input's name, its frame, itself."""
    parents = {name.parent for name in origins}
    for folder in root.iterdir() if parents else ():
        for parent in parents:
            for file in os.listdir(folder / parent) if os.path.isdir(folder / parent) else ():  # noqa: PTH112, PTH208
                for pattern in (r"(.+)()-[0-9]+\.jpg", r"(.+)-([0-9]{6,})-[0-9]+\.jpg"):
                    if (match := re.fullmatch(pattern, file)) and parent / match[1] in origins:
                        yield folder, parent / match[1], int(match[2] or 0), folder / parent / file


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns
