"""What `--target` names: a system, an architecture and a level of CPU."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from darkparse.compiler.target import LEVELS, Target, target_for, this_level
from darkparse.errors import ModelError

SUFFIXES = {"linux": ".so", "windows": ".dll", "macos": ".dylib"}

_NATIVE = "native"


class Platform(NamedTuple):
    system: str
    architecture: str
    level: str

    def __str__(self) -> str:
        return "-".join(self)

    @property
    def suffix(self) -> str:
        return SUFFIXES[self.system]

    def target(self, threads: int) -> Target:
        return target_for(self.architecture, self.level, threads, windows=self.system == "windows")


def this_platform() -> Platform | None:
    """With the best level that this CPU can run."""
    system, level = {"linux": "linux", "win32": "windows", "darwin": "macos"}.get(sys.platform), this_level()
    return Platform(system, *level) if system and level else None


def platform_named(name: str | None) -> Platform:
    """SYSTEM-ARCHITECTURE-LEVEL, whose level may be left out, or `native`. None is this system and architecture."""
    choices = {}
    for system in SUFFIXES:
        for architecture, levels in LEVELS.items():
            common = "avx2" if architecture == "x86_64" else "dotprod" if system == "macos" else "neon"
            choices[f"{system}-{architecture}"] = Platform(system, architecture, common)
            choices |= {str(one): one for one in (Platform(system, architecture, level) for level in levels)}
    if here := this_platform():
        choices |= {_NATIVE: here, "": choices[f"{here.system}-{here.architecture}"]}
    if platform := choices.get((name or "").lower()):
        return platform
    cpus = " and ".join(f"{architecture} ({_either(levels)})" for architecture, levels in LEVELS.items())
    raise ModelError(
        f"There is no target '{name or _NATIVE}'. Give {_NATIVE}, or SYSTEM-ARCHITECTURE[-LEVEL] such as linux-arm64. "
        f"The system is {_either(SUFFIXES)}. The architectures are {cpus}."
    )


def _either(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}"
