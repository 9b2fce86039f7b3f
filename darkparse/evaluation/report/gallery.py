"""The report's images: the worst ones with their boxes, and confident detections that have no label."""

import base64
import os
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darkparse.datasets.labels import Doubles, Indices
from darkparse.evaluation.report.markup import Section, tag, text
from darkparse.evaluation.review import NONE, Outcome, Review
from darkparse.runtime.devices import available_threads
from darkparse.sources.opencv import cv2

Read = Callable[[Path], NDArray[np.uint8]]

MAX_IMAGES = 150
MAX_UNLABELLED = 48
MAX_BOXES = 150  # on one image, mistakes first

_WORST = 60  # the other places go to each class and kind of mistake in turn, so that a filter finds some
_SIDE, _CROP_SIDE = 512, 256
_MAX_JPEG_BYTES = 40_000
_NAME_LENGTH, _FONT = 24, 20  # on an image
_KINDS = {
    Outcome.HIT: "hit",
    Outcome.MISSED: "missed",
    Outcome.WRONG_CLASS: "wrong class",
    Outcome.REPEATED: "found twice",
    Outcome.MISPLACED: "poorly placed",
    Outcome.UNLABELLED: "no label",
}


def galleries(review: Review, classes: Indices, read: Read) -> list[Section]:
    worst = _worst_images(review)
    rows = np.flatnonzero(review.outcome == Outcome.UNLABELLED)
    surest = rows[np.argsort(-review.confidence[rows], kind="stable")[:MAX_UNLABELLED]].tolist()
    cards = _Cards(review, read, [*worst, *review.image_id[surest].tolist()])
    with ThreadPoolExecutor(available_threads()) as pool:
        images, crops = list(pool.map(cards.image, worst)), list(pool.map(cards.crop, surest))
    faulty = len(np.unique(review.image_id[review.outcome != Outcome.HIT]))
    note = f"{faulty:,} of {len(review.images):,} images have a mistake."
    if faulty > len(worst):
        note += f" The {len(worst):,} here are the worst, overall and for each class and kind of mistake."
    body = tag("p", note, " Choose an image to enlarge it." * bool(worst)) + _filters(review, classes) + _grid(images)
    sections = [Section("mistakes", "Mistakes", "The worst images", body)]
    if review.xyxy is not None:
        note = (
            f"The model found {len(rows):,} objects that have no label. The surest come first. "
            "Where the model is right, the label is missing: add it."
        )
        sections.append(
            Section(
                "unlabelled",
                "No label",
                "Detections without a label",
                tag("p", note) + tag("output", id="only") + _grid(crops),
            )
        )
    return sections


def _worst_images(review: Review) -> list[int]:
    """An image is the worse for more mistakes, and then for surer ones."""
    wrong = np.flatnonzero(review.outcome != Outcome.HIT)
    badness = np.bincount(review.image_id[wrong], 1 + review.confidence[wrong] / 100)
    wrong = wrong[np.argsort(-badness[review.image_id[wrong]], kind="stable")]
    about = np.where(review.label_class == NONE, review.found_class, review.label_class)
    by_kind: dict[tuple[int, int], dict[int, None]] = defaultdict(dict)
    for number, outcome, image in zip(
        *(one[wrong].tolist() for one in (about, review.outcome, review.image_id)), strict=True
    ):
        if len(by_kind[number, outcome]) < MAX_IMAGES:
            by_kind[number, outcome][image] = None
    overall = islice(dict.fromkeys(review.image_id[wrong].tolist()), _WORST)
    in_turn = (image for turn in zip_longest(*by_kind.values()) for image in turn if image is not None)
    return sorted(islice(dict.fromkeys(chain(overall, in_turn)), MAX_IMAGES), key=lambda image: -badness[image])


def _filters(review: Review, classes: Indices) -> str:
    names = (tag("option", text(review.names[number]), value=number) for number in classes.tolist())
    fields = [tag("label", "Class", tag("select", tag("option", "all", value=""), *names, id="class"))]
    legend = ""
    if review.xyxy is not None:
        alarms = [kind for kind in Outcome if kind >= Outcome.REPEATED]
        choices = {"all": "", **{_KINDS[kind]: f"{kind:d}" for kind in (Outcome.MISSED, Outcome.WRONG_CLASS)}}
        choices["false alarm"] = "".join(f"{kind:d}" for kind in alarms)
        choices |= {f"\N{EM SPACE}{_KINDS[kind]}": f"{kind:d}" for kind in alarms}
        options = (tag("option", name, value=value) for name, value in choices.items())
        fields.append(tag("label", "Mistake", tag("select", *options, id="kind")))
        keys = ("hit", "missed", "wrong class", "false alarm")
        legend = tag("p", *(tag("span", key, data_kind=at) for at, key in enumerate(keys)), class_="legend")
    return tag("div", *fields, tag("output", id="count"), class_="filters") + legend


def _grid(cards: list[str]) -> str:
    return tag("div", *cards, class_="cards") + tag("p", "None to show.", class_="empty", hidden="" if cards else None)


class _Cards:
    def __init__(self, review: Review, read: Read, images: list[int]) -> None:
        self._review, self._read = review, read
        folders = [review.images[number].absolute().parent for number in images]
        is_one_drive = len({folder.anchor for folder in folders}) == 1
        self._home = Path(os.path.commonpath(folders)) if is_one_drive else None

    def image(self, number: int) -> str:
        review = self._review
        rows = np.flatnonzero(review.image_id == number)
        counts = np.bincount(review.outcome[rows], minlength=len(Outcome)).tolist()
        summary = ", ".join(f"{count:,} {_KINDS[kind]}" for kind, count in zip(Outcome, counts, strict=True) if count)
        if review.xyxy is None:
            summary = self._described(int(rows[0]))
        rows = rows[np.lexsort((-review.confidence[rows], review.outcome[rows] == Outcome.HIT))][:MAX_BOXES]
        return self._card(number, self._read(review.images[number]), np.zeros(2), _SIDE, rows.tolist(), summary)

    def crop(self, row: int) -> str:
        """The detection with some of its surroundings."""
        review = self._review
        assert review.xyxy is not None
        number, box = int(review.image_id[row]), review.xyxy[row].reshape(2, 2)
        image = self._read(review.images[number])
        size, reach = np.array(image.shape[1::-1]), max(0.7 * np.ptp(box, axis=0).max(), 48)
        start = (box.mean(0) - reach).clip(0, size - 1).astype(int)
        end = (box.mean(0) + reach).clip(start + 1, size).astype(int)
        part = image[start[1] : end[1], start[0] : end[0]]
        return self._card(number, part, start.astype(float), _CROP_SIDE, [row], self._described(row))

    def _card(
        self, number: int, image: NDArray[np.uint8], origin: Doubles, side: int, rows: list[int], summary: str
    ) -> str:
        scale = side / max(image.shape[:2])
        width, height = (max(1, round(length * scale)) for length in image.shape[1::-1])
        small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA) if scale < 1 else image
        photo = tag("image", href=_data_address(small), width=width, height=height, preserveAspectRatio="none")
        names = _NamePlacer((width, height))
        marks = [self._mark(row, origin, scale, names) for row in rows][::-1]
        drawing = tag("svg", photo, *marks, viewBox=f"0 0 {width} {height}", font_size=_FONT)
        path = self._review.images[number].absolute()
        caption = tag("figcaption", tag("b", text(path.relative_to(self._home) if self._home else path)), text(summary))
        return tag("figure", tag("button", drawing, aria_label="Enlarge"), caption)

    def _mark(self, row: int, origin: Doubles, scale: float, names: "_NamePlacer") -> str:
        review, parts = self._review, []
        if review.xyxy is not None:
            corners = ((review.xyxy[row].reshape(2, 2) - origin) * scale).clip(1, np.subtract(names.size, 1))
            (x1, y1), (x2, y2) = corners.round().astype(int).tolist()
            name = self._described(row, _NAME_LENGTH)
            box = {"x": x1, "y": y1, "width": max(x2 - x1, 1), "height": max(y2 - y1, 1)}
            parts += [tag("title", _KINDS[review.outcome[row]], ": ", text(name)), tag("rect", **box)]
            if place := names.place(len(name), x1, y1, y2):
                parts.append(tag("text", text(name), x=place[0], y=place[1]))
        label, found = review.label_class[row], review.found_class[row]
        return tag("g", *parts, data_kind=review.outcome[row], data_label=label, data_found=found)

    def _described(self, row: int, length: int | None = None) -> str:
        review = self._review
        label, found = (review.names[int(one[row])][:length] for one in (review.label_class, review.found_class))
        if review.outcome[row] == Outcome.MISSED:
            return label
        if review.outcome[row] == Outcome.WRONG_CLASS:
            return f"{label} taken for {found} ({review.confidence[row]:.2f})"
        return f"{found} {review.confidence[row]:.2f}"


class _NamePlacer:
    """Finds room for each box's name on one image. A box for which there is none shows its name on hovering."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self._taken: list[tuple[int, int, int]] = []

    def place(self, letters: int, left: int, top: int, bottom: int) -> tuple[int, int] | None:
        """Where the text starts, on its baseline."""
        length = round(0.65 * _FONT * letters)
        x = max(min(left, self.size[0] - length), 2)
        for y in (top - 5, top + _FONT, bottom - 5, bottom + _FONT):
            is_free = not any(
                x < end and start < x + length and abs(y - line) < _FONT for start, end, line in self._taken
            )
            if is_free and 0.8 * _FONT <= y <= self.size[1] - 4:
                self._taken.append((x, x + length, y))
                return x, y
        return None


def _data_address(image: NDArray[np.uint8] | cv2.typing.MatLike) -> str:
    """A JPEG of bounded size. A grainy image gets fewer pixels."""
    while len(jpeg := cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 65])[1]) > _MAX_JPEG_BYTES:
        image = cv2.resize(image, None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.data).decode()
