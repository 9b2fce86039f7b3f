"""From what a user typed to the images, videos and streams that it stands for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from darkparse.errors import SourceError
from darkparse.files.paths import StrPath, expanded
from darkparse.sources.images import is_animation, page_offsets
from darkparse.sources.lists import arriving_references, read_list
from darkparse.sources.searching import files_in, files_matching, pattern_root
from darkparse.sources.suffixes import IMAGE_SUFFIXES, LIST_SUFFIXES, MEDIA_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from darkparse.sources.urls import is_url, without_secrets

_ANIMATED_SUFFIXES = (".gif", ".png", ".webp", ".avif")


class Page(NamedTuple):
    """One of a TIFF's several pages. `number` counts from 1."""

    number: int
    offset: int


@dataclass(frozen=True, slots=True, repr=False)
class Input:
    """One image, video or stream. `location` may hold a password, so only `name` is ever shown."""

    location: str
    kind: Literal["image", "video", "stream", "camera"]
    root: str | None = None  # the folder that it was found under
    start: int = 0  # the first frame that is wanted
    page: Page | None = None
    masked: str = ""  # a URL's name, kept because another machine of a cluster would give it another

    def __post_init__(self) -> None:
        if not self.masked and is_url(self.location):
            object.__setattr__(self, "masked", without_secrets(self.location))

    @property
    def is_file(self) -> bool:
        return self.kind in ("image", "video") and not is_url(self.location)

    @property
    def is_animation(self) -> bool:
        return self.kind == "video" and suffix_of(self.location) in _ANIMATED_SUFFIXES

    @property
    def name(self) -> str:
        if self.masked:
            return self.masked
        return f"{self.location}#page={self.page.number}" if self.page and self.page.number > 1 else self.location

    @property
    def own_path(self) -> str:
        """What to name a file's outputs after: its path, or `scan.page-2.tif` for a later page of `scan.tif`."""
        if not (self.page and self.page.number > 1):
            return self.location
        path = Path(self.location)
        return str(path.with_stem(f"{path.stem}.page-{self.page.number}"))

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"


class RawFrame(NamedTuple):
    """A frame before the network has seen it. An image has no number, and its file is read later, by a worker."""

    origin: Input
    image: Any = None
    number: int | None = None
    time: float | None = None
    fps: float | None = None
    live: bool = False


def inputs_of(source: StrPath | int) -> list[Input]:
    """Only a string can be a pattern or a camera's number, and only where no file has that name."""
    text = str(source) if isinstance(source, int) else expanded(source)
    if isinstance(source, int) or re.fullmatch(r"/dev/video\d+", text):
        return [Input(text.removeprefix("/dev/video"), "camera")]
    if text == "-":
        return list(chain.from_iterable(arriving_inputs()))
    if is_url(text):
        return [_at_url(text)]
    if os.path.isdir(text):  # noqa: PTH112  (never raises)
        return _some(_inputs(files_in(text), text), f"{text} holds no images or videos")
    if os.path.lexists(text):
        return _some(_inputs(_listed(Path(text)) if _is_list(text) else [text]), f"{text} lists no paths")
    if isinstance(source, str) and re.fullmatch(r"[0-9]{1,3}", text):
        return [Input(text, "camera")]
    if re.match(r"\s*\w+\b[^!]*!.*\bappsink\b|\s*\w+src\b[^!]*!", text, re.DOTALL):
        raise SourceError(  # without the pipeline, which may hold a password
            "The source is a GStreamer pipeline, which darkparse does not run. Run it with gst-launch-1.0, with "
            "`jpegenc ! multipartmux ! tcpserversink host=127.0.0.1 port=5000` in place of appsink, "
            "and give tcp://127.0.0.1:5000 as the source."
        )
    if not (isinstance(source, str) and glob.has_magic(text)):
        raise SourceError(f"{without_secrets(text)}: No such file or folder. Check the path.")
    if matches := files_matching(text):
        return list(_inputs(matches, str(pattern_root(text))))
    raise SourceError(f"No image or video matches {without_secrets(text)}. Check the pattern; ** searches subfolders.")


def arriving_inputs() -> Iterator[list[Input]]:
    """What standard input lists, in the groups of whole lines in which it arrives."""
    references = None
    for references in arriving_references():
        yield list(_inputs(references))
    if not references:
        raise SourceError("Standard input lists no paths. Give a path or a URL on each line.")


def _is_list(path: str) -> bool:
    """A list by its suffix, or a pipe such as the shell's `<(find ...)`."""
    return suffix_of(path) in LIST_SUFFIXES or (suffix_of(path) not in MEDIA_SUFFIXES and Path(path).is_fifo())


def _listed(list_file: Path) -> list[str]:
    """An entry that is missing stays as it is written, and is reported when its turn comes."""
    rows = read_list(list_file)
    if rows and not any(
        path or is_url(reference) or suffix_of(reference) in MEDIA_SUFFIXES for reference, _, path in rows
    ):
        first = without_secrets(rows[0].reference[:200])
        raise SourceError(
            f"{list_file}:{rows[0].line}: it lists nothing that exists, starting with {first}. Check its paths."
        )
    return [str(path) if path and path != Path(reference) else reference for reference, _, path in rows]


def _inputs(locations: Iterable[str], root: str | None = None) -> Iterator[Input]:
    for location in locations:
        if is_url(location):
            yield _at_url(location)
        elif (suffix := suffix_of(location)) in (".tif", ".tiff"):
            yield from _pages(Input(location, "image", root))
        else:
            is_video = suffix in VIDEO_SUFFIXES or (suffix in _ANIMATED_SUFFIXES and is_animation(location))
            yield Input(location, "video" if is_video else "image", root)


def _pages(tiff: Input) -> list[Input]:
    try:
        offsets = page_offsets(tiff.location)
    except SourceError:  # reported when its turn comes
        return [tiff]
    return [replace(tiff, page=Page(*page)) for page in enumerate(offsets, 1)] if len(offsets) > 1 else [tiff]


def _at_url(location: str) -> Input:
    try:
        url = urlsplit(location)
    except ValueError:
        return Input(location, "stream")
    is_image = url.scheme in ("http", "https") and suffix_of(url.path) in IMAGE_SUFFIXES
    return Input(location, "image" if is_image else "stream")


def _some(inputs: Iterable[Input], complaint: str) -> list[Input]:
    if not (found := list(inputs)):
        raise SourceError(f"{complaint}. Check that it is the right one.")
    return found
