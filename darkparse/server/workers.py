"""The threads that decode images and run the model, behind a queue of bounded length."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from starlette.exceptions import HTTPException

from darkparse.detection.criteria import Criteria
from darkparse.detection.preprocessing import Pixels
from darkparse.errors import ModelError, SourceError, logger
from darkparse.jobs.pipeline import largest_batch
from darkparse.model import Model
from darkparse.outputs.frame import Frame
from darkparse.runtime.workers import fair_share
from darkparse.server.limits import Limits
from darkparse.sources.images import TooManyPixels, read_image
from darkparse.sources.listing import Input
from darkparse.sources.opencv import cv2

_ORIGIN = Input("upload", "image")


class Answer(NamedTuple):
    """`total_seconds` is `detect_seconds` and the time to decode. Images that run together share both evenly."""

    frame: Frame
    detect_seconds: float
    total_seconds: float


class _Refusal(NamedTuple):
    """Not an exception, whose traceback would keep the upload until the next collection."""

    status: int
    message: str


@dataclass(frozen=True, eq=False)
class _Request:
    image: bytes
    criteria: Criteria
    result: asyncio.Future[Answer | _Refusal]


_Results = dict[_Request, Answer | _Refusal]

_FAILED = _Refusal(500, "The server failed on this image. Its own output says why.")
_ABANDONED = _Refusal(400, "The client has left.")


class Workers:
    """They follow `runtime/workers.py`, but requests do not wait their turn for all cores: only a lone one gets those.

    Threads start with the first requests, and sleep while there are none.
    """

    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._limits = model, limits
        self._pool = ThreadPoolExecutor(model.threads, "darkparse")
        self._first_thread = ThreadPoolExecutor(1, "darkparse")  # a pool would pass lone requests around, cache-cold
        self._waiting: deque[_Request] = deque()
        self._lock = Lock()
        self._unanswered = self._working = 0

    def warm_up(self, criteria: Criteria) -> None:
        """Pay now for all that a first request would."""
        _, blank = cv2.imencode(".jpg", np.zeros((*self._model.size[::-1], 3), np.uint8))
        for threads in (None, 1):
            self._model.detect_batch([self._decoded(blank.tobytes())], criteria, threads)

    async def detect(self, image: bytes, criteria: Criteria, hang_up: Callable[[], Awaitable[Any]]) -> Answer:
        """If `hang_up` returns first, the image leaves the queue, as nobody waits for its answer."""
        if self._unanswered >= self._model.threads + self._limits.waiting:
            raise HTTPException(503, "The server's queue is full. Try again, or send fewer images.")
        request = _Request(image, criteria, asyncio.get_running_loop().create_future())
        with self._lock:
            self._unanswered += 1
            self._waiting.append(request)
            if self._working < self._model.threads:
                self._working += 1
                (self._first_thread if self._working == 1 else self._pool).submit(self._work)
        gone = asyncio.ensure_future(hang_up())
        gone.add_done_callback(lambda _: _deliver({request: _ABANDONED}))
        try:
            result = await request.result
        finally:
            gone.cancel()
            with self._lock:
                self._unanswered -= 1
                if request in self._waiting:
                    self._waiting.remove(request)
        if isinstance(result, _Refusal):
            raise HTTPException(*result)
        return result

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._working -= 1
                    return
                first = self._waiting.popleft()
            results: _Results = {}
            try:
                self._answer(first, results)
            except ModelError as error:
                logger.error("Error: %s", error)
                results |= {one: _Refusal(500, str(error)) for one, result in results.items() if result is _FAILED}
            except Exception as error:  # such as a lack of memory, which the next image may not meet
                logger.error("Error: a request failed: %r", error)
            first.result.get_loop().call_soon_threadsafe(_deliver, results)

    def _answer(self, first: _Request, results: _Results) -> None:
        """Each request is in `results` from the moment that it is taken, so that none goes unanswered."""
        started, images = time.perf_counter(), dict[_Request, Pixels]()
        request: _Request | None = first
        while request:
            results[request] = _FAILED
            try:
                images[request] = self._decoded(request.image)
            except SourceError as error:
                results[request] = _Refusal(413 if isinstance(error, TooManyPixels) else 400, str(error))
            request = self._next_in_batch(first.criteria, list(images.values())) if images else None
        decoded = time.perf_counter()
        found = self._model.detect_batch(list(images.values()), first.criteria, 1 if self._unanswered > 1 else None)
        ended = time.perf_counter()
        for (request, image), boxes in zip(images.items(), found, strict=True):
            frame = Frame(_ORIGIN, None, None, None, image.shape[1], image.shape[0], image, boxes)
            results[request] = Answer(frame, (ended - decoded) / len(images), (ended - started) / len(images))

    def _next_in_batch(self, criteria: Criteria, images: list[Pixels]) -> _Request | None:
        """The next request, if it can run with these images and the other threads are left their share."""
        largest = max(image.shape[0] * image.shape[1] for image in images)
        most = largest_batch(self._model, bool(criteria.tile), largest)
        with self._lock:
            has_room = len(images) < fair_share(self._unanswered, self._model.threads, most)
            is_alike = self._waiting and self._waiting[0].criteria == criteria
            return self._waiting.popleft() if has_room and is_alike else None

    def _decoded(self, image: bytes) -> Pixels:
        return read_image(
            image,
            name="The upload",
            alpha=self._model.network.takes_alpha,
            pixel_range=self._model.pixel_range,
            max_pixels=self._limits.pixels,
        )


def _deliver(results: _Results) -> None:
    for request, result in results.items():
        if not request.result.done():
            request.result.set_result(result)
