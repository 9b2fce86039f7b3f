"""The classes of a classifier's images, which their paths give."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from darkparse.darknet.name_matching import LEFT_OUT, numbering
from darkparse.datasets.classes import NAMES_SHOWN, ClassList, renumber
from darkparse.datasets.faults import FaultError, FaultKind, Faults
from darkparse.datasets.images import Image
from darkparse.datasets.labels import Classified
from darkparse.messages import listed


def read_classes(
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
            named = f"several classes ({listed([tags[at] for at in found], NAMES_SHOWN)})" if found else "no class"
            remedy = "Put it in a folder named after its class."
            faults.add(FaultKind.UNKNOWN_CLASS, image.place, f"this image's path names {named}", remedy)
        numbers.append(found[0] if len(found) == 1 else LEFT_OUT)
    class_id, names = renumber(np.array(numbers, np.int64), own, wanted, lambda row: images[row].place, faults)
    kept = np.flatnonzero(class_id != LEFT_OUT)
    return Classified(tuple(images[row].path for row in kept.tolist()), names, class_id[kept])


def _named_in(path: Path, names: Sequence[str], number_of: Callable[[str], int]) -> list[int]:
    """Whole words go first. Darknet takes any part of the path, so that `cat` also claims `cattle`."""
    words = {*re.split(r"[\W_]+", path.stem), *re.findall(r"\d+|[^\W\d_]+", path.stem)}
    if found := sorted({number_of(word) for word in words} - {LEFT_OUT}):
        inside = [at for at, name in enumerate(names) if name in path.stem and names[found[0]] in name]
        return [max(inside, key=lambda at: len(names[at]))] if len(found) == 1 and inside else found
    parts = [at for at, name in enumerate(names) if name in path.stem and not name.isdecimal()]
    parts = [at for at in parts if not any(names[at] in names[other] for other in parts if other != at)]
    return parts or [number for part in path.parts[-2::-1] if (number := number_of(part)) != LEFT_OUT][:1]
