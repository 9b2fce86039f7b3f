"""How a dataset's boxes fit a network: their sizes in its input, and those that it cannot learn."""

from collections.abc import Callable

import numpy as np

from darkparse.darknet.layers.heads import Yolo
from darkparse.darknet.network import Network
from darkparse.darknet.reader import read_network
from darkparse.datasets.faults import FaultKind, Faults, Place
from darkparse.datasets.kmeans import shape_iou
from darkparse.datasets.labels import Doubles, Flags, Indices, Labels
from darkparse.detection.geometry import Placement, choose_resize
from darkparse.files.paths import StrPath
from darkparse.sources.images import image_size

LEAST_PIXELS = 3  # of the input, in width and in height

_BLOCK = 2**16


def network_of(model: StrPath | Network) -> Network:
    """The layers of a cfg, a converted file or a named model. No weights are needed."""
    if isinstance(model, Network):
        return model
    from darkparse.graph.metadata import read_body  # protobuf is slow to load, and only a cfg calls for it
    from darkparse.zoo.locate import locate

    files = locate(model, download=False)
    return read_body(files.model)[0].network if files.converted else read_network(files.model)


def sizes_in_input(labels: Labels, size: tuple[int, int], resize: str | None, sizes: Indices | None = None) -> Doubles:
    """[n, 2] widths and heights of the boxes, in pixels of an input of `size`. `sizes` are those of the images."""
    if resize != "letterbox":
        return labels.box[:, 2:] * np.array(size, np.float64)
    images = map(image_size, labels.images) if sizes is None else sizes.tolist()
    scaled = [Placement.of((w, h), size, "letterbox").scaled if w else size for w, h in images]
    return np.asarray(labels.box[:, 2:] * np.array(scaled, np.float64).reshape(-1, 2)[labels.image_id])


def check_fit(
    labels: Labels, network: Network, place: Callable[[int], Place], faults: Faults, sizes: Indices | None = None
) -> None:
    pixels = sizes_in_input(labels, network.size, choose_resize(network), sizes)
    width, height = network.size

    def described(row: int) -> str:
        return f"this box is {pixels[row, 0]:.1f}x{pixels[row, 1]:.1f} pixels of the {width}x{height} input"

    small = (pixels < LEAST_PIXELS).any(1) & ~labels.ignored
    remedy = "Use a larger input, or cut the images into tiles."
    faults.add_rows(FaultKind.TOO_SMALL, small, place, lambda row: f"{described(row)}, too small to learn", remedy)
    faults.add_rows(
        FaultKind.NO_HEAD,
        ~_owned(pixels, network) & ~labels.ignored,
        place,
        lambda row: f"{described(row)}, and the anchor that fits it best is in no head's mask",
        f"Add that anchor to a mask in {network.source}, or remove it.",
    )


def warn_of_misfits(labels: Labels, network: Network) -> None:
    faults = Faults()
    check_fit(labels, network, lambda row: Place(labels.images[labels.image_id[row]]), faults)
    faults.warn()


def learners(head: Yolo, pixels: Doubles, iou_thresh: float) -> Flags:
    """[box, the head's anchor]: a box is learnt by the best anchor of all heads, and by any that fits well enough."""
    fit = shape_iou(pixels, np.array(head.rival_sizes))
    learns: Flags = (fit > iou_thresh) | (fit.argmax(1)[:, None] == np.arange(fit.shape[1]))
    return learns[:, list(head.anchor_numbers)]


def _owned(pixels: Doubles, network: Network) -> Flags:
    owned = np.zeros(len(pixels), bool)
    for head, placed in network.heads:
        if not isinstance(head, Yolo):
            return np.ones(len(pixels), bool)
        enough = placed.section.get("iou_thresh", float, 1.0)
        for start in range(0, len(pixels), _BLOCK):
            owned[start : start + _BLOCK] |= learners(head, pixels[start : start + _BLOCK], enough).any(1)
    return owned
