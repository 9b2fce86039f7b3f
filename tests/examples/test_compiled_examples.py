"""Compiled models give `detect`'s boxes where there is no darkparse: from C++, from Python, and on other platforms."""

import os
import platform
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

import darkparse
from tests.examples.running import EXAMPLES, REORG, assert_same, output_of
from tools import peers
from tools.conformance import ROOT
from tools.parity import rows_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ziglang"), reason="needs the compile extra")]

SCRIPT = EXAMPLES / "python/compiled.py"
EMULATE = ROOT / ".ci/emulate"
EMULATORS = Path(os.environ.get("DARKPARSE_EMULATORS", ROOT / ".ci/emulators"))
BOTH_HEADS = pytest.mark.parametrize("name", [REORG, "dronet-v3", "yolo-two-heads"])
TOOLS = (
    sys.platform == "linux" and platform.machine() == "x86_64" and shutil.which("g++") and shutil.which("micromamba")
)
needs_tools = pytest.mark.skipif(not TOOLS, reason="needs x86-64 Linux, g++ and micromamba")


def emulator(system):
    """The words that run Python there. Installing one is left to `.ci/run`, since it takes root."""
    if not (EMULATORS / system / "ready").exists():
        pytest.skip(f"needs `.ci/emulate {system} -V` to have run")
    return EMULATE, system


@pytest.fixture
def compiled(prepare):
    def compiled(name, target=None, suffix=".so"):
        model, image, expected = prepare(name, layout="end-to-end", compile=True, target=target)
        Image.open(image).convert("RGB").save(image := image.with_suffix(".ppm"))
        return (model, model.with_suffix(suffix), image), expected

    return compiled


@pytest.fixture(scope="module")
def cpp(tmp_path_factory):
    return peers.cpp_program(EXAMPLES / "cpp/detect.cpp", tmp_path_factory.mktemp("cpp"))


def failure_of(*words):
    result = subprocess.run(words, capture_output=True, text=True, timeout=200)
    assert result.returncode == 1, result.stderr
    return result.stderr


@needs_tools
@BOTH_HEADS
def test_cpp_and_python_on_the_oldest_and_the_newest_runtime(cpp, compiled, name):
    files, expected = compiled(name)
    assert_same(output_of(cpp, *files), expected)
    for release in ("1.23.2", None):
        assert_same(output_of(peers.runtime_python(release), "-I", SCRIPT, *files), expected)


@pytest.mark.parametrize("name", [REORG, "yolo-two-heads"])
@pytest.mark.parametrize(
    ("system", "target", "suffix"), [("arm", "linux-arm64", ".so"), ("windows", "windows-x86_64", ".dll")]
)
def test_emulated(compiled, name, system, target, suffix):
    python = emulator(system)
    files, expected = compiled(name, target, suffix)
    assert_same(output_of(*python, SCRIPT, *files), expected)


def test_emulated_arm_with_dot_products_runs_int8(tmp_path):
    emulator("arm")
    home, image = EMULATORS / "arm", ROOT / "weights/codes.jpg"
    options = {"output": tmp_path, "layout": "end-to-end", "precision": "int8", "calibrate": image}
    model = darkparse.convert("codes", compile=True, target="linux-arm64-dotprod", **options)
    qemu = home / "debs/usr/bin/qemu-aarch64-static", "-cpu", "cortex-a76", "-L", home / "debs/usr/aarch64-linux-gnu"
    python = "-E", f"LD_LIBRARY_PATH={home}/python/lib", home / "python/bin/python3.11"
    printed = output_of(*qemu, *python, SCRIPT, model, model.with_suffix(".so"), image)
    assert_same(printed, rows_of(darkparse.load("codes"))(image), pixels=5, score=0.05)  # against fp32


def test_emulated_arm_without_dot_products_is_an_error(compiled):
    printed = failure_of(*emulator("arm"), SCRIPT, *compiled(REORG, "linux-arm64-dotprod")[0])
    assert "lacks the dot product instructions" in printed and "--target linux-arm64-neon" in printed


@needs_tools
def test_emulated_x86_without_a_level_is_an_error_and_runs_the_level_that_it_names(cpp, compiled):
    emulator("arm")  # which unpacks all of qemu
    qemu = EMULATORS / "arm/debs/usr/bin/qemu-x86_64-static"
    files, _ = compiled(REORG, "linux-x86_64-avx512vnni")
    for cpu, missing, level in [
        ("Nehalem", "AVX2", "sse2"),
        ("Haswell,-xsave", "AVX2", "sse2"),
        ("Haswell", "AVX-512", "avx2"),
    ]:
        advice = f"lacks {missing}. Run darkparse convert --compile again with --target linux-x86_64-{level}."
        assert advice in failure_of(qemu, "-cpu", cpu, cpp, *files)
    files, expected = compiled(REORG, "linux-x86_64-sse2")
    assert_same(output_of(qemu, "-cpu", "Nehalem", cpp, *files), expected)
