"""How much memory training needs, and how much there is."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

from darkparse.darknet.layers.merging import Shortcut
from darkparse.darknet.network import Network
from darkparse.training.engines import ENGINES
from darkparse.training.recipe import training_sizes

_PROCESS = 600e6  # the libraries, the batches being made and some decoded images
_PARAMETER_COPIES = 7  # values, momentum, gradients, and the model that is validated
_MAP_COPIES = 1.4  # of a learning layer's output: the map that its activation reads, and a share of the temporaries
_ON_OPERATORS = 2.5  # times as much, since every operator's result is kept


def memory_needed(network: Network, images: int, frozen: int = 0, engine: str = ENGINES[0]) -> float:
    """An estimate of the peak in bytes on a CPU, for passes of this many images at the largest training size."""
    layers = network.resized(training_sizes(network)[-1]).layers
    kept = (placed for placed in layers[frozen:] if placed.stored or isinstance(placed.layer, Shortcut))
    values = _MAP_COPIES * sum(placed.shape.size for placed in kept) * (1 if engine == ENGINES[0] else _ON_OPERATORS)
    values = max(values, 2 * max(placed.shape.size for placed in layers))
    return _PROCESS + 4 * (images * values + _PARAMETER_COPIES * network.parameter_count)


def memory_installed() -> float:
    """Bytes in this machine, or in its container if that has a limit."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
        return float(status[1]) if ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status) else float("inf")
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # no such file, or a limit of "max"
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
