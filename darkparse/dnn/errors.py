"""Errors that both `except cv2.error` and `except DarkparseError` catch."""

from collections.abc import Iterator
from contextlib import contextmanager

from darkparse.errors import DarkparseError
from darkparse.sources.opencv import cv2


class DnnError(DarkparseError, cv2.error):  # type: ignore[misc]
    """Raised wherever OpenCV 4 would raise `cv2.error`."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.msg = self.err = message


@contextmanager
def as_dnn_error() -> Iterator[None]:
    try:
        yield
    except DarkparseError as error:
        raise DnnError(str(error)) from None
