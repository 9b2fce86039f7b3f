"""The part of a Net that never changes, which all Nets read from the same files can share."""

from collections import deque
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.heads import Head, Region
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.weights import BATCH_NORM_EPSILON, Weights
from darkparse.detection import formulas, nms
from darkparse.detection.decoder import by_anchor
from darkparse.detection.geometry import choose_resize
from darkparse.detection.ops import ARRAYS
from darkparse.dnn.layers import Layer, is_flat, opencv_layers, unconnected
from darkparse.graph.body import INPUT_NAME, Body, between, build_graph
from darkparse.graph.builder import Graph, Port
from darkparse.runtime.devices import available_threads, choose_device
from darkparse.runtime.runner import Runner, choose_precision
from darkparse.sources.opencv import cv2

Array = NDArray[np.float32]

_OPENCV_EPSILON = 1e-6
_PLANS_KEPT = 4  # each holds its own copy of the weights
_RUNS_WORTH_TUNING, _RUNS_REMEMBERED = 8, 64


class _Region:
    """A head's output at one input size, as OpenCV's Region layer filters it: by grid row, then column, then anchor."""

    def __init__(self, network: Network, head: Head, placed: PlacedLayer) -> None:
        self._head, self._tree = head, network.tree
        region = isinstance(head, Region)
        # Darknet uses `thresh` only in training, but OpenCV zeroes the scores up to it.
        self._thresh = placed.section.get("thresh", float, 0.001 if region else 0.2)
        self._iou = 0.4 if region else placed.section.get("nms_threshold", float, 0.0)
        grid = formulas.grid_of(head, placed.shape, network.input)
        order = np.arange(grid.cell.shape[1]).reshape(head.boxes_per_cell, -1).T.ravel()
        self._grid = grid._replace(cell=grid.cell.take(order, 1), anchor=grid.anchor.take(order, 1))

    def rows(self, outputs: Array, suppress: bool) -> Array:
        """[row, 5 + classes] for one image, and [batch, row, 5 + classes] for more."""
        rows = np.zeros((len(outputs), self._grid.cell.shape[1], 5 + self._head.classes), np.float32)
        for image_rows, fields in zip(rows, by_anchor(self._head, outputs), strict=True):
            self._fill(image_rows, fields, suppress and self._iou > 0)
        return rows if len(rows) > 1 else rows[0]

    def _fill(self, rows: Array, fields: nms.Floats, suppress: bool) -> None:
        head = self._head
        t = fields[:, : head.box_fields].transpose(1, 2, 0).reshape(1, head.box_fields, -1)
        objectness = formulas.objectness(ARRAYS, head, t)
        rows[:, :5] = np.concatenate([*formulas.boxes(ARRAYS, head, t, self._grid), objectness], 1)[0].T
        # Only where objectness passes the threshold can a score do so.
        chosen = np.flatnonzero(objectness > self._thresh) if formulas.is_bounded(head) else np.arange(len(rows))
        cell, anchor = np.divmod(chosen, len(fields))
        scores = formulas.class_factors(ARRAYS, head, fields[anchor, :, cell].T[None], self._tree)[0] * rows[chosen, 4]
        class_id, passed = np.nonzero(scores > self._thresh)
        row, score = chosen[passed], scores[class_id, passed]
        kept = nms.suppress(nms.corners(rows[row, :4]), score, class_id, self._iou) if suppress else slice(None)
        rows[row[kept], 5 + class_id[kept]] = score[kept]


class _Plan(NamedTuple):
    """What serves one input size and one set of outputs."""

    runner: Runner
    regions: dict[int, _Region]


class NetEngine:
    """Gives the output of any of OpenCV's layers, at any input size. It may be shared between threads."""

    def __init__(self, network: Network, weights: Weights) -> None:
        self.network = network
        self.layers = opencv_layers(network, INPUT_NAME)
        self.ids = {layer.name: number for number, layer in enumerate(self.layers)}
        self.unconnected = unconnected(network, self.layers)
        whole = build_graph(network, _with_opencv_epsilon(weights), list(range(len(network.layers))))
        self._outputs = tuple(placed.name for placed in network.outputs)
        body_graph = between(whole, network, INPUT_NAME, list(self._outputs))
        body = Body(network, body_graph, (), choose_resize(network))
        self._threads = available_threads()
        self._plans = lru_cache(_PLANS_KEPT)(partial(_plan, body, whole))
        self._first_size: tuple[int, ...] = ()
        self._later_sizes: deque[tuple[int, ...]] = deque(maxlen=_RUNS_REMEMBERED)

    def run(self, blob: Array, layers: list[Layer], device: str, suppress: bool) -> tuple[Array, ...]:
        """`suppress` is whether heads apply their own NMS."""
        tensors = {layer.tensor for layer in layers}
        wanted = self._outputs if tensors.issubset(self._outputs) else tuple(sorted(tensors))
        size, threads = blob.shape[:1:-1], min(self._threads, max(cv2.getNumThreads(), 1))
        plan = self._plans(size, wanted, device, threads, self._is_regular(size) and wanted == self._outputs)
        outputs = dict(zip(wanted, plan.runner.run(blob), strict=True))
        return tuple(self._shaped(layer, outputs[layer.tensor], plan, suppress) for layer in layers)

    def _is_regular(self, size: tuple[int, ...]) -> bool:
        """Tuning takes far longer than a run, and some scripts give each image a size of its own."""
        self._first_size = self._first_size or size
        if size == self._first_size:
            return True
        self._later_sizes.append(size)
        return self._later_sizes.count(size) >= _RUNS_WORTH_TUNING

    def _shaped(self, layer: Layer, output: Array, plan: _Plan, suppress: bool) -> Array:
        if layer.type == "Region":
            return plan.regions[layer.section].rows(output, suppress)
        if layer.type == "Permute":
            return np.ascontiguousarray(output.transpose(0, 2, 3, 1))
        output = np.ascontiguousarray(output)  # fused kernels store channels last
        return output.reshape(len(output), -1) if is_flat(self.network, layer.section) else output


def _plan(
    body: Body, whole: Graph, size: tuple[int, int], tensors: tuple[str, ...], device: str, threads: int, tune: bool
) -> _Plan:
    """Not a method, as a cycle through the cache would keep a dropped net's weights until the next collection."""
    body = body.resized(size)
    usual = tensors == tuple(port.name for port in body.graph.outputs)
    graph = body.graph if usual else whole.cut(body.graph.inputs, [Port(name) for name in tensors])
    regions = {placed.index: _Region(body.network, head, placed) for head, placed in body.network.heads}
    device = choose_device(device)
    precision = choose_precision(None, body.precision, device, tune=True)
    tune = tune or precision == "int16"  # which only the kernels compute
    return _Plan(Runner(graph, device, threads, tune, precision=precision), regions)


def _with_opencv_epsilon(weights: Weights) -> Weights:
    """OpenCV's batch norm has a smaller epsilon than Darknet's. Shifting the variances gives OpenCV's numbers."""
    shift = np.float32(_OPENCV_EPSILON - BATCH_NORM_EPSILON)
    return Weights(
        [
            arrays | {"variance": np.maximum(arrays["variance"], 0) + shift} if "variance" in arrays else arrays
            for arrays in weights.layers
        ]
    )
