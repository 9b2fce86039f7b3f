"""Decoding image files. Pillow reads the header, and OpenCV decodes the pixels, as in Darknet.

JPEG, HEIC and TIFF depart from that. Each library is imported only once a file needs it.
"""

import io
import mmap
import os
import re
import struct
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import SourceError, warn
from darkparse.files.reading import wrong_download
from darkparse.sources.opencv import cv2
from darkparse.sources.pixels import ORIENTATION_TAG, SIDEWAYS, from_pillow, upright

MAX_PAGES = 100_000

# The first bytes of each format, under the name of Pillow's plugin.
_SIGNATURES = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG",
    "WebP": rb"RIFF....WEBP",
    "Bmp": rb"BM",
    "Gif": rb"GIF8",
    "Ppm": rb"P[1-6]\s",
    "Jpeg2K": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "Tiff": rb"II[*+]\0|MM\0[*+]",
    "Avif": rb"....ftyp(....){0,12}avi[fs]",
    "Heif": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
}
_DEEP = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_MOST_MISSING = 0.01  # of a JPEG's pixels

_PREVIEW_OR_MASK = 0b101  # bits of NewSubfileType
_RGB, _ZSTD = 2, 50000  # values of COLOURS and COMPRESSION


def open_encoded(file: BinaryIO, name: str) -> "Encoded":
    """The image in a file that can seek. Only its header is read."""
    start = file.read(512)
    file.seek(0)
    for plugin, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return {"Jpeg": _Jpeg, "Heif": _Heif, "Tiff": _Tiff}.get(plugin, Encoded)(file, name, plugin)
    unknown = "not a readable image. Use JPEG, PNG, HEIC, WebP, BMP or TIFF" if start else "empty"
    raise SourceError(f"{name} is {wrong_download(start) or unknown}.")


class Encoded:
    """An image whose header has been read. The libraries' errors pass through."""

    size: tuple[int, int]  # the upright width and height
    declared_range: tuple[float, float] | None = None  # black and white, if the file gives them
    has_alpha = is_animation = False
    header: Any = None  # Pillow's image

    def __init__(self, file: BinaryIO, name: str, plugin: str) -> None:
        self.file, self.name, self._plugin = file, name, plugin
        self._read_header()

    def pages(self) -> list[int]:
        """Where each page starts in the file."""
        return [0]

    def turn_to(self, offset: int) -> None:
        """Make this the page that `size` and `decode` are about."""

    def decode(self, alpha: bool) -> NDArray[Any]:
        """Upright and in OpenCV's channel order, with the file's own number type."""
        # OpenCV ignores the rotation when it keeps alpha, in AVIF, and in WebP before 4.13.
        is_turned_webp = self._plugin == "WebP" and self.header.getexif().get(ORIENTATION_TAG, 1) != 1
        if not ((alpha and self.has_alpha) or self._plugin == "Avif" or is_turned_webp):
            flags = _DEEP if self._plugin in ("Png", "Ppm") else cv2.IMREAD_COLOR
            pixels: NDArray[Any] | None = self._by_opencv(flags)
            if pixels is not None:
                return pixels
        return self._by_pillow(self.header, alpha)  # which says why it fails, where OpenCV does not

    def _read_header(self) -> None:
        self.header = header = self._pillow_image(self.file)
        # Pillow decodes a whole PNG to look for EXIF that the header lacks.
        is_sideways = "exif" in header.info and header.getexif().get(ORIENTATION_TAG) in SIDEWAYS
        self.size = header.size[::-1] if is_sideways else header.size
        self.has_alpha, self.is_animation = header.has_transparency_data, getattr(header, "is_animated", False)
        if self._plugin == "Png" and (start := self._start(128))[24] == 16 and b"sBIT" in start:
            self.declared_range = 0, 2**16 - 1  # its writer has scaled fewer bits up to the whole range
        if self._plugin == "Ppm":
            kind, *numbers = re.sub(rb"#[^\r\n]*", b" ", self._start(1 << 16)).split(maxsplit=4)
            # OpenCV scales only the text formats of 8 bits.
            if kind in (b"P5", b"P6") or (kind in (b"P2", b"P3") and int(numbers[2]) > 255):
                self.declared_range = 0, int(numbers[2])

    def _pillow_image(self, file: Any) -> Any:
        """Not `Image.open`, whose limit on pixels is a setting of the whole process."""
        file.seek(0)
        return getattr(import_module(f"PIL.{self._plugin}ImagePlugin"), f"{self._plugin}ImageFile")(file)

    def _by_pillow(self, image: Any, alpha: bool) -> NDArray[Any]:
        pixels = from_pillow(image, alpha)
        if pixels.dtype == np.uint8:  # Pillow has scaled it
            self.declared_range = None
        return pixels

    def _by_opencv(self, flags: int, content: Any = None) -> Any:
        """The pixels, or None. From the file's path where OpenCV can open that, which takes a third of the memory."""
        path = getattr(self.file, "name", None)
        if content is None and isinstance(path, str) and (os.name != "nt" or path.isascii()):
            return cv2.imread(os.fsencode(path), dst=None, flags=flags)
        return cv2.imdecode(np.frombuffer(content or self._start(-1), np.uint8), flags)

    def _start(self, count: int) -> bytes:
        self.file.seek(0)
        return self.file.read(count)


class _Jpeg(Encoded):
    """simplejpeg gives OpenCV's pixels and reports damage. It also spares us Pillow, which is slow to import."""

    def _read_header(self) -> None:
        import simplejpeg  # type: ignore[import-untyped]

        for count in (1 << 14, 1 << 17, 1 << 22):
            with suppress(KeyError, ValueError):  # the header goes on, or has a rare chroma subsampling
                height, width, colours, _ = simplejpeg.decode_jpeg_header(start := self._start(count), strict=False)
                if colours in ("CMYK", "YCCK"):  # which the two libraries convert differently
                    break
                self._orientation = _exif_orientation(start)
                self.size = (height, width) if self._orientation in SIDEWAYS else (width, height)
                return
        super()._read_header()

    def decode(self, alpha: bool) -> NDArray[Any]:
        import simplejpeg

        content = self._start(-1)
        if self.header:  # from a path, OpenCV would fill in what is missing
            rare = self._by_opencv(cv2.IMREAD_COLOR, content)
            return self._by_pillow(self.header, alpha) if rare is None else rare
        try:
            pixels = simplejpeg.decode_jpeg(content, "BGR")
        except ValueError:
            pixels = self._flawed(_with_end_marker(content))
        return upright(pixels, self._orientation)

    def _flawed(self, content: bytes) -> Any:
        import simplejpeg

        try:
            return simplejpeg.decode_jpeg(content, "BGR")
        except ValueError as error:
            complaint = str(error)
        pixels = simplejpeg.decode_jpeg(content, "BGR", strict=False)
        if "premature end" not in complaint.lower():
            warn(f"{self.name} has a flaw, and was read in spite of it ({complaint}).")
        elif cv2.countNonZero(cv2.inRange(pixels, (128,) * 3, (128,) * 3)) <= _MOST_MISSING * pixels.size / 3:
            warn(f"{self.name} is cut short, and was read without its last pixels.")  # libjpeg leaves those grey
        else:
            raise SourceError(f"{self.name} is damaged or cut short: part of the image is missing. Copy it again.")
        return pixels


def _with_end_marker(jpeg: bytes) -> bytes:
    """Some cameras leave it out, or pad the file with zeros, which would be decoded as pixels."""
    if jpeg.rfind(_END_OF_IMAGE) > jpeg.rfind(_START_OF_SCAN):
        return jpeg
    data = jpeg.rstrip(b"\0")
    return jpeg[: len(data) + data.endswith(b"\xff")] + _END_OF_IMAGE  # a zero after 0xFF is part of the data


def _exif_orientation(jpeg: bytes) -> int:
    """Or 0. Of our libraries only Pillow tells it, and its import takes longer than a small net's forward pass."""
    if not (segment := re.search(rb"\xff\xe1..Exif\0.", jpeg, re.DOTALL)):
        return 0
    exif = jpeg[segment.end() :]
    order = "<" if exif[:2] == b"II" else ">"
    try:
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, start)
        entries = (struct.unpack_from(order + "H6xH", exif, start + 2 + 12 * number) for number in range(count))
        return next((int(value) for tag, value in entries if tag == ORIENTATION_TAG), 0)
    except struct.error:
        return 0


class _Heif(Encoded):
    """The file's primary image. libheif turns it upright, and brings 10 bits down to 8."""

    def _read_header(self) -> None:
        try:
            import pi_heif
        except ImportError:  # it has no build for Windows on Arm
            raise SourceError(
                f"{self.name} is HEIC, which needs the package pi-heif. Install that, or convert it."
            ) from None
        self._image = pi_heif.open_heif(self.file, bgr_mode=True)
        self.size, self.has_alpha = self._image.size, self._image.has_alpha

    def decode(self, alpha: bool) -> NDArray[Any]:
        image = np.asarray(self._image)
        return np.array(image[..., : 4 if alpha else 3] if image.ndim == 3 else image)


class _Tag:
    """The numbers of TIFF's tags."""

    SUBFILE_TYPE, WIDTH, HEIGHT, BITS, COMPRESSION, COLOURS, BANDS = 254, 256, 257, 258, 259, 262, 277
    MIN, MAX, EXTRA_BANDS, SIGNED_MIN, SIGNED_MAX = 280, 281, 338, 340, 341


class _Tiff(Encoded):
    """Pillow opens only the TIFFs that it can decode, so the header is read as bare tags."""

    def _read_header(self) -> None:
        self._is_big = b"+" in self._start(4)[2:]
        self._file_header = self._start(16 if self._is_big else 8)
        self._first_page = self._directory().next
        self.turn_to(self._first_page)

    def pages(self) -> list[int]:
        """Previews and the levels of a pyramid are no pages."""
        pages: list[int] = []
        seen: set[int] = set()
        offset = self._first_page
        while offset and offset not in seen:
            if len(seen) == MAX_PAGES:
                raise SourceError(f"{self.name} is over the limit of {MAX_PAGES:,} pages. Split it.")
            directory = self._directory(offset)
            if not seen or not directory.get(_Tag.SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK:
                pages.append(offset)
            seen.add(offset)
            offset = directory.next
        return pages

    def turn_to(self, offset: int) -> None:
        self._offset, self._tags = offset, self._directory(offset)
        if _Tag.WIDTH not in self._tags or _Tag.HEIGHT not in self._tags:
            raise SourceError(f"{self.name} is damaged or cut short: its header gives no size. Copy it again.")
        size = int(self._tags[_Tag.WIDTH]), int(self._tags[_Tag.HEIGHT])
        self.size = size[::-1] if self._tags.get(ORIENTATION_TAG) in SIDEWAYS else size
        self._bits, self._bands = self._first(_Tag.BITS, 1), self._first(_Tag.BANDS, 1)
        self.has_alpha = self._bits <= 8 and bool(self._tags.get(_Tag.EXTRA_BANDS, self._bands in (2, 4)))
        white = self._first(_Tag.SIGNED_MAX, self._first(_Tag.MAX, 0))
        black = self._first(_Tag.SIGNED_MIN, self._first(_Tag.MIN, 0))
        if 8 < self._bits < 16:  # OpenCV scales these to 16 bits
            black, white = 0, 2**16 - 1
        self.declared_range = (black, white) if self._bits > 8 and black < white else None

    def decode(self, alpha: bool) -> NDArray[Any]:
        is_zstd, is_deep = self._tags.get(_Tag.COMPRESSION) == _ZSTD, self._bits > 8
        is_rgb_and_more = self._tags.get(_Tag.COLOURS) == _RGB and not is_deep and self._bands <= 6
        if self._bands > 4 and not is_rgb_and_more:
            raise SourceError(
                f"{self.name} has {self._bands:g} bands, and a model takes grey, RGB or RGBA. "
                "Save the bands that it was trained on, such as with `gdal_translate -b 1 -b 2 -b 3`."
            )
        if not (is_zstd or self._bands > 4 or (self.has_alpha and (alpha or self._bands != 4))):
            # OpenCV cannot change the channels of numbers wider than 16 bits, nor turn what it reads from a path.
            flags = cv2.IMREAD_UNCHANGED if self._bits > 16 or (alpha and self._bands == 4) else _DEEP
            is_as_stored = self._offset == self._first_page and self._tags.get(ORIENTATION_TAG) not in SIDEWAYS
            content = None if is_as_stored and not self.has_alpha else self._page(premultiplied=self.has_alpha)
            pixels: NDArray[Any] | None = self._by_opencv(flags, content)
            if pixels is not None:
                return pixels
        if is_deep and self._bands > 1:  # Pillow would keep only the upper 8 bits
            cause = "is compressed with ZSTD" if is_zstd else "is damaged, or has a compression that OpenCV lacks"
            raise SourceError(
                f"{self.name} has colours of {self._bits:g} bits and {cause}. Save it again with LZW or Deflate."
            )
        page = self._page()
        return self._by_pillow(self._pillow_image(page if isinstance(page, _MappedFile) else io.BytesIO(page)), alpha)

    def _page(self, premultiplied: bool = False) -> Any:
        """The file, with its header pointing at this page, so that no decoder walks through the pages before it.

        OpenCV multiplies the colours by alpha, unless the page says that they are `premultiplied`.
        """
        content: Any
        if isinstance(self.file, io.BytesIO):
            content = bytearray(self.file.getbuffer())
        else:
            content = _MappedFile(self.file.fileno(), 0, access=mmap.ACCESS_COPY)
        order, word = "<" if self._file_header.startswith(b"II") else ">", "Q" if self._is_big else "I"
        struct.pack_into(order + word, content, 8 if self._is_big else 4, self._offset)
        if premultiplied and self._tags.get(_Tag.EXTRA_BANDS) == (2,):
            straight, marked = (struct.pack(f"{order}HH{word}H", _Tag.EXTRA_BANDS, 3, 1, kind) for kind in (2, 1))
            if (at := content.find(straight, self._offset)) > 0:
                content[at : at + len(marked)] = marked
        return content

    def _directory(self, offset: int | None = None) -> Any:
        from PIL.TiffImagePlugin import ImageFileDirectory_v2

        directory = ImageFileDirectory_v2(self._file_header)
        if offset is not None:
            directory.next = 0
            self.file.seek(offset)
            directory.load(self.file)
        return directory

    def _first(self, tag: int, default: float) -> float:
        return float(np.ravel(self._tags.get(tag, default))[0])


class _MappedFile(mmap.mmap):
    """A mapped file that Pillow can take for a `BytesIO`."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("its changes are in memory only")

    def getvalue(self) -> "_MappedFile":
        return self
