"""Where a dataset keeps its splits and class names: as a .data file or a YAML says, or as its folders show."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from darkparse.darknet.cfg import Positive
from darkparse.darknet.names import MAX_NAMES_BYTES, names_file_of, read_data, read_names
from darkparse.datasets.classes import ClassList, find_class_list
from darkparse.datasets.faults import FaultError, Place
from darkparse.datasets.formats import subsets_of
from darkparse.datasets.label_files import LABEL_FOLDERS, is_annotation_file
from darkparse.errors import CfgError, DatasetError, logger
from darkparse.files.paths import find_referenced, places
from darkparse.files.reading import read_text
from darkparse.sources.lists import IMAGE_FOLDERS, FolderContents, above

Split = Literal["train", "valid", "test"]

WHOLE = "all"
SPLIT_WORDS = {"train": ("train", "training", "trainval"), "valid": ("valid", "val", "validation"), "test": ("test",)}


class Part(NamedTuple):
    """A list, folder or annotation file as `written` at `place`, and the folders that its path may start from.

    `subset` picks from an annotation file that has several splits.
    """

    written: str
    place: Place
    roots: tuple[Path, ...] = (Path(),)
    subset: str | None = None

    @classmethod
    def at(cls, path: Path, subset: str | None = None) -> "Part":
        return cls(str(path), Place(path), subset=subset)

    def found(self) -> Path | None:
        # Cut down to its last word, valid/images would match the images of any split.
        generic = Path(self.written.replace("\\", "/")).name.lower() in IMAGE_FOLDERS
        return next(filter(os.path.exists, places(self.written, self.roots, keep=1 + generic)), None)

    def find(self) -> Path:
        """Called only once the split is wanted: a dataset is often copied without its other split."""
        if found := self.found():
            return found
        raise FaultError(self.place, f"there is no {self.written}", "Correct the path.")


class DatasetLayout(NamedTuple):
    """`splits` has some of the keys of SPLIT_WORDS, or only WHOLE.

    `trained_on_valid` is for VOC, whose val list is part of what its models train on. `unread_setting` is the error for
    a setting of the validation split that darkparse cannot honour. `class_folders` hold a folder of images for each
    class, which a detector with a class tree trains on beside the boxes.
    """

    source: Path
    splits: dict[str, list[Part]]
    classes: ClassList | None
    trained_on_valid: bool = False
    unread_setting: FaultError | None = None
    class_folders: Sequence[Part] = ()


def from_data(path: Path) -> DatasetLayout:
    try:
        data = read_data(path)
        roots = (path.parent, Path(), above(path.parent))
        keys = {"train": "train", "valid": "valid" if "valid" in data.entries else "val", "test": "test"}
        splits = {
            split: [Part(data.get(key, str), Place(path, data.entries[key][0].line), roots)]
            for split, key in keys.items()
            if key in data.entries
        }
        classes = None
        if "names" in data.entries or "labels" in data.entries:
            file = names_file_of(data)
            classes = ClassList(tuple(_names_in(file, data.get("classes", Positive))), str(file))
            # A detector's labels= is about something else, and is often gone.
            if "labels" in data.entries and (tags_file := find_referenced(data.get("labels", str), path)):
                tags = tuple(_names_in(tags_file, len(classes.names)))
                classes = classes._replace(tags=tags if len(tags) == len(classes.names) else None)
    except CfgError as problem:
        raise DatasetError(str(problem)) from None
    if not splits:
        raise FaultError(Place(path, 1), "there is no train= or valid= line", "Add one that names a list of images.")
    unread = None
    if "difficult" in data.entries:
        place = Place(path, data.entries["difficult"][0].line)
        unread = FaultError(place, "difficult= is not read", "Remove it, and use VOC's XML, which marks them.")
    lines = data.entries.get("class_folders", ())[:1]
    folders = [Part(data.get("class_folders", str), Place(path, entry.line), roots) for entry in lines]
    return DatasetLayout(path, splits, classes, unread_setting=unread, class_folders=folders)


def from_yaml(path: Path) -> DatasetLayout:
    """The file that ultralytics reads. Its `download` script is never run."""
    settings, lines = _load_yaml(path)
    folder = path.parent
    roots: tuple[Path, ...] = (folder, Path(), above(folder))
    if isinstance(home := settings.get("path"), str):
        roots = (*filter(os.path.isdir, places(home, (*roots, above(folder) / "datasets"))), *roots)

    def parts(key: str) -> list[Part]:
        paths = settings[key] if isinstance(settings[key], list) else [settings[key]]
        return [Part(text, Place(path, lines[key]), roots) for text in _texts(paths, path, lines[key])]

    splits = {}
    for split, words in SPLIT_WORDS.items():
        if key := next((word for word in words if settings.get(word)), None):
            splits[split] = parts(key)
    if not splits:
        raise FaultError(Place(path, 1), "there is no train: or val: key", "Add one that names a folder or a list.")
    classes = _yaml_classes(settings.get("names"), path, lines.get("names", 1))
    return DatasetLayout(
        path, splits, classes, class_folders=parts("class_folders") if settings.get("class_folders") else ()
    )


def from_folder(folder: Path) -> DatasetLayout:
    described = sorted(path for path in folder.glob("[!.]*.data") if path.is_file()) or _dataset_yamls(folder)
    if len(described) == 1:
        logger.info("Reading %s.", described[0])
        return (from_data if described[0].suffix == ".data" else from_yaml)(described[0])
    listings = FolderContents()
    main = listings.find(folder, "ImageSets")
    homes = [folder, listings.find(folder, *IMAGE_FOLDERS), main and main / "Main"]
    homes.append(listings.find(folder, "annotations"))
    splits = {}
    for split, words in SPLIT_WORDS.items():
        if found := _split_in([home for home in homes if home], words, listings):
            splits[split] = [Part.at(found)]
    # A lone folder called train or test is more likely a class than a split.
    if len(splits) == 1 and _is_one_of_many(Path(next(iter(splits.values()))[0].written)):
        splits = {}
    if (project := folder / "annotations.xml").is_file():
        splits = _subsets(project) or splits
    is_voc = "test" in splits and Path(splits["test"][0].written).parent.name == "Main"
    return DatasetLayout(folder, splits or {WHOLE: [Part.at(folder)]}, classes_near(folder), trained_on_valid=is_voc)


def from_file(path: Path) -> DatasetLayout:
    """A list of images or an annotation file."""
    classes = None if path.suffix.lower() == ".json" else classes_near(path.parent)
    return DatasetLayout(path, _subsets(path) or {WHOLE: [Part.at(path)]}, classes)


def classes_near(folder: Path) -> ClassList | None:
    """The class list in a folder, or above it as far as the folders are evidently parts of one dataset."""
    inner = {*IMAGE_FOLDERS, "imagesets", "main", *(word for words in SPLIT_WORDS.values() for word in words)}
    for _ in range(3):
        if found := find_class_list([folder]):
            return found
        if len(yamls := _dataset_yamls(folder)) == 1:
            return from_yaml(yamls[0]).classes
        if folder.resolve().name.lower().rstrip("0123456789") not in inner:
            break
        folder = above(folder)
    return None


def _subsets(annotation_file: Path) -> dict[str, list[Part]]:
    """The splits inside a CVAT project."""
    subsets = {name.lower(): name for name in subsets_of(annotation_file)}
    chosen = {split: next(filter(None, map(subsets.get, words)), None) for split, words in SPLIT_WORDS.items()}
    return {split: [Part.at(annotation_file, subset)] for split, subset in chosen.items() if subset}


def _split_in(homes: Sequence[Path], words: Sequence[str], listings: FolderContents) -> Path | None:
    """A list, an annotation file or else a folder named after a split, such as val.txt or val2017/."""
    for word in words:
        table = rf"{word}([_-]?(labels|annotations))?\.(csv|xml)"  # these suffixes serve much else too
        for name_pattern in (rf"{word}\.txt", rf"(instances_)?{word}\d*\.json", table, rf"{word}(\d{{4}})?"):
            pattern = re.compile(name_pattern)
            for home in homes:
                name = next((name for key, name in listings.of(home).items() if pattern.fullmatch(key)), None)
                if name and (name_pattern != table or is_annotation_file(home / name)):
                    return home / name
    return None


def _is_one_of_many(path: Path) -> bool:
    others = [other for other in path.parent.glob("[!.]*") if other.is_dir() and other != path]
    return path.is_dir() and any(other.name.lower() not in LABEL_FOLDERS for other in others)


def _dataset_yamls(folder: Path) -> list[Path]:
    texts = {path: read_text(path, MAX_NAMES_BYTES, DatasetError, "replace") for path in folder.glob("[!.]*.y*ml")}
    return [path for path, text in texts.items() if all(re.search(f"(?m)^{key} *:", text) for key in ("names", "val"))]


def _names_in(file: Path, count: int | None) -> list[str]:
    """`count` decides whether blank lines are classes. Darknet does not otherwise hold a names file to it."""
    try:
        return read_names(file, count, DatasetError)
    except DatasetError:
        return read_names(file, None, DatasetError)


def _load_yaml(path: Path) -> tuple[dict[str, Any], dict[str, int]]:
    """The settings and their lines. Every value stays text, so a class called `no` is not False."""
    text = read_text(path, MAX_NAMES_BYTES, DatasetError)
    try:
        loader = yaml.BaseLoader(text)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise FaultError(Place(path, 1), "a dataset's YAML has the keys train, val and names", "Check the file.")
        return loader.construct_document(root), {key.value: key.start_mark.line + 1 for key, _ in root.value}
    except (yaml.YAMLError, RecursionError) as cause:
        line = getattr(getattr(cause, "problem_mark", None), "line", 0) + 1
        problem = getattr(cause, "problem", None) or "it cannot be parsed"
        remedy = "Indent with spaces, and put paths in single quotes."
        raise FaultError(Place(path, line), f"this is not valid YAML ({problem})", remedy) from None


def _yaml_classes(names: Any, path: Path, line: int) -> ClassList | None:
    if not names:
        return None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or None in names:
        raise FaultError(Place(path, line), "names must be a list, or be numbered from 0 without a gap", "Correct it.")
    return ClassList(tuple(_texts(names, path, line)), str(path))


def _texts(values: list[Any], path: Path, line: int) -> list[str]:
    if not all(isinstance(value, str) for value in values):
        raise FaultError(Place(path, line), "this must be text or a flat list of it", "Correct it.")
    return values
