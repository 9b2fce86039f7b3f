"""One training image from a stored one: random crops, flips, rotation, colour, blur, noise and mosaic, in 8 bits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from darkparse.darknet.cfg import Count, Positive
from darkparse.darknet.network import Network
from darkparse.detection.nms import Floats
from darkparse.detection.preprocessing import Pixels
from darkparse.sources.opencv import cv2
from darkparse.training.recipe import require_within

Sides = tuple[int, int]

_LEVELS = np.arange(256, dtype=np.float32)
_BACKGROUND_BLUR, _CLASSIFIER_BLUR = 17, 15  # Darknet's kernel sizes for blur=1
_STRONGEST_NOISE = 127


class Scene(NamedTuple):
    """RGB or grey pixels, with their objects' corners as fractions of the image."""

    pixels: Pixels
    corners: Floats
    class_id: NDArray[np.int64]


@dataclass(frozen=True)
class _NetKeys:
    flip: bool = True
    hue: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    mosaic: bool = False
    blur: Count = 0
    gaussian_noise: Count = 0
    # Darknet has neither of these, and passes over them:
    flip_vertical: bool = False
    max_rotation: float = 0.0
    # For classifiers:
    angle: float = 0.0
    aspect: float = 1.0
    min_crop: Positive | None = None
    max_crop: Positive | None = None
    min_ratio: float = 1.0
    max_ratio: float = 2.0


@dataclass(frozen=True)
class _HeadKeys:
    jitter: float = 0.2
    resize: float = 1.0


class Augmenter:
    def __init__(self, network: Network) -> None:
        net, head = network.section, network.heads[-1][1].section if network.heads else None
        factor = (0.01, 100)
        require_within(net, hue=(0, 1), saturation=(0, 100), exposure=(0, 100), aspect=factor)
        require_within(net, min_ratio=factor, max_ratio=factor, max_rotation=(0, 180), blur=(0, 255))
        if head:
            require_within(head, jitter=(0, 0.499), resize=(0.1, 10))
        self._net, self._head = net.read(_NetKeys), head.read(_HeadKeys) if head else None
        self._letter_box, self._width = network.letter_box, network.input.width
        self.mosaic = self._net.mosaic
        if self.mosaic and not head:
            raise net.error("training implements mosaic=1 for detectors only. Remove it.", "mosaic")

    def __call__(self, scene: Scene, fill: tuple[float, ...], size: Sides, random: Generator) -> Scene:
        """`fill` is the colour beyond the image's edges."""
        source = np.array(scene.pixels.shape[1::-1], float)
        matrix = self._window(self._head, source, size, random) if self._head else self._turned(source, size, random)
        for axis, flips in enumerate((self._net.flip, self._net.flip_vertical)):
            if flips and random.random() < 0.5:
                matrix[axis] = [0, 0, size[axis]] - matrix[axis]
        if most := self._net.max_rotation:
            rotation = cv2.getRotationMatrix2D(tuple(source / 2), random.uniform(-most, most), 1)
            matrix = matrix @ np.vstack([rotation, [0, 0, 1]])
        # The matrix maps edges to edges, but OpenCV counts from the centres of pixels.
        centred = np.c_[matrix[:, :2], matrix @ [0.5, 0.5, 1] - 0.5]
        filled = most or (self._head and (self._head.jitter or self._letter_box))
        border = cv2.BORDER_CONSTANT if filled else cv2.BORDER_REPLICATE
        pixels = cv2.warpAffine(
            scene.pixels, centred, size, flags=cv2.INTER_LINEAR, borderMode=border, borderValue=fill
        )
        ends = _moved(scene.corners.reshape(-1, 2, 2) * source, matrix)
        pixels = self._noisy(self._blurred(self._recoloured(pixels, random), ends, random), random)
        return Scene(pixels, (ends / size).reshape(-1, 4), scene.class_id)

    def _window(self, keys: _HeadKeys, source: Floats, size: Sides, random: Generator) -> Floats:
        """Each edge moves on its own, and what lies between them is stretched over the input."""
        low, high = random.uniform(-keys.jitter, keys.jitter, (2, 2)) * source
        span = source - low - high
        centre, span = low + span / 2, span * _factor(keys.resize, random)
        if self._letter_box:
            span = span * (source / size).max() / (source / size)
        scale = size / span
        return np.column_stack([np.diag(scale), np.divide(size, 2) - centre * scale])

    def _turned(self, source: Floats, size: Sides, random: Generator) -> Floats:
        """A classifier's crop: the shorter side gets a random length, and the image a random tilt and stretch."""
        keys = self._net
        lengths = keys.min_crop or keys.min_ratio * self._width, keys.max_crop or keys.max_ratio * self._width
        stretch = np.array([_factor(keys.aspect, random), 1])
        scale = stretch * random.uniform(min(lengths), max(lengths)) * size[0] / self._width / (source * stretch).min()
        shift = random.uniform(-0.5, 0.5, 2) * np.maximum(source * scale - size, 0)
        angle = np.radians(random.uniform(-1, 1) * keys.angle)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return np.column_stack([turn * scale, np.divide(size, 2) - turn @ (source * scale / 2 + shift)])

    def _recoloured(self, pixels: Pixels, random: Generator) -> Pixels:
        keys = self._net
        turn = round(random.uniform(-1, 1) * keys.hue * 180)  # OpenCV's hues go from 0 to 180
        saturation, exposure = _factor(keys.saturation, random), _factor(keys.exposure, random)
        if (turn, saturation, exposure) == (0, 1, 1):
            return pixels
        table = np.stack([(_LEVELS + turn) % 180, _LEVELS * saturation, _LEVELS * exposure], 1)
        table = table.round().clip(0, 255).astype(np.uint8)
        if pixels.ndim == 2:
            return np.asarray(cv2.LUT(pixels, table[:, 2].copy()))
        return np.asarray(
            cv2.cvtColor(cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table[None]), cv2.COLOR_HSV2RGB)
        )

    def _blurred(self, pixels: Pixels, ends: Floats, random: Generator) -> Pixels:
        """A detector's image stays, has its background blurred, or has `blur` as the kernel's size, equally often."""
        if not (blur := self._net.blur):
            return pixels
        if not self._head:
            return _gaussian(pixels, _CLASSIFIER_BLUR if blur == 1 else blur) if random.random() < 0.25 else pixels
        boxes = ends.clip(0, pixels.shape[1::-1]).astype(int)
        boxes = boxes[(boxes[:, 1] > boxes[:, 0]).all(1)]
        if (blur := (0, 1, blur)[random.integers(3)]) > 1 and len(boxes):
            blur = min(blur, int(np.diff(boxes, axis=1).min()) // 8)  # so that the smallest object is still seen
        if blur != 1:
            return _gaussian(pixels, blur) if blur else pixels
        blurred = _gaussian(pixels, _BACKGROUND_BLUR)
        for (left, top), (right, bottom) in boxes:
            blurred[top:bottom, left:right] = pixels[top:bottom, left:right]
        return blurred

    def _noisy(self, pixels: Pixels, random: Generator) -> Pixels:
        """Half of a detector's images. Darknet draws the noise as unsigned bytes, so it only ever brightens."""
        if not (self._head and self._net.gaussian_noise and random.random() < 0.5):
            return pixels
        noise = random.standard_normal(pixels.shape, np.float32) * min(self._net.gaussian_noise, _STRONGEST_NOISE)
        return np.asarray(cv2.add(pixels, noise.round().clip(0, 255).astype(np.uint8)))


def _moved(ends: Floats, matrix: Floats) -> Floats:
    """[box, corner, axis] after an affine map. A rotated box is the bounding box of the ellipse that filled it.

    That of its four corners would be up to 41% too wide for a round object.
    """
    centre = ends.mean(1) @ matrix[:, :2].T + matrix[:, 2]
    half = np.sqrt(np.square(ends[:, 1] - ends[:, 0]) @ np.square(matrix[:, :2]).T) / 2
    return np.stack([centre - half, centre + half], 1)


def _gaussian(pixels: Pixels, size: int) -> Pixels:
    return np.asarray(cv2.GaussianBlur(pixels, (size | 1,) * 2, 0))


def mosaic(scenes: list[Scene], random: Generator) -> Scene:
    """Each of four images of one size fills a quadrant around a random point with a random part of itself."""
    size = np.array(scenes[0].pixels.shape[1::-1])
    cut = (random.uniform(0.2, 0.8, 2) * size).astype(int)
    pixels, corners = np.empty_like(scenes[0].pixels), []
    for scene, far in zip(scenes, np.ndindex(2, 2), strict=True):
        low, high = np.where(far, cut, 0), np.where(far, size, cut)
        start = random.integers(size - (high - low), endpoint=True)
        stop = start + high - low
        pixels[low[1] : high[1], low[0] : high[0]] = scene.pixels[start[1] : stop[1], start[0] : stop[0]]
        moved = scene.corners.reshape(-1, 2, 2) + (low - start) / size
        corners.append(moved.clip(low / size, high / size).reshape(-1, 4))
    return Scene(pixels, np.vstack(corners), np.concatenate([scene.class_id for scene in scenes]))


def _factor(most: float, random: Generator) -> float:
    """From 1 to `most`, or as likely its reciprocal. 0 turns it off."""
    factor = 1 + random.random() * ((most or 1) - 1)
    return factor if random.random() < 0.5 else 1 / factor
