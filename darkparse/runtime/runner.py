"""Running a network's graph as fast as its device allows."""

import math
import os
from collections.abc import Callable
from functools import partial
from string import ascii_lowercase
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import ModelError, warn
from darkparse.graph.builder import Graph
from darkparse.runtime.forking import delaying_forks
from darkparse.runtime.fusing import fused, is_worth_optimising
from darkparse.runtime.gpu.runner import GpuRunner
from darkparse.runtime.session import Session
from darkparse.runtime.workers import spread

Array = NDArray[np.float32]

_QUICK_START_IMAGES = 4  # what `tune=False` prepares for


def choose_precision(wish: str | None, stored: str, device: str, tune: bool) -> str:
    """What a model whose file is in the precision `stored` will run in. $DARKPARSE_PRECISION is fp32's default."""
    wish = wish or (stored == "fp32" and os.environ.get("DARKPARSE_PRECISION")) or stored
    if wish == stored:
        return wish
    if stored != "fp32":
        raise ModelError(f"This file is in {stored}, and runs only in that. For {wish}, load the cfg or an fp32 file.")
    if wish != "int16":
        raise ModelError(f"The precision must be fp32 or int16, not '{wish}'. For fp16 and int8, use `convert`.")
    if not has_int16(device, tune):
        where = device if device != "cpu" else "this CPU" if tune else "the plain graph"
        warn(f"Running in fp32, because int16 is no faster on {where}. It needs the kernels on an x86 CPU with AVX2.")
        return "fp32"
    return wish


def has_int16(device: str, tune: bool) -> bool:
    from darkparse.compiler.target import this_cpu

    return bool(device == "cpu" and tune and (target := this_cpu(1)) and target.int16_gain)


class Runner:
    """A graph with one input, at a fixed height and width and any batch size. It may be shared between threads.

    `tune` gives a CPU fused kernels, unless there will be too few `images`, of `flops` each, to earn back
    their making.
    `consume` allows the graph to be emptied, which lowers the peak when nothing else holds its weights.
    """

    @delaying_forks()
    def __init__(
        self,
        graph: Graph,
        device: str,
        threads: int,
        tune: bool,
        *,
        precision: str = "fp32",
        images: int | None = None,
        flops: float = math.inf,
        consume: bool = False,
    ) -> None:
        self._threads = threads
        self._started: set[tuple[int, int]] = set()
        self._gpu = None if device == "cpu" else GpuRunner(graph, device, threads, tune)
        self.fused = fused(graph, threads, images, flops, consume, precision) if tune and not self._gpu else None
        self.batch_size = self._gpu.batch_size if self._gpu else self.fused.batch_size if self.fused else 1
        self._run_on_cpu: Callable[[Array, int], list[Array]]
        if self.fused:
            self._run_on_cpu = self.fused.run
        elif not self._gpu:
            self._run_on_cpu = _PlainSessions(graph, images if tune else _QUICK_START_IMAGES).run

    def run(self, batch: Array, threads: int | None = None) -> list[Array]:
        """The outputs for [B, C, H, W]. Callers that each have a core pass `threads=1`, which takes no more memory."""
        if self._gpu:
            return _finite(self._gpu.run(batch))
        cores = threads or self._threads
        results = spread(lambda part, threads: self._run(batch[part], threads), len(batch), cores, self.batch_size)
        return results[0] if len(results) == 1 else [np.concatenate(same) for same in zip(*results, strict=True)]

    def _run(self, batch: Array, threads: int) -> list[Array]:
        if (key := (os.getpid(), threads)) in self._started:
            return _finite(self._run_on_cpu(batch, threads))
        with delaying_forks():  # a first run opens a session
            outputs = self._run_on_cpu(batch, threads)
        self._started.add(key)
        return _finite(outputs)


def _finite(outputs: list[Array]) -> list[Array]:
    """NaN passes no threshold, so it would look like an image with nothing in it."""
    sums = (np.einsum(f"{ascii_lowercase[: one.ndim]}->", one) for one in outputs)  # half the time of `np.isfinite`
    if not all(map(math.isfinite, sums)):
        raise ModelError(
            "The network's output holds NaN or infinity. Check that the weights belong to this cfg, and are not from "
            "a training run that diverged. If the model is fp16, its values may be too large for that: use fp32."
        )
    return outputs


class _PlainSessions:
    """One for each number of threads that is asked for."""

    def __init__(self, graph: Graph, images: int | None) -> None:
        self._input = graph.inputs[0].name
        self._open = partial(Session, graph, "cpu", optimise=is_worth_optimising(graph, images))
        self._sessions: dict[tuple[int, int], Session] = {}
        self._lock = Lock()

    def run(self, batch: Array, threads: int) -> list[Array]:
        if (key := (os.getpid(), threads)) not in self._sessions:  # a forked child needs threads of its own
            with self._lock:
                if key not in self._sessions:
                    self._sessions[key] = self._open(threads)
        return self._sessions[key].run({self._input: batch})
