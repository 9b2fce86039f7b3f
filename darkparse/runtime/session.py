"""Running a graph on onnxruntime."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from darkparse.errors import ModelError
from darkparse.graph.builder import Graph
from darkparse.graph.serialize import to_proto
from darkparse.runtime.devices import SILENT, provider_of

_INLINE_BYTES = 1024  # shape inference needs the small constants inside the model


class Session:
    """Any graph, as it is. Large constants reach onnxruntime from their arrays, with no copy through protobuf."""

    def __init__(self, graph: Graph, device: str, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = SILENT
        large = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
            for name, array in graph.constants.items()
            if array.nbytes > _INLINE_BYTES
        }
        options.add_external_initializers(list(large), list(large.values()))
        model = to_proto(graph, external=large).SerializeToString()
        try:
            self._session = onnxruntime.InferenceSession(model, options, [provider_of(device)], enable_fallback=0)
        except Exception as cause:  # onnxruntime's errors share no base class
            raise ModelError(f"onnxruntime cannot load this model: {' '.join(str(cause).split())}") from None

    def run(self, feeds: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        return list(self._session.run(None, feeds))


class Runner:
    """A graph with one input, at a fixed height and width and any batch size. It may be shared between threads."""

    def __init__(self, graph: Graph, device: str, threads: int, tune: bool) -> None:
        self._input = graph.inputs[0].name
        self._session = Session(replace(graph), device, threads)

    def run(self, batch: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        results = [self._session.run({self._input: picture[None]}) for picture in batch]
        return results[0] if len(results) == 1 else [np.concatenate(parts) for parts in zip(*results, strict=True)]
