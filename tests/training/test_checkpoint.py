import json

import numpy as np
import pytest

from darkparse.errors import WeightsError
from darkparse.training.checkpoint import Record, read_checkpoint
from darkparse.training.graph import Slot
from tests.training.small import conv, net, seeded

NETWORK = seeded(net(channels=1) + conv(2, 1, bn=0))[0]


def write_version_1(path, **changes):
    """Spelled out, so that this fails if a later release stops reading what users have stored."""
    setup = {"settings": "abc", "examples": "def", "iterations": 9, "engine": "onnxruntime"}
    facts = {"format": 1, "setup": setup, "seed": 5, "freeze": 0, "fresh": [0], "iteration": 2} | changes
    arrays = {"weights/0/bias": [1, 2], "weights/0/kernel": [[[[3]]], [[[4]]]], "velocity/0/kernel": [5, 6]}
    history = [[1, 7.5, 0.1, 32, 32, 0.25, np.nan], [2, 6.5, 0.1, 32, 32, 0.25, 0.75]]
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    np.savez(path, facts=text, history=history, **{name: np.float32(values) for name, values in arrays.items()})
    return path


def test_version_1_opens(tmp_path):
    run = read_checkpoint(write_version_1(tmp_path / "a.npz"), NETWORK, "abc")
    assert (run.state.seed, run.state.iteration, run.state.fresh, run.setup.iterations) == (5, 2, [0], 9)
    assert run.state.weights.layers[0]["kernel"].ravel().tolist() == [3, 4]
    assert run.state.velocity[Slot(0, "kernel")].tolist() == [5, 6]
    assert run.history[0].score is None and run.best == Record(2, 6.5, 0.1, 32, 32, 0.25, 0.75)


def test_a_newer_version_is_named(tmp_path):
    with pytest.raises(WeightsError, match="newer darkparse"):
        read_checkpoint(write_version_1(tmp_path / "a.npz", format=4), NETWORK, "abc")


def test_damage_and_pickles_are_refused(tmp_path):
    path = write_version_1(tmp_path / "a.npz")
    whole = path.read_bytes()
    np.savez(path, facts=np.array([print], object))
    pickled = path.read_bytes()
    np.save(tmp_path / "plain.npy", np.zeros(3))
    flipped = whole.replace(np.float32([5, 6]).tobytes(), bytes(8))
    for data in (b"", whole[:300], b"text", flipped, pickled, (tmp_path / "plain.npy").read_bytes()):
        path.write_bytes(data)
        with pytest.raises(WeightsError, match="is damaged"):
            read_checkpoint(path, NETWORK, "abc")
