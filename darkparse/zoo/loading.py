"""From a model's files to its body, with its class names."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from darkparse.darknet.names import names_file_of, numbered, read_data, read_names
from darkparse.darknet.network import Network
from darkparse.darknet.reader import read_network
from darkparse.darknet.sizes import Size
from darkparse.darknet.weights import read_weights
from darkparse.detection.geometry import choose_resize
from darkparse.errors import ModelError, logger
from darkparse.files.paths import StrPath
from darkparse.graph.body import Body, build_graph
from darkparse.graph.metadata import read_body
from darkparse.zoo import official
from darkparse.zoo.locate import ModelFiles, existing

Names = StrPath | Sequence[str]


def load_body(
    files: ModelFiles,
    *,
    names: Names | None = None,
    data: StrPath | None = None,
    size: Size | None = None,
    resize: str | None = None,
) -> Body:
    """Read a model's files, with the user's choices in place of what they say."""
    if files.converted:
        body = read_body(files.model)[0].resized(size)
        if names is not None or data:
            body = replace(body, names=tuple(choose_names(files, body.network, names, data)))
        return replace(body, resize=choose_resize(body.network, resize or body.resize))
    network = read_network(files.model).resized(size)
    rule = choose_resize(network, resize)
    with ThreadPoolExecutor(1) as pool:  # hashing the weights takes about as long as reading them
        if names is None and not data and not files.model.with_suffix(".names").is_file():
            pool.submit(official.is_official, files.required_weights())
        graph = build_graph(network, read_weights(files.required_weights(), network))
    return Body(network, graph, tuple(choose_names(files, network, names, data)), rule)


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
