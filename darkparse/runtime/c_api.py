"""As much of onnxruntime's C interface as custom operators need. Its Python package has no way to add one."""

import ctypes
import os
import sys
import weakref
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

from numpy.typing import NDArray

from darkparse.errors import ModelError
from darkparse.graph.builder import Graph
from darkparse.graph.serialize import to_proto
from darkparse.runtime.forking import delaying_forks

VERSION = 17
PLACES = {
    "CreateStatus": 0,
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "EnableProfiling": 14,
    "DisableMemPattern": 17,
    "SetSessionLogSeverityLevel": 22,
    "SetSessionGraphOptimizationLevel": 23,
    "SetIntraOpNumThreads": 24,
    "CreateCustomOpDomain": 26,
    "CustomOpDomain_Add": 27,
    "AddCustomOpDomain": 28,
    "SessionGetOutputTypeInfo": 34,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "CastTypeInfoToTensorInfo": 55,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetTensorTypeAndShape": 65,
    "CreateCpuMemoryInfo": 69,
    "AllocatorAlloc": 75,
    "AllocatorFree": 76,
    "GetAllocatorWithDefaultOptions": 78,
    "KernelInfoGetAttribute_int64": 86,
    "KernelContext_GetInput": 90,
    "KernelContext_GetOutput": 91,
    "ReleaseStatus": 93,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseTypeInfo": 98,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "ReleaseSessionOptions": 100,
    "ReleaseCustomOpDomain": 101,
    "AddSessionConfigEntry": 130,
    "KernelContext_ParallelFor": 274,
}
"""In the table OrtApi of onnxruntime_c_api.h, which is only ever appended to."""

DOMAIN = "darkparse"  # of the custom operator
FLOAT = 1
_FATAL_ERRORS_ONLY = 4

# Both free the cores between runs. The first, which is newer, spares a run that follows at once the waking of threads.
_SPIN_BRIEFLY = b"session.intra_op.spin_duration_us", b"400"
_STOP_SPINNING = b"session.force_spinning_stop", b"1"

_opening = Lock()  # if two sessions both find that the domain is new, onnxruntime fails the second


class Api:
    """Making one raises OSError where the library is missing."""

    def __init__(self) -> None:
        package = find_spec("onnxruntime")
        folder = Path(package.origin if package and package.origin else "").parent / "capi"
        if not (found := [*folder.glob("libonnxruntime.*"), *folder.glob("onnxruntime.dll")]):
            raise OSError("this build of onnxruntime comes without its C library")
        library, table = ctypes.CDLL(str(found[0])), ctypes.POINTER(ctypes.c_void_p)
        library.OrtGetApiBase.restype = table
        get_api, get_version = library.OrtGetApiBase()[:2]
        self._table = ctypes.CFUNCTYPE(table, ctypes.c_uint32)(get_api)(VERSION)
        self.version = tuple(map(int, ctypes.CFUNCTYPE(ctypes.c_char_p)(get_version)().split(b".")[:2]))
        self._function = cache(self._find)
        self.environment = self.make("CreateEnv", _FATAL_ERRORS_ONLY, b"darkparse")
        self._memory = self.make("CreateCpuMemoryInfo", 0, 0)

    def call(self, name: str, *arguments: Any) -> None:
        if status := self._function(name, len(arguments))(*arguments):
            message = ctypes.string_at(self._function("GetErrorMessage", 1)(status)).decode(errors="replace")
            self.release("Status", status)
            if "allocate" in message or "bad_alloc" in message:
                raise MemoryError(message)
            raise ModelError(f"onnxruntime cannot run this model: {' '.join(message.split())}")

    def make(self, name: str, *arguments: Any) -> int:
        result = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.byref(result))
        return result.value or 0

    def release(self, kind: str, address: int) -> None:
        self._function(f"Release{kind}", 1)(address)

    def tensor(self, array: NDArray[Any]) -> int:
        """A view of a contiguous float32 array."""
        start, shape = array.__array_interface__["data"][0], (ctypes.c_int64 * array.ndim)(*array.shape)
        return self.make("CreateTensorWithDataAsOrtValue", self._memory, start, array.nbytes, shape, array.ndim, FLOAT)

    def _find(self, name: str, arguments: int) -> Any:
        return ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * arguments)(self._table[PLACES[name]])


api = cache(Api)


class NativeSession:
    """A model that is run as it is, with the custom `operator` if there is one. `kept` is whatever must outlive it.

    With a `profile`, onnxruntime writes each node's times to a file that starts with that name, when the session ends.
    """

    def __init__(
        self, model: bytes, threads: int, operator: int = 0, kept: object = None, profile: str | None = None
    ) -> None:
        self._api = c = api()
        options, operators = c.make("CreateSessionOptions"), c.make("CreateCustomOpDomain", DOMAIN.encode())
        try:
            if operator:
                c.call("CustomOpDomain_Add", operators, operator)
                c.call("AddCustomOpDomain", options, operators)
            c.call("SetIntraOpNumThreads", options, threads)
            c.call("SetSessionLogSeverityLevel", options, _FATAL_ERRORS_ONLY)
            c.call("SetSessionGraphOptimizationLevel", options, 0)
            c.call("AddSessionConfigEntry", options, *(_SPIN_BRIEFLY if c.version >= (1, 26) else _STOP_SPINNING))
            if profile:
                c.call("EnableProfiling", options, profile if sys.platform == "win32" else os.fsencode(profile))
            with delaying_forks(), _opening:
                self._session = c.make("CreateSessionFromArray", c.environment, model, len(model), options)
        finally:
            c.release("SessionOptions", options)
        self.close = weakref.finalize(self, _release, c, self._session, operators, os.getpid(), kept)
        self.close.atexit = False  # another thread may still be running it

    def run(self, inputs: dict[bytes, NDArray[Any]], outputs: dict[bytes, NDArray[Any]]) -> None:
        """Fill the arrays of `outputs`."""
        values: list[int] = []
        try:
            values.extend(self._api.tensor(array) for array in (*inputs.values(), *outputs.values()))
            given, wanted = (_array(ctypes.c_void_p, part) for part in (values[: len(inputs)], values[len(inputs) :]))
            feeds, fetches = (_array(ctypes.c_char_p, list(arrays)) for arrays in (inputs, outputs))
            self._api.call("Run", self._session, None, feeds, given, len(inputs), fetches, len(outputs), wanted)
        finally:
            for value in values:
                self._api.release("Value", value)

    def output_shape(self, number: int) -> list[int | str | None]:
        kind = self._api.make("SessionGetOutputTypeInfo", self._session, number)
        try:
            tensor = self._api.make("CastTypeInfoToTensorInfo", kind)
            sizes = _array(ctypes.c_int64, [0] * (tensor and self._api.make("GetDimensionsCount", tensor)))
            if tensor:
                self._api.call("GetDimensions", tensor, sizes, len(sizes))
            return [size if size >= 0 else None for size in sizes]
        finally:
            self._api.release("TypeInfo", kind)


def output_shapes(graph: Graph) -> dict[str, list[int | str | None]]:
    """As far as they can be inferred without running."""
    session = NativeSession(to_proto(graph).SerializeToString(), 1)
    return {port.name: session.output_shape(number) for number, port in enumerate(graph.outputs)}


def _array(kind: Any, items: Sequence[object]) -> Any:
    return (kind * len(items))(*items)


def _release(c: Api, session: int, operators: int, process: int, _kept: object) -> None:
    if os.getpid() == process:  # a forked child would wait forever for threads that it does not have
        c.release("Session", session)
        c.release("CustomOpDomain", operators)
