"""The CSV of TensorFlow's object detection: a row for each box, with its image's name, its class and its corners."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from darkparse.darknet.cfg import shorten
from darkparse.datasets.faults import FaultError, Faults, Place
from darkparse.datasets.forms.gathering import Catalogue, Gathered, by_line, standing_of

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NEEDED = ("filename", "class", *_CORNERS)
_OTHER_WORDS = {
    "image": "filename",
    "file": "filename",
    "imagepath": "filename",
    "label": "class",
    "classname": "class",
}
_HEADER = re.compile(r"(?im)^.*x[ _]?min.*$")
_FORM = "Start the file with the row filename,width,height,class,xmin,ymin,xmax,ymax."


def read(text: str, path: Path, faults: Faults) -> Catalogue:
    """A row with only an image's name stands for one without objects."""
    gathered = Gathered(faults, by_line(path))
    images: dict[str, tuple[int, Place]] = {}
    for line, row in _rows(text, path):
        if not row["filename"]:
            gathered.refuse(0, line, "this row has no filename", "Name the image on each of its rows.")
            continue
        image, place = images.setdefault(row["filename"], (len(images), Place(path, line)))
        try:
            size = [_number(row, side) for side in ("width", "height") if row.get(side)]
            if len(size) == 2 and place.line == line:
                gathered.state_size(image, size[0], size[1])
            elif len(size) == 2 and image in gathered.sizes and list(gathered.sizes[image][:2]) != size:
                raise ValueError(f"line {place.line} gives this image another size")
            if any(row[key] for key in _NEEDED[1:]):
                x1, y1, x2, y2 = (_number(row, corner) for corner in _CORNERS)
                if not row["class"]:
                    raise ValueError("this row has no class")
                gathered.add_corners(image, line, row["class"], (x1, y1, x2, y2), standing_of(row.get("difficult")))
        except ValueError as problem:
            gathered.refuse(image, line, str(problem), "Correct it.")
    if not images:
        raise FaultError(Place(path, 1), "this file has no row below its header", "Export it again.")
    return Catalogue([(name, place) for name, (_, place) in images.items()], gathered, None)


def _rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, which need not be the first line, by the header's words."""
    if not (header := _HEADER.search(text)):
        raise FaultError(Place(path, 1), "this CSV has no header that names its columns", _FORM)
    above = text.count("\n", 0, header.start())
    lines = (match[0] for match in re.compile(r".*\n?").finditer(text, header.start()))
    reader = csv.reader(lines, delimiter=max(",;\t|", key=header[0].count), skipinitialspace=True)
    try:
        titles = next(reader)
        words = [re.sub(r"[\W_]", "", title.lower()) for title in titles]
        words = [word if _OTHER_WORDS.get(word, word) in words else _OTHER_WORDS[word] for word in words]
        if wrong := [word for word in (*_NEEDED, "width", "height") if words.count(word) not in (1, word in _NEEDED)]:
            problem = f"this header has {'two columns' if wrong[0] in words else 'no column'} called {wrong[0]}"
            raise FaultError(Place(path, above + 1), problem, _FORM)
        for row in reader:
            cells, line = [cell.strip().strip("\x1a") for cell in row], above + reader.line_num
            if any(cells[len(words) :]):
                problem = f"this row has {len(cells)} cells, but the header has {len(words)}"
                raise FaultError(Place(path, line), problem, "Put quotes round a cell that holds the separator.")
            if any(cells) and row != titles and not (cells[0].startswith("#") and not any(cells[1:])):
                yield line, dict(zip(words, cells + [""] * len(words), strict=False))
    except csv.Error as cause:
        raise FaultError(Place(path, above + reader.line_num), f"this is not valid CSV ({cause})", _FORM) from None


def _number(row: dict[str, str], column: str) -> float:
    text = row[column]
    if re.fullmatch(r"[1-9]\d?,\d{3}", text):
        raise ValueError(f"the comma in the {column} {text} could mark thousands or decimals")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"the {column} '{shorten(text)}' is not a number") from None
