import json
import shutil

import pytest
from PIL import Image

from darkparse.doctor import features, findings, trial


def test_the_cpu_gives_darknet_s_answers(monkeypatch):
    monkeypatch.setattr(trial, "CASES", trial.CASES[:1])
    assert trial.try_device("CPU")[:2] == ("cpu", "ok")


@pytest.mark.parametrize(("part", "words"), [("layers", "is off by"), ("boxes", "is missing")])
def test_an_answer_that_is_not_darknet_s_is_named(tmp_path, monkeypatch, part, words):
    monkeypatch.setattr(trial, "FOLDER", shutil.copytree(trial.FOLDER, tmp_path / "cases"))
    case = json.loads((path := trial.FOLDER / "region-passthrough.json").read_text())
    (case["layers"][-2]["values"] if part == "layers" else case["boxes"][0])[0] += 0.01
    path.write_text(json.dumps(case))
    finding = trial.try_device("cpu")
    assert finding.state == "wrong" and "region-passthrough" in finding.detail and words in finding.detail


@pytest.mark.slow
def test_the_report_has_a_line_for_each_library_and_device(cli, here):
    (here / "numpy.py").write_text("raise SystemExit('a script of the user')")
    result = cli("doctor")
    states = dict(line.split()[:2] for line in result.stdout.splitlines()[1:])
    assert (result.exit_code, states["cpu"], states["onnxruntime"]) == (0, "ok", "ok"), result.stdout
    assert set(findings.DEVICES) < set(states)
    assert {states[name] for name in ("images", "HEIC", "video", "compiler")} == {"ok"}
    assert states["tracking"] in ("ok", "absent") and [path.name for path in here.iterdir()] == ["numpy.py"]


@pytest.mark.parametrize("name", ["images", "HEIC", "video", "tracking"])
def test_each_feature_works(here, name):
    finding = trial.try_feature(name)
    if finding.state == "absent":
        pytest.skip(finding.detail)
    assert finding.state == "ok", finding.detail


def test_video_fails_where_pyav_loads_but_cannot_open_a_file(here, monkeypatch):
    """As with PyAV 19 and darkparse 0.2.0."""

    def refuse(*_, **__):
        raise TypeError("open() got an unexpected keyword argument")

    monkeypatch.setattr("av.open", refuse)
    assert trial.try_feature("video") == ("video", "failed", "TypeError: open() got an unexpected keyword argument")


def test_an_image_that_is_read_as_blank_is_wrong(here, monkeypatch):
    monkeypatch.setattr(features, "_sample", lambda: Image.new("RGB", (64, 64)))
    finding = trial.try_feature("images")
    assert finding.state == "wrong" and "JPEG" in finding.detail and "found nothing" in finding.detail


@pytest.mark.slow
def test_what_the_system_prints_is_not_in_the_verdict(here, monkeypatch):
    (here / "sitecustomize.py").write_text("import os; os.write(2, b'objc[1]: Class A is implemented in both')")
    monkeypatch.setenv("PYTHONPATH", str(here))
    assert findings.device("cpu") == ("cpu", "ok", "Darknet's answers on 6 networks, in fp32.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "code", "line"),
    [
        ("cv2", "raise ImportError('libGL.so.1: cannot open')", "OpenCV       failed  OpenCV cannot be loaded (libGL"),
        ("onnxruntime", "import os; os._exit(132)", "cpu          failed  It crashed with status 132."),
    ],
)
def test_a_broken_library_is_a_line_of_the_report(cli, here, monkeypatch, module, code, line):
    (here / f"{module}.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(here))
    result = cli("doctor", "--device", "cpu")
    assert result.exit_code == 1 and line in result.stdout


@pytest.mark.slow
def test_it_says_when_the_kernels_are_off(here, monkeypatch):
    (here / "llvmlite.py").write_text("raise ImportError('no compiler')")
    monkeypatch.setenv("PYTHONPATH", str(here))
    monkeypatch.setenv("DARKPARSE_CACHE", str(here))
    finding = findings.device("cpu")
    assert finding.state == "ok" and "in fp32. Running the plain graph" in finding.detail
    finding = findings.feature("compiler")
    assert finding.state == "failed" and "no compiler" in finding.detail


@pytest.mark.slow
def test_a_device_that_is_named_must_be_there(cli):
    result = cli("doctor", "--device", "abacus")
    assert result.exit_code == 1 and "absent  There is no device 'abacus'" in result.stdout
