"""The onnxruntime-training engine: it differentiates the graph itself, in a worker process."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from darkparse.compiler.post_ops import pool_before_activation
from darkparse.darknet.weights import Arrays
from darkparse.detection.nms import Floats
from darkparse.errors import DeviceError, ModelError
from darkparse.graph.builder import Graph, Node, Value
from darkparse.graph.editing import Edit
from darkparse.graph.gradients import TensorShape, live_tensors, no_gradient
from darkparse.graph.serialize import to_proto
from darkparse.runtime.session import static_shapes
from darkparse.training.engines import worker
from darkparse.training.engines.install import installed_folder
from darkparse.training.graph import TrainingGraph

# Each is checked against the other engine. Anything else is refused, as some of its gradients are silently wrong.
_TRUSTED = {
    "Add", "BatchNormalization", "Clip", "Concat", "Conv", "Div", "Exp", "Expand", "Gemm", "GlobalAveragePool",
    "Identity", "LeakyRelu", "Max", "MaxPool", "Mul", "Pad", "ReduceSum", "Relu", "Reshape", "Sigmoid", "Slice",
    "Sub", "Tanh", "Transpose",
}  # fmt: skip


class AgentEngine:
    device = "cpu"

    def __init__(self, device: str, threads: int) -> None:
        if device.lower() not in ("auto", "cpu"):
            raise DeviceError(f"onnxruntime-training runs on the cpu only. For {device}, use --engine onnxruntime.")
        command = [sys.executable, "-P", worker.__file__, str(installed_folder()), str(threads)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def load(self, training: TrainingGraph) -> None:
        self._training = training
        model = to_proto(_with_workarounds(training.graph, list(training.parameters))).SerializeToString()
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


def _with_workarounds(graph: Graph, parameters: list[str]) -> Graph:
    """Operators that onnxruntime-training cannot differentiate, spelled with ones that it can."""
    graph = pool_before_activation(graph, live := live_tensors(graph, parameters))
    edit, shapes = Edit(replace(graph, inputs=list(graph.inputs))), static_shapes(graph)
    for node in edit.pending():
        if node.op == "BatchNormalization":  # it writes into these, and would merge equal constants
            for name in node.inputs[3:]:
                edit.new.input(name, edit.new.constants.pop(name).shape)
        if node.outputs[0] not in live or node.op in _TRUSTED:
            edit.keep(node)
        elif node.op in _REWRITES:
            _REWRITES[node.op](edit.value(node.inputs[0]), shapes[node.inputs[0]], shapes[node.outputs[0]], node)
            edit.name_last(node.outputs[0])
        else:
            raise no_gradient(node, " in onnxruntime-training")
    return edit.finish()


def _repeat(x: Value, shape: TensorShape, result: TensorShape, node: Node) -> Value:
    (images, channels, height, width), times = shape, result[2] // shape[2]
    spread = x.reshape(images * channels, height, 1, width, 1)
    return spread.op("Expand", [images * channels, height, times, width, times]).reshape(*result)


def _depth_to_space(x: Value, shape: TensorShape, result: TensorShape, node: Node) -> Value:
    block = node.attributes["blocksize"]
    return x.reshape(shape[0], block, block, result[1], *shape[2:]).transpose(0, 3, 4, 1, 5, 2).reshape(*result)


def _softplus(x: Value, *_: object) -> Value:
    capped = x.op("Clip", -80.0, 20.0)  # above this it is x itself, and the exponential would overflow
    return (capped.op("Exp") + 1.0).op("Log") + (x - 20.0).op("Relu")


def _exponential_unit(x: Value, shape: TensorShape, result: TensorShape, node: Node) -> Value:
    above, (alpha, gamma) = x.op("Relu"), (float(node.attributes.get(key, 1)) for key in ("alpha", "gamma"))
    return (above + ((x - above).op("Exp") - 1.0) * alpha) * gamma


def _average_pool(x: Value, shape: TensorShape, result: TensorShape, node: Node) -> Value:
    ones = np.ones((shape[1], 1, *node.attributes["kernel_shape"]), np.float32)
    counts = x.graph.op("Conv", np.ones((1, 1, *shape[2:]), np.float32), ones[:1], **node.attributes)
    return x.op("Conv", ones, group=shape[1], **node.attributes) / counts


_REWRITES: dict[str, Callable[[Value, TensorShape, TensorShape, Node], Value]] = {
    "Resize": _repeat,
    "DepthToSpace": _depth_to_space,
    "Softplus": _softplus,
    "Elu": _exponential_unit,
    "Selu": _exponential_unit,
    "AveragePool": _average_pool,
    "HardSigmoid": lambda x, _, __, node: (x * node.attributes["alpha"] + node.attributes["beta"]).op("Clip", 0.0, 1.0),
}
