"""Using each feature once, as a user's program would. The bundled model has to find both codes of its sample image.

A check runs in an empty folder, with an empty cache. It returns what it did, or raises.
"""

from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from darkparse.errors import SourceError
from darkparse.files.paths import cache_folder
from darkparse.jobs.job import Job
from darkparse.model import Model, load
from darkparse.zoo.bundled import WEIGHTS_FOLDER

_FORMATS = {
    "JPEG": "jpg", "PNG": "png", "AVIF": "avif", "WebP": "webp", "BMP": "bmp", "TIFF": "tif", "PNM": "ppm",
    "GIF": "gif", "JPEG 2000": "jp2",
}  # fmt: skip
_WITH_ALPHA = ("PNG", "TIFF")  # which take other paths through their decoders
_SIZE = 480, 320
_FRAMES = 5


class AbsentError(Exception):
    """The feature needs a package that is optional."""


class WrongError(Exception):
    """The feature ran, and gave a wrong result."""


def images() -> str:
    model = _model()
    for name, suffix in _FORMATS.items():
        for mode in ("RGB", "RGBA") if name in _WITH_ALPHA else ("RGB",):
            _sample().convert(mode).save(path := f"{mode}.{suffix}")
            _require_codes(model.detect(path).names, f"a {name} image")
    return f"Read {', '.join(_FORMATS)}."


def heic() -> str:
    if not find_spec("pi_heif"):
        raise AbsentError("pi-heif is not installed.")
    _require_codes(_model().detect(Path(__file__).with_name("codes.heic")).names, "a HEIC image")
    return "Read an image."


def video() -> str:
    cv2 = import_module("cv2")  # another library than the one that reads it
    writer = cv2.VideoWriter("in.avi", cv2.CAP_OPENCV_MJPEG, cv2.VideoWriter.fourcc(*"MJPG"), 10, _SIZE)
    for frame in _frames():
        writer.write(frame)
    writer.release()
    model = _model()
    Job("in.avi", output="out.mp4", classes=["qr"], labels=False).run(model, on_error=_raise)
    for path in ("in.avi", "out.mp4"):
        frames = list(model.stream(path))
        if len(frames) != _FRAMES:
            raise WrongError(f"{len(frames)} of the {_FRAMES} frames of {path} were read.")
        _require_codes(frames[-1].detections.names, path)
    return "Read an AVI, wrote an MP4 and read that."


def tracking() -> str:
    *_, before, last = (frame.detections for frame in _model().stream(_frames(), track=True))
    _require_codes(last.names, "the last frame")
    earlier, ids = ({box.name: box.track_id for box in found} for found in (before, last))
    if earlier != ids or len({*ids.values()} - {None}) != 2:
        raise WrongError(f"Two moving objects got the ids {earlier}, and then {ids}.")
    return f"Followed 2 objects through {_FRAMES} frames."


def compiler() -> str:
    if not find_spec("llvmlite"):
        raise AbsentError("llvmlite is not installed, so models run more slowly.")
    _require_codes(_model(tune=True).detect(_sample()).names, "an image")
    if not any(cache_folder().glob("kernels/*")):
        raise RuntimeError("nothing was compiled.")
    return "Compiled a network and ran it."


CHECKS: dict[str, Callable[[], str]] = {
    "images": images, "HEIC": heic, "video": video, "tracking": tracking, "compiler": compiler,
}  # fmt: skip


def _model(tune: bool = False) -> Model:
    return load("codes", device="cpu", tune=tune)


def _sample() -> Image.Image:
    with Image.open(WEIGHTS_FOLDER / "codes.jpg") as image:
        return image.resize(_SIZE)


def _frames() -> list[Any]:
    """In BGR, moving to the right."""
    return [np.roll(np.asarray(_sample())[..., ::-1], 2 * number, axis=1) for number in range(_FRAMES)]


def _require_codes(names: Iterable[str], where: str) -> None:
    if (found := sorted(names)) != ["barcode", "qr"]:
        raise WrongError(f"In {where} with a barcode and a QR code, it found {', '.join(found) or 'nothing'}.")


def _raise(error: SourceError) -> None:
    raise error
