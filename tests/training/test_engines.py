import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from darkparse.compiler.target import this_cpu
from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import write_weights
from darkparse.errors import DarkparseWarning, DeviceError, ModelError
from darkparse.training.engines import install, kernels, open_engine
from darkparse.training.graph import build_training_graph
from tests.nets import CASES
from tests.training.small import HEAD, NETS, POOL, REGION, conv, error, net, seeded, seeded_weights
from tools import benchmark_training
from tools.conformance import ROOT

TOLERANCE = 2e-4

SMOOTH = ("logistic", "loggy", "tanh", "elu", "gelu", "mish", "swish", "normalize_channels_softmax")
KINKED = ("relie", "ramp", "relu6", "hardtan", "lhtan", "selu", "plse", "hard_mish", "hswish", "normalize_channels")
MORE_NETS = {
    "smooth": net(8, 8) + "".join(conv(6, activation=name) for name in SMOOTH) + HEAD + REGION,
    "kinked": net(8, 8) + "".join(conv(6, activation=name) for name in KINKED) + HEAD + REGION,
    "excited": net(12, 8) + conv(24, activation="swish") + "[avgpool]\n" + conv(4, 1, "swish", 0)
    + conv(24, 1, "logistic", 0) + "[scale_channels]\nfrom=-4\n" + conv(8, dilation=2) + "[dropout]\n"
    + "[shortcut]\nfrom=0\n" + conv(32, stride=2) + "[shortcut]\nfrom=-2\nactivation=leaky\n" + HEAD + REGION,
    "implicit": net(8, 8) + conv(6) + "[implicit]\nfilters=6\n[scale_channels]\nfrom=-2\n" + HEAD + REGION,
    "others": net(16, 12) + conv(6) + "[local_avgpool]\nsize=3\nstride=2\n[batchnorm]\n" + conv(6, activation="tanh")
    + "[dropout]\n[shortcut]\nfrom=-3\nweights_type=per_channel\nweights_normalization=relu\n[upsample]\nstride=-2\n"
    + "[connected]\noutput=9\nactivation=tanh\n[connected]\noutput=4\nactivation=linear\n[softmax]\n",
}  # fmt: skip
UNTRAINABLE = {"pooling": "Layer 5, a .maxpool", "shortcut-weighted": "Layer 5", "v1-detection": "Layer 2, a .local"}
ALL = [*NETS, *MORE_NETS, *sorted({path.stem for path in CASES.glob("*.cfg")} - {*UNTRAINABLE})]


def case(name):
    """A network, its weights and the number of frozen layers."""
    if name in NETS or name in MORE_NETS:
        text, frozen = NETS.get(name) or (MORE_NETS[name], 0)
        return *seeded(text), frozen
    network = read_network(CASES / f"{name}.cfg")
    return network, seeded_weights(network), 0


def run(engine, network, weights, frozen, images=None):
    """Seeded feeds and deltas, the heads and gradients that the engine makes of them, and its batch statistics."""
    heads = [placed.sources[0] for placed in network.outputs]
    training = build_training_graph(network, weights, heads, 3, frozen)
    random = np.random.default_rng(1)
    feeds = {name: weights.layers[at][array] for name, (at, array) in training.parameters.items()}
    feeds["images"] = random.random((3, *network.input), np.float32) if images is None else images
    feeds |= {name: random.integers(2, size=shape).astype(np.float32) for name, (shape, _) in training.masks.items()}
    engine.load(training)
    outputs = engine.forward(feeds)
    deltas = [random.standard_normal(outputs[head].shape, np.float32) for head in training.heads]
    found = {f"head{n}": outputs.pop(head) for n, head in enumerate(training.heads)} | engine.backward(deltas)
    return feeds, deltas, found, outputs


def assert_close(found, expected):
    assert set(found) == set(expected)
    assert not {name: size for name in expected if not (size := error(found[name], expected[name])) < TOLERANCE}


def assert_same(first, second):
    for found, expected in zip(first[2:], second[2:], strict=True):
        assert_close(found, expected)


@pytest.fixture(autouse=True)
def _kernels_for_tiny_nets(monkeypatch):
    monkeypatch.setattr("darkparse.training.engines.standard.FLOPS_WORTH_COMPILING", 0)


@pytest.fixture
def standard():
    with closing(open_engine("onnxruntime", "cpu", 2)) as engine:
        yield engine


@pytest.fixture(scope="module")
def agent():
    if sys.version_info[:2] > install.NEWEST_PYTHON:
        pytest.skip("onnxruntime-training has no release for this Python")
    with closing(open_engine("onnxruntime-training", "cpu", 2)) as engine:
        yield engine


def use_standard_operators(monkeypatch):
    """As on a GPU."""
    monkeypatch.setattr("darkparse.training.engines.standard.FLOPS_WORTH_COMPILING", np.inf)


def assert_kernels_are_right(monkeypatch, given, threads=1, **other_cpu):
    monkeypatch.setattr(
        "darkparse.training.engines.standard.this_cpu", lambda count: replace(this_cpu(count), **other_cpu)
    )
    with closing(open_engine("onnxruntime", "cpu", threads)) as engine:
        found = run(engine, *given)
        use_standard_operators(monkeypatch)
        assert_same(found, run(engine, *given))


@pytest.mark.parametrize("name", ALL)
def test_kernels_give_what_standard_operators_give(name, monkeypatch):
    assert_kernels_are_right(monkeypatch, case(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize(("threads", "lanes", "registers"), [(2, 16, 32), (3, 8, 16), (2, 4, 32)])
def test_kernels_are_right_for_other_cpus(name, threads, lanes, registers, monkeypatch):
    """Two threads cannot share three images evenly, so they share each kernel's items instead."""
    assert_kernels_are_right(monkeypatch, case(name), threads, lanes=lanes, registers=registers)


ELEMENTWISE = [name for name in (*SMOOTH, *KINKED, "leaky", "relu") if not name.startswith("normalize")]


@pytest.mark.parametrize("text", [
    (ROOT / "cfg/yolov2.cfg").read_text().replace("filters=1024", "filters=32"),
    MORE_NETS["excited"],
    net(8, 8) + "".join(conv(6, activation=name, bn=bn) for name in ELEMENTWISE for bn in (0, 1)) + HEAD + REGION,
], ids=["yolov2", "excited", "activations"])  # fmt: skip
def test_every_layer_trains_on_a_kernel(text, monkeypatch):
    network, weights = seeded(text)
    monkeypatch.setattr(kernels, "Runnable", Mock())
    monkeypatch.setattr(kernels, "OperatorPasses", lambda graph, *_: pytest.fail(f"no kernel: {graph.nodes}"))
    kernels.KernelPasses(build_training_graph(network, weights, [len(network.layers) - 2], 2, 0), this_cpu(2))


def test_the_first_of_equal_values_wins_a_pool(monkeypatch):
    network, weights = seeded(net(64, 64) + conv(16) + POOL + conv(16, 1, bn=0) + POOL + HEAD + REGION)
    images = np.full((3, *network.input), 0.5, np.float32)
    images[:, :, 20:40, 20:40] = np.random.default_rng(0).random((3, 3, 20, 20))
    assert_kernels_are_right(monkeypatch, (network, weights, 0, images))


def test_a_small_variance_survives_a_large_mean(standard):
    network, weights = seeded(net(64, 64) + conv(4, 1) + HEAD + REGION)
    images = 100 + np.random.default_rng(0).random((3, *network.input), np.float32)
    expected = np.einsum("fc,nchw->fnhw", weights.layers[0]["kernel"][..., 0, 0], images.astype(float)).var((1, 2, 3))
    np.testing.assert_allclose(
        run(standard, network, weights, 0, images)[3]["0_convolutional.batch_variance"], expected, rtol=1e-3
    )


def test_training_goes_on_without_a_compiler(standard, monkeypatch, tmp_path):
    monkeypatch.setenv("DARKPARSE_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    with pytest.warns(DarkparseWarning, match="slower, as its kernels cannot be used"):
        assert "0.kernel" in run(standard, *case("classifier"))[2]


@pytest.mark.parametrize("text", [
    MORE_NETS["smooth"],
    net(8, 6) + conv(4, activation="tanh") + "[deconvolutional]\nfilters=14\nsize=4\nstride=2\npadding=1\n" + REGION,
])  # fmt: skip
def test_a_gradient_is_the_slope_of_the_forward_pass(text, standard):
    feeds, (delta,), found, _ = run(standard, *seeded(text), 0)
    for name in (name for name in found if name.endswith("kernel")):
        length = np.linalg.norm(found[name])
        nudge = found[name] / length * 2e-3
        up, down = (
            next(iter(standard.forward(feeds | {name: feeds[name] + step}).values())) for step in (nudge, -nudge)
        )
        assert np.sum((up - down) * delta) / 4e-3 == pytest.approx(length, rel=0.02)


@pytest.mark.parametrize("name", UNTRAINABLE)
def test_a_layer_without_a_gradient_is_named(name, standard):
    with pytest.raises(ModelError, match=f"{UNTRAINABLE[name]}.*cannot be trained.*--freeze"):
        run(standard, *case(name))


def test_a_python_without_a_wheel_is_told_which_to_use(monkeypatch):
    monkeypatch.setattr(install, "NEWEST_PYTHON", (3, 0))
    with pytest.raises(DeviceError, match=r"on Python 3\.12 or 3\.11"):
        open_engine("onnxruntime-training", "cpu", 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_the_engines_agree(name, standard, agent):
    assert_same(run(standard, *case(name)), run(agent, *case(name)))


@pytest.mark.slow
def test_a_wheel_with_another_hash_is_not_installed(agent, tmp_path, monkeypatch):
    monkeypatch.setenv("DARKPARSE_CACHE", str(tmp_path))
    monkeypatch.setattr(install, "_DIGESTS", ("0" * 64,))
    with pytest.raises(DeviceError, match="cannot be installed"):
        install.installed_folder()
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.slow
@pytest.mark.parametrize("name", NETS)
def test_gradients_are_pytorchs(name, standard, tmp_path):
    network, weights, frozen = case(name)
    feeds, deltas, found, _ = run(standard, network, weights, frozen)
    files = [tmp_path / name for name in ("net.cfg", "net.weights", "given.npz", "result.npz")]
    files[0].write_text(network.text)
    write_weights(files[1], network, weights)
    np.savez(files[2], images=feeds["images"], **{f"delta{n}": delta for n, delta in enumerate(deltas)})
    subprocess.run(benchmark_training.torch_command("gradients", *files[:2], frozen, *files[2:]), check=True)
    assert_close(found, dict(np.load(files[3])))
