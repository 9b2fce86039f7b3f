"""The drop-in on its own. Names and shapes are those seen in OpenCV 4.14; values are Darknet's records."""

import multiprocessing
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import darkparse
from darkparse import dnn
from darkparse.detection import nms
from darkparse.doctor import cases as fixtures
from darkparse.doctor.cases import missing_box
from darkparse.errors import DarkparseError, DarkparseWarning
from tests.nets import BASE_CFG, BASE_FLOATS, noise_image, weights_bytes, write_case, write_model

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
    net.setInput(dnn.blobFromImage(noise_image(), 1 / 255, (64, 32)) if blob is None else blob, **options)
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
    assert all(output.flags.c_contiguous for output in (activated, permuted, rows))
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
    net, pixels = dnn.readNet(*files), noise_image(64, 32).transpose(2, 0, 1)[None]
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
        (lambda net: net.setInput(noise_image()), "blobFromImage"),
        (lambda net: net.setInput(None), "blobFromImage"),
        (lambda net: run(net, np.zeros((1, 3, 4, 4))), "nearest size that does is 8x8"),
        (lambda net: dnn.DetectionModel(net).detect(noise_image()), "size is not set"),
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
    class_ids, scores, boxes = model.detect(noise_image(), confThreshold=0.25, nmsThreshold=0.4)
    assert [array.dtype for array in (class_ids, scores, boxes)] == [np.int32, np.float32, np.int32]
    assert boxes.shape == (len(scores), 4) and class_ids.tolist() == sorted(class_ids)
    assert (boxes[:, :2] >= 0).all() and (boxes[:, :2] + boxes[:, 2:] <= [96, 48]).all()
    assert model.detect(noise_image(), 0.99, 0.4) == ((), (), ())


def test_a_scripts_own_subclass_works(files):
    class Detector(dnn.DetectionModel):
        def __init__(self, side, *, stem):
            super().__init__(f"{stem}.weights", f"{stem}.cfg")
            self.setInputParams(1 / 255, (side, side))

    assert len(Detector(32, stem=files[0].removesuffix(".cfg")).detect(noise_image(), 0.2)[0])


def test_other_formats_and_names_go_to_opencv(files, tmp_path):
    path = str(darkparse.convert(*files, tmp_path))
    assert isinstance(dnn.readNet(path), cv2.dnn.Net)
    assert type(dnn.Model(path)) is type(dnn.Model(dnn.readNet(path))) is cv2.dnn.Model
    assert dnn.blobFromImage is cv2.dnn.blobFromImage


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


@pytest.mark.parametrize("missing", ["yolov2.cfg", "yolov2-tiny", "codes"])
def test_a_missing_cfg_is_not_taken_for_the_bundled_one_of_that_name(files, here, missing):
    for given in ([missing], [missing, files[1]]):
        with pytest.raises(cv2.error, match=f"{missing}: No such file"):
            dnn.readNetFromDarknet(*given)


def test_a_net_is_one_of_opencvs(files):
    assert isinstance(dnn.readNet(*files), cv2.dnn.Net)


def test_results_can_be_indexed_as_before_and_since_opencv_4_5_4(files):
    net = dnn.readNet(*files)
    names, ids = net.getLayerNames(), net.getUnconnectedOutLayers()
    assert [names[i[0] - 1] for i in ids] == [names[i - 1] for i in ids] == ["detection_out"]
    boxes = [[0, 0, 9, 9], [1, 0, 9, 9], [20, 20, 9, 9]]
    kept = dnn.NMSBoxes(boxes, [0.6, 0.7, 0.9], 0.5, 0.4)
    assert [i[0] for i in kept] == list(kept.flatten()) == kept[:, 0].tolist() == [kept[0][0], kept[1, 0]] == [2, 1]
    assert np.array(boxes)[list(kept)].tolist() == [boxes[i] for i in kept]
    assert (kept.shape, repr(kept), type(kept.max())) == ((2,), "array([2, 1], dtype=int32)", np.int32)
    assert b"darkparse" not in pickle.dumps([kept, kept[0]])
    assert dnn.NMSBoxes(boxes, [0.1] * 3, 0.5, 0.4) == ()
    class_ids, scores, _ = dnn.DetectionModel(net).setInputSize(64, 32).detect(noise_image(), 0.25, 0.4)
    assert (class_ids[0][0], f"{scores[0][0]:.3f}") == (class_ids.tolist()[0], f"{scores.tolist()[0]:.3f}")


def test_reading_a_net_again_prepares_nothing_and_shares_no_settings(files, monkeypatch):
    first = dnn.readNet(*files)
    expected = run(first)
    dnn.DetectionModel(first)
    monkeypatch.setattr("darkparse.dnn.engine.Runner", None)
    second = dnn.readNet(*files)
    with pytest.raises(cv2.error, match="no input yet"):
        second.forward()
    np.testing.assert_array_equal(run(second), expected)


def test_a_later_size_is_tuned_only_once_it_keeps_coming(files, monkeypatch):
    tuned, runner = [], dnn.engine.Runner
    monkeypatch.setattr(dnn.engine, "Runner", lambda *given, **_: tuned.append(given[3]) or runner(*given[:3], False))
    net = dnn.readNet(*files)
    for width in (8, 16, 24, 8, *[32] * 20):
        run(net, np.zeros((1, 3, 8, width)))
    assert tuned == [True, False, False, False, True]


def test_changed_weights_are_read_even_with_the_same_size_and_date(files):
    run(dnn.readNet(*files))
    before = Path(files[1]).stat()
    Path(files[1]).write_bytes(weights_bytes(np.zeros(BASE_FLOATS)))
    os.utime(files[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_allclose(run(dnn.readNet(*files))[:, 4], 0.5)


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_workers_have_the_patch_before_they_import_the_script(files, here, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"there is no {method} here")
    (here / "script.py").write_text(
        "import multiprocessing, sys, cv2\n"
        "net = cv2.dnn.readNetFromDarknet(*sys.argv[1:])\n"
        "def work(): print(*net.getUnconnectedOutLayersNames())\n"
        f"if __name__ == '__main__': multiprocessing.get_context('{method}').Process(target=work).start()\n"
    )
    command = [sys.executable, "-m", "darkparse.dnn", "script.py", *files]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("detection_out\n", "")
