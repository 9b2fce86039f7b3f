"""Running a graph on the CPU, with its early layers worked one picture at a time on each core.

A whole batch of large maps does not fit the cache, and a picture does. `Apart` hands a batch's pictures out, every node
that reads its result runs once a picture, and `Together` stacks the results in order. These two are not operators:
the graph is cut at them into stages, each of which is a session.
"""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from darkparse.graph.builder import Graph, Node, Port
from darkparse.runtime.session import Feeds, Session

Tensors = dict[str, Any]
"""An array, or a list with an array for each picture."""

_HEAVY = ("Conv", "Gemm", "MatMul")  # a stage without these is too brief to wake other threads for


@dataclass
class _Stage:
    """Stages alternate: the even ones run once, and the odd ones once a picture."""

    moves: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)
    """What is still needed afterwards."""
    session: Session | None = None


class Staged:
    def __init__(self, graph: Graph, pool: Executor, threads: int) -> None:
        self._graph, self._pool, self._threads = graph, pool, threads
        self._stages: list[_Stage] = []

    def run(self, given: Tensors) -> Tensors:
        """Takes the tensors out of `given`, so that each is freed after its last use."""
        tensors = {port.name: given.pop(port.name) for port in self._graph.inputs}
        self._stages = self._stages or _plan(self._graph, {name for name in tensors if isinstance(tensors[name], list)})
        for stage in self._stages:
            for move in stage.moves:
                source = tensors[move.inputs[0]]
                tensors[move.outputs[0]] = list(source[:, None]) if move.op == "Apart" else np.concatenate(source)
            if stage.nodes:
                tensors.update(
                    zip(stage.outputs, self._run(stage, {name: tensors[name] for name in stage.inputs}), strict=True)
                )
            tensors = {name: tensor for name, tensor in tensors.items() if name in stage.kept}
        return {port.name: tensors[port.name] for port in self._graph.outputs}

    def _run(self, stage: _Stage, feeds: Tensors) -> list[Any]:
        apart = {name: parts for name, parts in feeds.items() if isinstance(parts, list)}
        if not apart:
            heavy = any(node.op in _HEAVY for node in stage.nodes)
            return self._session(stage, feeds, self._threads if heavy else 1).run(feeds)
        each = [feeds | dict(zip(apart, parts, strict=True)) for parts in zip(*apart.values(), strict=True)]
        return [*map(list, zip(*self._pool.map(self._session(stage, each[0], 1).run, each), strict=True))]

    def _session(self, stage: _Stage, feeds: Feeds, threads: int) -> Session:
        """Made on first use, when the types and shapes of its inputs can be seen."""
        if not stage.session:
            inputs = [Port(name, array.shape, array.dtype.type) for name, array in feeds.items()]
            outputs = [Port(name, dtype=np.void) for name in stage.outputs]
            graph = replace(self._graph, nodes=stage.nodes).cut(inputs, outputs)
            stage.session = Session(graph, "cpu", threads, optimise=False, spin=False, deterministic=True)
        return stage.session


def _plan(graph: Graph, apart: set[str]) -> list[_Stage]:
    numbers = _schedule(graph, apart)
    stages = [_Stage() for _ in range(max(numbers) + 1)]
    for node, number in zip(graph.nodes, numbers, strict=True):
        (stages[number].moves if node.op in ("Apart", "Together") else stages[number].nodes).append(node)
    needed = {port.name for port in graph.outputs}
    for stage in reversed(stages):
        made = [name for node in stage.nodes for name in node.outputs]
        read = dict.fromkeys(
            name for node in stage.nodes for name in node.inputs if name and name not in graph.constants
        )
        stage.inputs = [name for name in read if name not in made]
        stage.outputs, stage.kept = [name for name in made if name in needed], set(needed)
        needed.update(stage.inputs, (move.inputs[0] for move in stage.moves))
    return stages


def _schedule(graph: Graph, apart: set[str]) -> list[int]:
    """Each node's stage. Outputs and stacks are made as early as they can be, and all else just in time for them."""
    ready = dict.fromkeys(apart, 1)
    numbers = []
    for node in graph.nodes:
        odd = node.op == "Apart" or (node.op != "Together" and any(ready.get(name, 0) % 2 for name in node.inputs))
        earliest = max(ready.get(name, 0) for name in node.inputs)
        numbers.append(earliest + (earliest + odd) % 2)
        ready.update(dict.fromkeys(node.outputs, numbers[-1]))
    due = {port.name: ready.get(port.name, 0) for port in graph.outputs}
    for at, node in reversed(list(enumerate(graph.nodes))):
        if node.op not in ("Apart", "Together"):
            latest = min(due[name] for name in node.outputs if name in due)
            numbers[at] = latest - (latest - numbers[at]) % 2
        due.update({name: min(due.get(name, numbers[at]), numbers[at]) for name in node.inputs})
    return numbers
