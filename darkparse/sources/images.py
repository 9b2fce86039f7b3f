"""Images as 8-bit arrays: grey [H, W], BGR [H, W, 3] or BGRA [H, W, 4], upright."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import DarkparseError, OutputError, SourceError
from darkparse.files.paths import StrPath, expanded
from darkparse.files.record import Kind
from darkparse.files.writing import write_whole
from darkparse.messages import printable
from darkparse.sources.codecs import Encoded, open_encoded
from darkparse.sources.download import download
from darkparse.sources.opencv import cv2
from darkparse.sources.pixels import PixelRange, from_pillow, in_8_bits, is_flat, on_background
from darkparse.sources.suffixes import LIST_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from darkparse.sources.urls import is_url, without_secrets

MAX_IMAGE_PIXELS = 250_000_000
MAX_RECEIVED_BYTES = 200_000_000  # of an image from a URL or a pipe


class TooManyPixels(SourceError):
    """An image was refused for its size, before it was decoded."""


@runtime_checkable
class PillowImage(Protocol):
    """A `PIL.Image.Image`, known without importing Pillow."""

    def getbands(self) -> tuple[str, ...]: ...
    def copy(self) -> "PillowImage": ...


@runtime_checkable
class OpenFile(Protocol):
    def read(self, size: int, /) -> bytes: ...


EncodedImage: TypeAlias = StrPath | bytes | bytearray | memoryview | OpenFile
"""An image file: its path, its URL, its content, or the file itself, opened with "rb"."""

ImageLike: TypeAlias = EncodedImage | NDArray[Any] | PillowImage


def as_pixels(image: ImageLike, *, alpha: bool = False, pixel_range: PixelRange | None = None) -> NDArray[np.uint8]:
    """An array in OpenCV's channel order, a PIL image, or an image file. Only with `alpha` is a file's alpha kept."""
    if isinstance(image, np.ndarray):
        _check_array(image, pixel_range)
        pixels = in_8_bits(image[..., 0] if image.shape[2:] == (1,) else image, "The array", pixel_range)
        return on_background(pixels) if pixels.shape[2:] == (4,) and not alpha and is_flat(pixels) else pixels
    if isinstance(image, str | os.PathLike | bytes | bytearray | memoryview | OpenFile):
        return read_image(image, alpha=alpha, pixel_range=pixel_range)
    if isinstance(image, PillowImage):
        with _decoding("The PIL image"):
            pixels = _visible(image, alpha)
        return in_8_bits(pixels, "The PIL image", pixel_range)
    hints = {
        type(None): " cv2.imread gives None for a file that it cannot read.",
        int: " For a camera, use `stream`.",
    }
    hint = hints.get(type(image), " For several images, use `stream`." if hasattr(image, "__iter__") else "")
    raise SourceError(
        "An image must be a path, a URL, encoded bytes, an open file, an array or a PIL image, "
        f"not {type(image).__name__}.{hint}"
    )


def read_image(
    image: EncodedImage,
    *,
    alpha: bool = False,
    pixel_range: PixelRange | None = None,
    page: int | None = None,
    name: str | None = None,
    max_pixels: int = MAX_IMAGE_PIXELS,
) -> NDArray[np.uint8]:
    """BGR, with the pixels that OpenCV gives Darknet.

    A file with several pages needs `page`, one of its `page_offsets`. `name` stands for the image in messages.
    """
    with _opened(image, name) as encoded:
        if page is not None:
            encoded.turn_to(page)
        elif (count := len(encoded.pages())) > 1:
            raise SourceError(f"{encoded.name} has {count:,} pages. Use `stream`, or save each as a file of its own.")
        _check_size(encoded, max_pixels)
        pixels = encoded.decode(alpha)
        if not alpha and encoded.has_alpha and is_flat(pixels):
            pixels = on_background(encoded.decode(alpha=True))
    if pixels.shape[2:] == (2,):  # grey with alpha
        pixels = pixels[..., 0]
    return in_8_bits(pixels, encoded.name, pixel_range, encoded.declared_range)


def image_size(image: EncodedImage) -> tuple[int, int]:
    """The upright width and height, from the header."""
    with _opened(image) as encoded:
        return encoded.size


def page_offsets(image: EncodedImage) -> list[int]:
    """Where each of an image's pages starts in its file."""
    with _opened(image) as encoded:
        return encoded.pages()


def is_animation(path: str) -> bool:
    """Whether a GIF, PNG, WebP or AVIF has several frames. One that cannot be read is reported in its turn."""
    with suppress(OSError, ValueError, SourceError), open(path, "rb", 0, opener=_open_at_once) as file:
        # Looking for a sign of it first is quicker, over millions of files.
        if file.seekable() and re.search(rb"\AGIF8|acTL|ANIM|avis", file.read(1024)):
            with _open(path) as whole, _decoding(path):
                return open_encoded(whole, path).is_animation
    return False


def animation_frames(path: str) -> Iterator[tuple[NDArray[np.uint8], float]]:
    """Each frame in BGR, and for how many seconds it shows."""
    from PIL import ImageSequence

    with _open(path) as file, _decoding(path):
        encoded = open_encoded(file, path)
        _check_size(encoded, MAX_IMAGE_PIXELS)
        for frame in ImageSequence.Iterator(encoded.header):
            pixels = _visible(frame, alpha=False)
            yield in_8_bits(pixels, path, None), (frame.info.get("duration") or 100) / 1000  # as browsers show it


def content_of(file: OpenFile) -> bytes:
    """What is left to read of an image that is open."""
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise SourceError(f'{_name_of(file)} is closed, or open as text. Open it with "rb".')
    content = io.BytesIO()
    while chunk := file.read(1 << 20):
        content.write(chunk)
        if content.tell() > MAX_RECEIVED_BYTES:
            raise SourceError(
                f"{_name_of(file)} is over the limit of {MAX_RECEIVED_BYTES:,} bytes. Give its path instead."
            )
    return content.getvalue()


def write_image(path: StrPath, image: NDArray[np.uint8], kind: Kind | None = None) -> None:
    """Write atomically, in the format that the suffix names. With `kind`, the file is recorded as ours."""
    suffix = Path(path).suffix.lower()
    try:
        done, encoded = cv2.imencode(".jpg" if suffix == ".jfif" else suffix, image)
    except cv2.error:
        done = False
    if not done:
        raise OutputError(f"Cannot write {path} as '{suffix}'. Use a suffix such as .jpg or .png.")
    write_whole(path, encoded.data, kind)


def _visible(image: Any, alpha: bool) -> NDArray[Any]:
    """A PIL image's pixels, on a background if it is drawn in an alpha that is not kept."""
    pixels = from_pillow(image, alpha)
    is_in_alpha = not alpha and image.has_transparency_data and is_flat(pixels)
    return on_background(from_pillow(image, alpha=True)) if is_in_alpha else pixels


def _check_size(encoded: Encoded, max_pixels: int) -> None:
    width, height = encoded.size
    if width * height > max_pixels:
        raise TooManyPixels(
            f"{encoded.name} is {width}x{height}, over the limit of {max_pixels:,} pixels. Scale it down or cut it up."
        )


def _check_array(image: NDArray[Any], pixel_range: PixelRange | None) -> None:
    if not image.size or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))):
        hint = " For several images, use `stream`." if image.ndim == 4 else ""
        raise SourceError(
            f"An image array must be [height, width] or [height, width, 1, 3 or 4], not {image.shape}.{hint}"
        )
    if image.dtype not in (np.uint8, np.uint16) and not (pixel_range and image.dtype.kind in "iuf"):
        raise SourceError(
            f"An image array must be uint8 or uint16, not {image.dtype}. Scale it to 0..255 and cast it, "
            "or load the model with pixel_range=."
        )


@contextmanager
def _opened(image: EncodedImage, name: str | None = None) -> Iterator[Encoded]:
    file, own_name = _file_of(image)
    name = name or own_name
    with file, _decoding(name):
        try:
            encoded = open_encoded(file, name)
        except SourceError:
            if suffix_of(name) in VIDEO_SUFFIXES | LIST_SUFFIXES:
                raise SourceError(f"{name} is no image. Use `stream`, or the command `detect`.") from None
            raise
        if encoded.is_animation:
            raise SourceError(
                f"{name} is an animation. Save a frame of it, or give `stream` or the command `detect` "
                "its path, ending in .gif, .png, .webp or .avif."
            )
        yield encoded


def _file_of(image: EncodedImage) -> tuple[BinaryIO, str]:
    """A file that can seek, and its name for messages."""
    if isinstance(image, str | os.PathLike):
        path = os.fspath(image)
        return (_downloaded(path), without_secrets(path)) if is_url(path) else (_open(path), path)
    if isinstance(image, bytes | bytearray | memoryview):
        return io.BytesIO(image), "The image"
    return io.BytesIO(content_of(image)), _name_of(image)


def _name_of(file: OpenFile) -> str:
    return name if isinstance(name := getattr(file, "name", None), str) else "The file"


def _open(path: str) -> BinaryIO:
    try:
        file = open(expanded(path), "rb", opener=_open_at_once)  # noqa: SIM115
    except (OSError, ValueError) as cause:
        is_many = os.path.isdir(path) or "*" in path  # noqa: PTH112
        hint = "For a folder or a pattern, use `stream`, or the command `detect`" if is_many else "Check the path"
        raise SourceError(f"{without_secrets(path)}: {getattr(cause, 'strerror', cause)}. {hint}.") from None
    if file.seekable():
        return file
    with file:
        os.set_blocking(file.fileno(), True)
        return io.BytesIO(content_of(file))


def _open_at_once(path: str, flags: int) -> int:
    """A named pipe that nobody writes to must not hold up a job."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _downloaded(url: str) -> BinaryIO:
    name = without_secrets(url)
    if not url.lower().startswith(("http://", "https://")):
        raise SourceError(f"{name} is no image's URL, which starts with http. For a stream, use `stream`.")
    try:
        return io.BytesIO(b"".join(download(url, MAX_RECEIVED_BYTES)))
    except SourceError as cause:
        raise SourceError(f"{name} {cause}. Check the URL, the login and the network.") from None


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Decoders have half a dozen errors for damage, and use the same ones for their own faults, so each is quoted."""
    try:
        yield
    except (DarkparseError, MemoryError, ImportError, Warning):
        raise
    except Exception as cause:
        reason = printable(" ".join(f"{type(cause).__name__}: {cause}".split()))
        raise SourceError(
            f"{name} cannot be decoded ({reason}). Copy or save it again, or report this if other programs open it."
        ) from cause
