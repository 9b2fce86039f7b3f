"""Class names: their files, the .data files that point at them, and when two names mean the same class."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from darkparse.darknet.cfg import MAX_CFG_BYTES, Section, parse
from darkparse.errors import CfgError, DarkparseError, ModelError
from darkparse.files.paths import StrPath, find_referenced
from darkparse.files.reading import is_binary, read_text

MAX_NAMES_BYTES = 10_000_000

_IMAGENET_CLASSES, _IMAGENET_LIST = 1000, 21842  # Darknet's one list starts with the 1,000 that its classifiers use

LEFT_OUT = -1
CLASS_LIST_FILES = ("classes.names", "classes.txt", "obj.names", "_darknet.labels")  # as datasets call theirs

# Darknet's coco.names keeps VOC's words for these, where COCO's own files do not.
_SYNONYMS = {"airplane": "aeroplane", "motorcycle": "motorbike", "couch": "sofa", "tv": "tvmonitor"}


def read_names(path: StrPath, classes: int | None = None, error: type[DarkparseError] = ModelError) -> list[str]:
    """One name a line. Blank and comment lines are skipped, unless counting them as Darknet does gives `classes`."""
    text = read_text(path, MAX_NAMES_BYTES, error)
    if is_binary(path):
        raise error(f"{path}:1: this is a binary file. Give a text file with one class name a line.")
    lines = [_name(line) for line in text.rstrip().split("\n")]
    names = [line for line in lines if line and not re.match(r"#(\s|$)", line)]
    if classes is None or len(names) == classes:
        return names
    if len(lines) == classes and names:
        return [line or str(number) for number, line in enumerate(lines)]
    if (classes, len(names)) == (_IMAGENET_CLASSES, _IMAGENET_LIST):
        return names[:classes]
    raise error(
        f"{path} has {len(names):,} names, but the model has {classes:,} classes. "
        "Give the list that it was trained with, one name a line."
    )


def numbered(classes: int) -> list[str]:
    return [str(number) for number in range(classes)]


def are_numbered(names: Sequence[str]) -> bool:
    """As the classes of a model or dataset without names are."""
    return list(names) == numbered(len(names))


def format_names(names: Sequence[str]) -> str:
    """The text of a .names file."""
    return "".join(" ".join(name.split()) + "\n" for name in names)


def read_data(path: StrPath) -> Section:
    """The settings of a .data file. Read one with `get(key, str)`."""
    return parse(read_text(path, MAX_CFG_BYTES, CfgError), str(path), headless=True)[0][0]


def names_file_of(data: Section) -> Path:
    key = "names" if "names" in data.entries else "labels"
    if not (reference := data.get(key, str)):
        raise data.error("there is no names= line. Add one, or give the names file itself.")
    if not (path := find_referenced(reference, Path(data.source))):
        raise data.error(f"the names file {reference} is missing. Correct the path, or put it beside this file.", key)
    return path


def _name(line: str) -> str:
    """A line without what editors and spreadsheets add. `C#` and `item #2` are names, but ` # ` starts a comment."""
    name = re.split(r"\s#\s", line.strip(), maxsplit=1)[0].rstrip(",; \t")
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def normalized_name(name: str) -> str:
    """Without what may differ between two names of one class: case, separators and how accents are encoded."""
    bare = re.sub(r"[\s_]|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFC", name).casefold())
    return _SYNONYMS.get(bare, bare)


def numbering(names: Sequence[str]) -> Callable[[str], int]:
    """A function that gives a name's number, or LEFT_OUT. An exact match goes before a loose one."""
    backwards = list(enumerate(names))[::-1]
    exact, loose = {name: at for at, name in backwards}, {normalized_name(name): at for at, name in backwards}
    return lambda name: exact[name] if name in exact else loose.get(normalized_name(name), LEFT_OUT)
