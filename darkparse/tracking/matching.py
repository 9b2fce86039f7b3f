"""A tracker for any detector's boxes. It matches them by distance, as overlap fails when frames are few.

Each track has a constant-velocity Kalman filter over its box: the centre, and the logarithms of width and height. Boxes
go to the tracks that make them likeliest. Motion is measured in seconds and in sizes, a size being the root of a box's
area, so that one set of constants serves any frame rate, resolution and kind of object.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkparse.detection import nms
from darkparse.detection.results import NO_TRACK, Detections
from darkparse.errors import UsageError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Tracks = NDArray[Any]

FRAMES_TO_CONFIRM = 3
SLOW_FRAME = 0.15  # seconds, from which two sightings confirm a track, as a quick object may not get a third
SECONDS_KEPT, FRAMES_KEPT = 1.0, 2  # an unseen track waits for the longer of these
_LONGEST_PREDICTION = 2.0  # seconds, beyond which a velocity says nothing

# Standard deviations.
_JITTER = np.array([0.07, 0.07, 0.15, 0.1])  # of a detector's box, as shares of its width or height
_FIRST_SPEED = 3.0  # sizes a second: a walker makes one or two, and a car in town five
_FIRST_STEP = 0.3  # sizes a frame, for quicker things, whose cameras are chosen to keep up with them
_ACCELERATION = 0.3  # the change of velocity in a second, for an object at rest
_TURNING = 0.5  # the same for a moving one, as a share of its velocity
_GROWTH = 0.15  # the change of size in a second, or over a size travelled

# Costs are negative log-likelihoods, and 0 is that of a box exactly where a perfectly known track is.
_DEGREES_OF_FREEDOM = 4  # of Student's t, since a box jumps when its object is partly hidden
_WORST_COST, _WORST_WEAK_COST, _WORST_UNCONFIRMED_COST = 12, 6, 14
_OTHER_CLASS_COST, _UNSEEN_COST = 2, 1
_UNCONFIRMED_CLAIM = 0.5  # so that a new track does not take the box of an established one

_DUPLICATE_IOU = 0.5
_PART_IOU, _PART_SCORE = 0.3, 0.75

_FILTER = ("box", "velocity", "box_variance", "covariance", "velocity_variance")
_TRACK = np.dtype(
    [(name, float, 4) for name in _FILTER]
    + [(name, np.int64) for name in ("id", "class_id", "hits", "misses")]
    + [("last_seen", float)]
)


@dataclass(frozen=True, eq=False, repr=False)
class TrackedDetections(Detections):
    """They carry their frame's `time`, in seconds, from the tracker to the counter."""

    time: float = 0.0

    def __getitem__(self, rows: int | slice | Sequence[int] | NDArray[Any]) -> TrackedDetections:
        kept = super().__getitem__(rows)
        return TrackedDetections(kept.xyxy, kept.confidence, kept.class_id, kept.class_names, kept.columns, self.time)


class Tracker:
    """Gives each object in a video an id: call `update` once for each frame, in order, also when it has no boxes.

    `fps` is the rate at which frames are given. With `conf`, which is one threshold or one for each class, boxes that
    score no more than that can continue a track, but start none. Ids count from `first_id`.
    """

    def __init__(self, fps: float = 30.0, *, conf: ArrayLike | None = None, first_id: int = 1) -> None:
        if not 0 < fps < math.inf:
            raise UsageError(f"fps must be a number of frames a second above 0, not {fps}.")
        self.time, self.next_id = -math.inf, first_id
        self._fps, self._conf = fps, np.asarray(-np.inf if conf is None else conf, np.float32)
        self._tracks: Tracks = np.zeros(0, _TRACK)
        self._time_given, self._frames_since, self._interval = 0.0, 0, 1 / fps

    def update(self, found: Detections, time: float | None = None) -> TrackedDetections:
        """The same boxes, with a `track_id`. Where frames come unevenly, give each one's `time` in seconds."""
        self._advance(time)
        xyxy, scores = np.reshape(found.xyxy, (-1, 4)), np.asarray(found.confidence)
        classes, ids = np.asarray(found.class_id, np.int64), np.full(len(scores), NO_TRACK, np.int64)
        if len(scores) or len(self._tracks):
            is_strong = scores > (self._conf[classes] if self._conf.ndim else self._conf)
            rows, is_strong = _distinct(xyxy.astype(float), scores, classes, is_strong)
            ids[rows] = self._follow(xyxy[rows].astype(float), classes[rows], is_strong)
        columns = {**found.columns, "track_id": ids}
        return TrackedDetections(xyxy, scores, classes, found.class_names, columns, self.time)

    def unseen(self) -> Floats:
        """The boxes in which to expect the tracks that the last frame lacked, widened by their uncertainty."""
        tracks = self._tracks[self._tracks["misses"] > 0]
        centres, sizes = tracks["box"][:, :2], np.exp(tracks["box"][:, 2:])
        reach = sizes / 2 + np.minimum(2 * np.sqrt(tracks["box_variance"][:, :2]), sizes / 2)
        return np.hstack([centres - reach, centres + reach])

    def _advance(self, time: float | None) -> None:
        """Move the clock, and drop the tracks that have waited too long."""
        if time is not None:
            if not (math.isfinite(time) and time >= self.time):
                raise UsageError(f"The time {time} does not follow {self.time}. Use a new Tracker for each video.")
            self._time_given, self._frames_since = time, 0
        before, self.time = self.time, self._time_given + self._frames_since / self._fps
        self._frames_since += 1
        if len(tracks := self._tracks):
            patience = max(SECONDS_KEPT, (FRAMES_KEPT + 0.5) * self._interval)
            is_recent = self.time - tracks["last_seen"] <= patience
            self._tracks = tracks[is_recent & ((tracks["id"] != NO_TRACK) | (tracks["misses"] == 0))]
        if before > -math.inf:
            self._interval = self.time - before

    def _follow(self, xyxy: Floats, classes: Integers, is_strong: Mask) -> Integers:
        boxes = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, np.log(xyxy[:, 2:] - xyxy[:, :2])])
        tracks, ids, is_new = self._tracks, np.full(len(boxes), NO_TRACK, np.int64), is_strong.copy()
        if len(tracks):
            _predict(tracks, min(self._interval, _LONGEST_PREDICTION))
            rows, columns = _assigned(_gains(tracks, boxes, classes, is_strong))
            seen = tracks[rows]
            _correct(seen, boxes[columns])
            seen["hits"] += 1
            seen["misses"], seen["last_seen"], seen["class_id"] = 0, self.time, classes[columns]
            self._confirm(seen)
            tracks["misses"] += 1
            tracks[rows], ids[columns], is_new[columns] = seen, seen["id"], False
        if is_new.any():
            new = np.zeros(is_new.sum(), _TRACK)
            new["box"], new["box_variance"], new["class_id"] = boxes[is_new], _jitter(boxes[is_new]), classes[is_new]
            new["id"], new["hits"], new["last_seen"] = NO_TRACK, 1, self.time
            self._tracks = np.concatenate([tracks, new])
        return ids

    def _confirm(self, tracks: Tracks) -> None:
        needed = FRAMES_TO_CONFIRM - (self._interval > SLOW_FRAME)
        rows = np.flatnonzero((tracks["id"] == NO_TRACK) & (tracks["hits"] >= needed))
        tracks["id"][rows] = self.next_id + np.arange(len(rows))
        self.next_id += len(rows)


def _distinct(xyxy: Floats, scores: NDArray[Any], classes: Integers, is_strong: Mask) -> tuple[NDArray[np.intp], Mask]:
    """The rows that have an area and are no duplicate of a better box, and which of them may start a track.

    A detector gives one object boxes of several classes, and boxes of its parts with clearly lower scores.
    """
    rows = np.flatnonzero(((xyxy[:, :2] < xyxy[:, 2:]) & (abs(xyxy) < 1e9).all(1, keepdims=True)).all(1))
    xyxy, scores, classes, is_strong = xyxy[rows], scores[rows], classes[rows], is_strong[rows]
    rank = np.lexsort((-scores, ~is_strong)).argsort()
    left, top, right, bottom = np.ascontiguousarray(xyxy.T)
    reaches = (left[:, None] < right) & (top[:, None] < bottom)
    worse, better = np.nonzero(reaches & reaches.T & (rank[:, None] > rank))
    if not len(worse):
        return rows, is_strong
    iou, is_same_class = nms.paired_iou(xyxy[worse], xyxy[better]), classes[worse] == classes[better]
    is_strong[worse[is_same_class & (iou > _PART_IOU) & (scores[worse] < _PART_SCORE * scores[better])]] = False
    is_distinct = np.ones(len(rows), bool)
    is_distinct[worse[(iou > _DUPLICATE_IOU) & ~(is_same_class & is_strong[worse])]] = False
    return rows[is_distinct], is_strong[is_distinct]


def _jitter(boxes: Floats) -> Floats:
    """The variance of a detector's answer for these boxes."""
    deviation: Floats = np.tile(_JITTER, (len(boxes), 1))
    deviation[:, :2] *= np.exp(boxes[:, 2:])
    return deviation * deviation


def _predict(tracks: Tracks, seconds: float) -> None:
    """The filter's first step. Width and height have no velocity, and drift."""
    box, velocity, box_variance, covariance, velocity_variance = (tracks[name][:, :2] for name in _FILTER)
    area = np.exp(tracks["box"][:, 2:3] + tracks["box"][:, 3:])
    is_new = tracks["hits"] == 1
    velocity_variance[is_new] = area[is_new] * (_FIRST_SPEED**2 + (_FIRST_STEP / max(seconds, 1e-3)) ** 2)
    speed = np.hypot(velocity[:, :1], velocity[:, 1:]) / np.sqrt(area)
    # In perspective, what is quick also gains or loses speed quickly.
    noise = seconds * (_ACCELERATION**2 * area + (_TURNING * velocity) ** 2 * (1 + speed))
    box += seconds * velocity
    box_variance += seconds * (2 * covariance + seconds * (velocity_variance + noise / 3))
    covariance += seconds * (velocity_variance + noise / 2)
    velocity_variance += noise
    tracks["box_variance"][:, 2:] += seconds * _GROWTH**2 * (1 + speed**2)


def _correct(tracks: Tracks, boxes: Floats) -> None:
    """The filter's second step, with a box for each track."""
    box, velocity, box_variance, covariance, velocity_variance = (tracks[name] for name in _FILTER)
    variance, residual = box_variance + _jitter(box), boxes - box
    box_gain, velocity_gain = box_variance / variance, covariance / variance
    box += box_gain * residual
    velocity += velocity_gain * residual
    velocity_variance -= velocity_gain * covariance
    covariance *= 1 - box_gain
    box_variance *= 1 - box_gain


def _gains(tracks: Tracks, boxes: Floats, classes: Integers, is_strong: Mask) -> Floats:
    """For each track and box, how much cheaper it is to match them than not to."""
    expected, jitter = tracks["box"], _jitter(tracks["box"])
    variance = tracks["box_variance"] + jitter
    # The sum of (box - expected)^2 / variance, multiplied out so that it takes one matrix product.
    distances = np.hstack([1 / variance, -2 * expected / variance]) @ np.hstack([boxes**2, boxes]).T
    distances += (expected**2 / variance).sum(1, keepdims=True)
    costs = (_DEGREES_OF_FREEDOM + 4) / 2 * np.log1p(distances.clip(0) / _DEGREES_OF_FREEDOM)
    costs += (np.log(variance / jitter).sum(1) / 2 + _UNSEEN_COST * (tracks["misses"] > 0))[:, None]
    costs += _OTHER_CLASS_COST * (tracks["class_id"][:, None] != classes)
    gains: Floats = np.where(is_strong, _WORST_COST, _WORST_WEAK_COST) - costs
    is_unconfirmed = tracks["id"] == NO_TRACK
    gains[is_unconfirmed] = _UNCONFIRMED_CLAIM * is_strong * (_WORST_UNCONFIRMED_COST - costs[is_unconfirmed])
    return gains


def _assigned(gains: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows and columns of the pairs that gain most together."""
    import lap  # every stream imports this module, and few track

    costs = np.zeros((max(gains.shape),) * 2)
    costs[: gains.shape[0], : gains.shape[1]] = -gains.clip(0)
    columns = lap.lapjv(costs, return_cost=False)[0]
    rows = np.flatnonzero(costs[np.arange(len(costs)), columns] < 0)
    return rows, columns[rows]
