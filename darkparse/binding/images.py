"""Darknet's IMAGE, and the functions that make one."""

import os
from ctypes import POINTER, c_float, cast
from typing import Any

import numpy as np

from darkparse.detection.geometry import Resize
from darkparse.detection.sampling import Pixels, Plane, network_input
from darkparse.errors import SourceError
from darkparse.sources.images import as_pixels
from darkparse.sources.opencv import cv2


class IMAGE:
    """`data` is a ctypes array or pointer: planes of floats from 0 to 1, red first. It is read when it is used."""

    def __init__(self, w: int, h: int, c: int, data: Any = None) -> None:
        if min(w, h) < 1 or c not in (1, 3, 4):
            raise SourceError(f"An image needs a size above 0 and 1, 3 or 4 channels, not {w}x{h}x{c}.")
        self.w, self.h, self.c = w, h, c
        self._pixels: Pixels = np.zeros((h, w, c), np.uint8)  # as darkparse holds images, blue first
        self._floats = data

    def fitted(self, channels: int, size: tuple[int, int], rule: Resize) -> Plane:
        """As a network's input."""
        pixels = self._pixels
        if self._floats is not None:
            planes: Plane = np.ctypeslib.as_array(cast(self._floats, POINTER(c_float)), (self.c, self.h, self.w))
            if (self.c, self.w, self.h) == (channels, *size):
                return planes
            pixels = _swapped(np.ascontiguousarray((planes.transpose(1, 2, 0) * 255).round().clip(0, 255), np.uint8))
        return network_input(as_pixels(pixels), channels, size, rule)[0]

    def hold(self, pixels: Pixels) -> None:
        self._pixels, self._floats = pixels, None


def make_image(w: int, h: int, c: int) -> IMAGE:
    """A black image."""
    return IMAGE(w, h, c)


def copy_image_from_bytes(image: IMAGE, data: Any) -> None:
    """Fill an image from interleaved RGB bytes."""
    values = np.frombuffer(data, np.uint8)
    if values.size != image.w * image.h * image.c:
        raise SourceError(
            f"An image of {image.w}x{image.h}x{image.c} takes {image.w * image.h * image.c:,} bytes, not "
            f"{values.size:,}. Resize the image to the size that was given to make_image."
        )
    image.hold(_swapped(values.reshape(image.h, image.w, image.c)))


def load_image(path: Any, w: int = 0, h: int = 0) -> IMAGE:
    """An image file in colour, stretched to `w` by `h` if both are given."""
    pixels = as_pixels(os.fsdecode(path))
    image = IMAGE(pixels.shape[1], pixels.shape[0], 3)
    image.hold(pixels)
    return _resized(image, w, h, "stretch") if w and h else image


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    return _resized(image, w, h, "letterbox")


def free_image(image: IMAGE) -> None:
    """Python frees it."""


def _resized(image: IMAGE, w: int, h: int, rule: Resize) -> IMAGE:
    return IMAGE(w, h, image.c, image.fitted(image.c, (w, h), rule).ctypes.data_as(POINTER(c_float)))


def _swapped(pixels: Pixels) -> Pixels:
    """A copy with red and blue exchanged."""
    code = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}.get(pixels.shape[2])
    return cv2.cvtColor(pixels, code) if code else pixels.copy()
