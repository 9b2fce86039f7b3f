"""Choosing where a graph runs, and on how many threads."""

import math
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from darkparse.errors import DeviceError
from darkparse.graph.builder import Graph
from darkparse.graph.serialize import to_proto

Provider = tuple[str, dict[str, Any]]

SILENT = 4  # onnxruntime's log level for fatal errors only

_PROVIDERS: dict[str, Provider] = {
    "cpu": ("CPUExecutionProvider", {}),
    "cuda": ("CUDAExecutionProvider", {"use_tf32": 0}),  # TF32 keeps 10 bits of each factor, which is not fp32
}


def choose_device(wanted: str) -> str:
    """`auto` takes CUDA where it really works. A device asked for by name works or is an error."""
    if wanted == "auto":
        return "cpu" if _failure("cuda") else "cuda"
    if wanted not in _PROVIDERS:
        raise DeviceError(f"There is no device '{wanted}'. Choose auto, {' or '.join(_PROVIDERS)}.")
    if wanted != "cpu" and (cause := _failure(wanted)):
        raise DeviceError(f"{wanted} does not work here: {cause}. Install the cuda extra and a driver, or use the cpu.")
    return wanted


def provider_of(device: str) -> Provider:
    return _PROVIDERS[device]


def available_threads() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    root = Path("/sys/fs/cgroup")
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if (root / files[0]).exists():
            quota, period = " ".join((root / name).read_text() for name in files).split()
            if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def _failure(device: str) -> str | None:
    """Why a convolution cannot run on the device. The GPU wheel lists CUDA even where there is no driver."""
    provider = _PROVIDERS[device]
    if provider[0] not in onnxruntime.get_available_providers():
        return "this onnxruntime was built without it"
    graph, ones = Graph(), np.ones((1, 1, 1, 1), np.float32)
    graph.output(graph.input("x", ones.shape).op("Conv", ones), "y")
    onnxruntime.set_default_logger_severity(SILENT)
    try:
        session = onnxruntime.InferenceSession(to_proto(graph).SerializeToString(), None, [provider], enable_fallback=0)
        session.run(None, {"x": ones})
    except Exception:  # onnxruntime's errors share no base class
        return "a test convolution failed"
    return None if provider[0] in session.get_providers() else "its driver or libraries cannot be loaded"
