"""An environment of their own for the programs that darkparse is compared with.

OpenCV 4 and plain onnxruntime share their import names with packages that darkparse installs, so they cannot live
beside it. `python tools/peers.py` sets the environment up and prints its interpreter; $DARKPARSE_PEERS names another.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import platformdirs

_PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"


def python() -> Path:
    """An interpreter that has OpenCV 4, OpenVINO and onnxruntime, installed on first use."""
    if chosen := os.environ.get("DARKPARSE_PEERS"):
        return Path(chosen)
    return _environment(["opencv-python-headless>=4.10,<5", "openvino", "nncf", f"onnxruntime=={_runtime_version()}"])


def mobile_python() -> Path:
    """One that has ncnn with its converter, MNN and LiteRT. They run without PyTorch, which one asks for."""
    return _environment(["--no-deps", "ncnn", "pnnx", "MNN", "ai-edge-litert", "numpy", "typing-extensions"])


def runtime_python(release: str | None) -> Path:
    """One that has only Pillow and this release of onnxruntime, or the newest."""
    return _environment([f"onnxruntime=={release}" if release else "onnxruntime", "pillow"])


def cpp_program(source: Path, folder: Path) -> Path:
    """Build a program in `folder` with g++, on conda-forge's onnxruntime, which micromamba installs on first use."""
    cache = platformdirs.user_cache_path("darkparse-peers", ensure_exists=True)
    prefix, program = cache / "onnxruntime-cpp", folder / source.stem
    if not (prefix / "lib/libonnxruntime.so").exists():
        places = "-r", cache / "mamba", "-p", prefix
        subprocess.run(["micromamba", "create", "-qy", *places, "-c", "conda-forge", "onnxruntime-cpp"], check=True)
    paths = f"-I{prefix}/include/onnxruntime/core/session", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"
    subprocess.run(["g++", "-std=c++17", source, *paths, "-lonnxruntime", "-o", program], check=True)
    return program


def _environment(packages: list[str]) -> Path:
    key = hashlib.sha256(repr([sys.version, packages]).encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("darkparse-peers", ensure_exists=True) / key
    if not (folder / _PYTHON).exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _install(Path(scratch, key), packages)
            if not (folder / _PYTHON).exists():  # another process may have finished first
                shutil.rmtree(folder, ignore_errors=True)
                Path(scratch, key).rename(folder)
    return folder / _PYTHON


def _runtime_version() -> str:
    """The peer gets the same release as darkparse, so that only the graph differs."""
    try:
        return version("onnxruntime-gpu")
    except PackageNotFoundError:
        return version("onnxruntime")


def _install(folder: Path, packages: list[str]) -> None:
    print("Installing the peers:", *packages, file=sys.stderr)
    uv = shutil.which("uv")
    venv.create(folder, with_pip=not uv, symlinks=sys.platform != "win32")
    interpreter = str(folder / _PYTHON)
    installer = [uv, "pip", "install", "--python", interpreter] if uv else [interpreter, "-m", "pip", "install"]
    subprocess.run([*installer, "--quiet", *packages], check=True, stdout=sys.stderr)


if __name__ == "__main__":
    print(python())
