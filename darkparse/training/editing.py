"""Changing some settings of a cfg while its other lines, comments included, stay as they are."""

from collections.abc import Iterable, Mapping

from darkparse.darknet.cfg import Section
from darkparse.darknet.layers.learned import Connected, Convolutional
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.reader import parse_network

Changes = Iterable[tuple[Section, Mapping[str, object]]]
"""New values for keys of sections. None removes a key."""

_REMOVED = "\0"


def edited(network: Network, changes: Changes) -> Network:
    lines: list[list[str]] = [[line] for line in network.text.split("\n")]
    for section, settings in changes:
        last = max((entries[-1].line for entries in section.entries.values()), default=section.line)
        added = []
        for key, value in settings.items():
            for entry in section.entries.get(key, ()):
                lines[entry.line - 1][0:1] = [_REMOVED]
            if value is not None and key in section.entries:
                lines[section.entries[key][0].line - 1][0] = f"{key}={value}"
            elif value is not None:
                added.append(f"{key}={value}")
        lines[last - 1] += added
    return parse_network("\n".join(line for group in lines for line in group if line is not _REMOVED), network.source)


def with_classes(network: Network, classes: int) -> Network:
    """The same network for another number of classes."""
    changes: list[tuple[Section, Mapping[str, object]]] = []
    for head, placed in network.heads:
        changes += [(placed.section, {"classes": classes, "tree": None, "map": None})]
        changes += [_with_outputs(network.layers[placed.sources[0]], head.inputs_needed(classes))]
    if not network.heads:
        changes += [(network.outputs[0].section, {"tree": None}), _with_outputs(last_learned(network), classes)]
    return edited(network, changes)


def last_learned(network: Network) -> PlacedLayer:
    """The layer that gives a classifier its scores."""
    return next((placed for placed in reversed(network.layers) if placed.stored), network.layers[-1])


def _with_outputs(placed: PlacedLayer, outputs: int) -> tuple[Section, Mapping[str, object]]:
    if not isinstance(placed.layer, Convolutional | Connected):
        raise placed.section.error("the class count can be changed only where a convolution makes the scores.")
    return placed.section, {"filters" if isinstance(placed.layer, Convolutional) else "output": outputs}
