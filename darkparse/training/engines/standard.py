"""The default engine: a forward and a backward graph, on the onnxruntime that is installed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from darkparse.darknet.weights import Arrays
from darkparse.detection.nms import Floats
from darkparse.errors import DeviceError
from darkparse.graph.builder import Graph
from darkparse.runtime.devices import choose_device
from darkparse.runtime.passes.blocked.maps import block_size
from darkparse.runtime.passes.shapes import static_shapes
from darkparse.runtime.session import Session
from darkparse.training.gradients.blocked import rewrite
from darkparse.training.gradients.rules import EXPANSIONS, RULES
from darkparse.training.gradients.tape import differentiate
from darkparse.training.graph import TrainingGraph

Tensors = dict[str, Any]  # onnxruntime's own values, which stay on the device between the two passes


class StandardEngine:
    def __init__(self, device: str, threads: int) -> None:
        self.device, self._threads = choose_device(device), threads
        if self.device not in ("cpu", "cuda"):
            raise DeviceError(f"Training does not run on {self.device}. Use the cpu or cuda.")
        self._passes: list[_Pass] = []
        self._saved: Tensors = {}

    def load(self, training: TrainingGraph) -> None:
        self.close()
        self._training = training
        graph, shapes = training.graph, static_shapes(training.graph)
        if blocked := self.device == "cpu" and block_size() > 0:
            graph, shapes = rewrite.to_blocked(graph, shapes)
        expansions = EXPANSIONS | rewrite.EXPANSIONS
        graphs = differentiate(graph, shapes, training.heads, list(training.parameters), RULES, expansions)
        self._passes = [_Pass(graph, self.device, self._threads, optimise=not blocked) for graph in graphs]

    def forward(self, feeds: Arrays) -> Arrays:
        self._saved = _tensors(feeds)
        self._saved |= self._passes[0].resident(self._saved)
        return {port.name: self._saved[port.name].numpy() for port in self._training.graph.outputs}

    def backward(self, deltas: Sequence[Floats]) -> Arrays:
        feeds = _tensors({f"{head}.delta": delta for head, delta in zip(self._training.heads, deltas, strict=True)})
        gradients = self._passes[1].resident(feeds | self._saved)
        self._saved = {}
        return dict(zip(self._training.parameters, (value.numpy() for value in gradients.values()), strict=True))

    def close(self) -> None:
        self._saved, self._passes = {}, []


class _Pass(Session):
    def __init__(self, graph: Graph, device: str, threads: int, optimise: bool) -> None:
        super().__init__(graph, device, threads, optimise=optimise)
        self._graph, self._memory = graph, "cuda" if device == "cuda" else "cpu"

    def resident(self, tensors: Tensors) -> Tensors:
        binding = self._session.io_binding()
        for port in self._graph.inputs:
            binding.bind_ortvalue_input(port.name, tensors[port.name])
        for port in self._graph.outputs:
            binding.bind_output(port.name, self._memory)
        self._session.run_with_iobinding(binding)
        return dict(zip((port.name for port in self._graph.outputs), binding.get_outputs(), strict=True))


def _tensors(arrays: dict[str, Any]) -> Tensors:
    from onnxruntime import OrtValue  # after darkparse.runtime, which turns its telemetry off

    wrap = OrtValue.ortvalue_from_numpy
    return {name: wrap(np.ascontiguousarray(array, np.float32)) for name, array in arrays.items()}
