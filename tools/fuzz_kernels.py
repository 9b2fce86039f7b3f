"""Run random networks on the kernels and on onnxruntime's plain operators, and compare.

python -m tools.fuzz_kernels [--first SEED] [--count 5000]

Generated code checks no bounds. So the image, each constant, the workspace and each kernel's output start or end at a
page that may not be touched, and start out as NaN. Vector width, threads, batch and tiles vary with the seed.
"""

import ctypes
import mmap
import random
import sys
import tempfile
from dataclasses import fields, replace
from math import prod
from pathlib import Path
from unittest.mock import patch

import numpy as np

from darkparse.compiler import codegen
from darkparse.compiler.kernels import choice, memory
from darkparse.compiler.kernels.direct import Direct
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.target import this_cpu
from darkparse.darknet.weights import read_weights
from darkparse.export import int8
from darkparse.export.int8 import peaks
from darkparse.graph.body import build_graph
from darkparse.runtime import machine_code
from darkparse.runtime.program import FusedSession, Program, planned
from darkparse.runtime.session import Session
from tools.random_nets import SMOOTH, TOLERANCE, assert_close, random_network, run_seeds

PRECISIONS = "fp32", "int16", "int8"
INT16_TOLERANCE = 3e-3  # of a layer's largest value
PIECEWISE_LINEAR = ["leaky", "relu", "relu6", "hardtan"]


def fenced(at_end):
    """A stand-in for `memory.allocate`."""

    def allocate(shape, dtype=np.float32):
        size, page = prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
        room = np.frombuffer(mmap.mmap(-1, (size // page + 3) * page), np.uint8)
        room[page:-page] = 255
        for fence in (room[:page], room[-page:]):
            start, length = ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page)
            if sys.platform == "win32":
                assert ctypes.windll.kernel32.VirtualProtect(start, length, 1, ctypes.byref(ctypes.c_ulong()))
            else:
                assert ctypes.CDLL(None).mprotect(start, length, 0) == 0
        return np.ndarray(shape, dtype, room, len(room) - page - size if at_end else page)

    return allocate


def give_each_its_own(schedule, images):
    """In place of the memory that buffers share, so that each has fences."""
    used = [buffer for call in schedule.calls for buffer in call.buffers]
    for buffer in (*used, *(buffer for stage in schedule.stages for buffer in stage.touched)):
        if buffer.size and not buffer.external:
            shape, dtype = (buffer.size * images**buffer.per_image,), np.uint8 if buffer.type.bytes == 1 else np.float32
            buffer.external, buffer.array = True, memory.allocate(shape, dtype)


def any_winograd(pick):
    """A stand-in for the choice of the quickest, which maps as small as these would rarely be."""

    def candidates(direct, pooling, kind=Winograd):
        kernel = next(real(direct, pooling, kind))
        tiles = [
            range(pooling, min(one.window.outputs, kind.largest_tile) + 1, pooling)
            for one in (kernel.along_y, kernel.along_x)
        ]
        kernel = replace(
            kernel,
            along_y=kernel.along_y._replace(tile=pick(tiles[0])),
            along_x=kernel.along_x._replace(tile=pick(tiles[1])),
        )
        yield replace(kernel, groups=min(pick([1, 1, 2, 5]), kernel.tiles), by_filters=pick([True, False]))

    real = choice.candidates
    return candidates


def slowest(direct, pooling):
    """A stand-in for the quickest kernel in floats, which every one in int16 beats."""
    return Slow(**{field.name: getattr(direct, field.name) for field in fields(direct)})


class Slow(Direct):
    def cycles(self):
        return 1e6 * super().cycles()


def fused_and_plain(graph, seed, lanes, precision="fp32"):
    """Both ways' outputs for a random batch, and the plan. Wider vectors than this CPU has are split up by LLVM."""
    pick = random.Random(seed).choice
    target = replace(this_cpu(pick([1, 2, 3])), lanes=lanes, registers=16 if lanes == 8 else pick([16, 32]))
    if target.has("avx512vnni") and pick([True, False]):  # as a CPU without VNNI multiplies integers
        target = replace(target, features=target.features.replace(",+avx512vnni,+fast-dpwssd", ""))
    if precision != "fp32":  # LLVM cannot split up the instructions for integers
        target = replace(target, lanes=min(lanes, this_cpu(1).lanes))
    allocate = fenced(pick([True, True, False]))
    batch = allocate((pick([1, 1, 2, 3]), *graph.inputs[0].shape[1:]))
    batch[:] = np.random.default_rng(seed).normal(size=batch.shape)
    with (
        patch.object(memory, "allocate", allocate),
        patch.object(codegen, "can_start_python", lambda: False),
        patch.object(machine_code, "cached_code", lambda _, make: make()),
        patch.object(choice, "candidates", any_winograd(pick)),
        patch.object(choice, "_LEAST_GAIN", pick([0, 0, 0, 100])),
        patch("darkparse.compiler.kernels.winograd.int16._MOST_STORED_PAIRS", pick([0, 2**20])),
        patch("darkparse.compiler.kernels.int16._BEST_ROW", pick([16, 64, 256])),
        patch.object(choice, "_in_floats", choice._in_floats if precision != "int16" else slowest),
        patch("darkparse.compiler.target._CYCLES_PER_ITEM", pick([100, 30_000])),
    ):
        plan = planned(graph, target, precision)
        if not plan.schedule.calls:
            return [], [], plan
        if pick([0, 1, 1]):
            give_each_its_own(plan.schedule, len(batch))
        found = FusedSession(plan, Program(plan.schedule, target)).run(batch, pick([1, 2, 3]))
    plain = Session(graph, "cpu", 1, optimise=False)
    expected = map(np.concatenate, zip(*(plain.run({graph.inputs[0].name: one[None]}) for one in batch), strict=True))
    return found, list(expected), plan


def in_int8(graph, seed):
    """Every scale is a power of two and no sum lies on a boundary, so no last bit decides how a value is rounded."""
    image = np.random.default_rng(seed).normal(size=graph.inputs[0].shape[1:]).astype(np.float32)
    scales = int8.activation_scales(graph, peaks(graph, [image]))
    scales = {name: 2.0 ** round(np.log2(scale)) for name, scale in scales.items()}
    chosen = {}
    for node in int8.inner_convolutions(graph):
        weights, bias = (graph.constants[name] for name in node.inputs[1:])
        per_filter = 2 ** np.ceil(np.log2(np.abs(weights).max((1, 2, 3)) / 63))
        unit, integers = per_filter * scales[node.inputs[0]], np.rint(weights / per_filter[:, None, None, None])
        chosen[node.name] = int8.Quantized(integers.astype(np.int8), per_filter, (np.rint(bias / unit) + 0.25) * unit)
    return int8.rewritten(graph, chosen, scales)


def check(seed, precision="fp32"):
    """The kernels that ran. A wrong answer is an AssertionError."""
    text, network, weights = random_network(seed, activations=PIECEWISE_LINEAR if precision == "int8" else SMOOTH)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "random.weights").write_bytes(weights)
        shown = [placed.index for placed in network.layers if seed // 3 % 3 == 0 or placed is network.layers[-1]]
        graph = build_graph(network, read_weights(Path(folder, "random.weights"), network), shown)
    graph = in_int8(graph, seed) if precision == "int8" else graph
    found, expected, plan = fused_and_plain(graph, seed, (4, 8, 16)[seed % 3], precision)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(
            ours, theirs, f"seed {seed} in {precision}\n{text}", INT16_TOLERANCE if precision == "int16" else TOLERANCE
        )
    return plan.kernels


if __name__ == "__main__":
    run_seeds(lambda seed: [check(seed, precision) for precision in PRECISIONS], __doc__)
