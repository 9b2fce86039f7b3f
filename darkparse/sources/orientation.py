"""Turning images and frames upright, by EXIF's numbers for the eight ways in which one can be stored."""

from typing import Any

from numpy.typing import NDArray

from darkparse.sources.opencv import cv2

SIDEWAYS = (5, 6, 7, 8)
"""The orientations that swap width and height."""

_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's code for each, after any transposing


def upright(image: NDArray[Any], orientation: int) -> NDArray[Any]:
    """This may reuse the image's memory."""
    if orientation in SIDEWAYS:
        image = cv2.transpose(image)
    if orientation in _FLIPS:
        image = cv2.flip(image, _FLIPS[orientation], image)
    return image
