"""The lines of the report. Each check runs in a process of its own, so a crash is a finding too."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from itertools import chain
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
}
# What `features` checks, and the packages that do the work.
_FEATURES = {"images": "pillow", "HEIC": "pi-heif", "video": "av", "tracking": "", "compiler": "llvmlite"}


class Finding(NamedTuple):
    subject: str
    state: Literal["ok", "absent", "failed", "wrong"]
    detail: str

    @property
    def is_fault(self) -> bool:
        return self.state in ("failed", "wrong")


def heading() -> str:
    return f"darkparse {metadata.version('darkparse')}, Python {platform.python_version()}, {platform.platform()}"


def installation() -> Iterator[Finding]:
    """The libraries, then the features. These run side by side, unlike devices, which may share a card's memory."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from chain(pool.map(library, _LIBRARIES), pool.map(feature, _FEATURES))


def library(name: str) -> Finding:
    code, packages = _LIBRARIES[name]
    found, result = list(_installed(packages.split())), _python("-c", code)
    if result.returncode:
        return Finding(name, "failed", _last_words(result))
    if len(found) > 1:
        remedy = "overwrite each other's files. If that gives trouble, uninstall them all and install one."
        return Finding(name, "ok", f"Loaded it. {' and '.join(found)} {remedy}")
    return Finding(name, "ok", f"Loaded {found[0] if found else 'a build of your own'}.")


def feature(name: str) -> Finding:
    with tempfile.TemporaryDirectory(prefix="darkparse-") as folder:
        finding = _trial("feature", name, folder)
    versions = (f"({version})" for version in _installed(_FEATURES[name].split()))
    return finding._replace(detail=" ".join([finding.detail, *versions]))


def device(name: str) -> Finding:
    return _trial("device", name)


def _trial(kind: str, name: str, *words: str) -> Finding:
    """What libraries print beside a finding is left out, such as macOS's notes on classes that are defined twice."""
    result = _python("-m", "darkparse.doctor.trial", kind, name, *words)
    if result.returncode:
        return Finding(name, "failed", _last_words(result))
    return Finding(*json.loads(result.stdout.splitlines()[-1]))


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
        return re.sub(r"^darkparse\.errors\.\w+: ", "", last)
    return f"It crashed with status {result.returncode}. {last}".strip()
