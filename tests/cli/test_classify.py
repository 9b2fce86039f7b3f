import numpy as np
import pytest

from darkparse.sources.images import write_image
from tests import spots


def test_table_and_jsonl_from_the_centre_crop(cli, here):
    image = np.full((32, 160, 3), spots.RED, np.uint8)
    image[:, 64:96] = spots.BLUE
    write_image("a.png", image)
    words = "classify", "a.png", "-m", spots.write_classifier(here), "--top", 1
    assert cli(*words).stdout.split() == ["class", "confidence", "blue", f"{np.e / (np.e + 2):.4f}"]
    (record,) = spots.records(cli(*words, "--format", "jsonl").stdout)
    assert record["predictions"] == [{"class_id": 2, "name": "blue", "confidence": pytest.approx(0.576117)}]


def test_each_command_points_to_the_other(cli, here):
    path = spots.write_image(here / "a.png")
    assert "Use `detect`" in cli("classify", path, "-m", spots.write_detector(here)).stderr
    assert "use `classify`" in cli("detect", path, "-m", spots.write_classifier(here)).stderr


def test_real_digits(cli, shared):
    cfg = shared / "data/models/mnist-lenet/mnist-lenet.cfg"
    records = spots.records(cli("classify", shared / "data/datasets/mnist100", "-m", cfg, "--format", "jsonl").stdout)
    right = [f"_c{record['predictions'][0]['class_id']}." in record["source"] for record in records]
    assert (sum(right), len(right)) == (96, 100)
