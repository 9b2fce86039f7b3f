"""On a machine with an NVIDIA card: parity with Darknet, then the forward pass beside PyTorch on cuDNN.

python -m tools.benchmark_gpu --torch PYTHON_WITH_TORCH

Both sides take float32 images from the CPU's memory and bring the heads back to it. docs/devices.md has the method.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from darkparse.doctor import findings
from tools import conformance
from tools.benchmark.material import Material
from tools.benchmark.race import race
from tools.benchmark.report import report

NETS = ("yolov2", "yolov4-tiny", "yolov4")
SIZE = (416, 416)
WORKS = {"one image": {"batch": 1, "callers": 1}, "a stream": {"batch": 8, "callers": 3}}
LAYOUTS = {"PyTorch": "contiguous_format", "PyTorch channels-last": "channels_last"}


def has_parity(device, nets):
    """What `doctor` checks, which covers fp16; then every layer of the feature cases and of the nets to be timed."""
    finding = findings.device(device)
    print(findings.heading(), " ".join(finding), sep="\n")
    paths = sorted(conformance.FEATURES.glob("*.json"))
    paths += [path for net in nets for path in (conformance.SHARED / "conformance/alexeyab").glob(f"{net}.json")]
    if finding.state == "absent":
        sys.exit(1)
    differences = [f"{path.stem}: {found}" for path in paths if (found := conformance.check(path, device))]
    print(*differences, f"Parity: {len(paths) - len(differences)} of {len(paths)} cases.\n", sep="\n", flush=True)
    return finding.state == "ok" and not differences


def words_for(python, kind, **arguments):
    return [python, "-m", "tools.gpu_contender", kind, json.dumps({"size": SIZE, **arguments}, default=str)]


def time_net(material, net, options):
    for precision in options.precision or ("fp32", "fp16"):
        model = material.converted(net, SIZE, f"_{precision}", precision=precision)
        for work, load in WORKS.items():
            common = {"device": options.device, **load}
            contenders = {"darkparse": words_for(sys.executable, "darkparse", model=model, **common)}
            common |= {"cfg": material.cfg(net), "precision": precision, "compiled": options.compile}
            for name, layout in LAYOUTS.items():
                contenders[name] = words_for(options.torch, "pytorch", layout=layout, **common)
            report(f"{net} in {precision}, {work}", race(contenders, options.rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", default=NETS)
    parser.add_argument("--torch", default=sys.executable, metavar="PYTHON", help="an interpreter that has PyTorch")
    parser.add_argument("--compile", action="store_true", help="also use torch.compile, which adds minutes")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu only tries this script")
    parser.add_argument("--precision", action="append", choices=["fp32", "fp16"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not has_parity(options.device, options.nets):
        sys.exit("The answers are wrong, so nothing is timed.")
    print("| Work, for each image | darkparse | Compared with | Gain |\n|---|--:|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        material = Material(Path(folder))
        for net in options.nets:
            if material.cfg(net):
                time_net(material, net, options)
            else:
                print(f"{net} is left out: put {net}.cfg in cfg/.", file=sys.stderr)


if __name__ == "__main__":
    main()
