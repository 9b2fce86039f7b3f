"""The labels of images that have a label file each: Darknet's text, VOC's XML or LabelMe's JSON."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path

from darkparse.datasets.faults import FaultKind, Faults, Place
from darkparse.datasets.forms import darknet_text, labelme, voc
from darkparse.datasets.forms.gathering import MAX_LABEL_BYTES, Gathered
from darkparse.datasets.forms.recognising import IMAGE_FORMS, READ_FORMS, TEXT, form_of, unread_form
from darkparse.datasets.images import Image
from darkparse.errors import DatasetError
from darkparse.files.reading import read_text
from darkparse.sources.mentions import IMAGE_FOLDERS, FolderContents, above
from darkparse.sources.suffixes import suffix_of

_LABEL_FOLDERS = ("labels", "annotations")
_READERS = {".txt": darknet_text.read, ".xml": voc.read, ".json": labelme.read}
_SAMPLED = 20

LabelFiles = Sequence[str | None]
"""A file for each image, or None. Strings take a fraction of the memory and time of paths."""


def find_label_files(images: Sequence[Image]) -> list[LabelFiles]:
    """Each image's first label file, then each one's second, and so on for as long as any has more."""
    listings = FolderContents()

    @cache
    def homes_for(folder: str) -> list[tuple[str, dict[str, str]]]:
        return [(str(home / "_")[:-1], listings.of(home)) for home in label_folders(Path(folder), listings)]

    found: list[list[str]] = []
    for image in images:
        stem, homes = image.path.stem, homes_for(os.path.dirname(image.path)) if image.exists else ()  # noqa: PTH120
        found.append(
            [
                home + entry
                for suffix in IMAGE_FORMS
                for home, entries in homes
                if (entry := entries.get(stem + suffix) or entries.get(stem.lower() + suffix))
            ]
        )
    # JSON beside an image is often the camera's or a crawler's, and so is XML beside a text file.
    for suffix, start in ((".json", 0), (".xml", 1)):
        of_kind = (path for paths in found for path in paths[start:] if suffix_of(path) == suffix)
        if (some := list(map(Path, islice(of_kind, _SAMPLED)))) and not any(map(_may_be_labels, some)):
            found = [paths[:start] + [path for path in paths[start:] if suffix_of(path) != suffix] for paths in found]
    return list(zip_longest(*found))


def gather(files: LabelFiles, faults: Faults) -> Gathered:
    gathered = Gathered(faults, lambda image, line: Place(Path(files[image] or ""), line))
    for image, file in enumerate(files):
        if file:
            path = Path(file)
            with faults.catching(FaultKind.UNREADABLE_LABELS, path):
                text, suffix = read_text(path, MAX_LABEL_BYTES, DatasetError), path.suffix.lower()
                form = form_of(path, text) or IMAGE_FORMS[suffix]
                if form not in READ_FORMS:
                    raise unread_form(path, form)
                if form != IMAGE_FORMS[suffix]:
                    raise DatasetError(f"{path}:1: this is {form}, a whole dataset. Give this file as the dataset.")
                _READERS[suffix](text, path, image, gathered)
    return gathered


def check_sharing(images: Sequence[Image], files: LabelFiles, faults: Faults) -> None:
    owners: dict[str, Path] = {}
    for image, file in zip(images, files, strict=True):
        if file and (owner := owners.setdefault(file, image.path)) is not image.path and owner != image.path:
            problem, remedy = (
                f"this labels both {owner} and {image.path}",
                "Rename one, with a label file of its own.",
            )
            faults.add(FaultKind.SHARED_LABEL_FILE, Place(Path(file)), problem, remedy)


def without_image(images: Sequence[Path]) -> Iterator[Path]:
    """Label files that lie where these images' do, but belong to no file in their folders."""
    listings = FolderContents()
    stems: dict[Path, set[str]] = {}
    for folder in map(Path, dict.fromkeys(map(os.path.dirname, images))):
        names = (name.rpartition(".") for name in listings.of(folder))
        own = {stem for stem, _, suffix in names if f".{suffix.lower()}" not in IMAGE_FORMS}
        for home in label_folders(folder, listings):
            stems.setdefault(home, set()).update(own)
    listed = {path.stem.lower() for path in images}  # one that is missing is reported as such
    for home, known in stems.items():
        for name in dict.fromkeys(listings.of(home).values()):
            stem, _, suffix = name.lower().rpartition(".")
            is_stray = f".{suffix}" in IMAGE_FORMS and stem not in known and stem not in listed and name[0] != "."
            if is_stray and _holds_labels(home / name):
                yield home / name


def label_folders(folder: Path, listings: FolderContents) -> list[Path]:
    """Where the labels of a folder's images may be. For a/b and for a/images/b, that includes a/labels/b."""
    full = folder if folder.name not in ("", "..") else folder.resolve()
    bases = [(full, Path()), (above(full), Path()), (above(full), Path(full.name))]
    for parent in full.absolute().parents:
        if parent.name.lower() in IMAGE_FOLDERS:
            bases.append((parent.parent, full.absolute().relative_to(parent)))
            break
    found = [home / tail for base, tail in bases for name in _LABEL_FOLDERS if (home := listings.find(base, name))]
    return list({path.resolve(): path for path in (folder, *found) if path.is_dir()}.values())


def _holds_labels(path: Path) -> bool:
    """False for a list of classes or of images, and for an empty file."""
    if not path.is_file():
        return False
    if (form := IMAGE_FORMS[path.suffix.lower()]) != TEXT:
        return form_of(path) == form
    return bool(gather([str(path)], Faults()).in_fractions)


def _may_be_labels(path: Path) -> bool:
    return path.is_file() and bool(form_of(path) or not path.stat().st_size)
