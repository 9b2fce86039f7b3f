"""Darknet's resize: bilinear between aligned corners, in floats, with no anti-aliasing.

`cv2.resize` samples other positions and rounds to 8 bits, which changes most boxes. Darknet's one flaw, a last row
that some heights turn black, is left out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.geometry import LETTERBOX_GREY, Placement, Resize
from darkparse.errors import ModelError
from darkparse.sources.opencv import cv2

Pixels = NDArray[np.uint8]
Plane = NDArray[np.float32]

# OpenCV 4 rounds positions to 1/32 of a pixel. Past this size, making every pixel a float costs more than it saves.
_LONGEST_WARPED_SIDE = 1400 if int(cv2.__version__.split(".")[0]) >= 5 else 0

# Once glibc has freed a block this large, it reuses smaller ones and stops mapping fresh pages for each. Faulting
# those in for every image takes three times as long as resizing it.
np.empty(30 << 20, np.uint8)


class _Axis(NamedTuple):
    """Cell i of `part` of the input shows the image at (first + i) x step."""

    part: slice
    length: int
    first: int
    step: np.float32


def network_input(
    image: Pixels, channels: int, size: tuple[int, int], rule: Resize, out: Plane | None = None
) -> tuple[Plane, Placement]:
    """A grey, BGR or BGRA image as float RGB from 0 to 1, [channels, height, width], in `out` if that is given."""
    if channels not in (1, 3, 4):
        raise ModelError(f"This model takes {channels} channels, which no image has. Feed it through `forward`.")
    placement = Placement.of((image.shape[1], image.shape[0]), size, rule)
    x, y = (_axis(*lengths, rule) for lengths in zip(placement.image, placement.scaled, size, strict=True))
    if channels == 1 and image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    planes = (_warped if max(placement.image) <= _LONGEST_WARPED_SIDE else _gathered)(image, x, y)
    colours = [*planes] * 3 if len(planes) == 1 else planes[2::-1]
    alpha = planes[3] if len(planes) == 4 else np.float32(255)
    result = np.empty((channels, size[1], size[0]), np.float32) if out is None else out
    if rule == "letterbox":
        result.fill(LETTERBOX_GREY)
    for target, plane in zip(result, (*colours, alpha), strict=False):
        np.multiply(plane, np.float32(1 / 255), out=target[y.part, x.part])
    return result, placement


def _axis(source: int, scaled: int, target: int, rule: Resize) -> _Axis:
    step = np.float32(source - 1) / np.float32(max(scaled - 1, 1))
    if rule == "crop":
        return _Axis(slice(None), target, int((scaled - target) / 2), step)
    return _Axis(slice((target - scaled) // 2, (target + scaled) // 2), scaled, 0, step)


def _warped(image: Pixels, x: _Axis, y: _Axis) -> Sequence[Plane]:
    matrix = np.array([[x.step, 0, x.first * x.step], [0, y.step, y.first * y.step]], float)
    how = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
    warped = cv2.warpAffine(image.astype(np.float32), matrix, (x.length, y.length), **how)
    return list(np.atleast_3d(warped).transpose(2, 0, 1))


def _gathered(image: Pixels, x: _Axis, y: _Axis) -> Sequence[Plane]:
    (columns, column_weights), (rows, row_weights) = _taps(x, image.shape[1]), _taps(y, image.shape[0])
    # The four neighbours are gathered while still 8-bit, columns as rows of the transpose, which is far quicker.
    neighbours = cv2.transpose(cv2.transpose(image.take(rows, 0)).take(columns, 0))
    planes = []
    for plane in cv2.split(neighbours):
        blended = np.einsum("ahx,ah->hx", plane.astype(np.float32).reshape(2, y.length, -1), row_weights)
        planes.append(np.einsum("hbw,bw->hw", blended.reshape(y.length, 2, -1), column_weights))
    return planes


def _taps(axis: _Axis, source: int) -> tuple[NDArray[np.int64], Plane]:
    """The lower and then the upper neighbours, and their weights."""
    positions = np.arange(axis.first, axis.first + axis.length, dtype=np.float32) * axis.step
    lower = np.floor(positions)
    neighbours = np.clip(np.concatenate([lower, lower + 1]).astype(np.int64), 0, source - 1)
    return neighbours, np.stack([1 - (positions - lower), positions - lower])
