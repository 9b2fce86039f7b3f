"""Tracking the frames of a job or a stream, which may come from several videos and folders."""

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from darkparse.detection.criteria import Criteria
from darkparse.detection.results import NO_TRACK, Detections
from darkparse.errors import ModelError
from darkparse.outputs.frame import Frame
from darkparse.tracking import matching

IMAGES_A_SECOND = 30.0

_LOWEST_SCORE = 0.1  # of the boxes that can keep a track alive


def sequence_of(source: str, index: int | None) -> str:
    """What tracks belong to: a video or stream, or the images of one folder, which are taken for its frames."""
    return source if index is not None else os.path.dirname(source) or "."  # noqa: PTH120  (may be a URL)


class FrameTracker:
    """Adds track ids to frames that come in order, and that were detected with its own `criteria`.

    Ids count from 1 in each sequence, or on from its entry in `last_ids`. They also go on where a folder's images do.
    With `gaps`, a video's frames also get the `unreported` places of objects that were just seen. Without `ids`, that
    is all that they get.
    """

    def __init__(
        self,
        reported: Criteria | None,
        every: int = 1,
        last_ids: Mapping[str, int] | None = None,
        *,
        ids: bool = True,
        gaps: bool = False,
    ) -> None:
        if not reported:
            raise ModelError("A classifier finds no boxes to track. Use a detector.")
        self.criteria = reported.lowered_to(_LOWEST_SCORE)
        self._thresholds = np.array(reported.thresholds, np.float32)
        self._every, self._last_ids, self._ids, self._gaps = every, dict(last_ids or {}), ids, gaps
        self._tracker, self._sequence, self._index = matching.Tracker(), "", 0

    def follow(self, frame: Frame) -> Frame:
        """The frame with only the boxes that are to be reported."""
        sequence = sequence_of(frame.source, frame.index)
        if sequence != self._sequence or (frame.index is not None and frame.index <= self._index):
            fps = frame.fps / self._every if frame.fps else IMAGES_A_SECOND
            self._tracker = matching.Tracker(fps, conf=self._thresholds, first_id=self._last_ids.get(sequence, 0) + 1)
        self._sequence, self._index = sequence, frame.index or 0
        has_advanced = frame.time is not None and frame.time > self._tracker.time  # a clock may stall or be set back
        found = self._tracker.update(frame.detections, frame.time if has_advanced else None)
        if frame.index is None:  # a subfolder or a video may come between two of them
            self._last_ids[sequence] = self._tracker.next_id - 1
        is_reported, unreported = found.confidence > self._thresholds[found.class_id], None
        if self._gaps and (self._ids or frame.index is not None):
            xyxy = np.vstack([found.xyxy[~is_reported & (found.track_id != NO_TRACK)], self._tracker.unseen()])
            unreported = Detections(xyxy, np.zeros(len(xyxy)), np.zeros(len(xyxy), np.int64), found.class_names)
        return replace(frame, detections=(found if self._ids else frame.detections)[is_reported], unreported=unreported)
