"""Which node of a class tree each of a dataset's classes is."""

from collections.abc import Sequence
from pathlib import Path

from darkparse.darknet.cfg import Section, shorten
from darkparse.darknet.name_matching import LEFT_OUT, numbering
from darkparse.darknet.names import are_numbered
from darkparse.darknet.network import Network
from darkparse.darknet.tree import MAX_TREE_BYTES
from darkparse.errors import CfgError
from darkparse.files.paths import find_mentioned
from darkparse.files.reading import read_text
from darkparse.training.origin import names_beside
from darkparse.zoo.locate import ModelFiles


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
    if not (mention := section.get("map", str)):
        return None
    if not network.tree:
        raise section.error("training implements map= only together with tree=. Remove it.", "map")
    if not (path := find_mentioned(mention, Path(network.source))):
        raise section.error(f"the map file {shorten(mention)} is missing. Put it beside the cfg.", "map")
    return path
