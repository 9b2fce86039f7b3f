"""Choosing where a graph runs, and how many threads and how much memory it may use."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np

from darkparse.errors import DeviceError, ModelError, logger
from darkparse.graph.builder import Graph
from darkparse.runtime import onnxruntime
from darkparse.runtime.gpu import nvidia
from darkparse.runtime.session import PROVIDER_SUFFIX, Session

GPUS = ("cuda", "tensorrt", "webgpu")


def choose_device(wanted: str) -> str:
    """`auto` takes CUDA where it really works. A device asked for by name works or is an error."""
    device = _short_name(wanted)
    if device == "auto":
        return _automatic()
    if device == "cpu":
        return device
    names = list(dict.fromkeys(["cpu", *GPUS, *_installed()]))
    if device not in names:
        hint = " To pick a card, set CUDA_VISIBLE_DEVICES." if device[-1:].isdigit() else ""
        raise DeviceError(f"There is no device '{wanted}'. Choose one of auto, {', '.join(names)}.{hint}")
    if cause := _failure(device):
        raise DeviceError(f"{device} does not work here: {cause}")
    return device


@cache
def _failure(device: str) -> DeviceError | None:
    """Why a small network cannot run on the device, and what to do. The GPU wheel lists CUDA even with no driver."""
    try:
        _load_libraries(device)
        Session(_probe(), device, 1, allow_cpu=False).run({"x": np.ones((1, 8, 4, 4), np.float32)})
    except DeviceError as error:
        return error.with_traceback(None)
    except ModelError as error:
        cause = str(error).rpartition("this model: ")[2]
        return DeviceError(
            "onnxruntime cannot start it." if "fallback to CPU" in cause else nvidia.explain_failure(cause)
        )
    return None


def available_threads(root: Path = Path("/")) -> int:
    """The cores that this process may use, within its affinity and the quota of its container or service."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _cgroup_limits(root, "cpu.max", ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_installed(root: Path = Path("/")) -> float:
    """Bytes in this machine, or the limit of this process's container or service if that is lower."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
        return float(status[1]) if ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status) else math.inf
    limits = _cgroup_limits(root, "memory.max", ["memory/memory.limit_in_bytes"])
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


def _cgroup_limits(root: Path, v2_file: str, v1_files: list[str]) -> Iterator[list[int]]:
    """The numbers of each limit that binds this process. systemd sets them on its own cgroup or on one above."""
    groups = root / "sys/fs/cgroup"
    own = Path()
    with suppress(OSError):
        own = Path((root / "proc/self/cgroup").read_text().partition("0::/")[2].strip())
    for files in [v1_files, *([f"{group}/{v2_file}"] for group in (own, *own.parents))]:
        with suppress(OSError, ValueError):  # no such file, or a limit of "max"
            numbers = [int(word) for file in files for word in (groups / file).read_text().split()]
            if numbers and numbers[0] > 0:
                yield numbers


def _short_name(name: str) -> str:
    return name.strip().lower().removesuffix(PROVIDER_SUFFIX.lower())


def _installed() -> list[str]:
    return [_short_name(provider) for provider in onnxruntime.get_available_providers()]


@cache
def _automatic() -> str:
    cause = _failure("cuda")
    if cause and not isinstance(cause, nvidia.NoCardError):
        logger.warning("The NVIDIA GPU is not used: %s", cause)
    return "cpu" if cause else "cuda"


def _probe() -> Graph:
    """A convolution alone runs in cuDNN, and would not show whether onnxruntime has code of its own for the card."""
    graph = Graph()
    x = graph.input("x", (1, 8, 4, 4))
    y = x.op("Conv", np.ones((8, 8, 3, 3), np.float32), np.ones(8, np.float32), pads=[1] * 4).op("LeakyRelu") + x
    y = y.op("Concat", x, axis=1).op("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    graph.output(y, "y", (1, 16, 2, 2))
    return graph


def _load_libraries(device: str) -> None:
    if device in ("cuda", "tensorrt"):
        nvidia.load_libraries(tensorrt=device == "tensorrt")
    if device == "webgpu" and device not in _installed():
        try:
            plugin = import_module("onnxruntime_ep_webgpu")
            onnxruntime.register_execution_provider_library(device, plugin.get_library_path())
        except ImportError:
            on_mac = " It needs Apple silicon and macOS 14." if sys.platform == "darwin" else ""
            raise DeviceError(
                f"its plug-in is not installed. Install the webgpu extra, darkparse[webgpu].{on_mac}"
            ) from None
        except Exception as cause:  # onnxruntime's errors share no base class
            raise DeviceError(f"its plug-in cannot be loaded ({' '.join(str(cause).split())}).") from None
    elif device not in _installed():
        raise DeviceError("this onnxruntime was built without it. Install a build that has it, or use another device.")
