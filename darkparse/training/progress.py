"""Saying how a run is going."""

import time
from datetime import timedelta

import numpy as np

from darkparse.errors import logger, warn
from darkparse.training.checkpoint import Checkpoint

_SECONDS_BETWEEN_LINES = 10
_LEAST_JUDGED = 100  # iterations after the burn-in, before a loss is called flat
_FLAT = 0.97  # of the loss in a run's first quarter, still there in its last


def score_name(detector: bool) -> str:
    return "mAP@0.5" if detector else "top-1"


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
        score = "" if record.score is None else f"  {score_name(self._detector)} {record.score:.2%}"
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
