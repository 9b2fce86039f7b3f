"""Showing annotated frames on the screen."""

import subprocess
import sys
import time

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import OutputError
from darkparse.outputs.frame import Frame
from darkparse.sources.opencv import cv2

_TITLE = "darkparse"
_QUIT_KEYS = (ord("q"), 27)
_LARGEST_SIDE = 1280


class PreviewWindow:
    """An image stays until a key is pressed, and a video plays no faster than it was recorded."""

    def __init__(self) -> None:
        # Where it finds no screen, OpenCV's Qt aborts the whole process, so another process tries first.
        probe = subprocess.run([sys.executable, "-P", "-c", "import cv2; cv2.namedWindow('_')"], capture_output=True)
        if probe.returncode:
            raise OutputError("No window can be opened: there is no screen, or OpenCV is headless. Save with -o.")
        self._last: tuple[float, float] | None = None  # the video's time and the clock's, at the frame before
        self._opened = False

    def show(self, frame: Frame, image: NDArray[np.uint8]) -> bool:
        """Whether to go on. Q, Escape and closing the window stop the job."""
        if not self._opened:
            scale = min(1, _LARGEST_SIDE / max(frame.width, frame.height))
            cv2.namedWindow(_TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
            cv2.resizeWindow(_TITLE, round(scale * frame.width), round(scale * frame.height))
            self._opened = True
        cv2.imshow(_TITLE, image)
        until = float("inf") if frame.time is None else 0
        if frame.time is not None and frame.origin.is_file and self._last:
            until = self._last[1] + frame.time - self._last[0]
        while True:  # in short waits, to notice Ctrl-C and a closed window
            key = cv2.waitKey(int(np.clip(1000 * (until - time.monotonic()), 1, 50)))
            if key in _QUIT_KEYS or cv2.getWindowProperty(_TITLE, cv2.WND_PROP_VISIBLE) == 0:
                return False
            if key >= 0 or time.monotonic() >= until:
                self._last = None if frame.time is None else (frame.time, time.monotonic())
                return True

    def close(self) -> None:
        cv2.destroyAllWindows()
