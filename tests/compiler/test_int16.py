"""int16 against onnxruntime's own operators in fp32, on values that a shared scale would get wrong."""

import shutil

import numpy as np
import pytest

import darkparse
from darkparse.compiler.target import target_for, this_cpu
from darkparse.errors import DarkparseWarning, ModelError
from darkparse.runtime.runner import Runner
from tests.graphs import ending_in, image_input, plainly
from tools.conformance import ROOT

needs_int16 = pytest.mark.skipif(not this_cpu(1).int16_gain, reason="this CPU runs fp32 instead")
# Channels, filters, window, stride: long and short rows, and Winograd with stored and with transformed weights.
LAYERS = [(64, 64, 1, 1), (1024, 64, 1, 1), (40, 48, 5, 2), (64, 64, 3, 1), (192, 128, 3, 1), (64, 128, 3, 2)]


def equal(x, weights, random):
    """Every product has one sign and size, which gives the largest sum that there can be."""
    return np.ones_like(x), np.ones_like(weights)


def black(x, weights, random):
    return 0 * x, weights


def dead_filters(x, weights, random):
    weights[::3], weights[1::3], weights[:, ::4] = 0, weights[1::3] * 1e-38, 0
    return x, weights


def unequal_filters(x, weights, random):
    return x, weights * 10 ** random.uniform(-6, 6, (len(weights), 1, 1, 1))


def unequal_channels(x, weights, random):
    sizes = 10 ** random.uniform(-4, 4, (x.shape[1], 1, 1))
    return x * sizes, weights / sizes


def one_large_weight(x, weights, random):
    weights[:, 0, 0, 0] = 1000
    return x, weights


def unequal_images(x, weights, random):
    return x * np.array([1e-8, 1e8])[:, None, None, None], weights


@needs_int16
@pytest.mark.parametrize("layer", LAYERS, ids=str)
@pytest.mark.parametrize(
    "change", [equal, black, dead_filters, unequal_filters, unequal_channels, one_large_weight, unequal_images]
)
def test_each_filter_of_each_image_is_precise(layer, change):
    (channels, filters, size, stride), random = layer, np.random.default_rng(0)
    x, weights = random.normal(size=(2, channels, 24, 24)), random.normal(size=(filters, channels, size, size))
    x, weights = (array.astype(np.float32) for array in change(x, weights, random))
    graph = ending_in(image_input(channels, 24, 24).op("Conv", weights, strides=[stride] * 2, pads=[size // 2] * 4))
    runner = Runner(graph, "cpu", 2, tune=True, precision="int16")
    (found,), (expected,) = runner.run(x), plainly(graph, x)
    assert "int16" in str(runner.fused.profile(x, 1, 1)[-1].kernel)
    assert (np.abs(found - expected).max((2, 3)) <= 2e-3 * np.abs(expected).max((2, 3)) + 1e-20).all()


@needs_int16
def test_a_short_job_and_a_long_one_give_the_same_bits():
    short, long = (darkparse.load("codes", device="cpu", precision="int16") for _ in range(2))
    short.settle(pictures=1)
    alone = short.detect(image := ROOT / "weights/codes.jpg")
    assert len(alone) and short.precision == "int16"
    for frame in long.stream([image] * 9):
        assert list(frame.detections) == list(alone)
    exact = darkparse.load("codes", tune=False).detect(image)
    assert 0 < np.abs(alone.confidence - exact.confidence).max() < 0.005


def test_where_int16_gains_nothing_it_runs_fp32_and_says_so(monkeypatch):
    monkeypatch.setattr("darkparse.compiler.target.this_cpu", lambda n: target_for("arm64", "dotprod", n))
    with pytest.warns(DarkparseWarning, match="Running in fp32, because int16 is no faster on this CPU"):
        assert "fp32" in str(darkparse.load("codes", device="cpu", precision="int16"))


@needs_int16
def test_the_environment_gives_the_default_but_not_for_a_file_in_another_precision(here, monkeypatch):
    half = darkparse.convert(ROOT / "weights/codes.cfg", output="half.onnx", precision="fp16")
    monkeypatch.setenv("DARKPARSE_PRECISION", "int16")
    assert [darkparse.load(model, device="cpu").precision for model in ("codes", half)] == ["int16", "fp16"]
    assert darkparse.load("codes", precision="fp32").precision == "fp32"
    with pytest.raises(ModelError, match="This file is in fp16"):
        darkparse.load(half, precision="int16")
    with pytest.raises(ModelError, match="must be fp32 or int16, not 'int8'"):
        darkparse.load("codes", precision="int8")


@needs_int16
@pytest.mark.parametrize("command", ["detect", "eval", "bench"])
def test_commands_take_the_precision(cli, here, command):
    shutil.copy(ROOT / "weights/codes.jpg", here / "a.jpg")
    (here / "a.txt").write_text("0 0.8 0.57 0.2 0.28\n")
    words = {"detect": ["a.jpg"], "eval": ["."], "bench": ["--seconds", 0]}[command]
    result = cli(command, *words, "-m", "codes", "--device", "cpu", "--precision", "int16")
    assert result.exit_code == 0 and "int16) on cpu" in result.stderr
