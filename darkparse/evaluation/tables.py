"""Scores as people read them, alike in the terminal, in plots and in the report."""

import re
import shlex
from collections import Counter
from typing import NamedTuple

from darkparse.datasets.scoring import ClassScores, Scores
from darkparse.evaluation.review import Accuracy


class Table(NamedTuple):
    """`rows` has one for each of the model's classes."""

    columns: list[str]
    rows: list[list[str]]
    total: list[str]

    @property
    def present(self) -> list[list[str]]:
        """The rows of the classes that the images have."""
        return [row for row in self.rows if row[1] != "0"]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def map_name(scores: Scores) -> str:
    return f"mAP@{scores.match_iou:g}"


def table_of(result: Scores | Accuracy) -> Table:
    if isinstance(result, Accuracy):
        rows = [[one.name, f"{one.images:,}", percent(one.top1)] for one in result.classes]
        return Table(["class", "images", "top-1"], rows, ["all", f"{result.images:,}", percent(result.top1)])
    columns = ["class", "labels", map_name(result)[1:], "AP@0.5:0.95", "precision", "recall", "F1"]
    rows = [_row(one.name, one.ap50, one.ap50_95, one, one.threshold) for one in result.classes]
    total = _row("all", result.map50, result.map50_95, result, result.best_threshold)
    return Table([*columns, "TP", "FP", "FN", "IoU", "best conf"], rows, total)


def brief_table_of(result: Scores | Accuracy) -> tuple[list[str], list[list[str]]]:
    """The main columns of the rows that are present."""
    table = table_of(result)
    kept = range(3) if isinstance(result, Accuracy) else (0, 1, 2, 4, 5)
    return [table.columns[at] for at in kept], [[row[at] for at in kept] for row in table.present]


def conf_option(scores: Scores) -> list[str]:
    """The pieces of a `--conf` for `detect`, as a shell takes it, that gives each class its best threshold."""
    counts = Counter(one.name for one in scores.classes)
    pieces = [f"{scores.threshold if scores.best_threshold is None else scores.best_threshold}"]
    for number, one in enumerate(scores.classes):
        is_plain = counts[one.name] == 1 and re.fullmatch(r"\w[\w .'-]{0,60}(?<! )", one.name)
        key = one.name if is_plain else str(number)
        while not is_plain and key in counts:  # `detect` takes a name before a number, but 07 is still class 7
            key = f"0{key}"
        if one.threshold is not None:
            pieces.append(f",{key}={one.threshold}")
    quote = '"' * (shlex.quote(whole := "".join(pieces)) != whole)  # the one quote that Windows takes too
    return [quote, *pieces, quote]


def _row(name: str, ap: float, strict_ap: float | None, scores: Scores | ClassScores, best: float | None) -> list[str]:
    shares = map(percent, (ap, strict_ap, scores.precision, scores.recall, scores.f1))
    counts = (f"{count:,}" for count in (scores.tp, scores.fp, scores.fn))
    return [name, f"{scores.labels:,}", *shares, *counts, percent(scores.mean_iou), "-" if best is None else str(best)]
