"""What the writers of every form of labels share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from darkparse.errors import logger
from darkparse.files.guard import OutputGuard
from darkparse.files.record import is_ours
from darkparse.files.writing import write_whole
from darkparse.outputs.frame import Frame
from darkparse.outputs.places import OutputNames, absolute
from darkparse.sources.images import write_image
from darkparse.sources.listing import Input

_FRAME_NUMBER = re.compile(r"_\d{6,}$")


class LabelWriter(ABC):
    """Labels mirror the inputs in `folder`. An image that has no file of its own is saved there too."""

    def __init__(self, folder: Path, output_names: OutputNames, names: Sequence[str], guard: OutputGuard) -> None:
        self._folder, self._output_names, self._names, self._guard = folder, output_names, names, guard

    @abstractmethod
    def planned(self, inputs: Iterable[Input]) -> Iterator[tuple[Path, str]]:
        """The first file of each input, and what it is for."""

    def without_own_frames(self, inputs: Sequence[Input]) -> list[Input]:
        """A search may have found what an earlier run saved here of the other inputs."""
        stems = {absolute(self._stem(origin, None)) for origin in inputs if not has_own_file(origin)}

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
            if origin.kind == "image" and not has_own_file(origin):
                self._check_frame(with_ending(self._stem(origin, None), ".jpg"))

    @abstractmethod
    def write(self, frame: Frame) -> None: ...

    @abstractmethod
    def close(self, is_whole: bool = True) -> None: ...

    def _check_frame(self, path: Path) -> None:
        self._guard.check(path, "frame", "Choose another folder")

    def _image(self, frame: Frame) -> tuple[Path, Path]:
        """Where a frame's image is, once it has been saved if need be, and its name below the folder."""
        if has_own_file(frame.origin):
            return Path(frame.origin.location), self._output_names.name(frame.origin)
        path = with_ending(self._stem(frame.origin, frame.index), ".jpg")
        write_image(self._guard.check(path, "frame", "Choose another folder"), frame.image, "frame")
        return path, path.relative_to(self._folder)

    def _stem(self, origin: Input, index: int | None) -> Path:
        path = self._folder / self._output_names.name(origin)
        return path.with_name(path.stem + ("" if index is None else f"_{index:06}"))

    def _first_stem(self, origin: Input) -> Path:
        return self._stem(origin, None if origin.kind == "image" else 0)


class FileForEach(LabelWriter):
    """A label file that exists may have been corrected by hand, so it is kept."""

    suffix: str
    _written = _kept = 0

    def planned(self, inputs: Iterable[Input]) -> Iterator[tuple[Path, str]]:
        return ((with_ending(self._first_stem(origin), self.suffix), origin.name) for origin in inputs)

    def write(self, frame: Frame) -> None:
        path = with_ending(self._stem(frame.origin, frame.index), self.suffix)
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


def has_own_file(origin: Input) -> bool:
    """False for a frame, a download and a page of a TIFF."""
    return origin.kind == "image" and origin.is_file and not origin.page


def with_ending(stem: Path, suffix: str) -> Path:
    return stem.with_name(stem.name + suffix)
