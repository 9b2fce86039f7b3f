"""Telling the video frames that need the network from those in which nothing has changed."""

import math
from typing import Any

import numpy as np

from darkparse.sources.frames import SourcePart, VideoReader
from darkparse.sources.listing import RawFrame
from darkparse.sources.opencv import cv2

_CELL = 4  # pixels of the network's input, over which sensor noise is averaged away
_CELLS_A_BLOCK = 4  # along a side
# Changes of the mean colour, out of 255.
_LARGE_CHANGE = 32  # of a block. The network runs at once
_SMALL_CHANGE = 12  # of a cell, as by something distant or faint, or by leaves in the wind
# The longest times between two runs.
_SECONDS_AFTER_SMALL_CHANGE, _SECONDS_AFTER_NONE = 0.2, 1.0


class StillFrame(RawFrame):
    """One that looks like the last that the network was given."""

    __slots__ = ()


class MotionGate:
    """Frames must come in order. Each is compared with the last that was let through, so slow changes add up.

    A `strict` one lets small changes through at once too, as a blurred box must not lag behind its object.
    """

    def __init__(self, input_size: tuple[int, int], tile: tuple[int, int] | None, strict: bool = False) -> None:
        self._input_size, self._tile = input_size, tile
        self._seconds_after_change = 0 if strict else _SECONDS_AFTER_SMALL_CHANGE
        self._last: tuple[RawFrame, Any, Any] | None = None

    def marked(self, part: SourcePart) -> SourcePart:
        if isinstance(part, VideoReader):
            return VideoReader(self._judged(one) if isinstance(one, RawFrame) else one for one in part)
        return self._judged(part) if isinstance(part, RawFrame) else part

    def _judged(self, frame: RawFrame) -> RawFrame:
        if frame.time is None:
            return frame
        cells, blocks = self._means(frame.image)
        if self._last:
            last, last_cells, last_blocks = self._last
            is_comparable = last.origin is frame.origin and last.image.shape == frame.image.shape
            if is_comparable and cv2.norm(blocks, last_blocks, cv2.NORM_INF) < _LARGE_CHANGE:
                has_changed = cv2.norm(cells, last_cells, cv2.NORM_INF) >= _SMALL_CHANGE
                patience = self._seconds_after_change if has_changed else _SECONDS_AFTER_NONE
                if 0 < round(frame.time - (last.time or 0), 6) < patience:
                    return StillFrame(*frame)
        self._last = frame, cells, blocks
        return frame

    def _means(self, image: Any) -> tuple[Any, Any]:
        """Of the cells and of the blocks, in the pixels that the network would sample."""
        size, block = image.shape[1::-1], _CELL * _CELLS_A_BLOCK
        seen = np.minimum(size, np.multiply(size, self._input_size) / (self._tile or size))
        blocks = [math.ceil(side / block) for side in seen]
        sampled = cv2.resize(image, [block * side for side in blocks])
        cells = cv2.resize(sampled, [_CELLS_A_BLOCK * side for side in blocks], interpolation=cv2.INTER_AREA)
        return cells, cv2.resize(cells, blocks, interpolation=cv2.INTER_AREA)
