"""Running a network's graph on any device but the CPU, and on an NVIDIA card as a CUDA graph, with one launch.

onnxruntime keeps a CUDA graph for the thread that captured it, so one thread does all the launching. It only queues
work: a copy in, the graph and a copy out, in order on one stream. Each caller waits for its own event, without the GIL,
so the next batch is queued while the card still works on the last.
"""

import ctypes
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from math import prod
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import ModelError, logger
from darkparse.graph.builder import Graph
from darkparse.runtime import onnxruntime
from darkparse.runtime.gpu.nvidia import cuda_runtime
from darkparse.runtime.session import Session, explained, is_fp16

Array = NDArray[np.float32]

_BATCH = 8  # the most images in one run, which bounds the memory that activations take
_FP32_TOLERANCE, _FP16_TOLERANCE = 0.001, 0.01  # of an output's largest value. Two sessions may get other cuDNN plans

# From CUDA's driver_types.h.
_TO_DEVICE, _TO_HOST = 1, 2
_NON_BLOCKING_STREAM = 1
_EVENT_BLOCKING_SYNC, _EVENT_DISABLE_TIMING = 1, 2
_RELAXED_CAPTURE = 2

_launcher = ThreadPoolExecutor(1, "darkparse-cuda")
_runtime = cache(cuda_runtime)


class GpuRunner:
    """A graph with one input, at a fixed height and width and any batch size. It may be shared between threads.

    With `tune`, CUDA's launches are captured in a CUDA graph, which takes a few runs to set up.
    """

    def __init__(self, graph: Graph, device: str, threads: int, tune: bool) -> None:
        self._graph, self._device, self._threads = graph, device, threads
        self.batch_size = _BATCH if device in ("cuda", "webgpu") else 1  # other providers compile for one shape
        self._can_capture = tune and device == "cuda"
        self._cuda_graphs: dict[int, CudaGraph] = {}
        self._plain: Session | None = None
        self._lock = Lock()

    def run(self, batch: Array) -> list[Array]:
        """The outputs for [B, C, H, W]."""
        parts = [self._run(batch[start : start + self.batch_size]) for start in range(0, len(batch), self.batch_size)]
        return parts[0] if len(parts) == 1 else [np.concatenate(same) for same in zip(*parts, strict=True)]

    def _run(self, batch: Array) -> list[Array]:
        with self._lock:
            engine = self._cuda_graph(len(batch)) or self._session()
        return engine.run(batch) if isinstance(engine, CudaGraph) else engine.run({self._graph.inputs[0].name: batch})

    def _cuda_graph(self, count: int) -> "CudaGraph | None":
        """Each size holds its own weights, so the short last batch of a stream is padded. A lone image never is."""
        if not self._can_capture:
            return None
        fitting = (size for size in self._cuda_graphs if size >= count > 1)
        size = min(fitting, default=1 << (count - 1).bit_length())
        if size not in self._cuda_graphs:
            try:
                self._cuda_graphs[size] = CudaGraph(_with_batch(self._graph, size))
            except ModelError as error:
                logger.info("This model runs without a CUDA graph, which is slower. %s", error)
                self._can_capture, self._cuda_graphs = False, {}
        return self._cuda_graphs.get(size)

    def _session(self) -> Session:
        if not self._plain:
            graph = _with_batch(self._graph, "batch") if self.batch_size > 1 else self._graph
            self._plain = Session(graph, self._device, self._threads)
        return self._plain


def _with_batch(graph: Graph, batch: int | str) -> Graph:
    inputs, outputs = (
        [replace(port, shape=port.shape and (batch, *port.shape[1:])) for port in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    return replace(graph, inputs=inputs, outputs=outputs)


class CudaGraph:
    """The graph has one float32 input, and all its shapes are fixed. It may be shared between threads.

    Making one is a ModelError if the graph fails its check, or cannot be captured, as with a node on the CPU.
    """

    def __init__(self, graph: Graph) -> None:
        self._shapes = [tuple(map(int, port.shape or ())) for port in (*graph.inputs, *graph.outputs)]
        self._idle: SimpleQueue[_PinnedBuffers] = SimpleQueue()
        with explained("load", "cuda"):
            _launcher.submit(self._capture, graph).result()

    def run(self, batch: Array) -> list[Array]:
        """The outputs for a batch of at most the graph's size."""
        with explained("run", "cuda"):
            try:
                buffers = self._idle.get_nowait()
            except Empty:
                buffers = _launcher.submit(_PinnedBuffers, self._shapes).result()
            buffers.input[: len(batch)] = batch
            _launcher.submit(self._launch, buffers, self._asynchronous).result()
            outputs = buffers.results(len(batch))
        self._idle.put(buffers)
        return outputs

    def _capture(self, graph: Graph) -> None:
        """A capture that missed part of the work would give stale results in silence, so it is checked before use."""
        noise = np.random.default_rng(0).random(self._shapes[0], np.float32)
        ramp = np.linspace(0, 1, noise.size, dtype=np.float32).reshape(noise.shape)
        ordinary = Session(graph, "cuda", 1)
        checks = [(batch, ordinary.run({graph.inputs[0].name: batch})) for batch in (noise, ramp)]
        del ordinary  # or the card would hold the weights twice

        self._bind(graph)
        buffers = _PinnedBuffers(self._shapes)
        self._launch(buffers, None)  # onnxruntime captures during its first run, here on zeros
        buffers.results(0)
        tolerance = _FP16_TOLERANCE if is_fp16(graph) else _FP32_TOLERANCE
        for batch, expected in checks:
            buffers.input[:] = batch
            self._launch(buffers, self._asynchronous)
            for output, right in zip(buffers.results(len(batch)), expected, strict=True):
                if not np.abs(output - right).max() <= tolerance * np.abs(right).max():
                    raise ModelError("The CUDA graph gave other results than an ordinary session.")
        self._idle.put(buffers)

    def _bind(self, graph: Graph) -> None:
        options = {"enable_cuda_graph": 1, "user_compute_stream": str(_stream().value)}
        self._session = Session(graph, "cuda", 1, allow_cpu=False, cuda_options=options).native
        self._binding = self._session.io_binding()
        allocate = onnxruntime.OrtValue.ortvalue_from_shape_and_type
        self._on_device = [allocate(shape, np.float32, "cuda") for shape in self._shapes]
        self._binding.bind_ortvalue_input(graph.inputs[0].name, self._on_device[0])
        for port, tensor in zip(graph.outputs, self._on_device[1:], strict=True):
            self._binding.bind_ortvalue_output(port.name, tensor)
        self._asynchronous = onnxruntime.RunOptions()
        self._asynchronous.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def _launch(self, buffers: "_PinnedBuffers", options: Any) -> None:
        _copy(self._on_device[0].data_ptr(), buffers.input.ctypes.data, buffers.input.nbytes, _TO_DEVICE)
        self._session.run_with_iobinding(self._binding, options)
        for array, tensor in zip(buffers.outputs, self._on_device[1:], strict=True):
            _copy(array.ctypes.data, tensor.data_ptr(), array.nbytes, _TO_HOST)
        _call("cudaEventRecord", buffers.done, _stream())


class _PinnedBuffers:
    """One caller's input and outputs, in pinned memory, which the card can copy while the CPU goes on."""

    def __init__(self, shapes: list[tuple[int, ...]]) -> None:
        sizes, memory, self.done = [prod(shape) for shape in shapes], ctypes.c_void_p(), ctypes.c_void_p()
        _call("cudaMallocHost", ctypes.byref(memory), ctypes.c_size_t(4 * sum(sizes)))
        weakref.finalize(self, _release, memory, self.done).atexit = False
        # One image is wanted soon, so its caller spins. Those of a stream leave their cores to the next frames.
        flags = _EVENT_DISABLE_TIMING | (_EVENT_BLOCKING_SYNC if shapes[0][0] > 1 else 0)
        _call("cudaEventCreateWithFlags", ctypes.byref(self.done), flags)
        floats = np.ctypeslib.as_array(ctypes.cast(memory, ctypes.POINTER(ctypes.c_float)), [sum(sizes)])
        floats.fill(0)
        parts = np.split(floats, np.cumsum(sizes)[:-1])
        self.input, *self.outputs = (part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))

    def results(self, count: int) -> list[Array]:
        with _relaxed_capture_mode():
            _call("cudaEventSynchronize", self.done)
        return [array[:count].copy() for array in self.outputs]


@cache
def _stream() -> ctypes.c_void_p:
    stream = ctypes.c_void_p()
    _call("cudaStreamCreateWithFlags", ctypes.byref(stream), _NON_BLOCKING_STREAM)
    return stream


def _copy(target: int, source: int, size: int, kind: int) -> None:
    _call("cudaMemcpyAsync", ctypes.c_void_p(target), ctypes.c_void_p(source), ctypes.c_size_t(size), kind, _stream())


def _release(memory: ctypes.c_void_p, event: ctypes.c_void_p) -> None:
    with _relaxed_capture_mode():
        _runtime().cudaFreeHost(memory)  # it waits for copies that are under way
        if event:
            _runtime().cudaEventDestroy(event)


@contextmanager
def _relaxed_capture_mode() -> Iterator[None]:
    """While onnxruntime captures, CUDA fails the waits of every other thread, unless that thread opts out."""
    exchange = getattr(_runtime(), "cudaThreadExchangeStreamCaptureMode", id)  # an imitation of CUDA may lack it
    exchange(mode := ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE)))
    try:
        yield
    finally:
        exchange(mode)


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_runtime(), name)(*arguments):
        _runtime().cudaGetLastError()  # or onnxruntime would take it for its own
        describe = _runtime().cudaGetErrorString
        describe.restype = ctypes.c_char_p
        raise RuntimeError(f"{name} failed: {describe(status).decode()}")
