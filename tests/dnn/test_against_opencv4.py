"""The same unedited scripts on OpenCV 4, and on OpenCV 5 through the drop-in."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.nets import write_case
from tools import peers
from tools.conformance import ROOT
from tools.parity import IMAGES, MODELS

pytestmark = pytest.mark.slow

DETECTORS = [
    "dronet-car",
    "dronet-v3",
    "yolo-fastest-1.1",
    "yolo-fastest-1.1-xl",
    "yolo-lite-coco",
    "yolo-lite-voc",
    "yolo-lite-voc-bn",
]
TOLERANCE = 2e-5


def image_for(name):
    return IMAGES / ("aerial.jpg" if name.startswith("dronet") else "dog.jpg")


def run(python, *words):
    command = [peers.python()] if python == "opencv4" else [sys.executable, "-m", "darkparse.dnn"]
    return subprocess.run([*command, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def compare_records(folder, image, cfg, thresholds):
    for python in ("opencv4", "darkparse"):
        run(python, Path(__file__).with_name("record.py"), folder / f"{python}.npz", image, cfg)
    theirs, ours = np.load(folder / "opencv4.npz"), np.load(folder / "darkparse.npz")
    assert list(ours) == list(theirs)
    for key, expected in theirs.items():
        actual = ours[key]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), key
        if ": box" in key:  # scores that differ in their last bit may swap places
            assert sorted(actual.tolist()) == sorted(expected.tolist()), key
            continue
        if expected.dtype.kind != "f":
            assert actual.tolist() == expected.tolist(), key
            continue
        scale = np.abs(expected).max() if ": layer" in key else 1  # raw values reach 30, where scores stay under 1
        wrong = np.abs(actual - expected) > TOLERANCE * scale
        if ": rows" in key:  # a score at the threshold may be zeroed on one side only
            for threshold in thresholds:
                wrong[..., 5:] &= np.abs(actual + expected - threshold)[..., 5:] > TOLERANCE
        assert not wrong.any(), key


@pytest.mark.parametrize("name", [*DETECTORS, "mnist-lenet"])
def test_real_models_give_the_same_names_shapes_types_and_values(shared, tmp_path, name):
    compare_records(tmp_path, image_for(name), MODELS / name / f"{name}.cfg", (0.2, 0.5))


@pytest.mark.parametrize("name", ["region-passthrough", "yolo-new-coords", "yolo-two-heads"])
def test_reorg_and_later_heads_give_the_same(shared, tmp_path, name):
    cfg, _ = write_case(tmp_path, name)
    if name.startswith("region"):  # few enough boxes that NMS meets no ties
        cfg.write_text(re.sub(r"(?m)^thresh.*", "thresh=.4", cfg.read_text()))
    compare_records(tmp_path, IMAGES / "dog.jpg", cfg, (0.2, 0.4))


@pytest.mark.parametrize("script", ["tutorial.py", "detection_model.py"])
@pytest.mark.parametrize("name", DETECTORS)
def test_the_example_scripts_print_the_same(shared, name, script):
    words = ROOT / "examples/opencv4" / script, MODELS / name / f"{name}.cfg", MODELS / name / f"{name}.weights"
    theirs, ours = (run(python, *words, image_for(name)).splitlines() for python in ("opencv4", "darkparse"))
    assert ours[0] == theirs[0]
    expected, actual = (np.array([line.split() for line in lines[1:]], float) for lines in (theirs, ours))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1.01e-4)  # a score's last printed digit may round apart
