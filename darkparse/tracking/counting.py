"""Counting tracked objects, and what they do at lines and zones.

It needs only what result files hold, so that a resumed job can count again what it did before.
"""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from darkparse.detection.results import Detections
from darkparse.errors import UsageError
from darkparse.tracking.matching import FRAMES_KEPT, FRAMES_TO_CONFIRM, SECONDS_KEPT, SLOW_FRAME, TrackedDetections
from darkparse.tracking.places import ANY_SIZE, MARGIN, Line, Places, Point, Zone, named_places
from darkparse.tracking.tracker import IMAGES_A_SECOND

Counts = dict[str, Counter[str]]
"""For each class, its number of "objects", and of events under each of the counter's other `columns`."""

_TRACKS_REMEMBERED = 2000  # of those that have gone, in case one returns. It bounds the memory of an endless stream
_SECONDS_UNSEEN = 2 * SECONDS_KEPT  # boxes too weak to be reported may carry a track for a while
_LONGEST_STEP = 2.5  # in object sizes, from one frame to the next
_LEAST_LAST_STEP = 0.5 + MARGIN  # of a box, which takes it over a line that its front has reached


class Event(NamedTuple):
    """`frame` and `time` are those of the first frame in which the box's centre was past the border.

    `name` is the track's commonest class so far. Only a crossing has a `direction`, and only a leave has a `dwell`.
    `occupancy` is the number of objects that are in the zone afterwards.
    """

    kind: Literal["cross", "enter", "leave"]
    place: str
    direction: str | None
    track_id: int
    name: str
    frame: int
    time: float
    dwell: float | None = None
    occupancy: int | None = None


class _Sighting(NamedTuple):
    frame: int
    time: float
    centre: Point
    width: float
    height: float

    def distance(self, other: "_Sighting") -> float:
        """Of place and size together, in object sizes."""
        growth = math.hypot(self.width - other.width, self.height - other.height)
        return (math.dist(self.centre, other.centre) + growth) / math.sqrt(self.width * self.height or 1)


@dataclass(slots=True)
class _Position:
    """Where a track is at one line or zone. `side` is the one on which it was last clear."""

    side: bool | None
    passed: _Sighting | None = None  # where it went over to the other side, if it is not clear there yet
    is_through: bool = False
    entered: float = 0.0


@dataclass(slots=True)
class _Track:
    id: int
    name: str
    positions: list[_Position]
    interval: tuple[int, float] | None = None  # the fewest frames and seconds between two of its sightings
    sightings: deque[_Sighting] = field(default_factory=lambda: deque(maxlen=2))
    votes: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, sighting: _Sighting) -> None:
        if self.sightings and (frames := sighting.frame - self.sightings[-1].frame):
            interval = frames, sighting.time - self.sightings[-1].time
            self.interval = min(self.interval or interval, interval)
        self.sightings.append(sighting)

    def next_step(self) -> _Sighting:
        """Where it would have been seen next, as an object does not stop when the detector loses it."""
        before, last = self.sightings[0], self.sightings[-1]
        frames, seconds = self.interval or (0, 0.0)
        share = frames / max(last.frame - before.frame, 1)
        x, y = (share * (now - then) for then, now in zip(before.centre, last.centre, strict=True))
        if MARGIN < (length := math.hypot(x / (last.width or 1), y / (last.height or 1))) < _LEAST_LAST_STEP:
            x, y = x * _LEAST_LAST_STEP / length, y * _LEAST_LAST_STEP / length
        centre = last.centre[0] + x, last.centre[1] + y
        return _Sighting(last.frame + frames, last.time + seconds, centre, last.width, last.height)


class ObjectCounter:
    """Counts the objects of one video, their crossings of `lines`, and their visits to `zones`.

    Each is a list, or a dict by name. Coordinates are in pixels, or are percentages such as "50%" of `size`, which is
    the image's width and height. `counts` holds each track under its commonest class, and `occupancy` holds the number
    of objects that are now in each zone.
    """

    def __init__(self, lines: Places = (), zones: Places = (), *, size: tuple[int, int] | None = None) -> None:
        self._given = tuple(given if isinstance(given, str | Mapping) else list(given) for given in (lines, zones))
        self.resize(size)
        self.counts: Counts = {}
        self.occupancy = dict.fromkeys(self.zones, 0)
        self._in_view: OrderedDict[int, _Track] = OrderedDict()  # the longest unseen first
        self._gone: OrderedDict[int, _Track] = OrderedDict()
        self._untracked: deque[list[_Sighting]] = deque(maxlen=FRAMES_TO_CONFIRM)  # by frame, this one last
        self._frames, self._time = deque([-1], maxlen=FRAMES_KEPT + 2), 0.0

    def resize(self, size: tuple[int, int] | None) -> None:
        """Take the percentages of another size, as when a camera comes back with another resolution."""
        lines, zones = self._given
        self.size, self.lines, self.zones = size, named_places(lines, Line.of, size), named_places(zones, Zone.of, size)
        self._places: list[tuple[str, Line | Zone]] = [*self.lines.items(), *self.zones.items()]

    @property
    def columns(self) -> list[str]:
        """The keys of a class's counts. Each ends in its line's or zone's name, unless that is a lone unnamed one."""
        crossings = [_column(way, name, self.lines) for name, line in self.lines.items() for way in line.directions]
        visits = [_column(kind, name, self.zones) for name in self.zones for kind in ("enter", "leave")]
        return ["objects", *crossings, *visits]

    def update(self, found: Detections, time: float | None = None) -> list[Event]:
        """The events that a frame's tracked boxes settle. Boxes that are not from our `Tracker` need their `time`."""
        if found.track_id is None:
            raise UsageError("These boxes have no track_id. Count what a Tracker's update returns.")
        if time is None:
            if not isinstance(found, TrackedDetections):
                raise UsageError("These boxes carry no time. Give their frame's, in seconds: update(found, time).")
            time = found.time
        events = self.begin_frame(self._frames[-1] + 1, time)
        rows = zip(found.track_id.tolist(), found.class_id.tolist(), found.xyxy.tolist(), strict=True)
        for track_id, class_id, xyxy in rows:
            events += self.add_box(None if track_id < 0 else track_id, found.class_names[class_id], xyxy)
        return events

    def finish(self) -> list[Event]:
        """The events that the end of the video settles. Whatever is still in a zone leaves it."""
        return [event for track in list(self._in_view.values()) for event in self._lose(track)]

    def begin_frame(self, frame: int, time: float) -> list[Event]:
        """The first half of `update`, which gives up the tracks that have not been seen for too long."""
        self._frames.append(frame)
        self._time = time
        self._untracked.append([])
        events: list[Event] = []
        while self._in_view:
            last = (track := next(iter(self._in_view.values()))).sightings[-1]
            if time - last.time <= _SECONDS_UNSEEN or last.frame > self._frames[0]:
                break
            events += self._lose(track)
        return events

    def add_box(self, track_id: int | None, name: str, xyxy: Iterable[float]) -> list[Event]:
        """The second half of `update`, for each box."""
        x1, y1, x2, y2 = xyxy
        sighting = _Sighting(self._frames[-1], self._time, ((x1 + x2) / 2, (y1 + y2) / 2), abs(x2 - x1), abs(y2 - y1))
        if track_id is None:
            self._untracked[-1].append(sighting)
            return []
        track, path = self._in_view.pop(track_id, None) or self._gone.pop(track_id, None), [sighting]
        if not track:
            sides = [None] * len(self.lines) + [False] * len(self.zones)  # what appears in a zone enters it
            track = _Track(track_id, name, [_Position(side) for side in sides])
            self._count(track, "objects")
            path = self._path_to(sighting) if self._places else path
        self._in_view[track_id] = track
        self._vote(track, name)
        events = []
        for step in path:
            events += self._move(track, step, self._places)
            track.add(step)
        return events

    def _path_to(self, sighting: _Sighting) -> list[_Sighting]:
        """With the boxes that led up to a track's first id, as it may have crossed a border by then."""
        path = [sighting]
        for earlier in list(self._untracked)[-2::-1]:
            nearest = min(earlier, key=path[0].distance, default=None)
            if not nearest or path[0].distance(nearest) > _LONGEST_STEP:
                break
            path.insert(0, nearest)
            if path[1].time - nearest.time > SLOW_FRAME:  # then the id came with the second box
                break
        return path

    def _vote(self, track: _Track, name: str) -> None:
        track.votes[name] += 1
        if track.votes[name] > track.votes[track.name]:
            self.counts[track.name] -= track.counts
            if not self.counts[track.name]:
                del self.counts[track.name]
            self.counts.setdefault(name, Counter()).update(track.counts)
            track.name = name

    def _move(self, track: _Track, to: _Sighting, places: Iterable[tuple[str, Line | Zone]]) -> list[Event]:
        events = []
        start = track.sightings[-1].centre if track.sightings else to.centre
        for (name, place), position in zip(places, track.positions, strict=False):
            side, is_clear = place.side(to.centre, to.width, to.height)
            if position.side is None:
                position.side = side
            elif side == position.side:
                position.passed = None
            else:
                if not position.passed:
                    position.passed, position.is_through = to, place.is_crossed(start, to.centre)
                if is_clear:
                    position.side, passed, position.passed = side, position.passed, None
                    if position.is_through:
                        events.append(self._event(track, name, place, position, passed))
        return events

    def _lose(self, track: _Track) -> list[Event]:
        """A track that is given up crosses the lines that it was about to cross, and leaves its zones."""
        self._gone[track.id] = self._in_view.pop(track.id)
        if len(self._gone) > _TRACKS_REMEMBERED:
            self._gone.popitem(last=False)
        after = track.next_step()
        was_lost = track.sightings[-1].frame < self._frames[-1] and track.votes.total() > 1
        events = self._move(track, after, self.lines.items()) if was_lost else []
        for (name, place), position in zip(self._places, track.positions, strict=True):
            if isinstance(place, Zone) and position.side:
                position.side = False
                events.append(self._event(track, name, place, position, position.passed or after))
                position.passed = None
        return events

    def _event(self, track: _Track, name: str, place: Line | Zone, position: _Position, passed: _Sighting) -> Event:
        """Count a change of side."""
        about = track.id, track.name, passed.frame, passed.time
        if isinstance(place, Line):
            direction = place.directions[bool(position.side)]
            self._count(track, _column(direction, name, self.lines))
            return Event("cross", name, direction, *about)
        self._count(track, _column("enter" if position.side else "leave", name, self.zones))
        self.occupancy[name] += 1 if position.side else -1
        if position.side:
            position.entered = passed.time
            return Event("enter", name, None, *about, occupancy=self.occupancy[name])
        return Event("leave", name, None, *about, passed.time - position.entered, self.occupancy[name])

    def _count(self, track: _Track, column: str) -> None:
        track.counts[column] += 1
        self.counts.setdefault(track.name, Counter())[column] += 1


class Tally:
    """The counts of a job: an `ObjectCounter` for each sequence in turn, fed with boxes as the results hold them."""

    def __init__(self, lines: Places = (), zones: Places = ()) -> None:
        self._lines, self._zones = lines, zones
        self.counter = ObjectCounter(lines, zones, size=ANY_SIZE)  # of the present sequence
        self.columns = ["objects"]
        self.by_source: dict[str, Counts] = {}
        self._sequence, self._frame, self._time = "", -1, 0.0

    @property
    def total(self) -> Counts:
        total: Counts = defaultdict(Counter)
        for counts in self.by_source.values():
            for name, numbers in counts.items():
                total[name].update(numbers)
        return dict(total)

    def add(
        self,
        sequence: str,
        index: int | None,
        boxes: Iterable[dict[str, Any]],
        time: float | None = None,
        size: tuple[int, int] | None = None,
    ) -> list[tuple[str, Event]]:
        """The events that are now settled, each with its sequence. A frame's boxes may come in several calls."""
        is_new = sequence != self._sequence or (index is not None and index < self._frame)
        ended = self.finish() if is_new else []
        if is_new:
            self.counter = ObjectCounter(self._lines, self._zones, size=size)
            self.counter.counts = self.by_source.setdefault(sequence, {})
            self._sequence, self._frame, self._time = sequence, -1, 0.0
        if is_new or size != self.counter.size:
            self.counter.resize(size)
            self.columns = list(dict.fromkeys(self.columns + self.counter.columns))
        events = []
        if index != self._frame:
            self._frame = self._frame + 1 if index is None else index
            self._time = max(self._time, self._frame / IMAGES_A_SECOND if time is None else time)
            events += self.counter.begin_frame(self._frame, self._time)
        for box in boxes:
            events += self.counter.add_box(box["track_id"], box["name"], box["box"])
        return ended + [(sequence, event) for event in events]

    def finish(self) -> list[tuple[str, Event]]:
        """The events that the end of the present sequence settles."""
        sequence, self._sequence = self._sequence, ""
        return [(sequence, event) for event in self.counter.finish()]


def _column(word: str, name: str, names: Iterable[str]) -> str:
    return word if list(names) == ["1"] else f"{word} {name}"
