"""The images of a run: what the network is shown, and how it is learning."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.drawing import draw_boxes
from darkparse.detection.nms import corners
from darkparse.sources.images import write_image
from darkparse.sources.opencv import cv2
from darkparse.training.batches import Batch
from darkparse.training.checkpoint import Checkpoint
from darkparse.training.progress import score_name

IMAGES_SHOWN = 16

_SIDE = 400  # of each image in the sheet
_GAP = 4
_SMOOTHED_OVER = 0.02  # of the run


def write_batch(path: Path, batches: Iterable[Batch], names: Sequence[str]) -> None:
    """Augmented images with their labels, side by side."""
    drawn = (_labelled(batch, slot, names) for batch in batches for slot in range(len(batch.images)))
    tiles = [np.pad(tile, [(_GAP, _GAP)] * 2 + [(0, 0)], constant_values=255) for tile in islice(drawn, IMAGES_SHOWN)]
    across = math.ceil(math.sqrt(len(tiles)))
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % across)
    write_image(path, np.vstack([np.hstack(tiles[at : at + across]) for at in range(0, len(tiles), across)]), "plot")


def _labelled(batch: Batch, slot: int, names: Sequence[str]) -> NDArray[np.uint8]:
    pixels = (batch.images[slot, ::-1] * 255).round().astype(np.uint8).transpose(1, 2, 0)
    size = [max(1, round(side * _SIDE / max(pixels.shape[:2]))) for side in pixels.shape[1::-1]]
    rows = batch.truths.image == slot
    box = batch.truths.box[rows]
    edges = np.where(box.any(1, keepdims=True), corners(box), [0, 0, 1, 1]) * (size * 2)
    labels = [
        (tuple(xyxy), None, k, names[k]) for xyxy, k in zip(edges, batch.truths.class_id[rows].tolist(), strict=True)
    ]
    return draw_boxes(np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)), labels)


def write_chart(path: Path, run: Checkpoint, detector: bool) -> None:
    from darkparse.evaluation.plots import panels

    iteration, loss, rate, *_, box, objectness, classes = np.array(run.history, np.float64).T
    window = max(1, round(_SMOOTHED_OVER * len(iteration)))
    with panels(path, 2) as (losses, progress):
        losses.semilogy(iteration, loss.clip(1e-9), color="0.8", linewidth=0.6)
        losses.semilogy(iteration, _smoothed(loss, window), color="black", linewidth=2, label="total")
        for name, part in {"box": box, "object": objectness, "class": classes}.items() if detector else ():
            losses.semilogy(iteration, _smoothed(part, window), linewidth=1, label=name)
        losses.set(xlabel="Iteration", xlim=(0, run.setup.iterations), title="Loss, smoothed")
        losses.yaxis.set_major_formatter("{x:g}")
        losses.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
        losses.legend()
        progress.set(xlabel="Iteration", xlim=(0, run.setup.iterations), ylim=(0, 1), title="Validation and rate")
        _draw_scores(progress, run, score_name(detector))
        right = progress.twinx()
        right.plot(iteration, rate, color="grey", linestyle="--", linewidth=1)
        right.set(ylabel="Learning rate (dashed)", ylim=(0, None))
        right.grid(False)


def _draw_scores(axes: Any, run: Checkpoint, name: str) -> None:
    if best := run.best:
        axes.plot(*zip(*((record.iteration, record.score) for record in run.scored), strict=True), "o-", clip_on=False)
        label = f"best: {best.score:.2%} at {best.iteration:,}"
        axes.plot(best.iteration, best.score, "*", markersize=16, clip_on=False, label=label)
        axes.set_ylabel(name)
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.legend(loc="lower center")


def _smoothed(values: NDArray[np.float64], window: int) -> NDArray[np.float64]:
    """The mean of each value's neighbours. What is zero or was not recorded leaves a gap."""
    sums, counts = (np.convolve(row, np.ones(window), "same") for row in (values, np.ones_like(values)))
    return np.where(sums > 0, sums / counts, np.nan)
