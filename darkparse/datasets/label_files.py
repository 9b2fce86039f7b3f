"""Finding a split's labels: a label file for each image, or one annotation file for all."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path

from darkparse.datasets.faults import FaultError, FaultKind, Faults, Place
from darkparse.datasets.formats import (
    ANNOTATION_FILE_FORMATS,
    BY_SUFFIX,
    LABEL_FILE_FORMATS,
    LabelFiles,
    format_of,
    read_label_files,
    unsupported,
)
from darkparse.datasets.images import Image
from darkparse.sources.lists import IMAGE_FOLDERS, FolderContents, above
from darkparse.sources.suffixes import suffix_of

LABEL_FOLDERS = ("labels", "annotations", "annots", "label")

_FEW = 20  # more files of a kind in one folder are each an image's own, and this many show their format


def find_label_files(images: Sequence[Image]) -> list[LabelFiles]:
    """Each image's first label file, then each one's second, and so on for as long as any has more."""
    listings = FolderContents()

    @cache
    def homes_for(folder: str) -> list[tuple[str, dict[str, str]]]:
        return [(str(home / "_")[:-1], listings.of(home)) for home in _label_folders(Path(folder), listings)]

    found: list[list[str]] = []
    for image in images:
        stem, homes = image.path.stem, homes_for(os.path.dirname(image.path)) if image.exists else ()  # noqa: PTH120
        found.append(
            [
                home + entry
                for suffix in LABEL_FILE_FORMATS
                for home, entries in homes
                if (entry := entries.get(stem + suffix) or entries.get(stem.lower() + suffix))
            ]
        )
    # JSON beside an image is often the camera's or a crawler's, and so is XML beside a text file.
    for suffix, start in ((".json", 0), (".xml", 1)):
        of_kind = (path for paths in found for path in paths[start:] if suffix_of(path) == suffix)
        if (some := list(map(Path, islice(of_kind, _FEW)))) and not any(map(_may_be_labels, some)):
            found = [paths[:start] + [path for path in paths[start:] if suffix_of(path) != suffix] for paths in found]
    return list(zip_longest(*found))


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
        own = {stem for stem, _, suffix in names if f".{suffix.lower()}" not in LABEL_FILE_FORMATS}
        for home in _label_folders(folder, listings):
            stems.setdefault(home, set()).update(own)
    listed = {path.stem.lower() for path in images}  # one that is missing is reported as such
    for home, known in stems.items():
        for name in dict.fromkeys(listings.of(home).values()):
            stem, _, suffix = name.lower().rpartition(".")
            is_stray = (
                f".{suffix}" in LABEL_FILE_FORMATS and stem not in known and stem not in listed and name[0] != "."
            )
            if is_stray and _holds_labels(home / name):
                yield home / name


def _label_folders(folder: Path, listings: FolderContents) -> list[Path]:
    """Where the labels of a folder's images may be. For a/b and for a/images/b, that includes a/labels/b."""
    full = folder if folder.name not in ("", "..") else folder.resolve()
    bases = [(full, Path()), (above(full), Path()), (above(full), Path(full.name))]
    for parent in full.absolute().parents:
        if parent.name.lower() in IMAGE_FOLDERS:
            bases.append((parent.parent, full.absolute().relative_to(parent)))
            break
    found = [home / tail for base, tail in bases for name in LABEL_FOLDERS if (home := listings.find(base, name))]
    return list({path.resolve(): path for path in (folder, *found) if path.is_dir()}.values())


def _holds_labels(path: Path) -> bool:
    """False for a list of classes or of images, and for an empty file."""
    if not path.is_file():
        return False
    if (usual := LABEL_FILE_FORMATS[path.suffix.lower()]).signature:
        return format_of(path) == usual
    return bool(read_label_files([str(path)], Faults()).values)


def _may_be_labels(path: Path) -> bool:
    return path.is_file() and bool(format_of(path) or not path.stat().st_size)


def is_annotation_file(path: Path) -> bool:
    found = format_of(path) if path.suffix.lower() in ANNOTATION_FILE_FORMATS and path.is_file() else None
    return bool(found and found.read_annotation_file)


def annotation_files_in(folder: Path) -> list[Path]:
    """Those among a folder's images or in its annotations/, and for a folder called images, those beside it."""
    if roboflows := sorted(folder.glob("[!.]*.coco.json")):
        return roboflows
    groups = _label_files_near(folder, ("annotations",))
    return [path for paths in groups if len(paths) <= _FEW for path in paths if is_annotation_file(path)]


def unsupported_labels_near(folder: Path) -> FaultError | None:
    """An error that names the format of a folder's labels, if that is one that darkparse does not read."""
    if above(folder).name.lower() in IMAGE_FOLDERS and (error := unsupported_labels_near(above(folder))):
        return error
    for paths in _label_files_near(folder, (*LABEL_FOLDERS, "ann", "label_2", "labelTxt")):
        for path in paths[:_FEW]:
            if path.is_file() and (found := format_of(path)) and not found.is_read:
                return unsupported(path, found.name)
    masks = FolderContents().find(above(folder), "masks", "SegmentationClass")
    return unsupported(masks, "a folder of segmentation masks") if masks else None


def image_folders_of(annotation_file: Path) -> list[Path]:
    """Where its images may be. A word of its name may be their folder: instances_val2017.json is about val2017/."""
    words, folder = re.split(r"[_.]", annotation_file.stem)[::-1], annotation_file.parent
    below = [*(sub for word in words if word for sub in (word, f"images/{word}")), "data", ""]
    return [*(base / sub for base in (folder, above(folder)) for sub in below), Path()]


def _label_files_near(folder: Path, subfolders: tuple[str, ...]) -> Iterator[list[Path]]:
    """The files of each suffix in each of these folders."""
    listings = FolderContents()
    is_inner = folder.resolve().name.lower() in (*IMAGE_FOLDERS, "img", "image_2")
    for base in (folder, above(folder))[: 1 + is_inner]:
        for home in filter(None, (base, *(listings.find(base, name) for name in subfolders))):
            groups: dict[str, list[Path]] = defaultdict(list)
            for name in dict.fromkeys(listings.of(home).values()):
                suffix = name[name.rfind(".") :].lower()
                if suffix in BY_SUFFIX and name[0] != "." and len(groups[suffix]) <= _FEW:
                    groups[suffix].append(home / name)
            yield from groups.values()
