"""A dataset's classes: their list, their numbers in a model, and the class in the path of a classifier's image."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darkparse.darknet.cfg import shorten
from darkparse.darknet.names import CLASS_LIST_FILES, LEFT_OUT, are_numbered, numbered, numbering, read_names
from darkparse.datasets.faults import FaultError, FaultKind, Faults, Place
from darkparse.datasets.images import Image
from darkparse.datasets.labels import Classified, Indices
from darkparse.errors import DatasetError, logger, warn
from darkparse.messages import listed

MAX_CLASSES = 100_000
_NAMES_SHOWN = 8


class ClassList(NamedTuple):
    """A dataset's class names. `ordered` is false where they were only gathered from its labels.

    `tags` stand for the classes in a classifier's paths, where a .data file has both labels= and names=.
    """

    names: tuple[str, ...]
    source: str
    ordered: bool = True
    tags: tuple[str, ...] | None = None


def find_class_list(folders: Iterable[Path]) -> ClassList | None:
    """The names in the first of these folders to hold a class list that is evidently the one."""
    for folder in folders:
        usual = [folder / name for name in CLASS_LIST_FILES if (folder / name).is_file()]
        if len(found := usual[:1] or list(folder.glob("[!.]*.names"))) == 1:
            logger.info("The dataset's classes are from %s.", found[0])
            return ClassList(tuple(read_names(found[0], error=DatasetError)), str(found[0]))
    return None


def renumber(
    class_id: Indices,
    own: ClassList | None,
    wanted: Sequence[str] | None,
    place: Callable[[int], Place],
    faults: Faults,
) -> tuple[Indices, tuple[str, ...]]:
    """Class numbers and names for a model whose names are `wanted`. A class that it lacks is LEFT_OUT."""
    count = len(own.names) if own else MAX_CLASSES if wanted is None else len(wanted)
    whose = f"{own.source} has" if own else "the limit is" if wanted is None else "the model has"
    given, class_id = class_id, np.where(class_id < count, class_id, LEFT_OUT)
    faults.add_rows(
        FaultKind.UNKNOWN_CLASS,
        given >= count,
        place,
        lambda row: f"class {given[row]} is out of range: {whose} {count:,} classes, numbered from 0",
        "Correct the label, or check that the classes belong to this dataset.",
    )
    if wanted is None:
        return class_id, own.names if own else tuple(numbered(int(class_id.max(initial=0)) + 1))
    if own is None or own.names == tuple(wanted):
        return class_id, tuple(wanted)
    if are_numbered(wanted) and not all(name.isdecimal() for name in own.names):
        _require_same_order(own, len(wanted))
        return class_id, own.names
    if are_numbered(own.names) and not all(name.isdecimal() for name in wanted):
        return renumber(class_id, None, wanted, place, faults)
    table = np.array(list(map(numbering(wanted), own.names)), np.int64)
    renumbered = np.append(table, LEFT_OUT)[class_id]
    lacking = (renumbered == LEFT_OUT) & (class_id != LEFT_OUT)
    numbers, firsts = np.unique(class_id[lacking], return_index=True)
    is_mistake = False
    for number, row in zip(numbers[:100].tolist(), np.flatnonzero(lacking)[firsts].tolist(), strict=False):
        if remedy := _likely_mistake(number, own, wanted, table):
            problem, is_mistake = f"the model has no class '{shorten(own.names[number])}'", True
            faults.add(FaultKind.UNKNOWN_CLASS, place(row), problem, remedy)
    if lacking.any() and not is_mistake:
        names = listed([own.names[number] for number in numbers], _NAMES_SHOWN)
        warn(f"{int(lacking.sum()):,} labels are left out, because the model lacks their classes: {names}.")
    return renumbered, tuple(wanted)


def _require_same_order(own: ClassList, count: int) -> None:
    if len(own.names) != count or not (own.ordered or count == 1):
        raise DatasetError(
            f"{own.source} names {len(own.names):,} classes ({listed(own.names, _NAMES_SHOWN)}), "
            f"but the model's {count:,} are only numbered, so they cannot be paired. Give its names with --names."
        )


def _likely_mistake(number: int, own: ClassList, wanted: Sequence[str], table: Indices) -> str | None:
    """Advice, if an unknown class looks like one of the model's under another name and not like a further one."""
    if (table == LEFT_OUT).all():
        names = listed(wanted, _NAMES_SHOWN)
        return f"Its classes are {names}. Check the model and the dataset, or rename them with --names."
    claimed = set(table.tolist()) if own.ordered else set()
    free = [name for at, name in enumerate(wanted) if at not in claimed]
    close = difflib.get_close_matches(own.names[number][:100], free, 1, 0.8)
    if not close and own.ordered and len(own.names) == len(wanted) and number not in claimed:
        close = [wanted[number]]
    return f"If that is its '{close[0]}', spell the two alike, in the dataset or with --names." if close else None


def classes_from_paths(
    images: Sequence[Image], own: ClassList | None, wanted: Sequence[str] | None, faults: Faults
) -> Classified:
    """An image's class is its folder's name, or else the one class name in its file name."""
    folders = [image.path.absolute().parent.name for image in images]
    if own is None and (wanted is None or len(set(folders)) > 1):
        if len(set(folders)) == 1:
            raise FaultError(images[0].place, "all images are in one folder", "Give each class its own.")
        own = ClassList(tuple(sorted(set(folders))), str(images[0].path.absolute().parent.parent), ordered=False)
    if own and own.tags and own.tags == tuple(wanted or ()):
        own = own._replace(names=own.tags)
    tags = (own.tags or own.names) if own else tuple(wanted or ())
    number_of = cache(numbering(tags))
    numbers = []
    for image, folder in zip(images, folders, strict=True):
        found = [number_of(folder)] if number_of(folder) != LEFT_OUT else _named_in(image.path, tags, number_of)
        if len(found) != 1 and image.exists:
            named = f"several classes ({listed([tags[at] for at in found], _NAMES_SHOWN)})" if found else "no class"
            remedy = "Put it in a folder named after its class."
            faults.add(FaultKind.UNKNOWN_CLASS, image.place, f"this image's path names {named}", remedy)
        numbers.append(found[0] if len(found) == 1 else LEFT_OUT)
    class_id, names = renumber(np.array(numbers, np.int64), own, wanted, lambda row: images[row].place, faults)
    kept = np.flatnonzero(class_id != LEFT_OUT)
    return Classified(tuple(images[row].path for row in kept.tolist()), names, class_id[kept])


def _named_in(path: Path, names: Sequence[str], number_of: Callable[[str], int]) -> list[int]:
    """Whole words go first. Darknet takes any part of the path, so that `cat` also claims `cattle`."""
    stem = unicodedata.normalize("NFC", path.stem)  # macOS splits accents off, and a word would end at each
    words = {*re.split(r"[\W_]+", stem), *re.findall(r"\d+|[^\W\d_]+", stem)}
    if found := sorted({number_of(word) for word in words} - {LEFT_OUT}):
        inside = [at for at, name in enumerate(names) if name in stem and names[found[0]] in name]
        return [max(inside, key=lambda at: len(names[at]))] if len(found) == 1 and inside else found
    parts = [at for at, name in enumerate(names) if name in stem and not name.isdecimal()]
    parts = [at for at in parts if not any(names[at] in names[other] for other in parts if other != at)]
    return parts or [number for part in path.parts[-2::-1] if (number := number_of(part)) != LEFT_OUT][:1]
