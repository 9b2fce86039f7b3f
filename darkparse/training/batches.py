"""Mini-batches, made in the background. Each depends on the seed and its own number alone, so a run can be resumed."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import default_rng
from numpy.typing import NDArray

from darkparse.darknet.network import Network
from darkparse.detection.nms import Floats, corners
from darkparse.errors import ModelError
from darkparse.sources.images import read_image
from darkparse.sources.opencv import cv2
from darkparse.sources.pixels import PixelRange
from darkparse.training.augment import Augmenter, Scene, Sides, mosaic
from darkparse.training.losses.matching import Truths
from darkparse.training.recipe import SIZE_PERIOD, Recipe, training_sizes

CACHE_BYTES = 2**30  # of decoded images

_MOST_LOADERS = 8
_OVERSIZE = 2  # images are kept at up to this many times the largest input, which leaves detail for any crop
_ORDER, _SIZE, _IMAGE = range(3)  # separate random streams


class Example(NamedTuple):
    """`box` is centres and sizes as fractions. A classifier's image has one box, which is never looked at.

    An image that has only a class, for a detector with a tree, has one box of zeros.
    """

    image: Path
    box: Floats
    class_id: NDArray[np.int64]

    @property
    def is_boxless(self) -> bool:
        return len(self.box) == 1 and not self.box.any()


class Batch(NamedTuple):
    images: NDArray[np.float32]
    truths: Truths


class Batches:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        examples: Sequence[Example],
        seed: int,
        pixel_range: PixelRange | None = None,
    ) -> None:
        if network.input.channels not in (1, 3):
            raise ModelError(f"{network.source} has channels={network.input.channels}, but training needs 1 or 3.")
        self._network, self._recipe, self._examples, self._seed = network, recipe, examples, seed
        self._augment, self.sizes = Augmenter(network), training_sizes(network)
        self._order: Callable[[int], NDArray[np.int64]] = lru_cache(4)(
            lambda epoch: default_rng([seed, _ORDER, epoch]).permutation(len(examples))
        )
        self._cache: dict[int, tuple[Scene, tuple[float, ...]]] = {}
        self._cached_bytes, self._pixel_range = 0, pixel_range

    def size_at(self, iteration: int) -> Sides:
        """Iterations count from 1."""
        return self.sizes[default_rng([self._seed, _SIZE, (iteration - 1) // SIZE_PERIOD]).integers(len(self.sizes))]

    def stream(self, done: int, threads: int) -> Generator[Batch, None, None]:
        """The mini-batches of every iteration after the first `done`."""
        workers = min(threads, _MOST_LOADERS)
        pool = ThreadPoolExecutor(workers, "darkparse-loader")
        futures = (pool.submit(self.make, number) for number in count(done * self._recipe.subdivisions))
        opencv_threads = cv2.getNumThreads()
        cv2.setNumThreads(1)  # its own threads would spin on the engine's cores
        try:
            ahead = deque(islice(futures, workers))
            while True:
                batch = ahead.popleft().result()
                ahead.append(next(futures))
                yield batch
        finally:
            pool.shutdown(cancel_futures=True)
            cv2.setNumThreads(opencv_threads)

    def sample(self, images: float) -> Iterator[Batch]:
        """A fixed few mini-batches at the cfg's own size, to measure batch statistics on."""
        numbers = range(math.ceil(images / self._recipe.mini_batch))
        return (self.make(number, self._network.size) for number in numbers)

    def make(self, number: int, size: Sides | None = None) -> Batch:
        count, size = self._recipe.mini_batch, size or self.size_at(number // self._recipe.subdivisions + 1)
        images = np.empty((count, self._network.input.channels, size[1], size[0]), np.float32)
        parts = []
        for slot, planes in enumerate(images):
            scene, boxless = self._scene(number * count + slot, size)
            for plane, pixels in zip(planes, cv2.split(scene.pixels), strict=True):
                np.multiply(pixels, np.float32(1 / 255), out=plane)
            whole = Truths(np.array([slot]), np.zeros((1, 4), np.float32), scene.class_id)
            parts.append(whole if boxless else self._truths(slot, scene, size))
        return Batch(images, Truths(*map(np.concatenate, zip(*parts, strict=True))))

    def _scene(self, position: int, size: Sides) -> tuple[Scene, bool]:
        """Each epoch shows every image once, in a new order. Also says whether this one is boxless."""
        random = default_rng([self._seed, _IMAGE, position])
        epoch, place = divmod(position, len(self._examples))
        chosen = [self._order(epoch)[place]]
        if self._augment.mosaic and random.random() < 0.5:
            chosen += list(random.integers(len(self._examples), size=3))
        if any(self._examples[index].is_boxless for index in chosen):
            del chosen[1:]
        scenes = [self._augment(*self._stored(int(index)), size, random) for index in chosen]
        scene = mosaic(scenes, random) if len(scenes) > 1 else scenes[0]
        order = random.permutation(len(scene.class_id))  # of two objects on one predictor, the later is learnt
        return Scene(scene.pixels, scene.corners[order], scene.class_id[order]), self._examples[chosen[0]].is_boxless

    def _truths(self, slot: int, scene: Scene, size: Sides) -> Truths:
        low, high = np.hsplit(scene.corners.clip(0, 1), 2)
        kept = ((high - low) * size >= 1).all(1) | (not self._network.heads)
        box = np.hstack([(low + high) / 2, high - low])[kept].astype(np.float32)
        return Truths(np.full(len(box), slot), box, scene.class_id[kept])

    def _stored(self, index: int) -> tuple[Scene, tuple[float, ...]]:
        """An image and its mean colour."""
        if index in self._cache:
            return self._cache[index]
        example = self._examples[index]
        pixels = read_image(example.image, pixel_range=self._pixel_range)
        if (shrink := _OVERSIZE * max(np.divide(self.sizes[-1], pixels.shape[1::-1]))) < 1:
            pixels = cv2.resize(pixels, None, fx=shrink, fy=shrink)
        if pixels.ndim == 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if self._network.input.channels == 3 else cv2.COLOR_BGR2GRAY)
        stored = Scene(pixels, corners(example.box), example.class_id), cv2.mean(pixels)
        if self._cached_bytes + pixels.nbytes <= CACHE_BYTES:
            self._cache[index] = stored
            self._cached_bytes += pixels.nbytes
        return stored
