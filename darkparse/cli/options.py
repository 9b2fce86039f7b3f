"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from darkparse.cli.terminal import say
from darkparse.darknet.sizes import as_size
from darkparse.detection.criteria import (
    DEFAULT_CONF,
    DEFAULT_HIER,
    DEFAULT_IOU,
    DEFAULT_OVERLAP,
    MAX_OVERLAP,
    joined_confs,
    parse_conf,
)
from darkparse.errors import ModelError
from darkparse.files.paths import expanded, user_path

if TYPE_CHECKING:
    from darkparse.model import Model

_Command = TypeVar("_Command", bound=Callable[..., Any])

FRACTION = click.FloatRange(0, 1)
PATH = click.types.FuncParamType(expanded)
"""A path with `~` expanded. It stays a string, as a final slash says that a folder is meant."""


def parse_size(text: str) -> tuple[int, int]:
    try:
        return as_size(text)
    except ModelError as error:
        raise ValueError(str(error)) from None  # which click reports as wrong usage


def together(*options: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    """Several options as one decorator."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace files that would otherwise be kept. An input is never replaced."
)
weights_option = click.option(
    "--weights", type=PATH, metavar="FILE", help="The weights of a cfg.  [default: the cfg's stem]"
)
size_option = click.option("--size", type=parse_size, metavar="WxH", help="Input size, such as 416 or 608x352.")
hier_option = click.option(
    "--hier", type=FRACTION, default=DEFAULT_HIER, help="Confidence needed to descend a class tree."
)
names_options = together(
    click.option("--names", type=PATH, metavar="FILE", help="Class names, one a line."),
    click.option("--data", type=PATH, metavar="FILE", help="A Darknet .data file that points at the class names."),
)
resize_option = click.option(
    "--resize",
    type=click.Choice(["stretch", "letterbox", "crop"]),
    help="How an image is fitted to the input.  [default: as the cfg says]",
)
tile_options = together(
    click.option("--tile", type=parse_size, metavar="WxH", help="Search large images in pieces of this many pixels."),
    click.option(
        "--overlap",
        type=click.FloatRange(0, MAX_OVERLAP),
        default=DEFAULT_OVERLAP,
        help="The share by which tiles overlap.",
    ),
)
criteria_options = together(
    click.option(
        "--conf",
        type=parse_conf,
        default=[DEFAULT_CONF],
        multiple=True,
        callback=lambda _, __, given: joined_confs(given),
        metavar="N[,NAME=N...]",
        help="Report boxes that score above this. A class can have its own: 0.25,dog=0.6.",
    ),
    click.option(
        "--iou", type=FRACTION, default=DEFAULT_IOU, help="NMS drops boxes that overlap a better one by more."
    ),
    hier_option,
    click.option("--classes", metavar="NAME,...", multiple=True, help="Report only these classes, by name or number."),
    tile_options,
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), help="CPU threads.  [default: all that are allowed]"
)
device_options = together(
    click.option("--device", default="auto", help="auto, cpu, cuda, tensorrt, webgpu, or a provider's name."),
    threads_option,
)
model_option = click.option(
    "-m",
    "--model",
    type=PATH,
    metavar="MODEL",
    help="A converted .onnx, a .cfg or a model's name.  [default: $DARKPARSE_MODEL, or the one .onnx here]",
)
pixel_range_option = click.option(
    "--pixel-range",
    metavar="BLACK,WHITE",
    help="The values of black and white in deep images, such as 0,4095, or auto.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["fp32", "int16"]),
    help="int16 is faster on x86, and moves scores slightly.  [default: $DARKPARSE_PRECISION, or the file's]",
)
model_options = together(
    model_option,
    weights_option,
    names_options,
    size_option,
    resize_option,
    pixel_range_option,
    precision_option,
    device_options,
)


def wanted_classes(given: Sequence[str], names: Sequence[str]) -> list[str] | None:
    """What `--classes` asks for. A comma separates classes, unless it is part of a name."""
    return [name for text in given for name in ([text] if text in names else text.split(",")) if name.strip()] or None


def take_model_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove those of `model_options` from a command's options, and return them."""
    names = "model", "weights", "names", "data", "size", "resize", "pixel_range", "precision", "device", "threads"
    return {name: options.pop(name) for name in names}


def load_announced(**options: Any) -> Model:
    """Load the model that `model_options` describe, and say which it is and where it runs."""
    from darkparse.model import load

    model = load(**options)
    say(f"Model: {model}")
    return model


_PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def _plot_path(text: str) -> Path:
    if Path(text).suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"'{text}' must end in one of {', '.join(_PLOT_SUFFIXES)}.")
    return user_path(text)


dataset_argument = click.argument("dataset", type=PATH)
format_option = click.option(
    "--format", "format_name", type=click.Choice(["table", "json"]), default="table", help="How to print."
)
output_options = together(
    format_option,
    click.option("--plot", type=_plot_path, metavar="FILE", help="Also draw the results, as .png, .svg or .pdf."),
    overwrite_option,
)
SPLITS = click.Choice(["train", "valid", "test"])
