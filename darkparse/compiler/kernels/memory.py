"""Arrays for generated code to work on, and copying in that code."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from darkparse.compiler.ir import Function, Number, Pointer, Vector
from darkparse.compiler.target import round_up

_ALIGNMENT = 64


def allocate(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array that starts on a cache line. Every buffer that a kernel sees comes from here or from onnxruntime."""
    size = prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _ALIGNMENT)


def placed(values: NDArray[Any]) -> NDArray[Any]:
    result = allocate(values.shape, values.dtype)
    result[...] = values
    return result


def zeros(count: int) -> NDArray[Any]:
    return placed(np.zeros(count, np.float32))


def in_panels(filters: NDArray[Any], panel: int) -> NDArray[Any]:
    """[filter, ...] as [panel, ..., filter within the panel]. The last panel is filled up with zeros."""
    whole, count = len(filters) // panel * panel, round_up(len(filters), panel) // panel
    result = allocate((count, *filters.shape[1:], panel), filters.dtype)
    result[: whole // panel] = np.moveaxis(filters[:whole].reshape(-1, panel, *filters.shape[1:]), 1, -1)
    if whole < len(filters):
        result[-1] = 0
        result[-1, ..., : len(filters) - whole] = np.moveaxis(filters[whole:], 0, -1)
    return result


def copy(
    code: Function, destination: Pointer, source: Pointer, count: int, change: Callable[[Vector], Vector] = lambda x: x
) -> None:
    _write_exactly(code, destination, count, lambda at, lanes: change((source + at).load(lanes)))


def clear(code: Function, destination: Pointer, count: int) -> None:
    _write_exactly(code, destination, count, lambda _, lanes: code.vector(0, lanes))


def _write_exactly(code: Function, destination: Pointer, count: int, value: Callable[[Number, int], Vector]) -> None:
    """Where vectors do not divide the count, the last one overlaps the one before."""
    if count:
        lanes = min(code.module.target.lanes, 1 << count.bit_length() - 1)
        with code.loop(0, count - lanes + 1, lanes) as at:
            (destination + at).store(value(at, lanes))
        if count % lanes:
            (destination + (count - lanes)).store(value(count - lanes, lanes))
