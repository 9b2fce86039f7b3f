"""Run random networks in darkparse and in Debian's Darknet, and compare every value of every layer, and the boxes.

python -m tools.fuzz_darknet [--first SEED] [--count 5000]

That Darknet is pjreddie's fork, so these networks have only the sections and keys which it knows.
"""

import random
import tempfile
import warnings
from pathlib import Path

import numpy as np

from darkparse.darknet.layers.heads import Head
from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import read_weights
from darkparse.detection.decoder import Decoder
from darkparse.doctor import cases
from darkparse.doctor.cases import missing_box
from darkparse.graph.body import build_graph
from darkparse.runtime.runner import Runner
from darkparse.runtime.session import Session
from tools.random_nets import CHANNELS, assert_close, earlier, random_network, run_seeds, section_text, some_activation
from tools.record_case import darknets_answers, darknets_fault, unrecorded_case

ACTIVATIONS = ["relu", "relie", "ramp", "logistic", "loggy", "tanh", "hardtan", "lhtan", "elu", "selu", "plse"]
BOXES = 100


def _learned(pick):
    return {"batch_normalize": pick([0, 1]), "activation": some_activation(pick, ACTIVATIONS)}


def _convolution(pick, shape, *_):
    groups = pick([1, 1, 1, shape.channels, pick([2, 4])])
    filters = shape.channels if groups == shape.channels > 1 else min(pick(CHANNELS) * groups, 128)
    window = {"size": pick([1, 1, 3, 3, 3, 2, 4, 5, 7]), "stride": pick([1, 1, 1, 2, 2, 3])}
    padding = pick([{"pad": 1}, {"pad": 1}, {"padding": pick([0, 1, 2, 4])}])
    keys = {"filters": filters, "groups": groups, "flipped": pick([0, 0, 0, 1])}
    return "convolutional", keys | window | padding | _learned(pick)


def _maxpool(pick, *_):
    padding = pick([{}, {}, {"padding": pick([0, 1, 2, 3])}])
    return "maxpool", {"size": pick([1, 2, 2, 3, 5, 9]), "stride": pick([1, 2, 2, 3])} | padding


def _shortcut(pick, shape, index, _):
    factors = pick([{}, {}, {"alpha": 0.5, "beta": -1.5}])
    return "shortcut", {"from": earlier(pick, index), "activation": some_activation(pick, ACTIVATIONS)} | factors


def _rare(pick, shape, *_):
    crop = {"crop_height": pick(range(shape.height)) + 1, "crop_width": pick(range(shape.width)) + 1}
    local = {"filters": pick([1, 3]), "stride": pick([1, 2]), "activation": "leaky"}
    return pick(
        [
            ("connected", {"output": pick(CHANNELS)} | _learned(pick)),
            ("local", local | pick([{"size": 2}, {"size": 3}, {"size": 3, "pad": 1}])),
            ("crop", crop | {"noadjust": pick([0, 1])}),
            ("activation", {"activation": pick(ACTIVATIONS)}),
            *[(name, {}) for name in ("avgpool", "dropout", "logistic")],
        ]
    )


SECTIONS = [
    *[_convolution] * 7,
    *[_maxpool, _shortcut, _rare] * 2,
    lambda pick, shape, index, _: (
        "route",
        {"layers": ",".join(str(earlier(pick, index)) for _ in range(pick([1, 2, 2, 3])))},
    ),
    lambda pick, *_: ("upsample", {"stride": pick([2, 2, 3, -2]), "scale": pick([1, 1, 0.5])}),
    lambda pick, *_: ("reorg", {"stride": pick([2, 2, 3]), "reverse": pick([0, 0, 1])}),
]


def _ending(pick):
    """Nothing, a classifier's end, or a head with the layer that feeds it."""
    classes, boxes, side = pick([1, 2, 7]), pick([1, 2, 3]), pick([1, 2, 3])
    anchors = ",".join(str(pick([0.25, 0.5, 1, 1.5])) for _ in range(2 * boxes + 2))
    head = {"classes": classes, "num": boxes, "coords": 4, "softmax": pick([0, 1])}
    fields = "convolutional", {"filters": boxes * (5 + classes), "activation": "linear"}
    mask = ",".join(map(str, range(boxes, 0, -1)))
    flat = "connected", {"output": side**2 * (5 * boxes + classes), "activation": "logistic"}
    return pick(
        [
            [],
            [],
            [("softmax", {"temperature": pick([1, 3])})],
            [fields, ("region", head | {"anchors": anchors.rsplit(",", 2)[0]})],
            [fields, ("yolo", {"classes": classes, "num": boxes + 1, "mask": mask, "anchors": anchors})],
            [flat, ("detection", head | {"side": side, "sqrt": pick([0, 1])})],
        ]
    )


def check(seed):
    """The network, and whether kernels ran. A wrong answer is an AssertionError."""
    text = random_network(seed, SECTIONS, unwanted=darknets_fault)[0]
    text += "".join(section_text(*section) for section in _ending(random.Random(f"ending {seed}").choice))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="error"):  # as when kernels step aside
        cfg, path = Path(folder, "random.cfg"), Path(folder, "random.weights")
        cfg.write_text(text)
        network = read_network(cfg)
        case = unrecorded_case(cfg, network)
        cases.write_weights(case, path)
        image, weights = cases.network_input(case), read_weights(path, network)
        expected, boxes = darknets_answers(cfg, network, path, image)

        every = [placed.index for placed in network.layers if not isinstance(placed.layer, Head)]
        graph = build_graph(network, weights, every)
        plain = Session(graph, "cpu", 1, optimise=False).run({graph.inputs[0].name: image})
        shown = every if seed % 2 else every[-1:]  # kernels merge only the layers that are not shown
        runner = Runner(build_graph(network, weights, shown), "cpu", 2, tune=True)
        tuned = runner.run(image)

    for way, indices, outputs in [("plain", every, plain), ("tuned", shown, tuned)]:
        for index, (ours,) in zip(indices, outputs, strict=True):
            place = f"seed {seed}, {way}, {network.layers[index]}\n{text}"
            assert_close(ours if expected[index].ndim == 3 else ours.ravel(), expected[index], place)
    if network.heads:
        found = np.column_stack(Decoder(network).candidates(tuned[-1:], 0)[:3])
        assert len(found) == len(boxes), f"seed {seed}: {len(found)} boxes, but Darknet has {len(boxes)}\n{text}"
        missing = missing_box({"boxes": boxes[:: 1 + len(boxes) // BOXES]}, found)
        assert not missing, f"seed {seed}: the box {missing} is missing\n{text}"
    return network, runner.fused is not None


if __name__ == "__main__":
    run_seeds(check, __doc__)
