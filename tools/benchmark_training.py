"""Time a training step beside PyTorch and Debian's Darknet, or watch memory over a multi-scale run.

    python -m tools.benchmark_training CFG DATASET [--peers torch,darknet,onnxruntime-training] [--memory ITERATIONS]

With `--against CHECKOUT`, another checkout of darkparse takes part too. Give CFG and DATASET as absolute paths then.

darkparse's step and Darknet's include loading, augmentation, the loss and the update. PyTorch gets its images ready
and its loss free, in the quicker of its two layouts. The contenders take turns, each in a process of its own, and
each one's median step counts.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import platformdirs

from darkparse.cli.options import parse_size
from darkparse.cli.terminal import print_table
from darkparse.darknet.network import Network
from darkparse.darknet.weights import write_weights
from darkparse.datasets.reader import read_dataset
from darkparse.runtime.devices import available_threads
from darkparse.training.batches import Batches
from darkparse.training.data import TrainingData, read_training_data
from darkparse.training.editing import edited, for_classes
from darkparse.training.engines import open_engine
from darkparse.training.recipe import read_cfg, read_recipe
from darkparse.training.start import starting_weights
from darkparse.training.trainer import State, Trainer

TORCH = "torch==2.13.0"

_WARM_UP = 2


def torch_command(*words: object) -> list[str]:
    """Runs `torch_darknet.py` with $DARKPARSE_TORCH, or in an environment that is made on first use."""
    python = os.environ.get("DARKPARSE_TORCH")
    if not python:
        folder = platformdirs.user_cache_path("darkparse-peers") / f"torch-{sys.implementation.cache_tag}"
        python, done = str(folder / ("Scripts" if os.name == "nt" else "bin") / "python"), folder / TORCH
        if not done.exists():
            venv.create(folder, clear=True, with_pip=True, symlinks=os.name != "nt")
            subprocess.run([python, "-m", "pip", "install", "--quiet", TORCH, "numpy"], check=True)
            done.touch()
    return [python, str(Path(__file__).with_name("torch_darknet.py")), *map(str, words)]


def _steps(network: Network, data: TrainingData, engine: str, threads: int) -> Iterator[float]:
    """Seconds for each iteration, made of the same parts as in `train`."""
    recipe = read_recipe(network)
    with (
        closing(open_engine(engine, "cpu", threads)) as opened,
        closing(Batches(network, recipe, data.examples, 0).stream(0, threads)) as batches,
    ):
        trainer = Trainer(network, recipe, State(starting_weights(network, None, 0)[0]), opened)
        while True:
            start = time.perf_counter()
            trainer.step(islice(batches, recipe.subdivisions))
            yield time.perf_counter() - start


def _measured(command: list[str], folder: Path | None = None) -> tuple[list[float], int]:
    """The steps' seconds that a child prints, and its peak memory in MB. Unix only."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as child:
        seconds = json.load(child.stdout)[_WARM_UP:]
        return seconds, os.wait4(child.pid, 0)[2].ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def _ours(engine: str, steps: int, checkout: Path | None = None) -> tuple[list[float], int]:
    words = sys.argv[1:]
    if "--against" in words:
        del words[words.index("--against") : words.index("--against") + 2]
    return _measured([sys.executable, "-m", __spec__.name, *words, "--only", engine, "--steps", str(steps)], checkout)


def _torch(folder: Path, layout: str, threads: int, steps: int) -> tuple[list[float], int]:
    return _measured(torch_command("time", folder / "net.cfg", folder / "net.weights", layout, threads, steps))


def _darknet(folder: Path, data: TrainingData) -> list[float]:
    """One step, by its own clock. It has one thread."""
    for number, (image, box, class_id) in enumerate(data.examples[:64]):
        shutil.copy(image, folder / f"{number}{image.suffix}")
        rows = (" ".join(map(str, [k, *row])) + "\n" for k, row in zip(class_id, box, strict=True))
        (folder / f"{number}.txt").write_text("".join(rows))
    (folder / "train.list").write_text("".join(f"{path.name}\n" for path in folder.glob("*.jpg")))
    (folder / "net.data").write_text("train=train.list\nbackup=.\n")
    command = ["darknet", "detector", "train", "net.data", "net.cfg", "net.weights"]
    text = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    return [float(seconds) for seconds in re.findall(r"rate, ([\d.]+) seconds", text)]


def _compare(network: Network, data: TrainingData, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, steps = Path(scratch), _WARM_UP + options.steps
        once = edited(network, [(network.section, {"max_batches": 1})])
        (folder / "net.cfg").write_text(once.text)
        write_weights(folder / "net.weights", network, starting_weights(network, None, 0)[0])
        contenders = {"darkparse": partial(_ours, "onnxruntime", steps)}
        if options.against:
            contenders[str(options.against)] = partial(_ours, "onnxruntime", steps, options.against)
        if "onnxruntime-training" in options.peers:
            contenders["darkparse, onnxruntime-training"] = partial(_ours, "onnxruntime-training", steps)
        for layout in ("channels_last", "contiguous_format") if "torch" in options.peers else ():
            contenders[f"PyTorch, {layout}"] = partial(_torch, folder, layout, options.threads, steps)
        times, peaks = {name: [] for name in contenders}, {}
        for _ in range(options.rounds):
            for name, run in contenders.items():
                seconds, peaks[name] = run()
                times[name] += seconds
        if "darknet" in options.peers:
            times["Debian's Darknet"] = _darknet(folder, data)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    rows = [
        (name, f"{m:.3f}", f"{min(times[name]):.3f}", f"{m / medians['darkparse']:.2f}", peaks.get(name, ""))
        for name, m in medians.items()
    ]
    print_table(["step", "median s", "best s", "x darkparse", "peak MB"], rows)


def _watch_memory(network: Network, data: TrainingData, iterations: int, threads: int) -> None:
    """Linux only."""
    import resource

    batches, rows = Batches(network, read_recipe(network), data.examples, 0), []
    for iteration, _ in zip(range(1, iterations + 1), _steps(network, data, "onnxruntime", threads), strict=False):
        if iteration % 10 == 0:
            now = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            rows.append((iteration, "{}x{}".format(*batches.size_at(iteration)), now, peak))
    print_table(["iteration", "size", "MB", "peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg")
    parser.add_argument("dataset", help="with boxes, and JPEG images if Darknet is a peer")
    parser.add_argument("--peers", type=lambda text: text.split(","), default="torch,darknet")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--batch", type=int, help="images in a step and in a pass, instead of the cfg's")
    parser.add_argument("--size", type=parse_size)
    parser.add_argument("--threads", type=int, default=available_threads())
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--memory", type=int, metavar="ITERATIONS")
    parser.add_argument("--only", metavar="ENGINE", help="print just the seconds of each of this engine's steps")
    options = parser.parse_args()

    dataset, network = read_dataset(options.dataset), read_cfg(options.cfg)
    network = edited(network, for_classes(network, len(dataset.labels("train").names)))
    settings = dict(zip(("width", "height"), options.size or network.size, strict=True))
    settings |= {"batch": options.batch, "subdivisions": 1} if options.batch else {}
    scales = [(placed.section, {"random": int(bool(options.memory))}) for _, placed in network.heads]
    network = edited(network, [(network.section, settings), *scales])
    data = read_training_data(dataset, network)
    if options.only:
        with closing(_steps(network, data, options.only, options.threads)) as seconds:
            print(json.dumps(list(islice(seconds, options.steps))))
    elif options.memory:
        _watch_memory(network, data, options.memory, options.threads)
    else:
        _compare(network, data, options)


if __name__ == "__main__":
    main()
