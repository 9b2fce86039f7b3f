"""The table of label formats, including those that darkparse can only name.

To add a format, write a function that adds a file's labels to a `LabelTable`, and give it a row in `FORMATS`. A reader
only parses: `validation.py` checks the boxes and classes of all formats alike.
"""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from darkparse.datasets.faults import FaultError, FaultKind, Faults, Place
from darkparse.datasets.formats import json_files, text_files, xml_files
from darkparse.datasets.formats.table import LabelTable
from darkparse.errors import DatasetError
from darkparse.files.reading import read_start, read_text

MAX_LABEL_FILE_BYTES = 20_000_000
MAX_ANNOTATION_FILE_BYTES = 2_000_000_000

_START = 2**16  # bytes of a file in which its signature is sought
_NUMBER = r"[ \t]+-?[\d.]+"


class LabelFormat(NamedTuple):
    """A label file holds the labels of one image, and an annotation file those of many.

    `signature` is a pattern near the start of such a file. With a `folder`, it counts only in a folder of that name.
    """

    name: str
    suffixes: str
    signature: str | None
    read_label_file: Callable[[str, Path, int, LabelTable], None] | None = None
    read_annotation_file: Callable[[str, Path, LabelTable], None] | None = None
    folder: str | None = None

    @property
    def is_read(self) -> bool:
        return bool(self.read_label_file or self.read_annotation_file)


# A file is in the first format whose signature it has. Without any, it is in the first that reads its suffix.
FORMATS = (
    LabelFormat("Darknet's text", ".txt", None, text_files.read_darknet),
    LabelFormat("KITTI's text", ".txt", rf"\A[A-Za-z]\w*({_NUMBER}){{14}}"),
    LabelFormat("DOTA's text", ".txt", rf"\Aimagesource:|\A[\d.]+({_NUMBER}){{7}} [A-Za-z]"),
    LabelFormat("Keras YOLO's text", ".txt", r"\A\S+\.\w+ \d+(,\d+){4}\s"),
    LabelFormat("OIDv4's text", ".txt", r'(?m)^[ \t"]*[^\W\d].*\d[\W_]*$', text_files.read_oid, folder="label"),
    LabelFormat("VOC's XML", ".xml", r"(?i)<annotation[\s>/]", xml_files.read_voc),
    LabelFormat("CVAT's XML", ".xml", r"<annotations[\s>/]", read_annotation_file=xml_files.read_cvat),
    LabelFormat("dlib's XML", ".xml", r"<dataset>"),
    LabelFormat("LabelMe's JSON", ".json", r'"shapes"\s*:|"imageData"\s*:', json_files.read_labelme),
    LabelFormat("VGG Image Annotator's JSON", ".json", r'"_via_|"shape_attributes"'),
    LabelFormat("Label Studio's JSON", ".json", r'"from_name"|"rectanglelabels"'),
    LabelFormat("Create ML's JSON", ".json", r'\A\s*\[[\s\S]*"coordinates"\s*:'),
    LabelFormat("Supervisely's JSON", ".json", r'"classTitle"'),
    LabelFormat("VoTT's JSON", ".json", r'"asset"\s*:'),
    LabelFormat("Datumaro's JSON", ".json", r'"dm_format_version"|"label_id"'),
    LabelFormat("BDD100K's JSON", ".json", r'"box2d"'),
    LabelFormat(
        "COCO's JSON",
        ".json",
        r'\A[^[{]*\{[\s\S]*"(images|annotations|categories)"\s*:\s*\[',
        read_annotation_file=json_files.read_coco,
    ),
    LabelFormat("Open Images' CSV", ".csv .tsv", r"ImageID\W.*LabelName"),
    LabelFormat("VGG Image Annotator's CSV", ".csv .tsv", r"region_shape_attributes"),
    LabelFormat(
        "TensorFlow's CSV",
        ".csv .tsv",
        r"(?im)^(?=.*x[ _]?min)(?=.*y[ _]?max)",
        read_annotation_file=text_files.read_csv,
    ),
    LabelFormat("RetinaNet's CSV", ".csv .tsv", r"\A[^,\n]+\.\w+(,[\d.]+){4},[^,\n]+\r?\n"),
    LabelFormat("TensorFlow's TFRecord", ".tfrecord .record", ""),
    LabelFormat("MATLAB's data", ".mat", ""),
)

BY_SUFFIX = {
    suffix: [one for one in FORMATS if suffix in one.suffixes.split()]
    for known in FORMATS
    for suffix in known.suffixes.split()
}


def _first_that(reads: Callable[[LabelFormat], object]) -> dict[str, LabelFormat]:
    return {suffix: first for suffix, formats in BY_SUFFIX.items() if (first := next(filter(reads, formats), None))}


LABEL_FILE_FORMATS = _first_that(lambda one: one.read_label_file)  # of an image's several files, the first is read
ANNOTATION_FILE_FORMATS = _first_that(lambda one: one.read_annotation_file)

LabelFiles = Sequence[str | None]
"""A file for each image, or None. Strings take a fraction of the memory and time of paths."""


def format_of(path: Path, text: str | None = None) -> LabelFormat | None:
    """The format whose signature a file has."""
    if not (formats := BY_SUFFIX.get(path.suffix.lower())):
        return None
    if text is None:
        start = read_start(path, _START, DatasetError)
        text = start.decode(json.detect_encoding(start), "replace")
    for one in formats:
        is_signed = one.signature is not None and re.search(one.signature, text[:_START])
        if is_signed and one.folder in (None, path.parent.name.lower()):
            return one
    return None


def unsupported(path: Path, name: str) -> FaultError:
    place, remedy = Place(path, 1 if path.is_file() else None), "Export the labels as YOLO text, COCO JSON or VOC XML."
    return FaultError(place, f"this is {name}, which darkparse does not read", remedy)


def read_label_files(files: LabelFiles, faults: Faults) -> LabelTable:
    table = LabelTable(faults, list(files))
    for image, file in enumerate(files):
        if file:
            path = Path(file)
            try:
                text, found = _text_and_format(path, MAX_LABEL_FILE_BYTES, LABEL_FILE_FORMATS)
                if not found.read_label_file:
                    problem = f"this is {found.name}, a whole dataset"
                    raise FaultError(Place(path, 1), problem, "Give this file as the dataset.")
                found.read_label_file(text, path, image, table)
            except DatasetError as error:
                faults.add_error(FaultKind.UNREADABLE_LABELS, path, error)
    return table


def read_annotation_file(path: Path, faults: Faults, subset: str | None = None) -> LabelTable:
    text, found = _text_and_format(path, MAX_ANNOTATION_FILE_BYTES, ANNOTATION_FILE_FORMATS)
    if not found.read_annotation_file:
        problem = f"this is not a dataset, but one image's labels in {found.name}"
        raise FaultError(Place(path), problem, "Give the images' folder.")
    table = LabelTable(faults, [], subset)
    found.read_annotation_file(text, path, table)
    return table


def subsets_of(path: Path) -> set[str]:
    """The names of the splits inside an annotation file. Only a CVAT project has any."""
    if path.suffix.lower() != ".xml":
        return set()
    return xml_files.cvat_subsets(read_text(path, MAX_ANNOTATION_FILE_BYTES, DatasetError))


def _text_and_format(path: Path, limit: int, defaults: dict[str, LabelFormat]) -> tuple[str, LabelFormat]:
    text = read_text(path, limit, DatasetError)
    found = format_of(path, text) or defaults[path.suffix.lower()]
    if not found.is_read:
        raise unsupported(path, found.name)
    return text, found
