"""From decoded pixels to what a network takes: upright, in OpenCV's channel order, and of 8 bits."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import SourceError
from darkparse.sources.opencv import cv2

PixelRange: TypeAlias = tuple[float, float] | Literal["auto"]
"""The values of black and white. With "auto" they are each image's lowest and highest."""

ORIENTATION_TAG = 0x0112
SIDEWAYS = (5, 6, 7, 8)
"""EXIF's orientations that swap width and height."""

_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's code for each, after any transposing
_FLAT_SPAN = 4  # lossy formats blur a flat colour by this much
_FULL_16_BITS = (0, 2**16 - 1)
_LEAST_16_BIT_SPAN = 2**14  # sensors of 10 to 14 bits stay below it, and would turn nearly flat
_BRIGHTEST_FLOAT = 1.5  # sharpening and resampling overshoot 1
_BAND_VALUES = 1 << 20  # a large image is converted in bands, as each step would copy it


def upright(image: NDArray[Any], orientation: int) -> NDArray[Any]:
    """By EXIF's numbers for the eight ways in which an image can be stored. This may reuse its memory."""
    if orientation in SIDEWAYS:
        image = cv2.transpose(image)
    if orientation in _FLIPS:
        image = cv2.flip(image, _FLIPS[orientation], image)
    return image


def from_pillow(image: Any, alpha: bool) -> NDArray[Any]:
    """Upright and in OpenCV's channel order."""
    from PIL import ImageOps

    image.load()  # which turns a TIFF
    if image.getexif().get(ORIENTATION_TAG, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        deep = np.asarray(image)
        return deep.astype(np.uint16) if image.mode != "F" and deep.min() >= 0 and deep.max() < 2**16 else deep
    mode = "RGBA" if image.has_transparency_data else "RGB"
    channels, order = (4, cv2.COLOR_RGBA2BGRA) if alpha and mode == "RGBA" else (3, cv2.COLOR_RGB2BGR)
    pixels, rows = np.empty((image.height, image.width, channels), np.uint8), _BAND_VALUES // image.width + 1
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        cv2.cvtColor(np.asarray(band.convert(mode)), order, pixels[top : top + rows])
    return pixels


def is_flat(image: NDArray[Any]) -> bool:
    """Whether it is all of one colour, alpha aside."""
    colours = np.atleast_3d(image)[..., :3]
    sample = colours[:: len(colours) // 8 + 1, :: colours.shape[1] // 8 + 1]  # which settles it for a photo
    return all(np.ptp(part[..., at]) <= _FLAT_SPAN for part in (sample, colours) for at in range(colours.shape[2]))


def on_background(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """For an image that is drawn in its alpha, as icons and codes are: dark ink on white, or light ink on black."""
    if image.shape[2:] != (4,):
        return image
    colours, alpha = np.ascontiguousarray(image[..., :3]), np.ascontiguousarray(image[..., 3])
    if alpha.min() == alpha.max():
        return colours
    is_dark = sum(cv2.mean(colours, alpha)) < 3 * 128
    ink = cv2.multiply(~colours if is_dark else colours, cv2.merge([alpha] * 3), scale=1 / 255)
    shown: NDArray[np.uint8] = ~ink if is_dark else ink
    return shown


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
