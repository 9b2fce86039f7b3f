"""Generated code checks no bounds, so each buffer here lies against a page that may not be touched, full of NaN."""

import random
from dataclasses import replace

import numpy as np
import pytest

from darkparse.compiler import convolution
from darkparse.compiler.kernels import memory, winograd_gradient
from darkparse.compiler.target import this_cpu
from darkparse.runtime import machine_code
from darkparse.training.engines.kernels import KernelPasses, Runnable
from darkparse.training.engines.operators import OperatorPasses
from darkparse.training.graph import build_training_graph
from tests.training.small import error, seeded
from tools.fuzz_kernels import fenced, give_each_its_own
from tools.random_nets import random_network

# At a kink, the last bit of a value decides its whole gradient.
ACTIVATIONS = ["logistic", "swish", "mish", "tanh", "gelu", "loggy", "elu"]
TOLERANCE = 2e-3  # batch norm over a few values magnifies rounding


def keep_buffers_apart(monkeypatch):
    """In place of the plan that lets them share memory."""
    usual = Runnable.__init__

    def start(self, schedule, target):
        give_each_its_own(schedule, schedule.images)
        usual(self, schedule, target)

    monkeypatch.setattr(Runnable, "__init__", start)


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 200))])
def test_kernels_give_the_operators_gradients_within_their_buffers(seed, monkeypatch):
    pick, values, lanes = random.Random(seed).choice, np.random.default_rng(seed), (4, 8, 16)[seed % 3]
    text = random_network(seed, activations=ACTIVATIONS)[0].replace("leaky", "logistic")
    network, weights = seeded(text + "[convolutional]\nfilters=5\nactivation=linear\n")
    images, threads, last = pick([3, 4]), pick([1, 2, 3]), len(network.layers) - 1
    training = build_training_graph(network, weights, [last], images, min(pick([0, 0, 0, 2]), last))
    feeds = {name: weights.layers[at][array] for name, (at, array) in training.parameters.items()}
    feeds["images"] = values.standard_normal((images, *network.input), np.float32)
    delta = values.standard_normal((images, *network.layers[-1].shape), np.float32)
    operators = OperatorPasses(training.graph, training.heads, list(training.parameters), "cpu", 1)
    expected = operators.forward(feeds) | operators.backward([delta])
    if any(name.endswith("variance") and expected[name].max() < 1e-8 for name in expected):
        pytest.skip("a batch norm of equal values gives nothing but magnified rounding")

    monkeypatch.setattr(memory, "allocate", fenced(pick([True, True, False])))
    monkeypatch.setattr(machine_code, "cached_code", lambda _, make: make())
    monkeypatch.setattr(convolution, "_FEWEST_TILES_PER_IMAGE", pick([0, 1000]))
    monkeypatch.setattr(winograd_gradient, "_CACHED_FLOATS", 0)
    monkeypatch.setattr(winograd_gradient, "_FEWEST_SLOTS", pick([2, 24]))
    monkeypatch.setattr("darkparse.compiler.target._CYCLES_PER_ITEM", pick([100, 30_000]))
    if seed % 2:
        keep_buffers_apart(monkeypatch)
    feeds = {name: memory.placed(array) for name, array in feeds.items()}
    target = replace(this_cpu(threads), lanes=lanes, registers=16 if lanes == 8 else pick([16, 32]))
    kernels = KernelPasses(training, target)
    found = kernels.forward(feeds) | kernels.backward([delta])
    assert not {name: size for name in expected if not (size := error(found[name], expected[name])) < TOLERANCE}, text
