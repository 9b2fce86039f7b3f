"""The labels of pictures that have a label file each, in Darknet's text or VOC's XML."""

from array import array
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from darkparse.darknet.cfg import shorten
from darkparse.datasets import darknet_text, voc
from darkparse.datasets.classes import LEFT_OUT, ClassList, find_class_list, numbering, renumber
from darkparse.datasets.labels import Labels, others, usable_boxes
from darkparse.datasets.pictures import IMAGE_FOLDERS, Listings, Picture, above
from darkparse.errors import DatasetError, warn

_LABEL_FOLDERS = ("labels", "annotations")


def read_label_files(pictures: Sequence[Picture], own: ClassList | None, wanted: Sequence[str] | None) -> Labels:
    files = find_label_files(pictures)
    _check_missing(pictures, files)
    # labelImg leaves its class list among the label files.
    own = own or find_class_list([next(path for path in files if path).parent])
    values, counts = array("d"), []
    named: dict[int, voc.VocObject] = {}
    for picture, path in zip(pictures, files, strict=True):
        before = len(values) // 5
        if path and _is_xml(path):
            for row, found in enumerate(voc.read_objects(path, picture.path), before):
                named[row] = found
                values.extend((0, *found.box))
        elif path:
            values.extend(darknet_text.read_rows(path))
        counts.append(len(values) // 5 - before)
    rows, image_id = np.array(values).reshape(-1, 5), np.repeat(np.arange(len(pictures)), counts)

    def place(row: int) -> str:
        path = files[image_id[row]] or Path()
        line_of = voc.line_of if _is_xml(path) else darknet_text.line_of
        return f"{path}:{line_of(path, row - int(np.searchsorted(image_id, image_id[row])))}"

    from_text = np.delete(np.arange(len(rows)), list(named))
    darknet_text.check_rows(rows[from_text], lambda row: place(int(from_text[row])))
    box, class_id, difficult = rows[:, 1:], rows[:, 0].astype(np.int64), np.zeros(len(rows), bool)
    if named:
        used = sorted({found.name for found in named.values()})
        own = own or _implied_classes(used, place(next(iter(named))), wanted, beside_text=len(from_text) > 0)
        number_of = cache(numbering(own.names))
        for row, found in named.items():
            class_id[row], difficult[row] = number_of(found.name), found.difficult
            if class_id[row] == LEFT_OUT:
                raise DatasetError(
                    f"{place(row)}: the class '{shorten(found.name)}' is not in {own.source}. Correct it or add it."
                )
    usable = usable_boxes(box, place)
    class_id, names = renumber(class_id, own, wanted, place)
    columns = image_id, class_id, box, difficult, np.zeros(len(rows), bool), box[:, 2] * box[:, 3]
    kept = usable & (class_id != LEFT_OUT)
    return Labels(tuple(picture.path for picture in pictures), names, *(column[kept] for column in columns))


def _implied_classes(used: list[str], place: str, wanted: Sequence[str] | None, *, beside_text: bool) -> ClassList:
    if not beside_text:
        return ClassList(tuple(used), f"the XML, from {place} on,", ordered=False)
    if wanted is None:
        raise DatasetError(
            f"{place}: some labels name their classes and others number them. "
            "Put a classes.names in the dataset's folder, with one name a line."
        )
    return ClassList(tuple(wanted), "the model's names")


def find_label_files(pictures: Sequence[Picture]) -> list[Path | None]:
    """Each picture's label file. Text wins over XML."""
    listings = Listings()
    folders_for = cache(lambda folder: _label_folders(folder, listings))
    files: list[Path | None] = []
    for picture in pictures:
        stem, folders = picture.path.stem, folders_for(picture.path.parent)
        for suffix in (".txt", ".xml"):
            found = [path for folder in folders if (path := listings.find(folder, stem + suffix))]
            if found:
                break
        if len(found) > 1 and suffix == ".txt":
            _require_agreement(found, picture)
        files.append(found[0] if found else None)
    return files


def _check_missing(pictures: Sequence[Picture], files: Sequence[Path | None]) -> None:
    """A few pictures without a label file are backgrounds, as in AlexeyAB's Darknet."""
    if missing := [picture for picture, path in zip(pictures, files, strict=True) if not path]:
        first = missing[0]
        problem = f"{first.place}: {first.path.name} has no {first.path.stem}.txt or .xml beside it or in labels/"
        if len(missing) > len(pictures) / 2:
            raise DatasetError(
                f"{problem}; {len(missing):,} of {len(pictures):,} pictures have none. "
                "Put the labels there, with an empty file for a picture without objects. If they are in a COCO JSON, "
                "give that."
            )
        warn(f"{problem}, so it is taken to hold no objects{others(len(missing))}.")


def _label_folders(folder: Path, listings: Listings) -> list[Path]:
    """Where the labels of a folder's pictures may be. For a/images/b, that includes a/labels/b."""
    full = folder if folder.name not in ("", "..") else folder.resolve()
    bases = [(full, Path()), (above(full), Path())]
    for parent in full.absolute().parents:
        if parent.name.lower() in IMAGE_FOLDERS:
            bases.append((parent.parent, full.absolute().relative_to(parent)))
            break
    found = [home / tail for base, tail in bases for name in _LABEL_FOLDERS if (home := listings.find(base, name))]
    return [path for path in (folder, *found) if path.is_dir()]


def _require_agreement(files: list[Path], picture: Picture) -> None:
    first, *rest = (np.array(darknet_text.read_rows(path)) for path in files)
    for path, rows in zip(files[1:], rest, strict=True):
        if rows.shape != first.shape or not np.allclose(rows, first, atol=1e-4):
            raise DatasetError(f"{files[0]} and {path} both label {picture.path.name}, and differ. Remove one.")


def _is_xml(path: Path) -> bool:
    return path.name[-4:].lower() == ".xml"
