"""The one custom operator, `Fused`. It is machine code too, so no Python runs between layers.

A node's attribute `record` is the address of an array that names the kernel's phases and constants. Its first input is
the workspace, then come the kernel's maps. Any further input only makes it wait for the node that gives it.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.kernels import kernel, memory
from darkparse.kernels.emitter import Function, Module
from darkparse.kernels.machine import LINE, round_up
from darkparse.kernels.values import Int, Number, Pointer
from darkparse.runtime.fused import c_api

DOMAIN, NAME, ATTRIBUTE = c_api.DOMAIN, "Fused", "record"
MOST_INPUTS = 32

_Words = NDArray[np.int64]

_Record = IntEnum("_Record", "API INPUTS HEIGHT WIDTH PITCH PHASES PLACES", start=0)
_Phase = IntEnum("_Phase", "FUNCTION ITEMS WHOLE_BATCH", start=0)
_Header = IntEnum("_Header", "IMAGES THREADS FLOATS_A_THREAD MAPS", start=0)
_Job = IntEnum("_Job", "PHASE WORKSPACE BUFFERS", start=0)

_OPERATOR_VERSION, _OPERATOR_WORDS = 16, 24  # of the struct OrtCustomOp. Our two strings follow it
_NAME_AT, _ATTRIBUTE_AT = _OPERATOR_WORDS, _OPERATOR_WORDS + 1
_VARIADIC = 2


def define_callbacks(module: Module) -> list[str]:
    """The functions of the struct OrtCustomOp, in its order."""

    def always(number: int) -> str:
        return module.define(("always", number), lambda _: number)

    callbacks = {
        "CreateKernel": always(0),
        "GetName": module.define("name", lambda code: code.pointer_argument().plus_bytes(8 * _NAME_AT)),
        "GetExecutionProviderType": always(0),
        "GetInputType": always(c_api.FLOAT),
        "GetInputTypeCount": always(1),
        "GetOutputType": always(c_api.FLOAT),
        "GetOutputTypeCount": always(1),
        "KernelCompute": always(0),
        "KernelDestroy": always(0),
        "GetInputCharacteristic": always(_VARIADIC),
        "GetOutputCharacteristic": always(0),
        "GetInputMemoryType": always(0),
        "GetVariadicInputMinArity": always(1),
        "GetVariadicInputHomogeneity": always(1),
        "GetVariadicOutputMinArity": always(1),
        "GetVariadicOutputHomogeneity": always(1),
        "CreateKernelV2": module.define("create", _create),
        "KernelComputeV2": module.define("compute", _compute),
    }
    return list(callbacks.values())


CALLBACKS = 18


def operator_struct(callbacks: Sequence[int]) -> _Words:
    words = np.zeros(_OPERATOR_WORDS + 2, np.int64)
    words[: 1 + len(callbacks)] = _OPERATOR_VERSION, *callbacks
    words[[_NAME_AT, _ATTRIBUTE_AT]] = np.array([NAME, ATTRIBUTE], "S8").view(np.int64)
    words[[1, 8]] = 0  # without CreateKernel and KernelCompute, onnxruntime takes the two that can report errors
    return words


def record(
    layer: kernel.Kernel, places: Sequence[int], functions: Sequence[int], constants: Sequence[NDArray[Any]]
) -> _Words:
    """`places` are where its output and then each input start among the workspace's maps, or -1 for a tensor.

    `functions` are the addresses of its phases. The addresses of the constants come last.
    """
    phases = [(code, phase.items, phase.whole_batch) for code, phase in zip(functions, layer.phases(), strict=True)]
    height = layer.shape[0] if places[0] < 0 else 0  # the tensor of a map in the workspace is empty
    start = 0, len(places) - 1, height, layer.shape[1], layer.pitch, len(phases)
    return np.array([*start, *places, *np.ravel(phases), *(array.ctypes.data for array in constants)], np.int64)


def workspace(layers: Sequence[kernel.Kernel], map_floats: int, images: int, threads: int) -> NDArray[np.float32]:
    """A header, then for each thread its count of items taken and its own memory, what phases share, and the maps.

    All layers use the same one, so a thread's part stays in its cache.
    """
    own = LINE + round_up(max(1, *(layer.workspace_floats(images) for layer in layers)), LINE)
    maps = LINE + threads * own + round_up(images * max(layer.shared_floats() for layer in layers), LINE)
    floats = memory.allocate((maps + images * map_floats,))
    floats[:LINE].view(np.int64)[: len(_Header)] = images, threads, own, maps
    return floats


def set_images(workspace: NDArray[np.float32], images: int) -> None:
    """A workspace serves any batch up to the one that it was made for."""
    workspace[:LINE].view(np.int64)[_Header.IMAGES] = images


def _call_api(code: Function, table: Pointer, name: str, *arguments: Number | Pointer) -> None:
    """An error goes back to onnxruntime."""
    status = code.call(table.pointer(c_api.PLACES[name]), *arguments)
    with code.when(~status.equals(0)):
        code.leave(status)


def _create(code: Function) -> int:
    operator, table, node, result = (code.pointer_argument() for _ in range(4))
    _call_api(code, table, "KernelInfoGetAttribute_int64", node, operator.plus_bytes(8 * _ATTRIBUTE_AT), result)
    result.pointer().set_word(_Record.API, table)
    return 0


def _compute(code: Function) -> int:
    layer, context = code.pointer_argument(), code.pointer_argument()
    table, value, shape = layer.pointer(_Record.API), code.local(2), code.local(8)
    job = code.local(2 * (_Job.BUFFERS + kernel.FIRST_INPUT + MOST_INPUTS))

    def fetch(getter: str, target: Number, *arguments: Number | Pointer) -> None:
        _call_api(code, table, getter, context, *arguments, value)
        _call_api(code, table, "GetTensorMutableData", value.pointer(), job + target * 2)

    def look_in_workspace(place: Int, target: Number) -> None:
        with code.when(place > -1):
            job.set_word(target, header + (header.word(_Header.MAPS) + place * header.word(_Header.IMAGES)))

    fetch("KernelContext_GetInput", _Job.WORKSPACE, 0)
    header, inputs = job.pointer(_Job.WORKSPACE), layer.word(_Record.INPUTS)
    with code.loop(0, inputs) as number:
        place, target = layer.word(number + (_Record.PLACES + 1)), number + (_Job.BUFFERS + kernel.FIRST_INPUT)
        with code.when(place < 0):
            fetch("KernelContext_GetInput", target, number + 1)
        look_in_workspace(place, target)
    shape.set_word(0, header.word(_Header.IMAGES))
    for axis, field in enumerate((_Record.HEIGHT, _Record.WIDTH, _Record.PITCH), 1):
        shape.set_word(axis, layer.word(field))
    fetch("KernelContext_GetOutput", _Job.BUFFERS + kernel.OUTPUT, 0, shape, 4)
    look_in_workspace(layer.word(_Record.PLACES), _Job.BUFFERS + kernel.OUTPUT)
    threads, phases = header.word(_Header.THREADS), layer + (inputs + (_Record.PLACES + 1)) * 2
    job.set_word(_Job.BUFFERS + kernel.SHARED, _memory_of(header, threads))
    job.set_word(_Job.BUFFERS + kernel.CONSTANTS, phases + layer.word(_Record.PHASES) * (2 * len(_Phase)))
    work = code.module.define("work", _work)
    with code.loop(0, layer.word(_Record.PHASES)) as number:
        job.set_word(_Job.PHASE, phase := phases + number * (2 * len(_Phase)))
        with code.loop(0, threads) as thread:
            _memory_of(header, thread).set_word(0, 0)
        alone = _items(phase, header).at_most(threads).equals(1)
        with code.when(alone):
            code.call(work, job, 0)
        with code.when(~alone):
            _call_api(code, table, "KernelContext_ParallelFor", context, code.address_of(work), threads, 0, job)
    return 0


def _work(code: Function) -> None:
    """One thread's part of a phase.

    It starts on its own share of the items, whose input is likely to be in its cache, and then helps with the others'.
    So a slow or busy core holds up only the item that it has begun.
    """
    job, thread = code.pointer_argument(), code.int_argument()
    phase, header = job.pointer(_Job.PHASE), job.pointer(_Job.WORKSPACE)
    threads, items, each = header.word(_Header.THREADS), _items(phase, header), phase.word(_Phase.ITEMS)
    own, images = _memory_of(header, thread) + LINE, header.word(_Header.IMAGES)
    own.set_word(0, 0)
    with code.flushing_denormals(), code.loop(thread, thread + threads) as turn, code.repeat() as go_on_if:
        owner = turn % threads
        first, last = (((owner + n) * items + threads - 1) // threads for n in (0, 1))
        item = first + _memory_of(header, owner).take_next()
        go_on_if(item < last)
        code.call(phase.pointer(_Phase.FUNCTION), job + 2 * _Job.BUFFERS, own, item % each, item // each, images)


def _items(phase: Pointer, header: Pointer) -> Int:
    return phase.word(_Phase.ITEMS) * phase.word(_Phase.WHOLE_BATCH).equals(0).choose(header.word(_Header.IMAGES), 1)


def _memory_of(header: Pointer, thread: Int) -> Pointer:
    return header + (thread * header.word(_Header.FLOATS_A_THREAD) + LINE)
