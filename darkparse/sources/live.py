"""Cameras and streams: always the newest frame, and a new connection whenever one is lost."""

import atexit
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from queue import Empty, Queue
from threading import Event, Thread

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import SourceError, logger
from darkparse.sources.listing import Input, RawFrame
from darkparse.sources.opencv import cv2
from darkparse.sources.video import USUAL_FPS, Video

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 30.0


class Camera:
    """A webcam or another camera on this machine, through OpenCV. It is read as a `Video` is."""

    is_recording = False

    def __init__(self, origin: Input) -> None:
        self.origin, self._capture = origin, cv2.VideoCapture(int(origin.location))
        if not self._capture.isOpened():
            raise SourceError(
                f"Camera {origin.name} cannot be opened. Check that it is connected, allowed and not in use."
            )
        fps = float(self._capture.get(cv2.CAP_PROP_FPS))
        self.fps = fps if 0 < fps <= 1000 else USUAL_FPS

    def close(self) -> None:
        self._capture.release()

    def decoded(self) -> Iterator[NDArray[np.uint8]]:
        while self._capture.grab():
            if (image := self._capture.retrieve()[1]) is not None:
                yield image

    def pixels(self, frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return frame


def connect(origin: Input, threads: int = 1) -> Camera | Video:
    return Camera(origin) if origin.kind == "camera" else Video(origin, threads)


def live_frames(capture: Camera | Video, every: int) -> Iterator[RawFrame]:
    """Frames without end. Those that arrive while the caller is busy are dropped, but still counted.

    The thread that reads `capture` also closes it, as a second Ctrl-C ends the wait for that thread.
    """
    reader = _Reader(capture, every)
    reader.start()
    atexit.register(reader.stop)  # Python aborts if it exits while a thread is inside a decoder
    try:
        while True:
            try:
                newest = reader.newest.get(timeout=0.5)  # on Windows, only a timed wait notices Ctrl-C
            except Empty:
                continue
            if isinstance(newest, Exception):
                raise newest
            yield newest
    finally:
        reader.stop()
        atexit.unregister(reader.stop)


class _Reader(Thread):
    def __init__(self, capture: Camera | Video, every: int) -> None:
        super().__init__(name="darkparse-live", daemon=True)
        self.newest: Queue[RawFrame | Exception] = Queue(1)
        self._origin, self._capture, self._every = capture.origin, capture, every
        self._stopping = Event()
        self._number, self._began = capture.origin.start, time.monotonic()

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def run(self) -> None:
        try:
            self._read(self._capture)
            pause = FIRST_PAUSE_SECONDS
            while not self._stopping.is_set():
                logger.info("%s is not sending. Trying again in %g s.", self._origin.name, pause)
                if self._stopping.wait(pause):
                    return
                before = self._number
                with suppress(SourceError):
                    self._read(connect(self._origin), reconnected=True)
                pause = FIRST_PAUSE_SECONDS if self._number > before else min(2 * pause, LONGEST_PAUSE_SECONDS)
        except Exception as error:
            self._offer(error)

    def _read(self, capture: Camera | Video, reconnected: bool = False) -> None:
        with closing(capture):
            fps = capture.fps
            if reconnected:
                logger.info("%s is back.", self._origin.name)
            for frame in capture.decoded():
                if self._stopping.is_set():
                    return
                if self._number % self._every == 0:
                    seconds = time.monotonic() - self._began
                    self._offer(RawFrame(self._origin, capture.pixels(frame), self._number, seconds, fps, live=True))
                self._number += 1

    def _offer(self, newest: RawFrame | Exception) -> None:
        with suppress(Empty):
            self.newest.get_nowait()
        self.newest.put(newest)
