"""Writes one small dataset in each label format, without darkparse, and reads it back."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darkparse.datasets.reader import read_dataset
from darkparse.errors import DatasetError

NAMES = ("cat", "hot dog")
SIZE = (200, 100)
# Image -> class, x1, y1, x2, y2. The third is a background.
OBJECTS = {"a": [(0, 20, 10, 60, 50), (1, 100, 50, 200, 100)], "b": [(1, 0, 0, 50, 25)], "c": []}
BOXES = [[0.2, 0.3, 0.2, 0.4], [0.75, 0.75, 0.5, 0.5], [0.125, 0.125, 0.25, 0.25]]


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_images(folder, stems=OBJECTS, size=SIZE):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for stem in stems:
        Image.new("RGB", size, "grey").save(f"{folder}/{stem}.jpg")


def texts(folder):
    boxes = iter(BOXES)
    for stem, objects in OBJECTS.items():
        write(f"{folder}/{stem}.txt", "".join("{} {} {} {} {}\n".format(row[0], *next(boxes)) for row in objects))


def xml(objects, size=SIZE, difficult=()):
    lines = ["<annotation>", "<size><width>{}</width><height>{}</height></size>".format(*size)]
    for at, (name, *box) in enumerate(objects):
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
        flag = f"<difficult>{int(at in difficult)}</difficult>"
        part = "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>"
        lines.append(f"<object>{part}<name>{name}</name>{flag}<bndbox>{corners}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def xmls(folder):
    for stem, objects in OBJECTS.items():
        write(f"{folder}/{stem}.xml", xml([(NAMES[number], *box) for number, *box in objects]))


def coco():
    rows = [(image, *row) for image, objects in enumerate(OBJECTS.values()) for row in objects]
    return {
        "images": [
            {"id": at, "file_name": f"{stem}.jpg", "width": 200, "height": 100} for at, stem in enumerate(OBJECTS)
        ][::-1],
        "categories": [{"id": 17, "name": NAMES[1]}, {"id": 3, "name": NAMES[0]}],
        "annotations": [
            {"image_id": image, "category_id": (3, 17)[number], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for image, number, x1, y1, x2, y2 in rows
        ],
    }


def write_coco(path, content=None):
    return write(path, json.dumps(content or coco()))


def labelme(shapes, size=SIZE):
    """`shapes` are a label, a type, points and perhaps a group."""
    keys = "label", "shape_type", "points", "group_id"
    listed = [{"group_id": None, "flags": {}} | dict(zip(keys, shape, strict=False)) for shape in shapes]
    return json.dumps({"version": "5.5.0", "shapes": listed, "imageWidth": size[0], "imageHeight": size[1]}, indent=2)


def labelmes(folder):
    for stem, objects in OBJECTS.items():
        shapes = [(NAMES[number], "rectangle", [[x2, y1], [x1, y2]]) for number, x1, y1, x2, y2 in objects]
        write(f"{folder}/{stem}.json", labelme(shapes))


def cvat(images=None, names=NAMES):
    """`images` maps an <image>'s attributes to its shapes."""
    if images is None:
        box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" z_order="0"></box>'
        images = {
            f'name="{stem}.jpg" width="200" height="100"': [
                box.format(NAMES[number], *rest) for number, *rest in objects
            ]
            for stem, objects in OBJECTS.items()
        }
    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in names)
    lines = [
        '<?xml version="1.0" encoding="utf-8"?>',
        "<annotations>",
        f"<meta><task><labels>{labels}</labels></task></meta>",
    ]
    for attributes, shapes in images.items():
        lines += [f"<image {attributes}>", *shapes, "</image>"]
    return "\n".join([*lines, "</annotations>"])


CSV = """\
filename,width,height,class,xmin,ymin,xmax,ymax
a.jpg,200,100,cat,20,10,60,50
a.jpg,200,100,hot dog,100,50,200,100
b.jpg,200,100,hot dog,0,0,50,25
c.jpg,200,100,,,,,
"""


def plain(folder="set"):
    """images/, labels/ and classes.names."""
    write_images(f"{folder}/images")
    texts(f"{folder}/labels")
    write(f"{folder}/classes.names", "\n".join(NAMES))
    return Path(folder)


def labels_of(path, names=NAMES, split="valid"):
    return read_dataset(path).labels(split, names)


def refusal(path, names=NAMES):
    with pytest.raises(DatasetError) as error:
        labels_of(path, names)
    assert "\n" not in str(error.value)
    return str(error.value).replace("\\", "/")


def assert_is_the_dataset(labels):
    assert [path.name for path in labels.images] == ["a.jpg", "b.jpg", "c.jpg"]
    assert all(path.is_file() for path in labels.images)
    assert (labels.image_id.tolist(), labels.class_id.tolist(), labels.names) == ([0, 0, 1], [0, 1, 1], NAMES)
    np.testing.assert_allclose(labels.box, BOXES, atol=1e-12)
