"""From what a user typed to a model's files, its class names and its body."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from darkparse import zoo
from darkparse.bundled import CFG_FOLDER, WEIGHTS_FOLDER
from darkparse.darknet.names import names_file_of, numbered, read_data, read_names
from darkparse.darknet.network import Network
from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import read_weights
from darkparse.detection.geometry import choose_resize
from darkparse.errors import ModelError, logger
from darkparse.files import StrPath, is_binary, listed
from darkparse.graph.body import Body, build_graph
from darkparse.graph.metadata import is_converted, read_body

Names = StrPath | Sequence[str]
Size = int | tuple[int, int]


@dataclass(frozen=True)
class ModelFiles:
    """`model` is a converted file or a cfg. A cfg's `weights` are None where none were given or found."""

    model: Path
    weights: Path | None = None
    converted: bool = False

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.model, self.weights) if path]

    def required_weights(self) -> Path:
        if self.weights:
            return self.weights
        folders = dict.fromkeys(folder / sub for folder in (self.model.parent, Path()) for sub in ("backup", "."))
        found = sorted({path for folder in folders for path in folder.glob("*.weights")})
        likely = [path for path in found if path.name.startswith(self.model.stem)] or found
        raise ModelError(
            f"{self.model} needs weights, and there is no {self.model.with_suffix('.weights')}. "
            f"Name them with --weights{f', such as {listed(likely, 8)}' if likely else ''}."
        )


def locate(model: StrPath | None = None, weights: StrPath | None = None, *, download: bool = True) -> ModelFiles:
    """Files are told apart by content, so a cfg and its weights may come in either order.

    A file wins over a model of the same name. Without `download`, official weights are used only if they are at hand.
    """
    path = Path(model or os.environ.get("DARKPARSE_MODEL") or _only_converted_model()).expanduser()
    if not path.is_file() and (named := _by_name(str(path).lower(), weights, download)):
        return named
    bundled = CFG_FOLDER / f"{str(path).removesuffix('.cfg')}.cfg"
    if not path.is_file() and len(path.parts) == 1 and bundled.is_file():
        logger.info("Using the bundled %s.", bundled.name)
        return ModelFiles(bundled, Path(weights) if weights else _existing(Path(bundled.stem + ".weights")))
    if not path.is_file() and len(path.parts) == 1 and not path.suffix:
        raise ModelError(
            f"'{path}' is neither a file nor a model's name. The names are {', '.join(zoo.MODELS)}, codes."
        )
    if is_converted(path) or path.suffix.lower() == ".onnx":
        if weights:
            raise ModelError(f"{path} holds its own weights. Leave out {weights}, or give a cfg with it.")
        return ModelFiles(path, converted=True)
    if weights:
        swapped = is_binary(path, ModelError) and not is_binary(weights, ModelError)
        return ModelFiles(Path(weights), path) if swapped else ModelFiles(path, Path(weights))
    if is_binary(path, ModelError) and (cfg := _existing(path.with_suffix(".cfg"))) and cfg != path:
        return ModelFiles(cfg, path)
    return ModelFiles(path, _existing(path.with_suffix(".weights")))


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
        if names is None and not data:
            pool.submit(zoo.is_official, files.required_weights())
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
    if same_stem := _existing(files.model.with_suffix(".names")):
        return read_names(same_stem, network.classes)
    if files.weights and zoo.is_official(files.weights):
        return read_names(zoo.NAMES_FILE, network.classes)
    nearby = list(files.model.parent.glob("*.names"))
    if network.tree and (beside_tree := _existing(Path(network.tree.source).with_suffix(".names"))):
        nearby = [beside_tree]  # as 9k.names spells out the WordNet ids of 9k.tree
    fitting = {path: found for path in nearby if (found := _fitting(path, network))}
    if len(fitting) == 1:
        logger.info("Class names are from %s.", *fitting)
        return next(iter(fitting.values()))
    if network.tree:
        return list(network.tree.names)
    logger.info("Classes are numbered. To name them, give --names FILE.")
    return numbered(network.classes)


def _by_name(name: str, weights: StrPath | None, download: bool) -> ModelFiles | None:
    if name == "codes":
        return ModelFiles(WEIGHTS_FOLDER / "codes.cfg", Path(weights or WEIGHTS_FOLDER / "codes.weights"))
    if not (official := zoo.MODELS.get(name)):
        return None
    cfg = official.cfg_path()
    if weights:
        return ModelFiles(cfg, Path(weights))
    return ModelFiles(cfg, official.weights.fetch() if download else official.weights.at_hand())


def _fitting(path: Path, network: Network) -> list[str] | None:
    try:
        return read_names(path, network.classes)
    except ModelError:
        return None


def _only_converted_model() -> Path:
    found = sorted(path for path in Path().glob("*.onnx") if is_converted(path))
    if len(found) > 1:
        raise ModelError(f"There are several models here: {listed(found, 8)}. Choose one with -m.")
    if not found:
        raise ModelError(
            "There is no model here. Make one with `darkparse convert CFG WEIGHTS`, "
            "or add `-m yolov2` (downloads it) or `-m codes` (bundled; finds QR codes and barcodes)."
        )
    return found[0]


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None
