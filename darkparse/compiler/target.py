"""The CPU that code is written for: this one, or another."""

import os
import sys
import sysconfig
from dataclasses import dataclass
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

LINE = 16  # floats in a cache line

_CYCLES_PER_ITEM = 30_000  # long enough that taking an item costs nothing, short enough that threads finish together


@dataclass(frozen=True)
class Target:
    """`triple` and `features` are LLVM's names. Code runs on any number of threads, but suits `threads` best."""

    triple: str
    features: str
    lanes: int
    registers: int
    threads: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def cpu(self) -> str:
        return "x86-64" if self.is_x86 else "generic"

    @property
    def cache_floats(self) -> int:
        """What may count on staying in a core's own cache, which is larger on the CPUs that have AVX-512."""
        return 160 << 10 if self.lanes == 16 else 96 << 10

    @property
    def int8_gain(self) -> float:
        """How many times as fast as floats it multiplies these integers, or 0 where that gains nothing."""
        return 4 if self.has("avx512vnni") or self.has("dotprod") else 2 if self.int16_gain else 0

    @property
    def int16_gain(self) -> float:
        """Without VNNI each product needs an addition too. Arm's are no quicker than floats."""
        return 2 if self.has("avx512vnni") else 1.6 if self.is_x86 and self.lanes > 4 else 0

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def lanes_for(self, channels: int) -> int:
        """Few channels get a narrower vector, so that their tensor is not mostly padding."""
        return min(self.lanes, max(4, 1 << (channels - 1).bit_length()))

    def padded(self, channels: int) -> int:
        """The numbers that a pixel of this many channels is stored in."""
        return round_up(channels, self.lanes_for(channels))

    def items(self, units: int, cycles: float) -> int:
        """Into how many items to cut work that has `units` parts and takes `cycles` in all."""
        if cycles < _CYCLES_PER_ITEM / 4:
            return 1
        return min(units, self.threads * max(1, min(16, int(cycles / _CYCLES_PER_ITEM / self.threads))))


class Level(NamedTuple):
    """A set of instructions. `needs` are NumPy's names for the features that a CPU must have to run them."""

    features: str
    lanes: int
    registers: int
    needs: tuple[str, ...] = ()


_AVX512 = "+prfchw,+avx512f,+avx512vl,+avx512bw,+avx512dq"
_NEON = "+neon,+reserve-x18"  # macOS and Windows keep register 18 for themselves
LEVELS = {
    "x86_64": {
        "sse2": Level("", 4, 16),
        "avx2": Level("+avx2,+fma", 8, 16, ("AVX2", "FMA3")),
        "avx512": Level(_AVX512, 16, 32, ("AVX512_SKX",)),
        "avx512vnni": Level(f"{_AVX512},+avx512vnni,+fast-dpwssd", 16, 32, ("AVX512_SKX", "AVX512VNNI")),
    },
    "arm64": {"neon": Level(_NEON, 4, 32), "dotprod": Level(f"{_NEON},+dotprod", 4, 32, ("ASIMDDP",))},
}
"""For each architecture, from the slowest to the fastest."""


def target_for(architecture: str, level: str, threads: int, *, windows: bool = False) -> Target:
    """The code calls no library, so the system decides only how arguments are passed."""
    x86 = "x86_64-pc-windows-msvc-elf" if windows else "x86_64-unknown-linux-gnu"
    features, lanes, registers, _ = LEVELS[architecture][level]
    return Target(x86 if architecture == "x86_64" else "aarch64-unknown-linux-gnu", features, lanes, registers, threads)


def this_level() -> tuple[str, str] | None:
    """This process's architecture and the best level that it can run, or None if there are no kernels for it."""
    # Under emulation on Windows, `platform.machine()` names the host. On macOS, one Python may be built for two.
    kind = sysconfig.get_platform().rpartition("-")[2] if sys.platform == "win32" else os.uname().machine
    architecture = {"amd64": "x86_64", "aarch64": "arm64"}.get(kind, kind)
    if architecture not in LEVELS or sys.maxsize < 2**32:
        return None
    levels = LEVELS[architecture]
    return architecture, [name for name in levels if all(map(__cpu_features__.get, levels[name].needs))][-1]


def this_cpu(threads: int) -> Target | None:
    level = this_level()
    return level and target_for(*level, threads, windows=sys.platform == "win32")


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
