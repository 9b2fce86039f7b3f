"""OpenCV, imported in one place so that a server without libGL gets a remedy instead of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from threading import RLock
from typing import Any

from darkparse.errors import DarkparseError

try:
    cv2: Any = import_module("cv2")  # untyped, because its stubs differ between versions 4 and 5
except ImportError as cause:
    raise DarkparseError(
        f"OpenCV cannot be loaded ({cause}). Install libgl1 and libglib2.0-0, "
        "or replace the package opencv-python with opencv-python-headless."
    ) from None

# A failure is reported once, by darkparse. Level 0 is silent, and the function moved during OpenCV 4.
getattr(cv2.utils, "logging", cv2).setLogLevel(0)

_lock = RLock()  # a generator that holds this block may be collected at any point
_threads_before: list[int] = []


@contextmanager
def without_threads() -> Iterator[None]:
    """For when every core has a worker already: OpenCV's own threads would spin on them. Uses may end in any order."""
    with _lock:
        _threads_before.append(cv2.getNumThreads())
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _lock:
            cv2.setNumThreads(_threads_before.pop())
