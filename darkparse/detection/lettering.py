"""Labels as small images."""

import unicodedata
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, ...]

_LONGEST_NAME = 40


@lru_cache(maxsize=1024)
def legible(name: str) -> str:
    """The name, or nothing if it would come out as empty boxes or, written right to left, backwards."""

    def glyph(char: str) -> bytes:
        return bytes(_font(16).getmask(char))

    name = unicodedata.normalize("NFC", " ".join(name.split()))[:_LONGEST_NAME]
    missing = glyph("\U0010ffff")
    drawable = all(glyph(char) != missing and unicodedata.bidirectional(char) not in ("R", "AL") for char in name)
    return name if drawable else ""


def label_size(text: str, font_size: int) -> tuple[int, int]:
    """Width and height."""
    words = [_ink(word, font_size) for word in text.split()]
    return sum(word.shape[1] for word in words), len(words[0])


def label(text: str, font_size: int, colour: Colour) -> NDArray[np.uint8]:
    """Black or white text, whichever stands out more, on a BGR colour."""
    return _shades(colour).take(np.concatenate([_ink(word, font_size) for word in text.split()], 1), 0)


@lru_cache(maxsize=4096)
def _ink(word: str, font_size: int) -> NDArray[np.uint8]:
    """How much of each pixel a word covers. Rendering is slow, and words recur far more often than whole labels."""
    font, margin = _font(font_size), round(font_size / 6)
    patch = Image.new("L", (round(font.getlength(word)) + 2 * margin, sum(font.getmetrics())))
    ImageDraw.Draw(patch).text((margin, 0), word, 255, font)
    return np.asarray(patch)


@lru_cache(maxsize=1024)
def _shades(colour: Colour) -> NDArray[np.uint8]:
    """The 256 steps from a colour to that of its text."""
    text = 0 if np.dot(colour, (0.114, 0.587, 0.299)) > 140 else 255
    return np.linspace(colour, text, 256).round().astype(np.uint8)


@lru_cache(maxsize=32)
def _font(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which matplotlib ships, covers Latin, Greek and Cyrillic. Importing matplotlib would be slow."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
