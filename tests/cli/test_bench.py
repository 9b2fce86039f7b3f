import json

import pytest
from PIL import Image

from darkparse.runtime.runner import has_int16
from tests import nets
from tools.conformance import ROOT


def test_json_has_every_figure(cli, here):
    Image.fromarray(nets.noise_image(96, 48)).save("a.png")
    result = cli("bench", "a.png", "-m", nets.write_model(here), "--seconds", 0, "--threads", 2, "--format", "json")
    found = json.loads(result.stdout)
    assert (found["image"], found["size"], found["threads"]) == ([96, 48], [64, 32], 2)
    assert list(found["stages_ms"]) == ["read", "resize", "network", "results"]
    assert 0 < max(found["stages_ms"].values()) <= found["latency_ms"] <= found["latency_p95_ms"]
    assert found["images_per_second"] > 0


def test_a_classifier_without_an_image_leaves_nothing_behind(cli, here):
    cfg = nets.write_model(here, nets.BASE_CFG.partition("[region]")[0] + "[avgpool]\n[softmax]\n")
    result = cli("bench", "-m", cfg, "--seconds", 0)
    assert all(words in result.stdout for words in ("768x576", "Ranking", "Throughput"))
    assert sorted(path.name for path in here.iterdir()) == ["base.cfg", "base.weights"]


def test_a_missing_image_is_one_line(cli, here):
    result = cli("bench", "absent.jpg", "-m", nets.write_model(here))
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("Error: absent.jpg")


def test_layers_show_their_kernel_or_why_they_have_none(cli, here):
    cfg = nets.write_model(here, nets.BASE_CFG.partition("[region]")[0] + "[avgpool]\n[softmax]\n")
    layers = json.loads(cli("bench", "-m", cfg, "--layers", "--format", "json").stdout)
    assert [(layer["kernel"], layer["shape"]) for layer in layers[:2]] == [("stem", [8, 4, 14]), ("mean", [1, 1, 14])]
    assert "onnxruntime: there is no kernel for Softmax" in cli("bench", "-m", cfg, "--layers").stdout
    assert cli("bench", "-m", cfg, "--layers", "--no-tune").exit_code == 1


def test_a_deep_image_is_read_with_the_given_range(cli, here):
    Image.fromarray(nets.noise_image(96, 48)[..., 0].astype("uint16") * 16).save("a.png")
    result = cli("bench", "a.png", "-m", nets.write_model(here), "--seconds", 0, "--pixel-range", "0,4095")
    assert result.exit_code == 0 and "96x48" in result.stdout


@pytest.mark.skipif(not has_int16("cpu", True), reason="this CPU has no int16")
def test_precisions_are_compared_in_time_and_in_boxes(cli):
    cli("convert", ROOT / "weights/codes.cfg", "-o", "half.onnx", "--precision", "fp16")
    words = (
        "bench",
        ROOT / "weights/codes.jpg",
        "-m",
        "codes",
        "--device",
        "cpu",
        "--seconds",
        0,
        "--compare",
        "half.onnx",
    )
    rows = json.loads(cli(*words, "--format", "json").stdout)["precisions"]
    # The image holds one QR code and one barcode.
    assert [(row["precision"], row["answers"], row["matching"]) for row in rows] == [
        (name, 2, 2) for name in ("fp32", "int16", "fp16")
    ]
    assert rows[0]["score_difference"] == 0 < rows[1]["score_difference"] < 0.005 and rows[1]["network_ms"] > 0
    assert "As in fp32" in cli(*words).stdout
