"""A graph's two passes in standard operators: two sessions of onnxruntime, on any device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from darkparse.darknet.weights import Arrays
from darkparse.detection.nms import Floats
from darkparse.graph.builder import Graph
from darkparse.graph.gradients import DELTA, GRADIENT, differentiate
from darkparse.runtime import onnxruntime
from darkparse.runtime.session import Session, explained, static_shapes


class OperatorPasses:
    """What the backward pass needs of the forward one stays on the device, the weights included.

    `gradients` are those of the `wanted` inputs that the `heads` depend on.
    """

    def __init__(self, graph: Graph, heads: Sequence[str], wanted: Sequence[str], device: str, threads: int) -> None:
        self._outputs, self._heads, self._device = [port.name for port in graph.outputs], heads, device
        self._graphs = differentiate(graph, static_shapes(graph), heads, wanted)
        self.gradients = [port.name.removesuffix(GRADIENT) for port in self._graphs[1].outputs]
        self._sessions = [
            Session(one, device, threads, spin=False, deterministic=True, lean=True)
            for one in self._graphs
            if one.outputs
        ]
        self._tensors: dict[str, Any] = {}

    def forward(self, feeds: Arrays) -> Arrays:
        self._tensors = {}
        return self._run(0, feeds, self._outputs)

    def backward(self, deltas: Sequence[Floats]) -> Arrays:
        given = {head + DELTA: delta for head, delta in zip(self._heads, deltas, strict=True)}
        results = self._run(1, given, [name + GRADIENT for name in self.gradients])
        self._tensors = {}
        return dict(zip(self.gradients, results.values(), strict=True))

    def _run(self, number: int, given: dict[str, Any], returned: list[str]) -> Arrays:
        graph, session = self._graphs[number], self._sessions[number].native
        with explained("run", self._device):
            for name, array in given.items():
                floats = np.ascontiguousarray(array, np.float32)
                self._tensors[name] = onnxruntime.OrtValue.ortvalue_from_numpy(floats, self._device)
            binding = session.io_binding()
            for port in graph.inputs:
                binding.bind_ortvalue_input(port.name, self._tensors[port.name])
            for port in graph.outputs:
                binding.bind_output(port.name, self._device)
            session.run_with_iobinding(binding)
            self._tensors.update(zip((port.name for port in graph.outputs), binding.get_outputs(), strict=True))
            return {name: self._tensors[name].numpy() for name in returned}
