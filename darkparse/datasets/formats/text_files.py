"""Label formats in lines of text: Darknet's, OIDv4's and TensorFlow's CSV."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from darkparse.darknet.cfg import shorten
from darkparse.datasets.faults import FaultError, Place
from darkparse.datasets.formats.table import LIKE_KEYPOINTS, LabelTable, bounds, difficult_flag
from darkparse.datasets.labels import from_corners

DARKNET_REMEDY = (
    "Write one object a line as `class x y width height`, with the centre and size as fractions of the image."
)

_PLAIN = re.compile(r"(?:\d++(?: \d++(?:\.\d++)?+){4} ?+(?:\n|\Z))*+", re.ASCII)
_NUMBER = re.compile(r"[-+]?(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:[eE][-+]?\d{1,2}+|[eE]-\d++)?", re.ASCII)
_DARKNET_HEADER = re.compile(r"(class|label)\S* \S*x\S* \S*y\S* \S*w\S* \S*h\S*", re.IGNORECASE)
_OID_REMEDY = "Write one object a line as `name left top right bottom`, in pixels."
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NEEDED = ("filename", "class", *_CORNERS)
_OTHER_WORDS = {
    "image": "filename",
    "file": "filename",
    "imagepath": "filename",
    "label": "class",
    "classname": "class",
}
_CSV_HEADER = re.compile(r"(?im)^.*x[ _]?min.*$")
_CSV_REMEDY = "Start the file with the row filename,width,height,class,xmin,ymin,xmax,ymax."


def read_darknet(text: str, path: Path, image: int, table: LabelTable) -> None:
    """A line of `class x y w h` for each object, or its class and the points of a polygon."""
    if _PLAIN.fullmatch(text):
        fields = text.split()
        table.add_rows(image, range(1, len(fields) // 5 + 1), map(float, fields))
        return
    for line, content in enumerate(text.split("\n"), 1):
        fields = _fields(content)
        if not fields or (line == 1 and _DARKNET_HEADER.fullmatch(" ".join(fields))):
            continue
        if word := next((field for field in fields if not _NUMBER.fullmatch(field[:300])), None):
            table.refuse(Place(path, line), f"'{shorten(word)}' is not a number", DARKNET_REMEDY)
            continue
        row = [_float(field) for field in fields]
        if len(row) == 5:
            table.add_rows(image, [line], row)
        elif len(row) > 5 and len(row) % 2 and not _has_visibilities(row):
            corners = bounds(zip(row[1::2], row[2::2], strict=True))
            box = from_corners(np.array(corners)).tolist()
            table.add_rows(image, [line], (row[0], *box), LIKE_KEYPOINTS * _fits_as_keypoints(row))
            table.polygon_lengths.append(len(row))
        else:
            likely = ", perhaps with a score" if len(row) == 6 else ", perhaps with keypoints" * (len(row) > 6)
            table.refuse(Place(path, line), f"this line has {len(row)} numbers, not 5{likely}", DARKNET_REMEDY)


def read_oid(text: str, path: Path, image: int, table: LabelTable) -> None:
    """What OIDv4 ToolKit downloads from Open Images: a class name, which may have spaces, and corners in pixels."""
    for line, content in enumerate(text.split("\n"), 1):
        if not (fields := _fields(content)):
            continue
        name, numbers = " ".join(fields[:-4]), fields[-4:]
        # A fifth number, such as a score, would otherwise end up in the name.
        if name and not _NUMBER.fullmatch(fields[-5][:300]) and all(_NUMBER.fullmatch(one[:300]) for one in numbers):
            x1, y1, x2, y2 = map(_float, numbers)
            table.add_corners(image, line, name, (x1, y1, x2, y2))
        else:
            table.refuse(Place(path, line), "this line is not a name and four numbers", _OID_REMEDY)


def read_csv(text: str, path: Path, table: LabelTable) -> None:
    """A row for each box. A row with only an image's name stands for one without objects."""
    images: dict[str, int] = {}
    for line, row in _csv_rows(text, path):
        if not row["filename"]:
            table.refuse(Place(path, line), "this row has no filename", "Name the image on each of its rows.")
            continue
        if row["filename"] not in images:
            images[row["filename"]] = table.add_image(row["filename"], Place(path, line))
        image = images[row["filename"]]
        place = table.image_paths[image][1]
        try:
            size = [_csv_number(row, side) for side in ("width", "height") if row.get(side)]
            if len(size) == 2 and place.line == line:
                table.state_size(image, size[0], size[1])
            elif len(size) == 2 and image in table.sizes and list(table.sizes[image][:2]) != size:
                raise ValueError(f"line {place.line} gives this image another size")
            if any(row[key] for key in _NEEDED[1:]):
                x1, y1, x2, y2 = (_csv_number(row, corner) for corner in _CORNERS)
                if not row["class"]:
                    raise ValueError("this row has no class")
                table.add_corners(image, line, row["class"], (x1, y1, x2, y2), difficult_flag(row.get("difficult")))
        except ValueError as problem:
            table.refuse(Place(path, line), str(problem))
    if not images:
        raise FaultError(Place(path, 1), "this file has no row below its header", "Export it again.")


def _fields(line: str) -> list[str]:
    """A comma inside a field is a decimal mark only where something else separates the fields."""
    fields = _split(line, r"[\s;\"\ufeff\x1a]+")
    return fields if len(fields) >= 5 else _split(line, r"[\s;\"\ufeff\x1a,]+")


def _split(line: str, separators: str) -> list[str]:
    fields = (field.rstrip(",") for field in re.split(separators, line.partition("#")[0]))
    return [field for field in fields if field]


def _float(field: str) -> float:
    return float(field[:300].replace(",", "."))


def _has_visibilities(row: list[float]) -> bool:
    """Whether a box is followed by keypoints as x, y and a visibility of 0, 1 or 2."""
    return len(row) % 3 == 2 and all(value in (0, 1, 2) for value in row[7::3])


def _fits_as_keypoints(row: list[float]) -> bool:
    """Whether the first four numbers are a box within the image, and the points are spread over it."""
    x, y, width, height = row[1:5]
    points = [point for point in zip(row[5::2], row[6::2], strict=True) if any(point)] or [(x, y)]
    x1, y1, x2, y2 = bounds(points)
    inside = max(x - x1, x2 - x) <= 0.55 * width and max(y - y1, y2 - y) <= 0.55 * height
    within = abs(x - 0.5) + width / 2 <= 0.51 and abs(y - 0.5) + height / 2 <= 0.51
    return inside and within and (len(points) == 1 or x2 - x1 > width / 4 or y2 - y1 > height / 4)


def _csv_rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, which need not be the first line, by the header's words."""
    if not (header := _CSV_HEADER.search(text)):
        raise FaultError(Place(path, 1), "this CSV has no header that names its columns", _CSV_REMEDY)
    above = text.count("\n", 0, header.start())
    lines = (match[0] for match in re.compile(r".*\n?").finditer(text, header.start()))
    reader = csv.reader(lines, delimiter=max(",;\t|", key=header[0].count), skipinitialspace=True)
    try:
        titles = next(reader)
        words = [re.sub(r"[\W_]", "", title.lower()) for title in titles]
        words = [word if _OTHER_WORDS.get(word, word) in words else _OTHER_WORDS[word] for word in words]
        if wrong := [word for word in (*_NEEDED, "width", "height") if words.count(word) not in (1, word in _NEEDED)]:
            problem = f"this header has {'two columns' if wrong[0] in words else 'no column'} called {wrong[0]}"
            raise FaultError(Place(path, above + 1), problem, _CSV_REMEDY)
        for row in reader:
            cells, line = [cell.strip().strip("\x1a") for cell in row], above + reader.line_num
            if any(cells[len(words) :]):
                problem = f"this row has {len(cells)} cells, but the header has {len(words)}"
                raise FaultError(Place(path, line), problem, "Put quotes round a cell that holds the separator.")
            if any(cells) and row != titles and not (cells[0].startswith("#") and not any(cells[1:])):
                yield line, dict(zip(words, cells + [""] * len(words), strict=False))
    except csv.Error as cause:
        raise FaultError(
            Place(path, above + reader.line_num), f"this is not valid CSV ({cause})", _CSV_REMEDY
        ) from None


def _csv_number(row: dict[str, str], column: str) -> float:
    text = row[column]
    if re.fullmatch(r"[1-9]\d?,\d{3}", text):
        raise ValueError(f"the comma in the {column} {text} could mark thousands or decimals")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"the {column} '{shorten(text)}' is not a number") from None
