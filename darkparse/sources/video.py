"""Opening a video file or a stream, and turning what it decodes into upright BGR pixels."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import SourceError
from darkparse.files.reading import read_start, wrong_download
from darkparse.sources.download import NO_VALID_CERTIFICATE, download, is_certificate_refused, trust_in
from darkparse.sources.images import MAX_RECEIVED_BYTES
from darkparse.sources.listing import Input
from darkparse.sources.pixels import SIDEWAYS, upright
from darkparse.sources.suffixes import suffix_of

TIMEOUT_SECONDS = 10
USUAL_FPS = 25.0  # for a source that does not tell

_MOST_READ_ERRORS = 10_000  # FFmpeg searches 64 kB for the next packet before each

# EXIF's orientation for each display matrix, by the signs of its upper left four numbers.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8,
}  # fmt: skip


class Video:
    """An open file or stream. PyAV's errors quote the URL, password and all, so only their reason is passed on."""

    def __init__(self, origin: Input, threads: int = 1) -> None:
        from darkparse.sources.ffmpeg import av

        self.origin, self.error = origin, av.FFmpegError
        self.container = _open_file(origin) if origin.is_file else _open_url(origin)
        self.stream = self.container.streams.best("video")
        if not (self.stream and self.stream.codec_context):
            has_video = bool(self.stream)
            self.close()
            raise _unreadable(origin, "it has no decoder for this codec" if has_video else "no video track")
        self.stream.codec_context.thread_count = threads
        if self.is_recording:  # threads that take a frame each would hold back a live one
            self.stream.codec_context.thread_type = "AUTO"
        self.read_errors = 0
        self._converter: Any = None
        self._converted: tuple[int, int, str] | None = None  # the kind of frame that it takes
        self._orientation = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.container.close()

    @property
    def is_recording(self) -> bool:
        """A file, here or over HTTP, as against a stream without end."""
        is_fetched = self.origin.location.lower().startswith(("http", "file"))
        return self.origin.is_file or (is_fetched and self.frame_count > 0)

    @property
    def has_times(self) -> bool:
        """A bare stream, such as .h264, has only a frame rate."""
        return not self.container.format.flags & 0x80  # AVFMT_NOTIMESTAMPS

    @property
    def fps(self) -> float:
        stream = self.stream
        rates = (stream.average_rate if self.has_times else stream.codec_context.framerate, stream.guessed_rate)
        return next((float(rate) for rate in rates if rate and 0 < rate <= 1000), USUAL_FPS)

    @property
    def start(self) -> float:
        """When the video track starts, in seconds on the file's own clock."""
        return float((self.stream.start_time or 0) * self.stream.time_base)

    @property
    def duration(self) -> float:
        """The video track's declared length in seconds, or 0. Matroska keeps it in a tag, as the sound may differ."""
        try:
            hours, minutes, seconds = map(float, self.stream.metadata["DURATION"].split(":"))
        except (KeyError, ValueError):
            return float((self.stream.duration or 0) * self.stream.time_base) or (self.container.duration or 0) / 1e6
        return 3600 * hours + 60 * minutes + seconds - self.start

    @property
    def frame_count(self) -> int:
        """As declared or as the length implies, or 0."""
        count = self.stream.frames or self.duration * self.fps
        return round(count) if 0 < count < 2**31 else 0

    def pixel_shape(self) -> Fraction:
        """A pixel's width over its height, when upright. This uses up the first frame."""
        ratio = self.stream.sample_aspect_ratio or 1
        shape = Fraction(ratio.numerator, ratio.denominator)
        first = next(self.decoded(), None)
        return 1 / shape if first and _orientation_of(first) in SIDEWAYS else shape

    def decoded(self) -> Iterator[Any]:
        """The frames that can be decoded, until the file or the connection ends."""
        for packet in self.packets(self.stream):
            try:
                yield from packet.decode()
            except self.error:
                continue

    def packets(self, *streams: Any) -> Iterator[Any]:
        """As far as they can be read, which in a file is past any damage. Without `streams`, those of all."""
        for _ in range(_MOST_READ_ERRORS if self.origin.is_file else 1):
            with suppress(self.error, SourceError):  # the second is from fetching an HLS segment
                yield from self.container.demux(*streams)
                return
            self.read_errors += 1

    def pixels(self, frame: Any) -> NDArray[np.uint8]:
        try:
            if (kind := (frame.width, frame.height, frame.format.name)) != self._converted:
                self._converter, self._converted, self._orientation = _converter(frame), kind, _orientation_of(frame)
            self._converter.push(frame)
            image = self._converter.pull().to_ndarray()
        except self.error:
            raise SourceError(f"{self.origin.name} has colours of an unknown kind. Save it again in H.264.") from None
        return upright(np.ascontiguousarray(image), self._orientation)


def declared_frames(video: Input) -> int:
    """The frames that a video file declares, or 0."""
    if video.is_animation:
        return 0
    try:
        with Video(video) as opened:
            return opened.frame_count
    except SourceError:
        return 0


def _open_file(origin: Input) -> Any:
    from darkparse.sources.ffmpeg import ANY_TAGS, av

    if not (path := Path(origin.location)).is_file():
        raise _unreadable(origin, "no regular file")
    # An AVI is read by its index, or frames after damage take the numbers of lost ones.
    options = {"fflags": "+sortdts"} if suffix_of(origin.location) == ".avi" else {}
    try:  # absolute, or FFmpeg takes `12:30.mp4` for a protocol
        return av.open(str(path.absolute()), container_options=options, **ANY_TAGS)
    except av.FFmpegError as cause:
        raise _unreadable(origin, cause.strerror) from None


def _open_url(origin: Input) -> Any:
    from darkparse.sources.ffmpeg import ANY_TAGS, av

    url, scheme = origin.location, origin.location.partition(":")[0].lower()
    if scheme == "rtsps" and av.library_versions["libavformat"] < (62,):
        raise SourceError(f"{origin.name} needs PyAV 16 or later, as older ones cannot verify it. Upgrade av.")
    options = {"rtsp_flags": "prefer_tcp"} if scheme.startswith("rtsp") else {}
    fetch = None
    try:
        trust = trust_in(url)
        if scheme == "https" and suffix_of(url.partition("?")[0]) == ".m3u8":
            fetch, options = _hls_file, {"http_persistent": "0"}
        elif scheme in ("http", "https", "rtsps", "rtmps", "tls"):  # the first may redirect
            options |= {"tls_verify": "1", "ca_file": trust.ca_file}
            if trust.pinned_name:
                options["verifyhost"] = trust.pinned_name
        # As `container_options`, those that go unused would give a warning.
        return av.open(url, options=options, timeout=TIMEOUT_SECONDS, io_open=fetch, **ANY_TAGS)
    except SourceError as cause:
        raise SourceError(f"{origin.name} {cause}.") from None
    except av.FFmpegError as cause:
        if trust.pinned_name == "":
            raise SourceError(
                f"{origin.name} has a certificate without a host name or a subjectAltName, which FFmpeg needs. "
                "Make a new one in the camera's settings, with any name that is no IP address."
            ) from None
        if is_certificate_refused(url, trust):
            raise SourceError(f"{origin.name} {NO_VALID_CERTIFICATE}.") from None
        raise _unreadable(origin, cause.strerror) from None


def _hls_file(url: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
    """A playlist or a segment. FFmpeg would fetch segments without the TLS options that it was given."""
    if not url.startswith(("http://", "https://")):
        raise SourceError("has segments that are encrypted, or not served over HTTP")
    part = f"{options['offset']}-{int(options['end_offset']) - 1}" if "end_offset" in options else None
    return io.BytesIO(b"".join(download(url, MAX_RECEIVED_BYTES, video=True, byte_range=part)))


def _converter(frame: Any) -> Any:
    """To BGR, as OpenCV's VideoCapture converts. A filter graph reuses its buffers, which `frame.reformat` does not."""
    from darkparse.sources.ffmpeg import av

    graph = av.filter.Graph()
    with suppress(AttributeError):  # an older PyAV starts idle threads
        graph.threads = 1
    graph.link_nodes(
        graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)),
        graph.add("setparams", "color_primaries=unknown:color_trc=unknown"),  # some cameras give values that it refuses
        graph.add("scale", "flags=bicubic:threads=1"),
        graph.add("format", "bgr24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _orientation_of(frame: Any) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    largest = max(map(abs, (a, b, c, d))) or 1
    a, b, c, d = (int(np.sign(value)) if abs(value) > largest / 10 else 0 for value in (a, b, c, d))
    return _ORIENTATIONS.get((a, b, c, d), 1)


def _unreadable(origin: Input, reason: str) -> SourceError:
    if not origin.is_file:
        return SourceError(f"{origin.name} gives no video ({reason}). Check the URL, the login and the network.")
    if Path(origin.location).is_fifo():
        return SourceError(f"{origin.name} is a pipe. Give a file, or a stream's URL.")
    start = read_start(origin.location, 512, SourceError)
    if kind := wrong_download(start) if start else "empty":
        return SourceError(f"{origin.name} is {kind}.")
    return SourceError(f"{origin.name} is unfinished or not a video that FFmpeg reads ({reason}). Save it again.")
