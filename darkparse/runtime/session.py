"""Running any graph, as it is, on onnxruntime, and the tensor shapes that it infers."""

import ctypes
import os
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import DarkparseError, DeviceError, ModelError
from darkparse.graph.builder import Graph, Port
from darkparse.graph.serialize import to_proto
from darkparse.runtime import onnxruntime
from darkparse.runtime.gpu.nvidia import find_card
from darkparse.runtime.passes import pad_channels

Feeds = dict[str, NDArray[Any]]

SILENT = 4  # onnxruntime's log level for fatal errors only
PROVIDER_SUFFIX = "ExecutionProvider"

_INLINE_BYTES = 1024  # shape inference needs the small constants inside the model
_CODES_AND_PLACES = re.compile(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ [^(]*\([^)]*\)\S* ")
_OUT_OF_MEMORY = re.compile(r"out of memory|Failed to allocate memory|_ALLOC_FAILED|_ALLOCATION_FAILED|bad.alloc")
_TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"

Shapes = dict[str, tuple[int, ...]]
Dimensions = dict[str, list[int | str | None]]


class Session:
    """`device` is one that `choose_device` returned. It may be shared between threads.

    On the CPU, large constants are used where they lie: they must not change, and sessions of one graph share them.
    `allow_cpu=False` refuses a graph that another device cannot run whole. `spin=False` lends waiting cores to others.
    `lean` takes no more of a GPU's memory than the tensors need. `in_order` runs the nodes as they are listed.
    `native` is onnxruntime's own session.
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
        lean: bool = False,
        in_order: bool = False,
        cuda_options: dict[str, object] | None = None,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = SILENT
        options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores between runs
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not allow_cpu)))
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
        if device == "cuda":  # it has no int8 convolution, so the weights are dequantized once, not in every run
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.use_deterministic_compute = deterministic
        if lean:
            options.enable_mem_pattern = False
            cuda_options = {"arena_extend_strategy": "kSameAsRequested"} | (cuda_options or {})
        if in_order:
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if device == "webgpu":
            graph = pad_channels(graph)
        self._lent = _lend_constants(graph, options) if device == "cpu" else {}
        model = to_proto(graph, external=self._lent).SerializeToString()
        self._device = device
        with explained("load", device):
            self.native = _open(model, options, device, graph, cuda_options or {})
        weakref.finalize(self, _keep_if_forked, self.native, os.getpid())
        if _provider(device) not in self.native.get_providers():  # onnxruntime falls back in silence
            raise DeviceError(f"onnxruntime cannot load the libraries of {device}.")

    def run(self, feeds: Feeds) -> list[NDArray[Any]]:
        with explained("run", self._device):
            return list(self.native.run(None, feeds))

    def output_shapes(self) -> dict[str, list[int | str | None]]:
        """As far as they can be inferred without running."""
        return {output.name: output.shape for output in self.native.get_outputs()}


def _keep_if_forked(session: object, process: int) -> None:
    """Ending a session joins its threads. A forked child does not have them, and would wait forever."""
    if os.getpid() != process:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


def _lend_constants(graph: Graph, options: Any) -> dict[str, NDArray[np.uint8]]:
    """Each poses as a file in memory, which is the one way to hand weights over without a copy."""
    if not hasattr(options, "add_external_initializers_from_files_in_memory"):  # before version 1.24
        return {}
    lent = {name: a.ravel().view(np.uint8) for name, a in graph.constants.items() if a.nbytes > _INLINE_BYTES}
    if lent:
        sizes = [array.size for array in lent.values()]
        options.add_external_initializers_from_files_in_memory(list(lent), list(lent.values()), sizes)
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    return lent


def _provider(device: str) -> str:
    known = [*onnxruntime.get_available_providers(), *onnxruntime.get_all_providers()]
    return next((name for name in known if name.lower() == device + PROVIDER_SUFFIX.lower()), device)


def _open(model: bytes, options: Any, device: str, graph: Graph, cuda_options: dict[str, object]) -> Any:
    def start(*providers: object) -> Any:
        return onnxruntime.InferenceSession(model, options, providers or None, enable_fallback=0)

    if device == "tensorrt":
        from darkparse.runtime.cache import cached_files, key_of

        precisions = {
            "trt_fp16_enable": is_fp16(graph),
            "trt_int8_enable": any(node.op == "QuantizeLinear" for node in graph.nodes),
        }
        # TensorRT's own key ignores weights and input sizes. It does cover its version and the kind of GPU.
        with cached_files(key_of(graph, device)) as folder, _without_tf32():
            caching = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
            return start((_provider(device), precisions | caching), _cuda(graph, {}))
    if device == "webgpu" and (gpus := [d for d in onnxruntime.get_ep_devices() if d.ep_name == _provider(device)]):
        options.add_provider_for_devices(gpus[:1], {})
        return start()
    if device == "webgpu":
        raise DeviceError("WebGPU finds no GPU. Install its driver, which on Linux is for Vulkan.")
    if device == "coreml":  # its default format, NeuralNetwork, lets the GPU and the Neural Engine compute in fp16
        return start((_provider(device), {"ModelFormat": "MLProgram"}))
    return start(_cuda(graph, cuda_options) if device == "cuda" else _provider(device))


def is_fp16(graph: Graph) -> bool:
    return any(array.dtype == np.float16 for array in graph.constants.values())


def _cuda(graph: Graph, options: dict[str, object]) -> tuple[str, dict[str, object]]:
    """TF32 keeps 10 bits of each factor, which is not fp32. But without it no plan may use tensor cores, even in fp16.

    Tensor cores read channels last, and cuDNN would otherwise transpose before and after each convolution.
    """
    on_tensor_cores = int(is_fp16(graph) and find_card().has_tensor_cores)
    return "CUDAExecutionProvider", {"use_tf32": on_tensor_cores, "prefer_nhwc": on_tensor_cores} | options


@contextmanager
def _without_tf32() -> Iterator[None]:
    """TensorRT's provider has no option for this. TensorRT reads the variable while a session is made."""
    is_ours = _TF32_SWITCH not in os.environ
    os.environ.setdefault(_TF32_SWITCH, "0")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(_TF32_SWITCH, None)


@contextmanager
def explained(action: str, device: str) -> Iterator[None]:
    """Turn onnxruntime's errors into darkparse's. `action` is "load" or "run"."""
    try:
        yield
    except (DarkparseError, MemoryError):
        raise
    except Exception as cause:  # onnxruntime's errors share no base class
        text = _CODES_AND_PLACES.sub("", " ".join(str(cause).split()))
        if not _OUT_OF_MEMORY.search(text):
            raise ModelError(f"onnxruntime cannot {action} this model: {text}") from None
        if device == "cpu":
            raise MemoryError from None
        raise DeviceError(
            "The GPU has run out of memory. Stop other programs on it, or use a smaller size, "
            "an fp16 model or, in training, more subdivisions."
        ) from None


def _by_python_session(outline: Graph) -> Dimensions:
    return Session(outline, "cpu", 1, optimise=False).output_shapes()


def static_shapes(graph: Graph, infer: Callable[[Graph], Dimensions] = _by_python_session) -> Shapes:
    """The shape of each tensor whose dimensions are all known, as onnxruntime infers it."""
    weights = {name: array for name, array in graph.constants.items() if array.dtype == np.float32 and array.size > 16}
    outline = replace(
        graph,
        inputs=[*graph.inputs, *(Port(name, array.shape) for name, array in weights.items())],
        outputs=[Port(name, dtype=np.void) for node in graph.nodes for name in node.outputs if name],
        constants={name: array for name, array in graph.constants.items() if name not in weights},
    )
    shapes = infer(outline)
    shapes |= {port.name: list(port.shape or ()) for port in graph.inputs}
    known = {name: tuple(size for size in shape if isinstance(size, int)) for name, shape in shapes.items()}
    known = {name: shape for name, shape in known.items() if len(shape) == len(shapes[name]) and all(shape)}
    sizes = {
        node.outputs[0]: np.array(known[node.inputs[0]], np.int64)
        for node in graph.nodes
        if node.op == "Shape" and not node.attributes and node.inputs[0] in known
    }
    if not sizes or len(known) == len(shapes):
        return known
    others = [node for node in graph.nodes if node.outputs[0] not in sizes]  # onnxruntime 1.23 stops at a Shape
    return known | static_shapes(replace(graph, nodes=others, constants=graph.constants | sizes), infer)
