"""Files that hold the labels of many images: COCO's JSON, CVAT's XML and TensorFlow's CSV."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from darkparse.datasets.faults import Faults
from darkparse.datasets.forms import coco, cvat, tensorflow_csv
from darkparse.datasets.forms.gathering import MAX_CATALOGUE_BYTES, Catalogue
from darkparse.datasets.forms.recognising import (
    CATALOGUE_FORMS,
    COCO,
    CVAT,
    LABEL_SUFFIXES,
    READ_FORMS,
    form_of,
    unread_form,
)
from darkparse.datasets.images import Image, images_mentioned
from darkparse.errors import DatasetError
from darkparse.files.reading import read_text
from darkparse.sources.mentions import IMAGE_FOLDERS, FolderContents, above

_FEW = 20  # more files of a kind in one folder are each an image's own


def is_catalogue(path: Path) -> bool:
    return path.suffix.lower() in CATALOGUE_FORMS and path.is_file() and form_of(path) in CATALOGUE_FORMS.values()


def catalogues_in(folder: Path) -> list[Path]:
    """Those among a folder's images or in its annotations/, and for a folder called images, those beside it."""
    if roboflows := sorted(folder.glob("[!.]*.coco.json")):
        return roboflows
    groups = _label_files_near(folder, ("annotations",))
    return [path for paths in groups if len(paths) <= _FEW for path in paths if is_catalogue(path)]


def unread_labels_near(folder: Path) -> DatasetError | None:
    """An error that names the form of a folder's labels, if that is one that darkparse does not read."""
    if above(folder).name.lower() in IMAGE_FOLDERS and (error := unread_labels_near(above(folder))):
        return error
    for paths in _label_files_near(folder, ("annotations", "labels", "ann", "label_2", "labelTxt")):
        for path in paths[:_FEW]:
            if path.is_file() and (form := form_of(path)) and form not in READ_FORMS:
                return unread_form(path, form)
    masks = FolderContents().find(above(folder), "masks", "SegmentationClass")
    return unread_form(masks, "a folder of segmentation masks") if masks else None


def read_catalogue(path: Path, faults: Faults, subset: str | None = None) -> Catalogue:
    text = read_text(path, MAX_CATALOGUE_BYTES, DatasetError)
    form = form_of(path, text) or CATALOGUE_FORMS[path.suffix.lower()]
    if form not in READ_FORMS:
        raise unread_form(path, form)
    if form not in CATALOGUE_FORMS.values():
        raise DatasetError(f"{path} is not a dataset, but one image's labels in {form}. Give the images' folder.")
    if form == CVAT:
        return cvat.read(text, path, faults, subset)
    return coco.read(text, path, faults) if form == COCO else tensorflow_csv.read(text, path, faults)


def images_of(catalogue: Catalogue, path: Path, faults: Faults) -> list[Image]:
    """A word of the file's name may be the images' folder: instances_val2017.json is about val2017/."""
    words = re.split(r"[_.]", path.stem)[::-1]
    below = [*(sub for word in words if word for sub in (word, f"images/{word}")), "data", ""]
    homes = [base / sub for base in (path.parent, above(path.parent)) for sub in below]
    return images_mentioned(catalogue.mentions, [*homes, Path()], faults)


def _label_files_near(folder: Path, subfolders: tuple[str, ...]) -> Iterator[list[Path]]:
    """The files of each suffix in each of these folders."""
    listings = FolderContents()
    is_inner = folder.resolve().name.lower() in (*IMAGE_FOLDERS, "img", "image_2")
    for base in (folder, above(folder))[: 1 + is_inner]:
        for home in filter(None, (base, *(listings.find(base, name) for name in subfolders))):
            groups: dict[str, list[Path]] = defaultdict(list)
            for name in dict.fromkeys(listings.of(home).values()):
                suffix = name[name.rfind(".") :].lower()
                if suffix in LABEL_SUFFIXES and name[0] != "." and len(groups[suffix]) <= _FEW:
                    groups[suffix].append(home / name)
            yield from groups.values()
