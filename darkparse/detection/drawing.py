"""Boxes and their labels on a picture."""

import colorsys
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from darkparse.sources.opencv import cv2

Colour = tuple[int, ...]
Rectangle = tuple[int, int, int, int]

_LONGEST_NAME = 40


def draw_boxes(
    image: NDArray[np.uint8], boxes: Iterable[tuple[tuple[float, ...], float, int, str]]
) -> NDArray[np.uint8]:
    """A BGR copy of `image`. Boxes come best first, and the best one's label ends up on top."""
    canvas: NDArray[np.uint8] = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image[..., :3].copy()
    height, width = canvas.shape[:2]
    scale = (width + height) / 2
    thickness, font_size = max(1, round(scale / 300)), max(11, round(scale / 56))
    labels: list[NDArray[np.uint8]] = []
    taken: list[Rectangle] = []
    for xyxy, confidence, class_id, name in boxes:
        x1, y1, x2, y2 = np.clip(xyxy, 0, [width - 1, height - 1] * 2).round().astype(int).tolist()
        cv2.rectangle(canvas, (x1, y1), (x2, y2), _colour(class_id), thickness)
        text = f"{_legible(name) or class_id} {confidence:.0%}"
        labels.append(_label(text, _colour(class_id), font_size)[:height, :width])
        taken.append(_free_spot((x1 - thickness // 2, y1, x2, y2), labels[-1].shape, canvas.shape, taken[:100]))
    for label, (left, top, right, bottom) in zip(reversed(labels), reversed(taken), strict=True):
        canvas[top:bottom, left:right] = label
    return canvas


def _colour(class_id: int) -> Colour:
    """Hues a golden angle apart, so that neighbouring classes differ."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.58 + 0.618034 * class_id) % 1, 0.8, 0.95)[::-1])


def _free_spot(box: Rectangle, label: tuple[int, ...], canvas: tuple[int, ...], taken: list[Rectangle]) -> Rectangle:
    """Above the box if that is inside the picture and free; else inside it, if that leaves it visible; else below."""
    left, height = max(0, min(box[0], canvas[1] - label[1])), label[0]
    inside = (box[1], box[3] - height) if box[3] - box[1] > 2 * height else ()
    tops = [top for top in (box[1] - height, *inside, box[3]) if 0 <= top <= canvas[0] - height]
    spots = [(left, top, left + label[1], top + height) for top in tops or [0]]
    free = (a for a in spots if not any(a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3] for b in taken))
    return next(free, spots[0])


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which matplotlib ships, covers Latin, Greek and Cyrillic. Importing matplotlib would be slow."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


@lru_cache(maxsize=1024)
def _legible(name: str) -> str:
    """The name, or nothing if it would come out as empty boxes or, written right to left, backwards."""

    def glyph(char: str) -> bytes:
        return bytes(_font(16).getmask(char))

    name = unicodedata.normalize("NFC", " ".join(name.split()))[:_LONGEST_NAME]
    missing = glyph("\U0010ffff")
    drawable = all(glyph(char) != missing and unicodedata.bidirectional(char) not in ("R", "AL") for char in name)
    return name if drawable else ""


@lru_cache(maxsize=512)
def _label(text: str, colour: Colour, size: int) -> NDArray[np.uint8]:
    font, margin = _font(size), max(2, size // 4)
    patch = Image.new("RGB", (round(font.getlength(text)) + 2 * margin, sum(font.getmetrics()) + margin), colour)
    bright = np.dot(colour, (0.114, 0.587, 0.299)) > 140
    ImageDraw.Draw(patch).text((margin, margin // 2), text, "black" if bright else "white", font)
    return np.asarray(patch)
