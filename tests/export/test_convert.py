import configparser
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import yaml
from PIL import Image

import darkparse
from tests.nets import BASE_CFG, noise_image, write_case, write_model
from tools.parity import MODELS, parity, rows_of

AWKWARD = "a 'b' #猫" if sys.platform == "win32" else 'a: "b" #猫'


@pytest.fixture
def cfg(here):
    (here / "source").mkdir()
    return write_model(here / "source")


def written(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_file())


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ([], "best.v2.onnx"),
        (["--dynamic"], "best.v2.onnx"),
        (["--layout", "raw"], "best.v2.raw.onnx"),
        (["--precision", "fp16"], "best.v2.fp16.onnx"),
        (["--layout", "end-to-end", "--precision", "fp16"], "best.v2.end-to-end.fp16.onnx"),
    ],
)
def test_the_file_is_named_after_the_weights(cli, cfg, here, options, name):
    result = cli("convert", cfg, cfg.with_suffix(".weights").rename(cfg.with_name("best.v2.weights")), *options)
    assert (result.exit_code, result.stdout, written(here)) == (0, "", [name])


def test_it_ends_by_saying_how_to_feed_the_file(cli, cfg):
    wrote, takes, gives = cli("convert", cfg, "--resize", "letterbox").stderr.splitlines()[-3:]
    assert wrote.startswith("Wrote base.onnx")
    assert "images, float32 [1, 3, 32, 64]: RGB from 0 to 1, scaled to fit and centred on grey 0.5" in takes
    assert "output0, float32 [1, 6, 64]: centre x, centre y, width, height in input pixels" in gives


def test_only_its_own_files_are_replaced_without_overwrite(cli, cfg, here):
    assert [cli("convert", cfg).exit_code for _ in range(2)] == [0, 0]
    (here / "base.onnx").write_bytes(b"another tool's")
    for options in ([], ["-o", "base.onnx"]):
        assert "--overwrite" in cli("convert", cfg, *options).stderr
    assert (here / "base.onnx").read_bytes() == b"another tool's"
    assert cli("convert", cfg, "--overwrite").exit_code == 0


@pytest.mark.parametrize("name", ["m.tflite", "m.engine", "other.weights"])
def test_it_never_writes_under_another_format_s_name(cli, cfg, here, name):
    (here / "other.weights").write_bytes(b"trained")
    assert "must end in .onnx" in cli("convert", cfg, "-o", name, "--overwrite").stderr
    assert {path.name: path.read_bytes() for path in here.glob("*.*")} == {"other.weights": b"trained"}


def test_the_home_folder_is_expanded(cfg, here, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(cfg.parent))
    assert darkparse.convert("~/base.cfg", output="~") == cfg.with_suffix(".onnx")


def test_an_input_is_never_replaced(cli, cfg, here):
    for path in (cfg, cfg.with_suffix(".weights"), cfg.with_suffix(".names"), cfg.with_suffix(".data")):
        cfg.with_suffix(".names").write_text("cat\ndog\n")
        cfg.with_suffix(".data").write_text("names=base.names\n")
        before = path.read_bytes()
        assert cli("convert", cfg, "--data", cfg.with_suffix(".data"), "-o", path, "--overwrite").stderr.count(
            "also an input"
        )
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--conf", "0.5"], "--conf would do nothing"),
        (["--layout", "end-to-end", "--iou", "nan"], "from 0 to 1"),
        (["--calibrate", "images"], "--calibrate would do nothing"),
        (["--pixel-range", "auto"], "--pixel-range would do nothing"),
        (["--for", "frigate", "--layout", "raw"], "Leave out --layout raw"),
        (["--for", "deepstream", "--dynamic"], "Leave out --dynamic"),
        (["--for", "frigate", "--size", "8"], "longer axis"),
    ],
)
def test_options_that_cannot_work_write_nothing(cli, cfg, here, options, message):
    result = cli("convert", cfg, *options)
    assert result.exit_code and message in result.stderr.splitlines()[-1]
    assert written(here) == []


def test_the_same_input_gives_the_same_bytes_without_opencv_or_onnxruntime(tmp_path):
    code = """if True:
        import sys, darkparse
        darkparse.convert(sys.argv[1], layout="end-to-end", resize="letterbox")
        assert not {"cv2", "onnxruntime"} & set(sys.modules)"""
    for seed in "12":
        (tmp_path / seed).mkdir()
        cfg, _ = write_case(tmp_path / seed, "region-passthrough")
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", code, cfg], check=True, cwd=cfg.parent, env=environment)
    first, second = (path.read_bytes() for path in tmp_path.glob("*/*.onnx"))
    assert first == second


@pytest.mark.parametrize("name", ["yolo-lite-voc", "yolo-lite-voc-bn", "yolo-lite-coco", "dronet-car"])
def test_the_converted_file_has_parity_with_darknet(shared, tmp_path, name):
    path = darkparse.convert(MODELS / name / f"{name}.cfg", output=tmp_path)
    twins, total = parity(name, lambda rule: rows_of(darkparse.load(path, resize=rule, tune=False)))
    assert twins == total > 0


@pytest.mark.parametrize("layout", ["decoded", "end-to-end"])
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_lower_precisions_keep_the_interface(cli, here, precision, layout):
    cfg, _ = write_case(here, "region-passthrough")
    Image.fromarray(noise_image(64, 32)).save(here / "typical.png")
    options = ["--precision", precision, "--calibrate", "typical.png", "--layout", layout, "--dynamic"]
    assert cli("convert", cfg, *options, "-o", "small.onnx").exit_code == 0
    session = onnxruntime.InferenceSession("small.onnx", providers=["CPUExecutionProvider"])
    images = noise_image() if layout == "end-to-end" else np.zeros((2, 3, 32, 32), np.float32)
    assert session.run(None, {"images": images})[0].dtype == np.float32
    small, exact = (darkparse.load(model, tune=False) for model in ("small.onnx", cfg))
    assert precision in str(small)
    assert small.detect("typical.png").confidence[0] == pytest.approx(
        exact.detect("typical.png").confidence[0], abs=0.02
    )


def test_frigate_gets_its_configuration_and_numbered_labels(cli, cfg, here):
    result = cli("convert", cfg, "--for", "frigate", "-o", f"{AWKWARD}.onnx")
    assert yaml.safe_load(result.stdout)["model"] == {
        "model_type": "yolo-generic",
        "width": 64,
        "height": 32,
        "input_tensor": "nchw",
        "input_dtype": "float",
        "input_pixel_format": "rgb",
        "path": f"/config/model_cache/{AWKWARD}.onnx",
        "labelmap_path": f"/config/model_cache/{AWKWARD}.labels.txt",
    }
    assert (here / f"{AWKWARD}.labels.txt").read_text() == "0 0\n1 1\n"


def test_for_frigate_a_grey_model_takes_colour(tmp_path):
    cfg, _ = write_case(tmp_path, "region-grey-one-class")
    paths = [darkparse.convert(cfg, None, tmp_path / f"{name}.onnx", consumer=name) for name in ("frigate", None)]
    colour = Image.fromarray(noise_image(*darkparse.load(cfg).size))
    tensors = [np.asarray(colour).transpose(2, 0, 1), np.asarray(colour.convert("F"))[None]]
    outputs = [
        onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(
            None, {"images": tensor[None] / np.float32(255)}
        )
        for path, tensor in zip(paths, tensors, strict=True)
    ]
    np.testing.assert_allclose(*outputs, rtol=1e-4, atol=1e-5)
    assert list(darkparse.load(paths[0]).detect(colour)) == list(darkparse.load(cfg).detect(colour))


def test_deepstream_gets_its_configuration_and_labels(cli, here):
    cfg = write_model(here, BASE_CFG.replace("channels=3", "channels=3\nletter_box=1"))
    cfg.with_suffix(".names").write_text("cat;kitten\ntraffic light\n")
    settings = configparser.ConfigParser()
    settings.read_string(cli("convert", cfg, "--for", "deepstream", "--conf", "0.4").stdout)
    main = settings["property"]
    assert (main["num-detected-classes"], main["maintain-aspect-ratio"], main["cluster-mode"]) == ("2", "1", "2")
    assert settings["class-attrs-all"]["pre-cluster-threshold"] == "0.4"
    assert (here / main["labelfile-path"]).read_text() == "cat,kitten\ntraffic light\n"
    session = onnxruntime.InferenceSession(main["onnx-file"], providers=["CPUExecutionProvider"])
    assert [output.shape for output in session.get_outputs()] == [[1, 64, 6]]


@pytest.mark.parametrize(("precision", "mode"), [("fp32", "0"), ("int8", "1"), ("fp16", "2")])
def test_deepstream_keeps_an_engine_of_the_file_s_precision(cli, here, precision, mode):
    Image.fromarray(np.uint16(noise_image(64, 32)[..., 0]) * 16).save(here / "deep.png")
    calibration = ["--calibrate", "deep.png", "--pixel-range", "0,4095"] * (precision == "int8")
    words = "convert", write_case(here, "region-passthrough")[0], "--for", "deepstream", "-o", "m[1].onnx"
    settings = configparser.ConfigParser()
    settings.read_string(cli(*words, "--precision", precision, *calibration).stdout)
    main = settings["property"]
    assert (main["network-mode"], main["model-engine-file"]) == (mode, f"m[1].onnx_b1_gpu0_{precision}.engine")
    (here / main["model-engine-file"]).touch()
    assert "built from the earlier model" in cli(*words).stderr


def test_labels_are_renewed_unless_someone_edited_them(cli, cfg, here):
    labels = here / "base.labels.txt"
    cli("convert", cfg, "--for", "frigate")
    cfg.with_suffix(".names").write_text("cat\ndog\n")
    cli("convert", cfg, "--for", "frigate")
    assert labels.read_text() == "0 cat\n1 dog\n"
    labels.write_text("0 tiger\n1 wolf\n")
    assert "base.labels.txt exists" in cli("convert", cfg, "--for", "frigate").stderr
    assert labels.read_text() == "0 tiger\n1 wolf\n"
