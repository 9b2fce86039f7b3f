"""ByteTrack from the `trackers` library, which knows one threshold and no classes, fitted to our boxes."""

from typing import Any

import numpy as np
import supervision
from numpy.typing import NDArray
from trackers import ByteTrackTracker
from trackers.utils.iou import BaseIoU

from darkparse.detection import nms
from darkparse.detection.results import NO_TRACK, Detections

_CLASS_SPACING = 1e7  # pixels, by which each class is moved aside, so that no track passes from one to another


class ByteTrack:
    def __init__(self, frames_to_confirm: int) -> None:
        self._frames_to_confirm = frames_to_confirm

    def restart(self, fps: float) -> None:
        self._time = -1.0
        self._tracker = ByteTrackTracker(
            frame_rate=fps,
            minimum_consecutive_frames=self._frames_to_confirm,
            high_conf_det_threshold=0.5,
            track_activation_threshold=0.5,
            iou=_Overlap(),
        )

    def update(self, found: Detections, is_high: NDArray[np.bool_], time: float | None) -> NDArray[np.int64]:
        """Each box's track, from 0. Only high boxes start one. Give the `time` where frames come unevenly."""
        ids = np.full(len(found), NO_TRACK, np.int64)
        if self._tracker.tracks or is_high.any():
            apart = found.xyxy + _CLASS_SPACING * found.class_id[:, None]
            given = _Rows(apart, confidence=is_high.astype(np.float32), class_id=np.arange(len(found)))
            self._time = max(time or 0, self._time + 1e-3)  # a coarse clock may stand still
            tracked: Any = self._tracker.update(given, timestamp=None if time is None else self._time)
            ids[tracked.class_id] = tracked.tracker_id
        return ids


class _Rows(supervision.Detections):
    """Boxes whose `class_id` is their row. It skips the checks and copies that would take a fifth of the time."""

    def __post_init__(self) -> None:
        pass

    def __getitem__(self, rows: Any) -> "_Rows":
        return _Rows(self.xyxy[rows], class_id=rows)


class _Overlap(BaseIoU):
    """Plain IoU, quicker on a few boxes than the library's own."""

    def _compute(self, boxes_1: NDArray[Any], boxes_2: NDArray[Any]) -> NDArray[Any]:
        return nms.iou(boxes_1, boxes_2)
