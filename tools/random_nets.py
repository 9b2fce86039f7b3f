"""Seeded random networks with odd shapes, down to maps of one pixel and one channel."""

import argparse
import faulthandler
import random
import struct
import sys
import warnings

import numpy as np

from darkparse.compiler import codegen
from darkparse.darknet.reader import parse_network
from darkparse.errors import DarkparseError
from darkparse.graph.activations import ACTIVATIONS

TOLERANCE = 2e-4  # of a layer's largest value
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 32, 40, 48, 64, 64, 80)
SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 13, 16, 19, 20, 26, 28, 33, 44)
# A step's height turns a last bit into a whole unit, and a share of nearly nothing is all rounding.
SMOOTH = [name for name in ACTIVATIONS if name != "stair" and not name.startswith("normalize")]


def some_activation(pick, activations):
    return pick(["leaky", "linear", pick(activations)])


def _convolution(pick, shape, index, activations):
    groups = pick([1, 1, 1, 1, shape.channels, shape.channels, pick([2, 4, 8])])
    filters = shape.channels if groups == shape.channels else pick(CHANNELS) * pick([1, groups])
    window = pick(
        [{"size": 1}, {"size": 3}, {"size": 3}, {"size": pick([2, 3, 4, 5, 7]), "dilation": pick([1, 1, 2, 3])}]
    )
    strides = pick([{}, {}, {"stride": 2}, {"stride_x": pick([1, 2, 3]), "stride_y": pick([1, 2, 3])}])
    padding = pick([{"pad": 1}, {"pad": 1}, {"padding": pick([0, 1, 2, 4])}])
    keys = {"filters": min(filters, 128), "groups": groups, "batch_normalize": pick([0, 1])}
    return "convolutional", keys | window | strides | padding | {"activation": some_activation(pick, activations)}


def earlier(pick, index):
    return -pick(range(1, min(index, 4) + 1) or [1])


def _route(pick, shape, index, activations):
    groups = pick([1, 1, 2, 3])
    layers = ",".join(str(earlier(pick, index)) for _ in range(pick([1, 2, 2, 3, 8])))
    return "route", {"layers": layers, "groups": groups, "group_id": pick(range(groups))}


SECTIONS = [
    *[_convolution] * 7,
    *[_route] * 2,
    lambda pick, *_: ("maxpool", {"size": 2, "stride": 2}),
    lambda pick, *_: ("maxpool", {"size": pick([1, 2, 3, 5, 9]), "stride": pick([1, 2, 3])}),
    lambda pick, *_: ("upsample", {"stride": pick([2, 2, 3])}),
    lambda pick, *_: (pick(["reorg", "reorg3d"]), {"stride": 2}),
    lambda pick, *_: pick([("avgpool", {}), ("local_avgpool", {"size": 2, "stride": 2})]),
    lambda pick, shape, index, names: (
        "shortcut",
        {"from": earlier(pick, index), "activation": some_activation(pick, names)},
    ),
    lambda pick, shape, index, names: (pick(["sam", "scale_channels", "shortcut"]), {"from": earlier(pick, index)}),
]


def random_network(seed, sections=SECTIONS, activations=SMOOTH, unwanted=lambda placed: False):
    """A cfg's text, its network, and the bytes of its weights. No layer of it is `unwanted`."""
    pick = random.Random(seed).choice
    text = f"[net]\nwidth={pick(SIDES)}\nheight={pick(SIDES)}\nchannels={pick([1, 3, 3, pick(CHANNELS)])}\n"
    network, wanted = _parsed(text + "[dropout]\n"), pick(range(1, 8))
    shape, count = network.input, 0
    while count < wanted:
        name, keys = pick(sections)(pick, shape, count, activations)
        longer = text + section_text(name, keys)
        if (parsed := _parsed(longer)) and parsed.layers[-1].shape.size < 300_000 and not unwanted(parsed.layers[-1]):
            text, network, shape, count = longer, parsed, parsed.layers[-1].shape, count + 1
    return text, network, random_weights(network, seed)


def section_text(name, keys):
    return f"\n[{name}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())


def random_weights(network, seed=0):
    """The bytes of a weights file that keeps the network's values near 1."""
    values = np.random.default_rng(seed)
    arrays = [
        values.uniform(0.5, 1.5, shape)
        if name in ("scale", "variance")
        else values.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for placed in network.layers
        for name, shape in placed.stored.items()
    ]
    return struct.pack("<iiiq", 0, 2, 0, 0) + b"".join(array.astype("<f4").tobytes() for array in arrays)


def assert_close(ours, theirs, place, tolerance=TOLERANCE):
    bound = tolerance * max(np.abs(theirs).max(), 0.5)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, equal_nan=False, err_msg=place, strict=True)


def run_seeds(check, description):
    """The command line of a tool that calls `check(seed)`, which fails with an AssertionError."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=5000)
    arguments = parser.parse_args()
    faulthandler.enable()
    codegen.leave_loops_as_written()
    failed = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        print(seed, end="\r", file=sys.stderr)
        try:
            check(seed)
        except AssertionError as error:
            failed += 1
            print(error, flush=True)
    print(f"{arguments.count - failed} passed, {failed} failed")
    sys.exit(bool(failed))


def _parsed(text):
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse_network(text, "random.cfg")
    except DarkparseError:
        return None
