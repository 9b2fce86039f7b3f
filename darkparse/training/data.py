"""A dataset as training sees it: examples to learn from, a split to validate on, and its classes in a class tree."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from darkparse.darknet.cfg import Section, shorten
from darkparse.darknet.names import LEFT_OUT, are_numbered, numbered, numbering
from darkparse.darknet.network import Network
from darkparse.darknet.tree import MAX_TREE_BYTES
from darkparse.darknet.weights import Weights
from darkparse.datasets.anchors import warn_of_misfits
from darkparse.datasets.faults import FaultError
from darkparse.datasets.images import shared_images
from darkparse.datasets.labels import Classified, Indices, Labels
from darkparse.datasets.reader import Dataset, Split
from darkparse.datasets.scoring import Scores, check_scorable
from darkparse.datasets.splits import WHOLE, DatasetLayout
from darkparse.detection.geometry import choose_resize
from darkparse.errors import CfgError, DatasetError, logger, warn
from darkparse.evaluation.evaluate import evaluate
from darkparse.evaluation.review import Accuracy
from darkparse.files.paths import find_referenced
from darkparse.files.reading import read_text
from darkparse.graph.body import Body, build_graph
from darkparse.model import Model
from darkparse.sources.images import read_image
from darkparse.sources.pixels import PixelRange, as_pixel_range
from darkparse.training.batches import Example
from darkparse.training.origin import names_beside
from darkparse.zoo.locate import ModelFiles

_Labelled = TypeVar("_Labelled", bound=Labels | Classified)

_WHOLE, _NO_BOX = np.array([[0.5, 0.5, 1.0, 1.0]]), np.zeros((1, 4))
_FLOPS_WORTH_TUNING = 2e10  # a fixed rule, as one that asked the cache could change a resumed run's scores
_HOLDING_OUT = 4  # a random stream beside those of the batches and of dropout


@dataclass(frozen=True)
class TrainingData:
    names: tuple[str, ...]
    examples: Sequence[Example]
    validation: Labels | Classified | None
    pixel_range: PixelRange | None = None

    def checksum(self) -> str:
        """Changes with the images' names, order and labels, but not when the dataset is moved."""
        total = hashlib.sha256()
        for image, box, class_id in self.examples:
            total.update(ascii(image.name).encode() + box.tobytes() + class_id.tobytes())
        return total.hexdigest()

    def model(self, network: Network, weights: Weights, device: str, threads: int, tune: bool = True) -> Model:
        """In fp32, whatever the environment asks of other models."""
        body = Body(network, build_graph(network, weights), self.names, choose_resize(network))
        return Model(body, ModelFiles(Path(network.source)), device, threads, tune, self.pixel_range, precision="fp32")

    def scores(self, network: Network, weights: Weights, device: str, threads: int) -> Scores | Accuracy:
        """On the validation split, as `eval` gives them."""
        assert self.validation
        tune = network.flops * len(self.validation) > _FLOPS_WORTH_TUNING
        scores: Scores | Accuracy = evaluate(self.model(network, weights, device, threads, tune), self.validation)
        return scores


def read_training_data(
    dataset: Dataset,
    network: Network,
    valid: float = 0,
    seed: int = 0,
    pixel_range: str | Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
) -> TrainingData:
    """With `valid`, that share of the training split is held out to validate on. Every image is decoded once.

    With `classes`, the names of a model that is trained already, the dataset's are matched to those.
    """

    def read(split: Split, names: Sequence[str] | None = None) -> Labels | Classified:
        if network.heads:
            return dataset.labels(split, names, decode=True, boxless=bool(network.tree))
        return dataset.classes(split, names, decode=True)

    black_and_white = as_pixel_range(pixel_range)
    split = dataset.split_for("train")
    labels, validation = read(split, None if network.tree else classes), None
    if valid:
        if split == "train" and dataset.has("valid"):
            logger.info(f"With --valid, the validation split of {dataset.source} is not used.")
        labels, validation = held_out(labels, valid, seed)
    elif split == "train" and dataset.has("valid"):
        unnamed = are_numbered(labels.names)
        validation = read("valid", numbered(max(network.classes, len(labels.names))) if unnamed else labels.names)
    labels = _numbered_as(network, labels, dataset)
    validation = validation and _numbered_as(network, validation, dataset)
    examples = _examples(labels) + _from_class_folders(dataset, network)
    if not any(len(example.class_id) for example in examples):
        raise DatasetError(f"{dataset.source} has no labelled object to learn from. Check where its labels are.")
    if isinstance(labels, Labels):
        warn_of_misfits(labels, network)
    if isinstance(validation, Labels):
        check_scorable(validation, 0)
    if validation:  # deep images that lack their range are named now, not at the first validation
        read_image(validation.images[0], pixel_range=black_and_white)
    if validation and (shared := shared_images(labels.images, validation.images, dataset.checksums)):
        warn(
            f"{len(shared):,} of the {len(validation):,} validation images are also trained on, such as "
            f"{shared[0][1]}, so the scores will be too high. Remove them from one split, or give --valid 0.2."
        )
    return TrainingData(labels.names, examples, validation, black_and_white)


def held_out(labels: Labels | Classified, share: float, seed: int) -> tuple[Labels | Classified, Labels | Classified]:
    """Evenly spaced picks from the images shuffled within their rarest class, so that each class gives its share."""
    if len(labels) < 2:
        raise DatasetError("One image cannot be split. Add more, or leave out --valid.")
    count = min(max(1, round(share * len(labels))), len(labels) - 1)
    image_id = labels.image_id if isinstance(labels, Labels) else np.arange(len(labels))
    rank = np.bincount(labels.class_id, minlength=len(labels.names)).argsort(kind="stable").argsort()
    rarest = np.full(len(labels), len(rank))
    np.minimum.at(rarest, image_id, rank[labels.class_id])
    order = np.lexsort((np.random.default_rng([seed, _HOLDING_OUT]).random(len(labels)), rarest))
    held = np.sort(order[(2 * np.arange(count) + 1) * len(labels) // (2 * count)])
    return labels.subset(np.setdiff1d(order, held)), labels.subset(held)


def _numbered_as(network: Network, labels: _Labelled, dataset: Dataset) -> _Labelled:
    """With the network's class numbers, and a name for each of its classes."""
    if network.tree:
        return replace(labels, names=node_names(network), class_id=_nodes(network, labels, dataset))
    if are_numbered(labels.names) and len(labels.names) < network.classes:
        return replace(labels, names=tuple(numbered(network.classes)))
    if len(labels.names) != network.classes:
        raise DatasetError(
            f"{dataset.source} has {len(labels.names)} classes, but {network.source} has {network.classes}. "
            "Make a cfg for it with `darkparse new`."
        )
    return labels


def _nodes(network: Network, labels: Labels | Classified, dataset: Dataset) -> Indices:
    """As in Darknet, `map=` applies to boxes and not to images that have only a class."""
    table = np.array([-1 if node is None else node for node in nodes_of(network, labels.names)], np.int64)
    nodes = table[labels.class_id]
    if isinstance(labels, Labels) and (mapped := mapped_nodes(network)) is not None:
        boxed = labels.box.any(1)
        nodes[boxed] = np.array([*mapped, -1])[labels.class_id[boxed].clip(0, len(mapped))]
    if (nodes < 0).any():
        raise DatasetError(
            f"{dataset.source} has the class '{labels.names[labels.class_id[nodes.argmin()]]}', for which the tree of "
            f"{network.source} has no node. Name it as the tree does, or make a flat cfg with `darkparse new`."
        )
    return np.asarray(nodes)


def _examples(labels: Labels | Classified) -> list[Example]:
    if isinstance(labels, Classified):
        return [Example(image, _WHOLE, one) for image, one in zip(labels.images, labels.class_id[:, None], strict=True)]
    examples = []
    for image, class_id, box, ignored in (labels[number] for number in range(len(labels))):
        boxless = np.flatnonzero(~box.any(1))[:1]  # Darknet then learns this class and nothing else of the image
        kept = boxless if len(boxless) else ~ignored
        examples.append(Example(image, box[kept], class_id[kept]))
    return examples


def _from_class_folders(dataset: Dataset, network: Network) -> list[Example]:
    """YOLO9000's joint training: images that have a class and no box."""
    examples = []
    for part in dataset.layout.class_folders:
        if not (network.tree and network.heads):
            problem = f"class_folders needs a detector with a class tree, which {network.source} is not"
            raise FaultError(part.place, problem, "Remove it, or add tree= to the cfg's [region].")
        folders = Dataset(DatasetLayout(part.find(), {WHOLE: [part]}, None), dataset.checksums)
        images = folders.images("train")
        names, class_id = np.unique([image.absolute().parent.name for image in images], return_inverse=True)
        nodes = _nodes(network, Classified(images, tuple(names.tolist()), class_id), folders)
        examples += [Example(image, _NO_BOX, node) for image, node in zip(images, nodes[:, None], strict=True)]
    return examples


def node_names(network: Network) -> tuple[str, ...]:
    """As `detect` gives them: from a names file, where the tree has only WordNet's ids."""
    assert network.tree
    return tuple(names_beside(ModelFiles(Path(network.source)), network) or network.tree.names)


def nodes_of(network: Network, names: Sequence[str]) -> list[int | None]:
    """By name, or by number for a dataset without names. None for a class that the tree lacks."""
    assert network.tree
    own = node_names(network)
    if are_numbered(names) or tuple(names) == own:
        return [number if number < len(own) else None for number in range(len(names))]
    by_name, by_id = numbering(own), numbering(network.tree.names)
    return [next((node for node in (by_id(name), by_name(name)) if node != LEFT_OUT), None) for name in names]


def mapped_nodes(network: Network) -> list[int] | None:
    """The node of each class number of a box, if the head has `map=`."""
    if not (path := map_file(network)):
        return None
    nodes = []
    for number, line in enumerate(read_text(path, MAX_TREE_BYTES, CfgError).split("\n"), 1):
        if word := line.strip():
            if not (word.isdecimal() and len(word) < 10 and int(word) < network.classes):
                raise CfgError(f"{path}:{number}: '{shorten(word)}' must be a node's number, below {network.classes}.")
            nodes.append(int(word))
    return nodes


def map_file(network: Network) -> Path | None:
    section: Section = network.outputs[0].section
    if not (written := section.get("map", str)):
        return None
    if not network.tree:
        raise section.error("training implements map= only together with tree=. Remove it.", "map")
    if not (path := find_referenced(written, Path(network.source))):
        raise section.error(f"the map file {shorten(written)} is missing. Put it beside the cfg.", "map")
    return path
