"""onnxruntime's real CUDA provider on a stand-in for CUDA. This proves neither a kernel's values nor any speed."""

import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import darkparse
from darkparse.errors import DeviceError
from darkparse.export.int8 import to_int8
from darkparse.export.precision import to_fp16
from darkparse.graph.builder import Graph
from darkparse.runtime.gpu.runner import GpuRunner
from darkparse.runtime.session import Session
from tests.nets import CASES, noise_image, write_case
from tests.runtime.gpu import stand_in
from tests.runtime.gpu.stand_in import counts
from tools.conformance import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(why := stand_in.what_is_missing()), reason=str(why))]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python on the stand-in. Keywords set its variables."""
    stand_in.build(folder := tmp_path_factory.mktemp("cuda"))

    def python(*words, **settings):
        environment = os.environ | {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        environment |= {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(ROOT)}
        here = tmp_path_factory.mktemp("here")
        return subprocess.run([sys.executable, *words], env=environment, cwd=here, capture_output=True, text=True)

    return python


def on_stand_in(**settings):
    """The test's body runs in a process of its own, since the libraries are chosen as a process starts."""

    def decorate(body):
        @wraps(body)
        def test(python):
            result = python("-c", f"from {__name__} import {body.__name__} as test; test.__wrapped__()", **settings)
            assert result.returncode == 0, result.stderr

        test.__signature__ = inspect.signature(test, follow_wrapped=False)
        return test

    return decorate


def graph_of(model):
    return darkparse.load(model, device="cpu").body.graph


def zeros(graph, count=1):
    return np.zeros((count, *graph.inputs[0].shape[1:]), np.float32)


def copying():
    """The stand-in makes copies, so this graph gives true values on it."""
    graph = Graph()
    x = graph.input("x", (1, 2, 3, 4))
    graph.output(x.reshape(0, 4, 3, 2), "y", (1, 4, 3, 2))
    graph.output(x.reshape(0, 24), "z", (1, 24))
    return graph


def check_copies(runner, count):
    x = np.random.default_rng().random((count, 2, 3, 4), np.float32)
    y, z = runner.run(x)
    runner.run(x + 1)  # results must outlive the next run
    assert (y == x.reshape(-1, 4, 3, 2)).all() and (z == x.reshape(-1, 24)).all()


@on_stand_in()
def test_no_node_of_any_feature_runs_on_the_cpu():
    for case in sorted(CASES.glob("*.json")):
        graph = graph_of(write_case(Path(), case.stem)[0])
        for each in (graph, to_fp16(graph, {})):
            Session(each, "cuda", 1, allow_cpu=False).run({"images": zeros(graph)})


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_plans_for_tensor_cores_are_kept_in_fp16_only(python, tmp_path, precision):
    """Once the device is chosen, cuDNN offers no other plans. In fp32 they would round to TF32."""
    model = darkparse.convert("codes", output=tmp_path, precision=precision)
    load = f"from {__name__} import *; model = darkparse.load({str(model)!r}, device='cuda')"
    result = python("-c", f"{load}; os.environ['STAND_IN_TENSOR_CORES_ONLY'] = '1'; model.detect(noise_image())")
    assert result.returncode == 0, result.stderr
    assert ("No execution plans support" in result.stderr) == (precision == "fp32")


@on_stand_in()
def test_channels_come_last_in_fp16_only():
    graph = graph_of("codes")
    sessions = [Session(each, "cuda", 1).native for each in (graph, to_fp16(graph, {}))]
    assert [each.get_provider_options()["CUDAExecutionProvider"]["prefer_nhwc"] for each in sessions] == ["0", "1"]


@on_stand_in()
def test_a_stream_is_replayed_and_never_waits_with_the_gil():
    model = darkparse.load("codes", threads=4)
    images = [noise_image(seed=seed) for seed in range(35)]
    first, again = (counts(lambda: list(model.stream(images))) for _ in range(2))
    assert model.device == "cuda"
    assert first["waits_with_gil"] == first["faults_while_recording"] == 0
    assert again["replays"] >= 5
    assert not any(again[name] for name in ("launches", "convolutions", "device_waits", "waits_with_gil"))


@on_stand_in()
def test_a_quick_start_never_waits_with_the_gil():
    model = darkparse.load("codes", tune=False)
    model.detect(noise_image())
    again = counts(lambda: model.detect(noise_image()))
    assert (again["convolutions"], again["device_waits"], again["waits_with_gil"]) == (12, 0, 0)


@on_stand_in()
def test_each_caller_gets_its_own_results_while_others_capture():
    def work():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda count: check_copies(runner, count), [2, 2, 3, 1, 50, 1, 7, 9] * 20))

    runner = GpuRunner(copying(), "cuda", 1, tune=True)
    counted = counts(work)
    assert counted["replays"] > 300 and counted["faults_while_recording"] == 0


@on_stand_in(empty_recording=1)
def test_a_capture_that_misses_work_is_not_used():
    runner = GpuRunner(copying(), "cuda", 1, tune=True)
    check_copies(runner, 3)
    assert counts(lambda: check_copies(runner, 3))["replays"] == 0


@on_stand_in(working_replays=2)
def test_a_cuda_graph_that_is_right_on_one_input_only_is_not_used():
    """The first launch belongs to the capture, and the second gives the right outputs for the first input."""
    runner = GpuRunner(copying(), "cuda", 1, tune=True)
    assert counts(lambda: check_copies(runner, 3))["replays"] == 3
    assert counts(lambda: check_copies(runner, 3))["replays"] == 0


@on_stand_in()
def test_int8_adds_launches_only_to_round_activations():
    graph = graph_of("codes")
    rounded, count = to_int8(graph, list(np.random.default_rng(0).random(zeros(graph, 2).shape, np.float32)))
    runners = [GpuRunner(each, "cuda", 1, tune=False) for each in (graph, rounded)]
    exact, rough = (counts(lambda runner=runner: runner.run(zeros(graph))) for runner in runners)
    rounding = 2 * sum(node.op == "QuantizeLinear" for node in rounded.nodes)  # each with its DequantizeLinear
    assert count and rough["convolutions"] == exact["convolutions"]
    assert exact["launches"] < rough["launches"] <= exact["launches"] + rounding


@on_stand_in()
def test_the_host_is_left_as_it_was():
    before, onnxruntime.set_default_logger_severity = (dict(os.environ), sys.stdout), None
    darkparse.load("codes").detect(noise_image())
    with pytest.raises(DeviceError, match=r'libnvinfer\.so\.10.*"tensorrt-cu13<11"'):
        darkparse.load("codes", device="tensorrt")
    assert (dict(os.environ), sys.stdout) == before


@pytest.mark.parametrize(
    ("settings", "cause", "remedy"),
    [
        ({"driver": 12040}, "driver is too old for CUDA 13", ".[cuda12]"),
        ({"driver": 11080}, "driver is too old for CUDA 13", "Update the driver to 580"),
        ({"capability": 61}, "(compute capability 6.1) is too old", ".[cuda12]"),
        ({"capability": 35}, "(compute capability 3.5) is too old", "webgpu"),
        ({"capability": 100, "no_code": 1}, "has no code for the Stand-in", "made for this card"),
        ({"init_status": 803}, "CUDA error 803", "reboot"),
        ({"megabytes": 0}, "run out of memory", "Stop other programs"),
    ],
)
def test_a_card_that_is_passed_over_gets_one_line(python, settings, cause, remedy):
    detect = "-m", "darkparse", "detect", ROOT / "weights/codes.jpg", "-m", "codes", "-o", "boxes.jpg"
    automatic, named = python(*detect, **settings), python(*detect, "--device", "cuda", **settings)
    line, model, _ = automatic.stderr.splitlines()
    assert cause in line and remedy in line and " on cpu" in model and "barcode" in automatic.stdout
    assert (named.returncode, named.stderr) == (1, f"Error: cuda does not work here: {line.partition(': ')[2]}\n")


def test_a_hidden_card_gets_no_line(python):
    assert python("-c", "import darkparse; darkparse.load('codes')", init_status=100).stderr == ""


def test_running_out_of_memory_names_the_remedy(python):
    words = "-m", "darkparse", "detect", ROOT / "weights/codes.jpg", "-m", "codes", "--size", "4096", "-o", "boxes.jpg"
    result = python(*words, megabytes=64)
    model, error = result.stderr.splitlines()
    assert result.returncode == 1 and " on cuda" in model
    assert error.startswith("Error: The GPU has run out of memory") and "smaller size" in error


def test_doctor_sees_that_the_stand_in_computes_nothing(python):
    result = python("-m", "darkparse", "doctor", "--device", "cuda")
    assert result.returncode == 1 and "cuda         wrong   Stand-in (compute capability 9.0)" in result.stdout
