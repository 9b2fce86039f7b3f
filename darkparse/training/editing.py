"""Editing a cfg while its other lines and comments stay: other classes or anchors, or a detector from a classifier."""

from collections.abc import Iterable, Mapping, Sequence

from darkparse.darknet.cfg import Section, shorten
from darkparse.darknet.layers.heads import AnchoredHead, Yolo
from darkparse.darknet.layers.learned import Connected, Convolutional
from darkparse.darknet.layers.spatial import Dropout
from darkparse.darknet.network import Network, PlacedLayer
from darkparse.darknet.reader import parse_network
from darkparse.errors import CfgError, ModelError

Change = tuple[Section, Mapping[str, object]]
"""New values for keys of a section. None removes a key."""

Anchors = Sequence[Sequence[tuple[float, ...]]]
"""For each head, the width and height of each of its anchors, in channel order."""

_REMOVED = "\0"

_CONVOLUTION = "[convolutional]\nbatch_normalize=1\nfilters={}\nsize=3\nstride=1\npad=1\nactivation=leaky\n"
_PASSTHROUGH = "# Passthrough\n[route]\nlayers={}\n\n[reorg]\nstride=2\n\n[route]\nlayers=-1,-3\n"
_HEAD = """\
[convolutional]
filters=30
size=1
stride=1
pad=1
activation=linear

[region]
anchors=1,1, 2,2, 3,3, 4,4, 5,5
classes=1
num=5
coords=4
softmax=1
bias_match=1
object_scale=5
thresh=.6
jitter=.3
random=1
"""
DETECTOR_SETTINGS: dict[str, object] = {
    **dict.fromkeys(("min_crop", "max_crop", "min_ratio", "max_ratio", "aspect", "angle", "random", "power")),
    **{"hue": 0.1, "saturation": 1.5, "exposure": 1.5, "learning_rate": 0.001, "decay": 0.0005, "policy": None},
}
"""The keys of [net] in which YOLOv2 differs from a classifier."""


class Draft:
    """A network being edited, with a line of text for each setting that changed."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.edits: list[str] = []

    def change(self, reason: str, changes: Iterable[Change]) -> None:
        real = [
            (section, {key: new for key, new in settings.items() if _differs(section, key, new)})
            for section, settings in changes
        ]
        lines = [_described(section, key, new) for section, settings in real for key, new in settings.items()]
        if lines:
            self.network = edited(self.network, real)
            self.edits += [f"{reason}:", *(f"  {line}" for line in dict.fromkeys(lines))]

    def change_net(self, reason: str, **settings: object) -> None:
        self.change(reason, [(self.network.section, settings)])


def edited(network: Network, changes: Iterable[Change]) -> Network:
    lines: list[list[str]] = [[line] for line in network.text.split("\n")]
    tree = network.tree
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
        tree = tree if settings.get("tree", "stays") else None
    text = "\n".join(line for group in lines for line in group if line is not _REMOVED)
    return parse_network(text, network.source, tree)


def for_classes(network: Network, classes: int) -> list[Change]:
    """What makes it the same network for a flat list of this many classes."""
    flat = {"tree": None, "map": None}
    if not network.heads:
        return [(network.outputs[0].section, flat), _with_outputs(last_learned(network), classes)]
    changes: list[Change] = []
    for head, placed in network.heads:
        counts = {"counters_per_class": None} if classes != head.classes else {}
        changes += [(placed.section, {"classes": classes, **flat, **counts})]
        changes += [_with_outputs(network.layers[placed.sources[0]], head.inputs_needed(classes))]
    return changes


def for_anchors(network: Network, anchors: Anchors) -> list[Change]:
    """What gives each head these anchors. The list then holds none that no head owns, since Darknet's [yolo] hands a
    box to the best anchor in the list, and nothing would learn that box."""
    listed = sorted({tuple(size) for sizes in anchors for size in sizes}, key=lambda size: (size[0] * size[1], size))
    changes: list[Change] = []
    for (head, placed), sizes in zip(network.heads, anchors, strict=True):
        own = listed if isinstance(head, Yolo) else sizes
        settings = {"anchors": ",  ".join(f"{width:.12g},{height:.12g}" for width, height in own), "num": len(own)}
        if isinstance(head, Yolo):
            settings["mask"] = ",".join(str(listed.index(tuple(size))) for size in sizes)
        outputs = len(sizes) * (head.box_fields + head.classes)
        changes += [(placed.section, settings), _with_outputs(network.layers[placed.sources[0]], outputs)]
    return changes


def anchors_of(network: Network) -> Anchors:
    return [head.anchor_sizes for head, _ in network.heads if isinstance(head, AnchoredHead)]


def last_learned(network: Network) -> PlacedLayer:
    """The layer that gives a classifier its scores."""
    return next((placed for placed in reversed(network.layers) if placed.stored), network.layers[-1])


def _with_outputs(placed: PlacedLayer, outputs: int) -> Change:
    if not isinstance(placed.layer, Convolutional | Connected):
        raise placed.section.error("the class count can be changed only where a convolution makes the scores.")
    return placed.section, {"filters" if isinstance(placed.layer, Convolutional) else "output": outputs}


def _differs(section: Section, key: str, new: object) -> bool:
    old = section.get(key, str)
    if old is None or new is None:
        return old is not new
    try:
        return bool(section.get(key, tuple[float, ...]) != tuple(map(float, str(new).split(","))))
    except (ValueError, CfgError):  # words
        return bool(old != new)


def _described(section: Section, key: str, new: object) -> str:
    old = section.get(key, str)
    if new is None:
        return f"[{section.name}] {key}={shorten(old)} is removed"
    return f"[{section.name}] {key}={new}" + (f" (was {shorten(old)})" if old else "")


def detector_from(classifier: Network) -> Network:
    """Drop the last convolution, then add three 3x3 layers, the passthrough and a 1x1 head."""
    body = list(classifier.layers[: last_learned(classifier).index])
    while body and (body[-1].shape[1:] == (1, 1) or isinstance(body[-1].layer, Dropout)):
        body.pop()
    coarse = body[-1].shape if body else classifier.input
    finer = [p for p in body if p.shape[1:] == (2 * coarse.height, 2 * coarse.width) and not p.shape.channels % 4]
    if not finer:
        raise ModelError(
            f"{classifier.source} has no feature map of twice the size of its last one, {coarse}, for the passthrough. "
            "Start from a detector, or from a classifier such as darknet19."
        )
    lines = classifier.text.split("\n")[: classifier.layers[len(body)].section.line - 1]
    while not lines[-1].strip() or lines[-1].lstrip().startswith(("#", ";")):  # these belong to what is dropped
        lines.pop()
    wide = _CONVOLUTION.format(coarse.channels)
    tail = ["", "# The detector", wide, wide, _PASSTHROUGH.format(finer[-1].index), wide, _HEAD]
    return parse_network("\n".join([*lines, *tail]), classifier.source)
