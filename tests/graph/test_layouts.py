"""Each layout, run whole in onnxruntime with none of darkparse's decoding, against Darknet's records."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import darkparse
from darkparse.doctor import cases as fixtures
from darkparse.doctor.cases import missing_box
from darkparse.errors import ModelError
from tests.nets import BASE_CFG, CASES, noise_image, write_case, write_model
from tools.parity import MODELS, parity, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::darkparse.DarkparseWarning")

DETECTORS = sorted(path.stem for path in CASES.glob("*.json") if json.loads(path.read_text()).get("boxes"))
REAL = ["yolo-lite-voc", "yolo-lite-voc-bn", "yolo-lite-coco", "dronet-car", "dronet-v3"]


def bare(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": np.ascontiguousarray(images)})


def exported(cfg, **options):
    path = darkparse.convert(cfg, output=cfg.with_suffix(".onnx"), **options)
    onnx.checker.check_model(path, full_check=True)
    return path


def decoded_rows(output, case):
    """One image's output as a record's rows, one for each box and class near the recorded scores."""
    class_id, box = np.nonzero(output[4:] > min(box[4] for box in case["boxes"]) - 0.02)
    return np.column_stack([output[:4, box].T / (case["input"][:0:-1] * 2), output[4 + class_id, box], class_id])


def run_case(folder, name, layout, dynamic):
    """A dynamic file is made at another size than the record's, and is given a batch of two."""
    cfg, case = write_case(folder, name)
    tensor, (_, height, width) = fixtures.network_input(case), case["input"]
    size = (width + 32, height + 64) if dynamic and name != "v1-detection" else (width, height)
    run = bare(exported(cfg, layout=layout, dynamic=dynamic, size=size))
    return [output[-1] for output in run(np.concatenate([tensor / 2, tensor]) if dynamic else tensor)], case


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", DETECTORS)
class TestDarknetsRecords:
    def test_decoded(self, tmp_path, name, dynamic):
        (output,), case = run_case(tmp_path, name, "decoded", dynamic)
        assert missing_box(case, decoded_rows(output, case)) is None

    def test_best_class(self, tmp_path, name, dynamic):
        (rows,), case = run_case(tmp_path, name, "best-class", dynamic)
        boxes = np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]]) / (case["input"][:0:-1] * 2)
        best_of_each = {}
        for box in case["boxes"]:  # best first
            best_of_each.setdefault(tuple(box[:4]), box)
        case["boxes"] = [best_of_each[tuple(box[:4])] for box in case["boxes"]]
        assert missing_box(case, np.hstack([boxes, rows[:, 4:]])) is None

    def test_raw(self, tmp_path, name, dynamic):
        outputs, case = run_case(tmp_path, name, "raw", dynamic)
        kinds = ("region", "yolo", "gaussian_yolo", "detection")
        before = [case["layers"][at - 1] for at, layer in enumerate(case["layers"]) if layer["type"].lower() in kinds]
        for output, layer in zip(outputs, before, strict=True):
            sampled = fixtures.sample(output, len(layer["values"]))
            np.testing.assert_allclose(sampled, layer["values"], atol=0.005 * layer["rms"])


@pytest.mark.slow
def test_yolov2_passes_the_full_check_and_gives_darknets_boxes(shared, tmp_path):
    case = fixtures.load(shared / "conformance/pjreddie/yolov2.json")
    fixtures.write_weights(case, tmp_path / "yolov2.weights")
    path = darkparse.convert(case["cfg"], tmp_path / "yolov2.weights", tmp_path, size=tuple(case["input"][:0:-1]))
    onnx.checker.check_model(path, full_check=True)
    assert missing_box(case, decoded_rows(bare(path)(fixtures.network_input(case))[0][0], case)) is None


@pytest.mark.parametrize("name", REAL)
def test_end_to_end_has_parity_with_darknet(shared, tmp_path, name):
    def detector(rule):
        run = bare(darkparse.convert(MODELS / name / f"{name}.cfg", None, tmp_path, layout="end-to-end", resize=rule))
        return lambda bgr: run(bgr[:, :, ::-1])[0]

    twins, total = parity(name, detector)
    assert twins == total > 0


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_end_to_end_agrees_with_detect_on_any_image(tmp_path, resize):
    cfg = write_model(tmp_path)
    run = bare(exported(cfg, layout="end-to-end", resize=resize, conf=0.3, iou=0.3))
    model = darkparse.load(cfg, resize=resize, tune=False)

    @given(st.integers(1, 200), st.integers(1, 200))
    def agrees(width, height):
        image = noise_image(width, height)
        found, (rows,) = model.detect(image, 0.3, 0.3), run(image[:, :, ::-1])
        assert len(rows) == len(found) > 0
        assert (np.diff(rows[:, 4]) <= 0).all()
        expected = np.column_stack([found.xyxy, found.confidence, found.class_id])
        # Thin images give equal scores, whose order is not defined.
        np.testing.assert_allclose(np.sort(rows[:, 4]), np.sort(expected[:, 4]), atol=1e-4)
        if np.diff(np.sort(expected[:, 4])).min(initial=1) > 1e-5:
            np.testing.assert_allclose(rows, expected, atol=0.02)

    agrees()


@pytest.mark.parametrize("name", ["region-tree", "v1-detection", "yolo-gaussian", "region-grey-one-class"])
def test_end_to_end_serves_every_kind_of_head(tmp_path, name):
    cfg, _ = write_case(tmp_path, name)
    image = noise_image()[:, :, :1].repeat(3, 2)  # grey, which `detect` would otherwise round to 8 bits
    found = darkparse.load(cfg, tune=False).detect(image)[:5]
    (rows,) = bare(exported(cfg, layout="end-to-end", dynamic=True))(image)
    assert len(found)
    np.testing.assert_allclose(rows[:5], np.column_stack([found.xyxy, found.confidence, found.class_id]), atol=0.02)


def test_end_to_end_gives_no_rows_when_nothing_is_found(tmp_path):
    assert bare(exported(write_model(tmp_path), layout="end-to-end", conf=1))(noise_image())[0].shape == (0, 6)


def test_end_to_end_needs_consent_to_change_the_nms(tmp_path):
    cfg = write_model(tmp_path, BASE_CFG.replace("[region]", "[yolo]").replace("softmax=1", "nms_kind=diounms"))
    with pytest.raises(ModelError, match=r"base\.cfg:15: nms_kind=diounms.*--nms iou"):
        exported(cfg, layout="end-to-end")
    assert not list(tmp_path.glob("*.onnx"))
    assert bare(exported(cfg, layout="end-to-end", nms="iou"))(noise_image())[0].shape[1] == 6


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", ["decoded", "raw", "best-class", "end-to-end"])
def test_detect_runs_every_layout_at_any_size(tmp_path, layout, dynamic):
    cfg, _ = write_case(tmp_path, "region-passthrough")
    path = exported(cfg, layout=layout, dynamic=dynamic)
    for size in (None, (64, 32)):
        ours, expected = (rows_of(darkparse.load(model, size=size, tune=False))(noise_image()) for model in (path, cfg))
        assert len(expected)
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("layout", ["best-class", "end-to-end"])
def test_a_classifier_has_no_box_layouts(tmp_path, layout):
    with pytest.raises(ModelError, match="no detection head"):
        exported(write_case(tmp_path, "classifier")[0], layout=layout)


def test_a_classifier_gives_darknets_scores_in_a_batch(tmp_path):
    cfg, case = write_case(tmp_path, "classifier")
    (scores,) = bare(exported(cfg, dynamic=True))(fixtures.network_input(case).repeat(3, 0))
    last = [layer for layer in case["layers"] if "values" in layer][-1]
    assert scores.shape == (3, np.prod(last["shape"]))
    np.testing.assert_allclose(fixtures.sample(scores[2], len(last["values"])), last["values"], atol=1e-4)


def test_a_network_built_for_one_size_gets_only_a_free_batch(cli, here):
    result = cli("convert", write_case(here, "v1-detection")[0], "--dynamic")
    assert re.search(r"\[batch, 3, \d+, \d+\].*only the batch is free", result.stderr)


def test_a_dynamic_file_names_the_step_of_its_deepest_map(cli, here):
    detour = "[maxpool]\nsize=2\nstride=2\n[upsample]\n[shortcut]\nfrom=-3\n[region]"
    result = cli("convert", write_model(here, BASE_CFG.replace("[region]", detour)), "--dynamic")
    assert "multiples of 16" in result.stderr
    assert bare("base.onnx")(np.zeros((1, 3, 48, 80), np.float32))[0].shape == (1, 6, 120)


def test_nodes_carry_their_layers_number_and_old_runtimes_accept_the_file(tmp_path):
    model = onnx.load(exported(write_case(tmp_path, "region-passthrough")[0]))
    names = [node.name for node in model.graph.node]
    assert {"0_convolutional/Conv", "7_reorg/Transpose", "11_region/Softmax"} < set(names)
    assert len(set(names)) == len(names)
    assert (model.ir_version, [(opset.domain, opset.version) for opset in model.opset_import]) == (7, [("", 13)])
