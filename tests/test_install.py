"""darkparse as users install it: in a clean environment, used from another folder."""

import os
import re
import shutil
import subprocess

import pytest

from darkparse.sources.images import write_image
from tests.nets import noise_image, write_model
from tools.conformance import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]

# What docs/install.md tells the owner of an environment with its own onnxruntime and OpenCV to add.
OTHER_DEPENDENCIES = re.search(r"pip install (av .*)", (ROOT / "docs/install.md").read_text())[1].split()


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    return result.stdout


def interpreter(version):
    """pyenv's shims exist for every version, but answer only for the chosen one."""
    command = [f"python{version}", "-c", "import sys; print(sys.executable)"]
    if not shutil.which(command[0]):
        pytest.skip(f"needs Python {version}")
    environment = os.environ | {"PYENV_VERSION": version}
    return subprocess.check_output(command, env=environment, text=True).strip()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--out-dir", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize(
    ("way", "version"), [("wheel", "3.13"), ("git", "3.11"), ("no-deps", "3.11"), ("light", "3.12")]
)
def test_the_commands_work(tmp_path, wheel, way, version):
    run("uv", "venv", "--python", interpreter(version), cwd=tmp_path)
    install = ("uv", "pip", "install", "--python", tmp_path / ".venv")
    if way == "no-deps":
        run(*install, "onnxruntime", "opencv-python-headless<5", *OTHER_DEPENDENCIES, cwd=tmp_path)
        run(*install, "--no-deps", wheel, cwd=tmp_path)
    else:
        run(*install, {"wheel": wheel, "git": f"git+{ROOT.as_uri()}", "light": ROOT / "light"}[way], cwd=tmp_path)
    if way == "light":
        assert not list(tmp_path.glob(".venv/lib/*/site-packages/onnxruntime/capi/*cuda*"))
        assert "libGL" not in run("ldd", *tmp_path.glob(".venv/lib/*/site-packages/cv2/cv2*.so"), cwd=tmp_path)
    darkparse = tmp_path / ".venv/bin/darkparse"
    write_model(tmp_path)
    write_image(tmp_path / "image.jpg", noise_image())
    run(darkparse, "convert", "base.cfg", "base.weights", cwd=tmp_path)
    assert len(run(darkparse, "detect", "image.jpg", cwd=tmp_path).splitlines()) > 5
    assert (tmp_path / "image.detections.jpg").exists()
    assert re.search(r"(?m)^0_convolutional.* stem$", run(darkparse, "bench", "--layers", cwd=tmp_path))
    assert "29.46 GFLOP" in run(darkparse, "inspect", "yolov2.cfg", cwd=tmp_path)
    found = run(darkparse, "detect", ROOT / "weights/codes.jpg", "-m", "codes", cwd=tmp_path).split()
    assert {"qr", "barcode"} <= set(found)
    assert "cpu          ok" in run(darkparse, "doctor", "--device", "cpu", cwd=tmp_path)
