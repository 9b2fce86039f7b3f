"""Compiled models from C++, beside their plain files and `Model.forward`. It needs Linux, g++ and micromamba.

python -m tools.benchmark_compiled [--threads 2] [--rounds 3] [--layout decoded] [--precision int16] [NET...]
"""

import argparse
import subprocess
import time
from pathlib import Path

import numpy as np

import darkparse
from tools import peers
from tools.benchmark.material import add_keep_option, open_material

NETS = ["yolov2", "yolov4", "yolov4-tiny", "yolo-fastest-1.1"]
SECONDS = 0.7  # of one turn
COLUMNS = [
    "Net",
    "`forward`, ms",
    *(f"{figure}: {kind}" for figure in ("Run, ms", "First result, ms", "Peak MB") for kind in ("plain", "compiled")),
]


def forward_ms(model):
    batch, times = np.random.default_rng(0).random((1, *model.network.input), np.float32), []
    model.forward(batch)
    while sum(times) < SECONDS:
        start = time.perf_counter()
        model.forward(batch)
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times)


def row_of(cfg, program, folder, arguments):
    threads, options = arguments.threads, {"output": folder, "layout": arguments.layout, "overwrite": True}
    precision = {"precision": arguments.precision} if arguments.precision else {}
    plain = darkparse.convert(cfg, **options)
    compiled = darkparse.convert(cfg, compile=True, target="native", threads=threads, **options, **precision)
    model = darkparse.load(cfg, device="cpu", threads=threads, **precision)

    def from_cpp(*files):
        first, run, peak = map(float, subprocess.check_output([program, str(threads), str(SECONDS), *files]).split())
        return run, first, peak

    def turn():
        return forward_ms(model), *np.transpose([from_cpp(plain), from_cpp(compiled, compiled.with_suffix(".so"))]).flat

    figures = np.median([turn() for _ in range(arguments.rounds)], axis=0)
    return [cfg.stem, *(f"{figure:.3g}" if figure < 100 else f"{figure:.0f}" for figure in figures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=NETS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layout", choices=["decoded", "raw"], default="decoded")
    parser.add_argument("--precision", choices=["int16"])
    add_keep_option(parser)
    arguments = parser.parse_args()
    with open_material(arguments.keep) as material:
        program = peers.cpp_program(Path(__file__).with_suffix(".cpp"), material.folder)
        print("|", " | ".join(COLUMNS), "|\n|---" + "|--:" * (len(COLUMNS) - 1) + "|")
        for cfg in filter(None, map(material.cfg, arguments.nets)):
            print("|", " | ".join(row_of(cfg, program, material.folder, arguments)), "|", flush=True)


if __name__ == "__main__":
    main()
