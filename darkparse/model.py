"""The model that users hold."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from darkparse.darknet.network import Network
from darkparse.darknet.sizes import Size, as_size
from darkparse.detection.criteria import (
    DEFAULT_CONF,
    DEFAULT_HIER,
    DEFAULT_IOU,
    DEFAULT_OVERLAP,
    MAX_OVERLAP,
    Classes,
    Conf,
    Criteria,
    class_thresholds,
)
from darkparse.detection.decoder import Decoder
from darkparse.detection.formulas import hierarchy_of
from darkparse.detection.geometry import Placement, Resize
from darkparse.detection.ops import ARRAYS
from darkparse.detection.preprocessing import Pixels, network_input
from darkparse.detection.results import Detections, Prediction, unchecked_detections
from darkparse.detection.tiles import Tiling
from darkparse.errors import ModelError, SourceError, logger, require_at_least, require_fractions
from darkparse.files.paths import StrPath
from darkparse.graph.body import Body
from darkparse.messages import counted
from darkparse.runtime.devices import available_threads, choose_device
from darkparse.runtime.forking import delaying_forks
from darkparse.runtime.runner import Runner, choose_precision
from darkparse.runtime.workers import LARGEST_BATCH, fair_share, spread
from darkparse.sources.images import ImageLike, as_pixels
from darkparse.sources.pixels import PixelRange, as_pixel_range
from darkparse.zoo.loading import Names, load_body
from darkparse.zoo.locate import ModelFiles, locate

if TYPE_CHECKING:
    from darkparse.outputs.frame import Frame
    from darkparse.sources.frames import Source

Array = NDArray[np.float32]

_SIZES_KEPT = 3  # each size holds its own copy of the weights
_SMALLEST_TILE = 16
_TILE_ROUNDS = 4  # so that a core which is slowed by other work takes fewer tiles
_SHRINK_WORTH_A_HINT = 8  # an object of 60 pixels then has under 8, the finest step of any common head


class Model:
    """A loaded network. It is thread-safe, and can be pickled. Make one with `darkparse.load`."""

    def __init__(
        self,
        body: Body,
        files: ModelFiles,
        device: str = "auto",
        threads: int | None = None,
        tune: bool = True,
        pixel_range: PixelRange | None = None,
        precision: str | None = None,
    ) -> None:
        require_at_least(1, threads=threads)
        self.body, self.files = body, files
        self.device, self.threads = choose_device(device), threads or available_threads()
        self.tune, self.pixel_range = tune, pixel_range
        self.precision = choose_precision(precision, body.precision, self.device, tune)
        self._wishes = (device, threads, tune, pixel_range, precision)
        self._decoder = Decoder(body.network)
        self._lock, self._first_hint = Lock(), Lock()
        self._runners: dict[tuple[int, int], Runner] = {}
        self._settled = False

    @property
    def network(self) -> Network:
        return self.body.network

    @property
    def names(self) -> tuple[str, ...]:
        return self.body.names

    @property
    def size(self) -> tuple[int, int]:
        """The input's width and height."""
        return self.network.size

    @property
    def resize(self) -> Resize:
        return self.body.resize

    @property
    def batch_size(self) -> int:
        """How many images the device likes to take in one run."""
        return self.runner(self.size).batch_size

    def detect(
        self,
        image: ImageLike,
        conf: Conf = DEFAULT_CONF,
        iou: float = DEFAULT_IOU,
        *,
        classes: Classes | None = None,
        hier: float = DEFAULT_HIER,
        clip: bool = True,
        tile: Size | None = None,
        overlap: float = DEFAULT_OVERLAP,
    ) -> Detections:
        """The objects in an image: a path, a URL, a file's bytes, an open file, a BGR array or a PIL image.

        `conf` is one threshold, or a dict of them by class. With `tile`, the model sees tiles of that size.
        """
        criteria = self.criteria(conf, iou, classes=classes, hier=hier, clip=clip, tile=tile, overlap=overlap)
        return self.detect_batch([self.pixels(image)], criteria)[0]

    def classify(self, image: ImageLike, top: int = 5) -> list[Prediction]:
        """A classifier's best answers, best first."""
        self.check_ranking(top)
        return self.classify_batch([self.pixels(image)], top)[0]

    def stream(
        self,
        source: Source,
        conf: Conf = DEFAULT_CONF,
        iou: float = DEFAULT_IOU,
        *,
        classes: Classes | None = None,
        hier: float = DEFAULT_HIER,
        clip: bool = True,
        tile: Size | None = None,
        overlap: float = DEFAULT_OVERLAP,
        top: int = 5,
        every: int = 1,
        track: bool = False,
        on_error: Callable[[SourceError], object] | None = None,
    ) -> Generator[Frame, None, None]:
        """Each image or frame of a source, in order and in constant memory, with its detections or predictions.

        A source is an image, video, folder, pattern, list file, camera number or URL, or an iterable of those.
        A file that cannot be read raises its error in its turn. With `on_error`, that is called instead.
        With `track`, each box has a `track_id` that follows its object from frame to frame.
        """
        with delaying_forks():
            from darkparse.jobs.pipeline import stream_frames

        criteria = None
        if self.network.heads or tile is not None:
            criteria = self.criteria(conf, iou, classes=classes, hier=hier, clip=clip, tile=tile, overlap=overlap)
        return stream_frames(self, source, criteria, top=top, every=every, track=track, on_error=on_error)

    def forward(self, batch: Array) -> list[Array]:
        """Each head's raw input, or the last layer's output, for float32 RGB 0..1 [B, C, H, W] of any size."""
        channels = self.network.input.channels
        if not isinstance(batch, np.ndarray) or batch.dtype != np.float32:
            raise SourceError(f"forward takes a float32 array, not {getattr(batch, 'dtype', type(batch).__name__)}.")
        if batch.ndim != 4 or batch.shape[1] != channels or not batch.size:
            raise SourceError(f"forward takes an array of [batch, {channels}, height, width], not {batch.shape}.")
        return self.runner((batch.shape[3], batch.shape[2])).run(np.ascontiguousarray(batch))

    def criteria(
        self,
        conf: Conf = DEFAULT_CONF,
        iou: float = DEFAULT_IOU,
        *,
        classes: Classes | None = None,
        hier: float = DEFAULT_HIER,
        clip: bool = True,
        tile: Size | None = None,
        overlap: float = DEFAULT_OVERLAP,
    ) -> Criteria:
        """Check the arguments of `detect` once, for any number of images."""
        if not self.network.heads:
            raise ModelError(f"{self.network.source} has no detection head. For a classifier, use `classify`.")
        require_fractions(iou=iou, hier=hier)
        if not 0 <= overlap <= MAX_OVERLAP:
            raise ModelError(f"overlap must be from 0 to {MAX_OVERLAP}, as a share of the tile, not {overlap}.")
        thresholds, size = class_thresholds(self.names, conf, classes), None if tile is None else as_size(tile)
        if size and max(size) < _SMALLEST_TILE:
            raise ModelError(f"tile is a size in pixels, and not a count. Give {_SMALLEST_TILE} or more, such as 640.")
        return Criteria(thresholds, float(iou), float(hier), clip, size, float(overlap))

    def check_ranking(self, top: int) -> None:
        """Check the arguments of `classify`."""
        if self.network.heads:
            raise ModelError(f"{self.network.source} is a detector. Use `detect`.")
        require_at_least(1, top=top)

    def detect_batch(
        self, images: Sequence[Pixels], criteria: Criteria, threads: int | None = None
    ) -> list[Detections]:
        """The objects in each of several images. A caller that has one core to itself passes `threads=1`."""
        if criteria.tile:
            return [self._detect_tiled(image, criteria.tile, criteria, threads or self.threads) for image in images]
        for image in images:
            self._suggest_tiles(image)
        return self.decode(*self._run(images, threads), criteria) if images else []

    def classify_batch(self, images: Sequence[Pixels], top: int, threads: int | None = None) -> list[list[Prediction]]:
        """The best answers for each of several images."""
        outputs = self._run(images, threads)[0] if images else []
        return [self.rank([output[row] for output in outputs], top) for row in range(len(images))]

    def pixels(self, image: ImageLike) -> Pixels:
        """An image in any form that `detect` takes, as the 8-bit array that this model is shown."""
        return as_pixels(image, alpha=self.network.takes_alpha, pixel_range=self.pixel_range)

    def prepare(self, image: ImageLike, out: Array | None = None) -> tuple[Array, Placement]:
        """The first stage of `detect`: the network's [C, H, W] input, and where the image lies in it."""
        return network_input(self.pixels(image), self.network.input.channels, self.size, self.resize, out)

    def decode(self, outputs: Sequence[Array], placements: Sequence[Placement], criteria: Criteria) -> list[Detections]:
        """The last stage of `detect`, for each image in the outputs of `forward`."""
        found = self._decoder.candidates(outputs, criteria.thresholds, criteria.hier)
        kept = self._decoder.survivors(found, placements, criteria.iou, criteria.clip)
        each = (kept.image == number for number in range(len(placements)))
        return [unchecked_detections(kept.box[own], kept.score[own], kept.class_id[own], self.names) for own in each]

    def rank(self, outputs: Sequence[Array], top: int = 5) -> list[Prediction]:
        """The last stage of `classify`. With a tree, every node competes with its absolute probability."""
        self.check_ranking(top)
        scores = outputs[0].ravel()
        if self.network.tree:
            scores = hierarchy_of(self.network.tree).along_paths(ARRAYS, scores[None, :, None]).ravel()
        best = np.argsort(-scores, kind="stable")[:top].tolist()
        return [Prediction(number, self.names[number], float(scores[number])) for number in best]

    def at_size(self, size: Size) -> Model:
        """The same weights and settings at another input size."""
        return Model(self._whole_body().resized(as_size(size)), self.files, *self._wishes)

    def on_device(self, device: str, threads: int | None = None) -> Model:
        """The same weights and settings on another device."""
        return Model(self._whole_body(), self.files, device, threads, *self._wishes[2:])

    def settle(self, pictures: int | None = None) -> None:
        """Start the session now, and let go of the plain weights while doing so, which saves a copy of them.

        From then on the model runs at its own size only, and cannot be pickled.
        Say how many `pictures` it will see, and it skips tuning that so few cannot earn back.
        """
        with delaying_forks(), self._lock:
            if self.size not in self._runners:
                graph = replace(self.body.graph, constants=dict(self.body.graph.constants))  # the body may be shared
                self.body, self._settled = replace(self.body, graph=replace(graph, constants={})), True
                self._runners[self.size] = Runner(
                    graph,
                    self.device,
                    self.threads,
                    self.tune,
                    precision=self.precision,
                    images=pictures,
                    flops=self.network.flops,
                    consume=True,
                )

    def runner(self, size: tuple[int, int]) -> Runner:
        """Made at first use, so that nobody pays for a session that they do not run."""
        with delaying_forks(), self._lock:
            if not (runner := self._runners.pop(size, None)):
                graph = self._whole_body().resized(size).graph
                runner = Runner(graph, self.device, self.threads, self.tune, precision=self.precision)
            self._runners[size] = runner
            if len(self._runners) > _SIZES_KEPT:
                del self._runners[next(iter(self._runners))]
            return runner

    def _whole_body(self) -> Body:
        if self._settled:
            raise ModelError("A settled model cannot change its size or be pickled. Load it again.")
        return self.body

    def _run(self, images: Sequence[Pixels], threads: int | None) -> tuple[list[Array], list[Placement]]:
        batch = np.empty((len(images), *self.network.input), np.float32)
        placements = [self.prepare(image, tensor)[1] for image, tensor in zip(images, batch, strict=True)]
        return self.runner(self.size).run(batch, threads), placements

    def _detect_tiled(self, image: Pixels, tile: tuple[int, int], criteria: Criteria, threads: int) -> Detections:
        tiling = Tiling((image.shape[1], image.shape[0]), tile, criteria.overlap)
        tiles = [image[top:bottom, left:right] for left, top, right, bottom in tiling.windows]
        largest = max(self.batch_size, fair_share(len(tiles), _TILE_ROUNDS * threads, LARGEST_BATCH))

        def detect(batch: slice, threads: int) -> list[Detections]:
            return self.decode(*self._run(tiles[batch], threads), criteria)

        parts = [part for parts in spread(detect, len(tiles), threads, largest) for part in parts]
        return parts[0] if len(parts) == 1 else tiling.merged(parts, criteria.iou, self._decoder.distance_exponent)

    def _suggest_tiles(self, image: Pixels) -> None:
        (height, width), (input_width, input_height) = image.shape[:2], self.size
        shrink = max(width / input_width, height / input_height)
        if shrink >= _SHRINK_WORTH_A_HINT and self._first_hint.acquire(blocking=False):
            logger.info(
                f"An image of {width}x{height} is shrunk {shrink:.0f} times to fit the model's input, so small "
                f"objects vanish. To find them, use tiles, such as --tile {2 * input_width}x{2 * input_height}."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._whole_body(), self.files, *self._wishes)  # the device is chosen anew where it is unpickled

    def __str__(self) -> str:
        threads = f", {counted(self.threads, 'thread')}" if self.device == "cpu" else ""
        settings = f"{self.size[0]}x{self.size[1]}, {self.resize}, {self.precision}"
        return f"{self.files.model.name} ({settings}) on {self.device}{threads}"

    def __repr__(self) -> str:
        return f"<darkparse.Model {self}>"


def load(
    model: StrPath | None = None,
    weights: StrPath | None = None,
    *,
    names: Names | None = None,
    data: StrPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    device: str = "auto",
    threads: int | None = None,
    tune: bool = True,
    pixel_range: str | Sequence[float] | None = None,
    precision: str | None = None,
) -> Model:
    """Load a converted file, a cfg with its weights, or an official model by name.

    `size` is a width and a height, or one number for a square. `tune=False` runs the plain graph, which starts sooner
    and is slower. `pixel_range` gives the values of black and white in images of more than 8 bits.
    `precision="int16"` runs an fp32 model faster on x86, with slightly other scores.
    """
    black_and_white = as_pixel_range(pixel_range)
    files = locate(model, weights).with_names(names, data)
    body = load_body(files, names=names, data=data, size=size, resize=resize)
    return Model(body, files, device, threads, tune, black_and_white, precision)
