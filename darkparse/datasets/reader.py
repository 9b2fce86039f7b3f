"""The one way into a dataset, for `check`, `eval`, `anchors`, `new` and `train`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from darkparse.datasets import splits
from darkparse.datasets.classes import ClassList, classes_from_paths, find_class_list
from darkparse.datasets.faults import FaultError, FaultKind, Faults, Place
from darkparse.datasets.formats import (
    ANNOTATION_FILE_FORMATS,
    LabelFiles,
    format_of,
    read_annotation_file,
    read_label_files,
    unsupported,
)
from darkparse.datasets.formats.table import LabelTable
from darkparse.datasets.images import Checksums, Image, checked_sizes, images_in, images_listed, images_named, is_image
from darkparse.datasets.label_files import (
    annotation_files_in,
    check_sharing,
    find_label_files,
    image_folders_of,
    unsupported_labels_near,
)
from darkparse.datasets.labels import Classified, Labels
from darkparse.datasets.splits import SPLIT_WORDS, WHOLE, DatasetLayout, Part
from darkparse.datasets.splits import Split as Split
from darkparse.datasets.validation import validate
from darkparse.errors import DatasetError, logger, warn
from darkparse.files.paths import StrPath, user_path
from darkparse.files.reading import is_binary, read_start, wrong_download
from darkparse.messages import listed

_GLANCE = 100  # images that nearly always tell
_TABLES = (".csv", ".tsv")
_DATASETS = "a .data file, a list of images, a folder, a YAML, a COCO JSON, a CVAT XML or a TensorFlow CSV"


@dataclass(frozen=True)
class Dataset:
    """A dataset whose splits are known. Images and labels are looked at only when a split is asked for.

    `names` below are a model's class names. With them, classes are matched by name and numbered as in the model.
    """

    layout: DatasetLayout
    checksums: Checksums = field(default_factory=dict, repr=False, compare=False)
    """Of the images that have been decoded so far."""

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The class names that the dataset lists, if it does."""
        classes = self.layout.classes
        if not classes and (path := _annotation_file(next(iter(self.layout.splits.values())))):
            classes = read_annotation_file(path, Faults()).classes
        return classes.names if classes else None

    @property
    def source(self) -> Path:
        """The file or folder that the dataset is read through."""
        return self.layout.source

    @property
    def files(self) -> list[Path]:
        """The files that describe the dataset."""
        parts = [part.found() for parts in self.layout.splits.values() for part in parts]
        return [self.source, *filter(None, parts), *([Path(own.source)] if (own := self.layout.classes) else [])]

    def has(self, split: Split) -> bool:
        """False for every split where the dataset is not divided. Each one then means all of it.

        A test split stands in for a validation split.
        """
        return split in self.layout.splits or (split == "valid" and self.has("test"))

    def has_boxes(self, split: Split) -> bool:
        """Whether a split is labelled for a detector at all, however badly."""
        parts = self._parts(split)
        if _annotation_file(parts):
            return True
        images = _images(parts, Faults())
        return bool(find_label_files(images[:_GLANCE]) or find_label_files(images))

    def has_classes(self, split: Split) -> bool:
        """Whether the paths of most of a split's images name their classes, as for a classifier."""
        images = _images(self._parts(split), Faults())
        try:
            return len(classes_from_paths(images, self.layout.classes, None, Faults())) > len(images) / 2
        except DatasetError:
            return False

    def split_for(self, usual: Split, asked: Split | None = None) -> Split:
        """The split that was `asked` for, or else the usual one of a command, or the other if there is only that."""
        if asked:
            if asked in SPLIT_WORDS and WHOLE in self.layout.splits:
                warn(f"{self.source} is not divided into splits, so all of it is taken for the {asked} split.")
            return asked
        if usual == "valid" and self.layout.trained_on_valid and self.has("test"):
            return "test"
        other: Split = "train" if usual == "valid" else "valid"
        if self.has(usual) or not self.has(other):
            return usual
        warn(f"{self.source} has no {usual} split, so its {other} split is used.")
        return other

    def labels(
        self, split: Split, names: Sequence[str] | None = None, *, decode: bool = False, boxless: bool = False
    ) -> Labels:
        """A split's boxes. One error counts all the faults of its labels and images.

        With `decode`, each image is decoded in full. With `boxless`, a text row at 0, 0 gives an image's class
        alone: it is kept, as an ignored box of zeros.
        """
        faults = Faults()
        labels = self.read_boxes(split, names, faults, decode=decode, boxless=boxless)
        faults.enforce(self.source)
        return labels

    def boxes(self, split: Split) -> Labels:
        """As `labels`, for work on the boxes alone. Images are opened only where the labels depend on their sizes."""
        faults = Faults()
        labels = self.read_boxes(split, None, faults, decode=False, boxes_only=True)
        faults.enforce(self.source)
        return labels

    def classes(self, split: Split, names: Sequence[str] | None = None, *, decode: bool = False) -> Classified:
        """A split's images with one class each, for a classifier."""
        faults = Faults()
        classified = self.read_classes(split, names, faults, decode=decode)
        faults.enforce(self.source)
        return classified

    def images(self, split: Split) -> tuple[Path, ...]:
        """A split that needs no labels. Each image is decoded in full."""
        faults = Faults()
        images = _images(self._announced(split), faults)
        checked_sizes(images, faults, self.checksums)
        faults.enforce(self.source)
        return tuple(image.path for image in images)

    def read_boxes(
        self,
        split: Split,
        names: Sequence[str] | None,
        faults: Faults,
        *,
        decode: bool,
        boxless: bool = False,
        boxes_only: bool = False,
    ) -> Labels:
        """What is valid in a split. All else is added to `faults`."""
        parts = self._announced(split)
        if path := _annotation_file(parts):
            table, images, copies = self._from_annotation_file(path, parts[0], faults)
        else:
            images = _images(parts, faults)
            files, *copies = find_label_files(images) or [[None] * len(images)]
            unlabelled = [image for image, file in zip(images, files, strict=True) if image.exists and not file]
            _note_unlabelled(unlabelled, images, "has no .txt, .xml or .json file beside it or in labels/", faults)
            check_sharing(images, files, faults)
            table = self._from_label_files(files, faults)
        if boxes_only and not (copies or table.has_pixels):
            return validate(table, images, None, names)
        sizes = checked_sizes(images, faults, self.checksums if decode else None)
        tables = (self._from_label_files(files, Faults()) for files in copies)
        return validate(table, images, sizes, names, tables, boxless=boxless)

    def read_classes(self, split: Split, names: Sequence[str] | None, faults: Faults, *, decode: bool) -> Classified:
        parts = self._announced(split)
        if path := _annotation_file(parts):
            remedy = "For a classifier, give a folder with one folder a class."
            raise FaultError(Place(path), "this file holds boxes", remedy)
        images = _images(parts, faults)
        checked_sizes(images, faults, self.checksums if decode else None)
        return classes_from_paths(images, self.layout.classes, names, faults)

    def _from_label_files(self, files: LabelFiles, faults: Faults) -> LabelTable:
        table = read_label_files(files, faults)
        table.classes = self.layout.classes or _class_list_among(files)
        return table

    def _from_annotation_file(
        self, path: Path, part: Part, faults: Faults
    ) -> tuple[LabelTable, list[Image], list[LabelFiles]]:
        """Where the user gave a folder and not the file itself, this also finds the label files that must agree."""
        given = part.find()
        if given != path:
            logger.info("The labels are from %s.", path)
        table = read_annotation_file(path, faults, part.subset)
        table.classes = table.classes or self.layout.classes
        images = images_named(table.image_paths, image_folders_of(path), faults)
        if given == path:
            return table, images, []
        if path.suffix.lower() in _TABLES:  # they have no rows for images without objects
            in_rows = {image.path.absolute() for image in images}
            unlabelled = [image for image in images_in(given) if image.path.absolute() not in in_rows]
            images += unlabelled
            table.files += [str(path)] * len(unlabelled)
            _note_unlabelled(unlabelled, images, f"has no row in {path}", faults)
        return table, images, find_label_files(images)

    def _parts(self, split: Split) -> list[Part]:
        if split not in SPLIT_WORDS:
            raise DatasetError(f"'{split}' is no split. Choose train, valid or test.")
        known = self.layout.splits
        if not (parts := known.get(split) or known.get("test" if split == "valid" else WHOLE) or known.get(WHOLE)):
            raise DatasetError(f"{self.source} has no {split} split. Add one, or use a split that it has.")
        return parts

    def _announced(self, split: Split) -> list[Part]:
        parts = self._parts(split)
        if split == "valid" and self.layout.unread_setting:
            raise self.layout.unread_setting
        if self.has(split):
            for part in parts:
                logger.info("The %s split is %s.", split, f"{part.subset} in " * bool(part.subset) + str(part.find()))
        return parts


def read_dataset(path: StrPath | Dataset) -> Dataset:
    """Open a Darknet .data file, a list of images, a folder, an ultralytics-style YAML or an annotation file."""
    if isinstance(path, Dataset):
        return path
    path = user_path(path)
    if path.is_dir():
        return Dataset(splits.from_folder(path))
    start, suffix = read_start(path, 4096, DatasetError), path.suffix.lower()
    if (found := format_of(path)) and not found.is_read:
        raise unsupported(path, found.name)
    if is_image(path.name) or (is_binary(path, DatasetError) and not wrong_download(start)):
        raise DatasetError(f"{path} is not a dataset. Give {_DATASETS}.")
    if suffix in (".yaml", ".yml"):
        return Dataset(splits.from_yaml(path))
    if suffix == ".data" or re.search(rb"(?m)^\s*(train|valid)\s*=", start):
        return Dataset(splits.from_data(path))
    return Dataset(splits.from_file(path))


def _annotation_file(parts: list[Part]) -> Path | None:
    """The one that a split is, or that lies among its images."""
    path = parts[0].find()
    found = annotation_files_in(path) if path.is_dir() else [] if _is_list(path) else [path]
    if not found or len(parts) + len(found) == 2:
        return next(iter(found), None)
    if path.is_dir() and find_label_files(images_in(path)):
        return None
    problem = f"a split can have only one annotation file, and this has several ({listed(found, 4)})"
    raise FaultError(parts[0].place, problem, "Merge them, or give one.")


def _is_list(path: Path) -> bool:
    """A CSV without boxes is a list of images that a spreadsheet saved."""
    if path.suffix.lower() in _TABLES:
        return not (format_of(path) or re.search(rb"[,;\t] *\d", read_start(path, 4096, DatasetError)))
    return path.suffix.lower() not in ANNOTATION_FILE_FORMATS


def _images(parts: list[Part], faults: Faults) -> list[Image]:
    images = []
    for part in parts:
        path = part.find()
        images += images_in(path) if path.is_dir() else images_listed(path, part.roots, faults)
    return images


def _class_list_among(files: LabelFiles) -> ClassList | None:
    """labelImg and `detect` leave their class list among the label files, or in the folder at their top."""
    if not (first := next(filter(None, files), None)):
        return None
    folder = Path(first).parent
    return find_class_list([folder, *(parent for parent in folder.parents[:4] if parent.name.lower() == "labels")])


def _note_unlabelled(unlabelled: Sequence[Image], images: Sequence[Image], lack: str, faults: Faults) -> None:
    """A few such images are backgrounds, as in AlexeyAB's Darknet."""
    if len(unlabelled) <= len(images) / 2:
        for image in unlabelled:
            taken = f"{image.path.name} {lack}, so it is taken to hold no objects"
            faults.add(FaultKind.NO_LABEL_FILE, image.place, taken)
    elif error := unsupported_labels_near(unlabelled[0].path.parent):
        faults.add_error(FaultKind.NO_LABELS, unlabelled[0].path, error)
    else:
        faults.add(
            FaultKind.NO_LABELS,
            unlabelled[0].place,
            f"{unlabelled[0].path.name} {lack}; {len(unlabelled):,} of {len(images):,} images have none",
            "Put the labels there, with an empty file for an image without objects. "
            "If they are all in one JSON, XML or CSV file, give that.",
        )
