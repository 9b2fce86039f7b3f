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
from dataclasses import replace
from math import prod
from pathlib import Path
from unittest.mock import patch

import numpy as np

from darkparse.darknet.weights import read_weights
from darkparse.graph.body import build_graph
from darkparse.graph.builder import Port
from darkparse.kernels import memory, program
from darkparse.kernels.machine import this_machine
from darkparse.kernels.winograd import choice
from darkparse.kernels.winograd.algorithms import LARGEST_TILE
from darkparse.runtime.fused import code_cache
from darkparse.runtime.fused.plan import Output
from darkparse.runtime.fused.rules import plan
from darkparse.runtime.fused.session import FusedSession, program_of
from darkparse.runtime.session import Session
from tools.random_nets import assert_close, random_network, run_seeds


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


def any_winograd(pick):
    """A stand-in for the choice of the quickest, which maps as small as these would rarely be."""

    def candidates(direct, pooling):
        kernel = next(real(direct, pooling))
        tiles = [
            range(pooling, min(one.sweep.outputs, LARGEST_TILE) + 1, pooling) for one in (kernel.down, kernel.across)
        ]
        kernel = replace(
            kernel, down=kernel.down._replace(tile=pick(tiles[0])), across=kernel.across._replace(tile=pick(tiles[1]))
        )
        yield replace(kernel, groups=min(pick([1, 1, 2, 5]), kernel.tiles), by_filters=pick([True, False]))

    real = choice.candidates
    return candidates


def fused_and_plain(graph, seed, lanes):
    """Both ways' outputs for a random batch, and the plan. Wider vectors than this CPU has are split up by LLVM."""
    pick = random.Random(seed).choice
    machine = replace(this_machine(pick([1, 2, 3])), lanes=lanes, registers=16 if lanes == 8 else pick([16, 32]))
    allocate = fenced(pick([True, True, False]))
    batch = allocate((pick([1, 1, 2, 3]), *graph.inputs[0].shape[1:]))
    batch[:] = np.random.default_rng(seed).normal(size=batch.shape)
    with (
        patch.object(memory, "allocate", allocate),
        patch.object(program, "can_start_python", lambda: False),
        patch.object(code_cache, "cached_code", lambda _, make: make()),
        patch.object(choice, "candidates", any_winograd(pick)),
        patch.object(choice, "_LEAST_GAIN", pick([0, 0, 0, 100])),
        patch("darkparse.kernels.machine._CYCLES_AN_ITEM", pick([100, 30_000])),
    ):
        planned = plan(graph, machine)
        if not planned.layers:
            return [], [], planned
        for layer in planned.layers * pick([0, 1, 1]):  # as outputs, their maps each have fences of their own
            shape = (*layer.kernel.shape[:2], layer.kernel.pitch)
            planned.outputs.append(Output(layer.node.outputs[0], shape))
        planned.graph.outputs = [Port(name) for name in dict.fromkeys(output.tensor for output in planned.outputs)]
        found = FusedSession(planned, program_of(planned)).run(batch, pick([1, 2, 3]))
    plain = Session(graph, "cpu", 1, optimise=False)
    expected = map(np.concatenate, zip(*(plain.run({graph.inputs[0].name: one[None]}) for one in batch), strict=True))
    return found[: len(graph.outputs)], list(expected), planned


def check(seed):
    """The kernels that ran. A wrong answer is an AssertionError."""
    text, network, weights = random_network(seed)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "random.weights").write_bytes(weights)
        shown = [placed.index for placed in network.layers if seed // 3 % 3 == 0 or placed is network.layers[-1]]
        graph = build_graph(network, read_weights(Path(folder, "random.weights"), network), shown)
    found, expected, planned = fused_and_plain(graph, seed, (4, 8, 16)[seed % 3])
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, f"seed {seed}\n{text}")
    return planned.kernels


if __name__ == "__main__":
    run_seeds(check, __doc__)
