"""A conformance case: its weights and input, rebuilt bit for bit, and where outputs differ from Darknet's record."""

import json
import struct
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.network import Network
from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import Weights, read_weights
from darkparse.detection.decoder import Decoder

Case = dict[str, Any]

_POOL_SIZE = 1_000_003  # prime, so no layer's width lines up with the period

LAYER_TOLERANCE = 0.005  # of the layer's root mean square
BOX_TOLERANCE = 0.002

Outputs = dict[int, NDArray[np.float32]]
"""By the layer's number."""


@cache
def _pool() -> NDArray[np.float64]:
    # RandomState's stream is frozen across NumPy releases; Generator's is not.
    return np.random.RandomState(2016).random_sample(_POOL_SIZE)


def uniform(start: int, count: int, low: float, high: float) -> NDArray[np.float32]:
    """Values `start` to `start + count` of the endless pool, spread over [low, high)."""
    period = _pool()[(start + np.arange(min(count, _POOL_SIZE))) % _POOL_SIZE]
    return np.resize((low + (high - low) * period).astype(np.float32), count)


def load(path: Path) -> Case:
    """Read a case, with its `cfg` entry resolved to a path."""
    case: Case = json.loads(path.read_text())
    case["cfg"] = path.parent / case["cfg"]
    return case


def write_weights(case: Case, path: Path) -> None:
    """Write the .weights file that Darknet was given for this case."""
    with path.open("wb") as file:
        file.write(struct.pack("<iiiq", 0, 2, 0, 0))
        start = 0
        for count, low, high in case["weights"]:
            uniform(start, count, low, high).tofile(file)
            start += count


def network_input(case: Case) -> NDArray[np.float32]:
    """The [1, C, H, W] tensor that Darknet was given for this case."""
    shape = (1, *case["input"])
    return uniform(500_000, int(np.prod(shape)), 0.0, 1.0).reshape(shape)


def sample(output: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """The elements of a layer's C, H, W output that a case records."""
    picks = np.random.RandomState(output.size % 2**31).randint(output.size, size=count)
    return output.reshape(-1)[picks]


def model_of(case: Case) -> tuple[Network, Weights]:
    _, height, width = case["input"]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        write_weights(case, Path(folder, "case.weights"))
        network = read_network(case["cfg"]).resized((width, height))
        return network, read_weights(Path(folder, "case.weights"), network)


def layer_difference(case: Case, network: Network, outputs: Outputs, tolerance: float = LAYER_TOLERANCE) -> str | None:
    """The first of these layers that is not as Darknet recorded it, in words."""
    heads = [placed.index for _, placed in network.heads]
    for index, output in outputs.items():
        expected = case["layers"][index - (index in heads)]  # a head's output is the layer before it
        if "values" not in expected:
            continue
        if output.size != np.prod(expected["shape"]):
            return f"{network.layers[index]} has shape {output.shape[1:]}, not {expected['shape']}"
        error = np.abs(sample(output, len(expected["values"])) - expected["values"]).max()
        if not error <= tolerance * expected["rms"]:
            return f"{network.layers[index]} is off by {error:.3g}, with an rms of {expected['rms']:.3g}"
    return None


def box_difference(case: Case, network: Network, outputs: Outputs) -> str | None:
    """The first of Darknet's boxes that the heads do not give, in words."""
    if not case.get("boxes"):
        return None
    lowest = min(box[4] for box in case["boxes"])
    heads = [outputs[placed.index] for _, placed in network.heads]
    found = Decoder(network).candidates(heads, lowest - 0.01 * abs(lowest) - 0.01)
    box = missing_box(case, np.column_stack(found[:3]))
    return f"the box {box} is missing" if box else None


def missing_box(case: Case, candidates: NDArray[Any]) -> list[float] | None:
    """The first of Darknet's boxes that is not among the rows of x, y, width, height, score, class."""
    for box in case["boxes"]:
        allowed = BOX_TOLERANCE * np.maximum(1, np.abs([*box[:5], 0]))
        if not (np.abs(candidates - box) <= allowed).all(1).any():
            return list(box)
    return None
