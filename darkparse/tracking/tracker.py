"""Following objects from frame to frame."""

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darkparse.detection import nms
from darkparse.detection.criteria import Criteria
from darkparse.detection.results import NO_TRACK, Detections
from darkparse.errors import ModelError
from darkparse.outputs.frame import Frame

_LOWEST_SCORE = 0.1  # ByteTrack's floor for the boxes that can keep a track alive
_SURE_SCORE = 0.5
_DOUBLE_IOU = 0.3
FRAMES_TO_CONFIRM = 3
_IMAGES_A_SECOND = 30.0


def sequence_of(source: str, index: int | None) -> str:
    """What tracks belong to: a video or stream, or the images of one folder, which are taken for its frames."""
    return source if index is not None else os.path.dirname(source) or "."  # noqa: PTH120  (may be an address)


class Tracker:
    """Adds track ids to frames that come in order, and that were detected with its own `criteria`.

    Ids count from 1 in each sequence, or on from its entry in `last_ids`. They also go on where a folder's images do.
    """

    def __init__(self, reported: Criteria | None, every: int = 1, last_ids: Mapping[str, int] | None = None) -> None:
        if not reported:
            raise ModelError("A classifier finds no boxes to track. Use a detector.")
        try:
            from darkparse.tracking.byte_track import ByteTrack  # takes seconds
        except ImportError:
            raise ModelError("Tracking needs the trackers library. Install darkparse[track].") from None
        self._tracker = ByteTrack(FRAMES_TO_CONFIRM)
        self.criteria = reported.lowered_to(_LOWEST_SCORE)
        self._thresholds = np.array(reported.thresholds, np.float32)
        self._every, self._last_ids = every, dict(last_ids or {})
        self._sequence, self._index, self._ids_before = "", 0, 0

    def follow(self, frame: Frame) -> Frame:
        """The frame with only the boxes that are to be reported."""
        sequence = sequence_of(frame.source, frame.index)
        if sequence != self._sequence or (frame.index is not None and frame.index <= self._index):
            self._tracker.restart(frame.fps / self._every if frame.fps else _IMAGES_A_SECOND)
            self._ids_before = self._last_ids.get(sequence, 0)
        self._sequence, self._index = sequence, frame.index or 0
        found = frame.detections
        is_reported = found.confidence > self._thresholds[found.class_id]
        is_high = is_reported & ~_doubles(found, is_reported)
        ids = self._tracker.update(found, is_high, frame.time if frame.live else None)[is_reported]
        ids[ids != NO_TRACK] += 1 + self._ids_before
        if frame.index is None:  # a subfolder or a video may come between two of them
            self._last_ids[sequence] = int(ids.max(initial=self._last_ids.get(sequence, 0)))
        rows = found.xyxy[is_reported], found.confidence[is_reported], found.class_id[is_reported]
        return replace(frame, detections=Detections(*rows, found.class_names, {"track_id": ids}))


def _doubles(found: Detections, is_reported: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Unsure boxes that lie on a better one. Most are the same object, so they may only continue a spare track."""
    is_double = is_reported & (found.confidence < _SURE_SCORE)
    if not is_double.any() or len(set(found.class_id[is_reported].tolist())) == is_reported.sum():
        return np.zeros_like(is_reported)
    is_double[nms.suppress(found.xyxy, found.confidence, found.class_id, _DOUBLE_IOU)] = False
    return is_double
