"""TIFF: any kind of number, and any count of pages."""

import io
import mmap
import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from darkparse.errors import SourceError
from darkparse.sources.codecs.base import DEEP, Encoded, decoded_by_opencv
from darkparse.sources.codecs.pillow import from_pillow
from darkparse.sources.opencv import cv2
from darkparse.sources.orientation import SIDEWAYS

MAX_PAGES = 100_000

_PREVIEW_OR_MASK = 0b101  # bits of NewSubfileType


class _MappedFile(mmap.mmap):
    """A mapped file that Pillow can take for a `BytesIO`."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("its changes are in memory only")

    def getvalue(self) -> "_MappedFile":
        return self


class Tiff(Encoded):
    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(file, name)
        self._start = file.read(16)
        self._is_big = b"+" in self._start[2:4]
        self.turn_to(self._blank_directory().next)

    def pages(self) -> list[int]:
        """Previews and the levels of a pyramid are no pages."""
        pages: list[int] = []
        seen: set[int] = set()
        offset = self._blank_directory().next
        while offset and offset not in seen:
            if len(seen) == MAX_PAGES:
                raise SourceError(f"{self.name} is over the limit of {MAX_PAGES:,} pages. Split it.")
            tags = self._directory(offset)
            if not seen or not tags.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK:
                pages.append(offset)
            seen.add(offset)
            offset = tags.next
        return pages

    def turn_to(self, offset: int) -> None:
        self._offset, self._tags = offset, self._directory(offset)
        self._stored_size = int(self._tags[Tag.ImageWidth]), int(self._tags[Tag.ImageLength])
        self.size = self._stored_size[::-1] if self._tags.get(Tag.Orientation) in SIDEWAYS else self._stored_size
        self._bits = self._first(Tag.BitsPerSample, 1)
        white = self._first(Tag.SMaxSampleValue, self._first(Tag.MaxSampleValue, 0))
        black = self._first(Tag.SMinSampleValue, self._first(Tag.MinSampleValue, 0))
        if 8 < self._bits < 16:  # OpenCV scales these to 16 bits
            black, white = 0, 2**16 - 1
        self.declared_range = (black, white) if self._bits > 8 and black < white else None

    def decode(self, alpha: bool) -> NDArray[Any]:
        if self._bits <= 8 and self._tags.get(Tag.ExtraSamples, self._tags.get(Tag.SamplesPerPixel) in (2, 4)):
            return self._decoded_by_pillow(self._with_page_first(), alpha)  # OpenCV multiplies the colours by alpha
        # OpenCV cannot change the channels of numbers wider than 16 bits.
        flags = (
            cv2.IMREAD_UNCHANGED if self._bits > 16 or (alpha and self._tags.get(Tag.SamplesPerPixel) == 4) else DEEP
        )
        if self._offset == self._blank_directory().next and self._tags.get(Tag.Orientation) not in SIDEWAYS:
            return self._read_by_opencv(flags)  # which fails on an image that lies on its side
        return decoded_by_opencv(self._with_page_first(), flags)

    def _decoded_by_pillow(self, content: Any, alpha: bool) -> NDArray[np.uint8]:
        image = TiffImageFile(content if isinstance(content, mmap.mmap) else io.BytesIO(content))  # type: ignore[arg-type]
        image.im = Image.new(image.mode, self._stored_size).im  # else Pillow applies the process's limit on pixels
        return from_pillow(image, alpha)

    def _with_page_first(self) -> Any:
        """The file, with its header pointing at this page, so that no decoder walks through the pages before it."""
        content: Any
        if isinstance(self.file, io.BytesIO):
            content = bytearray(self.file.getbuffer())
        else:
            content = _MappedFile(self.file.fileno(), 0, access=mmap.ACCESS_COPY)
        order = "<" if self._start.startswith(b"II") else ">"
        struct.pack_into(order + ("Q" if self._is_big else "I"), content, 8 if self._is_big else 4, self._offset)
        return content

    def _blank_directory(self) -> Any:
        return ImageFileDirectory_v2(self._start[: 16 if self._is_big else 8])

    def _directory(self, offset: int) -> Any:
        tags = self._blank_directory()
        tags.next = 0
        self.file.seek(offset)
        tags.load(self.file)
        return tags

    def _first(self, tag: int, default: float) -> float:
        return float(np.ravel(self._tags.get(tag, default))[0])
