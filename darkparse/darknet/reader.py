"""From a cfg to a Network.

One rule covers loosely typed files. The cfg is read twice: as meant, and letter by letter as Darknet reads it. If
Darknet agrees, or could not load the file at all, the meaning stands. If Darknet would load it and compute something
else, the weights could belong to either reading, so the reader stops and names both.
"""

import difflib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from darkparse.darknet.cfg import MAX_CFG_BYTES, CfgLine, Section, keys_of, parse, shorten
from darkparse.darknet.layers import IGNORED_EVERYWHERE, LAYERS, REFUSED_EVERYWHERE, REFUSED_SECTIONS
from darkparse.darknet.layers.base import Layer, Shape
from darkparse.darknet.layers.heads import AnchoredHead, Region
from darkparse.darknet.layers.spatial import Softmax
from darkparse.darknet.network import MAX_TENSOR_VALUES, Net, Network, PlacedLayer, place
from darkparse.darknet.tree import MAX_TREE_BYTES, Tree
from darkparse.errors import CfgError, warn
from darkparse.files.paths import StrPath, find_referenced
from darkparse.files.reading import is_binary, read_start, read_text, wrong_download

MAX_LAYERS = 5000
MAX_SETTINGS = 200
MAX_WARNINGS = 1000

_KINDS = {name.lower(): kind for kind in LAYERS for name in kind.names}
_FOREIGN_NAMES = {
    "concat": "route", "concatenate": "route", "add": "shortcut", "residual": "shortcut", "dense": "connected",
    "linear": "connected", "fc": "connected",
}  # fmt: skip


def read_network(path: StrPath) -> Network:
    """Read a cfg, and its tree file if it has one, with every check and warning."""
    if is_binary(path, CfgError):
        kind = wrong_download(read_start(path, 512)) or "a binary file, not a cfg. Give the cfg first, then the weights"
        raise CfgError(f"{path}:1: this is {kind}.")
    text = read_text(path, MAX_CFG_BYTES, CfgError, "replace")  # comments may be in any encoding
    sections, strays = parse(text, str(path))
    kinds = _kinds(sections, str(path))
    notes = list(islice(_check_keys(sections, kinds), MAX_WARNINGS + 1))
    if len(notes) > MAX_WARNINGS:
        raise CfgError(f"{notes[0]} So are over {MAX_WARNINGS:,} more lines: check that this is a Darknet cfg.")
    notes += _check_strays(sections, [Net, *kinds], strays)
    network = _build(text, sections, kinds)
    if read_start(path, 1) not in (b"\xef", b"\xff", b"\xfe"):  # a byte-order mark crashes Darknet
        _compare_with_darknet(network, sections, kinds)
    network = replace(network, tree=_read_tree(network, Path(path)))
    for note in (*notes, *_check_anchors(network), *_check_hswish(network)):  # last, so a refused file gets one line
        warn(note)
    return network


def parse_network(text: str, source: str, tree: Tree | None = None) -> Network:
    """The network that a cfg's text evidently means, without warnings. For text that was checked before."""
    sections, _ = parse(text, source)
    network = _build(text, sections, _kinds(sections, source))
    _check_tree(network, tree)
    return replace(network, tree=tree)


def tree_files(cfg: Path) -> list[Path]:
    """The class trees that a cfg refers to, as far as they exist."""
    sections, _ = parse(read_text(cfg, MAX_CFG_BYTES, CfgError, "replace"), str(cfg))
    references = (section.get("tree", str) for section in sections)
    return [path for reference in references if reference and (path := find_referenced(reference, cfg))]


def _kinds(sections: list[Section], source: str) -> list[type[Layer]]:
    if not sections:
        raise CfgError(f"{source}:1: there is no [net] section. Check that this is the model's cfg.")
    if sections[0].name not in Net.names:
        raise sections[0].error(f"a cfg starts with [net], not [{shorten(sections[0].name)}]. Add the missing part.")
    if len(sections) == 1:
        raise sections[0].error("the file has [net] but no layers, so it is probably cut short. Get the whole cfg.")
    if len(sections) > MAX_LAYERS + 1:
        raise sections[MAX_LAYERS + 1].error(f"the network is over the limit of {MAX_LAYERS:,} layers.")
    if crowded := next((section for section in sections if len(section.entries) > MAX_SETTINGS), None):
        raise crowded.error(f"this section is over the limit of {MAX_SETTINGS} different keys.")
    kinds = [_kind(section) for section in sections[1:]]
    for kind, section in zip(kinds, sections[1:], strict=True):
        for key, feature in (REFUSED_EVERYWHERE | kind.refused).items():
            if section.get(key, float):
                raise section.error(f"{section.entries[key][0]} asks for {feature}, which is not supported.", key)
    return kinds


def _kind(section: Section) -> type[Layer]:
    name = shorten(section.name)
    if name in REFUSED_SECTIONS:
        raise section.error(f"[{name}] is {REFUSED_SECTIONS[name]}. It is not supported.")
    if name in Net.names:
        raise section.error(f"this is a second [{name}], but a cfg holds one network. Remove the extra part.")
    if name not in _KINDS:
        if name in _FOREIGN_NAMES:
            raise section.error(f"unknown section [{name}]. Darknet's section for that is [{_FOREIGN_NAMES[name]}].")
        close = difflib.get_close_matches(name, _KINDS, 1, 0.8)
        raise section.error(
            f"unknown section [{name}]. " + (f"Did you mean [{close[0]}]?" if close else "Check where the cfg is from.")
        )
    return _KINDS[name]


def _build(text: str, sections: list[Section], kinds: list[type[Layer]], *, as_darknet: bool = False) -> Network:
    first = sections[0]
    net = first.read(Net, as_darknet=as_darknet)
    image = Shape(net.channels, net.height, net.width)
    for key, value in image._asdict().items():
        if not value:
            raise first.error(f"[net] needs {key}=, above 0. Add the value that the model was trained with.", key)
    if image.size > MAX_TENSOR_VALUES:
        raise first.error(f"an input of {image} is over the limit of {MAX_TENSOR_VALUES:,} values.", "width")
    layers = [
        (section.read(kind, as_darknet=as_darknet), section) for kind, section in zip(kinds, sections[1:], strict=True)
    ]
    network = Network(text, first, image, net.letter_box, place(layers, image))
    for head, placed in network.heads:
        # Darknet makes up the anchors that are missing.
        if isinstance(head, AnchoredHead) and not as_darknet and len(head.anchors) < 2 * head.anchors_needed:
            raise placed.section.error(
                f"anchors has {len(head.anchors)} numbers, but this head needs {2 * head.anchors_needed}: a width and "
                "a height for each anchor. Restore the line that the model was trained with.",
                "anchors",
            )
    return network


def _compare_with_darknet(meant: Network, sections: list[Section], kinds: list[type[Layer]]) -> None:
    headers = {f"[{name}]" for name in (*Net.names, *(name for kind in LAYERS for name in kind.names))}
    if any(section.header not in headers for section in sections):
        return
    try:
        literal = _build(meant.text, sections, kinds, as_darknet=True)
    except CfgError:
        return
    pairs: list[tuple[Any, Any]] = [(sections[0].read(Net), sections[0].read(Net, as_darknet=True))]
    pairs += [(ours.layer, theirs.layer) for ours, theirs in zip(meant.layers, literal.layers, strict=True)]
    for section, (ours, theirs) in zip(sections, pairs, strict=True):
        for key, (name, _) in keys_of(type(ours)).items():
            if getattr(ours, name) != getattr(theirs, name) and _effect(ours, name) != _effect(theirs, name):
                darknet, evident = (_spelled(key, getattr(reading, name)) for reading in (theirs, ours))
                raise section.error(
                    f"'{section.entries[key][0]}' looks like {evident}, but Darknet reads it as {darknet}. "
                    "Write plainly the one that the weights were trained with.",
                    key,
                )


def _effect(layer: Any, name: str) -> Any:
    """A field's value with defaults that come from other fields filled in, so that equal effects compare equal."""
    derived = {"anchors": "anchor_sizes", "mask": "anchor_sizes", "stride_x": "strides", "stride_y": "strides"}
    derived |= {"size": "window", "padding": "margins", "pad": "margin"}
    return getattr(layer, derived.get(name, name), getattr(layer, name))


def _spelled(key: str, value: Any) -> str:
    if value is None or value == ():
        return f"no {key}"
    items = value if isinstance(value, tuple) else (value,)
    return shorten(f"{key}=" + ",".join(item if isinstance(item, str) else f"{item:g}" for item in items))


def _check_keys(sections: list[Section], kinds: list[type[Layer]]) -> Iterator[str]:
    yield from sections[0].check_keys(Net, Net.ignored)
    for kind, section in zip(kinds, sections[1:], strict=True):
        yield from section.check_keys(kind, (*kind.ignored, *IGNORED_EVERYWHERE, *kind.refused, *REFUSED_EVERYWHERE))


def _check_strays(sections: list[Section], records: list[type], strays: list[CfgLine]) -> Iterator[str]:
    """Darknet skips a line without `=`. That is harmless unless the line was meant as a setting or a header."""
    position = 0
    for stray in strays:
        while position + 1 < len(sections) and sections[position + 1].line < stray.line:
            position += 1
        section, words = sections[position], stray.key.lower().replace(":", " ").split() or [""]
        place = f"{section.source}:{stray.line}: '{shorten(stray.key)}'"
        if words[0] in keys_of(records[position]) and words[0] not in section.entries and len(words) > 1:
            raise CfgError(f"{place} has no '=', so Darknet skips it. Add the '=', or delete the line.")
        if words[0].rstrip("]") in _KINDS and len(words) == 1:
            raise CfgError(f"{place} lacks its brackets, so Darknet skips it. Add them, or delete the line.")
    if strays:
        more = f", like {len(strays) - 1} more lines" if len(strays) > 1 else ""
        yield f"{sections[0].source}:{strays[0].line}: '{shorten(strays[0].key)}' is no setting and is ignored{more}."


def _check_hswish(network: Network) -> Iterator[str]:
    if users := [placed for placed in network.layers if getattr(placed.layer, "activation", "") == "hswish"]:
        yield (
            f"{users[0].section.place('activation')}: hswish runs as hard swish, as in the forks that have it. "
            "If AlexeyAB's or pjreddie's Darknet trained the weights, write relu, which they take in its place."
        )


def _check_anchors(network: Network) -> Iterator[str]:
    for head, placed in network.heads:
        if not isinstance(head, AnchoredHead):
            continue
        where = placed.section.place("anchors")
        if head.anchors_needed > head.num:
            yield f"{where}: mask goes past num={head.num}, where Darknet reads stray memory. Using the list."
        elif len(head.anchors) > 2 * head.num:
            yield f"{where}: anchors has {len(head.anchors)} numbers, but num={head.num} uses the first {2 * head.num}."
        grid = placed.shape
        if isinstance(head, Region) and max(map(min, head.anchor_sizes)) > 2 * max(grid.width, grid.height):
            yield (
                f"{where}: these anchors look like pixels, but [region] counts cells of its {grid.width}x{grid.height} "
                "grid. They are used as written, since the weights were trained with them."
            )


def _tree_users(network: Network) -> list[tuple[str, PlacedLayer]]:
    return [
        (placed.layer.tree, placed)
        for placed in network.layers
        if isinstance(placed.layer, Region | Softmax) and placed.layer.tree
    ]


def _read_tree(network: Network, cfg: Path) -> Tree | None:
    if not (users := _tree_users(network)):
        return None
    reference, placed = users[0]
    if not (path := find_referenced(reference, cfg)):
        raise placed.section.error(f"the tree file {shorten(reference)} is missing. Put it beside the cfg.", "tree")
    tree = Tree.parse(read_text(path, MAX_TREE_BYTES, CfgError), str(path))
    _check_tree(network, tree)
    return tree


def _check_tree(network: Network, tree: Tree | None) -> None:
    users, nodes = _tree_users(network), len(tree.parents) if tree else 0
    for reference, placed in users:
        classes = placed.layer.classes if isinstance(placed.layer, Region) else placed.shape.size
        if reference != users[0][0]:
            raise placed.section.error("a network can have one tree only. Name the same file everywhere.", "tree")
        if nodes != classes:
            raise placed.section.error(f"the tree has {nodes:,} nodes, but there are {classes:,} classes.", "tree")
