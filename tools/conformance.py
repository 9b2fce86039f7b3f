"""Compare darkparse with Darknet's recorded outputs, and name the first layer that differs in each case.

python -m tools.conformance [FOLDER_OR_CASE...]
"""

import argparse
import sys
import warnings
from pathlib import Path

import darkparse
from darkparse.doctor import cases
from darkparse.doctor.cases import box_difference, layer_difference, model_of
from darkparse.graph.body import build_graph
from darkparse.runtime.devices import available_threads, choose_device
from darkparse.runtime.runner import Runner
from darkparse.runtime.session import Session

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
FEATURES = ROOT / "tests/conformance/features"


def check(path, device="cpu", tuned=True):
    """The first difference from Darknet in one case, or None.

    The plain graph is compared at every layer. Kernels merge layers, so the tuned one is compared at its outputs.
    """
    case = cases.load(path)
    image, (network, weights) = cases.network_input(case), model_of(case)
    if len(network.layers) != len(case["layers"]):
        return f"{len(network.layers)} layers, but Darknet has {len(case['layers'])}"
    for way in ["plain", "tuned"][: 1 + tuned]:
        shown = [placed.index for placed in (network.layers if way == "plain" else network.outputs)]
        graph = build_graph(network, weights, shown)
        if way == "plain":
            values = Session(graph, device, available_threads()).run({graph.inputs[0].name: image})
        else:
            with warnings.catch_warnings(action="error"):  # as when the kernels step aside
                values = Runner(graph, device, available_threads(), tune=True).run(image)
        outputs = dict(zip(shown, values, strict=True))
        if difference := layer_difference(case, network, outputs) or box_difference(case, network, outputs):
            return f"{difference} ({way})"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", type=Path, default=[SHARED / "conformance" if SHARED.is_dir() else FEATURES]
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plain", action="store_true", help="skip the tuned graph")
    arguments = parser.parse_args()
    paths = [path for given in arguments.cases for path in ([given] if given.is_file() else given.rglob("*.json"))]
    if not paths:
        parser.error("there are no cases there")
    failed = 0
    for path in sorted(paths):
        try:
            difference = check(path, choose_device(arguments.device), not arguments.plain)
        except darkparse.DarkparseError as error:
            difference = str(error)
        if difference:
            failed += 1
            print(f"{path.parent.name}/{path.stem}: {difference}", flush=True)
    print(f"{len(paths) - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
