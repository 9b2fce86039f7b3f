"""The one way into a dataset, for `check`, `eval`, `anchors`, `new` and `train`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from darkparse.datasets import contents
from darkparse.datasets.assembling import Reading
from darkparse.datasets.box_reader import BoxReader
from darkparse.datasets.catalogues import catalogues_in, read_catalogue
from darkparse.datasets.classified import read_classes
from darkparse.datasets.contents import SPLIT_WORDS, WHOLE, Contents, Part
from darkparse.datasets.contents import Split as Split
from darkparse.datasets.faults import Faults
from darkparse.datasets.forms.recognising import CATALOGUE_FORMS, READ_FORMS, form_of, unread_form
from darkparse.datasets.image_checks import checked_sizes
from darkparse.datasets.images import Image, images_in, images_listed, is_image
from darkparse.datasets.label_files import find_label_files
from darkparse.datasets.labels import Classified, Labels
from darkparse.errors import DatasetError, logger, warn
from darkparse.files.paths import StrPath, user_path
from darkparse.files.reading import is_binary, read_start
from darkparse.files.wrong_downloads import wrong_download
from darkparse.messages import listed

_GLANCE = 100  # images that nearly always tell
_FORMS = "a .data file, a list of images, a folder, a YAML, a COCO JSON, a CVAT XML or a TensorFlow CSV"


@dataclass(frozen=True)
class Dataset:
    """A dataset whose splits are known. Images and labels are looked at only when a split is asked for.

    `names` below are a model's class names. With them, classes are matched by name and numbered as in the model.
    """

    contents: Contents

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The class names that the dataset lists, if it does."""
        classes = self.contents.classes
        if not classes and (path := self._catalogue(next(iter(self.contents.splits.values())))):
            classes = read_catalogue(path, Faults()).classes
        return classes.names if classes else None

    @property
    def source(self) -> Path:
        """The file or folder that the dataset is read through."""
        return self.contents.source

    @property
    def files(self) -> list[Path]:
        """The files that describe the dataset."""
        parts = [part.found() for parts in self.contents.splits.values() for part in parts]
        return [self.source, *filter(None, parts), *([Path(own.source)] if (own := self.contents.classes) else [])]

    def has(self, split: Split) -> bool:
        """False for every split where the dataset is not divided. Each one then means all of it.

        A test split stands in for a validation split.
        """
        return split in self.contents.splits or (split == "valid" and self.has("test"))

    def has_boxes(self, split: Split) -> bool:
        """Whether a split is labelled for a detector at all, however badly."""
        parts = self._parts(split)
        if self._catalogue(parts):
            return True
        images = _images(parts, Faults())
        return bool(find_label_files(images[:_GLANCE]) or find_label_files(images))

    def has_classes(self, split: Split) -> bool:
        """Whether the paths of most of a split's images name their classes, as for a classifier."""
        images = _images(self._parts(split), Faults())
        try:
            return len(read_classes(images, self.contents.classes, None, Faults())) > len(images) / 2
        except DatasetError:
            return False

    def split_for(self, usual: Split, asked: Split | None = None) -> Split:
        """The split that was `asked` for, or else the usual one of a command, or the other if there is only that."""
        if asked:
            if asked in SPLIT_WORDS and WHOLE in self.contents.splits:
                warn(f"{self.source} is not divided into splits, so all of it is taken for the {asked} split.")
            return asked
        if usual == "valid" and self.contents.trained_on_valid and self.has("test"):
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
        labels = self.read_boxes(split, names, faults, decode=decode, boxless=boxless).labels
        faults.enforce(self.source)
        return labels

    def classes(self, split: Split, names: Sequence[str] | None = None, *, decode: bool = False) -> Classified:
        """A split's images with one class each, for a classifier."""
        faults = Faults()
        classified = self.read_classes(split, names, faults, decode=decode)
        faults.enforce(self.source)
        return classified

    def read_boxes(
        self, split: Split, names: Sequence[str] | None, faults: Faults, *, decode: bool, boxless: bool = False
    ) -> Reading:
        """What is sound in a split. All else is added to `faults`."""
        parts, reader = self._announced(split), BoxReader(faults, self.contents.classes, names, decode, boxless)
        if catalogue := self._catalogue(parts):
            given = parts[0].find()
            if given != catalogue:
                logger.info("The labels are from %s.", catalogue)
            return reader.from_catalogue(catalogue, parts[0].subset, given if given != catalogue else None)
        return reader.from_label_files(_images(parts, faults))

    def read_classes(self, split: Split, names: Sequence[str] | None, faults: Faults, *, decode: bool) -> Classified:
        parts = self._announced(split)
        if catalogue := self._catalogue(parts):
            raise DatasetError(f"{catalogue} holds boxes. For a classifier, give a folder with one folder a class.")
        images = _images(parts, faults)
        checked_sizes(images, faults, decode=decode)
        return read_classes(images, self.contents.classes, names, faults)

    def _parts(self, split: Split) -> list[Part]:
        if split not in SPLIT_WORDS:
            raise DatasetError(f"'{split}' is no split. Choose train, valid or test.")
        splits = self.contents.splits
        if not (parts := splits.get(split) or splits.get("test" if split == "valid" else WHOLE) or splits.get(WHOLE)):
            raise DatasetError(f"{self.source} has no {split} split. Add one, or use a split that it has.")
        return parts

    def _announced(self, split: Split) -> list[Part]:
        parts = self._parts(split)
        if split == "valid" and self.contents.unread_setting:
            raise DatasetError(self.contents.unread_setting)
        if self.has(split):
            for part in parts:
                logger.info("The %s split is %s.", split, f"{part.subset} in " * bool(part.subset) + str(part.find()))
        return parts

    @staticmethod
    def _catalogue(parts: list[Part]) -> Path | None:
        """The catalogue that a split is, or that lies among its images."""
        path = parts[0].find()
        found = catalogues_in(path) if path.is_dir() else [path] * _has_catalogue_form(path)
        if not found or len(parts) + len(found) == 2:
            return next(iter(found), None)
        if path.is_dir() and find_label_files(images_in(path)):
            return None
        raise DatasetError(
            f"{parts[0].place}: a split can have only one file of labels, and this has several ({listed(found, 4)}). "
            "Merge them, or give one."
        )


def read_dataset(path: StrPath | Dataset) -> Dataset:
    """Open a Darknet .data file, a list of images, a folder, an ultralytics-style YAML or a catalogue."""
    if isinstance(path, Dataset):
        return path
    path = user_path(path)
    if path.is_dir():
        return Dataset(contents.from_folder(path))
    start, suffix = read_start(path, 4096, DatasetError), path.suffix.lower()
    if (form := form_of(path)) and form not in READ_FORMS:
        raise unread_form(path, form)
    if is_image(path.name) or (is_binary(path, DatasetError) and not wrong_download(start)):
        raise DatasetError(f"{path} is not a dataset. Give {_FORMS}.")
    if suffix in (".yaml", ".yml"):
        return Dataset(contents.from_yaml(path))
    if suffix == ".data" or re.search(rb"(?m)^\s*(train|valid)\s*=", start):
        return Dataset(contents.from_data(path))
    return Dataset(contents.from_file(path))


def _has_catalogue_form(path: Path) -> bool:
    """A CSV without boxes is a list of images that a spreadsheet saved."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return bool(form_of(path)) or bool(re.search(rb"[,;\t] *\d", read_start(path, 4096, DatasetError)))
    return suffix in CATALOGUE_FORMS


def _images(parts: list[Part], faults: Faults) -> list[Image]:
    images = []
    for part in parts:
        path = part.find()
        images += images_in(path) if path.is_dir() else images_listed(path, part.roots, faults)
    return images
