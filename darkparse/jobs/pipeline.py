"""Frames through a model: several at once, in order, in bounded memory.

Each worker takes a batch through every stage, from decoding the files to NMS, by the rule in `runtime/workers.py`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain, groupby
from math import prod
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from darkparse.detection.criteria import Criteria
from darkparse.detection.results import Detections, Prediction
from darkparse.errors import SourceError, require_at_least
from darkparse.jobs.motion import MotionGate, StillFrame
from darkparse.jobs.protocol import Model
from darkparse.outputs.frame import Frame
from darkparse.runtime.workers import LARGEST_BATCH, batches_of, fewest_to_spread, in_order, lazy_batches_of
from darkparse.sources.frames import (
    Source,
    SourcePart,
    VideoReader,
    is_at_hand,
    parts_of,
    pixels_of,
    raw_frames_of,
)
from darkparse.sources.listing import RawFrame
from darkparse.tracking.tracker import FrameTracker

if TYPE_CHECKING:
    from darkparse.tracking.places import SceneLayout

_In = TypeVar("_In")
_Out = TypeVar("_Out")
_Entry = RawFrame | SourceError

_MOST_DEVICE_WORKERS = 8  # each holds up to two batches of frames
# Limits of a batch on a CPU.
_MOST_FLOPS = 4e9
_MOST_PIXELS = 3840 * 2160


@dataclass(frozen=True)
class Pipeline(Generic[_Out]):
    """`criteria` are a detector's, and `top` a classifier's. `finish` is a last stage, such as drawing.

    A `tracker` and a `gate` need the frames in order, so they run in the caller's thread, and then so does
    `finish`. Boxes outside the `layout`'s region of interest are dropped before either.
    """

    model: Model
    criteria: Criteria | None
    top: int
    finish: Callable[[Frame], _Out]
    tracker: FrameTracker | None = None
    gate: MotionGate | None = None
    layout: SceneLayout | None = None

    def run(self, source: Source, every: int = 1) -> Generator[_Out | SourceError, None, None]:
        """What `finish` makes of each frame, or the reason why a file could not be read."""
        if not (self.tracker or self.gate):
            yield from self._spread(source, every)
            return
        criteria = self.tracker.criteria if self.tracker else self.criteria
        unordered = Pipeline(self.model, criteria, self.top, _as_it_is, None, self.gate, self.layout)
        last: Frame | None = None
        with closing(unordered._spread(source, every)) as results:
            for result in results:
                if not isinstance(result, Frame):
                    yield result
                    continue
                if last and result.is_still:  # were it empty, the tracks of things at rest would end
                    result = replace(result, detections=last.detections, predictions=last.predictions)
                last = result
                yield self.finish(self.tracker.follow(result) if self.tracker else result)

    def _spread(self, source: Source, every: int) -> Generator[_Out | SourceError, None, None]:
        threads = self.model.threads
        workers = threads if self.model.device == "cpu" else min(threads, _MOST_DEVICE_WORKERS)
        batcher = _Batcher(self.model, workers, is_at_hand(source), tiled=bool(self.criteria and self.criteria.tile))
        enough = min(workers, fewest_to_spread(workers))
        with closing(parts_of(source, every, max(1, threads // 4))) as unmarked:
            parts = map(self.gate.marked, unmarked) if self.gate else unmarked
            for live, series in groupby(parts, lambda part: isinstance(part, RawFrame) and part.live):
                first = [] if live else _first_images(enough, series)
                rest = chain(_drained(first), series)  # noqa: B031  (the same group, continued)
                is_long = len(first) == enough or any(isinstance(part, VideoReader) for part in first)
                if not is_long or workers == batcher.largest == 1:
                    # A live frame must not wait in a queue, and a few images cannot keep every worker busy.
                    yield from self._one_by_one(raw_frames_of(rest))
                    continue
                with closing(in_order(partial(self._work, batcher), batcher.batches(rest), workers)) as done:
                    for results, left in done:
                        yield from results
                        yield from self._one_by_one(left)

    def _one_by_one(self, entries: Iterable[_Entry]) -> Iterator[_Out | SourceError]:
        for entry in entries:
            yield from self._process(self.model.threads, [self._load(entry)])

    def _work(self, batcher: _Batcher, batch: Iterable[_Entry]) -> tuple[list[_Out | SourceError], Iterable[_Entry]]:
        """The results, and the images that were left unread because those before them were unexpectedly large."""
        left = deque(batch)
        loaded: list[_Entry] = []
        while left and len(loaded) < batcher.size():
            loaded.append(batcher.noticed(self._load(left.popleft())))
        return self._process(1, loaded), left

    def _load(self, entry: _Entry) -> _Entry:
        if isinstance(entry, SourceError):
            return entry
        try:
            return entry._replace(image=pixels_of(entry, self.model.network.takes_alpha, self.model.pixel_range))
        except SourceError as error:
            return error

    def _process(self, threads: int, entries: list[_Entry]) -> list[_Out | SourceError]:
        frames = self._frames(threads, [raw for raw in entries if isinstance(raw, RawFrame)])
        return [self.finish(next(frames)) if isinstance(entry, RawFrame) else entry for entry in entries]

    def _frames(self, threads: int, raws: list[RawFrame]) -> Iterator[Frame]:
        timestamp = datetime.now().astimezone() if raws and raws[0].live else None  # a live frame comes alone
        answers = self._answers(threads, [raw.image for raw in raws if not isinstance(raw, StillFrame)])
        for raw in raws:
            is_still = isinstance(raw, StillFrame)
            boxes, ranked = (Detections.empty(), ()) if is_still else next(answers)
            height, width = raw.image.shape[:2]
            if self.layout:
                boxes = self.layout.of_interest(boxes, (width, height))
            place = raw.origin, raw.number, raw.time, raw.fps
            yield Frame(*place, width, height, raw.image, boxes, ranked, raw.live, timestamp, is_still)

    def _answers(self, threads: int, images: list[Any]) -> Iterator[tuple[Detections, Sequence[Prediction]]]:
        if self.criteria:
            return ((found, ()) for found in self.model.detect_batch(images, self.criteria, threads))
        nothing = Detections.empty(self.model.names)
        return ((nothing, ranked) for ranked in self.model.classify_batch(images, self.top, threads))


def largest_batch(model: Model, tiled: bool, pixels: int) -> int:
    """How many frames a worker takes when there are plenty. `pixels` are those of the largest so far, or 0."""
    if tiled:  # one image's tiles are a batch
        return 1
    affordable = max(min(int(_MOST_FLOPS / max(model.network.flops, 1)), LARGEST_BATCH), model.batch_size)
    needed = 1 if model.device == "cpu" else model.batch_size  # a CPU gains too little from a batch to wait for one
    return max(needed, min(affordable, _MOST_PIXELS // pixels if pixels else 1))


class _Batcher:
    """Cuts a source into batches, which shrink when its images turn out to be large."""

    def __init__(self, model: Model, workers: int, at_hand: bool, tiled: bool) -> None:
        self._fitting = lru_cache(maxsize=1)(partial(largest_batch, model, tiled))
        least = self._fitting(0)
        self.largest = self._fitting(1) if at_hand else least  # waiting for more would hold up slow sources
        self._ahead = workers if self.largest > least else 1
        self._pixels = 0

    def size(self) -> int:
        return min(self.largest, self._fitting(self._pixels))

    def noticed(self, entry: _Entry) -> _Entry:
        if isinstance(entry, RawFrame) and isinstance(entry.image, np.ndarray):
            self._pixels = max(self._pixels, prod(entry.image.shape[:2]))
        return entry

    def batches(self, parts: Iterable[SourcePart]) -> Iterator[Iterable[_Entry]]:
        for reader, series in groupby(parts, lambda part: part if isinstance(part, VideoReader) else None):
            if isinstance(reader, VideoReader):
                yield from lazy_batches_of(map(self.noticed, reader), self.size)
            else:
                yield from batches_of(map(self.noticed, raw_frames_of(series)), self.size, self._ahead)


def stream_frames(
    model: Model,
    source: Source,
    criteria: Criteria | None,
    *,
    top: int,
    every: int,
    track: bool,
    on_error: Callable[[SourceError], object] | None,
) -> Generator[Frame, None, None]:
    """What `Model.stream` gives. Its arguments are checked at once, and the source at the first frame."""
    require_at_least(1, every=every)
    tracker = FrameTracker(criteria, every) if track else None
    results = Pipeline(model, criteria, top, _as_it_is, tracker).run(source, every)

    def frames() -> Generator[Frame, None, None]:
        with closing(results):
            for result in results:
                if isinstance(result, Frame):
                    yield result
                elif on_error:
                    on_error(result)
                else:
                    raise result

    return frames()


def _as_it_is(frame: Frame) -> Frame:
    return frame


def _first_images(count: int, parts: Iterator[SourcePart]) -> list[SourcePart]:
    """`count` images, or as many as come before a video."""
    first: list[SourcePart] = []
    for part in parts:
        first.append(part)
        if len(first) == count or isinstance(part, VideoReader):
            break
    return first


def _drained(items: list[_In]) -> Iterator[_In]:
    while items:
        yield items.pop(0)
