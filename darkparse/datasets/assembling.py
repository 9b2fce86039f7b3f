"""From what the files of any form say to checked `Labels`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from darkparse.darknet.cfg import shorten
from darkparse.darknet.name_matching import LEFT_OUT, numbering
from darkparse.datasets.classes import ClassList, renumber
from darkparse.datasets.faults import FaultError, FaultKind, Place
from darkparse.datasets.forms import darknet_text
from darkparse.datasets.forms.gathering import CROWD, DIFFICULT, PLAIN, Gathered
from darkparse.datasets.images import Image
from darkparse.datasets.labels import Doubles, Flags, Indices, Labels, from_corners

_SLACK = 0.01  # how far rounding may put a centre outside its image
_LARGEST = 1.5  # a box may stick out of its image, but beyond this it is in another unit
_SAME_SHAPE = 0.01


class Rows(NamedTuple):
    """Sound labels by image, in fractions of it. A class below 0 is a name, as in `Gathered.add_corners`."""

    image_id: Indices
    at: Indices
    class_id: Indices
    box: Doubles
    standing: Indices
    area: Doubles

    def take(self, chosen: Flags) -> "Rows":
        return self if chosen.all() else Rows._make(column[chosen] for column in self)


class Reading(NamedTuple):
    """`place` tells where a row of `labels` is written. `sizes` are the images' own, and 0 where unreadable."""

    labels: Labels
    place: Callable[[int], Place]
    sizes: Indices


def sound_rows(gathered: Gathered, images: Sequence[Image], sizes: Indices, *, boxless: bool = False) -> Rows:
    """Each fault is noted, and its row left out. With `boxless`, a row at 0, 0 names a class but no box."""
    text = _from_fractions(gathered)
    without_box = (text.box[:, :2] == 0).all(1) & boxless
    text.box[without_box], text.standing[without_box] = 0, DIFFICULT
    text = _usable(text, gathered, exempt=without_box)
    pixels = _usable(_from_pixels(gathered, _sizes_to_go_by(gathered, images, sizes)), gathered)
    if not len(pixels.box):
        return text
    order = np.argsort(np.append(text.image_id, pixels.image_id), kind="stable")
    return Rows._make(np.concatenate(columns)[order] for columns in zip(text, pixels, strict=True))


def assemble(
    gathered: Gathered,
    rows: Rows,
    images: Sequence[Image],
    sizes: Indices,
    own: ClassList | None,
    wanted: Sequence[str] | None,
) -> Reading:
    """Number the classes as in `wanted`, or else as in the dataset's `own` list."""
    class_id, place, faults = rows.class_id.copy(), _places(gathered, rows), gathered.faults
    if (named := class_id < 0).any():
        names = list(gathered.names)
        own = own or _implied_classes(sorted(names), place(int(named.argmax())), wanted, beside_numbers=not named.all())
        class_id[named] = np.array(list(map(numbering(own.names), names)))[-1 - class_id[named]]
        source = own.source

        def problem(row: int) -> str:
            return f"the class '{shorten(names[-1 - rows.class_id[row]])}' is not in {source}"

        faults.add_rows(FaultKind.UNKNOWN_CLASS, class_id == LEFT_OUT, place, problem, "Correct it or add it.")
    class_id, class_names = renumber(class_id, own, wanted, place, faults)
    rows = rows._replace(class_id=class_id).take(class_id != LEFT_OUT)
    paths, flags = tuple(image.path for image in images), (rows.standing != PLAIN, rows.standing == CROWD)
    labels = Labels(paths, class_names, rows.image_id, rows.class_id, rows.box, *flags, rows.area)
    return Reading(labels, _places(gathered, rows), sizes)


def _places(gathered: Gathered, rows: Rows) -> Callable[[int], Place]:
    locate, image_id, at = gathered.locate, rows.image_id, rows.at
    return lambda row: locate(int(image_id[row]), int(at[row]))


def _from_fractions(gathered: Gathered) -> Rows:
    table = np.frombuffer(gathered.in_fractions).reshape(-1, 5)
    image_id, lines = (np.frombuffer(ints, np.int64) for ints in (gathered.fraction_images, gathered.fraction_lines))
    darknet_text.check_outlines(gathered)
    sound = darknet_text.check_rows(table, lambda row: gathered.locate(image_id[row], int(lines[row])), gathered.faults)
    box, class_id = table[sound, 1:], table[sound, 0].astype(np.int64)
    return Rows(image_id[sound], lines[sound], class_id, box, np.full(len(box), PLAIN), box[:, 2] * box[:, 3])


def _from_pixels(gathered: Gathered, sizes: Doubles) -> Rows:
    table = np.frombuffer(gathered.in_pixels).reshape(-1, 9)
    image_id, at, class_id, standing = table[:, [0, 1, 2, 7]].astype(np.int64).T
    corners, size = table[:, 3:7], sizes[image_id]
    with np.errstate(all="ignore"):  # a number that is not finite is reported with the other faults of boxes
        box = from_corners(corners) / np.tile(size, 2)
        area = np.where(table[:, 8] > 0, table[:, 8] / size.prod(1), box[:, 2] * box[:, 3])
    rows = Rows(image_id, at, class_id, box, standing, area)
    fractions = (corners <= 1.01).all(1) & (corners != corners.round()).any(1)
    place, remedy = _places(gathered, rows), "Give it in pixels."
    gathered.faults.add_rows(FaultKind.WRONG_UNIT, fractions, place, "this box is in fractions", remedy)
    return rows.take(~fractions & (size > 0).all(1))


def _sizes_to_go_by(gathered: Gathered, images: Sequence[Image], actual: Indices) -> Doubles:
    """Boxes in pixels belong to the size that their file states, which must have the image's shape."""
    sizes = actual.astype(np.float64)
    for image, (width, height, line) in gathered.sizes.items():
        own_width, own_height = actual[image].tolist()
        sizes[image] = width, height
        if not own_width or (width, height) == (own_width, own_height):
            continue
        place = gathered.locate(image, line) if line else images[image].place
        problem = (
            f"this gives a size of {width:g}x{height:g}, but {images[image].path.name} is {own_width}x{own_height}"
        )
        if (width, height) == (own_height, own_width):
            remedy = "It was probably labelled without its EXIF rotation. Remove that tag, or label it again upright."
            gathered.faults.add(FaultKind.WRONG_SIZE, place, f"{problem} when upright", remedy)
        elif abs(width * own_height / (height * own_width) - 1) > _SAME_SHAPE:
            gathered.faults.add(FaultKind.WRONG_SIZE, place, problem, "Correct the size and the boxes, or the image.")
        else:
            gathered.faults.add(FaultKind.RESIZED_PICTURE, place, f"{problem}, so its boxes are scaled to fit")
    return sizes


def _usable(rows: Rows, gathered: Gathered, exempt: Flags | np.bool_ = np.False_) -> Rows:
    box, place = rows.box, _places(gathered, rows)
    centre, size = box[:, :2], box[:, 2:]
    outside = np.hstack([np.abs(centre - 0.5) > 0.5 + _SLACK, size > _LARGEST])
    checks = (
        (FaultKind.BAD_BOX, ~np.isfinite(box), "has a value that is no finite number", "Correct it."),
        (FaultKind.BAD_BOX, size < 0, "has a negative width or height", "Correct it."),
        (FaultKind.BAD_BOX, outside, "lies outside its image", "Check its unit and the image's size."),
        (FaultKind.NO_AREA, size == 0, "has no area, so it is left out", ""),
    )
    usable = np.ones(len(box), bool)
    for kind, test, problem, remedy in checks:
        wrong = test.any(1) & usable & ~exempt
        gathered.faults.add_rows(kind, wrong, place, f"this box {problem}", remedy)
        usable &= ~wrong
    return rows.take(usable)


def _implied_classes(used: list[str], place: Place, wanted: Sequence[str] | None, *, beside_numbers: bool) -> ClassList:
    if not beside_numbers:
        return ClassList(tuple(used), f"the labels, from {place} on,", ordered=False)
    if wanted is None:
        remedy = "Put a classes.names in the dataset's folder, with one name a line."
        raise FaultError(place, "some labels name their classes and others number them", remedy)
    return ClassList(tuple(wanted), "the model's names")
