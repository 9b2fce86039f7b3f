"""Small models for tests."""

import shutil
import struct
from pathlib import Path

import numpy as np

from darkparse.doctor import cases as fixtures

CASES = Path(__file__).parent / "conformance/features"

BASE_CFG = """\
[net]
width=64
height=32
channels=3

[convolutional]
filters=14
size=8
stride=8
activation=linear

[region]
classes=2
num=2
softmax=1
anchors=1,1,2,2
"""
BASE_FLOATS = 2702


def weights_bytes(values=BASE_FLOATS, header=(0, 2, 0), seen=0):
    """A weights file, written without darkparse. `values` is the floats, or how many seeded ones to make."""
    if isinstance(values, int):
        values = np.random.RandomState(0).uniform(-0.15, 0.15, values)
    return struct.pack("<iiiq" if header[1] == 2 else "<iiii", *header, seen) + np.asarray(values, "<f4").tobytes()


def write_model(folder, cfg=BASE_CFG, values=BASE_FLOATS, stem="base"):
    """Write STEM.cfg and STEM.weights, and return the cfg's path."""
    (folder / f"{stem}.weights").write_bytes(weights_bytes(values))
    (folder / f"{stem}.cfg").write_bytes(cfg if isinstance(cfg, bytes) else cfg.encode())
    return folder / f"{stem}.cfg"


def write_case(folder, name):
    """Put a conformance case's cfg and weights in a folder. Returns the cfg's path and Darknet's record."""
    case = fixtures.load(CASES / f"{name}.json")
    for path in CASES.glob(f"{name}.[ct]*"):
        shutil.copy(path, folder)
    fixtures.write_weights(case, folder / f"{name}.weights")
    return folder / f"{name}.cfg", case


def noise_image(width=96, height=48, seed=0):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3), np.uint8)
