"""Reading a model from the paths and buffers that OpenCV 4 takes."""

import os
from collections import deque
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import read_weights
from darkparse.dnn.engine import Engine
from darkparse.dnn.errors import DnnError, as_dnn_error
from darkparse.dnn.net import Net
from darkparse.files.paths import user_path
from darkparse.files.reading import read_start
from darkparse.sources.opencv import cv2
from darkparse.zoo.locate import files_at

_LARGEST_KEPT = 64 << 20  # bytes of cfg and weights, which is enough for every tiny YOLO

_kept: deque[tuple[list[Path | bytes], Engine]] = deque(maxlen=4)
_opencv_read_net = cv2.dnn.readNet  # taken before `install` replaces it


def readNetFromDarknet(
    cfgFile: Any = None, darknetModel: Any = None, *, bufferCfg: Any = None, bufferModel: Any = None
) -> Net:
    """A cfg and its weights, each as a path or as the file's bytes."""
    cfg = cfgFile if bufferCfg is None else bufferCfg
    weights = darknetModel if bufferModel is None else bufferModel
    given = [_as_source(source) for source in (cfg, weights) if _is_buffer(source) or source]
    if not given:
        raise DnnError("No model was given. Give a cfg and its weights.")
    with as_dnn_error():
        return Net(_engine_of(given))


def readNet(*args: Any, **kwargs: Any) -> Any:
    """`readNet(model, config, framework)` or `readNet(framework, bufferModel, bufferConfig)`, for any format."""
    from_buffers = "bufferModel" in kwargs or (len(args) > 1 and _is_buffer(args[1]))
    keys = ("framework", "bufferModel", "bufferConfig") if from_buffers else ("model", "config", "framework")
    given = dict(zip(keys, args, strict=False)) | kwargs
    weights, cfg = (given.get(key) for key in keys if key != "framework")
    if str(given.get("framework")).lower() == "darknet" or is_darknet(weights) or is_darknet(cfg):
        return readNetFromDarknet(cfg, weights)
    return _opencv_read_net(*args, **kwargs)


def is_darknet(source: Any) -> bool:
    """As in OpenCV, the suffix tells."""
    is_path = isinstance(source, str | bytes | os.PathLike) and not _is_buffer(source)
    return is_path and os.fsdecode(source).lower().endswith((".cfg", ".weights"))


def _is_buffer(source: Any) -> bool:
    if isinstance(source, bytes):  # OpenCV takes these for a path, which holds no line break and no zero byte
        return b"\n" in source or b"\0" in source
    return isinstance(source, np.ndarray | bytearray | memoryview)


def _as_source(source: Any) -> Path | bytes:
    return bytes(source) if _is_buffer(source) else user_path(os.fsdecode(source))


def _engine_of(sources: list[Path | bytes]) -> Engine:
    """Scripts often read their net anew for each request, so the last few small ones are kept, by their content."""
    contents = _contents_to_keep(sources)
    if not contents:
        return _read(sources)
    key = [*sources, *contents]  # with the paths, as messages name them
    if engine := next((engine for known, engine in tuple(_kept) if known == key), None):
        return engine
    _kept.append((key, engine := _read(sources)))
    return engine


def _contents_to_keep(sources: list[Path | bytes]) -> list[bytes]:
    """Nothing for a large model, or for one that needs a file that was not given: its weights, or a class tree."""
    sizes = [len(one) if isinstance(one, bytes) else one.stat().st_size if one.is_file() else inf for one in sources]
    if len(sources) < 2 or sum(sizes) > _LARGEST_KEPT:
        return []
    contents = [one if isinstance(one, bytes) else read_start(one, _LARGEST_KEPT) for one in sources]
    return [] if b"tree" in min(contents, key=len) else contents


def _read(sources: list[Path | bytes]) -> Engine:
    with TemporaryDirectory() as folder:
        spares = Path(folder, "buffer.cfg"), Path(folder, "buffer.weights")
        files = files_at(*map(_as_path, sources, spares))
        if files.converted:
            raise DnnError(f"{files.model} is an ONNX file. Give a cfg and its weights, or use readNetFromONNX.")
        network = read_network(files.model)
        return Engine(network, read_weights(files.required_weights(), network))


def _as_path(source: Path | bytes, spare: Path) -> Path:
    """A buffer is written out, so that it meets the same checks as a file."""
    if isinstance(source, Path):
        return source
    spare.write_bytes(source)
    return spare
