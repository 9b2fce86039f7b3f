"""Where training starts: as much of a weights file as fits the cfg, and new random layers for the rest."""

import math
from itertools import accumulate
from pathlib import Path

import numpy as np

from darkparse.darknet.layers.heads import AnchoredHead
from darkparse.darknet.layers.learned import Deconvolutional
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.weights import Arrays, Weights, classes_that_fit, read_header, read_weights
from darkparse.errors import WeightsError, logger
from darkparse.files import StrPath
from darkparse.training.editing import with_classes

_HEAD_GAIN = 0.1  # a new head starts almost silent, so that its first errors cannot wreck the layers before it
_OBJECT_PRIOR = 0.01  # and it starts out believing that few predictors hold an object


def starting_weights(network: Network, path: StrPath | None, seed: int) -> tuple[Weights, list[int]]:
    """Weights that have seen nothing, and the numbers of the layers that were made anew. Says which were loaded."""
    loaded, kind = _load(path, network) if path else ({}, "")
    fresh = [placed.index for placed in network.layers if placed.stored and placed.index not in loaded]
    layers = [loaded.get(placed.index) or _new_layer(placed, network, seed) for placed in network.layers]
    if path:
        made = f"; made {_listed(fresh, network)} anew" if fresh else ""
        taken = _listed([index for index in loaded if loaded[index]], network)
        logger.info(f"Loaded {taken} from {Path(path).name}, {kind}{made}.")
    else:
        logger.info("Starting from random weights.")
    return Weights(layers), fresh


def _load(path: StrPath, network: Network) -> tuple[dict[int, Arrays], str]:
    """A weights file holds no shapes, so its length has to tell what it is."""
    length = read_header(path)[1]
    ends = list(accumulate(4 * placed.parameter_count for placed in network.layers))
    if length and length in ends:
        whole = length == ends[-1]
        layers = read_weights(path, network, layers=None if whole else ends.index(length) + 1).layers
        return dict(enumerate(layers)), "a whole model" if whole else "a partial file"
    if classes := classes_that_fit(length, network):
        other = with_classes(network, classes)
        pairs = zip(network.layers, other.layers, read_weights(path, other).layers, strict=True)
        same = {ours.index: arrays for ours, theirs, arrays in pairs if ours.stored == theirs.stored}
        return same, f"a model of {classes} class{'es' * (classes > 1)}"
    # Otherwise it should be some leading layers and one last 1x1 convolution: a classifier, or a head of another size.
    for placed in reversed(network.layers):
        outputs, rest = divmod(length - ends[placed.index], 4 * (placed.shape.channels + 1))
        if placed.stored and outputs > 0 and not rest and _is_plausible(path, network, placed, ends[placed.index]):
            layers = read_weights(path, network, layers=placed.index + 1).layers
            return dict(enumerate(layers)), f"less its last layer of {outputs} outputs"
    raise WeightsError(
        f"{path} does not fit {network.source}: it is neither its first layers, nor the same model with other classes, "
        "nor a classifier with the same backbone. Make the cfg with `darkparse new`, from the cfg of these weights."
    )


def _is_plausible(path: StrPath, network: Network, last: PlacedLayer, length: int) -> bool:
    """Read in the wrong shapes, a file soon puts a negative number where a variance should be."""
    try:
        read_weights(path, network, layers=last.index + 1)
    except WeightsError:
        return False
    return 8 * length > read_header(path)[1]


def _new_layer(placed: PlacedLayer, network: Network, seed: int) -> Arrays:
    random = np.random.default_rng([seed, placed.index])
    ones = ("scale", "variance", "weights")
    arrays = {name: np.full(shape, name in ones, np.float32) for name, shape in placed.stored.items()}
    if shape := placed.stored.get("kernel"):
        inputs = math.prod(shape) // shape[isinstance(placed.layer, Deconvolutional)]
        arrays["kernel"] = random.standard_normal(shape, np.float32) * np.float32(math.sqrt(2 / inputs))
        for head, reader in network.heads:
            if reader.sources == (placed.index,) and isinstance(head, AnchoredHead):
                arrays["kernel"] *= _HEAD_GAIN
                arrays["bias"].reshape(head.boxes_per_cell, -1)[:, 4] = math.log(_OBJECT_PRIOR / (1 - _OBJECT_PRIOR))
    return arrays


def _listed(indices: list[int], network: Network) -> str:
    """Such as `layers 0-10, 14`. Layers that store nothing do not break a run."""
    storing = [placed.index for placed in network.layers if placed.stored]
    runs: list[list[int]] = []
    for index in indices:
        if runs and storing[storing.index(index) - 1] == runs[-1][-1]:
            runs[-1].append(index)
        else:
            runs.append([index])
    spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"layer{'s' * (len(indices) > 1)} {spans}" if indices else "no layer"
