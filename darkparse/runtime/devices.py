"""Choosing where a graph runs, and on how many threads."""

import ctypes
import io
import math
import os
import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import onnxruntime

from darkparse.errors import DeviceError, ModelError
from darkparse.graph.builder import Graph
from darkparse.runtime.session import PROVIDER_SUFFIX, SILENT, Session

_REMEDIES = {
    "cuda": "It needs an NVIDIA driver and the cuda extra, darkparse[cuda]",
    "tensorrt": "It needs an NVIDIA driver, the cuda extra, darkparse[cuda], and TensorRT's libraries",
    "webgpu": "It needs a GPU driver (Vulkan on Linux) and the webgpu extra, darkparse[webgpu]",
}


def choose_device(wanted: str) -> str:
    """`auto` takes CUDA where it really works. A device asked for by name works or is an error."""
    device = _short_name(wanted)
    if device == "auto":
        return "cpu" if _failure("cuda") else "cuda"
    names = list(dict.fromkeys(["cpu", *_REMEDIES, *_installed()]))
    if device not in names:
        hint = " To pick a card, set CUDA_VISIBLE_DEVICES." if device[-1:].isdigit() else ""
        raise DeviceError(f"There is no device '{wanted}'. Choose one of auto, {', '.join(names)}.{hint}")
    if device != "cpu" and (cause := _failure(device)):
        remedy = _REMEDIES.get(device, "Check its libraries")
        raise DeviceError(f"{device} does not work here: {cause}. {remedy}; or use the cpu.")
    return device


def available_threads(root: Path = Path("/")) -> int:
    """The cores that this process may use, within its affinity and the quota of its container or service."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    groups = root / "sys/fs/cgroup"
    places = [[groups / "cpu.max"], [groups / "cpu/cpu.cfs_quota_us", groups / "cpu/cpu.cfs_period_us"]]
    with suppress(OSError):
        own = Path((root / "proc/self/cgroup").read_text().partition("0::/")[2].strip())
        places += [[groups / group / "cpu.max"] for group in (own, *own.parents)]
    for files in places:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join(path.read_text() for path in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def _short_name(name: str) -> str:
    return name.strip().lower().removesuffix(PROVIDER_SUFFIX.lower())


def _installed() -> list[str]:
    return [_short_name(provider) for provider in onnxruntime.get_available_providers()]


@cache
def _failure(device: str) -> str | None:
    """Why a convolution cannot run on the device. The GPU wheel lists CUDA even where there is no driver."""
    graph, ones = Graph(), np.ones((8, 8, 3, 3), np.float32)
    graph.output(graph.input("x", (1, 8, 3, 3)).op("Conv", ones), "y", (1, 8, 1, 1))
    try:
        _load_libraries(device)
        Session(graph, device, 1, allow_cpu=False).run({"x": ones[:1]})
    except (DeviceError, ModelError) as error:
        cause = str(error).rstrip(".").rpartition("this model: ")[2]
        return "onnxruntime cannot start it" if "fallback to CPU" in cause else cause
    return None


def _load_libraries(device: str) -> None:
    is_nvidia = device in ("cuda", "tensorrt")
    if is_nvidia and device in _installed():
        _load_nvidia_driver()
    onnxruntime.set_default_logger_severity(SILENT)  # a failure is reported once, by darkparse
    if device == "webgpu" and device not in _installed():
        try:
            plugin = import_module("onnxruntime_ep_webgpu")
            onnxruntime.register_execution_provider_library(device, plugin.get_library_path())
        except ImportError:
            raise DeviceError("onnxruntime-ep-webgpu is not installed") from None
        except Exception as cause:  # onnxruntime's errors share no base class
            raise DeviceError(f"its plug-in cannot be loaded ({' '.join(str(cause).split())})") from None
    elif device not in _installed():
        raise DeviceError("this onnxruntime was built without it")
    if is_nvidia:
        with redirect_stdout(io.StringIO()):  # it prints what it cannot find
            onnxruntime.preload_dlls()  # those of the cuda extra are not on the library path
    if device == "tensorrt":
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # its provider has no option for this
        with suppress(ImportError, OSError):
            import_module("tensorrt_libs")  # PyPI's package loads its libraries on import


def _load_nvidia_driver() -> None:
    """Asked first, so that a machine without a GPU never loads CUDA's large libraries."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise DeviceError("there is no NVIDIA driver") from None
    if status := driver.cuInit(0):
        raise DeviceError(f"the NVIDIA driver finds no usable GPU (CUDA error {status})")
