"""From Darknet's files to one ONNX file."""

from pathlib import Path

from darkparse.detection.formulas import DEFAULT_HIER
from darkparse.detection.geometry import Resize
from darkparse.errors import ModelError, OutputError
from darkparse.files import StrPath, atomic_path, refuse_overwriting
from darkparse.graph import serialize
from darkparse.graph.layouts import with_layout
from darkparse.graph.metadata import describe, is_converted
from darkparse.locate import Names, Size, load_body, locate


def convert(
    cfg: StrPath,
    weights: StrPath | None = None,
    output: StrPath | None = None,
    *,
    names: Names | None = None,
    data: StrPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    layout: str = "decoded",
    hier: float = DEFAULT_HIER,
) -> Path:
    """Write the ONNX file and return its path. By default it is named after the weights, in the current folder."""
    files = locate(cfg, weights)
    if files.converted:
        raise ModelError(f"{cfg} is converted already. Give the cfg and the weights that it was made from.")
    target = _target(output, files.required_weights(), [layout] if layout != "decoded" else [])
    refuse_overwriting(target, [*files.paths, *(path for path in (names, data) if isinstance(path, str | Path))])
    body = load_body(files, names=names, data=data, size=size, resize=resize)
    graph = with_layout(body, layout, hier)
    graph.metadata = describe(body, layout)
    with atomic_path(target) as temporary:
        serialize.write(graph, temporary)
    return target


def _target(output: StrPath | None, weights: Path, variants: list[str]) -> Path:
    if output and not Path(output).is_dir() and not str(output).endswith(("/", "\\")):
        return Path(output)
    target = Path(output or "", ".".join([weights.stem, *variants, "onnx"]))
    if target.exists() and not is_converted(target):
        raise OutputError(f"{target} exists and darkparse did not write it. Name the output with -o.")
    return target
