"""The drop-in on its own. Names and shapes are those seen in OpenCV 4.14; values are Darknet's records."""

import re
import subprocess
import sys

import cv2
import numpy as np
import pytest

import darkparse
from darkparse import dnn
from darkparse.detection import nms
from darkparse.errors import DarkparseError, DarkparseWarning
from tests.nets import BASE_CFG, picture, write_case, write_model
from tools import fixtures
from tools.conformance import missing_box

pytestmark = pytest.mark.filterwarnings("ignore::darkparse.DarkparseWarning")


@pytest.fixture
def files(tmp_path):
    cfg = write_model(tmp_path)
    return str(cfg), str(cfg.with_suffix(".weights"))


def read_case(folder, name):
    cfg, case = write_case(folder, name)
    cfg.write_text(re.sub(r"(?m)^thresh.*", "", cfg.read_text()))
    net = dnn.readNetFromDarknet(cfg, cfg.with_suffix(".weights"))
    net.setInput(fixtures.network_input(case))
    return net, case


def run(net, blob=None, **options):
    net.setInput(dnn.blobFromImage(picture(), 1 / 255, (64, 32)) if blob is None else blob, **options)
    return net.forward()


def test_layers_have_opencvs_names_and_numbers(tmp_path):
    net, _ = read_case(tmp_path, "yolo-two-heads")
    assert " ".join(net.getLayerNames()) == (
        "conv_0 bn_0 leaky_1 conv_1 bn_1 leaky_2 conv_2 permute_3 yolo_3 identity_4 upsample_5 concat_6 conv_7 "
        "permute_8 yolo_8"
    )
    assert (net.getUnconnectedOutLayers().tolist(), net.getUnconnectedOutLayers().dtype) == ([9, 15], np.int32)
    assert net.getUnconnectedOutLayersNames() == ("yolo_3", "yolo_8")
    assert net.getLayer(net.getLayerId("yolo_8")).type == "Region"
    assert (net.getLayerId("none"), net.getLayer(0).outputNameToIndex("im_info"), net.empty()) == (-1, -1, False)


@pytest.mark.parametrize("name", ["yolo-two-heads", "yolo-new-coords", "yolo-gaussian", "region-passthrough"])
def test_rows_hold_darknets_boxes(tmp_path, name):
    net, case = read_case(tmp_path, name)
    dnn.DetectionModel(net)  # turns off the NMS of [region]
    rows = np.concatenate(net.forward(net.getUnconnectedOutLayersNames()))
    row, class_id = np.nonzero(rows[:, 5:])
    assert missing_box(case, np.column_stack([rows[row, :4], rows[row, 5 + class_id], class_id])) is None


def test_inner_layers_give_darknets_values(tmp_path):
    net, case = read_case(tmp_path, "region-passthrough")
    before, activated, reorg, permuted, rows = net.forward(
        ["bn_0", "leaky_1", "reorg_7", "permute_11", "detection_out"]
    )
    for output, layer in ((activated, case["layers"][0]), (reorg, case["layers"][7])):
        np.testing.assert_allclose(fixtures.sample(output, len(layer["values"])), layer["values"], atol=1e-3)
    np.testing.assert_allclose(np.maximum(before, 0.1 * before), activated, atol=1e-6)
    assert (permuted.shape, rows.shape) == ((1, 16, 24, 50), (1920, 10))


def test_rows_run_by_row_then_column_then_anchor_at_any_batch_and_size(files):
    net = dnn.readNet(*files)
    batch = np.random.RandomState(0).rand(3, 3, 24, 40).astype(np.float32)
    rows = run(net, batch)
    assert (rows.shape, rows.dtype) == ((3, 30, 7), np.float32)
    assert (rows[2, :, :2] * [5, 3]).astype(int).tolist() == [[x, y] for y, x, _ in np.ndindex(3, 5, 2)]
    np.testing.assert_allclose(run(net, batch[2:]), rows[2], atol=1e-5)


def test_region_applies_its_thresh_and_nms(tmp_path):
    cfg = write_model(tmp_path, BASE_CFG.replace("1,1,2,2", "3,3,4,4") + "thresh=.27\n")
    rows = run(dnn.readNet(cfg))
    assert rows[:, 4].min() > 0
    assert rows[:, 5:][rows[:, 5:] > 0].min() > 0.27
    for scores in rows[:, 5:].T:
        boxes = nms.corners(rows[scores > 0, :4])
        assert np.triu(nms.iou(boxes, boxes), 1).max(initial=0) <= 0.4


def test_every_way_of_reading_gives_the_same_net(files):
    cfg, weights = files
    buffers = [np.fromfile(path, np.uint8) for path in files]
    expected = run(dnn.readNetFromDarknet(cfg, weights))
    for net in (
        dnn.readNet(weights, cfg),
        dnn.readNet(cfg, weights, "Darknet"),
        dnn.readNet(model=weights, config=cfg, framework="darknet"),
        dnn.readNet("darknet", *buffers[::-1]),
        dnn.readNetFromDarknet(*buffers),
        dnn.readNetFromDarknet(*(buffer.tobytes() for buffer in buffers)),
        dnn.readNetFromDarknet(cfgFile=cfg.encode(), darknetModel=weights),
    ):
        np.testing.assert_array_equal(run(net), expected)


def test_set_input_scales_converts_and_copies(files):
    net, pixels = dnn.readNet(*files), picture(64, 32).transpose(2, 0, 1)[None]
    expected = run(net, (pixels - np.array([10, 20, 30])[:, None, None]) / 255)
    np.testing.assert_allclose(run(net, pixels, scalefactor=1 / 255, mean=(10, 20, 30)), expected, atol=1e-5)
    blob = np.ones((1, 3, 32, 64), np.float32)
    expected = run(net, blob)
    blob[:] = 0
    np.testing.assert_array_equal(net.forward(), expected)
    assert net.getPerfProfile()[0] == net.getPerfProfile()[1].sum() > 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: net.forward(), "Call setInput"),
        (lambda net: net.forward("yolo_82"), "Its outputs are detection_out"),
        (lambda net: net.setInput(picture()), "blobFromImage"),
        (lambda net: net.setInput(None), "blobFromImage"),
        (lambda net: run(net, np.zeros((1, 3, 4, 4))), "larger input size"),
        (lambda net: dnn.DetectionModel(net).detect(picture()), "size is not set"),
        (lambda net: dnn.readNet("missing.cfg", "missing.weights"), "No such file"),
    ],
)
def test_mistakes_raise_what_old_scripts_catch(files, mistake, message):
    with pytest.raises(cv2.error, match=message) as raised:
        mistake(dnn.readNet(*files))
    assert isinstance(raised.value, DarkparseError)


def test_a_script_that_asks_for_missing_cuda_is_told_and_still_runs(files):
    if darkparse.load(*files).device == "cuda":
        pytest.skip("CUDA works here")
    net = dnn.readNet(*files)
    net.setPreferableBackend(dnn.DNN_BACKEND_CUDA)
    with pytest.warns(DarkparseWarning, match="Running on the CPU"):
        net.setPreferableTarget(dnn.DNN_TARGET_CUDA)
    assert run(net).shape == (64, 7)


def test_detection_model_gives_opencvs_types(files):
    model = dnn.DetectionModel(*files).setInputSize(64, 32).setInputScale(1 / 255).setInputSwapRB(True)
    class_ids, scores, boxes = model.detect(picture(), confThreshold=0.25, nmsThreshold=0.4)
    assert [array.dtype for array in (class_ids, scores, boxes)] == [np.int32, np.float32, np.int32]
    assert boxes.shape == (len(scores), 4) and class_ids.tolist() == sorted(class_ids)
    assert (boxes[:, :2] >= 0).all() and (boxes[:, :2] + boxes[:, 2:] <= [96, 48]).all()
    assert model.detect(picture(), 0.99, 0.4) == ((), (), ())


def test_a_scripts_own_subclass_works(files):
    class Detector(dnn.DetectionModel):
        def __init__(self, side, *, stem):
            super().__init__(f"{stem}.weights", f"{stem}.cfg")
            self.setInputParams(1 / 255, (side, side))

    assert len(Detector(32, stem=files[0].removesuffix(".cfg")).detect(picture(), 0.2)[0])


def test_other_formats_and_names_go_to_opencv(files, tmp_path):
    path = str(darkparse.convert(*files, tmp_path))
    assert isinstance(dnn.readNet(path), cv2.dnn.Net)
    assert type(dnn.Model(path)) is type(dnn.Model(dnn.readNet(path))) is cv2.dnn.Model
    assert dnn.NMSBoxes is cv2.dnn.NMSBoxes


@pytest.mark.parametrize("target", [["app/script.py"], ["-m", "app.script"]])
def test_a_script_runs_unedited_with_its_arguments_imports_and_status(files, here, target):
    (here / "app").mkdir()
    (here / ("helper.py" if "-m" in target else "app/helper.py")).write_text("from cv2.dnn import readNetFromDarknet")
    (here / "app/script.py").write_text(
        "import sys, cv2, helper\n"
        "net = helper.readNetFromDarknet(*sys.argv[1:])\n"
        "print(__name__, *net.getUnconnectedOutLayersNames(), cv2.dnn_DetectionModel(net).getNmsAcrossClasses())\n"
        "sys.exit(7)"
    )
    result = subprocess.run([sys.executable, "-m", "darkparse.dnn", *target, *files], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (7, "__main__ detection_out False\n", "")
