"""How a run is going: its lines of progress, its chart, and a sheet of the images that the network is shown."""

import math
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.drawing import draw_boxes
from darkparse.detection.nms import corners
from darkparse.errors import logger, warn
from darkparse.sources.images import write_image
from darkparse.sources.opencv import cv2
from darkparse.training.batches import Batch
from darkparse.training.checkpoint import Checkpoint, Record

_SECONDS_BETWEEN_LINES = 10
_LEAST_JUDGED = 100  # iterations after the burn-in, before a loss is called flat
_FLAT = 0.97  # of the loss in a run's first quarter, still there in its last

IMAGES_SHOWN = 16
_SIDE = 400  # of each image in the sheet
_GAP = 4
_SMOOTHED_OVER = 0.02  # of the run


def scores_text(record: Record, detector: bool) -> str:
    strict = "" if record.map50_95 is None else f", mAP@0.5:0.95 {record.map50_95:.2%}"
    return f"{'mAP@0.5' if detector else 'top-1'} {record.score:.2%}{strict}"


class Progress:
    """A line now and then, with the mean loss since the line before."""

    def __init__(self, run: Checkpoint, burn_in: int, detector: bool) -> None:
        self._run, self._burn_in, self._detector, self._warned = run, burn_in, detector, False
        self._first = self._reported = len(run.history)
        self._start = self._last = time.monotonic()

    def update(self) -> None:
        history, total, now = self._run.history, self._run.setup.iterations, time.monotonic()
        record, done = history[-1], len(history) - self._first
        if now - self._last < _SECONDS_BETWEEN_LINES and done > 1 and record.iteration < total and record.score is None:
            return
        parts = np.mean(np.array([(r.box, r.objectness, r.classes) for r in history[self._reported :]], float), 0)
        detail = " (box {:.3f}, object {:.3f}, class {:.3f})".format(*parts) if self._detector else ""
        left = timedelta(seconds=round((now - self._start) / done * (total - record.iteration)))
        score = "" if record.score is None else f"  {scores_text(record, self._detector)}"
        logger.info(
            f"{record.iteration:>{len(str(total))}}/{total}  loss {parts.sum():8.3f}{detail}  rate {record.rate:.2e}  "
            f"{record.width}x{record.height}  {left} left{score}"
        )
        self._last, self._reported = now, len(history)

    def check_learning(self) -> None:
        """Warns, once, if the loss is where it was at the start."""
        history = self._run.history
        if self._warned or sum(record.iteration > self._burn_in for record in history) < _LEAST_JUDGED:
            return
        quarters = np.array_split([record.loss for record in history], 4)
        first, last = np.median(quarters[0]), np.median(quarters[-1])
        if last > _FLAT * first:
            self._warned = True
            warn(
                f"The loss is flat: {first:.3g} at first, and {last:.3g} by iteration {history[-1].iteration:,}. "
                "Unless the weights knew this dataset already, check the labels in the image of a batch, and try "
                "another learning_rate."
            )


def write_batch(path: Path, batches: Iterable[Batch], names: Sequence[str]) -> None:
    """Augmented images with their labels, side by side."""
    drawn = (_labelled(batch, slot, names) for batch in batches for slot in range(len(batch.images)))
    tiles = [np.pad(tile, [(_GAP, _GAP)] * 2 + [(0, 0)], constant_values=255) for tile in islice(drawn, IMAGES_SHOWN)]
    columns = math.ceil(math.sqrt(len(tiles)))
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % columns)
    write_image(path, np.vstack([np.hstack(tiles[at : at + columns]) for at in range(0, len(tiles), columns)]), "plot")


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

    iteration, loss, rate, *_, box, objectness, classes, _ = np.array(run.history, np.float64).T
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
        _draw_scores(progress, run, detector)
        right = progress.twinx()
        right.plot(iteration, rate, color="grey", linestyle="--", linewidth=1)
        right.set(ylabel="Learning rate (dashed)", ylim=(0, None))
        right.grid(False)


def _draw_scores(axes: Any, run: Checkpoint, detector: bool) -> None:
    if best := run.best:
        iteration, score, strict = np.array([(r.iteration, r.score, r.map50_95) for r in run.scored], float).T
        for name, values in ({"mAP@0.5": score, "mAP@0.5:0.95": strict} if detector else {"top-1": score}).items():
            axes.plot(iteration, values, "o-", clip_on=False, label=name)
        label = f"best: {best.quality:.2%} at {best.iteration:,}"
        axes.plot(best.iteration, best.quality, "*", markersize=16, clip_on=False, label=label)
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.legend(loc="lower center")


def _smoothed(values: NDArray[np.float64], window: int) -> NDArray[np.float64]:
    """The mean of each value's neighbours. What is zero or was not recorded leaves a gap."""
    sums, counts = (np.convolve(row, np.ones(window), "same") for row in (values, np.ones_like(values)))
    return np.where(sums > 0, sums / counts, np.nan)
