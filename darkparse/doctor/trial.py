"""Trying one device against Darknet's recorded answers: python -m darkparse.doctor.trial DEVICE prints a finding."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator

import numpy as np

from darkparse.doctor import cases
from darkparse.doctor.comparison import LAYER_TOLERANCE, box_difference, layer_difference, model_of
from darkparse.doctor.findings import Finding
from darkparse.errors import DarkparseError, DeviceError, logger
from darkparse.export.precision.fp16 import to_fp16
from darkparse.graph.body import build_graph
from darkparse.messages import counted
from darkparse.runtime.devices import available_threads, choose_device
from darkparse.runtime.gpu.nvidia import find_card
from darkparse.runtime.runner import Runner
from darkparse.zoo.bundled import CFG_FOLDER

FOLDER = CFG_FOLDER.parent / "tests/conformance/features"
CASES = (
    "region-passthrough",
    "yolo-two-heads",
    "conv-groups-dilation",
    "shortcut-channels",
    "activations",
    "classifier",
)

_FP16_TOLERANCE = 0.05  # sums in half precision are off by up to 0.013 on these cases
_BATCH = 3  # a GPU pads this to a recorded size, and a CPU shares it among its threads


def try_device(device: str) -> Finding:
    try:
        device = choose_device(device)
    except DeviceError as error:
        return Finding(device, "absent", str(error).removeprefix(f"{device} does not work here: "))
    precisions = ("fp32", "fp16") if device in ("cuda", "tensorrt") else ("fp32",)
    names = CASES[:1] if device == "tensorrt" else CASES  # each of its engines takes many seconds to build
    card = f"{find_card()}: " if device in ("cuda", "tensorrt") else ""
    try:
        for name in names:
            for precision in precisions:
                if difference := next(filter(None, _differences(name, device, precision)), None):
                    return Finding(device, "wrong", f"{card}in the case {name}, in {precision}, {difference}.")
    except DarkparseError as error:
        return Finding(device, "failed", f"{card}{error}")
    count = counted(len(names), "network")
    return Finding(device, "ok", f"{card}Darknet's answers on {count}, in {' and '.join(precisions)}.")


def _differences(name: str, device: str, precision: str) -> Iterator[str | None]:
    """Both as a short job runs and as a long one does. The case's image comes last, behind blank ones."""
    case = cases.load(FOLDER / f"{name}.json")
    network, weights = model_of(case)
    graph, image = build_graph(network, weights), cases.network_input(case)
    is_half = precision == "fp16"
    for tune, count in ((False, 1), (True, _BATCH)):
        runner = Runner(to_fp16(graph, {}) if is_half else graph, device, available_threads(), tune)
        values = runner.run(np.concatenate([*[image * 0] * (count - 1), image]))
        outputs = {placed.index: value[-1:] for placed, value in zip(network.outputs, values, strict=True)}
        yield layer_difference(case, network, outputs, _FP16_TOLERANCE if is_half else LAYER_TOLERANCE)
        yield None if is_half else box_difference(case, network, outputs)


if __name__ == "__main__":
    # What darkparse falls back on belongs in the report.
    warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    print(json.dumps(try_device(sys.argv[1])))
