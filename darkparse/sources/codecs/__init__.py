"""Image formats. Each is known by its first bytes, and its library is imported only when one is met."""

import re
from importlib import import_module
from typing import BinaryIO

from darkparse.errors import SourceError
from darkparse.files.wrong_downloads import wrong_download
from darkparse.sources.codecs.base import Encoded

_FORMATS = [
    (re.compile(signature, re.DOTALL), module, kind)
    for signature, module, kind in [
        (rb"\xff\xd8\xff", "jpeg", "Jpeg"),
        (rb"\x89PNG", "common", "Png"),
        (rb"RIFF....WEBP", "common", "WebP"),
        (rb"BM", "common", "Bmp"),
        (rb"GIF8", "common", "Gif"),
        (rb"P[1-6]\s", "common", "Pnm"),
        (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "common", "Jpeg2000"),
        (rb"II[*+]\0|MM\0[*+]", "tiff", "Tiff"),
        (rb"....ftyp(....){0,12}avi[fs]", "common", "Avif"),
        (rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", "heif", "Heif"),
    ]
]


def open_encoded(file: BinaryIO, name: str) -> Encoded:
    """The image in a file that can seek. Only its header is read."""
    start = file.read(512)
    file.seek(0)
    for signature, module, kind in _FORMATS:
        if signature.match(start):
            encoded: Encoded = getattr(import_module(f"{__name__}.{module}"), kind)(file, name)
            return encoded
    unknown = "not a readable image. Use JPEG, PNG, HEIC, WebP, BMP or TIFF" if start else "empty"
    raise SourceError(f"{name} is {wrong_download(start) or unknown}.")
