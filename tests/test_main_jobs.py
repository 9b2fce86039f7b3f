"""The main jobs from start to end, each in a process of its own. CI also runs these on Arm and on Windows."""

import json
import shutil
import subprocess
import sys

import pytest

import darkparse
from darkparse.darknet.weights import read_header
from darkparse.sources.ffmpeg import av
from darkparse.sources.images import read_image, write_image
from tests.nets import BASE_CFG, noise_image
from tools.conformance import ROOT

pytestmark = pytest.mark.slow

COMMAND = sys.executable, "-m", "darkparse"
CODES = ROOT / "weights/codes.jpg"


def run(*words):
    return subprocess.run([*COMMAND, *words], capture_output=True, text=True, stdin=subprocess.DEVNULL)


def names_in(jsonl):
    return [sorted(box["name"] for box in json.loads(line)["detections"]) for line in jsonl.splitlines()]


def test_the_kernels_are_on():
    model = darkparse.load("codes", device="cpu")
    assert sorted(box.name for box in model.detect(CODES)) == ["barcode", "qr"]
    assert model.runner(model.size).fused


def test_convert_then_detect_twice(here):
    shutil.copy(CODES, "étiquette.jpg")
    assert run("convert", "codes").returncode == 0
    for _ in range(2):
        result = run("detect", "étiquette.jpg", "--format", "jsonl", "-o", "boxes.jpg")
        assert names_in(result.stdout) == [["barcode", "qr"]], result.stderr


def test_a_video_is_annotated_and_a_damaged_one_gets_one_line(here):
    with av.open("a.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=480, height=360, bit_rate=4_000_000)
        for frame in [*(av.VideoFrame.from_ndarray(read_image(CODES), "bgr24") for _ in range(3)), None]:
            video.mux(stream.encode(frame))
    result = run("detect", "a.mp4", "-m", "codes", "--format", "jsonl", "-o", "out.mp4")
    assert names_in(result.stdout) == [["barcode", "qr"]] * 3, result.stderr
    with av.open("out.mp4") as video:
        assert [frame.width for frame in video.decode(video=0)] == [480] * 3
    (here / "cut.mp4").write_bytes((here / "a.mp4").read_bytes()[:2000])
    result = run("detect", "cut.mp4", "-m", "codes")
    assert result.returncode == 1 and "cut.mp4" in result.stderr and " @ " not in result.stderr  # FFmpeg's own mark


def test_a_closed_pipe_ends_it_quietly(here):
    words = [*COMMAND, "detect", CODES, "-m", "codes", "--format", "jsonl"]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        said = process.stderr.read().decode()
    assert [line for line in said.splitlines() if not line.startswith("Model:")] == []


def test_two_steps_of_training(here):
    (here / "base.cfg").write_text(BASE_CFG.replace("channels=3", "channels=3\nbatch=2"))
    for number in range(4):
        write_image(here / f"data/{number}.png", noise_image(seed=number))
        (here / f"data/{number}.txt").write_text(f"{number % 2} 0.5 0.5 0.3 0.4\n")
    result = run("train", "base.cfg", "data", "--iterations", "2", "-o", "run")
    assert result.returncode == 0, result.stderr
    assert read_header(here / "run/base_last.weights")[0].seen == 4
    assert darkparse.load("run/base.onnx").size == (64, 32)
