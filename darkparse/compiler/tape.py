"""The planner for training, which also keeps each rule's backward pass and the gradients that those hand on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.compiler.kernels import memory
from darkparse.compiler.kernels.batch_norm import Normalise
from darkparse.compiler.kernels.elementwise import Elementwise, Join
from darkparse.compiler.kernels.epilogue import Epilogue, Op, Result
from darkparse.compiler.kernels.kernel import Floats, Kernel, View
from darkparse.compiler.plan import Declined, Inputs, Planner, Shapes, Slice
from darkparse.compiler.schedule import Buffer, Call, Schedule
from darkparse.compiler.target import Target
from darkparse.graph.builder import Graph, Node


class Tape(Planner):
    """For a batch of exactly `images`. Calls go straight onto the `schedule`.

    Nodes without a kernel gather in `left`. When a kernel needs a tensor that is not stored, `fetch` must store it.
    """

    def __init__(
        self, graph: Graph, shapes: Shapes, target: Target, images: int, live: set[str], fetch: Callable[[str], None]
    ) -> None:
        by_image = images % target.threads == 0 or images >= 4 * target.threads
        super().__init__(graph, shapes, replace(target, threads=1) if by_image else target)
        self.batch_target = target
        """For kernels that take the whole batch. `target` is for those that take an image."""
        self.live, self.images, self.schedule, self._fetch = live, images, Schedule(images, by_image), fetch
        self.left: list[Node] = []
        self.backward: list[Callable[[], None]] = []
        self.gradients: dict[str, Slice] = {}
        self.fed: dict[str, Buffer] = {}
        """The graph's inputs that kernels read as they are."""
        self.results: dict[str, Floats] = {}
        """The batch statistics, and each parameter's gradient under the parameter's name."""
        self._recomputed: dict[Buffer, Call] = {}

    def is_worth_a_kernel(self, node: Node) -> bool:
        return True

    def record(self, output: str, backward: Callable[["Tape", Slice], None]) -> None:
        if output in self.live:
            self.backward.append(partial(self._go_back, output, backward))

    def _go_back(self, output: str, backward: Callable[["Tape", Slice], None]) -> None:
        if output in self.gradients:  # a tensor may be read for its shape alone
            backward(self, self.gradients[output])

    def add(self, kernel: Kernel, inputs: Inputs, name: str, *parameters: NDArray[Any]) -> Slice:
        return self.run(kernel, *inputs.buffers, parameters=parameters)

    def run(self, kernel: Kernel, *inputs: Slice | Buffer, **more: Any) -> Slice:
        """`more` is as in `Call`."""
        output, buffers = self.empty(*kernel.shape), [one.buffer if isinstance(one, Slice) else one for one in inputs]
        self.schedule.add(call := Call(kernel, output.buffer, buffers, **more))
        if isinstance(kernel, Join | Normalise) or (isinstance(kernel, Elementwise) and not kernel.epilogue.views):
            self._recomputed[output.buffer] = call
        return output

    def empty(self, height: int, width: int, channels: int) -> Slice:
        pixel_stride = self.target.padded(channels)
        return Slice(Buffer(height * width * pixel_stride), View(0, height, width, channels, pixel_stride))

    def leave(self, node: Node, reason: str) -> None:
        self.left.append(node)
        self.present.update(node.outputs)

    def slices(self, name: str) -> list[Slice]:
        if name not in self.stored:
            self.tensor_shape(name)
            self._fetch(name)
        return super().slices(name)

    def planes(self, name: str) -> Buffer | None:
        if name != self.old.inputs[0].name:
            return None
        return self.fed.setdefault(name, Buffer(int(np.prod(self.shapes[name])), external=True))

    def parameter(self, name: str) -> Buffer:
        """As it is fed, or a constant."""
        if name in self.old.constants:
            return Buffer.holding(np.ascontiguousarray(self.old.constants[name]))
        if len(self.readers(name)) > 1:
            raise Declined("its parameters are shared")
        return self.fed.setdefault(name, Buffer(0, per_image=False, external=True))

    def result(self, name: str, *shape: int) -> Buffer:
        self.results[name] = memory.allocate(shape)
        return Buffer.holding(self.results[name])

    def saved(self, name: str) -> Slice:
        """A tensor of the forward pass, for the backward one. To save memory, what is cheap is computed again."""
        return self.in_one([Slice(self._again(buffer), view) for buffer, view in self.stored[name]], name)

    def _again(self, buffer: Buffer) -> Buffer:
        call = self._recomputed.get(buffer)
        return self.run(call.kernel, *map(self._again, call.inputs)).buffer if call else buffer

    def add_gradient(self, name: str, part: Slice) -> None:
        """A `part` of one pixel applies to every pixel."""
        if name in self.live:
            part, shape = self.in_vectors(part, name), self.tensor_shape(name)
            if name in self.gradients:
                part = self.combined("add", self.gradients[name], part)
            self.gradients[name] = part if part.view[1:4] == shape else self.joined([part], name, shape)

    def combined(self, operation: str, first: Slice, second: Slice | float) -> Slice:
        others: Sequence[Slice] = [second] if isinstance(second, Slice) else []
        op = Op(operation, (Result(0), second.at(1) if isinstance(second, Slice) else second))
        return self.run(Elementwise(self.target, first.at(0), Epilogue((op,))), first, *others)
