"""The default engine, which needs no further install: generated kernels on a CPU, and standard operators elsewhere."""

import gc
from collections.abc import Sequence

from darkparse.compiler.target import this_cpu
from darkparse.darknet.weights import Arrays
from darkparse.detection.nms import Floats
from darkparse.errors import DeviceError, warn
from darkparse.runtime.devices import choose_device
from darkparse.training.engines.kernels import KernelPasses
from darkparse.training.engines.operators import OperatorPasses
from darkparse.training.graph import TrainingGraph

FLOPS_WORTH_COMPILING = 5e7  # in the forward pass of a mini-batch


class StandardEngine:
    def __init__(self, device: str, threads: int) -> None:
        self.device, self._threads = choose_device(device), threads
        if self.device not in ("cpu", "cuda"):
            raise DeviceError(f"Training does not run on {self.device}. Use the cpu or cuda.")
        self._target = this_cpu(threads) if self.device == "cpu" else None
        self._passes: KernelPasses | OperatorPasses | None = None

    def load(self, training: TrainingGraph) -> None:
        if self._passes:
            self._passes = None
            gc.collect()  # its steps refer to it, and its memory is needed now
        if self._target and training.network.flops * training.images >= FLOPS_WORTH_COMPILING:
            try:
                self._passes = KernelPasses(training, self._target)
                return
            except (ImportError, OSError, RuntimeError) as cause:
                self._target = None
                warn(f"Training will be slower, as its kernels cannot be used: {str(cause).rstrip('.')}.")
        wanted = list(training.parameters)
        self._passes = OperatorPasses(training.graph, training.heads, wanted, self.device, self._threads)

    def forward(self, feeds: Arrays) -> Arrays:
        assert self._passes
        return self._passes.forward(feeds)

    def backward(self, deltas: Sequence[Floats]) -> Arrays:
        assert self._passes
        return self._passes.backward(deltas)

    def close(self) -> None:
        self._passes = None
