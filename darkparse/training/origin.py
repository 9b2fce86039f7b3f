"""What is known about the model that some starting weights belong to. The file itself holds no shapes or names."""

import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from darkparse.darknet.names import read_names
from darkparse.darknet.network import Network
from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import classes_that_fit, layer_ends, read_header
from darkparse.errors import CfgError, DarkparseError, ModelError
from darkparse.files.paths import StrPath, user_path
from darkparse.files.reading import sha256_of
from darkparse.messages import counted
from darkparse.training.editing import anchors_of, edited, for_anchors, for_classes
from darkparse.zoo import official
from darkparse.zoo.loading import found_names
from darkparse.zoo.locate import ModelFiles, locate

_NOTE = "# darkparse new fitted this cfg to these weights: "
_NOTE_LINE = re.compile(f"^{_NOTE}(.*)\n", re.MULTILINE)
_OWN_COMMENTS = re.compile(r"^# darkparse (new fitted|cfg) .*\n", re.MULTILINE)  # the note, and 0.2.0's checksum
_DARKNET_ENDING = re.compile(r"_(last|best|final|ema|\d+)$")


@dataclass(frozen=True)
class Origin:
    """`network` describes the whole file, and `kind` says how that is known. Where nothing tells its anchors, they are
    taken to be those of the cfg being trained."""

    network: Network
    names: Sequence[str] | None
    kind: str = ""
    adjustable: bool = False
    """Whether `new` chose other anchors for these very weights."""


def find_weights(given: StrPath) -> Path:
    """A file, or an official backbone or the weights of an official or bundled model, downloaded if need be."""
    path = user_path(given)
    if not path.exists() and (backbone := official.BACKBONES.get(str(given).lower())):
        return backbone.fetch()
    if path.exists() or path.suffix or len(path.parts) > 1:
        return path
    return locate(given).required_weights()


def origin_of(weights: Path, network: Network, names: StrPath | None = None) -> Origin | None:
    """None unless the weights are a whole model. `network` is the cfg that they are meant to start."""
    length = read_header(weights)[1]
    origin = _noted(weights, network) or _described(weights, length) or _guessed(length, network)
    if origin and names:
        return replace(origin, names=read_names(names, origin.network.classes))
    if not origin or origin.names:
        return origin
    # The names may lie beside the weights or beside their cfg.
    cfgs = weights.with_name(f"{_run_name(weights)}.cfg"), weights.with_suffix(".cfg"), Path(origin.network.source)
    named = [cfg for cfg in cfgs if cfg.with_suffix(".names").is_file()]
    found = (names_beside(ModelFiles(cfg, weights), origin.network) for cfg in dict.fromkeys([*named, *cfgs]))
    return replace(origin, names=next(filter(None, found), None))


def names_beside(files: ModelFiles, network: Network) -> list[str] | None:
    """Names of another count belong to another model, such as the one about to be trained."""
    try:
        return found_names(files, network)
    except ModelError:
        return None


def with_note(text: str, sha256: str | None, origin: Origin | None) -> str:
    """A cfg's text with a comment from which `train` knows the weights that `new` saw, wherever they lie by then."""
    text = _OWN_COMMENTS.sub("", text.rstrip("\n") + "\n")
    if not (sha256 and origin):
        return text
    facts = {"classes": origin.network.classes, "names": origin.names, "anchors": anchors_of(origin.network)}
    return f"{text}{_NOTE}{json.dumps({'sha256': sha256} | facts)}\n"


def _noted(weights: Path, network: Network) -> Origin | None:
    if not (line := _NOTE_LINE.search(network.text)):
        return None
    try:
        facts = json.loads(line[1])
        if facts["sha256"] != sha256_of(weights):
            return None
        names = facts["names"] and [str(facts["names"][number]) for number in range(facts["classes"])]
        source = edited(network, for_anchors(network, facts["anchors"]))
        if facts["classes"] != source.classes:
            source = edited(source, for_classes(source, facts["classes"]))
    except (ValueError, LookupError, TypeError, RecursionError, CfgError):
        number = network.text.count("\n", 0, line.start()) + 1
        raise CfgError(f"{network.source}:{number}: this comment no longer fits the cfg. Delete it.") from None
    fits = 4 * source.parameter_count == read_header(weights)[1]  # layers may have been edited since
    return Origin(source, names, "as `new` saw it", adjustable=True) if fits else None


def _described(weights: Path, length: int) -> Origin | None:
    """By the cfg that shares the weights' stem, or that Darknet named them after, or that was published with them."""
    folder, run = weights.absolute().parent, f"{_run_name(weights)}.cfg"
    cfgs = [weights.with_suffix(".cfg"), weights.with_name(run)]
    cfgs += [folder.parent / run, folder.parent / "cfg" / run] if folder.name == "backup" else []
    for model in official.MODELS.values():
        if model.weights.is_at(weights):
            with suppress(DarkparseError):  # its cfg may be out of reach
                cfgs = [model.cfg_path()]
    for cfg in cfgs:
        with suppress(CfgError), warnings.catch_warnings(action="ignore"):
            network = read_network(cfg)
            if 4 * network.parameter_count == length:
                return Origin(network, None, f"as {cfg.name} describes it")
    return None


def _guessed(length: int, network: Network) -> Origin | None:
    if length == 4 * network.parameter_count:
        return Origin(network, None, "a whole model")
    if length not in layer_ends(network) and (classes := classes_that_fit(length, network)):
        source = edited(network, for_classes(network, classes))
        return Origin(source, None, f"a model of {counted(classes, 'class')}")
    return None


def _run_name(weights: Path) -> str:
    return _DARKNET_ENDING.sub("", weights.stem)
