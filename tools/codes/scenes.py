"""One training image: clutter, cards with codes, and what a cheap camera does to both."""

from functools import partial

import cv2
import numpy as np

from tools.codes import textures
from tools.codes.symbols import card_corners, random_card
from tools.codes.textures import log_uniform, smooth_noise

SIDE = 288

SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


class Scenes:
    def __init__(self, seed, textures_each):
        self._seed = seed
        self._kinds = textures.make_textures(np.random.default_rng([seed, 0]), textures_each)
        self._textures = [texture for kind in self._kinds.values() for texture in kind]

    def render(self, number):
        """The image, and a row of class, centre x, centre y, width and height for each code."""
        random = np.random.default_rng([self._seed, 1, number])
        count = random.choice([0, 1, 2, 3, 5], p=[0.3, 0.46, 0.12, 0.07, 0.05])
        image = self._clutter(random)
        rows, taken = [], []
        for _ in range(count):
            card = random_card(random, self._kinds[textures.text], self._kinds[textures.dead_leaves])
            if box := place(card, image, taken, random, partial(any_pose, alone=count == 1)):
                rows.append((card.class_id, *box))
        extent = min((max(row[3:]) for row in rows), default=random.uniform(0, 0.6))
        return photographed(image, random, extent), rows

    def _clutter(self, random):
        image = self._surface(random)
        if random.random() < 0.2:  # a table or a wall
            return cv2.convertScaleAbs(image, alpha=random.uniform(0, 0.2), beta=random.uniform(20, 200))
        for _ in range(random.integers(7)):
            mask, size = np.zeros_like(image), SIDE * log_uniform(random, 0.12, 1.1) * random.uniform(0.5, 1.3, 2)
            centre, shape = random.uniform(0, SIDE, 2), random.random()
            if shape < 0.55:
                cv2.fillConvexPoly(mask, (tilted(random, size) + centre).astype(np.int32), 1)
            elif shape < 0.75:
                cv2.ellipse(mask, (centre, size, random.uniform(0, 180)), 1, -1)
            else:
                mask = (smooth_noise(random, (5, 5), SIDE) > 0.5).astype(np.uint8)
            if shape < 0.15:  # a frame, so that a pale margin alone does not give a code away
                border = np.ones((random.integers(3, 20),) * 2, np.uint8)
                image[cv2.dilate(mask, border) > 0] = random.choice([15, 200, 245])
            cv2.copyTo(self._surface(random), mask, image)
        return image

    def _surface(self, random):
        texture = self._textures[random.integers(len(self._textures))]
        size = textures.SIDE * log_uniform(random, 0.5, 1.8) * random.uniform(0.8, 1.25, 2)
        matrix = homography((SQUARE + 0.5) * textures.SIDE, tilted(random, size) + random.uniform(0.3, 0.7, 2) * SIDE)
        image = cv2.warpPerspective(texture, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)
        contrast = random.uniform(0.15, 1) ** 0.6
        dark = random.uniform(0, 1 - contrast) * 255
        return toned(image, *(dark, dark + contrast * 255)[:: 1 if random.random() < 0.7 else -1])


def tilted(random, size):
    """A rectangle's corners about its centre: usually near upright or sideways, and seen in perspective."""
    angle = random.normal(0, random.choice([0.01, 0.06, 0.2])) + random.choice([0, 0, 0, 0, 0, 1, 2, 3]) * np.pi / 2
    angle = random.uniform(0, 2 * np.pi) if random.random() < 0.15 else angle
    depth = 1 + SQUARE @ random.normal(0, random.choice([0.02, 0.1, 0.2]), 2).clip(-0.35, 0.35)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return (SQUARE * size / depth[:, None]) @ turn


def homography(source, target):
    return cv2.getPerspectiveTransform(np.float32(source), np.float32(target))


def toned(image, black, white):
    return cv2.convertScaleAbs(image, alpha=(white - black) / 255, beta=black)


def stretched_outline(card, random):
    """The network sees an image stretched to a square, so a code's own proportions do not survive."""
    return tilted(random, np.ptp(card_corners(card), axis=0)) * [np.exp(random.normal(-0.05, 0.25)), 1]


def somewhere(outline, random, *, central):
    return outline - outline.min(0) + random.beta(*[2 if central else 1] * 2, 2) * (SIDE - np.ptp(outline, axis=0))


def any_pose(card, random, *, alone):
    outline, least = stretched_outline(card, random), (0.09, 0.15)[card.class_id]
    extent = random.uniform(0.3, 1) if alone and random.random() < 0.75 else log_uniform(random, least, 0.5)
    outline *= extent * SIDE / np.ptp(outline, axis=0).max()
    if card.class_id and alone and extent > 0.7 and random.random() < 0.15:  # an image cropped to its barcode
        outline[:, 1] *= random.uniform(0.6, 1) * SIDE / np.ptp(outline[:, 1])
    return somewhere(outline, random, central=alone)


def place(card, image, taken, random, pose):
    """Paste a card where it hides no earlier code, and give the visible part of its code's box."""
    corners, (height, width) = card_corners(card), card.pixels.shape
    edges = np.float32((SQUARE + 0.5) * (width, height))
    for _ in range(8):
        outline = pose(card, random)
        start, size = outline.min(0), np.ptp(outline, axis=0)
        matrix = homography(corners, outline)
        if (np.c_[edges, np.ones(4)] @ matrix[2] * np.sign(matrix[2] @ [*corners[0], 1])).min() <= 0:
            continue  # the card would reach beyond the horizon
        paper = cv2.perspectiveTransform(edges[None], matrix)[0]
        if not any((paper.min(0) < high).all() and (paper.max(0) > low).all() for low, high in taken):
            break
    else:
        return None
    pixels, shrink = card.pixels, np.ptp(corners[:, 0]) / size.max()
    if shrink > 1.2 and random.random() < 0.75:  # the rest alias, as large photographs do in Darknet's resize
        pixels = cv2.GaussianBlur(pixels, (0, 0), 0.35 * shrink)
    white = 255 if random.random() < 0.2 else random.uniform(120, 255)
    black = 0 if white == 255 else white * random.uniform(0, 0.55)
    tones = (white, black) if card.class_id == 0 and random.random() < 0.04 else (black, white)
    cv2.warpPerspective(toned(pixels, *tones), matrix, (SIDE, SIDE), image, borderMode=cv2.BORDER_TRANSPARENT)
    taken.append((start, start + size))
    low, high = np.clip([start, start + size], 0, SIDE) / SIDE
    return (*(low + high) / 2, *(high - low))


def photographed(image, random, extent):
    """`extent` is the smallest code's share of the image, which bounds the blur."""
    if random.random() < 0.1:
        return image  # a screenshot
    if random.random() < 0.4:  # creased or curved, by too little to move a box
        waves = [smooth_noise(random, (4, 4), SIDE) * random.uniform(0, 3.5 * extent) for _ in "xy"]
        steps = np.arange(SIDE, dtype=np.float32)
        image = cv2.remap(
            image, waves[0] + steps, waves[1] + steps[:, None], cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
        )
    light = np.exp(smooth_noise(random, (3, 3), SIDE) * random.uniform(0, 0.3))
    if random.random() < 0.2:  # a shadow's edge
        light *= 1 - random.uniform(0.2, 0.5) / (1 + np.exp(8 * smooth_noise(random, (2, 3), SIDE)))
    image = image * light
    if random.random() < 0.15:  # glare
        image += (smooth_noise(random, (5, 5), SIDE) - 1).clip(0, 1) * random.uniform(40, 160)
    blur = 0.3 + random.random() ** 1.7 * (0.4 + 3.2 * extent)
    image = cv2.GaussianBlur(image.clip(0, 255), (0, 0), blur, sigmaY=blur * random.uniform(0.6, 1.4))
    if random.random() < 0.25:
        image += random.uniform(0.3, 1.5) * (image - cv2.GaussianBlur(image, (0, 0), 2))
    side = int(SIDE * random.uniform(1 - 0.7 * extent, 1)) if random.random() < 0.35 else SIDE
    image = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    image += random.standard_normal(image.shape, np.float32) * log_uniform(random, 0.5, 9)
    return cv2.resize(image.clip(0, 255).astype(np.uint8), (SIDE, SIDE))
