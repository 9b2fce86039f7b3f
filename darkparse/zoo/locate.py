"""From what a user typed to a model's files."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from darkparse.darknet.names import names_file_of, read_data
from darkparse.darknet.reader import tree_files
from darkparse.errors import CfgError, ModelError, logger
from darkparse.files.paths import StrPath, user_path
from darkparse.files.reading import is_binary, read_start
from darkparse.graph.metadata import is_converted
from darkparse.messages import listed
from darkparse.zoo import official
from darkparse.zoo.bundled import CFG_FOLDER, WEIGHTS_FOLDER


@dataclass(frozen=True)
class ModelFiles:
    """`model` is a converted file or a cfg. A cfg's `weights` are None where none were given or found."""

    model: Path
    weights: Path | None = None
    converted: bool = False
    names: Path | None = None
    data: Path | None = None

    def with_names(self, names: object, data: StrPath | None) -> "ModelFiles":
        """With the files that the user gave for class names. `names` may be a list instead, which is no file."""
        names_file = user_path(names) if isinstance(names, str | os.PathLike) else None
        return replace(self, names=names_file, data=user_path(data) if data else None)

    @property
    def paths(self) -> list[Path]:
        """Every file that loading may read, none of which an output may replace."""
        paths = [self.model, self.weights, self.names, self.data]
        with suppress(CfgError):  # loading reports it, if the file is needed
            paths += [names_file_of(read_data(self.data))] if self.data else []
        if not self.converted:
            paths += self.model.parent.glob("*.names")
            with suppress(CfgError):
                paths += [
                    file for tree in tree_files(self.model) for file in (tree, existing(tree.with_suffix(".names")))
                ]
        return [path for path in paths if path]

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
    path = user_path(model or os.environ.get("DARKPARSE_MODEL") or _only_converted_model())
    weights = user_path(weights) if weights else None
    if not path.is_file() and (named := _by_name(str(path).lower(), weights, download)):
        return named
    bundled = CFG_FOLDER / f"{str(path).removesuffix('.cfg')}.cfg"
    if not path.is_file() and len(path.parts) == 1 and bundled.is_file():
        logger.info("Using the bundled %s.", bundled.name)
        return ModelFiles(bundled, weights or existing(Path(bundled.stem + ".weights")))
    if path.is_dir():
        inside = sorted([*path.glob("*.onnx"), *path.glob("*.cfg")])
        such_as = f", such as {listed(inside, 4)}" if inside else ""
        raise ModelError(f"{path} is a folder, where a model is wanted. Give a cfg or a converted file{such_as}.")
    if not path.is_file() and len(path.parts) == 1 and not path.suffix:
        raise ModelError(
            f"'{path}' is neither a file nor a model's name. The names are {', '.join(official.MODELS)}, codes."
        )
    if is_converted(path) or path.suffix.lower() == ".onnx":
        if weights:
            raise ModelError(f"{path} holds its own weights. Leave out {weights}, or give a cfg with it.")
        return ModelFiles(path, converted=True)
    if weights:
        swapped = is_binary(path, ModelError) and not is_binary(weights, ModelError)
        return ModelFiles(weights, path) if swapped else ModelFiles(path, weights)
    if is_binary(path, ModelError) and (cfg := existing(path.with_suffix(".cfg"))) and cfg != path:
        return ModelFiles(cfg, path)
    return ModelFiles(path, existing(path.with_suffix(".weights")))


def files_at(cfg: StrPath, weights: StrPath | None = None) -> ModelFiles:
    """As programs for OpenCV or Darknet name them: no bundled or official model stands in for a missing file."""
    read_start(cfg, 1, ModelError)
    return locate(cfg, weights, download=False)


def _by_name(name: str, weights: Path | None, download: bool) -> ModelFiles | None:
    if name == "codes":
        return ModelFiles(WEIGHTS_FOLDER / "codes.cfg", weights or WEIGHTS_FOLDER / "codes.weights")
    if not (known := official.MODELS.get(name)):
        return None
    cfg = known.cfg_path()
    if weights:
        return ModelFiles(cfg, weights)
    return ModelFiles(cfg, known.weights.fetch() if download else known.weights.at_hand())


def _only_converted_model() -> Path:
    found = sorted(path for path in Path().glob("*.onnx") if is_converted(path))
    if len(found) > 1:
        raise ModelError(f"There are several models here: {listed(found, 8)}. Choose one with -m.")
    if not found:
        raise ModelError(
            "There is no model here. Name yours, as in `-m my.cfg`, or make one with `darkparse convert CFG WEIGHTS`. "
            "Or add `-m yolov2` (downloads it) or `-m codes` (bundled; finds QR codes and barcodes)."
        )
    return found[0]


def existing(path: Path) -> Path | None:
    return path if path.is_file() else None
