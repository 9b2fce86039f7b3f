"""The onnxruntime-training engine: it differentiates the graph itself, in a worker process."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from darkparse.darknet.weights import Arrays
from darkparse.detection.nms import Floats
from darkparse.errors import DeviceError, ModelError
from darkparse.graph.serialize import to_proto
from darkparse.training.engines import worker
from darkparse.training.engines.install import installed_folder
from darkparse.training.engines.workarounds import with_workarounds
from darkparse.training.graph import TrainingGraph


class AgentEngine:
    device = "cpu"

    def __init__(self, device: str, threads: int) -> None:
        if device.lower() not in ("auto", "cpu"):
            raise DeviceError(f"onnxruntime-training runs on the cpu only. For {device}, use --engine onnxruntime.")
        command = [sys.executable, "-P", worker.__file__, str(installed_folder()), str(threads)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def load(self, training: TrainingGraph) -> None:
        self._training = training
        model = to_proto(with_workarounds(training.graph, list(training.parameters))).SerializeToString()
        self._ask("load", {"model": np.frombuffer(model, np.uint8)}, parameters=list(training.parameters))

    def forward(self, feeds: Arrays) -> Arrays:
        return self._ask("forward", feeds)

    def backward(self, deltas: Sequence[Floats]) -> Arrays:
        pairs = zip(self._training.heads, deltas, strict=True)
        return self._ask("backward", {head: delta.astype(np.float32, copy=False) for head, delta in pairs})

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()

    def _ask(self, request: str, arrays: dict[str, Any], **facts: Any) -> Arrays:
        assert self._process.stdin
        try:
            worker.send(self._process.stdin, {"do": request, **facts}, arrays)
            answer, results = worker.receive(self._process.stdout)
        except (EOFError, OSError):
            answer, results = {"error": f"its process ended with status {self._process.wait()}"}, {}
        if "error" in answer:
            raise ModelError(f"onnxruntime-training failed ({answer['error']}). Try --engine onnxruntime.")
        return results
