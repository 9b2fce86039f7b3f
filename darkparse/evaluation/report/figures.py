"""The report's scores, curves and confusion matrix."""

from collections.abc import Sequence

import numpy as np

from darkparse.datasets.labels import Doubles, Indices
from darkparse.datasets.scoring import Scores
from darkparse.evaluation.accuracy import Accuracy
from darkparse.evaluation.report.markup import Section, tag, text
from darkparse.evaluation.review import NONE, Outcome, Review
from darkparse.evaluation.tables import class_thresholds, map_name, percent, table_of

MAX_CLASSES = 500
MAX_MATRIX_CLASSES = 100

_CURVE_STEP = 5
_PLOT = 400, 300  # the curves' area, in the units of their SVG
_CONFUSIONS_LISTED = 8


def classes_shown(review: Review, most: int = MAX_CLASSES) -> Indices:
    """The classes that occur, in their order. Of too many, those with the most mistakes."""
    sides, count = np.append(review.label_class, review.found_class), len(review.names)
    weight = np.tile(np.where(review.outcome == Outcome.HIT, 1e-9, 1), 2)
    trouble = np.bincount(sides[sides != NONE], weight[sides != NONE], count)
    worst = np.argsort(-trouble, kind="stable")[:most]
    return np.sort(worst[trouble[worst] > 0])


def scores(result: Scores | Accuracy, classes: Indices) -> Section:
    if isinstance(result, Scores):
        headline = {
            map_name(result): result.map50, "mAP@0.5:0.95": result.map50_95,
            "precision": result.precision, "recall": result.recall,
        }  # fmt: skip
        note = (
            f"At a confidence above {result.threshold:g} there are {result.tp:,} hits (TP), {result.fp:,} false alarms "
            f"(FP) and {result.fn:,} misses (FN). A hit overlaps its label by an IoU above {result.match_iou:g}. "
            "The last column is the threshold with each class's best F1."
        )
    else:
        headline, note = {"top-1": result.top1, "top-5": result.top5}, "Top-1 is the share of right first answers."
    tiles = (tag("div", tag("strong", percent(value)), name) for name, value in headline.items())
    columns, rows, total = table_of(result)
    lines = [_row(rows[number], data_class=number) for number in classes.tolist()]
    heading = tag("tr", *(tag("th", tag("button", column), scope="col") for column in columns))
    table = tag("table", tag("thead", heading), tag("tbody", *lines), tag("tfoot", _row(total)), id="classes")
    body = tag("div", *tiles, class_="tiles") + tag("p", note) + tag("div", table, class_="scroll", tabindex=0)
    if len(classes) == MAX_CLASSES:
        body += tag("p", f"These are the {MAX_CLASSES} classes with the most mistakes.")
    elif isinstance(result, Scores):
        option = tag("code", "--conf ", *map(text, class_thresholds(result)))
        body += tag("details", tag("summary", "These thresholds, for <code>detect</code>"), option)
    return Section("scores", "Scores", "Scores", body)


def curves(result: Scores, classes: Indices) -> Section:
    width, height = _PLOT
    parts = []
    for share in np.linspace(0, 1, 6).tolist():
        x, y = round(share * width), round((1 - share) * height)
        parts.append(tag("path", d=f"M{x} 0V{height}M0 {y}H{width}", class_="grid"))
        parts.append(tag("text", f"{share:.0%}", x=x, y=height + 18, text_anchor="middle"))
        parts.append(tag("text", f"{share:.0%}", x=-6, y=y + 4, text_anchor="end"))
    parts.append(tag("text", "Recall", x=width / 2, y=height + 38, text_anchor="middle"))
    parts.append(tag("text", "Precision", transform=f"translate(-48 {height / 2}) rotate(-90)", text_anchor="middle"))
    for number in (number for number in classes.tolist() if result.classes[number].labels):
        title = tag("title", text(result.classes[number].name), ": ", percent(result.classes[number].ap50))
        parts.append(tag("polyline", title, points=_points(result.curves[number]), data_class=number))
    parts.append(tag("polyline", points=_points(result.curves.mean(0)), class_="mean"))
    plot = tag(
        "svg", *parts, viewBox=f"-64 -12 {width + 86} {height + 58}", role="img", aria_label="Precision by recall"
    )
    note = "The bold line is the mean, and each faint line is a class. Choose a class above to pick it out."
    return Section("curves", "Curves", "Precision against recall", tag("p", note) + plot + tag("output", id="picked"))


def confusion(review: Review) -> Section:
    classes = classes_shown(review, MAX_MATRIX_CLASSES)
    count = len(classes) + (review.xyxy is not None)  # a classifier always answers, so it needs no place for none
    matrix, numbers = review.confusion(classes)[:count, :count], [*classes.tolist(), NONE][:count]
    names = [text(review.names[number]) for number in classes]
    heading = tag("tr", tag("td"), *(tag("th", tag("span", name), scope="col") for name in [*names, "missed"][:count]))
    lines = []
    for number, name, row in zip(numbers, [*names, "false alarm"], matrix.tolist(), strict=False):
        cells = (
            _cell(value, value / max(sum(row), 1), number, other) for other, value in zip(numbers, row, strict=True)
        )
        lines.append(tag("tr", tag("th", name, scope="row"), *cells))
    note = "A row is what the labels say, and a column what the model says. Choose a number to see its images."
    if len(classes) == MAX_MATRIX_CLASSES:
        note += f" These are the {MAX_MATRIX_CLASSES} classes with the most mistakes."
    table = tag("table", tag("thead", heading), tag("tbody", *lines), id="matrix")
    body = tag("p", note) + tag("div", table, class_="scroll", tabindex=0) + _commonest(matrix, names)
    return Section("confusion", "Confusion", "Confusion matrix", body)


def _row(cells: Sequence[str], **attributes: object) -> str:
    name = tag("button", text(cells[0])) if attributes else cells[0]
    return tag("tr", tag("th", name, scope="row"), *(tag("td", cell) for cell in cells[1:]), **attributes)


def _points(precision: Doubles) -> str:
    ys = ((1 - precision[::_CURVE_STEP]) * _PLOT[1]).round().tolist()
    return " ".join(f"{at * _PLOT[0] / (len(ys) - 1):g},{y:g}" for at, y in enumerate(ys))


def _cell(count: int, share: float, label: int, found: int) -> str:
    if not count:
        return tag("td")
    button = tag("button", f"{count:,}", data_label=label, data_found=found)
    return tag("td", button, class_="right" if label == found else "wrong", style=f"--share:{share:.2f}")


def _commonest(matrix: Indices, names: Sequence[str]) -> str:
    """The matrix's main points, for a screen that is too narrow for it."""
    wrong = matrix[: len(names), : len(names)] * (1 - np.eye(len(names), dtype=np.int64))
    pairs = (divmod(int(at), len(names)) for at in np.argsort(-wrong, None, kind="stable")[:_CONFUSIONS_LISTED])
    items = [f"{names[label]} taken for {names[found]} ({n:,})" for label, found in pairs if (n := wrong[label, found])]
    return tag("p", "Most confused: ", "; ".join(items), ".") if items else ""
