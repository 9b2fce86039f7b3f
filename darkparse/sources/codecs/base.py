"""What every image format offers."""

import os
from abc import ABC, abstractmethod
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from darkparse.sources.opencv import cv2

DEEP = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH


class Encoded(ABC):
    """An image whose header has been read. A fault in the file is any exception, such as a ValueError."""

    size: tuple[int, int]
    """The upright width and height."""

    declared_range: tuple[float, float] | None = None
    """The values of black and white, if the file gives them."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name = file, name

    @abstractmethod
    def decode(self, alpha: bool) -> NDArray[Any]:
        """Upright and in OpenCV's channel order, with the file's own kind of number."""

    def pages(self) -> list[int]:
        """Where each page starts in the file."""
        return [0]

    def turn_to(self, offset: int) -> None:  # noqa: B027  (most formats have one page)
        """Make this the page that `size` and `decode` are about."""

    def _read_by_opencv(self, flags: int) -> NDArray[Any]:
        """From the file's path where OpenCV can open that, which takes a third of the memory."""
        path = getattr(self.file, "name", None)
        if not isinstance(path, str) or (os.name == "nt" and not path.isascii()):
            return decoded_by_opencv(self._content(), flags)
        return _checked(cv2.imread(os.fsencode(path), dst=None, flags=flags))

    def _content(self) -> bytes:
        self.file.seek(0)
        return self.file.read()


def decoded_by_opencv(content: Any, flags: int = cv2.IMREAD_COLOR) -> NDArray[Any]:
    return _checked(cv2.imdecode(np.frombuffer(content, np.uint8), flags))


def _checked(image: NDArray[Any] | None) -> NDArray[Any]:
    if image is None:
        raise ValueError("OpenCV cannot decode it")
    return image
