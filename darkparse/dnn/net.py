"""`cv2.dnn.Net` for a Darknet model, and reading one. Names and arguments are spelled as in OpenCV."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import read_weights
from darkparse.dnn.columns import column
from darkparse.dnn.engine import Array, NetEngine
from darkparse.dnn.layers import Layer
from darkparse.errors import DarkparseError, DeviceError, warn
from darkparse.files.paths import user_path
from darkparse.files.reading import read_start
from darkparse.runtime.devices import choose_device
from darkparse.sources.opencv import cv2
from darkparse.zoo.locate import files_at

_LARGEST_KEPT = 64 << 20  # bytes of cfg and weights, which is enough for every tiny YOLO

_kept: deque[tuple[list[Path | bytes], NetEngine]] = deque(maxlen=4)
_opencv_read_net = cv2.dnn.readNet  # taken before `install` replaces it


class DnnError(DarkparseError, cv2.error):  # type: ignore[misc]
    """Raised wherever OpenCV 4 would raise `cv2.error`. Both that and DarkparseError catch it."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.msg = self.err = message


@contextmanager
def as_dnn_error() -> Iterator[None]:
    try:
        yield
    except DarkparseError as error:
        raise DnnError(str(error)) from None


class Net:
    """Make one with `readNet` or `readNetFromDarknet`. As in OpenCV, one thread uses it at a time."""

    def __init__(self, engine: NetEngine) -> None:
        self._engine, self._layers = engine, engine.layers
        self._device = "auto"
        self._blob: Array | None = None
        self._ticks = 0
        self.suppresses = True
        """Whether heads apply their own NMS. A DetectionModel turns that off."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance(net, cv2.dnn.Net)` holds. A real subclass of OpenCV's crashes when it is freed."""
        return cv2.dnn.Net

    def setInput(self, blob: Any, name: str = "", scalefactor: float = 1.0, mean: Any = 0) -> None:
        """Take [batch, channels, height, width], at any batch and size."""
        blob, channels = np.asarray(blob.get() if isinstance(blob, cv2.UMat) else blob), self._engine.network.input[0]
        if name not in ("", "data"):
            raise DnnError(f"There is no input '{name}'. Leave the name out.")
        if blob.ndim != 4 or blob.shape[1] != channels or not blob.size or blob.dtype.kind not in "fiu":
            raise DnnError(
                f"setInput takes numbers as [batch, {channels}, height, width], not {blob.dtype} {list(blob.shape)}. "
                "Make them with blobFromImage."
            )
        self._blob = blob.astype(np.float32, order="C")
        if scalefactor != 1 or np.any(mean):
            means = np.array([*np.ravel(mean), *[0] * channels][:channels], np.float32)  # one number is channel 0's
            self._blob = (self._blob - means[:, None, None]) * np.float32(scalefactor)

    def forward(
        self, outputName: str | Sequence[str] | None = None, outputBlobs: Any = None, *, outBlobNames: Any = None
    ) -> Any:
        """One array for one name, or for the last layer; a tuple of them for a list of names."""
        wanted = outputName if outBlobNames is None else outBlobNames
        if wanted is None or isinstance(wanted, str):
            return self._run([self.getLayer(wanted or len(self._layers) - 1)])[0]
        return self._run([self.getLayer(name) for name in wanted] or self._layers[-1:])

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[Array], ...]:
        return tuple((output,) for output in self.forward(outBlobNames))

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers[1:])

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        """Positions in `getLayerNames()`, counted from 1."""
        return column(np.array(self._engine.unconnected, np.int32))

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[number].name for number in self._engine.unconnected)

    def getLayerId(self, layer: str) -> int:
        return self._engine.ids.get(layer, -1)

    def getLayer(self, layerId: int | str) -> Layer:
        number = self.getLayerId(layerId) if isinstance(layerId, str) else layerId
        if not 0 <= number < len(self._layers):
            outputs = ", ".join(self.getUnconnectedOutLayersNames())
            raise DnnError(f"{self._engine.network.source} has no layer '{layerId}'. Its outputs are {outputs}.")
        return self._layers[number]

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({layer.type or "__NetInputLayer__" for layer in self._layers}))

    def getLayersCount(self, layerType: str) -> int:
        return sum(layer.type == layerType for layer in self._layers)

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """Ticks of the last `forward`, in all and by layer. Layers run fused, so the last is charged with all."""
        timings = np.zeros(len(self._layers) - 1)
        timings[-1] = self._ticks
        return self._ticks, timings

    def empty(self) -> bool:
        return False

    def setPreferableBackend(self, backendId: int) -> None:
        """The target alone chooses the device."""

    def setPreferableTarget(self, targetId: int) -> None:
        """CUDA's targets choose CUDA, in fp32. Any other chooses the CPU."""
        cuda = targetId in (cv2.dnn.DNN_TARGET_CUDA, cv2.dnn.DNN_TARGET_CUDA_FP16)
        try:
            self._device = choose_device("cuda" if cuda else "cpu")
        except DeviceError as error:
            warn(f"Running on the CPU, as {error}")
            self._device = "cpu"

    def enableFusion(self, fusion: bool) -> None:
        """darkparse makes this choice itself."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """darkparse makes this choice itself."""

    def _run(self, layers: list[Layer]) -> tuple[Array, ...]:
        if self._blob is None:
            raise DnnError("There is no input yet. Call setInput before forward.")
        started = cv2.getTickCount()
        with as_dnn_error():
            outputs = self._engine.run(self._blob, layers, self._device, self.suppresses)
        self._ticks = cv2.getTickCount() - started
        return outputs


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


def _engine_of(sources: list[Path | bytes]) -> NetEngine:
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


def _read(sources: list[Path | bytes]) -> NetEngine:
    with TemporaryDirectory() as folder:
        temporary = Path(folder, "buffer.cfg"), Path(folder, "buffer.weights")
        files = files_at(*map(_as_path, sources, temporary))
        if files.converted:
            raise DnnError(f"{files.model} is an ONNX file. Give a cfg and its weights, or use readNetFromONNX.")
        network = read_network(files.model)
        return NetEngine(network, read_weights(files.required_weights(), network))


def _as_path(source: Path | bytes, temporary: Path) -> Path:
    """A buffer is written out, so that it meets the same checks as a file."""
    if isinstance(source, Path):
        return source
    temporary.write_bytes(source)
    return temporary
