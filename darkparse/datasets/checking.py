"""`check`: every fault of a dataset in one run, and what it holds."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darkparse.darknet.names import LEFT_OUT, are_numbered, numbered, numbering
from darkparse.darknet.network import Network
from darkparse.darknet.sizes import Size
from darkparse.datasets.anchors import check_fit, network_of
from darkparse.datasets.classes import renumber
from darkparse.datasets.faults import Fault, FaultKind, Faults, Place
from darkparse.datasets.images import Checksums, duplicates
from darkparse.datasets.label_files import without_image
from darkparse.datasets.labels import Classified, Labels
from darkparse.datasets.reader import Dataset, read_dataset
from darkparse.datasets.splits import WHOLE, Split
from darkparse.errors import DarkparseError, logger
from darkparse.files.paths import StrPath
from darkparse.messages import counted


class ClassCount(NamedTuple):
    """`labels` has the count in each split."""

    name: str
    labels: dict[str, int]


@dataclass(frozen=True)
class Findings:
    """`counts` has the number of faults of each kind, and `faults` the first 10,000 of each.

    `pictures` counts them by split. A dataset without splits has the one split `all`.
    """

    counts: dict[FaultKind, int]
    pictures: dict[str, int]
    faults: tuple[Fault, ...] = field(repr=False)
    classes: tuple[ClassCount, ...] = field(repr=False)

    @property
    def unused_classes(self) -> list[str]:
        return [name for name, labels in self.classes if not any(labels.values())]

    def as_dict(self) -> dict[str, Any]:
        """What `check --format json` prints."""
        faults = [
            {
                "kind": fault.kind.name.lower(),
                "file": str(fault.place.file),
                "line": fault.place.line,
                "message": fault.message,
                "stops": fault.kind.stops,
            }
            for fault in self.faults
        ]
        return {
            "faults": faults,
            "counts": {kind.name.lower(): count for kind, count in self.counts.items()},
            "pictures": self.pictures,
            "classes": [count._asdict() for count in self.classes],
            "unused_classes": self.unused_classes,
        }


def check_dataset(
    dataset: StrPath | Dataset, cfg: StrPath | Network | None = None, *, size: Size | None = None
) -> Findings:
    """Read every label and decode every image of every split. With a `cfg`, also see whether it can learn them."""
    dataset = read_dataset(dataset)
    network = None if cfg is None else network_of(cfg).resized(size)
    faults = Faults()
    found: dict[str, Labels | Classified] = {}
    for name in dataset.layout.splits:
        try:
            found[name] = _check_split(dataset, "train" if name == WHOLE else name, network, faults)  # type: ignore[arg-type]
        except DarkparseError as error:
            faults.add_error(FaultKind.UNREADABLE_SPLIT, dataset.source, error)
    images = {name: labels.images for name, labels in found.items()}
    _check_duplicate_images(images, dataset.checksums, faults)
    for path in without_image([path for one in found.values() if isinstance(one, Labels) for path in one.images]):
        faults.add(FaultKind.LABELS_WITHOUT_PICTURE, Place(path), "no image has this name", "Restore or rename it.")
    classes = _class_counts(found)
    if network and classes:
        _check_class_count([name for name, _ in classes], network, dataset.source, faults)
    counts = {kind: faults.counts[kind] for kind in FaultKind if faults.counts[kind]}
    return Findings(counts, {name: len(paths) for name, paths in images.items()}, tuple(faults), classes)


def _check_split(dataset: Dataset, split: Split, network: Network | None, faults: Faults) -> Labels | Classified:
    is_labelled = bool(network.heads) if network else dataset.has_boxes(split)
    if not is_labelled and (network or dataset.has_classes(split)):
        wanted = numbered(network.classes) if network and not dataset.has_classes(split) else None
        return dataset.read_classes(split, wanted, faults, decode=True)
    if not is_labelled:
        logger.info("If these images are for a classifier, give its --cfg.")
    stopping = faults.stopping
    labels = dataset.read_boxes(split, None, faults, decode=True, boxless=bool(network and network.tree))
    if not len(labels.box) and faults.stopping == stopping:  # else a fault is why
        place = Place(labels.images[0].parent)
        faults.add(FaultKind.NO_LABELS, place, "no image here has a box", "Check the label files.")
    _check_duplicate_boxes(labels, faults)
    if not network:
        return labels
    check_fit(labels, network, faults)
    if not are_numbered(labels.names):
        return labels
    class_id, names = renumber(labels.class_id, None, numbered(network.classes), labels.place, faults)
    return replace(labels, class_id=class_id, names=names)


def _check_duplicate_boxes(labels: Labels, faults: Faults) -> None:
    columns = labels.image_id, labels.class_id, *labels.box.T
    order, twin = np.lexsort(columns), np.zeros(len(labels.box), bool)
    twin[order[1:]] = np.all([np.diff(column[order]) == 0 for column in columns], 0)
    problem = "this box is in the image's labels already"
    faults.add_rows(
        FaultKind.DUPLICATE_BOX, twin, labels.place, problem, "Remove it: one of the two is always a false negative."
    )


def _check_duplicate_images(images: dict[str, tuple[Path, ...]], checksums: Checksums, faults: Faults) -> None:
    paths, splits = [path for paths in images.values() for path in paths], list(images)
    ends = list(accumulate(map(len, images.values())))
    for later, earlier in duplicates(paths, checksums):
        own, other = (splits[bisect_right(ends, number)] for number in (later, earlier))
        is_same = paths[later] == paths[earlier]
        if own == other:
            problem = "this image is listed twice" if is_same else f"this image is a copy of {paths[earlier]}"
            faults.add(FaultKind.DUPLICATE_PICTURE, Place(paths[later]), problem, "Remove one, or it counts twice.")
        else:
            problem = (
                f"this image is in the {own} split and also{'' if is_same else f', as {paths[earlier]},'} in {other}"
            )
            remedy = "Remove it from one: a model scores too well on what it has trained on."
            faults.add(FaultKind.IN_TWO_SPLITS, Place(paths[later]), problem, remedy)


def _class_counts(found: dict[str, Labels | Classified]) -> tuple[ClassCount, ...]:
    """Splits that only imply their classes may each have other ones."""
    names: list[str] = []
    counts: Counter[tuple[int, str]] = Counter()
    for split, labels in found.items():
        number_of, same = numbering(names), list(labels.names[: len(names)]) == names
        for at, count in enumerate(
            np.bincount(labels.class_id[labels.class_id != LEFT_OUT], minlength=len(labels.names)).tolist()
        ):
            number = (at if at < len(names) else LEFT_OUT) if same else number_of(labels.names[at])
            if number == LEFT_OUT:
                number = len(names)
                names.append(labels.names[at])
            counts[number, split] += count
    return tuple(ClassCount(name, {split: counts[at, split] for split in found}) for at, name in enumerate(names))


def _check_class_count(names: list[str], network: Network, source: Path, faults: Faults) -> None:
    if len(names) != network.classes:
        problem = f"this has {counted(len(names), 'class')}, but {network.source} has {network.classes:,}"
        faults.add(FaultKind.CLASS_COUNT, Place(source), problem, "To train on it, make a cfg with `darkparse new`.")
