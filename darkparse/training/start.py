"""Where training starts: as much of a weights file as fits the cfg, its head carried over, and the rest random."""

import math
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.layers.heads import AnchoredHead, Head
from darkparse.darknet.layers.learned import Deconvolutional
from darkparse.darknet.layers.spatial import Dropout
from darkparse.darknet.names import LEFT_OUT, numbered, numbering
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.weights import Arrays, Weights, layer_ends, read_header, read_weights
from darkparse.datasets.labels import Indices
from darkparse.errors import WeightsError, logger
from darkparse.files.paths import StrPath
from darkparse.messages import listed
from darkparse.training.editing import anchors_of, last_learned
from darkparse.training.origin import Origin, origin_of

_HEAD_GAIN = 0.1  # a new head starts almost silent, so that its first errors cannot wreck the layers before it
_OBJECT_PRIOR = 0.01  # and it starts out believing that few predictors hold an object

_NEW_CLASS_HANDICAP = 2.0  # logits below the old classes' mean, so that new classes take nothing from them at first

_TO_NARROW = "Weights do not fit a cfg with fewer filters: `darkparse prune` narrows a model and its weights together."


def starting_weights(
    network: Network, path: Path | None, seed: int, classes: Sequence[str] = (), names: StrPath | None = None
) -> tuple[Weights, list[int]]:
    """Weights that have seen nothing, and the numbers of the layers that were made anew. Says which were loaded.

    `classes` are the network's class names, and `names` a file with those of the weights.
    """
    loaded, kind, notes = loaded_layers(network, path, classes, names) if path else ({}, "", [])
    fresh = [placed.index for placed in network.layers if placed.stored and placed.index not in loaded]
    layers = [loaded.get(placed.index) or _new_layer(placed, network, seed) for placed in network.layers]
    if path:
        made = f"; made {_listed(fresh, network)} anew" if fresh else ""
        taken = _listed([index for index in loaded if loaded[index]], network)
        logger.info(" ".join([f"Loaded {taken} from {path.name}, {kind}{made}.", *notes]))
    else:
        logger.info("Starting from random weights.")
    return Weights(layers), fresh


def loaded_layers(
    network: Network, path: Path, classes: Sequence[str], names: StrPath | None
) -> tuple[dict[int, Arrays], str, list[str]]:
    """What a file gives to each layer, what kind of file it is, and what became of its classes."""
    if not (origin := origin_of(path, network, names)):
        return *_leading_layers(path, network), []
    rows = class_rows(origin, classes or numbered(network.classes)) if kept_heads(network, origin.network) else None
    notes = [] if rows is None else [_classes_kept(origin, classes, rows)]
    return _in_common(network, origin, rows, path), origin.kind, notes


def kept_heads(network: Network, source: Network) -> list[int]:
    """The scoring layers that would read the same features as the source's, and so can take over its rows."""
    ours, theirs, kept = scoring_layers(network), scoring_layers(source), []
    for placed, other in _alike(network, source):
        if placed.index not in ours and placed.stored != other.stored:
            break
        rows_alike = [{name: shape[1:] for name, shape in one.stored.items()} for one in (placed, other)]
        same_kind = placed.index in ours.keys() & theirs and type(ours[placed.index]) is type(theirs[placed.index])
        if same_kind and rows_alike[0] == rows_alike[1] and not isinstance(placed.layer, Deconvolutional):
            kept.append(placed.index)
    return kept


def _alike(network: Network, source: Network) -> list[tuple[PlacedLayer, PlacedLayer]]:
    """Pairs of layers, as far as both networks are built of the same kinds."""
    pairs = zip(network.layers, source.layers, strict=False)
    return list(takewhile(lambda pair: type(pair[0].layer) is type(pair[1].layer), pairs))


def _in_common(network: Network, origin: Origin, rows: Indices | None, path: Path) -> dict[int, Arrays]:
    """The layers that have the same shapes in both, and with `rows` the heads."""
    source, stored = origin.network, read_weights(path, origin.network).layers
    loaded = {a.index: stored[a.index] for a, b in _alike(network, source) if a.stored and a.stored == b.stored}
    ours, theirs = scoring_layers(network), scoring_layers(source)
    kept = kept_heads(network, source)
    _check_anchors(network, origin, [] if rows is None else kept, path)
    for index in kept:
        loaded.pop(index, None)
        if rows is not None:
            loaded[index] = carried(stored[index], theirs[index], ours[index], rows)
    if not loaded:
        raise WeightsError(
            f"{path} has no layer in common with {network.source}. Check both, or leave out --weights. {_TO_NARROW}"
        )
    return dict(sorted(loaded.items()))


def _check_anchors(network: Network, origin: Origin, kept: list[int], path: Path) -> None:
    for (_, placed), new, old in zip(network.heads, anchors_of(network), anchors_of(origin.network), strict=False):
        if placed.sources[0] in kept and new != old and not origin.adjustable:
            raise placed.section.error(
                f"the head of {path} learnt its boxes with other anchors, those of {origin.network.source}, and "
                "would lose them under these. Make the cfg with `darkparse new --weights`, which keeps the "
                "anchors, or with -k fits the head to new ones.",
                "anchors",
            )


def _classes_kept(origin: Origin, classes: Sequence[str], rows: Indices) -> str:
    if not origin.names:
        return "Its classes are taken to be the dataset's, in order. If they are not, name them with --names FILE."
    new = [name for name, row in zip(classes, rows, strict=False) if row == LEFT_OUT]
    dropped = [name for row, name in enumerate(origin.names) if row not in rows]
    parts = [f"{word}: {listed(names, 8)}" for word, names in (("new", new), ("dropped", dropped)) if names]
    shares_names = set(map(numbering(origin.names), classes)) != {LEFT_OUT}
    kept = f"Kept the head's rows for {len(rows) - len(new):,} of {len(rows):,} classes"
    return "; ".join([f"{kept}, {'by name' if shares_names else 'in order, as no name is shared'}", *parts]) + "."


def _leading_layers(path: Path, network: Network) -> tuple[dict[int, Arrays], str]:
    """Of a file that nothing describes, so that its length has to tell what it is."""
    length, ends = read_header(path)[1], layer_ends(network)
    if length and length in ends:
        return dict(enumerate(read_weights(path, network, layers=ends.index(length) + 1).layers)), "a partial file"
    # Otherwise it should be some leading layers and one last 1x1 convolution: a classifier, or a head of another size.
    for placed in reversed(network.layers):
        outputs, rest = divmod(length - ends[placed.index], 4 * (placed.shape.channels + 1))
        if placed.stored and outputs > 0 and not rest and _is_plausible(path, network, placed, ends[placed.index]):
            layers = read_weights(path, network, layers=placed.index + 1).layers
            return dict(enumerate(layers)), f"less its last layer of {outputs} outputs"
    raise WeightsError(
        f"{path} does not fit {network.source}: it is neither its first layers, nor the same model with other classes, "
        "nor a classifier with the same backbone. Put the cfg of these weights beside them, with the same stem. "
        + _TO_NARROW
    )


def _is_plausible(path: StrPath, network: Network, last: PlacedLayer, length: int) -> bool:
    """Read in the wrong shapes, a file soon puts a negative number where a variance should be."""
    try:
        read_weights(path, network, layers=last.index + 1)
    except WeightsError:
        return False
    return 2 * length > read_header(path)[1]


def _new_layer(placed: PlacedLayer, network: Network, seed: int) -> Arrays:
    random = np.random.default_rng([seed, placed.index])
    ones = ("scale", "variance", "weights")
    arrays = {name: np.full(shape, name in ones, np.float32) for name, shape in placed.stored.items()}
    if shape := placed.stored.get("kernel"):
        inputs = math.prod(shape) // shape[isinstance(placed.layer, Deconvolutional)]
        arrays["kernel"] = random.standard_normal(shape, np.float32) * np.float32(math.sqrt(2 / inputs))
        if placed.sources[0] >= 0 and isinstance((before := network.layers[placed.sources[0]]).layer, Dropout):
            # Dropout scales up what it lets through, and so the variance.
            arrays["kernel"] *= math.sqrt(max(0, 1 - before.section.get("probability", float, 0.5)))
        if placed.index in (scoring := scoring_layers(network)) and (network.heads or "scale" not in arrays):
            arrays["kernel"] *= _HEAD_GAIN
        if isinstance(head := scoring.get(placed.index), AnchoredHead):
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


def scoring_layers(network: Network) -> dict[int, Head | None]:
    """The layers that have a row for each class, each with the head that reads it. A classifier's has none."""
    return {placed.sources[0]: head for head, placed in network.heads} or {last_learned(network).index: None}


def class_rows(origin: Origin, names: Sequence[str]) -> Indices | None:
    """Each class's number in the origin, or LEFT_OUT. None where nothing suggests that its head is worth keeping."""
    if origin.names and list(origin.names) != list(names):  # a tree's names repeat
        rows = np.array(list(map(numbering(origin.names), names)), np.int64)
        if (rows != LEFT_OUT).any():
            return rows
    return np.arange(len(names)) if origin.network.classes == len(names) else None


def carried(arrays: Arrays, old: Head | None, new: Head | None, rows: Indices) -> Arrays:
    """A scoring layer's arrays for other classes and anchors. As far as those allow, it predicts what it did."""
    fields, anchors = (old.box_fields, old.boxes_per_cell) if old else (0, 1)
    chosen, ratios = _paired(old, new)
    result, unknown = {}, rows == LEFT_OUT
    for name, array in arrays.items():
        box, classes = np.split(array.reshape(anchors, len(array) // anchors, -1)[chosen], [fields], 1)
        scores = np.where(unknown[:, None], classes.mean(1, keepdims=True), classes[:, rows])
        if name == "bias":
            scores[:, unknown] -= _NEW_CLASS_HANDICAP + math.log(max(unknown.sum(), 1))
            if old:
                box[:, 2:4, 0] += np.log(ratios)  # a size is the anchor times an exponential
        result[name] = np.ascontiguousarray(np.concatenate([box, scores], 1)).reshape(-1, *array.shape[1:])
    return result


def _paired(old: Head | None, new: Head | None) -> tuple[Indices, NDArray[np.float64]]:
    """For each new anchor, the old one of the same rank by area, and that one's width and height over its own."""
    if not (isinstance(old, AnchoredHead) and isinstance(new, AnchoredHead)):
        return np.zeros(1, np.int64), np.ones((1, 2))
    before, after = np.array(old.anchor_sizes), np.array(new.anchor_sizes)
    rank = after.prod(1).argsort(kind="stable").argsort()
    chosen = before.prod(1).argsort(kind="stable")[(2 * rank + 1) * len(before) // (2 * len(after))]
    return chosen, before[chosen] / after
