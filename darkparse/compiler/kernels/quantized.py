"""Convolution in int8, where one instruction multiplies four channels and adds them up.

Everything but the arithmetic is the direct kernel's. The sums are exact, so they do not depend on how work is cut up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.ir import F32, I8, I32, Int, NumberType, Pointer, Vector
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.kernels.kernel import Task, zero_point
from darkparse.compiler.target import round_up

LARGEST_WEIGHT = 63  # AVX2 adds each two products in 16 bits


@dataclass(frozen=True)
class Int8Direct(Direct):
    """Its sources are quantized with one scale, and each can be read up to a multiple of four channels.

    Its parameters are int8 weights, the bias, and the per-filter scale of its sums.
    """

    @property
    def operand_type(self) -> NumberType:
        return I8

    @property
    def channels_per_step(self) -> int:
        return 4

    @property
    def depths(self) -> list[int]:
        return [round_up(view.channels, 4) for view in self.sources]

    def multiplying_cycles(self) -> float:
        return super().multiplying_cycles() / self.target.int8_gain

    def constants(self, *parameters: NDArray[Any]) -> list[NDArray[Any]]:
        (weights, bias, scales), panel = parameters, self.microtile.panel
        padded = np.zeros((self.filters, *weights.shape[2:], sum(self.depths)), np.int8)
        read = written = 0
        for view, depth in zip(self.sources, self.depths, strict=True):
            padded[..., written : written + view.channels] = np.moveaxis(weights[:, read : read + view.channels], 1, 3)
            read, written = read + view.channels, written + depth
        starts = padded.reshape(self.filters, -1).sum(1, np.int32) * np.int32(-zero_point(self.target))
        packed, starts, scales, bias = (
            memory.in_panels(one, panel) for one in (padded.view(np.int32), starts, scales, bias)
        )
        padding = self.sources[0].zeros(self.target, max(self.depths))
        return [packed, starts, memory.placed(self._pixels_read()), memory.placed(padding), scales, bias]

    def load_bias(self, start: Pointer) -> list[Vector]:
        return self.microtile.load_row(start.to(I32))

    def as_floats(self, task: Task, sums: list[Vector], channel: Int) -> list[Vector]:
        scales, biases = (self.microtile.load_row(one + channel) * self.microtile.rows for one in task.constants(6)[4:])
        return list(map(Vector.fma, (total.convert(F32) for total in sums), scales, biases))

    def __str__(self) -> str:
        return "direct int8"
