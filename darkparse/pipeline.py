"""Frames through a model: several at once, in order, in bounded memory.

Each worker takes its frames through every stage, from decoding the file to NMS, so stages overlap and no core waits
for another. On a CPU that means one frame a core on a one-thread session, which beats both batches and a session that
spreads one frame over all cores. Other devices take a few frames a call.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from darkparse.detection.results import Detections
from darkparse.errors import SourceError
from darkparse.outputs.frame import Frame
from darkparse.sources.shots import Source, pixels_of, shots_of
from darkparse.sources.video import Shot

if TYPE_CHECKING:
    from darkparse.model import Criteria, Model

_In = TypeVar("_In")
_Out = TypeVar("_Out")

_MOST_DEVICE_WORKERS = 8  # each holds up to two batches of frames


@dataclass(frozen=True)
class Pipeline(Generic[_Out]):
    """`criteria` are a detector's, and `top` a classifier's. `finish` is a last stage, which runs on the workers."""

    model: Model
    criteria: Criteria | None
    top: int
    finish: Callable[[Frame], _Out]

    def run(self, source: Source, every: int = 1) -> Generator[_Out | SourceError, None, None]:
        """What `finish` makes of each frame, or the reason why a file could not be read."""
        threads = self.model.threads
        workers = threads if self.model.device == "cpu" else min(threads, _MOST_DEVICE_WORKERS)
        batch = self.model.runner(self.model.size).batch_size
        with closing(shots_of(source, every, max(1, threads // 4))) as shots:
            for live, series in groupby(shots, lambda shot: isinstance(shot, Shot) and shot.live):
                first = [] if live else list(islice(series, workers))
                rest = chain(_drained(first), series)  # noqa: B031  (the same group, continued)
                if len(first) < workers or workers == batch == 1:
                    # A live frame must not wait in a queue, and a few pictures cannot keep every worker busy.
                    for shot in rest:
                        yield from self._process(threads, [shot])
                    continue
                with closing(in_order(partial(self._process, 1), _batches(rest, batch), workers)) as results:
                    yield from chain.from_iterable(results)

    def _process(self, threads: int, shots: list[Shot | SourceError]) -> list[_Out | SourceError]:
        loaded = [self._load(shot) for shot in shots]
        prepared = [self.model.prepare(shot.image) for shot in loaded if isinstance(shot, Shot)]
        tensors = [tensor for tensor, _ in prepared]
        outputs = []
        if tensors:
            batch = tensors[0][None] if len(tensors) == 1 else np.stack(tensors)
            outputs = self.model.runner(self.model.size).run(batch, threads)
        results: list[_Out | SourceError] = []
        rows = iter(enumerate(prepared))
        for shot in loaded:
            if isinstance(shot, SourceError):
                results.append(shot)
                continue
            row, (_, placement) = next(rows)
            own = [output[row : row + 1] for output in outputs]
            found = self.model.decode(own, placement, self.criteria) if self.criteria else self._no_boxes()
            ranked = () if self.criteria else self.model.rank(own, self.top)
            frame = Frame(shot.origin, shot.number, shot.time, shot.fps, *placement.picture, shot.image, found, ranked)
            results.append(self.finish(frame))
        return results

    def _load(self, shot: Shot | SourceError) -> Shot | SourceError:
        if isinstance(shot, SourceError):
            return shot
        try:
            return shot._replace(image=pixels_of(shot, alpha=self.model.network.input.channels == 4))
        except SourceError as error:
            return error

    def _no_boxes(self) -> Detections:
        return Detections(
            np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64), self.model.names
        )


def in_order(work: Callable[[_In], _Out], items: Iterable[_In], workers: int) -> Generator[_Out, None, None]:
    """Like `map`, on several threads. It reads at most two items a worker ahead of its caller."""
    pending: deque[Future[_Out]] = deque()
    pool = ThreadPoolExecutor(workers, "darkparse")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) >= 2 * workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _batches(items: Iterator[_In], size: int) -> Iterator[list[_In]]:
    while batch := list(islice(items, size)):
        yield batch


def _drained(items: list[_In]) -> Iterator[_In]:
    while items:
        yield items.pop(0)
