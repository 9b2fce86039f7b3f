"""The models and images that are timed. A lone clone has the bundled cfgs and made-up images."""

import os
import re
import shutil
import subprocess
import tempfile
import warnings
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

import darkparse
from darkparse.darknet.reader import read_network
from tools.conformance import ROOT, SHARED
from tools.random_nets import random_weights, section_text

DATA = SHARED / "data"
COCO = DATA / "datasets/coco128-val"
VIDEO = DATA / "video/one-by-one-person-detection.mp4"

# Expansion, filters, repeats and stride.
_MOBILENET_V2_STAGES = (
    (1, 8, 1, 1),
    (6, 12, 2, 2),
    (6, 16, 3, 2),
    (6, 32, 4, 2),
    (6, 48, 3, 1),
    (6, 80, 3, 2),
    (6, 160, 1, 1),
)


class Material:
    """Files are made in `folder`, once each."""

    def __init__(self, folder):
        self.folder = folder
        self.conf = cache(self.conf)

    def cfg(self, name):
        """A trained model, or a cfg with generated weights, or None if there is neither."""
        for trained in (DATA / "models" / name / f"{name}.cfg", ROOT / "weights" / f"{name}.cfg"):
            if trained.with_suffix(".weights").exists():
                return trained
        path = self.folder / f"{name}.cfg"
        if not path.exists():
            found = [*(ROOT / "cfg").glob(path.name), *sorted((SHARED / "conformance").glob(f"*/{path.name}"))]
            if not found and name != "mobilenetv2-yolo":
                return None
            text = found[-1].read_text() if found else mobilenet_v2_detector()
            path.write_text(re.sub(r"(?m)^(width|height) *=.*", r"\1=416", text))
            path.with_suffix(".weights").write_bytes(random_weights(read_network(path)))
        return path

    def is_generated(self, name):
        return self.cfg(name).parent == self.folder

    def converted(self, name, size, label="", **options):
        path = self.folder / f"{name}_{size[0]}x{size[1]}{label}.onnx".replace("-", "_")
        if not path.exists():
            darkparse.convert(self.cfg(name), output=path, size=size, layout="raw", show=lambda _: None, **options)
        return path

    def for_litert(self, name, size):
        """None without the converter, which needs an environment of its own: `uv tool install onnx2tf`."""
        model = self.converted(name, size, "_for_litert")  # onnx2tf rewrites its input
        if not model.with_suffix("").exists() and shutil.which("onnx2tf"):
            subprocess.run(["onnx2tf", "-i", model, "-o", model.with_suffix("")], capture_output=True, check=True)
        return next(model.with_suffix("").glob("*float32.tflite"), None)

    def images(self, count):
        """A folder of JPEGs of about 640x480."""
        folder = self.folder / f"{count}-images"
        if not folder.exists():
            folder.mkdir()
            real = sorted((COCO / "images").glob("*.jpg"))
            for number in range(count):
                if real:
                    shutil.copy(real[number % len(real)], folder / f"{number:04}.jpg")
                else:  # enlarged noise takes about as long to decode as a photograph
                    noise = np.random.default_rng(number).integers(0, 256, (90, 120, 3), np.uint8)
                    Image.fromarray(noise).resize((640, 480)).save(folder / f"{number:04}.jpg")
        return folder

    def conf(self, name):
        """Generated weights score at random, so their threshold is set for about 20 boxes an image."""
        if not self.is_generated(name):
            return 0.25
        model, paths = darkparse.load(self.cfg(name), tune=False), sorted(self.images(4).iterdir())
        scores = np.concatenate([model.detect(path, 0.01).confidence for path in paths])
        return float(np.sort(scores)[-20 * len(paths)])


def mobilenet_v2_detector():
    """MobileNetV2 at half its width, with two depthwise [yolo] heads."""
    sections = []

    def add(name, **keys):
        sections.append(section_text(name, keys))
        return len(sections) - 1

    def conv(filters, size=1, stride=1, groups=1, activation="relu"):
        keys = {"size": size, "stride": stride, "groups": groups, "pad": 1, "activation": activation}
        return add("convolutional", batch_normalize=1, filters=filters, **keys)

    def head(mask):
        conv(96, 5, groups=96), conv(96), add("convolutional", filters=75, activation="linear")
        add("yolo", mask=mask, anchors="26,48,67,84,72,175,189,126,137,236,265,259", classes=20, num=6)

    fine = conv(channels := 16, 3, 2)
    for expansion, filters, repeats, stride in _MOBILENET_V2_STAGES:
        fine = len(sections) - 1 if stride == 2 else fine
        for repeat in range(repeats):
            if expansion > 1:
                conv(channels * expansion)
            conv(channels * expansion, 3, 1 if repeat else stride, channels * expansion)
            conv(channels := filters, activation="linear")
            if repeat:
                add("shortcut", **{"from": -4})
    coarse = conv(96)
    head("3,4,5")
    add("route", layers=coarse), add("upsample", stride=2), add("route", layers=f"-1,{fine}"), conv(96)
    head("0,1,2")
    return "[net]\nwidth=320\nheight=320\nchannels=3\n" + "".join(sections)


def add_keep_option(parser):
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the models made here for the next run")


@contextmanager
def open_material(keep):
    """It also sets the environment that the contenders inherit."""
    warnings.simplefilter("ignore", darkparse.DarkparseWarning)
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as name:
        (folder := Path(name).absolute()).mkdir(exist_ok=True)
        # Every contender starts from compiled modules, as after an ordinary install.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "ORT_DISABLE_TELEMETRY": "1"}
        os.environ["PYTHONWARNINGS"] = "ignore::UserWarning"
        yield Material(folder)
