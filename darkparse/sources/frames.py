"""Any source as one series of frames, with each failure in the place of what could not be read."""

import os
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, pairwise
from threading import Lock
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import SourceError
from darkparse.sources.images import ImageLike, OpenFile, PillowImage, as_pixels, content_of, read_image
from darkparse.sources.listing import Input, RawFrame, inputs_of
from darkparse.sources.live import connect, live_frames
from darkparse.sources.pixels import PixelRange
from darkparse.sources.recorded import animated_frames, recorded_frames
from darkparse.sources.video import Video, declared_frames

Source: TypeAlias = ImageLike | int | Input | Iterable[ImageLike | int | Input]

_LONGEST_SKIP = 10  # frames
_ONE_IMAGE = (np.ndarray, bytes, bytearray, memoryview, PillowImage, OpenFile)


class VideoReader:
    """A video file's frames, which any thread may read. It is closed once the next part is asked for."""

    def __init__(self, frames: Generator[RawFrame | SourceError, None, None]) -> None:
        self._frames, self._lock = frames, Lock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> RawFrame | SourceError:
        with self._lock:
            return next(self._frames)

    def close(self) -> None:
        with self._lock:
            self._frames.close()


SourcePart: TypeAlias = RawFrame | VideoReader | SourceError


def raw_frames_of(parts: Iterable[SourcePart]) -> Iterator[RawFrame | SourceError]:
    for part in parts:
        yield from part if isinstance(part, VideoReader) else [part]


def is_at_hand(source: Source) -> bool:
    """Whether all of it is known now. Any other iterable may take its time over each item."""
    return isinstance(source, Collection) or not isinstance(source, Iterable)


def parts_of(source: Source, every: int = 1, threads: int = 1) -> Generator[SourcePart, None, None]:
    """`every` thins out videos and streams. `threads` decode a video."""
    is_batch = isinstance(source, np.ndarray) and source.ndim == 4
    is_single = isinstance(source, (str, *_ONE_IMAGE)) or not isinstance(source, Iterable)
    items: Any = [source] if is_single and not is_batch else source
    for position, item in enumerate(items):
        if isinstance(item, _ONE_IMAGE):
            yield RawFrame(Input(f"<image {position}>", "image"), _kept(item))
            continue
        if not isinstance(item, str | os.PathLike | int | Input):
            raise SourceError(f"A source must be a path, a URL, a camera or an image, not {type(item).__name__}.")
        try:
            inputs = [item] if isinstance(item, Input) else inputs_of(item)
        except SourceError as error:
            yield error
            continue
        more_items = isinstance(items, list | tuple) and position + 1 < len(items)
        for origin, following in pairwise(chain(inputs, [None])):
            assert origin
            if origin.kind == "image":
                yield RawFrame(origin)
                continue
            frames = _frames(origin, every, threads, is_last=following is None and not more_items)
            # Ctrl-C reaches only the caller's thread, so long skips and waits for a network stay there.
            if origin.is_file and max(origin.start, every) <= _LONGEST_SKIP:
                with closing(VideoReader(frames)) as reader:
                    yield reader
            else:
                yield from frames


def pixels_of(frame: RawFrame, alpha: bool, pixel_range: PixelRange | None = None) -> NDArray[np.uint8]:
    """Decode an image. This is the slow part of reading, so it is left to the workers."""
    if frame.image is not None:
        return as_pixels(frame.image, alpha=alpha, pixel_range=pixel_range)
    origin = frame.origin
    page = origin.page.offset if origin.page else None
    return read_image(origin.location, alpha=alpha, pixel_range=pixel_range, page=page, name=origin.name)


def count_frames(inputs: Iterable[Input], every: int = 1) -> int | None:
    """How many frames to expect, or None where a source does not tell."""
    total = 0
    for origin in inputs:
        if origin.kind == "image":
            total += 1
        elif origin.is_file and (declared := declared_frames(origin)):
            total += len(range(origin.start + -origin.start % every, declared, every))
        else:
            return None
    return total


def _kept(image: Any) -> Any:
    """The caller may refill its buffer or close its file before a worker comes to it."""
    if isinstance(image, np.ndarray | PillowImage):
        return image.copy()
    return content_of(image) if isinstance(image, OpenFile) else bytes(image)


def _frames(origin: Input, every: int, threads: int, is_last: bool) -> Generator[RawFrame | SourceError, None, None]:
    try:
        if origin.is_animation:
            yield from animated_frames(origin, every)
            return
        capture = connect(origin, threads)
        if isinstance(capture, Video) and capture.is_recording:
            with capture:
                yield from recorded_frames(capture, every)
        elif is_last:
            yield from live_frames(capture, every)
        else:
            capture.close()
            raise SourceError(f"{origin.name} never ends, so nothing after it would be read. Give it a run of its own.")
    except SourceError as error:
        yield error
