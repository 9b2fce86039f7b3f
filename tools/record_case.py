"""Record what Debian's Darknet computes for a cfg, as a conformance case beside it, and check darkparse against it.

python -m tools.record_case tests/conformance/features/NAME.cfg
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool
from itertools import permutations
from math import prod
from pathlib import Path

import numpy as np

from darkparse.darknet.layers.heads import Detection, Head
from darkparse.darknet.layers.learned import BatchNorm, Convolutional, Deconvolutional, Local
from darkparse.darknet.layers.merging import Shortcut
from darkparse.darknet.layers.spatial import Cost, Reorg3d
from darkparse.darknet.reader import read_network
from darkparse.doctor import cases
from darkparse.errors import DarkparseError
from tests import libdarknet
from tools.conformance import check

BOXES = 12
VALUES, MORE_VALUES = 16, 200  # more of an output, and of a reorg, where a wrong order leaves some values in place
RANGES = {"bias": (-0.3, 0.3), "scale": (0.6, 1.4), "mean": (-0.2, 0.2), "variance": (0.5, 1.5)}


def darknets_fault(placed):
    """Why Debian's Darknet is no reference for this layer although it knows all of its keys, or None."""
    layer = placed.layer
    if isinstance(layer, Convolutional) and layer.size == 1 and (layer.stride > 1 or layer.margin):
        return "it ignores the stride and padding of a 1x1 convolution"
    if isinstance(layer, Convolutional) and layer.flipped and layer.groups > 1:
        return "it transposes a flipped kernel as if there were one group, past the end of its memory"
    if isinstance(layer, BatchNorm | Deconvolutional):
        return "it crashes on this section"
    if isinstance(layer, Shortcut) and any(
        one.width // other.width != one.height // other.height for one, other in permutations(placed.inputs, 2)
    ):
        return "it stops unless the widths and the heights have the same ratio"
    if getattr(layer, "tree", None):
        return "its softmax over a tree gives NaN"
    if placed.index == 0 and layer.names[0] in ("route", "shortcut", "dropout"):
        return "it needs a layer before this one"
    return None


def unrecorded_case(cfg, network):
    """The part of a case from which its input and weights are built. The weights keep the layers' values near 1."""
    runs = []
    for placed in network.layers:
        for name, shape in placed.stored.items():
            bound = round((3 / prod(shape[2:] if isinstance(placed.layer, Local) else shape[1:])) ** 0.5, 5)
            runs.append([prod(shape), *RANGES.get(name, (-bound, bound))])
    return {"cfg": cfg.name, "oracle": "pjreddie", "input": list(network.input), "weights": runs}


def darknets_answers(cfg, network, weights, image):
    """Every layer's output, and every box before NMS, best first."""
    outputs, boxes = libdarknet.ask(libdarknet.layers, cfg, weights, image), np.empty((0, 6))
    if network.heads:
        rows = libdarknet.ask(libdarknet.detections, cfg, weights, image, network.size, network.classes, 0)
        boxes = rows.reshape(-1, 6)
        if isinstance(network.heads[0][0], Detection):  # these come in pixels, whatever is asked for
            boxes[:, :4] /= network.size * 2
    return outputs, boxes[np.argsort(-boxes[:, 4], kind="stable")]


def record(cfg):
    """The case for a cfg. One that this Darknet would get wrong is a ValueError."""
    network = read_network(cfg)
    faults = [f"{placed}: {fault}" for placed in network.layers if (fault := darknets_fault(placed))]
    if faults := faults or libdarknet.ask(libdarknet.complaints, cfg):
        raise ValueError(f"Debian's Darknet is no reference for {cfg}. {faults[0]}")
    case = unrecorded_case(cfg, network)
    with tempfile.TemporaryDirectory() as folder:
        cases.write_weights(case, weights := Path(folder, "case.weights"))
        outputs, boxes = darknets_answers(cfg, network, weights, cases.network_input(case))
    if len(boxes):
        with_best_class = np.sort(np.unique(boxes[:, :4], axis=0, return_index=True)[1])
        case["boxes"] = [[*_rounded(box[:5]), int(box[5])] for box in boxes[with_best_class[:BOXES]]]
    final = [placed.index - isinstance(placed.layer, Head) for placed in network.outputs]
    case["layers"] = [{"type": placed.layer.names[0]} for placed in network.layers]
    for placed, output, entry in zip(network.layers, outputs, case["layers"], strict=True):
        if not isinstance(placed.layer, Head | Cost):
            closely = placed.index in final or isinstance(placed.layer, Reorg3d)
            values = cases.sample(output, MORE_VALUES if closely else VALUES)
            (rms,) = _rounded([np.sqrt(np.mean(np.square(output, dtype=float)))])
            entry |= {"shape": list(output.shape), "rms": rms, "values": _rounded(values)}
    return case


def as_json(case):
    """With a line for each box and layer, so that a diff can be read."""

    def text(key):
        compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
        return "[\n" + ",\n".join(map(compact, case[key])) + "\n]" if key in ("boxes", "layers") else compact(case[key])

    return "{\n" + ",\n".join(f'"{key}": {text(key)}' for key in case) + "\n}\n"


def _rounded(values):
    return [float(f"{value:.6g}") for value in values]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", type=Path)
    cfg = parser.parse_args().cfg
    path = cfg.with_suffix(".json")
    if not libdarknet.LIBRARY:
        sys.exit("This needs Debian's darknet package, on x86-64.")
    if path.exists():
        sys.exit(f"{path} exists. Delete it to record it again.")
    try:
        path.write_text(as_json(record(cfg)))
    except (DarkparseError, ValueError) as error:
        sys.exit(str(error))
    except BrokenProcessPool:
        sys.exit(f"Darknet stopped on {cfg}. `darknet ops {cfg}` may show why.")
    difference = check(path)
    print(f"Wrote {path}.", f"darkparse differs: {difference}" if difference else "darkparse gives the same answers.")
    sys.exit(bool(difference))


if __name__ == "__main__":
    main()
