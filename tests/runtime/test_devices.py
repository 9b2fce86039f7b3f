"""Device choice on the real onnxruntime. What needs a missing GPU is skipped where there is one."""

import ctypes.util
import os
import subprocess
import sys

import pytest

from darkparse.errors import DeviceError
from darkparse.runtime import devices
from darkparse.runtime.devices import available_threads, choose_device, memory_installed
from darkparse.runtime.gpu import nvidia

without_gpu = pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has an NVIDIA driver")


@pytest.fixture(autouse=True)
def _probe_afresh():
    yield
    devices._failure.cache_clear()
    devices._automatic.cache_clear()


@pytest.mark.parametrize("name", ["cpu", "CPU", " cpu ", "CPUExecutionProvider"])
def test_names_are_taken_as_typed(name):
    assert choose_device(name) == "cpu"


@pytest.mark.parametrize(
    ("name", "advice"), [("gpu", "auto, cpu, cuda"), ("cuda:1", "CUDA_VISIBLE_DEVICES"), ("", "cpu")]
)
def test_an_unknown_name_lists_the_known(name, advice):
    with pytest.raises(DeviceError, match=f"no device '{name}'.*{advice}"):
        choose_device(name)


@without_gpu
def test_without_a_gpu_auto_is_quiet_and_a_named_gpu_is_an_error(capfd, caplog):
    assert choose_device("auto") == "cpu"
    for name in ("cuda", "tensorrt"):
        with pytest.raises(DeviceError, match=rf"^{name} does not work here: there is no NVIDIA driver\. Install"):
            choose_device(name)
    assert capfd.readouterr() == ("", "") and not caplog.records


@without_gpu
def test_a_card_without_its_libraries_gets_one_line(monkeypatch, capfd, caplog):
    monkeypatch.setattr(nvidia, "find_card", lambda: nvidia.Card("RTX", (8, 6), 13))
    monkeypatch.setattr(devices.logger, "propagate", True)
    monkeypatch.setattr(devices.logger, "handlers", [])
    devices._failure.cache_clear()
    devices._automatic.cache_clear()
    assert [choose_device("auto") for _ in range(2)] == ["cpu"] * 2
    (line,) = caplog.messages
    assert line.startswith("The NVIDIA GPU is not used") and 'pip install ".[cuda' in line
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("capability", "on_linux", "on_windows"),
    [
        ((6, 0), "cuda12", "webgpu"),
        ((6, 1), "cuda12", "cuda12"),
        ((7, 0), "cuda12", "webgpu"),
        ((8, 0), "cuda12", "cuda"),
    ],
)
def test_the_extra_that_is_advised_has_code_for_the_card(monkeypatch, capability, on_linux, on_windows):
    """onnxruntime-gpu 1.26 holds sm_60, 70, 75, 80, 86 and 90 on Linux, but sm_52, 61, 75, 86 and 89 on Windows."""
    monkeypatch.setattr(nvidia, "find_card", lambda: nvidia.Card("old", capability, 12))
    monkeypatch.setattr(nvidia, "_built_for", lambda: 13)
    monkeypatch.setattr(nvidia.platform, "machine", lambda: "x86_64")
    for is_windows, extra in ((False, on_linux), (True, on_windows)):
        monkeypatch.setattr(nvidia, "_WINDOWS", is_windows)
        with pytest.raises(DeviceError, match=f"the {extra} extra"):
            nvidia.load_libraries(tensorrt=False)


def test_webgpu_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_ep_webgpu", None)
    with pytest.raises(DeviceError, match=r"not installed.*darkparse\[webgpu\]"):
        choose_device("webgpu")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "5000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"system.slice/cpu.max": "300000 100000\n", "system.slice/a.service/cpu.max": "max 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_threads_keep_to_the_quota(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert available_threads(cgroups(tmp_path, files)) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no cgroups")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"memory.max": "max\n"}, 4096 * 4096),
        ({"memory.max": "5000\n"}, 5000),
        ({"system.slice/a.service/memory.max": "3000\n", "system.slice/memory.max": "max\n"}, 3000),  # MemoryMax=
        ({"system.slice/a.service/memory.max": "3000\n", "system.slice/memory.max": "2000\n"}, 2000),
        ({"memory/memory.limit_in_bytes": "7000\n"}, 7000),
        ({"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 4096 * 4096),
    ],
)
def test_memory_keeps_to_the_limit(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda _: 4096)
    assert memory_installed(cgroups(tmp_path, files)) == expected


def cgroups(root, files):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": "0::/system.slice/a.service\n"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_threads_keep_to_the_affinity():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from darkparse.runtime.devices import available_threads; print(available_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
