"""The lines of the report. Libraries and devices are tried in processes of their own, so a crash is a finding too."""

import json
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from typing import Literal, NamedTuple

DEVICES = ("cpu", "cuda", "tensorrt", "webgpu")

_LIMIT_SECONDS = 300
# Code that loads each library as darkparse does, and the packages that may provide it.
_LIBRARIES = {
    "numpy": ("import numpy", "numpy"),
    "onnx": ("import onnx", "onnx"),
    "onnxruntime": (
        "import darkparse.runtime, onnxruntime",
        "onnxruntime onnxruntime-gpu onnxruntime-openvino onnxruntime-directml",
    ),
    "OpenCV": (
        "import darkparse.sources.opencv",
        "opencv-python opencv-python-headless opencv-contrib-python opencv-contrib-python-headless",
    ),
    "video": ("from darkparse.sources.ffmpeg import av; av.Codec('libx264', 'w')", "av"),
    "images": ("import PIL.Image, simplejpeg", "pillow"),
    "HEIC": ("import pi_heif", "pi-heif"),
    "compiler": ("import llvmlite.binding", "llvmlite"),
}
_OPTIONAL = ("HEIC", "compiler")


class Finding(NamedTuple):
    subject: str
    state: Literal["ok", "absent", "failed", "wrong"]
    detail: str

    @property
    def is_fault(self) -> bool:
        return self.state in ("failed", "wrong")


def heading() -> str:
    return f"darkparse {metadata.version('darkparse')}, Python {platform.python_version()}, {platform.platform()}"


def libraries() -> Iterator[Finding]:
    for subject, (code, packages) in _LIBRARIES.items():
        found = list(_installed(packages.split()))
        result = _python("-c", code)
        if result.returncode:
            state: Literal["absent", "failed"] = "absent" if subject in _OPTIONAL and not found else "failed"
            yield Finding(subject, state, _last_words(result))
        elif len(found) > 1:
            remedy = "overwrite each other's files. If that gives trouble, uninstall them all and install one."
            yield Finding(subject, "ok", f"{' and '.join(found)} {remedy}")
        else:
            yield Finding(subject, "ok", found[0] if found else "a build of your own")


def device(name: str) -> Finding:
    result = _python("-m", "darkparse.doctor.trial", name)
    if result.returncode:
        return Finding(name, "failed", _last_words(result))
    finding = Finding(*json.loads(result.stdout.splitlines()[-1]))
    remarks = dict.fromkeys(result.stderr.splitlines())
    return finding._replace(detail=" ".join([finding.detail, *list(remarks)[:3]]))


def _installed(packages: list[str]) -> Iterator[str]:
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            yield f"{package} {metadata.version(package)}"


def _python(*words: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-X", "utf8", *words]  # -P keeps scripts in the current folder from being imported
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=_LIMIT_SECONDS)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", f"It gave no answer in {_LIMIT_SECONDS} seconds.")


def _last_words(result: subprocess.CompletedProcess[str]) -> str:
    last = result.stderr.strip().rpartition("\n")[2]
    if result.returncode == 1:
        return last.partition("Error: ")[2] or last
    return f"It crashed with status {result.returncode}. {last}".strip()
