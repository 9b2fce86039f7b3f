"""Scenes for the second stage of training.

In plain scenes, a code is the only small patch of fine detail, and a net that has learnt just that finds codes in most
photographs. Here such patches abound, on the very cards that codes are printed on.
"""

from functools import partial

import cv2
import numpy as np

from tools.codes import textures
from tools.codes.scenes import SIDE, Scenes, photographed, place, somewhere, stretched_outline, tilted, toned
from tools.codes.symbols import printed, random_card
from tools.codes.textures import log_uniform, smooth_noise


class HardScenes(Scenes):
    def __init__(self, seed, textures_each):
        super().__init__(seed, textures_each)
        random = np.random.default_rng([seed, 2])
        self._fine = list(self._textures)
        # Collages of collages have structure at every scale, as streets and crowds do.
        for _ in range(2):
            self._fine += [self._busy(self._clutter(random), random, 30) for _ in range(5 * textures_each)]

    def render(self, number):
        random = np.random.default_rng([self._seed, 1, number])
        count = random.choice([0, 1, 2, 3], p=[0.3, 0.48, 0.15, 0.07])
        image = self._busy(self._clutter(random), random, random.integers(4, 22))
        pages, rows, taken = self._kinds[textures.text], [], []
        for _ in range(random.choice([0, 1, 2]) if count else random.choice([0, 1, 1, 3])):
            shape = random.integers(2)
            content = self._detail(random, (120, int(120 * random.uniform(0.25, 0.9)) if shape else 120))
            content = cv2.resize(content, None, fx=2, fy=2)
            place(printed(content, 0, shape, random, pages), image, [], random, partial(_pose, alone=not count))
        for _ in range(count):
            card = random_card(random, pages, self._kinds[textures.dead_leaves])
            if box := place(card, image, taken, random, partial(_pose, alone=count == 1)):
                rows.append((card.class_id, *box))
        if random.random() < 0.3:  # sharp, as a large photograph is once it has been shrunk
            lit = image * np.exp(smooth_noise(random, (4, 4), SIDE) * 0.2)
            return (lit + random.uniform(0, 0.8) * (lit - cv2.blur(lit, (3, 3)))).clip(0, 255).astype(np.uint8), rows
        extent = min((max(row[3:]) for row in rows), default=random.uniform(0.1, 0.6))
        image = photographed(image, random, extent - 0.1)
        return (toned(image, 0, random.uniform(90, 200)) if random.random() < 0.2 else image), rows

    def _detail(self, random, size):
        """A texture at full contrast, often shrunk until its grain is a pixel or two."""
        if random.random() < 0.12:
            grain = np.maximum(np.divide(size[::-1], random.uniform(1, 3.5, 2)), 2).astype(int)
            return textures.stretched(np.tanh(cv2.resize(random.standard_normal(grain, np.float32), size) / 2))
        texture = self._fine[random.integers(len(self._fine))]
        span = np.minimum(np.multiply(size, log_uniform(random, 1, 5)), len(texture)).astype(int)
        x, y = random.integers(len(texture) - span + 1)
        crop = (texture.T if random.random() < 0.3 else texture)[y : y + span[1], x : x + span[0]]
        crop = textures.stretched(cv2.resize(np.ascontiguousarray(crop), size))
        return 255 - crop if random.random() < 0.25 else crop

    def _busy(self, image, random, count):
        """Add patches of detail: framed like windows and signs, or fading out like foliage and spray."""
        for _ in range(count):
            slender = np.exp(random.normal(0.15, 0.45))
            size = (SIDE * log_uniform(random, 0.07, 0.5) * np.array([slender, 1 / slender])).clip(8, SIDE).astype(int)
            x, y = random.integers(SIDE - size + 1)
            window, kind = image[y : y + size[1], x : x + size[0]], random.random()
            detail, contrast = self._detail(random, tuple(size)).astype(np.float32), random.uniform(0.3, 1.1)
            if kind < 0.4:
                cover = np.zeros(window.shape, np.float32)
                outline = (tilted(random, size * 0.8) + size / 2).astype(np.int32)
                cv2.fillConvexPoly(cover, outline, 1)
            else:
                down, across = np.ogrid[-1 : 1 : size[1] * 1j, -1 : 1 : size[0] * 1j]
                ragged = cv2.resize(random.standard_normal((5, 5), np.float32), tuple(size)) * random.uniform(0, 0.35)
                cover = ((0.9 - np.hypot(down, across) + ragged) * log_uniform(random, 1.5, 20)).clip(0, 1)
            ground = window if random.random() < 0.5 else random.uniform(60, 200)
            window[:] = (window + cover * (ground + contrast * (detail - detail.mean()) - window)).clip(0, 255)
            if kind < 0.15:
                cv2.polylines(window, [outline], True, float(random.choice([20, 235])), int(random.integers(1, 6)))
        return image


def _pose(card, random, *, alone):
    """Large enough to be told from noise. A close-up may be sheared, and cut by the image's edge."""
    outline = stretched_outline(card, random)
    if alone and random.random() < (0.15, 0.5)[card.class_id]:
        outline[:, 1] += outline[:, 0] * random.normal(0, 0.15)
        extent = random.uniform(0.65, 1.05)
        outline *= extent * SIDE / np.ptp(outline, axis=0).max()
        outline *= (random.uniform(0.6, 1, 2) * extent * SIDE / np.ptp(outline, axis=0)).clip(1, 2)
        return somewhere(outline, random, central=True) + random.normal(0, 0.08 * SIDE, 2) * [0.4, 1] * card.class_id
    least = (0.13, 0.2)[card.class_id]
    extent = random.uniform(0.3, 0.9) if alone and random.random() < 0.6 else log_uniform(random, least, 0.5)
    return somewhere(outline * extent * SIDE / np.ptp(outline, axis=0).max(), random, central=alone)
