"""Annotated video: H.264 that browsers and phones play, with the source's sound, timing and shape."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import OutputError
from darkparse.files.record import HEADER_BYTES, Kind, remember_unfinished
from darkparse.files.writing import growing_path
from darkparse.outputs.frame import Frame
from darkparse.sources.ffmpeg import av
from darkparse.sources.opencv import cv2
from darkparse.sources.video import Video

MAX_SIDE = 16_384  # x264's limit

# An MP4 is written in fragments, which play if the job is killed, and becomes an ordinary one when it is closed.
# Before FFmpeg 8.1, which older Macs cannot get, that last step shifts the sound.
MP4_SURVIVES = av.library_versions["libavformat"] >= (62, 12)
_MP4 = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"} if MP4_SURVIVES else {}
_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
# A slower preset takes longer over a frame than a small net does, and a fixed quantiser saves a third over CRF.
_X264 = {"preset": "ultrafast", "qp": "24", "colorspace": "smpte170m", "color_range": "tv"}
_ENCODER_THREADS = 4
_KEY_FRAME_SECONDS = 4
_SAMPLE_RATE = 48_000


@contextmanager
def video_writer(path: Path, first: Frame, every: int = 1) -> Iterator[Callable[[Frame, NDArray[np.uint8]], None]]:
    """Gives `write(frame, drawn)`. What was written plays however the block ends, but replaces no earlier file then."""
    if max(first.width, first.height) > MAX_SIDE:
        raise OutputError(
            f"Cannot write {path}: a side is over the limit of {MAX_SIDE:,} pixels. Scale the source down."
        )
    name = _CONTAINERS[path.suffix.lower()]
    options = {"flush_packets": "1"} | (_MP4 if name in ("mp4", "mov") else {})
    kind: Kind = "video" if first.origin.is_file else "recording"
    is_unrecorded = not path.exists()

    def record_header() -> None:
        nonlocal is_unrecorded
        if is_unrecorded and written.exists() and written.stat().st_size >= HEADER_BYTES:
            remember_unfinished(written, kind)
            is_unrecorded = False

    def write(frame: Frame, image: NDArray[np.uint8]) -> None:
        encoder.write(frame, image)
        record_header()

    with growing_path(path, kind) as written, ExitStack() as sources:
        try:
            output = av.open(str(written), "w", name, container_options=options)
            try:
                encoder = _Encoder(output, first, every, sources)
                try:
                    yield write
                except BaseException:
                    with suppress(av.FFmpegError):
                        encoder.finish(is_whole=False)
                    raise
                encoder.finish(is_whole=True)
            finally:
                output.close()
        except av.FFmpegError as cause:
            raise OutputError(f"Cannot write {path}: {cause.strerror}.") from None


class _Encoder:
    def __init__(self, output: Any, first: Frame, every: int, sources: ExitStack) -> None:
        assert first.fps and first.time is not None
        self._output, rate = output, Fraction(first.fps / every).limit_denominator(1001 * every)
        self._period, self._end = float(1 / rate), math.inf
        self._tick, shape = Fraction(1, 1000), Fraction(1)
        self._zero = first.time  # the output's start, on the clock of `Frame.time`
        self._audio: _Audio | None = None
        source = None if first.live else sources.enter_context(Video(first.origin))  # for what frames do not carry
        if source:
            if not first.origin.start:  # the audio may start before the video
                self._zero = min(0, max(source.container.start_time or 0, 0) / 1e6 - source.start)
            self._tick = Fraction(source.stream.time_base.numerator, source.stream.time_base.denominator)
            self._end = source.duration - self._zero if source.has_times and source.duration else math.inf
            if source.stream.sample_aspect_ratio not in (None, 1):
                with Video(first.origin) as another:
                    shape = another.pixel_shape()
        if output.format.name == "avi":  # it has a slot for each tick
            self._tick = 1 / rate
        self._size = 2 * math.ceil(first.width / 2), 2 * math.ceil(first.height / 2)  # as the codec needs
        self._stream = output.add_stream("libx264", rate, _X264, width=self._size[0], height=self._size[1])
        codec = self._stream.codec_context
        codec.time_base = self._stream.time_base = self._tick
        codec.sample_aspect_ratio, codec.gop_size = shape, max(1, round(_KEY_FRAME_SECONDS * rate))
        codec.thread_count, codec.thread_type = _ENCODER_THREADS, "FRAME"
        if source and _Audio.is_in(source):
            self._audio = _Audio(source, output, source.start + self._zero)
        self._last_time = -1
        self._held: Any = None  # a packet lasts until the next one starts

    def write(self, frame: Frame, image: NDArray[np.uint8]) -> None:
        assert frame.time is not None
        if (image.shape[1], image.shape[0]) != self._size:  # a stream may also come back at another size
            image = cv2.resize(image, self._size)
        # OpenCV converts several times as fast as FFmpeg, by the formula that _X264 declares.
        converted = av.VideoFrame.from_numpy_buffer(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), "yuv420p")
        self._last_time = max(round((frame.time - self._zero) / self._tick), self._last_time + 1)
        converted.pts, converted.time_base = self._last_time, self._tick
        self._mux(self._stream.encode(converted))

    def finish(self, is_whole: bool) -> None:
        if self._last_time < 0:
            return
        self._mux(self._stream.encode(None))
        start = float(self._last_time * self._tick)
        # The last frame lasts to the source's end, if that is near enough to be meant.
        end = self._end if is_whole and start < self._end < start + self._period + 10 else start + self._period
        self._release_held(max(round(end / self._tick), self._last_time + 1))
        if self._audio:
            self._audio.write_until(math.inf if is_whole else end)

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            self._release_held(packet.pts)
            self._held = packet

    def _release_held(self, until: int) -> None:
        packet, self._held = self._held, None
        if packet is not None:
            packet.duration = until - packet.pts
            self._output.mux(packet)
            if self._audio:
                self._audio.write_until(float(until * self._tick))


class _Audio:
    """The source's audio. Copied where browsers play it as it is, and else re-encoded. `zero` is the output's start."""

    def __init__(self, source: Video, output: Any, zero: float) -> None:
        self._source, self._output = source, output
        self._input = source.container.streams.best("audio")
        is_avi = output.format.name == "avi"  # which keeps no times, and so suits plain samples only
        self._packets: Iterator[Any]
        decoder = self._input.codec_context
        # AAC from a transport stream lacks the header that an MP4 needs.
        if not is_avi and (decoder.codec.canonical_name == "mp3" or (decoder.name == "aac" and decoder.extradata)):
            self._stream = output.add_stream_from_template(self._input)
            self._packets = (packet for packet in self._shifted(zero) if packet.size and packet.pts is not None)
        else:
            channels = "mono" if self._input.channels == 1 else "stereo"
            self._stream = output.add_stream("pcm_s16le" if is_avi else "aac", _SAMPLE_RATE, layout=channels)
            self._packets = self._encoded(zero)
        self._time, self._last = 0.0, None

    @staticmethod
    def is_in(source: Video) -> bool:
        stream = source.container.streams.best("audio")
        return bool(stream and stream.codec_context and stream.sample_rate)

    def write_until(self, time: float) -> None:
        while self._time < time and (packet := next(self._packets, None)) is not None:
            if self._last is None or packet.dts > self._last:  # a muxer stops at a time that goes back
                self._time, self._last = float(packet.dts * packet.time_base), packet.dts
                packet.stream = self._stream
                self._output.mux(packet)

    def _shifted(self, zero: float) -> Iterator[Any]:
        """The source's packets on the output's clock, which goes on where that of joined recordings starts again."""
        shift, end = round(zero / self._input.time_base), 0
        for packet in self._source.packets(self._input):
            if packet.pts is not None:
                if end and (packet.pts - shift - end) * self._input.time_base < -1:
                    shift = packet.pts - end
                packet.pts = packet.dts = packet.pts - shift
                if packet.pts + (packet.duration or 0) < 0:  # the last one before the start primes the decoder
                    continue
                end = packet.pts + (packet.duration or 0)
            yield packet

    def _encoded(self, zero: float) -> Iterator[Any]:
        encoder = self._stream.codec_context
        resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.rate)
        for packet in self._shifted(zero):
            with suppress(av.FFmpegError, ValueError):  # a damaged stretch is left silent
                for frame in packet.decode():
                    for resampled in resampler.resample(frame):
                        yield from self._stream.encode(resampled)
        yield from self._stream.encode(None)
