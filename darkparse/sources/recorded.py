"""A recording's frames under their true numbers and times, and an error for each stretch that is lost."""

import heapq
import math
import os
from collections.abc import Iterator
from typing import Any

from darkparse.errors import SourceError, warn
from darkparse.sources.images import animation_frames
from darkparse.sources.listing import Input, RawFrame
from darkparse.sources.video import Video

_MOST_BYTES_BETWEEN_PACKETS = 4096  # in Matroska; more were skipped in search of the next whole block
_MOST_HELD_FRAMES = 64  # by a decoder; an older packet will give no frame
_LONG_AGO = 2**63


def recorded_frames(video: Video, every: int) -> Iterator[RawFrame | SourceError]:
    """Every `every`th frame from `origin.start` on. Frames are skipped by decoding, as seeking is not exact."""
    origin, fps = video.origin, video.fps
    if origin.start and origin.start <= video.stream.frames <= math.ceil(origin.start / every) * every:
        return
    decoder = _Decoder(video)
    number, time = 0, -1 / fps
    for frame, stamp, lost in decoder.frames():
        if lost:
            if number + lost > origin.start:
                yield _gap(video, number, lost, max(time + 1 / fps, 0))
            number, time = number + lost, time + lost / fps
        if frame is None:
            break
        time = stamp if stamp is not None and stamp > time - lost / fps else time + 1 / fps
        if number >= origin.start and number % every == 0:
            yield RawFrame(origin, video.pixels(frame), number, round(time, 9), fps)
        number += 1
    if not number:
        raise SourceError(f"{origin.name} has no frame that can be decoded. Save it again, such as in H.264.")
    _check_length(video, decoder, number, time)


def animated_frames(origin: Input, every: int) -> Iterator[RawFrame]:
    """Pillow decodes these, as FFmpeg reads no animated WebP. The first frame's duration gives the FPS."""
    time, fps = 0.0, None
    for number, (image, duration) in enumerate(animation_frames(origin.location)):
        fps = fps or 1 / duration
        if number >= origin.start and number % every == 0:
            yield RawFrame(origin, image, number, round(time, 9), fps)
        time += duration


class _Decoder:
    """Notices frames that are lost. Intact files have packets without a frame too, so these count only after damage."""

    def __init__(self, video: Video) -> None:
        self._video = video
        self.packet_count, self.end = 0, 0.0  # the end is in seconds, of any stream
        self._pending: list[int] = []  # a heap of the times of packets whose frames have not come out
        self._first_key: int | None = None
        self._damaged_at: float | None = None
        self._failed: set[int] = set()
        self._previous, self._last_gap = -_LONG_AGO, range(0)
        # An AVI's times follow the order of decoding, so each frame takes the earliest that is pending.
        self._is_avi = video.container.format.name == "avi" and video.stream.codec_context.has_b_frames

    def frames(self) -> Iterator[tuple[Any, float | None, int]]:
        """Each frame, its time, and how many were lost just before it. Last comes None, with those lost at the end."""
        video, stream = self._video, self._video.stream
        tick, start = float(stream.time_base) * video.has_times, video.start
        refused, has_begun = 0, False
        for packet in video.packets(stream) if stream.frames else self._packets_among_all():
            expected = self._expect(packet)
            try:
                frames = packet.decode()
            except video.error:
                frames = []
                self._note_damage(packet)
                refused += 1
                if self._is_avi and expected is not None:
                    self._failed.add(expected)
            for frame in frames:
                stamp = self._next_pending() if self._is_avi else frame.pts
                if stamp is None or not tick:
                    yield frame, None, refused if has_begun else 0
                elif not self._was_counted_lost(stamp, frame.key_frame):
                    yield frame, max(stamp * tick - start, 0), self._lost_before(stamp, frame.key_frame)
                refused, has_begun = 0, True
        yield None, None, 0 if self._damaged_at is None else len(self._pending)

    def _was_counted_lost(self, stamp: int, is_key: bool) -> bool:
        """After damage, a frame can come out of turn."""
        if is_key and stamp < self._previous:  # the clock starts again, as in joined recordings
            self._last_gap = range(0)
        return stamp in self._last_gap

    def _lost_before(self, stamp: int, is_key: bool) -> int:
        lost, previous, self._previous = 0, self._previous, stamp
        while self._pending and self._pending[0] <= stamp:
            lost += previous < heapq.heappop(self._pending) < stamp
        if self._damaged_at is None:
            return 0
        video = self._video
        if not video.stream.frames and previous > -_LONG_AGO:  # the packets themselves may be gone
            lost = max(lost, round((stamp - previous) * float(video.stream.time_base) * video.fps) - 1)
        if is_key and stamp > self._damaged_at:
            self._damaged_at = None
        if lost:
            self._last_gap = range(previous + 1, stamp)
        return lost

    def _next_pending(self) -> int | None:
        """The earliest time whose packet was decoded."""
        decoded = (stamp for stamp in self._pending if stamp not in self._failed)
        return min(heapq.nlargest(_MOST_HELD_FRAMES, decoded), default=None)

    def _packets_among_all(self) -> Iterator[Any]:
        """Where no count of frames is declared, the other streams show whether the file is whole."""
        index, is_matroska = self._video.stream.index, "matroska" in self._video.container.format.name
        skipped, position, errors = False, 0, 0
        for packet in self._video.packets():
            if packet.pts is not None:
                self.end = max(self.end, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            if is_matroska and packet.pos:
                skipped |= 0 < position < packet.pos - _MOST_BYTES_BETWEEN_PACKETS
                position = max(position, packet.pos) + packet.size  # the packets of one block share a position
            if packet.stream.index == index:
                if skipped or packet.is_corrupt or errors < self._video.read_errors:
                    self._note_damage(packet)
                skipped, errors = False, self._video.read_errors
                yield packet

    def _expect(self, packet: Any) -> int | None:
        """Nothing is expected of what a trimmed file hides, or of what comes before the first key frame."""
        self.packet_count += bool(packet.size)
        stamp: int | None = packet.dts if self._is_avi else packet.pts
        if self._first_key is None and packet.is_keyframe:
            self._first_key = stamp
        if stamp is None or self._first_key is None or stamp < self._first_key or packet.is_discard:
            return None
        heapq.heappush(self._pending, stamp)
        return stamp

    def _note_damage(self, packet: Any) -> None:
        if self._first_key is not None:
            self._damaged_at = math.inf if packet.dts is None else packet.dts


def _gap(video: Video, first: int, count: int, time: float) -> SourceError:
    frames = f"frames {first:,} to {first + count - 1:,} are" if count > 1 else f"frame {first:,} is"
    return SourceError(
        f"{video.origin.name} is damaged at {time:.1f} s: {frames} lost, and the next may be smeared. Copy it again."
    )


def _check_length(video: Video, decoder: _Decoder, count: int, time: float) -> None:
    """Intact files fall short too: a trimmed one hides some of its packets, and an AVI leaves out repeated frames."""
    declared, container = video.frame_count, video.container
    if video.stream.frames:
        is_short = decoder.packet_count < declared - 1 and time + 2 / video.fps < declared / video.fps
    else:
        is_short = decoder.end + 2 < (container.duration or 0) / 1e6 and video.has_times
    if not is_short:
        if container.format.name == "mpegts" and video.origin.is_file and _ends_mid_packet(video.origin.location):
            warn(f"{video.origin.name} is cut short: its last packet is incomplete. It ends after {count:,} frames.")
        return
    message = f"{video.origin.name} ends after {count:,} of its {declared:,} frames"
    if not video.origin.is_file:
        raise SourceError(f"{message}. Check the network, or download it first.")
    if video.stream.frames or "matroska" in container.format.name:
        raise SourceError(f"{message}, so it is damaged or cut short. Copy it again.")
    warn(f"{message}. It may be damaged or cut short.")  # other containers only estimate their length


def _ends_mid_packet(path: str) -> bool:
    """A transport stream declares no length, but its packets have one size and start with a sync byte."""
    with open(path, "rb") as file:  # noqa: PTH123
        file.seek(max(file.seek(0, os.SEEK_END) - 408, 0))
        tail = file.read().rjust(408, b"\0")
    # M2TS has 4 more bytes before each packet, and DVB 16 more after it.
    return not any(tail[-at] == tail[-at - size] == 0x47 for at, size in ((188, 188), (188, 192), (204, 204)))
