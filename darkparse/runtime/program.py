"""Running a schedule in this process: its code, its memory, and the session that it is part of."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from darkparse.compiler.codegen import compiled
from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.kernel import Floats, Kernel
from darkparse.compiler.kernels.winograd.convolution import Winograd
from darkparse.compiler.lower import lower
from darkparse.compiler.plan import Declined, Output, Plan
from darkparse.compiler.schedule import FIRST_EXTERNAL_SLOT, Buffer, Call, Schedule
from darkparse.compiler.target import Target
from darkparse.graph.builder import Graph, Node, Port
from darkparse.graph.serialize import to_proto
from darkparse.runtime import c_api, machine_code, operator
from darkparse.runtime.operator import Frame, FrameLayout, Segment
from darkparse.runtime.passes import widen_halves
from darkparse.runtime.session import static_shapes

FRAME = "darkparse/frame"  # the name of the input that every node of the operator reads

_TRIAL_BATCH = 2  # tells tensors that have a row for each image from those that have one for all
_MOST_PACKERS = 4  # each holds a layer's weights twice
_FEW_TILES, _SHARING_BATCH = 16, 3
_INLINE_BYTES = 1024


def planned(graph: Graph, target: Target, precision: str = "fp32", channels_first: bool = False) -> Plan:
    """`lower`, with the shapes that onnxruntime infers."""
    if any(node.domain or node.op in ("If", "Loop", "Scan") for node in graph.nodes):
        raise Declined("it has operators of another domain, or subgraphs")  # no file may call our own operator
    graph, (image,) = widen_halves(graph), graph.inputs
    batch = replace(image, shape=(_TRIAL_BATCH, *(image.shape or ())[1:]))
    shapes = static_shapes(replace(graph, inputs=[batch]), c_api.output_shapes)
    by_image = {name: shape[1:] for name, shape in shapes.items() if shape[:1] == (_TRIAL_BATCH,)}
    return lower(graph, by_image, target, precision, channels_first)


def is_compiled(schedule: Schedule) -> bool:
    return machine_code.read(machine_code.key_of(schedule.functions)) is not None


def segments_of(schedule: Schedule, by_call: bool = False) -> list[Segment | Node]:
    """An inference schedule as its hosts, and a segment for each run of stages between them or for each call."""
    result: list[Segment | Node] = []

    def run_of(number: int) -> int:
        stage = schedule.stages[number]
        return id(stage.host or (by_call and stage.steps[0].call))

    for _, numbers in groupby(range(len(schedule.stages)), run_of):
        first, *others = numbers
        stages = schedule.stages[first : first + len(others) + 1]
        calls = list(dict.fromkeys(step.call for stage in stages for step in stage.steps))
        outputs = [call.output for call in calls if _is_tensor(call.output)]
        inputs = dict.fromkeys(one for call in calls for one in call.inputs if _is_tensor(one) and one not in outputs)
        result.append(stages[0].host or Segment(range(first, first + len(stages)), list(inputs), outputs))
    return result


def _is_tensor(buffer: Buffer) -> bool:
    return buffer.external and buffer.array is None


def graph_of(outline: Graph, steps: Sequence[Segment | Node], records: Sequence[int]) -> Graph:
    """The outline with its nodes, and with the frame as its last input. Each segment has one of the `records`."""
    nodes, starts, before = list[Node](), iter(records), list[str]()
    for step in steps:
        if isinstance(step, Segment):
            inputs, outputs = ([buffer.name for buffer in buffers] for buffers in (step.inputs, step.outputs))
            name, record = f"darkparse/{step.stages.start}", {operator.ATTRIBUTE: next(starts)}
            step = Node(operator.NAME, [FRAME, *inputs, *before], [name, *outputs], record, name, c_api.DOMAIN)
            before = [name]
        nodes.append(step)
    return replace(outline, inputs=[*outline.inputs, Port(FRAME)], nodes=nodes)


class Memory:
    """What one run at a time works in. It serves any batch up to `images`."""

    def __init__(self, program: "Program", images: int, threads: int) -> None:
        schedule, tables, self.images = program.schedule, program.tables, images
        layout = FrameLayout(schedule, tables, images, threads, schedule.workspace_bytes(images))
        self._tables, block = tables, memory.allocate((layout.bytes,), np.uint8)
        self.frame = block[: 8 * layout.frame_words].view(np.int64)
        self._shared = block[layout.shared :].view(np.float32)
        for place, word in layout.words(block.ctypes.data).items():
            self.frame[place] = word
        self.bind()

    def bind(self) -> None:
        """Look up where the arrays of the external buffers are now."""
        arrays = (buffer.array for buffer in self._tables.externals)
        addresses = [0 if array is None else array.__array_interface__["data"][0] for array in arrays]
        self.frame[Frame.SLOTS + FIRST_EXTERNAL_SLOT :] = addresses

    def array(self, buffer: Buffer) -> Floats:
        """A buffer that a host touches, in a schedule for a fixed batch."""
        start = self._tables.layout.offsets[buffer] // 4
        return self._shared[start : start + buffer.size * self.images]


class Program:
    """A schedule's code in memory. Making one fails as `compiled` does, and `pack` must follow."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule, self._threads = schedule, target.threads
        key = machine_code.key_of(schedule.functions)
        code = machine_code.cached_code(key, lambda: compiled(operator.source_of(schedule, target)))
        self._code = machine_code.Executable(code)
        self._entries = np.frombuffer(code, np.int64, operator.CALLBACKS).tolist()

    def pack(self) -> None:
        with ThreadPoolExecutor(min(self._threads, _MOST_PACKERS)) as pool:
            list(pool.map(Call.pack, self.schedule.calls))
        self.tables = self.schedule.tables()

    def session(
        self, outline: Graph, steps: Sequence[Segment | Node], threads: int, profile: str | None = None
    ) -> c_api.NativeSession:
        words, records = operator.program_words(self.tables, [step for step in steps if isinstance(step, Segment)])
        operator.link(words, self._code.address, self._entries)
        model = to_proto(graph_of(outline, steps, records)).SerializeToString()
        return c_api.NativeSession(model, threads, words.ctypes.data, (words, self._code), profile)


class NodeTime(NamedTuple):
    """`kernel` is None for a node that onnxruntime runs itself, and `reason` then says why."""

    name: str
    kernel: Kernel | None
    reason: str
    ms: float


class FusedSession:
    """A plan for inference, ready to run. Threads may share it, and it takes no lock that a fork could hold."""

    def __init__(self, plan: Plan, program: Program) -> None:
        self._plan, self._program, graph = plan, program, plan.graph
        program.pack()
        # Feeding the large constants spares onnxruntime a copy.
        fed = {name: a for name, a in graph.constants.items() if a.dtype == np.float32 and a.nbytes > _INLINE_BYTES}
        inline = {name: array for name, array in graph.constants.items() if name not in fed}
        self._outline = replace(graph, inputs=[*graph.inputs, *map(Port, fed)], constants=inline)
        self._fed = {name.encode(): np.ascontiguousarray(array) for name, array in fed.items()}
        self._sessions: dict[tuple[int, int], c_api.NativeSession] = {}
        self._idle: dict[int, list[Memory]] = {}

    @property
    def batch_size(self) -> int:
        """Several images, where much of the time goes to small feature maps whose weights they can share."""
        kernels = [call.kernel for call in self._plan.schedule.calls]
        deep = [one for one in kernels if isinstance(one, Winograd) and one.whole_batch and one.tiles <= _FEW_TILES]
        return _SHARING_BATCH if sum(one.cycles() for one in deep) > 0.3 * sum(one.cycles() for one in kernels) else 1

    def run(self, batch: Floats, threads: int) -> list[Floats]:
        """Feature maps come back as [B, C, H, W] views of channels-last arrays."""
        if (key := (os.getpid(), threads)) not in self._sessions:  # a forked child needs threads of its own
            steps = segments_of(self._plan.schedule)
            self._sessions.setdefault(key, self._program.session(self._outline, steps, threads))
        return self._run(self._sessions[key], batch, threads)

    def profile(self, batch: Floats, threads: int, runs: int) -> list[NodeTime]:
        """The median time of each call, and of each node that onnxruntime runs."""
        schedule = self._plan.schedule
        steps = segments_of(schedule, by_call=True)
        with TemporaryDirectory() as folder:
            session = self._program.session(self._outline, steps, threads, str(Path(folder, "profile")))
            for _ in range(runs):
                self._run(session, batch, threads)
            session.close()
            events = json.loads(next(Path(folder).iterdir()).read_bytes())
        times: dict[str, list[float]] = {}
        for event in events:
            times.setdefault(event["name"].removesuffix("_kernel_time"), []).append(event["dur"] / 1000)
        rows = []
        for step, node in zip(steps, graph_of(Graph(), steps, range(len(steps))).nodes, strict=True):
            call = schedule.stages[step.stages.start].steps[0].call if isinstance(step, Segment) else None
            reason, ms = self._plan.reasons.get(node.name, "a change of layout"), float(np.median(times[node.name]))
            rows.append(NodeTime(call.name, call.kernel, "", ms) if call else NodeTime(node.name, None, reason, ms))
        return rows

    def _run(self, session: c_api.NativeSession, batch: Floats, threads: int) -> list[Floats]:
        idle, images = self._idle.setdefault(threads, []), len(batch)
        try:
            room = idle.pop()
        except IndexError:
            room = None
        if not room or room.images < images:
            room = Memory(self._program, images, threads)
        room.frame[Frame.IMAGES] = images
        outputs = {output.tensor.encode(): memory.allocate((images, *output.shape)) for output in self._plan.outputs}
        feeds = {
            self._outline.inputs[0].name.encode(): np.ascontiguousarray(batch),
            FRAME.encode(): room.frame.view(np.float32),
        }
        session.run(feeds | self._fed, outputs)
        idle.append(room)
        return [_channels_first(outputs[output.tensor.encode()], output) for output in self._plan.outputs]


def _channels_first(array: Floats, output: Output) -> Floats:
    if not (view := output.view):
        return array
    pixels = array.reshape(-1, view.height, view.width, view.pixel_stride)
    return pixels[..., view.offset : view.offset + view.channels].transpose(0, 3, 1, 2)
