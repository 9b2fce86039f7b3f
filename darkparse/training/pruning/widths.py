"""Which units a network gives up: those that change its answers least for the work that they save."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.weights import BATCH_NORM_EPSILON, Weights
from darkparse.datasets.labels import Doubles, Indices
from darkparse.detection.nms import Floats
from darkparse.errors import ModelError
from darkparse.graph.body import INPUT_NAME, build_graph
from darkparse.progress import progress_bar
from darkparse.runtime.session import Session
from darkparse.training.batches import Batches
from darkparse.training.losses.distillation import distillations_of
from darkparse.training.pruning.channels import FILTER_MULTIPLE, Channels, Group, Moments

_FLOPS_PER_VALUE = 50  # what reading or writing one value of a feature map costs
_ROWS_PER_CHANNEL = 8  # positions sampled for each unknown of a least-squares fit
_MOMENT_IMAGES = 64, 512  # at least, and at most
_POSITIONS = 1024  # sampled from one feature map
_TRIAL_IMAGES = 4, 16
_TRIAL_FLOPS = 5e10  # within those bounds, the work of one trial


class _Ranking(NamedTuple):
    """A group's units, the most useful first. `lost[n]` is the squared error that is left if the first n are kept."""

    units: Indices
    lost: Doubles


class Work:
    """An estimate of a network's time, for any widths of its groups. It counts, so that it is the same on any run."""

    def __init__(self, channels: Channels) -> None:
        layers, self._groups = channels.network.layers, channels.groups
        self._whole = np.array([len(units) for units in channels.units])
        self._flops = np.array([placed.flops for placed in layers], float)
        self._source = np.array([placed.sources[0] for placed in layers])
        self._is_dense = np.isin(np.arange(len(layers)), [placed.index for placed in channels.readers])
        self._read = np.array([placed.inputs[0].size * bool(placed.flops) for placed in layers], float)
        self._written = np.array([placed.shape.size * bool(placed.flops) for placed in layers], float)
        self._per_unit = np.array([group.channels for group in self._groups]).reshape(-1, len(self._whole))
        self._sizes = np.array([len(group.units) for group in self._groups])

    def __call__(self, widths: Sequence[int]) -> float:
        share = 1 - (self._sizes - widths) @ self._per_unit / self._whole
        outputs, inputs = share[:-1], share[self._source]
        flops = self._flops @ (outputs * np.where(self._is_dense, inputs, 1))
        return float(flops + _FLOPS_PER_VALUE * (self._read @ inputs + self._written @ outputs))

    @property
    def whole(self) -> float:
        return self(self._sizes.tolist())

    @property
    def greatest_speedup(self) -> float:
        return self.whole / self([group.widths[-1] for group in self._groups]) if self._groups else 1.0


def check_reachable(channels: Channels, speedup: float) -> None:
    if speedup <= (most := Work(channels).greatest_speedup):
        return
    pruned = {index for group in channels.groups for index in np.flatnonzero(group.channels).tolist()}
    heaviest = max((p for p in channels.network.layers if p.index not in pruned), key=lambda placed: placed.flops)
    remedy = f"Give --speedup {most:g} or less" if (most := math.floor(most * 10) / 10) > 1 else "Use a smaller size"
    raise ModelError(
        f"{channels.network.source} cannot be pruned for a speed-up of {speedup:g}. No layer goes below "
        f"{FILTER_MULTIPLE} filters, and some keep all of theirs, such as {heaviest}. {remedy}."
    )


def pruned(
    channels: Channels, weights: Weights, batches: Batches, speedup: float, threads: int
) -> tuple[Network, Weights]:
    """The network with 1/`speedup` of the work or just under, and its weights before any training."""
    moments = _moments(channels, weights, batches, threads)
    count = int(np.clip(_TRIAL_FLOPS / channels.network.flops, *_TRIAL_IMAGES))
    trial = _Trial(channels.network, weights, list(_images(batches, count)), threads)
    rankings = []
    with progress_bar(len(channels.groups), "groups", "Ranking the filters") as advance:
        for group in channels.groups:
            units, lost = _ranked(group, channels, weights, moments)
            # One trial, at about half the width, turns the error in the readers into that in the network's answers.
            half = min(group.widths[1:], key=lambda width: abs(2 * width - len(units)))
            error = trial.error(*channels.narrowed(weights, units[half:], moments))
            rankings.append(_Ranking(units, lost * error / max(lost[half], 1e-6 * lost[0], 1e-30)))
            advance(1)
    widths = _widths(channels, rankings, speedup)
    removed = np.concatenate([ranking.units[width:] for ranking, width in zip(rankings, widths, strict=True)])
    return channels.narrowed(weights, removed, moments)


def _widths(channels: Channels, rankings: list[_Ranking], speedup: float) -> list[int]:
    """Narrows one group at a time by one step: whichever adds the least error for the work that it saves."""
    work, choices = Work(channels), [group.widths for group in channels.groups]
    while (present := work(widths := [left[0] for left in choices])) * speedup > work.whole:
        prices = {}
        for at, (left, ranking) in enumerate(zip(choices, rankings, strict=True)):
            if len(left) > 1:
                saved = present - work([*widths[:at], left[1], *widths[at + 1 :]])
                prices[at] = (ranking.lost[left[1]] - ranking.lost[left[0]]) / saved
        if not prices:  # the greatest speed-up, missed by rounding
            break
        del choices[min(prices, key=prices.__getitem__)][0]
    return widths


def _images(batches: Batches, count: int) -> Iterable[Floats]:
    return islice((image[None] for batch in batches.sample(count) for image in batch.images), count)


def _moments(channels: Channels, weights: Weights, batches: Batches, threads: int) -> Moments:
    """Of each layer that a convolution reads, summed image by image so that memory does not grow with their number."""
    network, random = channels.network, np.random.default_rng(0)
    layers = sorted({placed.sources[0] for placed in channels.readers} - {-1})
    shapes = [network.layers[index].shape for index in layers]
    needed = max((_ROWS_PER_CHANNEL * shape.channels / (shape.height * shape.width) for shape in shapes), default=0)
    count = int(np.clip(needed, *_MOMENT_IMAGES))
    moments = {index: np.zeros((shape.channels,) * 2) for index, shape in zip(layers, shapes, strict=True)}
    session = Session(build_graph(network, weights, layers), "cpu", threads, spin=False)
    with progress_bar(count, "images", "Measuring the channels") as advance:
        for image in _images(batches, count):
            for total, output in zip(moments.values(), session.run({INPUT_NAME: image}), strict=True):
                rows = output.reshape(len(total), -1)
                if rows.shape[1] > _POSITIONS:
                    rows = rows[:, np.sort(random.integers(rows.shape[1], size=_POSITIONS))]
                rows = rows.astype(np.float64)  # rounding in float32 would swamp what nearly equal channels differ by
                total += rows @ rows.T / (rows.shape[1] * count)
            advance(1)
    if not all(np.isfinite(total).all() for total in moments.values()):
        raise ModelError(
            f"The layers of {network.source} overflow with these weights. Check that the two belong together."
        )
    return moments


def _ranked(group: Group, channels: Channels, weights: Weights, moments: Moments) -> _Ranking:
    """Greedily, the unit that explains the most of what those before it leave unexplained, in all that read them."""
    residuals, members = [], []
    for placed in channels.readers:
        units = channels.units[source := placed.sources[0]]
        if len(own := np.flatnonzero(np.isin(units, group.units))):
            gain = _input_gains(placed, weights)[own]
            scaled = moments[source][np.ix_(own, own)] * np.outer(gain, gain)
            residuals.append(scaled + np.eye(len(own)) * (1e-9 * scaled.diagonal().max() + 1e-30))  # no pivot is 0
            members.append(np.searchsorted(group.units, units[own]))
    order: list[int] = []
    lost = [sum(map(np.trace, residuals))]
    for _ in group.units:
        gains = np.zeros(len(group.units))
        for residual, member in zip(residuals, members, strict=True):
            explained = np.einsum("ij,ij->i", residual, residual) / np.maximum(residual.diagonal(), 1e-30)
            gains += np.bincount(member, explained, len(gains))
        gains[order] = -1
        order.append(int(gains.argmax()))
        for residual, member in zip(residuals, members, strict=True):
            for channel in np.flatnonzero(member == order[-1]):
                residual -= np.outer(residual[channel], residual[channel] / residual[channel, channel])
        lost.append(sum(map(np.trace, residuals)))
    return _Ranking(group.units[order], np.array(lost, float))


def _input_gains(placed: PlacedLayer, weights: Weights) -> Doubles:
    """How strongly a convolution weighs each of its input channels."""
    arrays = weights.layers[placed.index]
    squares = np.einsum("fcyx,fcyx->fc", arrays["kernel"], arrays["kernel"]).astype(np.float64)
    if "scale" in arrays:
        squares *= (arrays["scale"] ** 2 / (arrays["variance"] + BATCH_NORM_EPSILON))[:, None]
    return np.asarray(np.sqrt(squares.sum(0)))


class _Trial:
    """How far another network's answers are from the original's, on a few images."""

    def __init__(self, network: Network, weights: Weights, images: list[Floats], threads: int) -> None:
        self._images, self._threads, self._distillations = images, threads, distillations_of(network)
        self._wanted = self._outputs(network, weights)

    def error(self, network: Network, weights: Weights) -> float:
        outputs = zip(self._distillations.values(), self._outputs(network, weights), self._wanted, strict=True)
        return sum(float(np.square(delta(output, wanted)).sum()) for delta, output, wanted in outputs)

    def _outputs(self, network: Network, weights: Weights) -> list[Floats]:
        session = Session(build_graph(network, weights, list(self._distillations)), "cpu", self._threads, spin=False)
        outputs = [session.run({INPUT_NAME: image}) for image in self._images]
        return [np.concatenate(same_head) for same_head in zip(*outputs, strict=True)]
