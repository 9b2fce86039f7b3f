"""Machine code: kept between runs, and put into memory that can run it.

The code is run as it is found, so the folder is used only if nobody but this user can write to it. Each file starts
with a checksum of its name and content, and is replaced in one step. A cache that does not work only costs time.
"""

import ctypes
import hashlib
import mmap
import os
import stat
import sys
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from darkparse import compiler
from darkparse.errors import OutputError
from darkparse.files.paths import cache_folder
from darkparse.files.writing import atomic_path
from darkparse.runtime.cache import trim

LIMIT_BYTES = 256 << 20

_OPERATOR_FILES = "operator.py", "c_api.py"
_MAP_JIT = 0x800  # of macOS


def key_of(contents: Iterable[object]) -> str:
    """Changes with the contents' text, with any line of the code that writes kernels, and with the compiler."""
    import llvmlite

    return hashlib.sha256(repr([llvmlite.__version__, _source_digest(), *contents]).encode()).hexdigest()


def cached_code(key: str, make: Callable[[], bytes]) -> bytes:
    if code := read(key):
        return code
    code, path = make(), _path(key)
    with suppress(OSError, OutputError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(path.parent.stat()):
            with atomic_path(path) as temporary:
                temporary.write_bytes(_checksum(key, code) + code)
            path.chmod(0o600)
            trim(path.parent.glob("*.code"), LIMIT_BYTES)
    return code


def read(key: str) -> bytes | None:
    path = _path(key)
    with suppress(OSError):
        if _is_private(path.parent.stat()) and path.is_file():
            with path.open("rb") as file:
                checksum, code = file.read(32), file.read()
                if _is_private(os.fstat(file.fileno())) and checksum == _checksum(key, code):
                    with suppress(OSError):
                        os.utime(path)
                    return code
    return None


def _path(key: str) -> Path:
    return cache_folder() / "kernels" / f"{key}.code"


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """On Windows, Python makes a folder of mode 700 private by its access list, which `stat` does not show."""
    return sys.platform == "win32" or (
        status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )


@cache
def _source_digest() -> str:
    """A frozen application may have no sources. It then goes by its own file."""
    paths = [*sorted(Path(compiler.__file__).parent.rglob("*.py")), *map(Path(__file__).with_name, _OPERATOR_FILES)]
    if not all(map(Path.exists, paths)):
        return repr((sys.executable, Path(sys.executable).stat().st_mtime_ns))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


class Executable:
    """Code at an `address`, where it stays while this object lives. No thread can both write and run it."""

    def __init__(self, code: bytes) -> None:
        size = ctypes.c_size_t(len(code))
        if sys.platform == "win32":
            system, commit, release, read_write, execute_read = ctypes.WinDLL("kernel32"), 0x3000, 0x8000, 4, 0x20
            system.VirtualAlloc.restype = ctypes.c_void_p
            if not (start := ctypes.c_void_p(system.VirtualAlloc(None, size, commit, read_write))):
                raise ctypes.WinError()
            weakref.finalize(self, system.VirtualFree, start, ctypes.c_size_t(0), release).atexit = False
            ctypes.memmove(start, code, len(code))
            if not system.VirtualProtect(start, size, execute_read, ctypes.byref(ctypes.c_ulong())):
                raise ctypes.WinError()
            system.FlushInstructionCache(ctypes.c_void_p(-1), start, size)
        elif sys.platform == "darwin":
            # The hardened runtime kills a process that runs other memory. Without its entitlement, this fails instead.
            system, anything = ctypes.CDLL(None), mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
            self._memory = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE | _MAP_JIT, anything)
            start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(self._memory)))
            protect, flush = system.pthread_jit_write_protect_np, system.sys_icache_invalidate
            protect(False)
            try:
                self._memory.write(code)
            finally:
                protect(True)
            flush(start, size)
        else:
            system, self._memory = ctypes.CDLL(None, use_errno=True), mmap.mmap(-1, len(code), mmap.MAP_PRIVATE)
            self._memory.write(code)
            start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(self._memory)))
            if system.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
                raise OSError(f"memory cannot be made executable: {os.strerror(ctypes.get_errno())}")
        self.address: int = start.value or 0
