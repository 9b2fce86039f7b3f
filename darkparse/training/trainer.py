"""One iteration: forward and backward over each mini-batch, then Darknet's momentum SGD."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.learned import Convolutional
from darkparse.darknet.network import Network
from darkparse.darknet.weights import Arrays, Weights
from darkparse.errors import ModelError
from darkparse.graph.body import INPUT_NAME
from darkparse.training.batches import Batch
from darkparse.training.engines import Engine
from darkparse.training.graph import Slot, build_training_graph
from darkparse.training.losses import losses_of
from darkparse.training.losses.distillation import distillations_of
from darkparse.training.losses.yolo import YoloLoss
from darkparse.training.recipe import Recipe, frozen_layers

ROLLING_MOMENTUM = 0.01

_CHUNK = 1 << 15  # values updated at a time, so that every pass over them but the first stays in the cache
_TEACHER_ALONE = 4  # a detector's rate suits the labels' deltas, which are several times those towards a teacher
_DROPOUT = 3  # a random stream beside those of the batches

_Array = NDArray[np.float32]


class Diverged(ModelError):
    """A step gave NaN or infinity."""


@dataclass
class State:
    """All that the next iteration depends on."""

    weights: Weights
    seed: int = 0
    freeze: int = 0
    fresh: list[int] = field(default_factory=list)
    """The layers that started out random."""
    iteration: int = 0
    velocity: dict[Slot, _Array] = field(default_factory=dict)
    average: dict[Slot, _Array] = field(default_factory=dict)


class Teacher(NamedTuple):
    """A network with the same heads to learn from, beside the labels or, unless the images are `labelled`, instead."""

    outputs: Callable[[_Array], list[_Array]]
    """From a mini-batch's images, the outputs that the losses take."""
    labelled: bool


class Trainer:
    """Changes `state` in place."""

    def __init__(
        self, network: Network, recipe: Recipe, state: State, engine: Engine, teacher: Teacher | None = None
    ) -> None:
        self._teacher = teacher
        self._network, self._recipe, self._state, self._engine = network, recipe, state, engine
        self._rate_factors = [placed.section.get("learning_rate", float, 1.0) for placed in network.layers]
        self._loaded: tuple[tuple[int, int], int] | None = None

    def prepare(self, size: tuple[int, int]) -> None:
        """Make the engine ready for the next iteration at this input size."""
        frozen = max(self._state.freeze, frozen_layers(self._network, self._state.iteration + 1))
        if self._loaded != (size, frozen):
            network = self._network.resized(size)
            self._losses = losses_of(network)
            heads, images = list(self._losses), self._recipe.mini_batch
            self._graph = build_training_graph(network, self._state.weights, heads, images, frozen)
            if not self._graph.parameters:
                raise ModelError(
                    f"With {frozen} layers frozen, {network.source} has nothing left to train. Freeze fewer."
                )
            self._engine.load(self._graph)
            self._loaded = size, frozen

    def step(self, batches: Iterable[Batch]) -> list[float]:
        """Learn from one iteration's mini-batches.

        Returns the loss for an image and head, in three parts: box, objectness and class. Each is the squared delta,
        as in Darknet, except for the boxes under an IoU loss.
        """
        state, recipe, loss = self._state, self._recipe, np.zeros(3)
        total: Arrays = {}
        for number, batch in enumerate(batches, state.iteration * recipe.subdivisions + 1):
            with np.errstate(all="ignore"):  # what overflows is caught below
                cost, gradients = self._gradients(batch, number)
            loss += cost / recipe.images
            if total:
                for name, part in gradients.items():
                    total[name] += part
            else:
                total = copy.deepcopy(gradients) if recipe.subdivisions > 1 else gradients
        state.iteration += 1
        with np.errstate(all="ignore"):
            finite = [self._update(self._graph.parameters[name], gradient) for name, gradient in total.items()]
        rolling = (state.weights.layers[at][name] for (at, name), _ in self._graph.statistics.values())
        if not (np.isfinite(loss).all() and all(finite) and all(np.isfinite(values).all() for values in rolling)):
            raise self._diverged()
        if recipe.ema_alpha:
            self._average()
        return [float(part) for part in loss]

    def with_fresh_statistics(self, batches: Iterable[Batch]) -> Weights:
        """The weights with their batch statistics measured afresh. The rolling ones lag while the rate is high."""
        layers = [dict(arrays) for arrays in self._state.weights.layers]
        measured = [self._forward(batch, number)[1] for number, batch in enumerate(batches)]
        for same in zip(*measured, strict=True):
            (at, name), _ = same[0]
            layers[at][name] = np.mean([statistic for _, statistic in same], 0)
            if not np.isfinite(layers[at][name]).all():
                raise self._diverged()
        return Weights(layers)

    def _gradients(self, batch: Batch, number: int) -> tuple[NDArray[np.float64], Arrays]:
        """The summed loss and minus each parameter's gradient, for the `number`th mini-batch of the run."""
        heads, statistics = self._forward(batch, number)
        seen = number * self._recipe.mini_batch
        deltas = self._deltas(heads, batch, seen)
        for (at, name), statistic in statistics:
            share = max(ROLLING_MOMENTUM, 1 / number if at in self._state.fresh else 0)  # a new layer has no past
            rolling = self._state.weights.layers[at][name]
            rolling += np.float32(share) * (statistic - rolling)
        anchors = [head.boxes_per_cell for head, _ in self._network.heads] or [0]
        parts = [*map(_loss_parts, deltas, anchors)]
        for own, loss in zip(parts, self._losses.values(), strict=True):
            if isinstance(loss, YoloLoss) and loss.iou_loss is not None:
                own[0] = loss.iou_loss
        return np.mean(parts, 0), self._engine.backward(deltas)

    def _deltas(self, heads: list[_Array], batch: Batch, seen: int) -> list[_Array]:
        from_labels = (loss(head, batch.truths, seen) for head, loss in zip(heads, self._losses.values(), strict=True))
        if not self._teacher:
            return list(from_labels)
        lessons = zip(distillations_of(self._network).values(), heads, self._teacher.outputs(batch.images), strict=True)
        from_teacher = [delta(head, wanted) for delta, head, wanted in lessons]
        if not self._teacher.labelled:
            return [delta * _TEACHER_ALONE for delta in from_teacher] if self._network.heads else from_teacher
        return [np.add(taught, labelled) for taught, labelled in zip(from_teacher, from_labels, strict=True)]

    def _forward(self, batch: Batch, number: int) -> tuple[list[_Array], list[tuple[Slot, _Array]]]:
        """The heads, and each batch mean and unbiased variance."""
        self.prepare((batch.images.shape[3], batch.images.shape[2]))
        graph, layers = self._graph, self._state.weights.layers
        feeds = {INPUT_NAME: batch.images} | {name: layers[at][array] for name, (at, array) in graph.parameters.items()}
        random = np.random.default_rng([self._state.seed, _DROPOUT, number])
        for name, (shape, probability) in graph.masks.items():
            feeds[name] = (random.random(shape, np.float32) >= probability) * np.float32(1 / (1 - probability))
        outputs = self._engine.forward(feeds)
        return [outputs[head] for head in graph.heads], [
            (slot, outputs[name] * (count / max(count - 1, 1) if slot.array == "variance" else 1))
            for name, (slot, count) in graph.statistics.items()
        ]

    def _diverged(self) -> Diverged:
        iteration = self._state.iteration
        return Diverged(
            f"Training diverged at iteration {iteration}, at a rate of {self._recipe.rate(iteration):.3g}. "
            "That step was not saved. Lower learning_rate in the cfg."
        )

    def _average(self) -> None:
        """AlexeyAB's moving average of the convolutions' parameters."""
        state, span = self._state, self._recipe.averaged
        for slot in self._graph.parameters.values():
            values = state.weights.layers[slot.layer][slot.array]
            if state.iteration in span and isinstance(self._network.layers[slot.layer].layer, Convolutional):
                if slot not in state.average:
                    state.average[slot] = values.copy()
                state.average[slot] += np.float32(1 - self._recipe.ema_alpha) * (values - state.average[slot])
            elif slot in state.average:
                values[...] = state.average.pop(slot)

    def _update(self, slot: Slot, gradient: _Array) -> bool:
        """Returns whether the parameter is still finite."""
        state, recipe = self._state, self._recipe
        values, gradient = state.weights.layers[slot.layer][slot.array].reshape(-1), gradient.reshape(-1)
        if slot not in state.velocity:
            state.velocity[slot] = np.zeros_like(values)
        rate = recipe.rate(state.iteration) * self._rate_factors[slot.layer] / recipe.images
        decay = recipe.decay * recipe.images if slot.array == "kernel" else 0
        finite = True
        for start in range(0, len(values), _CHUNK):
            w, v, g = (array[start : start + _CHUNK] for array in (values, state.velocity[slot], gradient))
            v *= recipe.momentum
            v += g
            v -= decay * w
            w += rate * v
            finite &= bool(np.isfinite(w).all())
        return finite


def _loss_parts(delta: _Array, anchors: int) -> list[float]:
    """The squared delta of the boxes, the objectness and the classes. A classifier has no anchors."""
    squares = np.einsum("nchw,nchw->c", delta, delta).astype(np.float64)
    if not anchors:
        return [0, 0, squares.sum()]
    return [fields.sum() for fields in np.split(squares.reshape(anchors, -1), [4, 5], 1)]
