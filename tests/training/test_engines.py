import subprocess
from contextlib import closing

import numpy as np
import pytest

from darkparse.darknet.weights import write_weights
from darkparse.training.engines import open_engine
from darkparse.training.graph import build_training_graph
from darkparse.training.losses import losses_of
from tests.training.small import NETS, error, seeded
from tools import benchmark_training

TOLERANCE = 2e-4


def run(engine, network, weights, frozen, heads=None):
    """Seeded pictures and deltas, and what the engine makes of them."""
    training = build_training_graph(network, weights, heads or list(losses_of(network)), 3, frozen)
    random = np.random.default_rng(1)
    feeds = {name: weights.layers[at][array] for name, (at, array) in training.parameters.items()}
    feeds["images"] = random.random((3, *network.input), np.float32)
    feeds |= {name: random.integers(2, size=shape).astype(np.float32) for name, (shape, _) in training.masks.items()}
    engine.load(training)
    outputs = engine.forward(feeds)
    deltas = [random.standard_normal(outputs[head].shape, np.float32) for head in training.heads]
    found = {f"head{n}": outputs.pop(head) for n, head in enumerate(training.heads)} | engine.backward(deltas)
    return feeds, deltas, found, outputs


def assert_close(found, expected):
    assert set(found) == set(expected)
    errors = {name: error(found[name], expected[name]) for name in expected}
    assert max(errors.values()) < TOLERANCE, errors


@pytest.mark.slow
@pytest.mark.parametrize("name", NETS)
def test_gradients_are_pytorchs(name, tmp_path):
    text, frozen = NETS[name]
    network, weights = seeded(text)
    with closing(open_engine("onnxruntime", "cpu", 2)) as engine:
        feeds, deltas, found, _ = run(engine, network, weights, frozen)
    files = [tmp_path / name for name in ("net.cfg", "net.weights", "given.npz", "result.npz")]
    files[0].write_text(text)
    write_weights(files[1], network, weights)
    np.savez(files[2], images=feeds["images"], **{f"delta{n}": delta for n, delta in enumerate(deltas)})
    subprocess.run(benchmark_training.torch_command("gradients", *files[:2], frozen, *files[2:]), check=True)
    assert_close(found, dict(np.load(files[3])))
