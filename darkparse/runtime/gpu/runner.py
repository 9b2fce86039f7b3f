"""Running a network's graph on any device but the CPU."""

from dataclasses import replace
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import ModelError, logger
from darkparse.graph.builder import Graph
from darkparse.graph.dequantise import dequantised
from darkparse.runtime.gpu.replay import Replay
from darkparse.runtime.session import Session

Array = NDArray[np.float32]

_BATCH = 8  # the most images in one run, which bounds the memory that activations take


class GpuRunner:
    """A graph with one input, at a fixed height and width and any batch size. It may be shared between threads.

    With `tune`, CUDA's launches are recorded and replayed, which takes a few runs to set up.
    """

    def __init__(self, graph: Graph, device: str, threads: int, tune: bool) -> None:
        self._device, self._threads = device, threads
        self.batch_size = _BATCH if device in ("cuda", "webgpu") else 1  # other providers compile for one shape
        # CUDA's provider has no int8 convolution. It would round every tensor, and then work in fp32 all the same.
        self._graph = dequantised(graph) if device == "cuda" else graph
        self._can_replay = tune and device == "cuda"
        self._replays: dict[int, Replay] = {}
        self._plain: Session | None = None
        self._lock = Lock()

    def run(self, batch: Array) -> list[Array]:
        """The outputs for [B, C, H, W]."""
        parts = [self._run(batch[start : start + self.batch_size]) for start in range(0, len(batch), self.batch_size)]
        return parts[0] if len(parts) == 1 else [np.concatenate(same) for same in zip(*parts, strict=True)]

    def _run(self, batch: Array) -> list[Array]:
        with self._lock:
            engine = self._replay(len(batch)) or self._session()
        return engine.run(batch) if isinstance(engine, Replay) else engine.run({self._graph.inputs[0].name: batch})

    def _replay(self, count: int) -> Replay | None:
        """Each size holds its own weights, so the short last batch of a stream is padded. A lone image never is."""
        if not self._can_replay:
            return None
        fitting = (size for size in self._replays if size >= count > 1)
        size = min(fitting, default=1 << (count - 1).bit_length())
        if size not in self._replays:
            try:
                self._replays[size] = Replay(_with_batch(self._graph, size))
            except ModelError as error:
                logger.info("This model runs without a CUDA graph, which is slower. %s", error)
                self._can_replay, self._replays = False, {}
        return self._replays.get(size)

    def _session(self) -> Session:
        if not self._plain:
            graph = _with_batch(self._graph, "batch") if self.batch_size > 1 else self._graph
            self._plain = Session(graph, self._device, self._threads)
        return self._plain


def _with_batch(graph: Graph, batch: int | str) -> Graph:
    inputs, outputs = (
        [replace(port, shape=port.shape and (batch, *port.shape[1:])) for port in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    return replace(graph, inputs=inputs, outputs=outputs)
