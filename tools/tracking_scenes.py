"""Generated scenes whose true paths are known, as a faulty detector would report them."""

from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT, FPS = 1280, 720, 30


class Scene(NamedTuple):
    """`paths` holds, for each object, its first frame and its true boxes. Each line reaches across the image."""

    paths: list[tuple[int, np.ndarray]]
    lines: list[tuple[float, float, float, float]]
    frames: int


def highway(seed, seconds=40):
    """Four lanes seen from a bridge, in perspective: 90 km/h, with one to four seconds between vehicles."""
    random, paths = np.random.default_rng(seed), []
    for lane, towards in ((-5.5, True), (-2, True), (2, False), (5.5, False)):
        for start in np.cumsum(random.uniform(1, 4, seconds)):
            distance = np.arange(15, 110, random.normal(25, 1) / FPS)[:: -1 if towards else 1]
            metres = np.array([2, 1.7]) * random.choice([1, 1.1, 1.4])
            centres = np.c_[WIDTH / 2 + 1400 * lane / distance, 40 + 1400 * 6.5 / distance]
            paths.append((int(start * FPS), _boxes(centres, 1400 * metres / distance[:, None])))
    return Scene(paths, [(0, y, WIDTH, y) for y in (200, 260, 330)], seconds * FPS)


def street(seed, seconds=40):
    """Two lanes seen from the side, at about 50 km/h."""
    random, paths = np.random.default_rng(seed), []
    for y, metre, way in ((380, 30, 1), (450, 36, -1)):
        for start in np.cumsum(random.uniform(1.2, 4, seconds)):
            x = np.arange(0, WIDTH, random.normal(14, 1) * metre / FPS)[::way]
            size = metre * np.array([4.4, 1.6]) * random.uniform(0.85, 1.25, 2)
            paths.append((int(start * FPS), _boxes(np.c_[x, np.full(len(x), y)], size)))
    return Scene(paths, [(x, 0, x, HEIGHT) for x in (400, 640, 880)], seconds * FPS)


def conveyor(seed, seconds=40):
    """Equal parts in no order, which a belt carries down the image at three sizes a second."""
    random, y = np.random.default_rng(seed), np.arange(0, HEIGHT, 3 * 60 / FPS)
    paths = [
        (int(start * FPS), _boxes(np.c_[np.full(len(y), x + random.uniform(-20, 20)), y], np.array([60, 60])))
        for x in range(300, 1000, 140)
        for start in np.cumsum(random.uniform(0.5, 2.5, seconds))
    ]
    return Scene(paths, [(0, y, WIDTH, y) for y in (240, 360, 480)], seconds * FPS)


def square(seed, seconds=40):
    """People seen from above, who walk across in all directions, turn, slow down and stop."""
    random, paths = np.random.default_rng(seed), []
    for start in random.uniform(0, seconds, 2 * seconds):
        way, steps = random.integers(2), 30 * FPS
        heading = np.pi * way + random.normal(0, 0.4) + np.cumsum(random.normal(0, 0.3 / FPS**0.5, steps))
        pace = (1 + 0.7 * np.sin(np.cumsum(random.normal(0, 1 / FPS**0.5, steps)))) * 90 / FPS
        origin = [WIDTH * way, random.uniform(100, HEIGHT - 100)]
        centres = origin + np.cumsum(pace[:, None] * np.c_[np.cos(heading), np.sin(heading)], 0)
        in_view = np.cumprod(((centres >= 0) & (centres <= (WIDTH, HEIGHT))).all(1)).astype(bool)
        paths.append((int(start * FPS), _boxes(centres[in_view], np.array([45, 100]) * random.uniform(0.85, 1.15))))
    return Scene(paths, [(x, 0, x, HEIGHT) for x in (400, 640, 880)], seconds * FPS)


SCENES = highway, street, conveyor, square


def detected(scene, seed):
    """Each frame's boxes. Edges jitter by 4%, a box in ten is missed, and every fifth frame has a false positive."""
    random, frames = np.random.default_rng(seed), [[] for _ in range(scene.frames)]
    for start, boxes in scene.paths:
        shaken = boxes + random.normal(0, 0.04, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        for frame, box in zip(frames[start:], shaken, strict=False):
            if random.random() > 0.1:
                frame.append(box)
    for frame in frames:
        if random.random() < 0.2:
            frame.extend(_boxes(random.uniform(0, (WIDTH, HEIGHT), (1, 2)), random.uniform(40, 120, 2)))
    return [np.array(frame, np.float32).reshape(-1, 4) for frame in frames]


def true_crossings(scene):
    """For each line, (left, right) or (up, down). The centre must be clear of it by a tenth of the box."""
    counts = np.zeros((len(scene.lines), 2), int)
    for start, boxes in scene.paths:
        boxes = boxes[: max(0, scene.frames - start)]
        for crossings, line in zip(counts, scene.lines, strict=True):
            axis = int(line[1] == line[3])
            distance = (boxes[:, axis] + boxes[:, axis + 2]) / 2 - line[axis]
            sides = distance[abs(distance) > (boxes[:, axis + 2] - boxes[:, axis]) / 10] > 0
            crossings += np.bincount(sides[1:][sides[1:] != sides[:-1]], minlength=2)
    return counts


def _boxes(centres, sizes):
    return np.hstack([centres - sizes / 2, centres + sizes / 2])
