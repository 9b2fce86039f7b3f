"""Pixels from a Pillow image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from darkparse.sources.opencv import cv2

_BAND_PIXELS = 1 << 22


def from_pillow(image: Image.Image, alpha: bool) -> NDArray[Any]:
    """Upright and in OpenCV's channel order. It is converted in bands, as each step would copy a large image."""
    image.load()  # which turns a TIFF
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        deep = np.asarray(image)
        return deep.astype(np.uint16) if image.mode != "F" and deep.min() >= 0 and deep.max() < 2**16 else deep
    mode = "RGBA" if image.has_transparency_data else "RGB"
    channels, order = (4, cv2.COLOR_RGBA2BGRA) if alpha and mode == "RGBA" else (3, cv2.COLOR_RGB2BGR)
    pixels, rows = np.empty((image.height, image.width, channels), np.uint8), _BAND_PIXELS // image.width + 1
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        cv2.cvtColor(np.asarray(band.convert(mode)), order, pixels[top : top + rows])
    return pixels
