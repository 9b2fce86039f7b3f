"""What a file's name says that it holds."""

import os

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".gif",
     ".jp2", ".avif", ".heic", ".heif", ".hif"}
)  # fmt: skip

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts",
     ".3gp", ".ogv", ".mjpg", ".mjpeg", ".h264", ".264", ".h265", ".265", ".hevc", ".dav", ".y4m", ".vob", ".mxf"}
)  # fmt: skip

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES

LIST_SUFFIXES = frozenset({".txt", ".list", ".lst"})

UNREAD_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw", ".raw", ".jxl", ".jxr", ".j2k",
     ".jpf", ".mpo", ".apng", ".exr", ".hdr", ".pfm", ".pam", ".tga", ".pcx", ".dds", ".psd", ".svg", ".dcm", ".fits",
     ".3g2", ".f4v", ".m2v", ".divx", ".dv", ".rm", ".rmvb", ".ivf", ".mod", ".tod", ".insv", ".braw", ".r3d"}
)  # fmt: skip
"""Images and video that a search of a folder passes over, and counts."""


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()  # noqa: PTH122  (several times quicker, over millions of names)
