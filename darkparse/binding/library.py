"""The functions of libdarknet, on darkparse's engine.

Structures are Python objects with the same fields, so they suit every fork's layout and nothing has to be freed.
"""

import os
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_float, c_int, c_uint8, c_void_p, cast
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from darkparse.darknet.names import names_file_of, read_data, read_names
from darkparse.detection import formulas, nms
from darkparse.detection.decoder import by_anchor
from darkparse.detection.geometry import Placement, Resize, from_letterbox
from darkparse.detection.ops import ARRAYS
from darkparse.detection.preprocessing import Pixels, Plane, network_input
from darkparse.errors import ModelError, SourceError, warn
from darkparse.model import Model
from darkparse.sources.images import as_pixels
from darkparse.sources.opencv import cv2
from darkparse.zoo.loading import load_body
from darkparse.zoo.locate import files_at


@dataclass
class BOX:
    """Centre and size."""

    x: float = 0
    y: float = 0
    w: float = 0
    h: float = 0


@dataclass
class DETECTION:
    """A box, with a score for each class that is 0 unless it passed the threshold."""

    bbox: BOX
    classes: int
    prob: list[float]
    objectness: float
    best_class_idx: int


class DETNUMPAIR(NamedTuple):
    num: int
    dets: list[DETECTION]


class METADATA(NamedTuple):
    classes: int
    names: list[bytes]


class IMAGE:
    """It holds 8-bit pixels until a script gives or asks for `data`: planes of floats from 0 to 1, red first."""

    def __init__(self, w: int, h: int, c: int, data: Any = None) -> None:
        if min(w, h) < 1 or c not in (1, 3, 4):
            raise SourceError(f"An image needs a size above 0 and 1, 3 or 4 channels, not {w}x{h}x{c}.")
        self.w, self.h, self.c = w, h, c
        self._pixels: Pixels = np.zeros((h, w, c), np.uint8)  # blue first
        self._data = data

    @property
    def data(self) -> Any:
        if self._data is None:
            self._data = _pointer(_planes(self._pixels))
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        self._data = data

    def planes(self) -> Plane:
        """A view of `data`."""
        return _floats(self.data, self.c, self.h, self.w)

    def fill(self, pixels: Pixels) -> None:
        if self._data is None:
            self._pixels = pixels
        else:
            self.planes()[...] = _planes(pixels)

    def preprocessed(self, channels: int, size: tuple[int, int], rule: Resize) -> Plane:
        pixels = self._pixels
        if self._data is not None:
            planes = self.planes()
            if (self.c, self.w, self.h) == (channels, *size):
                return planes
            pixels = _swapped(np.ascontiguousarray((planes.transpose(1, 2, 0) * 255).round().clip(0, 255), np.uint8))
        return network_input(as_pixels(pixels), channels, size, rule)[0]


class NetworkHandle:
    """What scripts pass around as a pointer. As in Darknet, it keeps the outputs of its last run."""

    def __init__(self, cfg: Any, weights: Any, data: Any = None) -> None:
        files = files_at(_path(cfg), weights and _path(weights))
        self.model = Model(load_body(files, data=data and _path(data)), files)
        self.model.settle()
        self.outputs: Sequence[Plane] = ()

    def run(self, image: Any, rule: Resize) -> Sequence[Plane]:
        tensor = _image(image).preprocessed(self.model.network.input.channels, self.model.size, rule)
        self.outputs = outputs = self.model.forward(tensor[None])
        return outputs

    def require_detector(self) -> None:
        if not self.model.network.heads:
            raise ModelError(f"{self.model.network.source} is a classifier. Use predict_image or classify.")

    @cached_property
    def grids(self) -> list[formulas.Grid]:
        self.require_detector()
        network = self.model.network
        return [formulas.grid_of(head, placed.shape, network.input) for head, placed in network.heads]

    def candidates(
        self, outputs: Sequence[Plane], size: tuple[int, int], thresh: float, hier: float, relative: int, letter: int
    ) -> list[DETECTION]:
        """As Darknet lists them before NMS: each box whose objectness passes, even if none of its classes does."""
        network, found = self.model.network, []
        placement = Placement.of(size, self.model.size, "letterbox" if letter else "stretch")
        share, scale = np.divide(placement.scaled, placement.input)[:, None], (1, 1) if relative else size
        for grid, (head, _), output in zip(self.grids, network.heads, outputs, strict=True):
            fields = by_anchor(head, output)[0]
            before_classes = fields[:, : head.box_fields].transpose(1, 0, 2).reshape(1, head.box_fields, -1)
            objectness = formulas.objectness(ARRAYS, head, before_classes).ravel()
            chosen = np.flatnonzero(objectness > (thresh if formulas.is_bounded(head) else -np.inf))
            if not len(chosen):
                continue
            anchor, cell = np.divmod(chosen, fields.shape[2])
            t = fields[anchor, :, cell].T[None]
            own_grid = grid._replace(cell=grid.cell[:, chosen], anchor=grid.anchor[:, chosen])
            boxes = np.concatenate(from_letterbox(*formulas.boxes(ARRAYS, head, t, own_grid), share), 1)[0].T
            scores = (formulas.class_factors(ARRAYS, head, t, network.tree, hier)[0] * objectness[chosen]).T
            scores[scores <= thresh] = 0
            best = np.where(scores.any(1), scores.argmax(1), -1)
            columns = (column.tolist() for column in (boxes * (scale * 2), scores, objectness[chosen], best))
            found += [DETECTION(BOX(*box), head.classes, *rest) for box, *rest in zip(*columns, strict=True)]
        return found


def load_net(cfg: Any, weights: Any, clear: int = 0) -> NetworkHandle:
    return NetworkHandle(cfg, weights)


def load_net_custom(cfg: Any, weights: Any, clear: int = 0, batch: int = 1) -> NetworkHandle:
    return NetworkHandle(cfg, weights)


def load_meta(data_file: Any) -> METADATA:
    """The class names that a .data file points at, as bytes."""
    data = read_data(_path(data_file))
    names = read_names(names_file_of(data), data.get("classes", int))
    return METADATA(len(names), [name.encode() for name in names])


def network_width(net: NetworkHandle) -> int:
    return net.model.size[0]


def network_height(net: NetworkHandle) -> int:
    return net.model.size[1]


def network_dimensions(net: NetworkHandle, *pointers: Any) -> tuple[int, int, int]:
    """Width, height and channels, which are also stored through any pointers."""
    dimensions = *net.model.size, net.model.network.input.channels
    for pointer, value in zip(pointers, dimensions, strict=False):
        cast(pointer, POINTER(c_int))[0] = value
    return dimensions


def free_network_ptr(net: NetworkHandle) -> None:
    """Let go of the weights, even if the script keeps `net`."""
    vars(net).clear()


def set_gpu(n: int) -> None:
    """The first GPU that CUDA sees is used if it works, and else the CPU."""
    if n:
        warn(f"GPU {n} was asked for, but the first is used if any. To choose one, set CUDA_VISIBLE_DEVICES={n}.")


def show_version_info() -> None:
    from importlib.metadata import version

    print(f"darkparse {version('darkparse')}, in place of Darknet")


def _nothing_to_do(*_: Any) -> None:
    """Python frees the memory, and there is no verbose mode."""


free_image = free_detections = free_batch_detections = free_ptrs = init_cpu = set_verbose = _nothing_to_do


def make_image(w: int, h: int, c: int) -> IMAGE:
    """A black image."""
    return IMAGE(w, h, c)


def load_image(path: Any, w: int = 0, h: int = 0, c: int = 3) -> IMAGE:
    """An image file in colour, or in grey if `c` is 1, stretched to `w` by `h` if both are given."""
    pixels = as_pixels(_path(path))
    if c == 1 and pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    image = IMAGE(pixels.shape[1], pixels.shape[0], 1 if c == 1 else 3)
    image.fill(np.broadcast_to(np.atleast_3d(pixels), (image.h, image.w, image.c)) if pixels.ndim == 2 else pixels)
    return resize_image(image, w, h) if w and h else image


def copy_image_from_bytes(image: Any, data: Any) -> None:
    """Fill an image from interleaved RGB bytes, or from a pointer to them."""
    image = _image(image)
    size = image.w * image.h * image.c
    is_pointer = isinstance(data, c_char_p | c_void_p) or hasattr(data, "contents")
    values = np.ctypeslib.as_array(cast(data, POINTER(c_uint8)), (size,)) if is_pointer else np.frombuffer(data, "u1")
    if values.size != size:
        raise SourceError(
            f"An image of {image.w}x{image.h}x{image.c} takes {size:,} bytes, not {values.size:,}. "
            "Resize the image to the size that was given to make_image."
        )
    image.fill(_swapped(values.reshape(image.h, image.w, image.c)))


def rgbgr_image(image: Any) -> None:
    """Exchange red and blue, in place."""
    planes = _image(image).planes()
    planes[:3] = planes[2::-1]


def resize_image(image: Any, w: int, h: int) -> IMAGE:
    return IMAGE(w, h, image.c, _pointer(_image(image).preprocessed(image.c, (w, h), "stretch").copy()))


def letterbox_image(image: Any, w: int, h: int) -> IMAGE:
    return IMAGE(w, h, image.c, _pointer(_image(image).preprocessed(image.c, (w, h), "letterbox").copy()))


def predict_image(net: NetworkHandle, image: Any) -> list[float] | None:
    """Run on the image, stretched. A classifier gives its scores; for a detector, call `get_network_boxes` next."""
    return _scores(net, net.run(image, "stretch"))


def predict_image_letterbox(net: NetworkHandle, image: Any) -> list[float] | None:
    return _scores(net, net.run(image, "letterbox"))


def network_predict(net: NetworkHandle, data: Any) -> list[float] | None:
    """`data` points at the network's input."""
    return predict_image(net, IMAGE(*network_dimensions(net), data))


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
) -> list[DETECTION]:
    """The boxes of the last `predict_image`, before NMS. Their count is stored through the pointer `num`."""
    _refuse_map(class_map)
    if not net.outputs:
        raise ModelError("The network has not run yet. Call predict_image before get_network_boxes.")
    found = net.candidates(net.outputs, (w, h), thresh, hier, relative, letter)
    cast(num, POINTER(c_int))[0] = len(found)
    return found


def network_predict_batch(
    net: NetworkHandle,
    images: Any,
    batch_size: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    class_map: Any,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    """`images.data` holds one network input after another."""
    _refuse_map(class_map)
    if (images.w, images.h, images.c) != network_dimensions(net):
        raise SourceError("A batch must have the network's size, {}x{}x{}.".format(*network_dimensions(net)))
    outputs = net.model.forward(_floats(images.data, batch_size, *net.model.network.input))
    each = ([output[row : row + 1] for output in outputs] for row in range(batch_size))
    found = (net.candidates(own, (w, h), thresh, hier, relative, letter) for own in each)
    return [DETNUMPAIR(len(dets), dets) for dets in found]


def do_nms_sort(dets: Sequence[DETECTION], num: int, classes: int, thresh: float) -> None:
    """Zero each score whose box overlaps a better one of that class."""
    if num:
        scores = np.array([one.prob[:classes] for one in dets[:num]])
        row, class_id = np.nonzero(scores)
        kept = nms.suppress(_corners(dets[:num])[row], scores[row, class_id], class_id, thresh)
        for lost in np.delete(np.arange(len(row)), kept):
            dets[row[lost]].prob[class_id[lost]] = 0.0


def do_nms_obj(dets: Sequence[DETECTION], num: int, classes: int, thresh: float) -> None:
    """Zero each box that overlaps one of higher objectness, whatever their classes."""
    alive = [one for one in dets[:num] if one.objectness]
    kept = nms.suppress(_corners(alive), np.array([one.objectness for one in alive]), np.zeros(len(alive), int), thresh)
    for lost in np.delete(np.arange(len(alive)), kept):
        alive[lost].objectness, alive[lost].prob = 0.0, [0.0] * alive[lost].classes


# pjreddie's interface of 2017, in which the script holds a box and a row of scores for every anchor.


class _ScoreRows(list[list[float]]):
    _as_parameter_ = c_void_p()  # scripts cast it for `free_ptrs`


def num_boxes(net: NetworkHandle) -> int:
    return sum(grid.cell.shape[1] for grid in net.grids)


def make_boxes(net: NetworkHandle) -> list[BOX]:
    return [BOX() for _ in range(num_boxes(net))]


def make_probs(net: NetworkHandle) -> _ScoreRows:
    return _ScoreRows([0.0] * len(net.model.names) for _ in range(num_boxes(net)))


def network_detect(
    net: NetworkHandle, image: Any, thresh: float, hier: float, iou: float, boxes: list[BOX], probs: _ScoreRows
) -> None:
    found = net.candidates(net.run(image, "letterbox"), (image.w, image.h), thresh, hier, relative=0, letter=1)
    if iou:
        do_nms_sort(found, len(found), len(net.model.names), iou)
    boxes[: len(found)] = [one.bbox for one in found]
    probs[:] = [one.prob for one in found] + make_probs(net)[len(found) :]


def _path(path: Any) -> str:
    return os.fsdecode(path.value or b"" if isinstance(path, c_char_p) else path)


def _image(image: Any) -> IMAGE:
    """Ours, or a view of the structure that a script has declared."""
    if isinstance(image, IMAGE):
        return image
    if not hasattr(image, "w"):
        raise ModelError(f"An image must come from make_image or load_image, not be a {type(image).__name__}.")
    return IMAGE(image.w, image.h, image.c, image.data)


def _floats(data: Any, *shape: int) -> Plane:
    return np.ctypeslib.as_array(cast(data, POINTER(c_float)), shape)


def _pointer(planes: Plane) -> Any:
    """It keeps the array alive."""
    return planes.ctypes.data_as(POINTER(c_float))


def _planes(pixels: Pixels) -> Plane:
    return np.ascontiguousarray(np.atleast_3d(_swapped(pixels)).transpose(2, 0, 1) / np.float32(255), np.float32)


def _swapped(pixels: Pixels) -> Pixels:
    """A copy with red and blue exchanged."""
    code = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}.get(pixels.shape[2])
    return cv2.cvtColor(pixels, code) if code else pixels.copy()


def _scores(net: NetworkHandle, outputs: Sequence[Plane]) -> list[float] | None:
    return None if net.model.network.heads else outputs[0].ravel().tolist()


def _corners(dets: Sequence[DETECTION]) -> nms.Floats:
    return nms.corners(np.array([(one.bbox.x, one.bbox.y, one.bbox.w, one.bbox.h) for one in dets]).reshape(-1, 4))


def _refuse_map(class_map: Any) -> None:
    if class_map:
        raise ModelError("The binding cannot map classes. Pass None for the map.")
