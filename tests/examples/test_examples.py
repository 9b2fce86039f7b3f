"""The examples, each in the program that it is written for, must give darkparse's own boxes."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from PIL import Image

import darkparse
from tests.nets import picture, write_case
from tools import peers
from tools.conformance import ROOT
from tools.parity import IMAGES, MODELS, rows_of

EXAMPLES = ROOT / "examples"
REAL = {"yolo-lite-voc": "dog.jpg", "yolo-fastest-1.1": "dog.jpg", "dronet-v3": "aerial.jpg"}
REORG = "region-passthrough"
slow = pytest.mark.slow
EACH_KIND = pytest.mark.parametrize("name", [REORG, *(pytest.param(name, marks=slow) for name in REAL)])


@pytest.fixture
def prepare(request, tmp_path):
    """Gives a converted file, a picture, and the rows that darkparse finds in it."""

    def prepare(name, **options):
        path = tmp_path / f"{name}.png"  # since JPEG decoders differ
        if name in REAL:
            request.getfixturevalue("shared")
            cfg = MODELS / name / f"{name}.cfg"
            Image.open(IMAGES / REAL[name]).save(path)
        else:
            cfg, options = write_case(tmp_path, name)[0], options | {"size": (48, 32)}
            Image.fromarray(picture(101, 57)).save(path)
        rule = "letterbox" if name in (REORG, "dronet-v3") else "stretch"
        model = darkparse.convert(cfg, output=tmp_path, resize=rule, **options)
        return model, path, rows_of(darkparse.load(model, tune=False))(path)

    return prepare


def output_of(*words, **options):
    result = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, timeout=200, **options)
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def assert_same(printed, expected, pixels=0.05, score=1e-3):
    rows = np.array([[*one["box"], one["confidence"], one["class_id"]] for one in printed])
    assert len(rows) == len(expected) > 0
    assert (np.abs(rows[:, None] - expected) <= [*[pixels] * 4, score, 0]).all(2).any(0).all()


@EACH_KIND
@pytest.mark.parametrize("script", ["with_onnxruntime.py", "with_opencv.py"])
def test_python(prepare, name, script):
    model, image, expected = prepare(name)
    assert_same(output_of(sys.executable, "-B", EXAMPLES / "python" / script, model, image), expected)


def test_python_end_to_end(prepare):
    model, image, expected = prepare(REORG, layout="end-to-end")
    assert_same(output_of(sys.executable, EXAMPLES / "python/end_to_end.py", model, image), expected)


@slow
@EACH_KIND
@pytest.mark.parametrize("script", ["with_onnxruntime.py", "with_openvino.py"])
def test_python_where_darkparse_is_not_installed(prepare, name, script):
    model, image, expected = prepare(name)
    quietly = f"import sys, runpy; sys.modules['openvino_telemetry'] = None; runpy.run_path('{script}')"
    assert_same(output_of(peers.python(), "-Bc", quietly, model, image, cwd=EXAMPLES / "python"), expected)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A copy of the JavaScript examples, with their packages."""
    if not (npm := shutil.which("npm")):
        pytest.skip("needs Node.js")
    folder = tmp_path_factory.mktemp("examples") / "javascript"
    shutil.copytree(EXAMPLES / "javascript", folder, ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(Path(__file__).with_name("browse.js"), folder)
    words = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", "playwright-core"]
    subprocess.run(words, cwd=folder, check=True)
    return folder


@slow
@pytest.mark.parametrize(("name", "layout"), [*((name, "decoded") for name in (REORG, *REAL)), (REORG, "end-to-end")])
def test_node(installed, prepare, name, layout):
    model, image, expected = prepare(name, layout=layout)
    assert_same(output_of("node", installed / "detect.js", model, image), expected)


@pytest.fixture
def browse(installed, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=installed)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        yield partial(output_of, "node", installed / "browse.js", address, chromium, tmp_path / "screenshot.png")
        server.shutdown()


@slow
@EACH_KIND
def test_the_page(browse, prepare, name):
    model, image, expected = prepare(name)
    (page,) = browse(model, image)
    names = darkparse.load(model).names
    shown = [
        {"class_id": names.index(label), "confidence": float(score), "box": list(map(float, box))}
        for label, score, *box in page["rows"]
    ]
    assert_same(shown, expected, pixels=0.1, score=0.006)  # the table rounds to 0.1 and 0.01


@slow
def test_the_page_explains_wrong_files_and_shows_names_as_text(browse, prepare):
    model, image, _ = prepare(REORG, names=["<b>&amp;"] * 5)
    raw = prepare(REORG, layout="raw")[0]
    swapped, unsuited, named = browse(image, image, raw, image, model, image)
    assert "not written by" in swapped["status"]
    assert "default layout" in unsuited["status"]
    assert {row[0] for row in named["rows"]} == {"<b>&amp;"}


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
def test_detections_go_into_supervision_in_one_line(prepare, tmp_path):
    """supervision and what only it needs are installed in a folder that comes last on the import path."""
    model, image, expected = prepare(REORG)
    uv = shutil.which("uv")
    pip = [uv, "pip", "install", "--python", sys.executable] if uv else [sys.executable, "-m", "pip", "install"]
    subprocess.run([*pip, "--quiet", "--target", tmp_path / "packages", "supervision"], check=True)
    code = f"import sys; sys.path.append({str(tmp_path / 'packages')!r}){SUPERVISION}"
    some, none = output_of(sys.executable, "-c", code, model, image)
    assert (some["names"], none["names"]) == ([f"{number:.0f}" for number in expected[:, 5]], [])
