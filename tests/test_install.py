"""darkparse as users install it: in a clean environment, without the lock file, and used from another folder."""

import json
import os
import re
import shutil
import subprocess
import time
import tomllib

import cv2
import pytest
from PIL import Image

from tests.servers import serving
from tools.conformance import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]

CLASSIFIERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", " ".join(CLASSIFIERS))
CODES = ROOT / "weights/codes.jpg"
BOTH = ["barcode", "qr"]
# What docs/install.md tells the owner of an environment with its own onnxruntime and OpenCV to add.
OTHER_DEPENDENCIES = re.search(r"pip install (av .*)", (ROOT / "docs/install.md").read_text())[1].split()
NOT_FOR_DETECTING = re.search(r"pip uninstall (av .*)", (ROOT / "docs/install.md").read_text())[1].split()

APP = """
import sys, warnings
import darkparse

warnings.simplefilter("error", darkparse.DarkparseWarning)  # as when the kernels cannot be used
model = darkparse.load("codes", device="cpu")
for frame in model.stream(sys.argv[1:]):
    print(*sorted(frame.detections.names))
"""


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(version, *requirements):
    """Into .venv, in the current folder."""
    found = subprocess.run(["uv", "python", "find", "--system", version], capture_output=True, text=True)
    if found.returncode:
        pytest.skip(f"needs Python {version}")
    run("uv", "venv", "--allow-existing", "--python", found.stdout.strip())
    run("uv", "pip", "install", "--python", ".venv", *requirements)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--out-dir", folder / "usual", ROOT)
    run("uv", "build", "--wheel", "--out-dir", folder / "light", ROOT / "light")
    return {path.parent.name: path for path in folder.glob("*/*.whl")}


@pytest.fixture
def inputs(here):
    """The bundled model's sample as an RGBA TIFF, and as a video of three frames."""
    Image.open(CODES).convert("RGBA").save("rgba.tif")
    image = cv2.imread(CODES)
    video = cv2.VideoWriter("in.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, image.shape[1::-1])
    for _ in range(3):
        video.write(image)
    video.release()


def camera(request):
    request.reply(b"", Content_Length=None, Content_Type="multipart/x-mixed-replace; boundary=frame")
    jpeg = CODES.read_bytes()
    while True:
        request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg))
        request.wfile.write(jpeg + b"\r\n")
        time.sleep(0.05)


def names_in(jsonl):
    return [sorted(box["name"] for box in json.loads(line)["detections"]) for line in jsonl.splitlines()]


def check_detect():
    detect = ".venv/bin/darkparse", "detect", "-m", "codes", "--format", "jsonl"
    assert names_in(run(*detect, CODES, "rgba.tif")) == [BOTH] * 2
    assert names_in(run(*detect, "in.mp4", "-o", "out.mp4")) == [BOTH] * 3
    written = cv2.VideoCapture("out.mp4")
    assert [written.read()[0] for _ in range(4)] == [True, True, True, False]
    with serving(camera) as host:
        words, environment = [*detect, f"http://{host}/video"], os.environ | {"no_proxy": "*"}
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as process:
            lines = process.stdout.readline() + process.stdout.readline()
            process.kill()
    assert names_in(lines) == [BOTH] * 2


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
@pytest.mark.parametrize("kind", ["usual", "light"])
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_detect_reads_an_image_a_tiff_a_video_and_a_camera(here, inputs, wheels, way, kind, version):
    url = f"git+{ROOT.as_uri()}" + ("#subdirectory=light" if kind == "light" else "")
    install(version, wheels[kind] if way == "wheel" else url)
    if kind == "light":
        assert not list(here.glob(".venv/lib/*/site-packages/onnxruntime/capi/*cuda*"))
        assert "libGL" not in run("ldd", *here.glob(".venv/lib/*/site-packages/cv2/cv2*.so"))
    check_detect()


def test_a_server_for_images_does_without_video_plots_and_xml(here, inputs, wheels):
    install(OLDEST, wheels["light"])
    run("uv", "pip", "uninstall", "--python", ".venv", *NOT_FOR_DETECTING)
    detect = ".venv/bin/darkparse", "detect", "-m", "codes", "--format", "jsonl"
    assert names_in(run(*detect, CODES, "rgba.tif")) == [BOTH] * 2
    anchors = ".venv/bin/darkparse", "anchors", "-k", "1"
    for folder, name, label in (("text", "a.txt", "0 0.5 0.5 0.2 0.2"), ("voc", "a.xml", "<annotation/>")):
        (here / folder).mkdir()
        shutil.copy(CODES, f"{folder}/a.jpg")
        (here / folder / name).write_text(label)
    for package, words in [
        ("av", [*detect, "in.mp4"]),
        ("matplotlib", [*detect, CODES, "-o", "drawn.jpg"]),
        ("matplotlib", [*anchors, "text", "--plot", "anchors.png"]),
        ("lxml", [*anchors, "voc"]),
    ]:
        result = subprocess.run(words, capture_output=True, text=True)
        assert result.returncode == 1 and f"`pip install {package}`" in result.stderr
        assert "Traceback" not in result.stderr


def test_beside_your_own_onnxruntime_and_opencv(here, wheels):
    install(OLDEST, "onnxruntime", "opencv-python-headless<5", *OTHER_DEPENDENCIES)
    install(OLDEST, "--no-deps", wheels["usual"])
    report = run(".venv/bin/darkparse", "doctor", "--device", "cpu")
    assert re.findall(r"(?m)^(video|compiler|cpu) +ok", report) == ["video", "compiler", "cpu"]


def test_pyinstaller_needs_no_options(here, inputs, wheels, monkeypatch):
    install(OLDEST, wheels["light"], "pyinstaller")
    if not list(here.joinpath(".venv/bin/python").resolve().parents[1].glob("lib/**/libpython3*.so*")):
        pytest.skip("PyInstaller needs a Python with a shared library")
    (here / "app.py").write_text(APP)
    run(".venv/bin/pyinstaller", "app.py")
    shutil.rmtree(".venv")
    monkeypatch.setenv("DARKPARSE_CACHE", str(here / "cache"))
    assert run("dist/app/app", CODES, "rgba.tif", "in.mp4").splitlines() == ["barcode qr"] * 5
    assert list(here.glob("cache/kernels/*"))
