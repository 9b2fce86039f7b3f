"""Running a plan."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.graph.builder import Graph, Port
from darkparse.graph.serialize import to_proto
from darkparse.kernels import memory
from darkparse.kernels.emitter import Module
from darkparse.kernels.kernel import Floats, Kernel
from darkparse.kernels.program import Program, compiled
from darkparse.kernels.winograd.convolution import Winograd
from darkparse.runtime.fused import code_cache, operator
from darkparse.runtime.fused.c_api import NativeSession
from darkparse.runtime.fused.placing import place_maps
from darkparse.runtime.fused.plan import FusedLayer, Plan

_MOST_PACKERS = 4  # each holds a layer's weights twice
_FEW_TILES, _SHARING_BATCH = 16, 3
_INLINE_BYTES = 1024


class NodeTime(NamedTuple):
    """`kernel` is None for a node that onnxruntime runs itself, and `reason` then says why."""

    name: str
    kernel: Kernel | None
    reason: str
    ms: float


class FusedSession:
    """It may be shared between threads. It takes the layers' parameters out of the plan, so that they can be freed."""

    def __init__(self, plan: Plan, program: Program) -> None:
        self._plan, self._kernels, self._placing = plan, plan.kernels, place_maps(plan)
        entries = iter(program.entries)
        self._operator = operator.operator_struct(list(islice(entries, operator.CALLBACKS)))
        functions = {kernel: list(islice(entries, len(kernel.phases()))) for kernel in self._kernels}
        self._kept: list[object] = [program, self._operator]
        with ThreadPoolExecutor(min(self._kernels[0].machine.threads, _MOST_PACKERS)) as pool:
            before: list[str] = []
            for layer, constants in zip(plan.layers, pool.map(_pack, plan.layers), strict=True):
                node = layer.node
                places = [self._placing.starts.get(name, -1) for name in (*node.outputs, *node.inputs[1:])]
                record = operator.record(layer.kernel, places, functions[layer.kernel], constants)
                self._kept += record, constants
                node.attributes[operator.ATTRIBUTE] = record.ctypes.data
                node.inputs, before = node.inputs + before, node.outputs  # holds the layers to their order
        self._model, self._fed = _serialised(plan.graph)
        self._sessions: dict[tuple[int, int], NativeSession] = {}
        self._idle: dict[int, list[tuple[int, Floats]]] = {}
        self._lock = Lock()

    @property
    def batch_size(self) -> int:
        """Several images, where much of the time goes to small maps whose weights they can share."""
        kernels = [layer.kernel for layer in self._plan.layers]
        deep = [one for one in kernels if isinstance(one, Winograd) and one.whole_batch and one.tiles <= _FEW_TILES]
        return _SHARING_BATCH if sum(map(Winograd.cycles, deep)) > 0.3 * sum(one.cycles() for one in kernels) else 1

    def run(self, batch: Floats, threads: int) -> list[Floats]:
        """Maps come back as [B, C, H, W] views of channels-last arrays."""
        with self._lock:
            if (key := (os.getpid(), threads)) not in self._sessions:  # a forked child needs threads of its own
                self._sessions[key] = self._open(threads)
        return self._run(self._sessions[key], batch, threads)

    def profile(self, batch: Floats, threads: int, runs: int) -> list[NodeTime]:
        """Each node's median time."""
        with TemporaryDirectory() as folder:
            session = self._open(threads, str(Path(folder, "profile")))
            for _ in range(runs):
                self._run(session, batch, threads)
            session.close()
            events = json.loads(next(Path(folder).iterdir()).read_bytes())
        times: dict[str, list[float]] = {}
        for event in events:
            times.setdefault(event["name"].removesuffix("_kernel_time"), []).append(event["dur"] / 1000)
        kernels, reasons = {layer.node.name: layer.kernel for layer in self._plan.layers}, self._plan.reasons
        return [
            NodeTime(name, kernels.get(name), reasons.get(name, "a change of layout"), float(np.median(times[name])))
            for name in (node.name for node in self._plan.graph.nodes)
        ]

    def _open(self, threads: int, profile: str | None = None) -> NativeSession:
        return NativeSession(self._model, threads, self._operator.ctypes.data, self._kept, profile)

    def _run(self, session: NativeSession, batch: Floats, threads: int) -> list[Floats]:
        idle, images = self._idle.setdefault(threads, []), len(batch)
        with self._lock:
            room, workspace = idle.pop() if idle else (0, batch)
        if room < images:
            room, workspace = images, operator.workspace(self._kernels, self._placing.floats, images, threads)
        operator.set_images(workspace, images)
        outputs = {output.tensor.encode(): memory.allocate((images, *output.shape)) for output in self._plan.outputs}
        image_name, workspace_name = (port.name.encode() for port in self._plan.graph.inputs)
        session.run({image_name: np.ascontiguousarray(batch), workspace_name: workspace} | self._fed, outputs)
        idle.append((room, workspace))
        return [
            array if output.channels is None else array[..., output.channels].transpose(0, 3, 1, 2)
            for output in self._plan.outputs
            for array in [outputs[output.tensor.encode()]]
        ]


def program_of(plan: Plan) -> Program:
    code = code_cache.cached_code(code_cache.key_of(plan.kernels), partial(_compile, plan.kernels))
    return Program(code, operator.CALLBACKS + sum(len(kernel.phases()) for kernel in plan.kernels))


def is_compiled(plan: Plan) -> bool:
    return code_cache.read(code_cache.key_of(plan.kernels)) is not None


def _serialised(graph: Graph) -> tuple[bytes, dict[bytes, Floats]]:
    """The model, and the large constants that it must be fed. Feeding them spares onnxruntime a copy."""
    fed = {name: a for name, a in graph.constants.items() if a.dtype == np.float32 and a.nbytes > _INLINE_BYTES}
    inline = {name: array for name, array in graph.constants.items() if name not in fed}
    model = to_proto(replace(graph, inputs=[*graph.inputs, *map(Port, fed)], constants=inline))
    return model.SerializeToString(), {name.encode(): np.ascontiguousarray(array) for name, array in fed.items()}


def _pack(layer: FusedLayer) -> list[NDArray[Any]]:
    parameters, layer.parameters = layer.parameters, []
    return layer.kernel.constants(*parameters)


def _compile(kernels: list[Kernel]) -> bytes:
    module = Module(kernels[0].machine)
    entries = operator.define_callbacks(module)
    for kernel in kernels:
        entries += [module.define((kernel, n), phase.as_function) for n, phase in enumerate(kernel.phases())]
    return compiled(module, entries)
