"""Assembling and linking a library for any platform, with Zig. It depends on no C library."""

import os
import shutil
import subprocess
import sys
import zlib
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from darkparse.compiler import codegen
from darkparse.errors import ModelError
from darkparse.export.compiled.glue import CODE, WEIGHTS, Contents, glue_text
from darkparse.export.compiled.platforms import Platform, this_platform
from darkparse.runtime.operator import CALLBACKS

_ZIG_NAMES = {"arm64": "aarch64", "linux": "linux-none", "windows": "windows-gnu", "macos": "macos.11.0"}
_READ_ONLY_DATA = {"linux": ".section .rodata", "windows": '.section .rdata,"dr"', "macos": ".const"}


def require_zig() -> None:
    if not find_spec("ziglang"):
        raise ModelError("--compile needs a linker. Install darkparse with its extra: darkparse[compile].")


def link(contents: Contents, source: codegen.Source, path: Path) -> None:
    """Write the library to `path`. The weights are read-only data, so they are mapped and never copied."""
    platform = contents.platform
    name = f"darkparse-{zlib.crc32(contents.domain.encode()):08x}"  # it stays inside, where a loader may go by it
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        code = _machine_code(source, platform, folder)
        (folder / CODE).write_bytes(code)
        with (folder / WEIGHTS).open("wb") as file:
            file.writelines(contents.weights.chunks)
        (folder / "glue.ll").write_text(glue_text(contents, np.frombuffer(code, np.int64, CALLBACKS).tolist()))
        (folder / "data.s").write_text(_data_text(platform.system))
        options = ["-dynamic", "-fstrip", "-fno-compiler-rt", "-fno-ubsan-rt", f"-femit-bin={name}", "-fno-soname"]
        options += ["-lkernel32"] * (platform.system == "windows")
        _zig(folder, platform, "build-lib", "glue.ll", "data.s", *options)
        shutil.copyfile(folder / name, path)


def _data_text(system: str) -> str:
    """Assembly that holds the code and the weights, from files that are named as their symbols."""
    prefix, sections = "_" * (system == "macos"), {CODE: ".text", WEIGHTS: _READ_ONLY_DATA[system]}
    return "".join(
        f'{section}\n.p2align 12\n.globl {prefix}{symbol}\n{prefix}{symbol}: .incbin "{symbol}"\n'
        for symbol, section in sections.items()
    )


def _machine_code(source: codegen.Source, platform: Platform, folder: Path) -> bytes:
    """As `load` would run it. llvmlite assembles only for its own architecture, and Zig for the other."""
    here = this_platform()
    if here and here.architecture == platform.architecture:
        return codegen.compiled(source)
    import llvmlite.binding as llvm

    (folder / "code.s").write_text(
        ".arch_extension dotprod\n" * (platform.level == "dotprod") + codegen.assembly(source)
    )
    _zig(folder, platform._replace(system="linux"), "cc", "-c", "code.s", "-o", "code.o")
    image = llvm.ObjectFileRef.from_data((folder / "code.o").read_bytes())
    sections = {section.name(): section.data() for section in image.sections() if section.size()}
    if b".rela.text" in sections:
        raise RuntimeError("the generated code calls a library")
    return bytes(sections[b".text"])


def _zig(folder: Path, platform: Platform, command: str, *arguments: str) -> None:
    target = "-".join(_ZIG_NAMES.get(name, name) for name in (platform.architecture, platform.system))
    caches = dict.fromkeys(("ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"), str(folder))
    words = [sys.executable, "-m", "ziglang", command, "-target", target, *arguments]
    result = subprocess.run(
        words, cwd=folder, env=os.environ | caches, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        cause = " ".join(result.stderr.split())[:300] or f"it ended with status {result.returncode}"
        raise ModelError(f"Zig could not build the library in {folder.parent}: {cause}")
