"""Detections in the forms that Darknet's binding gives, old and new."""

from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_int, cast
from dataclasses import dataclass
from typing import Any, NamedTuple

from darkparse.binding.images import IMAGE, load_image
from darkparse.binding.networks import METADATA, NetworkHandle
from darkparse.binding.showing import Row
from darkparse.detection.results import Box, Detections
from darkparse.errors import ModelError


class BOX(NamedTuple):
    """Centre and size."""

    x: float
    y: float
    w: float
    h: float


@dataclass
class DETECTION:
    """A box, with a score for each class that is 0 unless it passed."""

    bbox: BOX
    classes: int
    prob: list[float]


class _Candidates(list[DETECTION]):
    """What `get_network_boxes` gives: one entry a box, however many of its classes passed."""

    def __init__(self, found: Detections) -> None:
        self.found = found
        self._by_box = {box.xyxy: DETECTION(_centred(box), len(found.class_names), []) for box in found}
        super().__init__(self._by_box.values())
        self.keep(found)

    def keep(self, found: Detections) -> None:
        for entry in self:
            entry.prob = [0.0] * entry.classes
        for box in found:
            self._by_box[box.xyxy].prob[box.class_id] = box.confidence


def detect_image(
    network: NetworkHandle,
    class_names: Sequence[Any] | METADATA,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> list[Row]:
    """Rows of name, percent as text, and centre and size in the image's pixels, sorted by that text.

    Given what `load_meta` returns in place of names, it answers as the older binding did: see `detect`.
    """
    found = network.boxes(network.run(image, "stretch"), (image.w, image.h), "stretch", thresh, hier_thresh)
    names = class_names.names if isinstance(class_names, METADATA) else class_names
    kept = found.suppress(nms) if nms else found
    rows = [(names[box.class_id], box.confidence, tuple(_centred(box))) for box in kept if box.class_id < len(names)]
    return rows if isinstance(class_names, METADATA) else sorted(decode_detection(rows), key=lambda row: row[1])


def detect(
    net: NetworkHandle,
    meta: METADATA,
    image: Any,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> list[Row]:
    """For an image's path: rows of name as bytes, score from 0 to 1, and centre and size, best first."""
    return detect_image(net, meta, image if isinstance(image, IMAGE) else load_image(image), thresh, hier_thresh, nms)


def get_network_boxes(
    net: NetworkHandle,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    class_map: Any,
    relative: int,
    num: Any,
    letter: int = 0,
) -> _Candidates:
    """The boxes of the last `predict_image`, before NMS. Their count is stored through the pointer `num`."""
    if class_map:
        raise ModelError("get_network_boxes cannot map classes. Pass None for the map.")
    if not net.outputs:
        raise ModelError("The network has not run yet. Call predict_image before get_network_boxes.")
    found = _Candidates(net.boxes(net.outputs, (w, h), "letterbox" if letter else "stretch", thresh, hier))
    for entry in found if relative else ():
        entry.bbox = BOX(*(value / length for value, length in zip(entry.bbox, (w, h, w, h), strict=True)))
    cast(num, POINTER(c_int))[0] = len(found)
    return found


def do_nms_sort(dets: _Candidates, num: int, classes: int, thresh: float) -> None:
    """Zero each score whose box overlaps a better one of that class."""
    dets.found = dets.found.suppress(thresh)
    dets.keep(dets.found)


def free_detections(dets: _Candidates, num: int) -> None:
    """Python frees them."""


def remove_negatives(detections: Sequence[DETECTION], class_names: Sequence[Any], num: int) -> list[Row]:
    """A row for each score above 0."""
    pairs = ((entry, pair) for entry in detections[:num] for pair in zip(class_names, entry.prob, strict=False))
    return [(name, score, tuple(entry.bbox)) for entry, (name, score) in pairs if score > 0]


def decode_detection(detections: Iterable[Row]) -> list[Row]:
    """The same rows with each score as a percentage, in text."""
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in detections]


def _centred(box: Box) -> BOX:
    left, top, right, bottom = box.xyxy
    return BOX((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
