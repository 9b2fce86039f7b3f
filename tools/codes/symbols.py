"""Valid QR codes and barcodes from zxing-cpp, printed on cards."""

import string
from typing import NamedTuple

import cv2
import numpy as np
import zxingcpp

from tools.codes.textures import characters, log_uniform

NAMES = ("qr", "barcode")

_CAPITALS = string.ascii_uppercase + string.digits
# A format's share, its alphabet, and the fewest and most characters.
_LINEAR = {
    "EAN13": (5, string.digits, 12, 12),
    "UPCA": (2, string.digits, 11, 11),
    "EAN8": (1, string.digits, 7, 7),
    "Code128": (3, _CAPITALS, 3, 14),
    "Code39": (2, _CAPITALS, 3, 10),
    "Code93": (1, _CAPITALS, 4, 12),
    "ITF": (1, string.digits, 6, 16),
}
_FORMATS = [name for name, (share, *_) in _LINEAR.items() for _ in range(share)]


class Card(NamedTuple):
    """Ink is 0 and paper 255. `box` is the code's left, top, right and bottom."""

    pixels: np.ndarray
    box: tuple[int, int, int, int]
    class_id: int


def symbol(content, kind, scale, digits=False, **options):
    code = zxingcpp.create_barcode(content, getattr(zxingcpp.BarcodeFormat, kind), **options)
    return np.array(zxingcpp.write_barcode_to_image(code, scale=scale, add_hrt=digits, add_quiet_zones=False))


def random_card(random, pages, logos):
    class_id = int(random.integers(2))
    return printed(*(_barcode(random) if class_id else (_qr(random, logos), 0)), class_id, random, pages)


def printed(code, caption, class_id, random, pages):
    """A code, with `caption` rows of digits under it, on a card that may bear other print."""
    if random.random() < 0.25:  # ink spreads, or light eats into it
        code = (cv2.erode if random.random() < 0.6 else cv2.dilate)(code, np.ones((2, 2), np.uint8))
    height, width = code.shape
    quiet = int(width * log_uniform(random, 0.02, 0.2))
    left, top, right, bottom = quiet + (random.exponential(0.3, 4) * width * random.choice([0, 1, 1])).astype(int)
    size = left + width + right, top + height + bottom
    pixels = np.full(size[::-1], 255, np.uint8)
    if random.random() < 0.6:
        pixels = cv2.resize(pages[random.integers(len(pages))], size)
        pixels[top - quiet // 2 : top + height + quiet // 2, left - quiet : left + width + quiet] = 255
    if random.random() < 0.15:
        cv2.rectangle(pixels, (left - quiet, top - quiet), (left + width + quiet, top + height + quiet), 0, 3)
    pixels[top : top + height, left : left + width] = code
    return Card(pixels, (left, top, left + width, top + height - caption), class_id)


def _qr(random, logos):
    content = characters(random, string.ascii_letters + string.digits + "/.:", int(log_uniform(random, 5, 130)))
    if random.random() < 0.1:
        content *= 5
    modules = symbol(content, "QRCode", 1, ec_level=str(random.choice(list("LLMMQH"))))
    scale = max(3, 200 // len(modules))
    code = modules.repeat(scale, 0).repeat(scale, 1)
    if random.random() < 0.1:  # rounded modules
        code = cv2.threshold(cv2.GaussianBlur(code, (0, 0), scale / 3), 127, 255, cv2.THRESH_BINARY)[1]
    if random.random() < 0.15:
        width, height = (len(code) * random.uniform(0.12, 0.35, 2)).astype(int)
        x, y = (len(code) - width) // 2, (len(code) - height) // 2
        code[y : y + height, x : x + width] = logos[random.integers(len(logos))][:height, :width]
    return code


def _barcode(random):
    """The code, and the height of the digits under its bars."""
    kind = _FORMATS[random.integers(len(_FORMATS))]
    _, alphabet, fewest, most = _LINEAR[kind]
    digits = random.random() < 0.75
    code = symbol(characters(random, alphabet, random.integers(fewest, most + 1)), kind, 3, digits)
    caption = 24 if digits else 0
    bars = code[:1].repeat(int(code.shape[1] * log_uniform(random, 0.16, 0.85)), 0)
    return np.vstack([bars, code[len(code) - caption :]]), caption


def card_corners(card):
    left, top, right, bottom = card.box
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float32)
