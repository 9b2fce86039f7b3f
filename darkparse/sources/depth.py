"""From 16 bits, floats and other deep pixels to the 8 bits that a network takes."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import SourceError

PixelRange: TypeAlias = tuple[float, float] | Literal["auto"]
"""The values of black and white. With "auto" they are each image's lowest and highest."""

_FULL_16_BITS = (0, 2**16 - 1)
_LEAST_16_BIT_SPAN = 2**14  # sensors of 10 to 14 bits stay below it, and would turn nearly flat
_BRIGHTEST_FLOAT = 1.5  # sharpening and resampling overshoot 1
_BAND_VALUES = 1 << 20


def as_pixel_range(value: str | Sequence[float] | None) -> PixelRange | None:
    """From "auto", two numbers, or text such as "0,4095"."""
    if value is None:
        return None
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        black, white = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        black = white = 0
    if not 0 < abs(white - black) < math.inf:
        raise SourceError(f"{value!r} is no range of pixel values. Give black and white, as 0,4095, or auto.")
    return black, white


def in_8_bits(
    image: NDArray[Any], name: str, wanted: PixelRange | None, declared: tuple[float, float] | None = None
) -> NDArray[np.uint8]:
    """The user's `wanted` range applies to deep images only, and wins over the one that the file declares."""
    if image.dtype == np.uint8:
        return image if declared in (None, (0, 255)) else _scaled(image, *declared or (0, 255))
    black, white = _extremes(image) if wanted == "auto" else wanted or declared or _usual_range(image, name)
    if image.dtype == np.uint16 and (black, white) == _FULL_16_BITS:  # the upper bits, as OpenCV gives Darknet
        upper: NDArray[np.uint8] = np.right_shift(image, 8, out=np.empty(image.shape, np.uint8), casting="unsafe")
        return upper
    return _scaled(image, black, white)


def _usual_range(image: NDArray[Any], name: str) -> tuple[float, float]:
    lowest, highest = _extremes(image)
    if image.dtype == np.uint16 and not 0 < highest - lowest < _LEAST_16_BIT_SPAN:
        return _FULL_16_BITS
    if image.dtype.kind == "f" and lowest >= 1 - _BRIGHTEST_FLOAT and highest <= _BRIGHTEST_FLOAT:
        return 0, 1
    raise SourceError(
        f"{name} holds {image.dtype.name} values from {lowest:g} to {highest:g}, and does not say which are black and "
        "white. Give those with --pixel-range (pixel_range= in Python), such as 0,4095 for 12 bits, or auto."
    )


def _extremes(image: NDArray[Any]) -> tuple[float, float]:
    colours = image[..., :3] if image.ndim == 3 else image
    lowest, highest = float(colours.min()), float(colours.max())
    if math.isfinite(lowest + highest):
        return lowest, highest
    known = np.isfinite(colours)  # maps mark missing values as NaN
    if not known.any():
        return 0, 0
    return float(colours.min(where=known, initial=np.inf)), float(colours.max(where=known, initial=-np.inf))


def _scaled(image: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    pixels, rows = np.empty(image.shape, np.uint8), _BAND_VALUES // image[0].size + 1
    for top in range(0, len(image), rows):
        band = (image[top : top + rows] - np.float64(black)) * (255 / (white - black or 1))
        pixels[top : top + rows] = np.nan_to_num(band.clip(0, 255), copy=False).round()
    return pixels
