"""From Darknet's files to an ONNX file, and whatever goes beside it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from darkparse.darknet.sizes import Size
from darkparse.detection.criteria import DEFAULT_HIER
from darkparse.detection.geometry import Resize
from darkparse.errors import ModelError, OutputError, logger
from darkparse.export.consumers import consumer_named
from darkparse.files.guard import OutputGuard
from darkparse.files.paths import StrPath, user_path
from darkparse.files.writing import atomic_path
from darkparse.graph import serialize
from darkparse.graph.body import Body
from darkparse.graph.builder import Graph, Port
from darkparse.graph.layouts import Layout, with_layout
from darkparse.graph.metadata import PRECISIONS, describe
from darkparse.zoo.loading import Names, load_body
from darkparse.zoo.locate import locate

if TYPE_CHECKING:
    from darkparse.export.compiled.platforms import Platform

_FITTING = {
    "stretch": "stretched to fit",
    "letterbox": "scaled to fit and centred on grey 0.5",
    "crop": "scaled to cover and cropped at the centre",
}


def convert(
    cfg: StrPath,
    weights: StrPath | None = None,
    output: StrPath | None = None,
    *,
    names: Names | None = None,
    data: StrPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    layout: str | None = None,
    dynamic: bool = False,
    conf: float | None = None,
    iou: float | None = None,
    nms: str | None = None,
    hier: float = DEFAULT_HIER,
    consumer: str | None = None,
    precision: str = "fp32",
    calibrate: StrPath | Sequence[StrPath] | None = None,
    pixel_range: str | Sequence[float] | None = None,
    compile: bool = False,
    target: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    show: Callable[[str], object] = print,
) -> Path:
    """Write the ONNX file and return its path. By default it is named after the weights, in the current folder.

    `consumer` is the command's `--for`: a label file is written too, and `show` gets the configuration to paste.
    With `compile`, a native library for `target` is written too, with the same stem.
    Without `overwrite`, only a file that `convert` wrote, and that was not edited, is replaced.
    """
    preset = consumer_named(consumer) if consumer else None
    chosen = preset.chosen_layout(layout, dynamic) if preset else Layout(layout or "decoded", dynamic)
    chosen = replace(_with_thresholds(chosen, consumer, conf, iou, nms), hier=hier, fixed_size=compile)
    platform = _platform(compile, target, threads, precision, consumer)
    sources = _calibration_sources(precision, calibrate, pixel_range)
    files = locate(cfg, weights).with_names(names, data)
    if files.converted:
        raise ModelError(f"{cfg} is converted already. Give the cfg and the weights that it was made from.")
    variants = [variant for variant in (chosen.name, precision) if variant not in ("decoded", "fp32")]
    guard = OutputGuard([*files.paths, *sources], overwrite)
    path = _output_path(output, files.required_weights(), variants + ["compiled"] * compile)
    guard.refuse_input(path)
    _require_onnx(path)
    written = [path, path.with_suffix(platform.suffix)] if platform else [path]
    for one in written:
        guard.check(one, "model", "Name another file with -o")

    body = load_body(files, names=names, data=data, size=size, resize=resize)
    labels = path.parent / f"{path.stem}.labels.txt"
    if preset:
        preset.check(body.network)
        written.append(guard.check(labels, "label file", "Move it away"))
    chosen.check(body.network)
    if precision == "int16":
        body = replace(body, precision=precision)
    elif precision != "fp32":
        from darkparse.export.precision import with_precision  # needs onnxruntime, which fp32 does not

        body, agreement = with_precision(body, precision, sources or None, pixel_range)
        logger.info("%s", agreement)

    with ExitStack() as outputs:  # both files or neither
        if platform:
            from darkparse.export.compiled import compile_model

            library = outputs.enter_context(atomic_path(written[1], "model", durable=True))
            graph = compile_model(body, chosen, platform, threads, library, written[1].name)
        else:
            graph = with_layout(body, chosen)
            graph.metadata = describe(body, chosen, graph)
        serialize.write(graph, outputs.enter_context(atomic_path(path, "model", durable=True)))
        if preset:
            outputs.enter_context(atomic_path(labels, "label file")).write_bytes(preset.labels(body.names).encode())
    logger.info("Wrote %s", " and ".join(map(str, written)))
    for line in _usage(graph, body, chosen):
        logger.info("%s", line)
    if platform:
        logger.info("Library: %s, for %s. Register it in onnxruntime's session options.", written[1].name, platform)
    if preset:
        preset.warn_of_leftovers(path)
        show(preset.configuration(body, chosen, path, labels).rstrip())
    return path


def _platform(
    compile: bool, target: str | None, threads: int | None, precision: str, consumer: str | None
) -> "Platform | None":
    """What to compile for, once the options are known to agree."""
    if not compile:
        if target is not None or threads is not None:
            raise ModelError(f"--{'threads' if target is None else 'target'} would do nothing without --compile.")
        if precision == "int16":
            raise ModelError("int16 exists only in darkparse's kernels. Add --compile, or give it to detect.")
        return None
    from darkparse.export.compiled.linking import require_zig  # the compiler is slow to import
    from darkparse.export.compiled.platforms import platform_named

    if consumer:
        raise ModelError(f"{consumer} cannot register a library, so it needs the plain file. Leave out --compile.")
    if precision == "fp16":
        raise ModelError("fp16 would gain nothing with --compile, which widens it again. Use int16 or int8.")
    if threads is not None and not 1 <= threads <= 1024:
        raise ModelError(f"--threads must be from 1 to 1024, not {threads}.")
    platform = platform_named(target)
    require_zig()
    return platform


def _with_thresholds(
    layout: Layout, consumer: str | None, conf: float | None, iou: float | None, nms: str | None
) -> Layout:
    given = [name for name, value in {"conf": conf, "iou": iou, "nms": nms}.items() if value is not None]
    if given and layout.name != "end-to-end" and consumer != "deepstream":
        raise ModelError(
            f"--{given[0]} would do nothing, as the {layout.name} layout gives every box. "
            "Leave it out, or use --layout end-to-end."
        )
    return replace(layout, conf=layout.conf if conf is None else conf, iou=layout.iou if iou is None else iou, nms=nms)


def _calibration_sources(
    precision: str, calibrate: StrPath | Sequence[StrPath] | None, pixel_range: object
) -> list[StrPath]:
    if precision not in (choices := (*PRECISIONS, "int16")):
        raise ModelError(f"There is no precision '{precision}'. Choose from {', '.join(choices)}.")
    if calibrate and precision in ("fp32", "int16"):
        raise ModelError(f"--calibrate would do nothing in {precision}. Leave it out, or use --precision int8.")
    if pixel_range is not None and not calibrate:
        raise ModelError("--pixel-range would do nothing without --calibrate. Give it when you run the model.")
    return [calibrate] if isinstance(calibrate, str | PathLike) else list(calibrate or ())


def _output_path(output: StrPath | None, weights: Path, variants: list[str]) -> Path:
    path = user_path(output or "")
    if path.is_dir() or str(output).endswith(("/", "\\")):
        return path / ".".join([weights.stem, *variants, "onnx"])
    return path


def _require_onnx(path: Path) -> None:
    if path.suffix.lower() not in (".onnx", ""):
        raise OutputError(
            f"convert writes ONNX only, so {path} must end in .onnx. "
            "For TFLite, ncnn and the like, pass that file to their converters, as docs/small-devices.md shows."
        )


def _usage(graph: Graph, body: Body, layout: Layout) -> list[str]:
    """How to feed the file and read its outputs, with a line for each."""
    output = _output_meaning(body, layout)
    return [
        f"Input:  {_port(graph.inputs[0])}: {_input_meaning(graph.inputs[0], body, layout)}.",
        *(f"Output: {_port(port)}: {output}." for port in graph.outputs),
    ]


def _port(port: Port) -> str:
    return f"{port.name}, {np.dtype(port.dtype)} [{', '.join(map(str, port.shape or ()))}]"


def _input_meaning(port: Port, body: Body, layout: Layout) -> str:
    if layout.name == "end-to-end":
        return "an RGB image of any size" + (", so --dynamic changes nothing" if layout.dynamic else "")
    _, channels, height, _ = port.shape or ()
    text = f"{ {1: 'grey', 3: 'RGB', 4: 'RGBA'}.get(int(channels), 'values') } from 0 to 1, {_FITTING[body.resize]}"
    if isinstance(height, str):
        return f"{text}; height and width are multiples of {body.network.stride}"
    what = "a compiled model" if layout.fixed_size else "this network"
    return f"{text}; only the batch is free, as {what} is built for one size" if layout.dynamic else text


def _output_meaning(body: Body, layout: Layout) -> str:
    if not body.network.heads:
        return (
            "each class's probability given its parent in the tree" if body.network.tree else "a score for each class"
        )
    return {
        "decoded": "centre x, centre y, width, height in input pixels, then a score for each class; apply NMS",
        "raw": "a head's input, not decoded",
        "best-class": "x1, y1, x2, y2 in input pixels, score, class; apply NMS",
        "end-to-end": f"x1, y1, x2, y2 in its pixels, score, class; above {layout.conf:g}, after NMS at {layout.iou:g}",
    }[layout.name]
