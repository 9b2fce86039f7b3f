"""YOLOv2's dimension clusters, which are the anchors that fit a dataset best, and how its boxes fit a network."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from darkparse.darknet.layers.heads import AnchoredHead, Region, Yolo
from darkparse.darknet.network import Network
from darkparse.darknet.reader import read_network
from darkparse.darknet.sizes import Size, as_size
from darkparse.datasets.faults import FaultKind, Faults
from darkparse.datasets.labels import Doubles, Flags, Indices, Labels
from darkparse.datasets.reader import Dataset, Split, read_dataset
from darkparse.detection.geometry import Placement, choose_resize
from darkparse.errors import DatasetError, ModelError
from darkparse.files.paths import StrPath
from darkparse.sources.images import image_size

SWEEP_UP_TO = 15
LEAST_PIXELS = 3  # of the input, in a box's width and in its height
MAX_CLUSTERS = 100

_STARTS = 20
_ROUNDS = 100
_SAMPLE = 3000  # boxes that the starts compete on
_FINAL_SAMPLE = 50_000  # boxes that the winner is refined on
_BLOCK = 2**13
_YOLOV2_SIZE, _YOLOV2_STRIDE, _YOLOV2_ANCHORS = 416, 32, 5
# Faster R-CNN: three areas at three aspect ratios, in an image whose shorter side is 600 pixels.
_FASTER_RCNN = np.array([(side * ratio**0.5, side / ratio**0.5) for side in (128, 256, 512) for ratio in (0.5, 1, 2)])
_FASTER_RCNN_SIDE = 600


@dataclass(frozen=True, eq=False)
class Clusters:
    """`anchors` is [k, 2] by ascending area: in grid cells for [region] and in pixels for [yolo], as `unit` says.

    `pixels` is the same in pixels of an input of `size`, and `boxes` the labels' sizes likewise. `sweep` maps k to
    mean IoU.
    """

    anchors: Doubles
    unit: Literal["cells", "pixels"]
    mean_iou: float
    current_mean_iou: float | None
    faster_rcnn_mean_iou: float
    size: tuple[int, int]
    sweep: dict[int, float]
    pixels: Doubles = field(repr=False)
    current: Doubles = field(repr=False)
    boxes: Doubles = field(repr=False)

    @property
    def line(self) -> str:
        """The line to paste into the cfg."""
        return anchors_line(self.anchors)

    def as_dict(self) -> dict[str, Any]:
        """What `anchors --format json` prints."""
        plain = {key: value for key, value in vars(self).items() if key != "current"}
        arrays = {"anchors": self.anchors.tolist(), "pixels": self.pixels.tolist(), "boxes": len(self.boxes)}
        return plain | arrays | {"line": self.line}


def cluster_anchors(
    dataset: StrPath | Dataset | Labels,
    k: int | None = None,
    cfg: StrPath | Network | None = None,
    *,
    size: Size | None = None,
    resize: str | None = None,
    split: Split | None = None,
    seed: int = 0,
    sweep: bool = False,
) -> Clusters:
    """Cluster the boxes of a dataset's training split.

    `cfg` gives the input size, the unit, the anchors to compare with and the default `k`. Without it they are those
    of YOLOv2: 5 anchors, in cells of 32 pixels, at 416x416.
    """
    if cfg is None:
        size = as_size(_YOLOV2_SIZE if size is None else size)
        cell, current, count = np.full(2, float(_YOLOV2_STRIDE)), np.empty((0, 2)), _YOLOV2_ANCHORS
    else:
        network = network_of(cfg).resized(size)
        size, resize = network.size, choose_resize(network, resize)
        cell, current, count = _anchors_of(network)
    if not isinstance(dataset, Labels):
        dataset = read_dataset(dataset)
        dataset = dataset.boxes(dataset.split_for("train", split))
    if dataset.ignored.all():
        raise DatasetError(f"{dataset.images[0].parent}: there are no boxes to cluster. Check the label files.")
    boxes = sizes_in_input(dataset, size, resize)[~dataset.ignored]
    pixels = cluster(boxes, count if k is None else k, seed)
    in_pixels = bool((cell == 1).all())
    # What is scored is what is printed.
    anchors = np.maximum(np.round(pixels / cell, 1 if in_pixels else 3), 0.1 if in_pixels else 0.001)
    counts = range(1, min(max(SWEEP_UP_TO, len(anchors)), len(boxes)) + 1) if sweep else ()
    fit = mean_iou(boxes, anchors * cell)
    return Clusters(
        anchors=anchors,
        unit="pixels" if in_pixels else "cells",
        mean_iou=fit,
        current_mean_iou=mean_iou(boxes, current) if len(current) else None,
        faster_rcnn_mean_iou=mean_iou(boxes, _FASTER_RCNN * min(size) / _FASTER_RCNN_SIDE),
        size=size,
        sweep={n: fit if n == len(anchors) else mean_iou(boxes, cluster(boxes, n, seed)) for n in counts},
        pixels=np.maximum(np.round(pixels, 1), 0.1),
        current=current,
        boxes=boxes,
    )


def anchors_line(anchors: Doubles) -> str:
    return "anchors = " + ",  ".join(f"{width:g},{height:g}" for width, height in anchors)


def _anchors_of(network: Network) -> tuple[Doubles, Doubles, int]:
    """The pixels to one unit of a cfg's anchors, the anchors in use in pixels, and how many it lists."""
    heads = [(head, placed) for head, placed in network.heads if isinstance(head, AnchoredHead)]
    if not heads:
        raise ModelError(
            f"{network.source} has no [region] or [yolo] section, so it has no anchors. Give one that has."
        )
    cells = [
        np.divide(network.size, (placed.shape.width, placed.shape.height)) if isinstance(head, Region) else np.ones(2)
        for head, placed in heads
    ]
    in_use = np.vstack([np.array(head.anchor_sizes) * cell for (head, _), cell in zip(heads, cells, strict=True)])
    return cells[0], np.unique(in_use, axis=0), heads[0][0].num


def shape_iou(sizes: Doubles, anchors: Doubles) -> Doubles:
    """[n, k] IoU of [n, 2] and [k, 2] widths and heights, as if all had one centre."""
    (width, height), (anchor_width, anchor_height) = sizes.T, anchors.T[:, :, None]
    shared = np.minimum(width, anchor_width) * np.minimum(height, anchor_height)
    return np.asarray(shared / (width * height + anchor_width * anchor_height - shared)).T


def mean_iou(sizes: Doubles, anchors: Doubles) -> float:
    """How well the best anchor fits a box, on average."""
    blocks = (sizes[start : start + _BLOCK] for start in range(0, len(sizes), _BLOCK))
    return float(sum(shape_iou(block, anchors).max(1).sum() for block in blocks) / len(sizes))


def cluster(sizes: Doubles, k: int, seed: int = 0) -> Doubles:
    """[k, 2] centres of [n, 2] sizes by ascending area: k-means on 1 - IoU, from the best of several starts."""
    if not 1 <= k <= min(len(sizes), MAX_CLUSTERS):
        raise DatasetError(
            f"Cannot make {k} anchors from {len(sizes):,} boxes. Choose k from 1 to {min(len(sizes), MAX_CLUSTERS)}."
        )
    random = np.random.default_rng(seed)
    many = np.asfortranarray(sizes[random.choice(len(sizes), min(len(sizes), _FINAL_SAMPLE), replace=False)], float)
    few = np.asfortranarray(many[:_SAMPLE])
    tried = [_refine(few, _spread_out(few, k, random)) for _ in range(_STARTS)]
    best = _refine(many, max(tried, key=lambda centres: mean_iou(many, centres)))
    return best[np.argsort(best.prod(1), kind="stable")]


def _spread_out(sizes: Doubles, k: int, random: np.random.Generator) -> Doubles:
    chosen: list[int] = []
    distance = np.ones(len(sizes))
    for _ in range(k):
        odds = distance**2 + 1e-12  # never all 0, even with fewer shapes than centres
        chosen.append(int(random.choice(len(sizes), p=odds / odds.sum())))
        distance = np.minimum(distance, 1 - shape_iou(sizes, sizes[chosen[-1:]])[:, 0])
    return sizes[chosen]


def _refine(sizes: Doubles, centres: Doubles) -> Doubles:
    """Move each centre to its boxes' median. 1 - IoU grows like a distance, not its square, so means fit worse."""
    orders = np.argsort(sizes, 0).T
    best, best_fit, stale = centres, 0.0, 0
    for _ in range(_ROUNDS):
        overlap = shape_iou(sizes, centres)
        fit = float(overlap.max(1).mean())
        stale = 0 if fit > best_fit + 1e-5 else stale + 1
        if fit > best_fit:
            best, best_fit = centres, fit
        if stale == 3:
            break
        centres = _medians(sizes, orders, overlap.argmax(1).astype(np.uint8), centres)
    return best


def _medians(sizes: Doubles, orders: Indices, nearest: np.typing.NDArray[np.uint8], centres: Doubles) -> Doubles:
    """A centre without boxes stays where it is."""
    counts = np.bincount(nearest, minlength=len(centres))
    starts, alive, moved = np.cumsum(counts) - counts, counts > 0, centres.copy()
    middle = (starts + np.array([(counts - 1) // 2, counts // 2]))[:, alive]
    for axis, order in enumerate(orders):
        grouped = order[np.argsort(nearest[order], kind="stable")]
        moved[alive, axis] = sizes[grouped[middle], axis].mean(0)
    return moved


def network_of(model: StrPath | Network) -> Network:
    """The layers of a cfg, a converted file or a named model. No weights are needed."""
    if isinstance(model, Network):
        return model
    from darkparse.graph.metadata import read_body  # protobuf is slow to load, and only a cfg calls for it
    from darkparse.zoo.locate import locate

    files = locate(model, download=False)
    return read_body(files.model)[0].network if files.converted else read_network(files.model)


def sizes_in_input(labels: Labels, size: tuple[int, int], resize: str | None) -> Doubles:
    """[n, 2] widths and heights of the boxes, in pixels of an input of `size`."""
    if resize != "letterbox":
        return labels.box[:, 2:] * np.array(size, np.float64)
    images = map(image_size, labels.images) if labels.sizes is None else labels.sizes.tolist()
    scaled = [Placement.of((w, h), size, "letterbox").scaled if w else size for w, h in images]
    return np.asarray(labels.box[:, 2:] * np.array(scaled, np.float64).reshape(-1, 2)[labels.image_id])


def check_fit(labels: Labels, network: Network, faults: Faults) -> None:
    """Notes the boxes that a network cannot learn."""
    pixels, place = sizes_in_input(labels, network.size, choose_resize(network)), labels.place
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
    check_fit(labels, network, faults)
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
