"""Running a network's graph as fast as its device allows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Graph
from darkparse.runtime import tuning
from darkparse.runtime.session import BoundSession, Session

Array = NDArray[np.float32]

PICTURES_WORTH_TUNING = 16
"""From about this many, `tune=True` earns back its longer start. Both grow with the size of the weights."""

_GPU_BATCH = 8  # the most pictures in one run, which bounds the memory that activations take


class Runner:
    """A graph with one input, at a fixed height and width and any batch size. It may be shared between threads.

    `tune` adds Winograd convolution on the CPU, whose weights take time to make and about three times the memory.
    `consume` allows the graph to be emptied, which lowers the peak when nothing else holds its weights.
    """

    def __init__(self, graph: Graph, device: str, threads: int, tune: bool, *, consume: bool = False) -> None:
        self._device, self._threads = device, threads
        self._input = graph.inputs[0].name
        self.batch_size = _GPU_BATCH if device in ("cuda", "webgpu") else 1  # other providers compile for one shape
        if device == "cpu":
            graph = tuning.tune(graph, threads, winograd=tune, consume=consume)
        self._graph = _with_free_batch(graph) if self.batch_size > 1 else graph
        self._sessions: dict[int, Session] = {}
        self._lock = Lock()

    def run(self, batch: Array, threads: int | None = None) -> list[Array]:
        """The outputs for [B, C, H, W]. Callers that each have a core pass `threads=1`, which takes no more memory."""
        threads = threads if threads and self._device == "cpu" else self._threads
        size = self.batch_size
        parts = [{self._input: batch[start : start + size]} for start in range(0, len(batch), size)]
        # A picture a core is quicker than all cores on each picture, which have to wait for one another's results.
        shared_out = len(parts) - len(parts) % threads if self._device == "cpu" and threads > 1 else 0
        results: list[list[Array]] = []
        if shared_out:
            with ThreadPoolExecutor(threads) as pool:
                results += pool.map(self._session(1).run, parts[:shared_out])
        results += map(self._session(threads).run, parts[shared_out:])
        return results[0] if len(results) == 1 else [np.concatenate(same) for same in zip(*results, strict=True)]

    def _session(self, threads: int) -> Session:
        with self._lock:
            if threads not in self._sessions:
                kind = BoundSession if self._device in ("cuda", "tensorrt") else Session
                self._sessions[threads] = kind(self._graph, self._device, threads)
            return self._sessions[threads]


def _with_free_batch(graph: Graph) -> Graph:
    inputs, outputs = (
        [replace(port, shape=port.shape and ("batch", *port.shape[1:])) for port in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    return replace(graph, inputs=inputs, outputs=outputs)
