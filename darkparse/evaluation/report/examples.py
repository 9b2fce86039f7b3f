"""What the page's script shows behind each number: the names of all its files, and crops of some of its objects."""

import base64
import os
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.datasets.labels import Doubles, Flags, Indices
from darkparse.datasets.matching import rank_within
from darkparse.evaluation.review import Outcome, Review
from darkparse.runtime.devices import available_threads
from darkparse.sources.opencv import cv2

Pixels = NDArray[np.uint8]
Read = Callable[[Path], Pixels]

USUAL_CROPS = 500  # there are more only where the matrix has more numbers
MAX_UNLABELLED = 48
MAX_WHOLE_IMAGES = 24
MAX_BOXES = 150  # on a whole image, mistakes first
CROP_BYTES = 4_800_000  # of all crops together, before base64

_CROPS_OF_A_WHOLE_IMAGE = 4
_CROP_SIDE, _WHOLE_SIDE, _LEAST_SIDE = 320, 720, 32
_MAX_JPEG_BYTES = 48_000
_HIT_WEIGHT = 1 / 64  # of a true positive against a mistake, when the crops are shared out


def file_names(review: Review) -> list[str]:
    """Each image's path from the folder that holds them all, so that a page can be sent without the rest of it."""
    paths = [os.path.abspath(path) for path in review.images]  # noqa: PTH100  (links stay as the user knows them)
    home = os.path.commonprefix(paths).rpartition(os.sep)[0]  # noqa: RUF071  (commonpath fails across drives)
    return [path.removeprefix(home + os.sep) for path in paths]


def examples_of(review: Review, needed: Flags, read: Read) -> dict[str, Any]:
    """`groups` count the rows of each label, prediction and outcome by image. Each with a `needed` row has a crop."""
    keys = np.column_stack([review.label_class, review.found_class, review.outcome])
    kinds, group = np.unique(keys, axis=0, return_inverse=True)
    group = group.ravel()
    groups = [{"label": label, "found": found, "kind": kind, "files": []} for label, found, kind in kinds.tolist()]
    pairs, counts = np.unique(group * len(review.images) + review.image_id, return_counts=True)
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        number, image = divmod(pair, len(review.images))
        groups[number]["files"].append((image, count))
    worst = _worst_images(review)
    rows = _rows_to_crop(review, group, needed, worst)
    crops, whole = _render(review, rows, worst, read)
    return {
        "groups": groups,
        "crops": [crops[row] | {"group": int(group[row])} for row in rows],
        "worst": [whole[image] for image in worst],
    }


def _worst_images(review: Review) -> list[int]:
    """An image is the worse for more mistakes, and then for more confident ones. A classifier's have one each."""
    if review.boxes is None:
        return []
    wrong = review.outcome != Outcome.HIT
    badness = np.bincount(review.image_id[wrong], 1 + review.confidence[wrong] / 100)
    return [image for image in np.argsort(-badness, kind="stable")[:MAX_WHOLE_IMAGES].tolist() if badness[image]]


def _rows_to_crop(review: Review, group: Indices, needed: Flags, worst: list[int]) -> list[int]:
    """A group's share grows with the root of its count. Its most confident come first, or else its largest."""
    size = np.zeros(len(group)) if review.boxes is None else np.nan_to_num(_sizes(review.boxes[:, 0]).prod(1))
    order = np.lexsort((-size, -review.confidence))
    # Every image of a group has its turn before any has a second.
    order = order[np.argsort(rank_within((group * len(review.images) + review.image_id)[order]), kind="stable")]
    rank, outcome, image_id = rank_within(group[order]), review.outcome[order], review.image_id[order]
    weight = np.bincount(group)[group[order]] * np.where(outcome == Outcome.HIT, _HIT_WEIGHT, 1)
    chosen = (rank == 0) & needed[order]
    unlabelled = np.flatnonzero(outcome == Outcome.UNLABELLED)
    chosen[unlabelled[np.argsort(-review.confidence[order[unlabelled]], kind="stable")[:MAX_UNLABELLED]]] = True
    for image in worst:
        chosen[np.flatnonzero((image_id == image) & (outcome != Outcome.HIT))[:_CROPS_OF_A_WHOLE_IMAGE]] = True
    turns = np.argsort((rank + 1) / np.sqrt(weight), kind="stable")
    chosen[turns[~chosen[turns]][: max(0, USUAL_CROPS - chosen.sum())]] = True
    return list(order[turns[chosen[turns]]].tolist())


def _render(review: Review, rows: list[int], worst: list[int], read: Read) -> tuple[dict[int, Any], dict[int, Any]]:
    """The crop of each row, and each of the worst images whole. An image is decoded once for all that it shows."""
    crops: dict[int, Any] = {}
    whole: dict[int, Any] = {}
    rows_of = defaultdict(list)
    for row in rows:
        rows_of[int(review.image_id[row])].append(row)
    most = min(CROP_BYTES // max(len(rows), 1), _MAX_JPEG_BYTES)

    def render(image: int) -> None:
        pixels = read(review.images[image])
        size = np.array(pixels.shape[1::-1])
        for row in rows_of[image]:
            window = np.array([0, 0, *size]) if review.boxes is None else _around(review.boxes[row], size)
            crops[row] = _photo(review, pixels, window, [row], _CROP_SIDE, most)
        if image in worst:
            own = np.flatnonzero(review.image_id == image)
            own = own[np.lexsort((-review.confidence[own], review.outcome[own] == Outcome.HIT))][:MAX_BOXES]
            whole[image] = _photo(review, pixels, np.array([0, 0, *size]), own.tolist(), _WHOLE_SIDE, _MAX_JPEG_BYTES)

    with ThreadPoolExecutor(available_threads()) as pool:
        list(pool.map(render, list(rows_of)))
    return crops, whole


def _around(boxes: Doubles, size: Indices) -> Indices:
    """The corners of a square with these boxes and some of their surroundings, as far as the image has it."""
    points = boxes.reshape(-1, 2).clip(0, size)
    low, high = np.nanmin(points, 0), np.nanmax(points, 0)
    sides = np.minimum(round(1.4 * (high - low).max()) + 16, size)
    start = ((low + high - sides) / 2).round().clip(0, size - sides).astype(np.int64)
    return np.append(start, start + sides)


def _photo(review: Review, pixels: Pixels, window: Indices, rows: list[int], side: int, most: int) -> dict[str, Any]:
    """A part of an image, with each row's ground truth and prediction as corners in percent of that part."""
    x1, y1, x2, y2 = window.tolist()
    marks = []
    for row in rows:
        mark = {
            "label": int(review.label_class[row]),
            "found": int(review.found_class[row]),
            "kind": int(review.outcome[row]),
            "confidence": round(float(review.confidence[row]), 3),
        }
        for name, box in zip(("truth", "box"), () if review.boxes is None else review.boxes[row], strict=False):
            if not np.isnan(box).any():
                share = ((box.reshape(2, 2) - (x1, y1)) / (x2 - x1, y2 - y1)).clip(0, 1)
                mark[name] = (100 * share).round(1).ravel().tolist()
        marks.append(mark)
    url = _data_url(pixels[y1:y2, x1:x2], side, most)
    return {"image": int(review.image_id[rows[0]]), "url": url, "size": (x2 - x1, y2 - y1), "marks": marks}


def _sizes(corners: Doubles) -> Doubles:
    return corners[:, 2:] - corners[:, :2]


def _data_url(pixels: Pixels, side: float, most: int) -> str:
    """A JPEG of at most `side` pixels and `most` bytes. A grainy image gets fewer pixels."""
    side, options = min(side, max(pixels.shape[:2])), [cv2.IMWRITE_JPEG_QUALITY, 70, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    while True:
        size = [max(1, round(length * side / max(pixels.shape[:2]))) for length in pixels.shape[1::-1]]
        jpeg = cv2.imencode(".jpg", cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), options)[1]
        if len(jpeg) <= most or side <= _LEAST_SIDE:
            return "data:image/jpeg;base64," + base64.b64encode(jpeg.data).decode()
        side = max(_LEAST_SIDE, side * min(0.9, (most / len(jpeg)) ** 0.5))
