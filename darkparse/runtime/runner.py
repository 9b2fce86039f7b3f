"""Running a network's graph as fast as its device allows."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Graph
from darkparse.runtime.fusing import fused, is_worth_optimising
from darkparse.runtime.gpu.runner import GpuRunner
from darkparse.runtime.session import Session

Array = NDArray[np.float32]

_QUICK_START_IMAGES = 4  # what `tune=False` prepares for


class Runner:
    """A graph with one input, at a fixed height and width and any batch size. It may be shared between threads.

    `tune` gives a CPU fused kernels, unless there will be too few `pictures`, of `flops` each, to earn back
    their making.
    `consume` allows the graph to be emptied, which lowers the peak when nothing else holds its weights.
    """

    def __init__(
        self,
        graph: Graph,
        device: str,
        threads: int,
        tune: bool,
        *,
        images: int | None = None,
        flops: float = math.inf,
        consume: bool = False,
    ) -> None:
        self._threads = threads
        self._gpu = None if device == "cpu" else GpuRunner(graph, device, threads, tune)
        self.fused = fused(graph, threads, images, flops, consume) if tune and not self._gpu else None
        self.batch_size = self._gpu.batch_size if self._gpu else self.fused.batch_size if self.fused else 1
        self._run_on_cpu: Callable[[Array, int], list[Array]]
        if self.fused:
            self._run_on_cpu = self.fused.run
        elif not self._gpu:
            self._run_on_cpu = _PlainSessions(graph, images if tune else _QUICK_START_IMAGES).run

    def run(self, batch: Array, threads: int | None = None) -> list[Array]:
        """The outputs for [B, C, H, W]. Callers that each have a core pass `threads=1`, which takes no more memory."""
        if self._gpu:
            return self._gpu.run(batch)
        threads = threads or self._threads
        size = max(1, min(self.batch_size, len(batch) // threads))
        parts = [batch[start : start + size] for start in range(0, len(batch), size)]
        # An image a core is quicker than all cores on each image, which have to wait for one another's results.
        shared_out = len(parts) - len(parts) % threads if threads > 1 else 0
        results: list[list[Array]] = []
        if shared_out:
            with ThreadPoolExecutor(threads) as pool:
                results += pool.map(lambda part: self._run_on_cpu(part, 1), parts[:shared_out])
        results += (self._run_on_cpu(part, threads) for part in parts[shared_out:])
        return results[0] if len(results) == 1 else [np.concatenate(same) for same in zip(*results, strict=True)]


class _PlainSessions:
    """One for each number of threads that is asked for."""

    def __init__(self, graph: Graph, images: int | None) -> None:
        self._input = graph.inputs[0].name
        self._open = partial(Session, graph, "cpu", optimise=is_worth_optimising(graph, images))
        self._sessions: dict[tuple[int, int], Session] = {}
        self._lock = Lock()

    def run(self, batch: Array, threads: int) -> list[Array]:
        with self._lock:
            if (key := (os.getpid(), threads)) not in self._sessions:  # a forked child needs threads of its own
                self._sessions[key] = self._open(threads)
        return self._sessions[key].run({self._input: batch})
