"""The page that `eval --report` writes: one file that needs no server and loads nothing.

The figures are written here as HTML. Each number links to a selection, which `page.js` shows from `examples.py`'s data.
"""

import base64
import hashlib
import html
import json
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from darkparse.datasets.labels import Doubles, Indices
from darkparse.datasets.scoring import Scores
from darkparse.evaluation.report.examples import Read, examples_of, file_names
from darkparse.evaluation.review import NONE, Accuracy, Outcome, Review
from darkparse.evaluation.tables import conf_option, map_name, percent, table_of
from darkparse.files.writing import write_whole

PAGE_NAME = "index.html"
MAX_CLASSES = 500
MAX_MATRIX_CLASSES = 100

_CURVE_STEP = 5
_PLOT = 400, 300  # the curves' area, in the units of their SVG
_MISTAKES_LISTED = 8  # of each kind
_LONGEST_NAME = 160
# Control characters, overrides of the writing direction, and what UTF-8 cannot hold. Joiners are part of many scripts.
_UNSHOWN = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_Cell = tuple[int, int, int]  # the ground truth's class, the prediction's, and their count


def write_report(path: Path, result: Scores | Accuracy, review: Review, read: Read, title: str, about: str) -> None:
    classes, in_matrix = _classes_shown(review, MAX_CLASSES), _classes_shown(review, MAX_MATRIX_CLASSES)
    commonest = _commonest_mistakes(review)
    linked = np.isin(review.label_class, [*in_matrix, NONE]) & np.isin(review.found_class, [*in_matrix, NONE])
    for label, found, _ in (cell for cells in commonest.values() for cell in cells):
        linked |= (review.label_class == label) & (review.found_class == found)
    data = examples_of(review, linked, read) | {
        "names": list(map(_shortened, review.names)),
        "classes": classes.tolist(),
        "files": list(map(_readable, file_names(review))),
    }
    template, style, script = (
        files(__name__).joinpath(f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    page = Template(template).substitute(
        title=html.escape(_shortened(title)),
        about=html.escape(_shortened(about)),
        task="detector" if isinstance(result, Scores) else "classifier",
        summary=_summary(result),
        mistakes=_mistake_lists(review, commonest),
        matrix=_matrix(review, in_matrix),
        scores=_scores(result, classes),
        curves=_curves(result, classes) if isinstance(result, Scores) else "",
        data=json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c"),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_whole(path, page.encode(), "report")


def _classes_shown(review: Review, most: int) -> Indices:
    """The classes that occur, in their order. Of too many, those with the most mistakes."""
    sides, count = np.append(review.label_class, review.found_class), len(review.names)
    weight = np.tile(np.where(review.outcome == Outcome.HIT, 1e-9, 1), 2)
    trouble = np.bincount(sides[sides != NONE], weight[sides != NONE], count)
    worst = np.argsort(-trouble, kind="stable")[:most]
    return np.sort(worst[trouble[worst] > 0])


def _summary(result: Scores | Accuracy) -> str:
    if isinstance(result, Scores):
        headline = {
            map_name(result): result.map50, "mAP@0.5:0.95": result.map50_95,
            "precision": result.precision, "recall": result.recall,
        }  # fmt: skip
        note = (
            f"At a confidence above {result.threshold:g} there are {result.tp:,} true positives (TP), {result.fp:,} "
            f"false positives (FP) and {result.fn:,} false negatives (FN). A true positive overlaps its ground truth "
            f"by an IoU above {result.match_iou:g}. A wrong class counts as both an FP and an FN."
        )
        if absent := sum(not one.labels for one in result.classes):
            note += (
                f" As in Darknet, each class without labels counts as 0 in {map_name(result)} ({absent:,} of "
                f"{len(result.classes):,}). Over the others it is {percent(result.map50_labelled)}."
            )
    else:
        headline, note = {"top-1": result.top1, "top-5": result.top5}, "Top-1 is the share of right first answers."
    tiles = (_tag("div", _tag("strong", percent(value)), name) for name, value in headline.items())
    return _tag("div", *tiles, class_="tiles") + _tag("p", note)


def _commonest_mistakes(review: Review) -> dict[str, list[_Cell]]:
    wrong = np.column_stack([review.label_class, review.found_class])[review.outcome != Outcome.HIT]
    pairs, counts = np.unique(wrong, axis=0, return_counts=True)
    lists: dict[str, list[_Cell]] = {"Confusions": [], "Missed": [], "False positives": []}
    for label, found, count in np.column_stack([pairs, counts])[np.argsort(-counts, kind="stable")].tolist():
        heading = "Missed" if found == NONE else "False positives" if label == NONE else "Confusions"
        lists[heading].append((label, found, count))
    return {heading: cells[:_MISTAKES_LISTED] for heading, cells in lists.items() if cells}


def _mistake_lists(review: Review, commonest: dict[str, list[_Cell]]) -> str:
    def item(label: int, found: int, count: int, most: int) -> str:
        words = " taken for ".join(_name(review.names[number]) for number in (label, found) if number != NONE)
        link = _tag("a", _tag("span", words), " ", _tag("b", f"{count:,}"), href=f"#label={label}&found={found}")
        return _tag("li", link, style=f"--share:{count / most:.2f}")

    lists = (
        _tag("div", _tag("h3", heading), _tag("ol", *(item(*cell, cells[0][2]) for cell in cells)))
        for heading, cells in commonest.items()
    )
    body = _tag("div", *lists, class_="lists") if commonest else _tag("p", "There is no mistake.")
    if unlabelled := int((review.outcome == Outcome.UNLABELLED).sum()):
        link = _tag("a", f"No label: {unlabelled:,}", href=f"#kind={Outcome.UNLABELLED:d}", id="unlabelled")
        body += _tag("p", link, " of the false positives. Where the model is right, the label is missing: add it.")
    return body


def _matrix(review: Review, classes: Indices) -> str:
    count = len(classes) + (review.boxes is not None)  # a classifier always answers, so it needs no place for none
    matrix, numbers = review.confusion(classes)[:count, :count], [*classes.tolist(), NONE][:count]
    names = [_name(review.names[number]) for number in classes]

    def cell(label: int, found: int, count: int, total: int) -> str:
        if not count:
            return _tag("td")
        link = _tag("a", f"{count:,}", href=f"#label={label}&found={found}")
        return _tag("td", link, class_="right" if label == found else "wrong", style=f"--share:{count / total:.2f}")

    headings = (_tag("th", _tag("span", name), scope="col") for name in [*names, _tag("i", "missed")][:count])
    lines = []
    for label, name, row in zip(numbers, [*names, _tag("i", "false positive")], matrix.tolist(), strict=False):
        cells = (cell(label, found, value, sum(row)) for found, value in zip(numbers, row, strict=True))
        lines.append(_tag("tr", _tag("th", _tag("span", name), scope="row"), *cells))
    table = _tag("table", _tag("thead", _tag("tr", _tag("td"), *headings)), _tag("tbody", *lines), id="matrix")
    return _tag("div", table, class_="scroll") + _limit_note(classes, MAX_MATRIX_CLASSES)


def _scores(result: Scores | Accuracy, classes: Indices) -> str:
    def line(name: str, cells: Sequence[str]) -> str:
        return _tag("tr", _tag("th", _tag("span", name), scope="row"), *(_tag("td", cell) for cell in cells[1:]))

    columns, rows, total = table_of(result)
    lines = [line(_tag("a", _name(rows[at][0]), href=f"#class={at}"), rows[at]) for at in classes.tolist()]
    heading = _tag("tr", *(_tag("th", _tag("button", column), scope="col") for column in columns))
    parts = _tag("thead", heading), _tag("tbody", *lines), _tag("tfoot", line(total[0], total))
    body = _tag("div", _tag("table", *parts, id="classes"), class_="scroll") + _limit_note(classes, MAX_CLASSES)
    if isinstance(result, Scores) and len(classes) < MAX_CLASSES:
        option = _tag("code", "--conf ", html.escape("".join(conf_option(result))), id="thresholds")
        summary = _tag("summary", "The last column, each class's threshold with the best F1, for <code>detect</code>")
        body += _tag("details", summary, option)
    return body


def _limit_note(classes: Indices, most: int) -> str:
    return _tag("p", f"These are the {most} classes with the most mistakes.") if len(classes) == most else ""


def _curves(result: Scores, classes: Indices) -> str:
    width, height = _PLOT
    parts = []
    for share in np.linspace(0, 1, 6).tolist():
        x, y = round(share * width), round((1 - share) * height)
        parts.append(_tag("path", d=f"M{x} 0V{height}M0 {y}H{width}", class_="grid"))
        parts.append(_tag("text", f"{share:.0%}", x=x, y=height + 18, text_anchor="middle"))
        parts.append(_tag("text", f"{share:.0%}", x=-6, y=y + 4, text_anchor="end"))
    parts.append(_tag("text", "Recall", x=width / 2, y=height + 38, text_anchor="middle"))
    parts.append(_tag("text", "Precision", transform=f"translate(-48 {height / 2}) rotate(-90)", text_anchor="middle"))
    for number in (number for number in classes.tolist() if result.classes[number].labels):
        title = _tag(
            "title", html.escape(_shortened(result.classes[number].name)), ": ", percent(result.classes[number].ap50)
        )
        parts.append(_tag("polyline", title, points=_points(result.curves[number]), data_class=number))
    parts.append(_tag("polyline", points=_points(result.curves.mean(0)), class_="mean"))
    return _tag(
        "svg", *parts, viewBox=f"-64 -12 {width + 86} {height + 58}", role="img", aria_label="Precision by recall"
    )


def _points(precision: Doubles) -> str:
    ys = ((1 - precision[::_CURVE_STEP]) * _PLOT[1]).round().tolist()
    return " ".join(f"{at * _PLOT[0] / (len(ys) - 1):g},{y:g}" for at, y in enumerate(ys))


def _readable(text: str) -> str:
    return _UNSHOWN.sub(lambda match: ascii(match[0])[1:-1], text)


def _shortened(text: str) -> str:
    """Long names often differ only at their ends, so it is the middle that goes."""
    return _readable(text if len(text) <= _LONGEST_NAME else f"{text[:40]}...{text[43 - _LONGEST_NAME :]}")


def _name(text: str) -> str:
    """A name that is written from right to left must not reorder the words around it."""
    return _tag("bdi", html.escape(_shortened(text)))


def _tag(name: str, /, *children: str, **attributes: object) -> str:
    """`children` are markup already. `class_` and `data_x` stand for `class` and `data-x`."""
    pairs = ((key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items())
    opening = name + "".join(f' {key}="{html.escape(str(value))}"' for key, value in pairs)
    return f"<{opening}>{''.join(children)}</{name}>"
