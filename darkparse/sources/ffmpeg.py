"""FFmpeg, through PyAV, imported in one place so that `cv2.imshow` goes on working."""

from importlib import import_module
from typing import Any

from darkparse.errors import require_package

# On Linux, both wheels bundle X11 helpers under the same names, and the first that is loaded serves both. PyAV's talk
# to a private libxcb, which makes OpenCV's window hang. OpenCV's talk to the system's, which suits both.
import_module("darkparse.sources.opencv")

require_package("av", "Video")
av: Any = import_module("av")
import_module("av.filter")

# Before 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise. From 19 it has no such argument.
ANY_TAGS = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
