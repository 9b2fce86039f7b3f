"""The examples, each in the program that it is written for, must give darkparse's own boxes."""

import os
import runpy
import sys
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest

import darkparse
from darkparse.doctor import cases
from darkparse.doctor.cases import missing_box
from tests.examples.running import EACH_KIND, EXAMPLES, REAL, REORG, assert_same, output_of, slow
from tests.nets import CASES, write_case
from tools import peers
from tools.parity import IMAGES


@EACH_KIND
@pytest.mark.parametrize("script", ["with_onnxruntime.py", "with_opencv.py"])
def test_python(prepare, name, script):
    model, image, expected = prepare(name)
    assert_same(output_of(sys.executable, "-B", EXAMPLES / "python" / script, model, image), expected)


def test_python_end_to_end(prepare):
    model, image, expected = prepare(REORG, layout="end-to-end")
    assert_same(output_of(sys.executable, EXAMPLES / "python/end_to_end.py", model, image), expected)


@pytest.mark.parametrize("name", [REORG, "region-logistic-classes", "yolo-two-heads", "yolo-new-coords"])
def test_the_raw_decoder_gives_darknet_s_boxes(tmp_path, name):
    cfg, case = write_case(tmp_path, name)
    session = onnxruntime.InferenceSession(darkparse.convert(cfg, output=tmp_path, layout="raw"))
    heads = [head[0] for head in session.run(None, {"images": cases.network_input(case)})]
    decode = runpy.run_path(EXAMPLES / "python/raw.py")["decode"]
    (output,) = decode(heads, session.get_modelmeta().custom_metadata_map)
    classes, at = np.nonzero(output[4:] > 0)
    boxes = output[:4, at].T / np.tile(case["input"][:0:-1], 2)
    assert missing_box(case, np.column_stack([boxes, output[4 + classes, at], classes])) is None


@pytest.mark.parametrize("name", ["yolo-gaussian", "region-tree", "v1-detection"])
def test_the_raw_decoder_refuses_other_heads(name):
    with pytest.raises(ValueError, match="default layout"):
        list(runpy.run_path(EXAMPLES / "python/raw.py")["heads"]((CASES / f"{name}.cfg").read_text()))


@slow
@EACH_KIND
@pytest.mark.parametrize("script", ["with_onnxruntime.py", "with_openvino.py"])
def test_python_where_darkparse_is_not_installed(prepare, name, script):
    model, image, expected = prepare(name)
    quietly = f"import sys, runpy; sys.modules['openvino_telemetry'] = None; runpy.run_path('{script}')"
    assert_same(output_of(peers.python(), "-Bc", quietly, model, image, cwd=EXAMPLES / "python"), expected)


@slow
@pytest.mark.parametrize(("name", "layout"), [*((name, "decoded") for name in (REORG, *REAL)), (REORG, "end-to-end")])
def test_node(installed, prepare, name, layout):
    model, image, expected = prepare(name, layout=layout)
    assert_same(output_of("node", installed / "detect.js", model, image), expected)


ULTRALYTICS = """
import json, sys, ultralytics
ultralytics.settings.update(sync=False)
(result,) = ultralytics.YOLO(sys.argv[1])(sys.argv[2], device="cpu", verbose=False)
for *box, score, number in result.boxes.data.tolist():
    print(json.dumps({"name": result.names[int(number)], "box": box}))
"""


@slow
@pytest.mark.skipif("DARKPARSE_ULTRALYTICS" not in os.environ, reason="$DARKPARSE_ULTRALYTICS names no interpreter")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["yolo-lite-voc", "yolo-fastest-1.1"])
def test_ultralytics_finds_the_dog(prepare, tmp_path, name, dynamic):
    """Opt-in, since ultralytics and torch take gigabytes."""
    model, _, _ = prepare(name, dynamic=dynamic)
    offline = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}
    python = os.environ["DARKPARSE_ULTRALYTICS"]
    found = output_of(python, "-c", ULTRALYTICS, model, IMAGES / "dog.jpg", env=offline, cwd=tmp_path)
    centres = [np.reshape(one["box"], (2, 2)).mean(0) for one in found if one["name"] == "dog"]
    assert any(130 < x < 320 and 220 < y < 540 for x, y in centres), found


SUPERVISION = """
import json, sys, darkparse, supervision as sv
model = darkparse.load(sys.argv[1], tune=False)
for conf in (0.25, 1):
    found = model.detect(sys.argv[2], conf)
    detections = sv.Detections(found.xyxy, confidence=found.confidence, class_id=found.class_id, data=found.data)
    sv.LabelAnnotator().annotate(found.draw(sys.argv[2]), detections)
    print(json.dumps({"names": list(detections["class_name"])}))
"""


@slow
def test_detections_go_into_supervision_in_one_line(prepare):
    if not find_spec("supervision"):
        pytest.skip("needs the track extra")
    model, image, expected = prepare(REORG)
    some, none = output_of(sys.executable, "-c", SUPERVISION, model, image)
    assert (some["names"], none["names"]) == ([f"{number:.0f}" for number in expected[:, 5]], [])
