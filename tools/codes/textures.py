"""Grey textures that stand in for the world around a code, and for things that only look like one."""

import string
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 384
FONTS = (
    "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSansMono-Bold", "DejaVuSerif", "DejaVuSerif-Bold",
    "DejaVuSans-Oblique", "STIXGeneral", "STIXGeneralBol",
)  # fmt: skip


@cache
def font(name, size):
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / f"fonts/ttf/{name}.ttf", size)


def log_uniform(random, low, high):
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def characters(random, alphabet, count):
    return "".join(random.choice(list(alphabet), count))


def smooth_noise(random, cells, side=SIDE):
    return cv2.resize(random.standard_normal(cells, np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def stretched(image):
    return cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def clouds(random):
    """Fractal noise, sometimes drawn out into grain or fur."""
    roughness, squash = random.uniform(0.45, 1.25), random.choice([1, 1, 1, 4, 16])
    return stretched(sum(roughness**n * smooth_noise(random, (2**n // squash + 1, 2**n)) for n in range(1, 9)))


def blotches(random):
    """Hard-edged patches, as on a cow, a zebra or sunlit ground."""
    cells = int(log_uniform(random, 4, 70))
    field = smooth_noise(random, (cells // random.choice([1, 1, 3]) + 1, cells)) + smooth_noise(random, (90, 90)) / 4
    return stretched(np.tanh((field + random.uniform(-1, 1)) * log_uniform(random, 1, 8)))


def dead_leaves(random):
    """Shapes of all sizes that hide one another, which gives the statistics of photographs."""
    image, count = clouds(random), int(log_uniform(random, 40, 2500))
    radii = np.sort(log_uniform(random, 2, 12) / random.uniform(0.002, 1, count) ** 0.55)[::-1].clip(1, 120)
    kind, slender = random.integers(4), log_uniform(random, 0.12, 1)
    shades = 255 * random.beta(*[random.uniform(0.4, 2)] * 2, count)
    for radius, shade, (x, y, turn, pick) in zip(radii, shades, random.random((count, 4)), strict=True):
        centre, half = np.array([x, y]) * SIDE, np.array([radius, radius * (slender + (1 - slender) * pick**3)])
        shape = int(turn * 100) % 3 if kind == 3 else kind
        if shape == 0:
            cv2.ellipse(image, (centre, 2 * half, turn * 180), shade, -1)
        elif shape == 1:
            half = half[:: 1 if turn < 0.5 else -1]
            cv2.rectangle(image, (centre - half).astype(int), (centre + half).astype(int), shade, -1)
        else:
            cv2.fillPoly(image, [(centre + random.normal(0, radius, (4, 2))).astype(np.int32)], shade)
    return cv2.GaussianBlur(image, (3, 3), 0.6)


def strokes(random):
    """Grass, twigs, spokes, wires and tree trunks."""
    image, spread = clouds(random), random.choice([0.03, 0.15, 0.5, 3])
    length, width = log_uniform(random, 10, 400), log_uniform(random, 1, 6)
    shades = random.uniform(0, 255, random.choice([1, 2, 20]))
    hub = random.uniform(0, SIDE, 2) if random.random() < 0.12 else None
    for _ in range(int(log_uniform(random, 2000, 25000) / length / width**0.5) + 6):
        start, angle = random.uniform(0, SIDE, 2), random.normal(0, spread)
        step = length / 2 * np.array([np.sin(angle), np.cos(angle)])
        ends = np.array([start - step, start + step] if hub is None else [hub, start], int)
        cv2.line(image, *ends, random.choice(shades), 1 + int(random.exponential(width / 2)), cv2.LINE_AA)
    return image


def stripes(random):
    """Fences, blinds, radiators and cloth: bars that repeat, which a barcode's do not."""
    period = log_uniform(random, 4, 45)
    bend = smooth_noise(random, (4, 4)) * random.choice([0, 0, 2, 10])
    phase = (np.arange(SIDE, dtype=np.float32) + bend) / period % 1
    edges = np.sort(random.random(random.choice([1, 1, 1, 2, 3])) * 0.8 + 0.1)
    bars = random.permutation(np.linspace(0, 255, len(edges) + 1)).astype(np.uint8)[np.searchsorted(edges, phase)]
    if random.random() < 0.4:
        bars = np.where(bars > 127, random.choice([20, 240]), dead_leaves(random)).astype(np.uint8)
    for y in random.integers(SIDE, size=random.choice([0, 0, 2, 5])):
        bars[y : y + random.integers(2, 12)] = bars[0, 0]
    return cv2.GaussianBlur(bars, (0, 0), log_uniform(random, 0.4, max(0.5, period / 8)))


def shelves(random):
    """Books, planks and curtain folds: uneven bars in many shades."""
    image, row = clouds(random), int(log_uniform(random, 40, 600))
    width, ragged, gap = log_uniform(random, 5, 35), random.choice([0, 0.4]), random.integers(3)
    for top in range(0, SIDE, row):
        x = 0
        while x < SIDE:
            step, y = int(width * random.uniform(0.5, 1.6)), top + 4 + int(row * ragged * random.random())
            image[y : top + row, x : x + step] = random.integers(256)
            image[y : top + row, x : x + gap] = 20
            if ragged:
                y += int(random.uniform(0, row / 2))
                image[y : y + random.integers(row // 4), x + 2 : x + step - 1] = random.integers(256)
            x += step
    return cv2.GaussianBlur(image, (0, 0), log_uniform(random, 0.4, 3))


def grid(random):
    """Windows, bricks, keyboards, tiles, plaid and chessboards."""
    cell = (log_uniform(random, 8, 70) * random.uniform(0.7, 1.5, 2)).astype(int)
    y, x = np.ogrid[:SIDE, :SIDE]
    row = y // cell[0]
    x = x + row % 2 * random.choice([0, 0, cell[1] // 2])
    column, kind = x // cell[1], random.integers(5)
    if kind == 0:
        return ((row + column) % 2 * 255).astype(np.uint8)
    if kind == 1:
        thread = random.integers(0, 128, cell[0]).repeat(2)
        return stretched((thread[y % len(thread)] + thread[x % len(thread)]).astype(np.float32))
    shades = random.normal(random.uniform(0, 150), random.uniform(0, 70), (SIDE, SIDE)).clip(0, 255)[row, column]
    down, across, frame = y % cell[0] / cell[0], x % cell[1] / cell[1], random.uniform(0.08, 0.55)
    wall = np.hypot(down - 0.5, across - 0.5) > 0.55 - frame / 2 if kind == 2 else (down < frame) | (across < frame)
    if kind == 3 and cell.min() > 20:
        wall |= (abs(down - 0.5 - frame / 2) < 0.04) | (abs(across - 0.5 - frame / 2) < 0.04)
    return np.where(wall, random.uniform(150, 255), shades).astype(np.uint8)


def text(random):
    """Black print on white."""
    page = Image.new("L", (SIDE, SIDE), 255)
    draw, y, size = ImageDraw.Draw(page), 0, log_uniform(random, 11, 70)
    alphabet = random.choice([string.ascii_lowercase + "eeilt", string.ascii_uppercase, string.digits + ".-"])
    while y < SIDE:
        height = int(size * random.choice([1, 1, 1, 1.6]))
        line = characters(random, alphabet + " " * (len(alphabet) // 5), int(random.uniform(1, 2.2) * SIDE / height))
        draw.text((0, y), line, 0, font(random.choice(FONTS), height))
        y += int(height * random.uniform(1, 1.5))
        if random.random() < 0.1:
            draw.line((0, y, SIDE, y), 0, 2)
    return np.array(page)


KINDS = {clouds: 3, blotches: 2, dead_leaves: 7, strokes: 3, stripes: 3, shelves: 2, grid: 3, text: 2}


def make_textures(random, each):
    """A list of textures for each kind, in the proportions of KINDS."""
    return {kind: [kind(random) for _ in range(each * share)] for kind, share in KINDS.items()}
