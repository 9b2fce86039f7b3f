"""Darknet's Python binding, `darknet.py`, on darkparse's engine: `from darkparse import binding as darknet`.

It follows AlexeyAB's fork, older and newer, and has what scripts use of pjreddie's and hank-ai's.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_void_p, cast, pointer
from typing import Any, NoReturn

import numpy as np

from darkparse.binding.library import (
    BOX,
    DETECTION,
    DETNUMPAIR,
    IMAGE,
    METADATA,
    NetworkHandle,
    copy_image_from_bytes,
    do_nms_obj,
    do_nms_sort,
    free_batch_detections,
    free_detections,
    free_image,
    free_network_ptr,
    free_ptrs,
    get_network_boxes,
    init_cpu,
    letterbox_image,
    load_image,
    load_meta,
    load_net,
    load_net_custom,
    make_boxes,
    make_image,
    make_probs,
    network_detect,
    network_dimensions,
    network_height,
    network_predict,
    network_predict_batch,
    network_width,
    num_boxes,
    predict_image,
    predict_image_letterbox,
    rgbgr_image,
    set_gpu,
    set_verbose,
    show_version_info,
)
from darkparse.binding.redirect import Library, install
from darkparse.detection import drawing
from darkparse.detection.criteria import Criteria
from darkparse.detection.geometry import Placement
from darkparse.detection.preprocessing import Pixels, Plane
from darkparse.messages import printable
from darkparse.sources.images import as_pixels

# Scripts that say `from darknet import *` count on getting the names from ctypes too.
__all__ = [
    "BOX", "DETECTION", "DETNUMPAIR", "IMAGE", "METADATA", "POINTER", "array_to_image", "bbox2points", "byref",
    "c_array", "c_char_p", "c_float", "c_int", "c_void_p", "cast", "class_colors", "classify", "copy_image_from_bytes",
    "decode_detection", "detect", "detect_image", "do_nms_obj", "do_nms_sort", "draw_boxes", "free_batch_detections",
    "free_detections", "free_image", "free_network_ptr", "free_ptrs", "get_network_boxes", "init_cpu", "install",
    "letterbox_image", "lib", "load_image", "load_meta", "load_net", "load_net_custom", "load_network", "make_boxes",
    "make_image", "make_network_boxes", "make_probs", "network_detect", "network_dimensions", "network_height",
    "network_predict", "network_predict_batch", "network_width", "num_boxes", "performDetect", "pointer", "predict",
    "predict_image", "predict_image_letterbox", "print_detections", "remove_negatives", "rgbgr_image", "set_gpu",
    "set_verbose", "show_version_info",
]  # fmt: skip

Row = tuple[Any, Any, tuple[float, ...]]
"""A name, a score, and a box's centre and size."""

Colours = dict[Any, tuple[int, ...]]

lib = Library()
predict, make_network_boxes = network_predict, make_boxes
darknet = python = sys.modules[__name__]  # scripts that lie beside a clone import `darknet.python.darknet`

# What `performDetect` has loaded, which scripts go on to use.
netMain: NetworkHandle | None = None
metaMain: METADATA | None = None
altNames: list[str] | None = None


def load_network(
    config_file: Any, data_file: Any, weights: Any, batch_size: int = 1
) -> tuple[NetworkHandle, list[str], Colours]:
    """The network, its class names, and a colour for each name."""
    network = NetworkHandle(config_file, weights, data_file)
    return network, list(network.model.names), class_colors(network.model.names)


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
    network.require_detector()
    model, outputs = network.model, network.run(image, "stretch")
    criteria = Criteria((thresh,) * len(model.names), iou=1, hier=hier_thresh, clip=False)
    found = model.decode(outputs, [Placement.of((image.w, image.h), model.size, "stretch")], criteria)[0]
    names = class_names
    if isinstance(class_names, METADATA):
        names = altNames if class_names is metaMain and altNames else class_names.names
    rows: list[Row] = [
        (names[class_id], score, ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top))
        for (left, top, right, bottom), score, class_id, _ in (found.suppress(nms) if nms else found)
        if class_id < len(names)
    ]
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
    is_path = isinstance(image, str | bytes | os.PathLike | c_char_p)
    return detect_image(net, meta, load_image(image) if is_path else image, thresh, hier_thresh, nms)


def performDetect(
    imagePath: Any = "data/dog.jpg",
    thresh: float = 0.25,
    configPath: Any = "./cfg/yolov4.cfg",
    weightPath: Any = "yolov4.weights",
    metaPath: Any = "./cfg/coco.data",
    showImage: bool = True,
    makeImageOnly: bool = False,
    initOnly: bool = False,
) -> list[Row] | dict[str, Any] | None:
    """The rows of `detect`, or with `showImage` a dict that holds them. As in Darknet, the first model is kept."""
    global netMain, metaMain, altNames
    netMain, metaMain = netMain or load_net(configPath, weightPath), metaMain or load_meta(metaPath)
    altNames = altNames or [name.decode() for name in metaMain.names]
    if initOnly:
        return None
    rows = detect(netMain, metaMain, imagePath, thresh)
    if not showImage:
        return rows
    captions = [f"{name}: {np.rint(100 * score)}%" for name, score, _ in rows]
    for caption in captions:
        print(printable(caption))
    rgb = np.ascontiguousarray(as_pixels(os.fsdecode(imagePath))[..., ::-1])
    draw_boxes(decode_detection(rows), rgb, class_colors(altNames))
    if not makeImageOnly:
        from PIL import Image

        Image.fromarray(rgb).show()
    return {"detections": rows, "image": rgb, "caption": "\n<br/>".join(captions)}


def classify(net: NetworkHandle, meta: METADATA, im: IMAGE) -> list[tuple[bytes, float]]:
    """Every class's name and score, best first."""
    net.model.check_ranking(meta.classes)
    return sorted(zip(meta.names, predict_image(net, im) or (), strict=False), key=lambda row: -row[1])


def c_array(ctype: Any, values: Any) -> Any:
    return (ctype * len(values))(*values)


def array_to_image(arr: Any) -> tuple[IMAGE, Plane]:
    """An IMAGE of [height, width, channels] values up to 255, in the same order of colours, and its floats."""
    floats = arr.transpose(2, 0, 1).astype(np.float32).ravel() / np.float32(255)
    return IMAGE(arr.shape[1], arr.shape[0], arr.shape[2], floats.ctypes.data_as(POINTER(c_float))), floats


def remove_negatives(detections: Sequence[DETECTION], class_names: Sequence[Any], num: int) -> list[Row]:
    """A row for each score above 0."""
    pairs = ((one.bbox, pair) for one in detections[:num] for pair in zip(class_names, one.prob, strict=False))
    return [(name, score, (box.x, box.y, box.w, box.h)) for box, (name, score) in pairs if score > 0]


def decode_detection(detections: Iterable[Row]) -> list[Row]:
    """The same rows with each score as a percentage, in text."""
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in detections]


def bbox2points(bbox: Sequence[float]) -> tuple[int, ...]:
    """Left, top, right and bottom, rounded."""
    x, y, width, height = map(float, bbox)
    return tuple(map(round, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))


def class_colors(names: Iterable[Any]) -> Colours:
    return {name: drawing.class_colour(number) for number, name in enumerate(names)}


def print_detections(detections: Iterable[Row], coordinates: bool = False) -> None:
    """As in Darknet, what is printed as left_x and top_y is the box's centre."""
    print("\nObjects:")
    for name, percent, box in detections:
        place = "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})".format(*box)
        print(f"{printable(str(name))}: {percent}%{place if coordinates else ''}")


def draw_boxes(detections: Iterable[Row], image: Pixels, colors: Colours) -> Pixels:
    """Draw on the array itself, and return it."""
    rows = sorted(detections, key=lambda row: -float(row[1]))
    ids = {name: number for number, name in enumerate(colors)}
    boxes = [(bbox2points(box), float(percent) / 100, ids[name], str(name)) for name, percent, box in rows]
    is_plain = image.shape[2:] == (3,)
    drawn = drawing.draw_boxes(as_pixels(image), boxes, colours=dict(enumerate(colors.values())), in_place=is_plain)
    if not is_plain:  # as OpenCV draws for Darknet's binding, grey takes a colour's first value
        channels = np.atleast_3d(image)[..., :3]
        channels[...] = drawn[..., : channels.shape[2]]
    return image


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"darkparse.binding has no '{name}'. Use detect_image, or darkparse.load for more control.")
