"""Running any graph, as it is, on onnxruntime."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from darkparse.errors import DarkparseError, DeviceError, ModelError
from darkparse.graph.builder import Graph
from darkparse.graph.serialize import to_proto
from darkparse.runtime.cache import cached_files, key_of
from darkparse.runtime.passes.pad_channels import pad_channels

Feeds = dict[str, NDArray[Any]]

SILENT = 4  # onnxruntime's log level for fatal errors only
PROVIDER_SUFFIX = "ExecutionProvider"

_INLINE_BYTES = 1024  # shape inference needs the small constants inside the model
_CODES_AND_PLACES = re.compile(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ [^(]*\([^)]*\)\S* ")
_CUDA = ("CUDAExecutionProvider", {"use_tf32": 0})  # TF32 keeps 10 bits of each factor, which is not fp32


class Session:
    """`device` is one that `choose_device` returned. It may be shared between threads.

    On the CPU, large constants are used where they lie: they must not change, and sessions of one graph share them.
    `allow_cpu=False` refuses a graph that another device cannot run whole. `spin=False` lends waiting cores to others.
    """

    def __init__(
        self,
        graph: Graph,
        device: str,
        threads: int,
        *,
        optimise: bool = True,
        allow_cpu: bool = True,
        spin: bool = True,
        deterministic: bool = False,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = SILENT
        options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores between runs
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not allow_cpu)))
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
        options.use_deterministic_compute = deterministic
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if device == "webgpu":
            graph = pad_channels(graph)
        self._lent = _lend_constants(graph, options) if device == "cpu" else {}
        model = to_proto(graph, external=self._lent).SerializeToString()
        with _explained("load"):
            self._session = _open(model, options, device, graph)
        if _provider(device) not in self._session.get_providers():  # onnxruntime falls back in silence
            raise DeviceError(f"onnxruntime cannot load the libraries of {device}.")

    def run(self, feeds: Feeds) -> list[NDArray[Any]]:
        with _explained("run"):
            return list(self._session.run(None, feeds))

    def output_shapes(self) -> dict[str, list[int | str | None]]:
        """As far as they can be inferred without running."""
        return {output.name: output.shape for output in self._session.get_outputs()}


class BoundSession(Session):
    """Keeps an input buffer on the GPU for each calling thread, and its outputs there until they are read."""

    def __init__(self, graph: Graph, device: str, threads: int) -> None:
        super().__init__(graph, device, threads)
        self._memory = "cpu" if device == "cpu" else "cuda"
        self._own = threading.local()

    def run(self, feeds: Feeds) -> list[NDArray[Any]]:
        own, shapes = self._own, {name: array.shape for name, array in feeds.items()}
        with _explained("run"):
            if getattr(own, "shapes", None) != shapes:
                own.binding, own.buffers = self._bind(feeds)
                own.shapes = shapes
            for name, array in feeds.items():
                own.buffers[name].update_inplace(np.ascontiguousarray(array))
            own.binding.synchronize_inputs()
            self._session.run_with_iobinding(own.binding)
            return list(own.binding.copy_outputs_to_cpu())

    def _bind(self, feeds: Feeds) -> tuple[Any, dict[str, Any]]:
        binding, allocate = self._session.io_binding(), onnxruntime.OrtValue.ortvalue_from_shape_and_type
        buffers = {name: allocate(array.shape, array.dtype.type, self._memory) for name, array in feeds.items()}
        for name, buffer in buffers.items():
            binding.bind_ortvalue_input(name, buffer)
        for name in self.output_shapes():
            binding.bind_output(name, self._memory)
        return binding, buffers


def _lend_constants(graph: Graph, options: Any) -> dict[str, NDArray[np.uint8]]:
    """Each poses as a file in memory, which is the one way to hand weights over without a copy."""
    lent = {name: a.ravel().view(np.uint8) for name, a in graph.constants.items() if a.nbytes > _INLINE_BYTES}
    if lent:
        sizes = [array.size for array in lent.values()]
        options.add_external_initializers_from_files_in_memory(list(lent), list(lent.values()), sizes)
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    return lent


def _provider(device: str) -> str:
    known = [*onnxruntime.get_available_providers(), *onnxruntime.get_all_providers()]
    return next((name for name in known if name.lower() == device + PROVIDER_SUFFIX.lower()), device)


def _open(model: bytes, options: Any, device: str, graph: Graph) -> Any:
    def start(*providers: object) -> Any:
        return onnxruntime.InferenceSession(model, options, providers or None, enable_fallback=0)

    if device == "tensorrt":
        precisions = {
            "trt_fp16_enable": any(array.dtype == np.float16 for array in graph.constants.values()),
            "trt_int8_enable": any(node.op == "QuantizeLinear" for node in graph.nodes),
        }
        # TensorRT's own key ignores weights and input sizes. It does cover its version and the kind of GPU.
        with cached_files(key_of(graph, device)) as folder:
            caching = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
            return start((_provider(device), precisions | caching), _CUDA)
    if device == "webgpu" and (gpus := [d for d in onnxruntime.get_ep_devices() if d.ep_name == _provider(device)]):
        options.add_provider_for_devices(gpus[:1], {})
        return start()
    if device == "webgpu":
        raise DeviceError("WebGPU finds no GPU.")
    return start(_CUDA if device == "cuda" else _provider(device))


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except (DarkparseError, MemoryError):
        raise
    except Exception as cause:  # onnxruntime's errors share no base class
        text = _CODES_AND_PLACES.sub("", " ".join(str(cause).split()))
        raise ModelError(f"onnxruntime cannot {action} this model: {text}") from None
