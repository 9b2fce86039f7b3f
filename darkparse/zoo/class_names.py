"""Choosing a model's class names."""

import os
from collections.abc import Sequence
from pathlib import Path

from darkparse.darknet.names import names_file_of, numbered, read_data, read_names
from darkparse.darknet.network import Network
from darkparse.errors import ModelError, logger
from darkparse.files.paths import StrPath
from darkparse.zoo import official
from darkparse.zoo.locate import ModelFiles, existing

Names = StrPath | Sequence[str]


def choose_names(files: ModelFiles, network: Network, names: Names | None, data: StrPath | None) -> list[str]:
    """The names that were given, or else ones that evidently belong to the model. COCO's are never assumed."""
    if isinstance(names, str | os.PathLike):
        return read_names(names, network.classes)
    if names is not None:
        if len(names) != network.classes:
            raise ModelError(f"{len(names)} names were given, but {network.source} has {network.classes} classes.")
        return [str(names[number]) for number in range(len(names))]
    if data:
        return read_names(names_file_of(read_data(data)), network.classes)
    if found := found_names(files, network):
        return found
    logger.info("Classes are numbered. To name them, give --names FILE.")
    return numbered(network.classes)


def found_names(files: ModelFiles, network: Network) -> list[str] | None:
    """The names that evidently belong to a cfg and its weights, if any do."""
    if same_stem := existing(files.model.with_suffix(".names")):
        return read_names(same_stem, network.classes)
    if files.weights and official.is_official(files.weights):
        return read_names(official.NAMES_FILE, network.classes)
    nearby = list(files.model.parent.glob("*.names"))
    if network.tree and (beside_tree := existing(Path(network.tree.source).with_suffix(".names"))):
        nearby = [beside_tree]  # as 9k.names spells out the WordNet ids of 9k.tree
    fitting = {path: found for path in nearby if (found := _fitting(path, network))}
    if len(fitting) == 1:
        logger.info("Class names are from %s.", *fitting)
        return next(iter(fitting.values()))
    return list(network.tree.names) if network.tree else None


def _fitting(path: Path, network: Network) -> list[str] | None:
    try:
        return read_names(path, network.classes)
    except ModelError:
        return None
