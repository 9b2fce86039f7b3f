"""YOLOv2's dimension clusters: the anchors that fit a dataset's boxes best."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from darkparse.darknet.layers.heads import AnchoredHead, Region
from darkparse.darknet.network import Network
from darkparse.darknet.sizes import Size, as_size
from darkparse.datasets.fit import network_of, sizes_in_input
from darkparse.datasets.kmeans import cluster, mean_iou
from darkparse.datasets.labels import Doubles, Labels
from darkparse.datasets.reader import Dataset, Split, read_dataset
from darkparse.detection.geometry import choose_resize
from darkparse.errors import DatasetError, ModelError
from darkparse.files.paths import StrPath

SWEEP_UP_TO = 15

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
        dataset = dataset.labels(dataset.split_for("train", split))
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
