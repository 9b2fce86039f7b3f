"""From a table of labels in any format to `Labels`. Each fault is noted, and its row is left out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from darkparse.darknet.cfg import shorten
from darkparse.darknet.names import LEFT_OUT, numbering
from darkparse.datasets.classes import ClassList, renumber
from darkparse.datasets.faults import FaultError, FaultKind, Faults, Place
from darkparse.datasets.formats.table import CROWD, DIFFICULT, IN_PIXELS, LIKE_KEYPOINTS, LabelTable
from darkparse.datasets.formats.text_files import DARKNET_REMEDY
from darkparse.datasets.images import Image
from darkparse.datasets.labels import Doubles, Flags, Indices, Labels, from_corners
from darkparse.detection.nms import corners

_SLACK = 0.01  # how far rounding may put a centre outside its image
_LARGEST = 1.5  # a box may stick out of its image, but beyond this it is in another unit
_SAME_SHAPE = 0.01
_EVIDENCE = 5  # rows, before a whole dataset is taken to be in another format
_PIXELS = 2  # converters round, and Darknet's voc_label.py shifts boxes by one
_BLOCK = 256


def validate(
    table: LabelTable,
    images: Sequence[Image],
    sizes: Indices | None,
    wanted: Sequence[str] | None,
    copies: Iterable[LabelTable] = (),
    *,
    boxless: bool = False,
) -> Labels:
    """The valid rows, with the classes numbered as in `wanted`, or else as in the dataset.

    `copies` label the same images a second time, and must agree. They and boxes in pixels need the images' `sizes`.
    With `boxless`, a row at 0, 0 has a class but no box.
    """
    labels = _valid_boxes(table, images, sizes, boxless)
    for copy in copies:
        _compare(labels, table, _valid_boxes(copy, images, sizes, False), copy)
    return _with_class_numbers(labels, table.classes, wanted, table.faults)


def _valid_boxes(table: LabelTable, images: Sequence[Image], sizes: Indices | None, boxless: bool) -> Labels:
    """The classes and their names are still those of the table."""
    values, image_id, flags = (
        np.asarray(table.values).reshape(-1, 5),
        np.asarray(table.image_id),
        np.asarray(table.flags),
    )
    number, given, in_pixels = values[:, 0], values[:, 1:], (flags & IN_PIXELS) > 0
    size = np.empty((0, 2)) if sizes is None else _sizes_to_go_by(table, images, sizes)[image_id[in_pixels]]
    box = given.copy()
    with np.errstate(all="ignore"):  # a number that is not finite is reported below
        box[in_pixels] = from_corners(given[in_pixels]) / np.tile(size, 2)
        area, class_id = box[:, 2] * box[:, 3], number.astype(np.int64)
        if table.area:
            area = np.where(np.asarray(table.area) > 0, np.asarray(table.area) / size.prod(1), area)
    without_box = (box[:, :2] == 0).all(1) & ~in_pixels & boxless
    ignored, crowd = ((flags & (DIFFICULT | CROWD)) > 0) | without_box, (flags & CROWD) > 0
    position = np.column_stack([table.line, table.entry or np.full(len(box), -1)]).astype(np.int64, copy=False)
    paths, names = tuple(image.path for image in images), tuple(table.names)
    labels = Labels(paths, names, image_id, class_id, box, ignored, crowd, area, sizes, table.files, position)
    valid = np.ones(len(box), bool)
    valid[in_pixels] = (size > 0).all(1)  # the image's own fault has been noted

    def reject(wrong: Flags | np.bool_, kind: FaultKind, problem: str | Callable[[int], str], remedy: str = "") -> None:
        table.faults.add_rows(kind, wrong & valid, labels.place, problem, remedy)
        valid[wrong] = False

    no_class = ((number < 0) | (number > 2**31) | (number != np.floor(number))) & ~in_pixels
    reject(no_class, FaultKind.BAD_ROW, lambda row: f"{number[row]:g} is no class number", DARKNET_REMEDY)
    remedy = "Give its centre and size as fractions of the image's width and height."
    reject((given >= 2).any(1) & ~in_pixels, FaultKind.WRONG_UNIT, "this box is in pixels or percent", remedy)
    fractions = (given <= 1.01).all(1) & (given != given.round()).any(1) & in_pixels
    reject(fractions, FaultKind.WRONG_UNIT, "this box is in fractions", "Give it in pixels.")
    _check_centres(labels, valid & ~in_pixels, table.faults)
    _check_polygons(labels, table)
    box[without_box] = 0
    outside = (np.abs(box[:, :2] - 0.5) > 0.5 + _SLACK).any(1) | (box[:, 2:] > _LARGEST).any(1)
    reject(~np.isfinite(box).all(1), FaultKind.BAD_BOX, "this box has a value that is no finite number", "Correct it.")
    reject((box[:, 2:] < 0).any(1), FaultKind.BAD_BOX, "this box has a negative width or height", "Correct it.")
    reject(outside, FaultKind.BAD_BOX, "this box lies outside its image", "Check its unit and the image's size.")
    reject((box[:, 2:] == 0).any(1) & ~without_box, FaultKind.NO_AREA, "this box has no area, so it is left out")
    if valid.all() and (np.diff(image_id) >= 0).all():
        return labels
    return labels.take(np.flatnonzero(valid)[np.argsort(image_id[valid], kind="stable")])


def _sizes_to_go_by(table: LabelTable, images: Sequence[Image], actual: Indices) -> Doubles:
    """Boxes in pixels belong to the size that their file states, which must have the image's shape."""
    sizes = actual.astype(np.float64)
    for image, (width, height, line) in table.sizes.items():
        own_width, own_height = actual[image].tolist()
        sizes[image] = width, height
        if not own_width or (width, height) == (own_width, own_height):
            continue
        place = Place(Path(table.files[image] or ""), line) if line else images[image].place
        problem = (
            f"this gives a size of {width:g}x{height:g}, but {images[image].path.name} is {own_width}x{own_height}"
        )
        if (width, height) == (own_height, own_width):
            remedy = "It was probably labelled without its EXIF rotation. Remove that tag, or label it again upright."
            table.faults.add(FaultKind.WRONG_SIZE, place, f"{problem} when upright", remedy)
        elif abs(width * own_height / (height * own_width) - 1) > _SAME_SHAPE:
            table.faults.add(FaultKind.WRONG_SIZE, place, problem, "Correct the size and the boxes, or the image.")
        else:
            table.faults.add(FaultKind.RESIZED_PICTURE, place, f"{problem}, so its boxes are scaled to fit")
    return sizes


def _check_centres(labels: Labels, rows: Flags, faults: Faults) -> None:
    """Corners that were written in place of a centre and a size make many boxes stick out of their images."""
    first, second = labels.box[:, :2], labels.box[:, 2:]
    with np.errstate(invalid="ignore"):
        sticks_out = (np.abs(first - 0.5) + second / 2 > 0.55).any(1) & rows
    if sticks_out.sum() < max(_EVIDENCE, rows.sum() / 10):
        return
    ascending = (second[rows] >= first[rows]).all()
    if ascending or (first[rows] + second[rows] <= 1.001).all():
        problem = (
            f"this box and {sticks_out.sum() - 1:,} others stick out of their images, "
            f"and all would fit as {'x1 y1 x2 y2' if ascending else 'left, top, width, height'}"
        )
        faults.add(FaultKind.WRONG_UNIT, labels.place(int(sticks_out.argmax())), problem, DARKNET_REMEDY)


def _check_polygons(labels: Labels, table: LabelTable) -> None:
    """A box followed by keypoints can have as many numbers as a polygon. Many such lines give it away."""
    rows, lengths = np.flatnonzero(np.asarray(table.flags) & LIKE_KEYPOINTS), table.polygon_lengths
    if len(set(lengths)) == 1 and len(rows) >= max(_EVIDENCE, 0.8 * len(lengths)):
        problem = f"this line and {len(rows) - 1:,} others look like a box with keypoints, not a polygon"
        table.faults.add(FaultKind.WRONG_UNIT, labels.place(int(rows[0])), problem, DARKNET_REMEDY)


def _with_class_numbers(labels: Labels, own: ClassList | None, wanted: Sequence[str] | None, faults: Faults) -> Labels:
    class_id, names = labels.class_id.copy(), labels.names
    if (named := class_id < 0).any():
        first = labels.place(int(named.argmax()))
        own = own or _implied_classes(sorted(names), first, wanted, beside_numbers=not named.all())
        class_id[named] = np.array(list(map(numbering(own.names), names)))[-1 - class_id[named]]
        source = own.source

        def problem(row: int) -> str:
            return f"the class '{shorten(names[-1 - labels.class_id[row]])}' is not in {source}"

        faults.add_rows(FaultKind.UNKNOWN_CLASS, class_id == LEFT_OUT, labels.place, problem, "Correct it or add it.")
    class_id, class_names = renumber(class_id, own, wanted, labels.place, faults)
    numbered = replace(labels, class_id=class_id, names=class_names)
    return numbered.take(class_id != LEFT_OUT) if (class_id == LEFT_OUT).any() else numbered


def _implied_classes(used: list[str], place: Place, wanted: Sequence[str] | None, *, beside_numbers: bool) -> ClassList:
    if not beside_numbers:
        return ClassList(tuple(used), f"the labels, from {place} on,", ordered=False)
    if wanted is None:
        remedy = "Put a classes.names in the dataset's folder, with one name a line."
        raise FaultError(place, "some labels name their classes and others number them", remedy)
    return ClassList(tuple(wanted), "the model's names")


def _compare(first: Labels, table: LabelTable, second: Labels, copy: LabelTable) -> None:
    """Notes each image where a box lacks its twin. A conversion may omit difficult boxes and unlisted classes."""
    faults, sizes = table.faults, first.sizes
    assert sizes is not None
    faults.adopt_stopping(copy.faults)  # its other faults are about labels that are not used
    # A file with a fault of its own differs for that reason.
    faulty = {str(one.place.file) for one in faults if one.kind.stops and one.kind != FaultKind.TWO_LABEL_FILES}
    lists = [one.classes.names if one.classes else None for one in (table, copy)]
    known = lists[0] or lists[1] or (sorted({*first.names, *second.names}) if first.names and second.names else None)
    sides = []
    for labels, listed in zip((first, second), lists, strict=True):
        # Without a list, nothing says which name a number stands for.
        class_id = _numbers_in(known, labels, listed) if known else labels.class_id * (not first.names + second.names)
        rows = np.empty((len(class_id), 5), np.float32)
        rows[:, :4], rows[:, 4] = corners(labels.box.astype(np.float32)).clip(0, 1), class_id * 2 * _PIXELS
        rows[:, :4] *= np.tile(sizes.astype(np.float32), 2)[labels.image_id]
        edges = np.searchsorted(labels.image_id, np.arange(len(labels) + 1)).tolist()
        sides.append((rows, ~labels.ignored & (class_id != LEFT_OUT), edges))
    for image, (file, other) in enumerate(zip(table.files, copy.files, strict=True)):
        if not other or faulty & {file, other} or not sizes[image].all():
            continue
        (a, a_needed), (b, b_needed) = (
            (rows[edges[image] : edges[image + 1]], needed[edges[image] : edges[image + 1]])
            for rows, needed, edges in sides
        )
        if not (_all_have_twins(a, a_needed, b) and _all_have_twins(b, b_needed, a)):
            problem = f"this and {file} both label {first.images[image].name}, and differ"
            remedy = "Keep one kind of label file, and move the other away."
            faults.add(FaultKind.TWO_LABEL_FILES, Place(Path(other), 1), problem, remedy)


def _numbers_in(known: Sequence[str], labels: Labels, listed: Sequence[str] | None) -> Indices:
    """`listed` are the classes that these labels number."""
    class_id, number_of, named = labels.class_id.copy(), numbering(known), labels.class_id < 0
    if listed and listed != known:
        in_list = ~named & (class_id < len(listed))
        class_id[in_list] = np.array(list(map(number_of, listed)))[class_id[in_list]]
    class_id[named] = np.array(list(map(number_of, labels.names)), np.int64)[-1 - class_id[named]]
    return class_id


def _all_have_twins(rows: np.ndarray, needed: Flags, others: np.ndarray) -> bool:
    if rows.shape == others.shape and (np.abs(rows - others) <= _PIXELS).all():
        return True
    rows = rows[needed]
    blocks = (rows[start : start + _BLOCK, None] for start in range(0, len(rows), _BLOCK))
    return all((np.abs(block - others) <= _PIXELS).all(2).any(1).all() for block in blocks)
