"""A graph of fixed shapes on an NVIDIA card, recorded once as a CUDA graph and then replayed with one launch.

onnxruntime keeps a recording for the thread that made it, so one thread does all the launching. It only queues work:
a copy in, the replay and a copy out, in order on one stream. Each caller waits for its own event, without the GIL, so
the next batch is queued while the card still works on the last.
"""

import ctypes
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from math import prod
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import ModelError
from darkparse.graph.builder import Graph
from darkparse.runtime import onnxruntime
from darkparse.runtime.gpu.nvidia import cuda_runtime
from darkparse.runtime.session import Session, explained

Array = NDArray[np.float32]

# From CUDA's driver_types.h.
_TO_DEVICE, _TO_HOST = 1, 2
_NON_BLOCKING_STREAM = 1
_SLEEPING_EVENT, _UNTIMED_EVENT = 1, 2
_RELAXED_CAPTURE = 2

_launcher = ThreadPoolExecutor(1, "darkparse-cuda")
_runtime = cache(cuda_runtime)


class Replay:
    """The graph has one float32 input, and all its shapes are fixed. It may be shared between threads.

    Making one is a ModelError if the graph cannot be recorded, as when a node has to run on the CPU.
    """

    def __init__(self, graph: Graph) -> None:
        self._shapes = [tuple(map(int, port.shape or ())) for port in (*graph.inputs, *graph.outputs)]
        self._idle: SimpleQueue[_Tray] = SimpleQueue()
        with explained("load", "cuda"):
            _launcher.submit(self._record, graph).result()

    def run(self, batch: Array) -> list[Array]:
        """The outputs for a batch of at most the graph's size."""
        with explained("run", "cuda"):
            try:
                tray = self._idle.get_nowait()
            except Empty:
                tray = _launcher.submit(_Tray, self._shapes).result()
            tray.input[: len(batch)] = batch
            _launcher.submit(self._launch, tray, self._unawaited).result()
            outputs = tray.results(len(batch))
        self._idle.put(tray)
        return outputs

    def _record(self, graph: Graph) -> None:
        options = {"enable_cuda_graph": 1, "user_compute_stream": str(_stream().value)}
        self._session = Session(graph, "cuda", 1, allow_cpu=False, cuda_options=options).native
        self._binding = self._session.io_binding()
        allocate = onnxruntime.OrtValue.ortvalue_from_shape_and_type
        self._buffers = [allocate(shape, np.float32, "cuda") for shape in self._shapes]
        self._binding.bind_ortvalue_input(graph.inputs[0].name, self._buffers[0])
        for port, buffer in zip(graph.outputs, self._buffers[1:], strict=True):
            self._binding.bind_ortvalue_output(port.name, buffer)
        self._unawaited = _run_options(disable_synchronize_execution_providers="1")

        # A recording that missed part of the work would give stale results in silence, so it is tried on other input.
        tray, noise = _Tray(self._shapes), np.random.default_rng(0).random(self._shapes[0], np.float32)
        results = []
        for images, how in ((noise, _run_options(gpu_graph_id="-1")), (0.0, None), (noise, self._unawaited)):
            tray.input[:] = images
            self._launch(tray, how)
            results.append(tray.results(len(noise)))
        for plain, _, replayed in zip(*results, strict=True):
            if not np.allclose(plain, replayed, rtol=0, atol=0.01 * np.abs(plain).max()):
                raise ModelError("Its replay gives other results than a plain run.")
        self._idle.put(tray)

    def _launch(self, tray: "_Tray", options: Any) -> None:
        _copy(self._buffers[0].data_ptr(), tray.input.ctypes.data, tray.input.nbytes, _TO_DEVICE)
        self._session.run_with_iobinding(self._binding, options)
        for array, buffer in zip(tray.outputs, self._buffers[1:], strict=True):
            _copy(array.ctypes.data, buffer.data_ptr(), array.nbytes, _TO_HOST)
        _call("cudaEventRecord", tray.done, _stream())


class _Tray:
    """One caller's input and outputs, in page-locked memory, which the card can copy while the CPU goes on."""

    def __init__(self, shapes: list[tuple[int, ...]]) -> None:
        sizes, memory, self.done = [prod(shape) for shape in shapes], ctypes.c_void_p(), ctypes.c_void_p()
        _call("cudaMallocHost", ctypes.byref(memory), ctypes.c_size_t(4 * sum(sizes)))
        weakref.finalize(self, _release, memory, self.done).atexit = False
        # One image is wanted soon, so its caller spins. Those of a stream leave their cores to the next frames.
        flags = _UNTIMED_EVENT | (_SLEEPING_EVENT if shapes[0][0] > 1 else 0)
        _call("cudaEventCreateWithFlags", ctypes.byref(self.done), flags)
        floats = np.ctypeslib.as_array(ctypes.cast(memory, ctypes.POINTER(ctypes.c_float)), [sum(sizes)])
        floats.fill(0)
        parts = np.split(floats, np.cumsum(sizes)[:-1])
        self.input, *self.outputs = (part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))

    def results(self, count: int) -> list[Array]:
        with _beside_recordings():
            _call("cudaEventSynchronize", self.done)
        return [array[:count].copy() for array in self.outputs]


@cache
def _stream() -> ctypes.c_void_p:
    stream = ctypes.c_void_p()
    _call("cudaStreamCreateWithFlags", ctypes.byref(stream), _NON_BLOCKING_STREAM)
    return stream


def _run_options(**entries: str) -> Any:
    options = onnxruntime.RunOptions()
    for key, value in entries.items():
        options.add_run_config_entry(key, value)
    return options


def _copy(target: int, source: int, size: int, kind: int) -> None:
    _call("cudaMemcpyAsync", ctypes.c_void_p(target), ctypes.c_void_p(source), ctypes.c_size_t(size), kind, _stream())


def _release(memory: ctypes.c_void_p, event: ctypes.c_void_p) -> None:
    with _beside_recordings():
        _runtime().cudaFreeHost(memory)  # it waits for copies that are under way
        if event:
            _runtime().cudaEventDestroy(event)


@contextmanager
def _beside_recordings() -> Iterator[None]:
    """While onnxruntime records, CUDA fails the waits of every other thread, unless that thread opts out."""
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
