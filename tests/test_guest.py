"""The library leaves the process that hosts it as it found it."""

import json
import subprocess
import sys

from tests import spots

SCRIPT = """
import json, locale, logging, os, random, signal, sys, threading, warnings
import cv2, av, numpy, PIL.Image, PIL.ImageFile  # from 19, importing PyAV adds a finder of its own

def state():
    return {
        "environment": {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"},
        "folder": os.getcwd(),
        "import path": [list(sys.path), len(sys.meta_path)],
        "locale": locale.setlocale(locale.LC_ALL),
        "warning filters": repr(warnings.filters),
        "logging": repr([logging.root.level, logging.root.handlers]),
        "signals": repr([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]),
        "hooks": repr([sys.excepthook, threading.excepthook, warnings.showwarning, sys.stdout, sys.stderr]),
        "interpreter": [sys.getrecursionlimit(), sys.getswitchinterval()],
        "random": [hash(random.getstate()[1]), numpy.random.get_state()[1].tobytes().hex()],
        "numpy": repr([numpy.geterr(), numpy.get_printoptions()]),
        "denormals": bool(numpy.float32(1e-38) / numpy.float32(8)),
        "opencv": [cv2.getNumThreads(), getattr(cv2.utils, "logging", cv2).getLogLevel()],
        "pillow": [PIL.Image.MAX_IMAGE_PIXELS, PIL.ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in PIL.Image.OPEN],
    }

before = state()
import darkparse
model = darkparse.load(darkparse.convert("spots.cfg"), threads=2)
model.detect("a.png").save("drawn.jpg", "a.png")
assert len(list(model.stream(["a.png", "b.jpg", "clip.mp4"]))) == 5
print(json.dumps([before, state()]))

import onnx
assert isinstance(onnx.load("spots.onnx"), onnx.onnx_ml_pb2.ModelProto)
assert onnx.ModelProto is darkparse.graph.protos.ModelProto
"""


def test_the_host_is_left_as_it_was(here):
    spots.write_detector(here)
    spots.write_image(here / "a.png", 1)
    spots.write_image(here / "b.jpg", 2)
    spots.write_video(here / "clip.mp4", 3)
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    before, after = json.loads(result.stdout)
    assert after == before
