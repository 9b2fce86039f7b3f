"""JPEG. simplejpeg gives the pixels that OpenCV does, and hands over the complaints that OpenCV lets libjpeg print."""

import struct
from typing import Any, BinaryIO

import simplejpeg  # type: ignore[import-untyped]
from numpy.typing import NDArray

from darkparse.errors import SourceError, warn
from darkparse.sources.codecs.base import Encoded, decoded_by_opencv
from darkparse.sources.orientation import SIDEWAYS, upright

_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EXIF_MARKER, _SCAN, _END = 0xE1, b"\xff\xda", b"\xff\xd9"
_LONGEST_HEADER = 100_000  # in segments and stray bytes


class Jpeg(Encoded):
    """The header is walked here, because importing Pillow takes longer than a small net takes over an image."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(file, name)
        self._orientation = 0
        file.seek(2)
        for _ in range(_LONGEST_HEADER):
            flag, marker, length = struct.unpack(">BBH", file.read(4))
            if flag != 0xFF or marker in (0, 0xFF):  # libjpeg skips what lies between segments
                file.seek(-3, 1)
            elif marker in _FRAME_MARKERS:
                _, height, width, self._channels = struct.unpack(">BHHB", file.read(6))
                self.size = (height, width) if self._orientation in SIDEWAYS else (width, height)
                return
            elif marker == _EXIF_MARKER and not self._orientation:
                self._orientation = _orientation(file.read(max(length - 2, 0)))
            else:
                file.seek(max(length - 2, 0), 1)
        raise ValueError("its header has no end")

    def decode(self, alpha: bool) -> NDArray[Any]:
        content = self._content()
        if self._channels == 4:  # the two libraries turn CMYK into colours differently
            return decoded_by_opencv(content)
        try:
            image = simplejpeg.decode_jpeg(content, "BGR")
        except ValueError as complaint:
            if "subsampling" in str(complaint):  # a rare kind, which is sound
                return decoded_by_opencv(content)
            image = self._flawed(content, complaint)
        return upright(image, self._orientation)

    def _flawed(self, content: bytes, complaint: ValueError) -> Any:
        if content.rfind(_END) < content.rfind(_SCAN):  # some cameras leave out the end marker, and nothing else
            return simplejpeg.decode_jpeg(content + _END, "BGR")
        if "premature end" in str(complaint):
            raise SourceError(f"{self.name} is damaged: part of the image is missing. Copy or save it again.")
        image = simplejpeg.decode_jpeg(content, "BGR", strict=False)
        warn(f"{self.name} has a flaw, and was read in spite of it ({complaint}).")
        return image


def _orientation(segment: bytes) -> int:
    """From the first directory of an EXIF segment, or 0."""
    if not segment.startswith(b"Exif\0"):
        return 0
    exif, order = segment[6:], "<" if segment[6:8] == b"II" else ">"
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, start)
        entries = (struct.unpack_from(order + "H6xH", exif, start + 2 + 12 * number) for number in range(count))
        return next((int(value) for tag, value in entries if tag == 0x0112), 0)
    except struct.error:
        return 0
