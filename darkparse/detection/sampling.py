"""Darknet's resize: bilinear between aligned corners, in floats, with no anti-aliasing.

`cv2.resize` samples other positions and rounds to 8 bits, which changes most boxes. Darknet's one flaw, a last row
that some heights turn black, is left out.
"""

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.geometry import LETTERBOX_GREY, Placement, Resize
from darkparse.errors import ModelError
from darkparse.sources.opencv import cv2

Pixels = NDArray[np.uint8]


def network_input(
    image: Pixels, channels: int, size: tuple[int, int], rule: Resize
) -> tuple[NDArray[np.float32], Placement]:
    """A grey, BGR or BGRA picture as float RGB from 0 to 1, [channels, height, width]."""
    if channels not in (1, 3, 4):
        raise ModelError(f"This model takes {channels} channels, which no picture has. Feed it through `forward`.")
    placement = Placement.of((image.shape[1], image.shape[0]), size, rule)
    (across, columns, column_weights), (down, rows, row_weights) = (
        _taps(*lengths, rule) for lengths in zip(placement.picture, placement.scaled, size, strict=True)
    )
    # The four neighbours are gathered while still 8-bit, columns as rows of the transpose, which is far quicker.
    neighbours = cv2.transpose(cv2.transpose(image.take(rows, 0)).take(columns, 0))
    result = np.empty((channels, size[1], size[0]), np.float32)
    if rule == "letterbox":
        result.fill(LETTERBOX_GREY)
    for target, plane in zip(result, _planes(neighbours, channels), strict=True):
        blended = np.einsum("ahx,ah->hx", plane.astype(np.float32).reshape(2, -1, len(columns)), row_weights / 255)
        np.einsum("hbw,bw->hw", blended.reshape(len(blended), 2, -1), column_weights, out=target[down, across])
    return result, placement


def _taps(source: int, scaled: int, target: int, rule: Resize) -> tuple[slice, NDArray[np.int64], NDArray[np.float32]]:
    """Along one axis: the part of the input to fill, its lower and then upper neighbours, and their weights."""
    if rule == "crop":
        part, wanted = slice(None), np.clip(np.arange(target) + int((scaled - target) / 2), 0, scaled - 1)
    else:
        part, wanted = slice((target - scaled) // 2, (target + scaled) // 2), np.arange(scaled)
    positions = wanted.astype(np.float32) * (np.float32(source - 1) / np.float32(max(scaled - 1, 1)))
    lower = np.floor(positions)
    neighbours = np.minimum(np.concatenate([lower, lower + 1]).astype(np.int64), source - 1)
    return part, neighbours, np.stack([1 - (positions - lower), positions - lower])


def _planes(image: Pixels, channels: int) -> list[Pixels]:
    planes = list(cv2.split(image))
    if channels == 1:
        return planes if len(planes) == 1 else [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)]
    colours = planes * 3 if len(planes) == 1 else planes[2::-1]
    return colours if channels == 3 else [*colours, *(planes[3:] or [np.full_like(planes[0], 255)])]
