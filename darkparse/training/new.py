"""`new`: the cfg that trains a base model on a dataset, with its classes, size, anchors and schedule."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from darkparse.darknet.cfg import Count
from darkparse.darknet.layers.heads import Region
from darkparse.darknet.layers.spatial import Dropout
from darkparse.darknet.names import are_numbered, read_names
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.sizes import Size
from darkparse.datasets.anchors import cluster_anchors, warn_of_misfits
from darkparse.datasets.labels import Classified, Labels
from darkparse.datasets.reader import read_dataset
from darkparse.errors import ModelError, OutputError, logger, require_at_least
from darkparse.files.guard import OutputGuard
from darkparse.files.paths import StrPath, user_path
from darkparse.files.reading import sha256_of
from darkparse.files.writing import write_whole
from darkparse.messages import counted
from darkparse.runtime.devices import memory_installed
from darkparse.training.data import map_file, mapped_nodes, node_names, nodes_of
from darkparse.training.editing import (
    DETECTOR_SETTINGS,
    Anchors,
    Draft,
    anchors_of,
    detector_from,
    for_anchors,
    for_classes,
)
from darkparse.training.losses import losses_of
from darkparse.training.origin import Origin, find_weights, origin_of, with_note
from darkparse.training.plan import memory_needed
from darkparse.training.recipe import MAX_BATCH, Recipe, read_cfg, read_recipe, size_unit
from darkparse.training.start import class_rows, kept_heads, loaded_layers, scoring_layers
from darkparse.zoo import official
from darkparse.zoo.locate import locate

EPOCHS, LEAST_ITERATIONS = 100, 1500
VALID_SHARE = 0.2

_OTHER_SUFFIXES = (".weights", ".onnx", ".names", ".data", ".yaml", ".yml")
_USUAL_SIDE = 416
_SIDE = re.compile(r"(?<![a-z])(left|right)(?![a-z])", re.IGNORECASE)

BATCH = 16
MULTI_SCALE_ITERATIONS = 3000  # a shorter run ends sooner and no worse at one size
_MEMORY_WANTED = 4e9  # bytes, so that the cfg also trains on a laptop
_LEAST_MINI_BATCH = 4  # batch norm is noisy on fewer
_LONGEST_BURN_IN = 1000
_CLASSIFIER_RATE = 0.01  # ImageNet's recipes have 0.1, for batches of 128
_FEW_VALUES = 64


def new_cfg(
    base: StrPath,
    data: StrPath,
    output: StrPath,
    *,
    weights: StrPath | None = None,
    names: StrPath | None = None,
    size: Size | None = None,
    iterations: int | None = None,
    batch: int | None = None,
    k: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the base's cfg with a dataset's classes, anchors, input size and schedule, and return its path.

    `weights` are those that training will start from, by default the base's own, and `names` is a file with their
    class names. If their head knows some of the classes, the size and anchors stay with it, unless `size` or `k`, a
    number of anchors to cluster, asks for others. A classifier becomes YOLOv2's detector if the dataset has boxes.
    """
    require_at_least(1, iterations=iterations, batch=batch, k=k)
    files = locate(base, download=False)
    draft, dataset, target = Draft(read_cfg(files.model)), read_dataset(data), user_path(output)
    start = _Start(base, draft.network, weights, files.weights, names)
    guard = OutputGuard([draft.network.source, *dataset.files, start.path, names], overwrite)
    guard.check(target, None if target.with_suffix(".weights").exists() else "cfg")  # weights are lost without theirs
    if target.suffix.lower() in _OTHER_SUFFIXES:
        raise OutputError(f"new writes a cfg, and {target} is the name of another kind of file. End it in .cfg.")
    split = dataset.split_for("train")
    labels: Labels | Classified
    if draft.network.heads or dataset.has_boxes(split):
        labels = dataset.labels(split, boxless=bool(draft.network.tree))
        if not draft.network.heads:
            draft.network = detector_from(draft.network)
            draft.edits.append("YOLOv2's three 3x3 layers, passthrough and head replace the classifier's last layers.")
            draft.change_net("A detector's recipe", **DETECTOR_SETTINGS)
    elif k:
        raise ModelError(f"{draft.network.source} is a classifier, which has no anchors. Leave out -k.")
    else:
        labels = dataset.classes(split)
    losses_of(draft.network)
    classes = _set_classes(draft, labels.names, target)
    kept = start.origin if start.keeps_head(draft.network, classes) else None
    if isinstance(labels, Labels):
        _set_size(draft, size or (kept.network.size if kept else _suitable_size(draft.network, labels)))
        _set_anchors(draft, labels, kept, k)
    else:
        _set_size(draft, size)
    if _changes_when_mirrored(labels.names, isinstance(labels, Labels)):
        draft.change_net("No mirroring, which would falsify characters, or left and right", flip=0)
    batch = set_batch(draft, batch)
    reschedule(draft, iterations or max(LEAST_ITERATIONS, round(EPOCHS * len(labels) / batch / 100) * 100))
    set_subdivisions(draft, batch)
    network, recipe = draft.network, read_recipe(draft.network)
    text = with_note(network.text, start.sha256() if kept else None, kept)
    if start.path:  # what `train` would refuse is refused now
        loaded_layers(replace(network, text=text), start.path, classes, names)
    write_whole(target, text.encode(), "cfg")
    if isinstance(labels, Labels):
        warn_of_misfits(labels, network)
    for line in draft.edits:
        logger.info(line)
    logger.info(
        f"Wrote {target}: a {'detector' if network.heads else 'classifier'} of {counted(network.classes, 'class')} "
        f"at {network.input.width}x{network.input.height}, "
        f"{counted(recipe.max_batches, 'iteration')} of {recipe.batch}. Train it with:"
    )
    words = ["darkparse", "train", output, data, *(["--weights", start.argument] if start.argument else [])]
    words += ["--names", names] if names else []
    words += [] if dataset.has("train") and dataset.has("valid") else ["--valid", str(VALID_SHARE)]
    logger.info(
        "  " + (subprocess.list2cmdline if os.name == "nt" else shlex.join)([os.fspath(word) for word in words])
    )
    return target


class _Start:
    """The weights that training is likely to start from. `names` without any speak of weights elsewhere."""

    def __init__(
        self, base: StrPath, network: Network, weights: StrPath | None, own: Path | None, names: StrPath | None
    ) -> None:
        self._official = None if weights or Path(base).is_file() else official.MODELS.get(str(base).lower())
        self.path = find_weights(weights) if weights else own
        self.argument = weights or (base if self._official else self.path)
        if self.path:
            self.origin = origin_of(self.path, network, names)
        elif names or self._official:
            self.origin = Origin(network, read_names(names or official.NAMES_FILE, network.classes))
        else:
            self.origin = None

    def keeps_head(self, network: Network, classes: Sequence[str]) -> bool:
        if not self.origin or class_rows(self.origin, classes) is None:
            return False
        return (
            kept_heads(network, self.origin.network)
            == list(scoring_layers(self.origin.network))
            == list(scoring_layers(network))
        )

    def sha256(self) -> str | None:
        if self.path:
            return sha256_of(self.path)
        return self._official.weights.sha256 if self._official else None


def _set_classes(draft: Draft, names: Sequence[str], target: Path) -> Sequence[str]:
    """Returns the class names of the model. A tree stays if it has all the dataset's."""
    network = draft.network
    if not network.tree:
        draft.change("The dataset's classes", for_classes(network, len(names)))
        return names
    mapped = (nodes := mapped_nodes(network)) is not None and (are_numbered(names) or len(names) == len(nodes))
    if not mapped and None in (found := nodes_of(network, names)):
        reason = f"The dataset's classes as a flat list, since the tree has no '{names[found.index(None)]}'"
        draft.change(reason, for_classes(network, len(names)))
        return names
    folder, files = (
        target.resolve().parent,
        {"tree": Path(network.tree.source), "map": map_file(network) if mapped else None},
    )
    paths = {key: _seen_from(folder, path) if path else None for key, path in files.items()}
    users = [placed.section for placed in network.layers if "tree" in placed.section.entries]
    draft.change("The tree stays, and the dataset's classes are its nodes", [(user, paths) for user in users])
    return node_names(network)


def _seen_from(folder: Path, path: Path) -> str:
    path = path.resolve()
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _suitable_size(network: Network, labels: Labels) -> tuple[int, int]:
    """The images' usual shape, with the area of the base's input or of 416x416, but no more than they have."""
    sizes = np.array(labels.sizes, float)
    aspect, own = np.median(sizes[:, 0] / sizes[:, 1]).clip(1 / 4, 4), math.prod(network.size)
    area, unit = max(own, min(_USUAL_SIDE**2, np.median(sizes.prod(1)))), size_unit(network)
    # An odd grid has one centre cell, where large objects tend to lie.
    odd = isinstance(network.heads[0][0], Region) and unit == network.stride
    counts = (math.sqrt(area * shape) / unit for shape in (aspect, 1 / aspect))
    width, height = (unit * (int(count / 2) * 2 + 1 if odd else max(1, round(count))) for count in counts)
    return width, height


def _set_size(draft: Draft, size: Size | None) -> None:
    net, (width, height) = draft.network.section, draft.network.resized(size).size
    keys: list[str] = [key for key in ("min_crop", "max_crop") if key in net.entries]
    crops = {key: math.ceil(net.get(key, int) * width / draft.network.input.width) for key in keys}
    draft.change_net("The input size", width=width, height=height, **crops)


def _set_anchors(draft: Draft, labels: Labels, kept: Origin | None, k: int | None) -> None:
    network = draft.network
    counts = [head.boxes_per_cell for head, _ in network.heads]
    if k and k < len(counts):
        raise ModelError(f"{network.source} has {len(counts)} heads, and each needs an anchor. Raise -k.")
    clusters = cluster_anchors(labels, k or sum(counts), network)
    if kept and not k:
        draft.change("Only the anchors that the trained heads own", for_anchors(network, anchors_of(kept.network)))
        draft.edits.append(
            f"The anchors stay with the trained head. They fit the boxes with a mean IoU of "
            f"{clusters.current_mean_iou:.2f}, and -k {sum(counts)} would cluster new ones, of {clusters.mean_iou:.2f}."
        )
        return
    reason = f"Anchors clustered on the boxes, with a mean IoU of {clusters.mean_iou:.2f}, each owned by one head"
    draft.change(
        reason, for_anchors(network, _shared_among_heads(network, [tuple(size) for size in clusters.anchors.tolist()]))
    )
    if not kept:
        sections = [
            placed.section
            for head, placed in draft.network.heads
            if isinstance(head, Region) and placed.section.get("rescore", bool)
        ]
        reason = "A new head's poor boxes would teach it that nothing is an object"
        draft.change(reason, [(section, {"rescore": 0}) for section in sections])


def _shared_among_heads(network: Network, anchors: list[tuple[float, ...]]) -> Anchors:
    """Ascending anchors shared among the heads in the base's proportions, the smallest to the finest grid."""
    heads = sorted(network.heads, key=lambda pair: -pair[1].shape.width)
    shares = np.cumsum([0, *(head.boxes_per_cell for head, _ in heads)])
    spare = len(anchors) - len(heads)
    ends = shares if shares[-1] == len(anchors) else np.arange(len(shares)) + spare * shares // shares[-1]
    shared = {placed.index: anchors[ends[at] : ends[at + 1]] for at, (_, placed) in enumerate(heads)}
    return [shared[placed.index] for _, placed in network.heads]


def _changes_when_mirrored(names: Sequence[str], boxed: bool) -> bool:
    """Whether the classes look like digits or letters, or tell left from right. Boxes without names are numbered."""
    characters = 2 * sum(len(name) == 1 for name in names) > len(names) and not (boxed and are_numbered(names))
    return characters or any(map(_SIDE.search, names))


def reschedule(draft: Draft, total: int) -> None:
    base = draft.network.section.read(Recipe)
    burn_in = min(total // 10, base.burn_in or _LONGEST_BURN_IN)
    draft.change_net("The length of the run, with up to a tenth of it to warm up", max_batches=total, burn_in=burn_in)
    if base.max_batches and base.rate(base.max_batches) < base.rate(max(base.burn_in, base.max_batches // 4, 1)):
        draft.change_net("The base's schedule, scaled to that length", **_scaled_policy(base, total / base.max_batches))
    else:
        steps = f"{math.ceil(total * 0.8)},{math.ceil(total * 0.9)}"
        draft.change_net(
            "A rate that falls at the end, which the base lacks", policy="steps", steps=steps, scales=".1,.1"
        )
    if base.ema_alpha:
        spans = len(base.averaged), len(draft.network.section.read(Recipe).averaged)
        alpha = f"{base.ema_alpha ** ((spans[0] or spans[1]) / spans[1]):.6g}" if spans[1] else None
        reason = "An average over the same share of the run" if alpha else "Too short a run for the moving average"
        draft.change_net(reason, ema_alpha=alpha)
    # A temporary freeze guards loaded layers while the rate warms up, so it keeps its place in that.
    old, new = (0, base.burn_in, max(base.max_batches, base.burn_in)), (0, burn_in * bool(base.burn_in), total)
    changes = []
    for placed in draft.network.layers:
        if (until := placed.section.get("stopbackward", Count, 0)) > 1:
            scaled = round(float(np.interp(until, old, new))) if old[-1] else min(until, burn_in)
            changes.append((placed.section, {"stopbackward": scaled if scaled > 1 else None}))  # 1 would mean for ever
    draft.change("Layers frozen for the same share of the run", changes)
    if not draft.network.heads and base.learning_rate > _CLASSIFIER_RATE:
        draft.change_net("A rate that a small batch can bear", learning_rate=_CLASSIFIER_RATE)
    if total < base.max_batches:
        excessive = [
            (placed.section, {"probability": 0.5}) for placed in draft.network.layers if _drops_too_much(placed)
        ]
        draft.change("Less dropout, as a shorter run cannot learn through so few values", excessive)
    if total < MULTI_SCALE_ITERATIONS:
        _use_one_size(draft, f"One size, which is quicker and no worse under {MULTI_SCALE_ITERATIONS:,} iterations")


def _use_one_size(draft: Draft, reason: str) -> None:
    sections = [placed.section for _, placed in draft.network.heads]
    draft.change(reason, [(section, {"random": 0}) for section in sections if "random" in section.entries])


def _drops_too_much(placed: PlacedLayer) -> bool:
    dropped = placed.section.get("probability", float, 0.5) if isinstance(placed.layer, Dropout) else 0
    return bool(dropped > 0.5 and (1 - dropped) * placed.shape.size < _FEW_VALUES)


def _scaled_policy(base: Recipe, ratio: float) -> dict[str, object]:
    def scaled(iteration: int) -> int:
        return math.ceil(iteration * ratio) if iteration > 0 else iteration

    settings: dict[str, dict[str, object]] = {
        "steps": {"steps": ",".join(str(scaled(step)) for step in base.steps)},
        "step": {"step": scaled(base.step)},
        "exp": {"gamma": f"{min(abs(base.gamma), 1) ** (1 / ratio):.8g}"},
        "sigmoid": {"step": scaled(base.step), "gamma": f"{base.gamma / ratio:.8g}"},
        "sgdr": {"sgdr_cycle": scaled(base.sgdr_cycle) or None},
    }
    return settings.get(base.policy, {})


def set_batch(draft: Draft, wanted: int | None) -> int:
    if wanted and wanted > MAX_BATCH:
        raise ModelError(f"batch must be {MAX_BATCH:,} or less, not {wanted:,}.")
    batch = wanted or BATCH
    draft.change_net("The batch" if wanted else "A small batch, which gives more steps in the same time", batch=batch)
    return batch


def set_subdivisions(draft: Draft, batch: int) -> None:
    """The largest passes that fit the memory wanted, or else the machine's."""
    sizes = [size for size in range(batch, 0, -1) if batch % size == 0]
    least = min((size for size in sizes if size >= _LEAST_MINI_BATCH), default=batch)
    if memory_needed(draft.network, least) > (room := memory_installed() / 2):
        _use_one_size(draft, "One size, since the larger ones would not fit this machine's memory")
    wanted = min(room, max(_MEMORY_WANTED, memory_needed(draft.network, least)))
    images = next((size for size in sizes if memory_needed(draft.network, size) <= wanted), 1)
    reason = f"Passes of {images}, which need about {memory_needed(draft.network, images) / 1e9:.1f} GB"
    draft.change_net(reason, subdivisions=batch // images)
