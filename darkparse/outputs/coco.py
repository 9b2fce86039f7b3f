"""Results in COCO's format, whose ids must match those of the annotations that they are scored against."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from darkparse.darknet.names import LEFT_OUT, numbering
from darkparse.errors import DatasetError
from darkparse.files.paths import StrPath
from darkparse.files.reading import read_text
from darkparse.outputs.formats import Format, json_array
from darkparse.outputs.frame import Frame
from darkparse.outputs.places import OutputNames, absolute
from darkparse.sources.listing import Input

MAX_ANNOTATIONS_BYTES = 2_000_000_000

_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

Id = int | str


def coco_format(inputs: Sequence[Input], names: Sequence[str], annotations: StrPath | None = None) -> Format:
    output_names = OutputNames.of(inputs)
    is_coco = len(names) == len(_COCO_IDS) and (names[0], names[-1]) == ("person", "toothbrush")
    category_ids: Sequence[Id | None] = _COCO_IDS if is_coco else range(1, len(names) + 1)
    image_id: Callable[[Frame], Id] = _own_ids(inputs, output_names)
    if annotations:
        image_ids, category_ids = _annotated_ids(annotations, inputs, names)
        image_id = lambda frame: image_ids[frame.origin.location]  # noqa: E731

    def elements(frame: Frame) -> list[dict[str, Any]]:
        image = {"image_id": image_id(frame), "file_name": output_names.name(frame.origin).as_posix()}
        return [
            {
                **image,
                "category_id": category_ids[class_id],
                "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                "score": round(confidence, 6),
            }
            for (x1, y1, x2, y2), confidence, class_id, _ in frame.detections
            if category_ids[class_id] is not None
        ]

    return json_array(elements)


def _own_ids(inputs: Sequence[Input], output_names: OutputNames) -> Callable[[Frame], Id]:
    """The first of these that tells all images apart: COCO's number in the name, the stem, the mirrored path."""
    if len(inputs) == 1 and inputs[0].kind != "image":
        return lambda frame: frame.index or 0

    def number(origin: Input) -> int | None:
        match = re.fullmatch(r"(?:COCO_\w+_)?([0-9]{1,18})", output_names.name(origin).stem)
        return int(match[1]) if match else None

    if all(origin.kind == "image" for origin in inputs):
        images = len(set(map(output_names.name, inputs)))
        if len(set(map(number, inputs)) - {None}) == images:
            return lambda frame: number(frame.origin) or 0
        if len({output_names.name(origin).stem for origin in inputs}) == images:
            return lambda frame: output_names.name(frame.origin).stem
    return lambda frame: output_names.name(frame.origin).as_posix() + ("" if frame.index is None else f"#{frame.index}")


def _annotated_ids(
    path: StrPath, inputs: Sequence[Input], names: Sequence[str]
) -> tuple[dict[str, Id], list[Id | None]]:
    """Images are matched by the end of their paths, and classes by name."""
    by_path: dict[tuple[str, ...], list[Id]] = defaultdict(list)
    try:
        content = json.loads(read_text(path, MAX_ANNOTATIONS_BYTES, DatasetError))
        for image in content["images"]:
            by_path[PurePosixPath(image["file_name"].replace("\\", "/")).parts].append(image["id"])
        ids = [category["id"] for category in content["categories"]]
        number_of = numbering([category["name"] for category in content["categories"]])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DatasetError(f"{path} is not a COCO annotation file. Give one with images and categories.") from None
    category_ids = [None if at == LEFT_OUT else ids[at] for at in map(number_of, names)]
    if not any(number is not None for number in category_ids):
        raise DatasetError(f"{path} has none of the model's classes. Name them as it does, with --names.")
    image_ids: dict[str, Id] = {}
    owners: dict[Id, tuple[str, ...]] = {}
    for origin in inputs:
        parts = Path(absolute(origin.location)).parts
        found = next((by_path[parts[at:]] for at in range(len(parts)) if parts[at:] in by_path), [])
        if len(found) != 1 or origin.kind != "image":
            raise DatasetError(f"{path} lists {origin.name} {len(found)} times. Give the images that it describes.")
        if (other := owners.setdefault(found[0], parts)) != parts:
            raise DatasetError(
                f"{Path(*other)} and {origin.name} both match image {found[0]} of {path}. Leave one out."
            )
        image_ids[origin.location] = found[0]
    return image_ids, category_ids
