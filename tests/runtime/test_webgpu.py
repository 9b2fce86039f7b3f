"""The real WebGPU provider, on the software GPU that comes with Debian's chromium."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.nets import CASES
from tools.conformance import ROOT

SOFTWARE_GPU = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


@pytest.mark.slow
@pytest.mark.skipif(not SOFTWARE_GPU.exists() or not shutil.which("uv"), reason="needs Debian's chromium, and uv")
def test_it_gives_darknet_s_answers(tmp_path):
    install = ["uv", "pip", "install", "--quiet", "--python", sys.executable, "--target", tmp_path, "--no-deps"]
    subprocess.run([*install, "onnxruntime-ep-webgpu"], check=True)
    settings = {"VK_ICD_FILENAMES": str(SOFTWARE_GPU), "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    cases = [CASES / f"{name}.json" for name in ("reorg-stride-3", "shortcut-strided")]  # both need pad_channels
    words = [sys.executable, "-m", "tools.conformance", "--device", "webgpu", *cases]
    subprocess.run(words, check=True, cwd=ROOT, env=os.environ | settings | {"PYTHONPATH": str(tmp_path)})
