"""One check, in a process of its own, which prints a finding.

python -m darkparse.doctor.trial device NAME            holds a device to Darknet's recorded answers
python -m darkparse.doctor.trial feature NAME FOLDER    uses a feature, in an empty folder
"""

import io
import json
import logging
import os
import sys
import warnings
from collections.abc import Iterator

import numpy as np

from darkparse.doctor import cases, features
from darkparse.doctor.cases import LAYER_TOLERANCE, box_difference, layer_difference, model_of
from darkparse.doctor.findings import Finding
from darkparse.errors import DarkparseError, DeviceError, logger
from darkparse.export.precision import to_fp16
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
_BATCH = 3  # a GPU pads this to a captured size, and a CPU shares it among its threads


def try_feature(name: str) -> Finding:
    try:
        return Finding(name, "ok", features.CHECKS[name]())
    except features.AbsentError as error:
        return Finding(name, "absent", str(error))
    except features.WrongError as error:
        return Finding(name, "wrong", str(error))
    except DarkparseError as error:
        return Finding(name, "failed", str(error))
    except Exception as error:
        return Finding(name, "failed", f"{type(error).__name__}: {error}")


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


def _main(kind: str, name: str, folder: str = "") -> None:
    """darkparse's own warnings, such as what it fell back on, belong in the report."""
    warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
    logger.addHandler(logging.StreamHandler(remarks := io.StringIO()))
    if kind == "device":
        logger.setLevel(logging.INFO)
        finding = try_device(name)
    else:
        os.chdir(folder)
        os.environ["DARKPARSE_CACHE"] = f"{folder}/cache"
        finding = try_feature(name)
    distinct = list(dict.fromkeys(remarks.getvalue().splitlines()))
    print(json.dumps(finding._replace(detail=" ".join([finding.detail, *distinct[:3]]))))


if __name__ == "__main__":
    _main(*sys.argv[1:])
