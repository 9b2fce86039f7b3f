"""`cv2.dnn.Net` for a Darknet model. Names and arguments are spelled as in OpenCV."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.network import Network
from darkparse.darknet.weights import BATCH_NORM_EPSILON, Weights
from darkparse.detection.geometry import choose_resize
from darkparse.dnn.errors import DnnError, as_dnn_error
from darkparse.dnn.layers import Layer, is_flat, opencv_layers, unconnected
from darkparse.dnn.rows import Array, Rows
from darkparse.errors import DeviceError, warn
from darkparse.graph.body import INPUT_NAME, Body, between, build_graph
from darkparse.graph.builder import Port
from darkparse.runtime.devices import available_threads, choose_device
from darkparse.runtime.runner import Runner
from darkparse.sources.opencv import cv2

_OPENCV_EPSILON = 1e-6
_PLANS_KEPT = 4  # each holds its own copy of the weights


class _Plan(NamedTuple):
    """What serves one input size and one set of outputs."""

    runner: Runner
    tensors: tuple[str, ...]
    rows: dict[int, Rows]


class Net:
    """Make one with `readNet` or `readNetFromDarknet`. As in OpenCV, one thread uses it at a time."""

    def __init__(self, network: Network, weights: Weights) -> None:
        self._graph = build_graph(network, _with_opencv_epsilon(weights), list(range(len(network.layers))))
        self._outputs = tuple(placed.name for placed in network.outputs)
        body_graph = between(self._graph, network, INPUT_NAME, list(self._outputs))
        self._body = Body(network, body_graph, (), choose_resize(network))
        self._layers = opencv_layers(network, INPUT_NAME)
        self._ids = {layer.name: number for number, layer in enumerate(self._layers)}
        self._unconnected = unconnected(network, self._layers)
        self._device, self._threads = "auto", available_threads()
        self._plans: Any = lru_cache(_PLANS_KEPT)(self._plan)
        self._blob: Array | None = None
        self._ticks = 0
        self.suppresses = True
        """Whether heads apply their own NMS. A DetectionModel turns that off."""

    def setInput(self, blob: Any, name: str = "", scalefactor: float = 1.0, mean: Any = 0) -> None:
        """Take [batch, channels, height, width], at any batch and size."""
        blob, channels = np.asarray(blob.get() if isinstance(blob, cv2.UMat) else blob), self._body.network.input[0]
        if name not in ("", "data"):
            raise DnnError(f"There is no input '{name}'. Leave the name out.")
        if blob.ndim != 4 or blob.shape[1] != channels or not blob.size or blob.dtype.kind not in "fiu":
            raise DnnError(
                f"setInput takes numbers as [batch, {channels}, height, width], not {blob.dtype} {list(blob.shape)}. "
                "Make them with blobFromImage."
            )
        self._blob = blob.astype(np.float32, order="C")
        if scalefactor != 1 or np.any(mean):
            means = np.array([*np.ravel(mean), *[0] * channels][:channels], np.float32)  # one number is channel 0's
            self._blob = (self._blob - means[:, None, None]) * np.float32(scalefactor)

    def forward(
        self, outputName: str | Sequence[str] | None = None, outputBlobs: Any = None, *, outBlobNames: Any = None
    ) -> Any:
        """One array for one name, or for the last layer; a tuple of them for a list of names."""
        wanted = outputName if outBlobNames is None else outBlobNames
        if wanted is None or isinstance(wanted, str):
            return self._run([self.getLayer(wanted or len(self._layers) - 1)])[0]
        return self._run([self.getLayer(name) for name in wanted] or self._layers[-1:])

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[Array], ...]:
        return tuple((output,) for output in self.forward(outBlobNames))

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers[1:])

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        """Positions in `getLayerNames()`, counted from 1."""
        return np.array(self._unconnected, np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[number].name for number in self._unconnected)

    def getLayerId(self, layer: str) -> int:
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str) -> Layer:
        number = self.getLayerId(layerId) if isinstance(layerId, str) else layerId
        if not 0 <= number < len(self._layers):
            outputs = ", ".join(self.getUnconnectedOutLayersNames())
            raise DnnError(f"{self._body.network.source} has no layer '{layerId}'. Its outputs are {outputs}.")
        return self._layers[number]

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({layer.type or "__NetInputLayer__" for layer in self._layers}))

    def getLayersCount(self, layerType: str) -> int:
        return sum(layer.type == layerType for layer in self._layers)

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """Ticks of the last `forward`, in all and by layer. Layers run fused, so the last is charged with all."""
        timings = np.zeros(len(self._layers) - 1)
        timings[-1] = self._ticks
        return self._ticks, timings

    def empty(self) -> bool:
        return False

    def setPreferableBackend(self, backendId: int) -> None:
        """The target alone chooses the device."""

    def setPreferableTarget(self, targetId: int) -> None:
        """CUDA's targets choose CUDA, in fp32. Any other chooses the CPU."""
        cuda = targetId in (cv2.dnn.DNN_TARGET_CUDA, cv2.dnn.DNN_TARGET_CUDA_FP16)
        try:
            self._device = choose_device("cuda" if cuda else "cpu")
        except DeviceError as error:
            warn(f"Running on the CPU, as {error}")
            self._device = "cpu"

    def enableFusion(self, fusion: bool) -> None:
        """darkparse makes this choice itself."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """darkparse makes this choice itself."""

    def _run(self, layers: list[Layer]) -> tuple[Array, ...]:
        if self._blob is None:
            raise DnnError("There is no input yet. Call setInput before forward.")
        started, tensors = cv2.getTickCount(), {layer.tensor for layer in layers}
        wanted = self._outputs if tensors.issubset(self._outputs) else tuple(sorted(tensors))
        threads = min(self._threads, max(cv2.getNumThreads(), 1))
        with as_dnn_error():
            plan = self._plans(self._blob.shape[:1:-1], wanted, self._device, threads)
            outputs = dict(zip(plan.tensors, plan.runner.run(self._blob), strict=True))
        results = tuple(self._shaped(layer, outputs[layer.tensor], plan) for layer in layers)
        self._ticks = cv2.getTickCount() - started
        return results

    def _shaped(self, layer: Layer, output: Array, plan: _Plan) -> Array:
        if layer.type == "Region":
            return plan.rows[layer.section].of(output, self.suppresses)
        if layer.type == "Permute":
            return np.ascontiguousarray(output.transpose(0, 2, 3, 1))
        return output.reshape(len(output), -1) if is_flat(self._body.network, layer.section) else output

    def _plan(self, size: tuple[int, int], tensors: tuple[str, ...], device: str, threads: int) -> _Plan:
        body, usual = self._body.resized(size), tensors == self._outputs
        graph = body.graph if usual else self._graph.cut(body.graph.inputs, [Port(name) for name in tensors])
        rows = {placed.index: Rows(body.network, head, placed) for head, placed in body.network.heads}
        return _Plan(Runner(graph, choose_device(device), threads, usual), tensors, rows)


def _with_opencv_epsilon(weights: Weights) -> Weights:
    """OpenCV's batch norm has a smaller epsilon than Darknet's. Shifting the variances gives OpenCV's numbers."""
    shift = np.float32(_OPENCV_EPSILON - BATCH_NORM_EPSILON)
    return Weights(
        [
            arrays | {"variance": np.maximum(arrays["variance"], 0) + shift} if "variance" in arrays else arrays
            for arrays in weights.layers
        ]
    )
