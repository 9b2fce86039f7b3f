"""Which channels can be removed, which must go together, and the network that is left without them.

A unit is a set of channels, in any layers, that are kept or removed together. A group is all the units that have the
same number of channels in the same layers, so that only its width has a bearing on the network's shapes.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from darkparse.darknet.layers import learned, merging, spatial
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.weights import Arrays, Weights
from darkparse.datasets.labels import Doubles, Flags, Indices
from darkparse.detection.nms import Floats
from darkparse.training.editing import Change, edited

FILTER_MULTIPLE = 16  # fills an AVX-512 vector, and a tensor core's tile in fp16 and int8

_FIXED = 0  # the unit of all the channels that stay
_RIDGE = 1e-4  # of a channel's own mean square
_CHANNELWISE = (
    spatial.Pool, spatial.AvgPool, spatial.Upsample, spatial.Crop, spatial.Activation, spatial.Logistic,
    spatial.Dropout, spatial.Empty, learned.BatchNorm,
)  # fmt: skip

Moments = dict[int, Doubles]
"""For a layer, the mean product of each pair of its output's channels."""


@dataclass(frozen=True, eq=False)
class Group:
    units: Indices
    channels: Indices
    """How many channels one unit has in each layer. The last entry, for source -1, is the image's."""

    @property
    def widths(self) -> list[int]:
        """The numbers of units that it may keep, from all of them downwards."""
        step = FILTER_MULTIPLE // math.gcd(FILTER_MULTIPLE, *self.channels.tolist())
        return [len(self.units), *reversed(range(step, len(self.units), step))]


class Channels:
    """`units[i]` is the unit of each of layer i's channels, and `readers` are the convolutions that can be refitted."""

    def __init__(self, network: Network) -> None:
        self.network, self._parents = network, [_FIXED]
        self._shared = {at for p in network.layers if p.owner != p.index for at in (p.owner, p.index)}
        self.readers = [placed for placed in network.layers if self._is_dense(placed)]
        traced = {-1: np.full(network.input.channels, _FIXED)}
        for placed in network.layers:
            traced[placed.index] = self._trace(placed, [traced[source] for source in placed.sources])
        self._fix(*(traced[placed.index] for placed in network.outputs))
        roots = np.array([self._root(unit) for unit in range(len(self._parents))])
        self.units: list[Indices] = [roots[traced[at]] for at in (*range(len(network.layers)), -1)]
        self.groups = self._grouped()

    def narrowed(self, weights: Weights, removed: Indices, moments: Moments) -> tuple[Network, Weights]:
        """Without the `removed` units. A convolution estimates the inputs that it has lost from those that remain."""
        kept = [~np.isin(units, removed) for units in self.units]
        changes: list[Change] = []
        layers = []
        for placed, arrays in zip(self.network.layers, weights.layers, strict=True):
            outputs, source = kept[placed.index], placed.sources[0]
            if not outputs.all():
                arrays = _sliced(arrays, outputs)
                if isinstance(placed.layer, learned.Convolutional):
                    keys = ("filters",) if placed.layer.groups == 1 else ("filters", "groups")
                    changes.append((placed.section, dict.fromkeys(keys, int(outputs.sum()))))
            if self._is_dense(placed) and not kept[source].all():
                arrays = arrays | {"kernel": _refitted(arrays["kernel"], kept[source], moments[source])}
            layers.append(arrays)
        return edited(self.network, changes), Weights(layers)

    def _is_dense(self, placed: PlacedLayer) -> bool:
        layer = placed.layer
        return isinstance(layer, learned.Convolutional) and layer.groups == 1 and placed.index not in self._shared

    def _trace(self, placed: PlacedLayer, inputs: list[Indices]) -> Indices:
        """The units of a layer's output. Any layer without a rule here keeps all its inputs and outputs."""
        layer, x, count = placed.layer, inputs[0], placed.shape.channels
        match layer:
            case learned.Convolutional() if self._is_dense(placed):
                self._parents += range(len(self._parents), len(self._parents) + count)
                return np.array(self._parents[-count:])
            case learned.Convolutional() if layer.groups == len(x) == count and placed.index not in self._shared:
                return x
            case merging.Route():
                runs = [np.split(units, layer.groups) for units in inputs]
                for same_source in runs:
                    self._tie(*same_source)  # so that the runs stay equally long
                return np.concatenate([same_source[layer.group_id] for same_source in runs])
            case merging.ScaleChannels(scale_wh=True):
                self._fix(x)
                return inputs[1]
            case merging.Merge():
                self._tie(*inputs)
                return x
            case spatial.Reorg3d(reverse=False):
                if isinstance(layer, spatial.Reorg):  # it shuffles values among each stride² channels in a row
                    self._tie(*x.reshape(-1, layer.stride**2).T)
                return np.tile(x, layer.stride**2)
            case spatial.MaxPool(maxpool_depth=True):
                pass
            case _ if isinstance(layer, _CHANNELWISE):
                return x
        self._fix(*inputs)
        return np.full(count, _FIXED)

    def _tie(self, first: Indices, *others: Indices) -> None:
        """Channel by channel, as far as the shorter goes, which is how a shortcut adds."""
        for other in others:
            for pair in zip(first.tolist(), other.tolist(), strict=False):
                low, high = sorted(map(self._root, pair))
                self._parents[high] = low

    def _fix(self, *outputs: Indices) -> None:
        for units in outputs:
            self._tie(units, np.full(len(units), _FIXED))

    def _root(self, unit: int) -> int:
        while self._parents[unit] != unit:
            self._parents[unit] = unit = self._parents[self._parents[unit]]
        return unit

    def _grouped(self) -> list[Group]:
        places: dict[int, list[int]] = defaultdict(list)
        for index, units in enumerate(self.units):
            for unit in units[units != _FIXED].tolist():
                places[unit].append(index)
        members: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for unit, layers in sorted(places.items()):
            members[tuple(layers)].append(unit)
        groups = (Group(np.array(units), np.bincount(at, minlength=len(self.units))) for at, units in members.items())
        return [group for group in groups if len(group.widths) > 1]


def _sliced(arrays: Arrays, kept: Flags) -> Arrays:
    if "weights" in arrays:  # a weighted shortcut's: a row for each source, with one value or one a channel
        return {"weights": arrays["weights"][:, kept]} if arrays["weights"].shape[1] > 1 else arrays
    return {name: array[kept] for name, array in arrays.items()}


def _refitted(kernel: Floats, kept: Flags, moments: Doubles) -> Floats:
    """Each lost input is taken to be its least-squares estimate from the kept ones, which folds into the kernel.

    The estimate has no constant term, since that would be wrong where the input is padded with zeros.
    """
    gram = moments[np.ix_(kept, kept)]
    ridge = np.diag(_RIDGE * gram.diagonal() + 1e-6 * gram.diagonal().mean() + 1e-30)
    estimate = np.linalg.solve(gram + ridge, moments[np.ix_(kept, ~kept)]).astype(np.float32)
    inherited = np.tensordot(kernel[:, ~kept], estimate, (1, 1))
    return np.ascontiguousarray(kernel[:, kept] + np.moveaxis(inherited, -1, 1))
