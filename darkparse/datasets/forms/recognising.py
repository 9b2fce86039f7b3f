"""Telling the forms of label files apart, including those that darkparse does not read."""

import json
import re
from pathlib import Path

from darkparse.datasets.faults import FaultError, Place
from darkparse.errors import DatasetError
from darkparse.files.reading import read_start

COCO, CVAT, CSV, VOC, LABELME, TEXT = (
    "COCO's JSON", "CVAT's XML", "TensorFlow's CSV", "VOC's XML", "LabelMe's JSON", "Darknet's text"
)  # fmt: skip
CATALOGUE_FORMS = {".json": COCO, ".xml": CVAT, ".csv": CSV, ".tsv": CSV}
IMAGE_FORMS = {".txt": TEXT, ".xml": VOC, ".json": LABELME}  # where an image has several, the first is read
READ_FORMS = {*CATALOGUE_FORMS.values(), *IMAGE_FORMS.values()}

_START = 2**16
_NUMBER = r"[ \t]+-?[\d.]+"
# For each suffix, the first of these patterns that is found near a file's start names its form.
_SIGNS = {
    ".xml": {VOC: r"(?i)<annotation[\s>/]", CVAT: r"<annotations[\s>/]", "dlib's XML": r"<dataset>"},
    ".json": {
        LABELME: r'"shapes"\s*:|"imageData"\s*:',
        "VGG Image Annotator's JSON": r'"_via_|"shape_attributes"',
        "Label Studio's JSON": r'"from_name"|"rectanglelabels"',
        "Create ML's JSON": r'\A\s*\[[\s\S]*"coordinates"\s*:',
        "Supervisely's JSON": r'"classTitle"',
        "VoTT's JSON": r'"asset"\s*:',
        "Datumaro's JSON": r'"dm_format_version"|"label_id"',
        "BDD100K's JSON": r'"box2d"',
        COCO: r'\A\s*\{[\s\S]*"(images|annotations|categories)"\s*:\s*\[',
    },
    ".csv": {
        "Open Images' CSV": r"ImageID\W.*LabelName",
        "VGG Image Annotator's CSV": r"region_shape_attributes",
        CSV: r"(?im)^(?=.*x[ _]?min)(?=.*y[ _]?max)",
        "RetinaNet's CSV": r"\A[^,\n]+\.\w+(,[\d.]+){4},[^,\n]+\r?\n",
    },
    ".txt": {
        "KITTI's text": rf"\A[A-Za-z]\w*({_NUMBER}){{14}}",
        "DOTA's text": rf"\Aimagesource:|\A[\d.]+({_NUMBER}){{7}} [A-Za-z]",
        "Keras YOLO's text": r"\A\S+\.\w+ \d+(,\d+){4}\s",
    },
    ".tfrecord": {"TensorFlow's TFRecord": ""},
    ".record": {"TensorFlow's TFRecord": ""},
    ".mat": {"MATLAB's data": ""},
}
_SIGNS[".tsv"] = _SIGNS[".csv"]
LABEL_SUFFIXES = frozenset(_SIGNS)


def form_of(path: Path, text: str | None = None) -> str | None:
    """The form that a file is evidently in. Darknet's text has no sign of its own."""
    if not (signs := _SIGNS.get(path.suffix.lower())):
        return None
    if text is None:
        start = read_start(path, _START, DatasetError)
        text = start.decode(json.detect_encoding(start), "replace")
    return next((form for form, sign in signs.items() if re.search(sign, text[:_START])), None)


def unread_form(path: Path, form: str) -> FaultError:
    remedy = "Export the labels as YOLO text, COCO JSON or VOC XML."
    return FaultError(
        Place(path, 1 if path.is_file() else None), f"this is {form}, which darkparse does not read", remedy
    )
