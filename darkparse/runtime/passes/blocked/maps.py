"""Feature maps in the layout of onnxruntime's fastest CPU kernels.

Those kernels store channels in blocks of one vector register: a tensor that claims the shape [N, C, H, W] really holds
[N, C / block, H, W, block]. Reshapes are free, so data that moves in whole blocks can be shown to them in any shape.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import ModelError
from darkparse.graph.builder import Graph, Operand, Value
from darkparse.runtime.session import Session

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

OUTSIDE = -1
"""An index that reads as zero."""


def blocked_op(op: str, x: Value, *others: Operand, **attributes: Any) -> Value:
    return x.op(op, *others, domain="com.microsoft.nchwc", **attributes)


@cache
def block_size() -> int:
    """Channels in a block: 16 with AVX-512, 8 on other x86-64 CPUs, and fewer or 0 elsewhere."""
    graph = Graph()
    graph.output(blocked_op("ReorderInput", graph.input("x", (1, 4, 1, 1))), "y")
    try:
        return int(Session(graph, "cpu", 1).run({"x": np.zeros((1, 4, 1, 1), np.float32)})[0].shape[1])
    except ModelError:
        return 0


def whole_blocks(channels: int) -> int:
    return channels + -channels % block_size()


def aligned_zeros(*shape: int) -> Floats:
    """Starts on a cache line, so that no vector load straddles two."""
    memory = np.zeros(prod(shape) + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + prod(shape)].reshape(shape)


def zero_extended(array: Floats, *lengths: int) -> Floats:
    """`array` with its leading axes brought up to these lengths."""
    if array.shape[: len(lengths)] == lengths:
        return array
    extended = np.zeros(lengths + array.shape[len(lengths) :], np.float32)
    extended[tuple(map(slice, array.shape))] = array
    return extended


@dataclass(frozen=True, eq=False)
class Map:
    """A batch of feature maps whose pixels may be stored in any order, among unused ones.

    Winograd's products leave pixels in tile order. Most operators do not care, so they are moved only when needed.
    """

    value: Value
    channels: int
    """Those that the last block holds beyond this count are finite and meaningless."""
    grid: tuple[int, int, int]
    """The N, H and W that `value` claims."""
    slots: Indices
    """For each [image, y, x], its place in the flattened grid."""

    @staticmethod
    def ordered(value: Value, shape: tuple[int, ...]) -> Map:
        images, channels, height, width = shape
        grid = (images, height, width)
        return Map(value, channels, grid, np.arange(prod(grid), dtype=np.int32).reshape(grid))

    @staticmethod
    def by_rows(value: Value, shape: tuple[int, ...], band: int) -> Map:
        """Each row poses as an image. Unused ones fill up the last band of each real image."""
        images, channels, height, width = shape
        grid = (images * (height + -height % band), 1, width)
        return Map(value, channels, grid, np.arange(prod(grid), dtype=np.int32).reshape(images, -1, width)[:, :height])

    @property
    def shape(self) -> tuple[int, int, int, int]:
        images, height, width = self.slots.shape
        return images, self.channels, height, width

    def shares_slots(self) -> bool:
        return bool(np.bincount(self.slots.ravel()).max() > 1)

    def is_laid_out_like(self, other: Map) -> bool:
        return self.grid == other.grid and np.array_equal(self.slots, other.slots)

    def laid_out_like(self, other: Map) -> Map:
        """`other` must give each pixel a slot of its own."""
        if self.is_laid_out_like(other):
            return self
        sources = np.zeros(prod(other.grid), np.int32)
        sources[other.slots] = self.slots
        count, height, width = other.grid
        value = self.gather(sources.reshape(count, -1)).reshape(count, whole_blocks(self.channels), height, width)
        return replace(other, value=value, channels=self.channels)

    def in_order(self) -> Map:
        return self.laid_out_like(Map.ordered(self.value, self.shape))

    def halved(self) -> Map | None:
        """A 2x2 max-pool of stride 2, where rows are stored one after another and so pair up without being moved."""
        count, width = self.grid[0], self.shape[3]
        if self.grid[1:] != (1, width) or count % 2:
            return None
        pair = self.slots[:, ::2, :1] // (2 * width)
        if not np.array_equal(self.slots.ravel(), (pair * 2 * width + np.arange(2 * width)).ravel()):
            return None
        pairs = self.value.reshape(count // 2, block_size(), 2, -1)
        value = blocked_op("MaxPool", pairs, kernel_shape=[2, 2], strides=[2, 2]).reshape(count // 2, -1, 1, width // 2)
        slots = (pair * (width // 2) + np.arange(width // 2)).astype(np.int32)
        return Map(value, self.channels, (count // 2, 1, width // 2), slots)

    def gather(self, slots: Indices) -> Value:
        """The pixels at `slots` [..., n], stored as [..., C / block, n, block]. The result is yet to be reshaped."""
        block = block_size()
        blocks, area = whole_blocks(self.channels) // block, self.grid[1] * self.grid[2]
        count = self.grid[0] * blocks * area
        first = (slots // area * blocks * area + slots % area)[..., None, :]
        rows = first + np.arange(blocks, dtype=np.int32)[:, None] * area
        if (outside := slots == OUTSIDE).any():
            padded = self.value.reshape(count, block).op("Concat", np.zeros((1, block), np.float32), axis=0)
            return padded.op("Gather", np.where(outside[..., None, :], count, rows).ravel())
        # Rows that stay together are copied together.
        rows = rows.ravel()
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        run = int(np.gcd.reduce(np.r_[starts, rows[starts], rows.size, count]))
        if run == rows.size == count:
            return self.value
        return self.value.reshape(-1, run * block).op("Gather", rows[::run] // run)
