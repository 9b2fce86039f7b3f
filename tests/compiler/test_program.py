import ctypes
import mmap
import sys
from types import SimpleNamespace

import pytest

from darkparse.compiler import codegen
from darkparse.compiler.codegen import can_start_python
from darkparse.compiler.ir import Module
from darkparse.compiler.target import LEVELS, target_for, this_cpu
from darkparse.runtime.machine_code import Executable


def source_of(function, target):
    module = Module(target)
    entries = [module.define("entry", function)]
    return codegen.Source(str(module), entries, target.triple, target.cpu, target.features)


def sum_of_squares(code):
    count, total = code.int_argument(), code.local(2)
    total.set_word(0, 0)
    with code.loop(0, count) as number:
        total.set_word(0, total.word() + number * number)
    return total.word()


@pytest.mark.parametrize("apart", [True, False])
def test_code_runs_whichever_process_compiled_it(monkeypatch, apart):
    monkeypatch.setattr(codegen, "can_start_python", lambda: apart)
    loaded = Executable(code := codegen.compiled(source_of(sum_of_squares, this_cpu(1))))
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(loaded.address + int.from_bytes(code[:8], "little"))
    assert [function(count) for count in (-1, 0, 1, 100)] == [0, 0, 0, 328350]


def test_code_that_would_call_a_library_is_refused():
    def sine(code):
        place = code.pointer_argument()
        angle = code.assign(f"load float, {place}")
        code.lines.append(f"store float {code.intrinsic('float', 'sin.f32', f'float {angle}')}, {place}")

    with pytest.raises(RuntimeError, match="calls a library"):
        codegen.compiled(source_of(sine, this_cpu(1)))


@pytest.mark.parametrize(("architecture", "register"), [("x86_64", "%rdi"), ("arm64", "x0")])
def test_code_is_written_for_any_cpu(architecture, register):
    for level in LEVELS[architecture]:
        assert register in codegen.assembly(source_of(sum_of_squares, target_for(architecture, level, 1)))


@pytest.mark.parametrize(("process", "architecture"), [("win-amd64", "x86_64"), ("win-arm64", "arm64")])
def test_on_windows_the_code_is_for_the_process_and_not_its_host(monkeypatch, process, architecture):
    monkeypatch.setattr("platform.machine", lambda: "ARM64")
    monkeypatch.setattr("sysconfig.get_platform", lambda: process)
    monkeypatch.setattr(sys, "platform", "win32")
    assert this_cpu(1).is_x86 == (architecture == "x86_64")


def test_a_frozen_application_is_not_started_again(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert not can_start_python()


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for macOS")
def test_on_macos_code_is_written_as_the_hardened_runtime_demands(monkeypatch):
    """Apple's steps: map with MAP_JIT (0x800), allow writing, write, forbid it, and flush the instruction cache."""
    steps, real = [], mmap.mmap
    system = SimpleNamespace(
        pthread_jit_write_protect_np=steps.append, sys_icache_invalidate=lambda *_: steps.append("flush")
    )
    monkeypatch.setattr(mmap, "mmap", lambda file, size, flags, _: steps.append(flags) or real(file, size))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: system)
    monkeypatch.setattr(sys, "platform", "darwin")
    loaded = Executable(b"code")
    assert steps == [mmap.MAP_PRIVATE | 0x800, False, True, "flush"] and ctypes.string_at(loaded.address, 4) == b"code"
