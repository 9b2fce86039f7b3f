"""Time `check` on many images, and what `--report` adds to `eval`. Run `python -m tools.benchmark_review`."""

import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import click
import cv2
import numpy as np

from tools.conformance import SHARED


def timed(*words):
    """The seconds and peak megabytes of a darkparse command, on Linux."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "darkparse", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise click.ClickException(f"{words[0]} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


@click.group()
def main():
    pass


@main.command()
@click.option("--images", default=100_000)
def check(images):
    """Images of 32x24 with 7 boxes each, so that decoding hides nothing."""
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(images):
            cv2.imwrite(f"{folder}/{number:012}.jpg", random.integers(0, 256, (24, 32, 3), np.uint8))
            rows = np.column_stack([random.integers(80, size=7), 0.3 + 0.3 * random.random((7, 4))])
            np.savetxt(f"{folder}/{number:012}.txt", rows, "%d %.6f %.6f %.6f %.6f")
            if number + 1 in (images // 4, images // 2, images):
                print("{:,} images: {:.1f} s, {:.0f} MB".format(number + 1, *timed("check", folder)))


@main.command()
@click.option("--images", default=5000)
def report(images):
    """YOLO-LITE on the reference data's 100 VOC images, listed over and over."""
    paths = islice(cycle(sorted(SHARED.glob("data/datasets/voc100/images/*.jpg"))), images)
    with tempfile.TemporaryDirectory() as folder:
        (listed := Path(folder, "list.txt")).write_text("\n".join(map(str, paths)))
        words = "eval", listed, "-m", SHARED / "data/models/yolo-lite-voc/yolo-lite-voc.cfg"
        # The first run fills the caches.
        _, plain, with_report = (timed(*words, *more)[0] for more in ((), (), ("--report", folder)))
        size = Path(folder, "index.html").stat().st_size / 1e6
    print(f"{plain:.2f} s, and {with_report:.2f} s with a report of {size:.1f} MB: {with_report / plain - 1:+.0%}")


if __name__ == "__main__":
    main()
