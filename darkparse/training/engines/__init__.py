"""Two ways to differentiate the training graph, behind one interface."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from darkparse.errors import DeviceError

if TYPE_CHECKING:
    from darkparse.darknet.weights import Arrays
    from darkparse.detection.nms import Floats
    from darkparse.training.graph import TrainingGraph

ENGINES = ("onnxruntime", "onnxruntime-training")


class Engine(Protocol):
    device: str

    def load(self, training: TrainingGraph) -> None:
        """Run this graph from now on, and let go of the one before. A graph is loaded only once."""

    def forward(self, feeds: Arrays) -> Arrays:
        """The graph's outputs: heads and batch statistics."""

    def backward(self, deltas: Sequence[Floats]) -> Arrays:
        """Each parameter's gradient, given those of the heads of the last forward pass.

        The next pass may overwrite the arrays that this and `forward` return.
        """

    def close(self) -> None: ...


def open_engine(name: str, device: str, threads: int) -> Engine:
    if name == "onnxruntime":
        from darkparse.training.engines.standard import StandardEngine

        return StandardEngine(device, threads)
    if name == "onnxruntime-training":
        from darkparse.training.engines.agent import AgentEngine

        return AgentEngine(device, threads)
    raise DeviceError(f"There is no engine '{name}'. Choose {' or '.join(ENGINES)}.")
