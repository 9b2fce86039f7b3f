"""Bounding boxes and their labels on an image.

Lines and letters are sized by the image, and smaller for a small box. A label goes where it hides neither another
label nor a small box. Where there is no such place it is shortened, and at last left out.
"""

import colorsys
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from darkparse.errors import OutputError, require_package
from darkparse.sources.opencv import cv2

Colour = tuple[int, ...]

MAX_LINE_WIDTH = 1000

_LONGEST_NAME = 40
_SMALLEST_FONT = 10
_FONT_STEP = 1.2  # sizes come in steps, so that the labels of like boxes match, and keep still in a video
_SMALL_BOX = 12  # in letter heights, squared for an area: a label would hide much of a box under this
_BLUR_CELLS = 5  # along a box's longer side: too few to know a face or read a plate by


class _Rectangle(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    def of(self, image: NDArray[np.uint8], shrink: int = 1) -> NDArray[np.uint8]:
        return image[self.top // shrink : self.bottom // shrink, self.left // shrink : self.right // shrink]


@lru_cache(maxsize=1024)
def class_colour(class_id: int) -> Colour:
    """BGR. Hues are a golden angle apart, so that neighbouring classes differ."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.58 + 0.618034 * class_id) % 1, 0.8, 0.95)[::-1])


def draw_boxes(
    image: NDArray[np.uint8],
    boxes: Iterable[tuple[Sequence[float], float | None, int, str]],
    *,
    labels: bool = True,
    line_width: int | None = None,
    blur: bool = False,
    colours: Mapping[int, Colour] | None = None,
    in_place: bool = False,
) -> NDArray[np.uint8]:
    """A BGR copy of `image`, or with `in_place` the image itself, with the boxes on it.

    A box is its corners, score, class id and name, and may have a `track_id`. The first get the best places for their
    labels. `colours` are by class id.
    """
    if line_width is not None and line_width not in range(MAX_LINE_WIDTH + 1):
        raise OutputError(f"line_width must be a whole number from 0 to {MAX_LINE_WIDTH}, not {line_width!r}.")
    if not in_place:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image[..., :3].copy()
    scale = sum(image.shape[:2]) / 2
    shown = [(box, area) for box in boxes if (area := _covered(box[0], image))]
    for _, area in shown if blur else ():
        _blur(area.of(image))
    tags, room = [], _Room(image, [area for _, area in shown] if labels else [], scale)
    for box, area in shown:
        _, score, class_id, name = box
        colour = tuple(colours[class_id]) if colours else class_colour(class_id)
        width = max(1, round(min(scale / 300, area.area**0.5 / 20))) if line_width is None else int(line_width)
        _outline(image, area, width, colour)
        if labels:
            track_id = getattr(box, "track_id", None)
            texts, font_size = _texts(_legible(name) or str(class_id), score, track_id), _font_size(scale, area.area)
            if placed := room.take(area, width, texts, font_size, insist=track_id is not None):
                tags.append((placed[1], _label(placed[0], font_size, colour)))
    for spot, patch in tags:
        spot.of(image)[...] = patch
    return image


def _covered(xyxy: Sequence[float], image: NDArray[np.uint8]) -> _Rectangle | None:
    """The pixels that a box touches, if any."""
    (x1, y1, x2, y2), (height, width) = xyxy, image.shape[:2]
    if not (x1 < width and y1 < height and x2 > 0 and y2 > 0 and x1 <= x2 and y1 <= y2):
        return None
    left, top = int(max(x1, 0)), int(max(y1, 0))
    return _Rectangle(left, top, max(left + 1, math.ceil(min(x2, width))), max(top + 1, math.ceil(min(y2, height))))


def _blur(pixels: NDArray[np.uint8]) -> None:
    """Shrinking throws the detail away, whereas a Gaussian blur can be partly undone."""
    size = pixels.shape[1::-1]
    cells = [max(1, min(round(_BLUR_CELLS * length / max(size)), length // 4)) for length in size]
    pixels[...] = cv2.resize(cv2.resize(pixels, cells, interpolation=cv2.INTER_AREA), size)


def _outline(image: NDArray[np.uint8], area: _Rectangle, width: int, colour: Colour) -> None:
    """A line of exactly that width, around the box except where the image ends."""
    if width:
        left, top = max(area.left - width, 0), max(area.top - width, 0)
        right, bottom = min(area.right + width, image.shape[1]), min(area.bottom + width, image.shape[0])
        for y in (top, bottom - width):
            cv2.rectangle(image, (left, y, right - left, width), colour, cv2.FILLED)
        for x in (left, right - width):
            cv2.rectangle(image, (x, top, width, bottom - top), colour, cv2.FILLED)


def _font_size(scale: float, box_area: float) -> int:
    wanted = max(_SMALLEST_FONT, min(max(scale / 50, 12), math.sqrt(box_area) / 4))
    return round(_SMALLEST_FONT * _FONT_STEP ** round(math.log(wanted / _SMALLEST_FONT, _FONT_STEP)))


def _texts(name: str, score: float | None, track_id: int | None) -> list[str]:
    """What a label could say, longest first."""
    words = [name] if score is None else [name, f"{score:.0%}"]
    words = words if track_id is None else [f"#{track_id}", *words]
    return [" ".join(words[:count]) for count in range(len(words), 0, -1)]


class _Room:
    """Where labels may still go, on coarse masks of the image, so that a look costs the same among any number."""

    def __init__(self, image: NDArray[np.uint8], boxes: Iterable[_Rectangle], scale: float) -> None:
        self._height, self._width = image.shape[:2]
        self._shrink = min(4, max(1, round(scale / 600)))
        shape = (2, self._height // self._shrink, self._width // self._shrink)
        self._labels, self._small_boxes = np.zeros(shape, np.uint8)
        small = (_SMALL_BOX * _font_size(scale, math.inf)) ** 2
        for box in boxes:
            if box.area < small:
                box.of(self._small_boxes, self._shrink).fill(1)

    def take(
        self, box: _Rectangle, line_width: int, texts: list[str], font_size: int, insist: bool
    ) -> tuple[str, _Rectangle] | None:
        """The longest text that has a place, and the place. The shortest may cover boxes if small, or on `insist`."""
        for text, polite in [*((text, True) for text in texts), (texts[-1], False)]:
            for spot in self._spots(box, line_width, *_label_size(text, font_size)):
                labels = spot.of(self._labels, self._shrink)
                if polite:
                    fits = int(np.count_nonzero(spot.of(self._small_boxes, self._shrink))) <= labels.size / 5
                else:
                    fits = insist or spot.area <= box.area / 4
                if fits and not np.count_nonzero(labels):
                    labels.fill(1)
                    return text, spot
        return None

    def _spots(self, box: _Rectangle, line_width: int, width: int, height: int) -> Iterator[_Rectangle]:
        """Above the box, inside it if that leaves it visible, then below; at its left end, then at its right."""
        inside = (box.top, box.bottom - height) if box.bottom - box.top > 3 * height else ()
        for top in (box.top - height, *inside, box.bottom):
            for left in (box.left - line_width, box.right + line_width - width):
                left = max(0, min(left, self._width - width))
                if 0 <= top <= self._height - height and width <= self._width:
                    yield _Rectangle(left, top, left + width, top + height)


@lru_cache(maxsize=1024)
def _legible(name: str) -> str:
    """The name, or nothing if it would come out as empty boxes or, written right to left, backwards."""

    def glyph(char: str) -> bytes:
        return bytes(_font(16).getmask(char))

    name = unicodedata.normalize("NFC", " ".join(name.split()))[:_LONGEST_NAME]
    missing = glyph("\U0010ffff")
    drawable = all(glyph(char) != missing and unicodedata.bidirectional(char) not in ("R", "AL") for char in name)
    return name if drawable else ""


def _label_size(text: str, font_size: int) -> tuple[int, int]:
    """Width and height."""
    words = [_ink(word, font_size) for word in text.split()]
    return sum(word.shape[1] for word in words), len(words[0])


def _label(text: str, font_size: int, colour: Colour) -> NDArray[np.uint8]:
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
    require_package("matplotlib", "The font of labels")
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
