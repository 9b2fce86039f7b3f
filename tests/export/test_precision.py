import json

import numpy as np
import onnx
import onnxruntime
import pytest

import darkparse
from darkparse.datasets.reader import read_dataset
from darkparse.datasets.scoring import score
from darkparse.doctor import cases as fixtures
from darkparse.errors import ModelError, SourceError
from darkparse.sources.images import write_image
from tests.nets import BASE_FLOATS, noise_image, write_case, write_model


@pytest.fixture
def images(here):
    for seed in range(4):
        write_image(here / f"images/{seed}.png", noise_image(seed=seed))
    return here / "images"


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.005), ("int8", 0.1)])
@pytest.mark.parametrize("name", ["region-passthrough", "yolo-two-heads", "shortcut-channels", "attention", "pooling"])
def test_stays_close_to_darknet(here, images, name, precision, tolerance):
    cfg, case = write_case(here, name)
    for seed, path in enumerate(sorted(images.iterdir())):  # unresized noise, like the case's input
        write_image(path, noise_image(*case["input"][:0:-1], seed))
    path = darkparse.convert(cfg, precision=precision, calibrate=[images], resize="stretch")
    assert path.name == f"{name}.{precision}.onnx"
    onnx.checker.check_model(path, full_check=True)
    assert (
        onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).get_outputs()[0].type == "tensor(float)"
    )
    expected = [layer for layer in case["layers"] if "values" in layer][-1]
    ours = fixtures.sample(darkparse.load(path).forward(fixtures.network_input(case))[-1], len(expected["values"]))
    assert np.sqrt(np.mean((ours - expected["values"]) ** 2)) < tolerance * expected["rms"]


def test_int8_is_symmetric_with_7_bit_kernels_and_a_float_head(cli, here, images):
    result = cli("convert", write_case(here, "region-passthrough")[0], "--precision", "int8", "--calibrate", images)
    assert "5 of 6 convolutions in int8. On 4 calibration images" in result.stderr
    model = onnx.load("region-passthrough.int8.onnx")
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    kernels = [array for array in arrays if array.ndim == 4]
    assert {int(np.abs(kernel).max()) for kernel in kernels if kernel.dtype == np.int8} == {63}
    assert [kernel.shape for kernel in kernels if kernel.dtype == np.float32] == [(50, 16, 1, 1)]
    assert not any(array.any() for array in arrays if array.dtype == np.int8 and array.ndim < 2)
    assert (
        darkparse.load("region-passthrough.int8.onnx", size=32).forward(np.zeros((2, 3, 32, 32), "f"))[0].size == 6400
    )


def test_a_data_file_calibrates_with_its_training_images(cli, here, images):
    cfg, (first, *others) = write_case(here, "region-passthrough")[0], sorted(images.iterdir())
    (here / "train.txt").write_text("".join(f"/gone/darknet/data/images/{path.name}\n" for path in others))
    (here / "valid.txt").write_text(str(first))
    (here / "obj.data").write_text("classes = 5\nvalid = data/valid.txt\ntrain = data/train.txt\n")
    assert "On 3 calibration images" in cli("convert", cfg, "--precision", "int8", "--calibrate", "obj.data").stderr
    (here / "obj.data").write_text("train = gone.txt\n")
    with pytest.raises(SourceError, match=r"obj\.data names gone\.txt, which is not there"):
        darkparse.convert(cfg, precision="int8", calibrate="obj.data")


def test_what_cannot_work_is_refused(here):
    with pytest.raises(ModelError, match="--calibrate"):
        darkparse.convert(write_model(here), precision="int8")
    with pytest.raises(ModelError, match="more than fp16 can hold"):
        darkparse.convert(write_model(here, values=np.full(BASE_FLOATS, 5000)), precision="fp16")
    assert not list(here.glob("*.onnx"))


@pytest.mark.parametrize(("start", "allowed_loss"), [(0, 1.5), (32, 2.5), (96, 2.5)])
def test_int8_keeps_its_map(shared, here, start, allowed_loss):
    chosen = sorted((shared / "data/datasets/coco128-val/images").iterdir())[start : start + 32]
    cfg = shared / "data/models/yolo-lite-voc-bn/yolo-lite-voc-bn.cfg"
    model = darkparse.load(darkparse.convert(cfg, precision="int8", calibrate=chosen))
    assert 100 * darkparse.evaluate(model, shared / "data/datasets/voc100").map50 >= 45.50 - allowed_loss


@pytest.mark.slow
def test_an_int8_model_gives_one_answer_alone_in_a_folder_and_in_eval(shared, cli):
    folder, cfg = shared / "data/datasets/coco128-val", shared / "data/models/yolo-fastest-1.1/yolo-fastest-1.1.cfg"
    path = darkparse.convert(cfg, output="int8.onnx", precision="int8", calibrate=folder / "images")

    def detected(source):
        lines = cli("detect", source, "-m", path, "--format", "jsonl", "--no-save").stdout.splitlines()
        return [json.loads(line)["detections"] for line in lines]

    images, together = sorted((folder / "images").iterdir()), detected(folder / "images")
    assert len(together) == 128 and [detected(image)[0] for image in images[:8]] == together[:8]
    model = darkparse.load(path, device="cpu")
    labels = read_dataset(folder).labels("valid")
    found = [model.detect(image, 0.005, clip=False) for image in labels.images]
    sizes = [model.pixels(image).shape[1::-1] for image in labels.images]
    scored = json.loads(cli("eval", folder, "-m", path, "--format", "json").stdout)
    assert scored["map50"] == pytest.approx(score(labels, found, sizes).map50, abs=1e-6)
