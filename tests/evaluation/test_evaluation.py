import json
import re
import shutil
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import darkparse
from darkparse.datasets.reader import read_dataset
from darkparse.datasets.scoring import score
from darkparse.detection.criteria import parse_conf
from darkparse.evaluation.tables import conf_option
from tests.datasets.samples import cvat, labelme, write, write_coco, xml
from tests.nets import noise_image


def test_the_command(cli, here, grid):
    report = json.loads(cli("eval", "set", "-m", "base.cfg", "--format", "json", "--plot", "pr.png").stdout)
    assert [report[key] for key in ("map50", "map50_labelled", "map50_95", "f1", "labels")] == [0.5, 1, 1, 1, 32]
    assert (here / "pr.png").read_bytes().startswith(b"\x89PNG")
    table = cli("eval", "set", "-m", "base.cfg").stdout
    assert table.splitlines()[1].split()[:11] == ["$cat^$", "32", *["100.00%"] * 5, "32", "0", "0", "100.00%"]
    assert "Over the others it is 100.00%" in table


def test_several_sizes(cli, grid):
    words = "eval", "set", "-m", "base.cfg", "--size", "64x32,128x64", "--size", "32x16"
    rows = [line.split()[:2] for line in cli(*words, "--plot", "sizes.svg").stdout.splitlines()[1:]]
    assert rows == [["64x32", "50.00%"], ["128x64", "0.00%"], ["32x16", "0.00%"]]
    sizes = json.loads(cli(*words, "--format", "json").stdout)["sizes"]
    assert [one["size"] for one in sizes] == [[64, 32], [128, 64], [32, 16]]
    assert all(one["ms_per_image"] > 0 for one in sizes)


def test_a_damaged_image_stops_it(cli, grid):
    write("set/a.jpg", "not an image")
    result = cli("eval", "set", "-m", "base.cfg")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "a.jpg is not a readable image" in result.stderr


def test_images_that_fail_only_in_decoding_are_all_counted(cli, grid):
    for stem in "bc":
        Image.fromarray(noise_image()).save(f"set/{stem}.bmp")
        write(f"set/{stem}.bmp", Path(f"set/{stem}.bmp").read_bytes()[:500])
        write(f"set/{stem}.txt", "")
    assert re.search(r"2 faults.*b\.bmp.*c\.bmp", cli("eval", "set", "-m", "base.cfg").stderr)


def test_iou_is_not_mistaken_for_match_iou(cli, grid):
    assert "is --match-iou" in cli("eval", "set", "-m", "base.cfg", "--iou", 0.75).stderr
    result = cli("eval", "set", "-m", "base.cfg", "--match-iou", 0.75)
    assert "mAP@0.75 is 50.00%" in result.stdout
    assert "--match-iou" not in result.stderr


def test_hidden_classes_are_scored(grid):
    write("base.names", "dont_show cat\ndog")
    assert darkparse.evaluate("base.cfg", "set").tp == 32


def test_a_threshold_reaches_its_class_where_names_are_digits(grid):
    write("base.names", "+\n0")
    scores = darkparse.evaluate("base.cfg", "set", threshold=0.123)
    assert parse_conf("".join(conf_option(scores))) == {"*": scores.best_threshold, "00": scores.best_threshold}
    assert scores.best_threshold != 0.123
    assert len(darkparse.load("base.cfg").detect("set/a.jpg", "1,00=0.5")) == 32


def test_tiles(cli, grid):
    """In two tiles the model's grid has twice as many columns."""
    write(
        "set/a.txt", "".join(f"0 {(x + 0.5) / 16} {(y + 0.5) / 4} 0.0625 0.25\n" for y in range(4) for x in range(16))
    )
    words = "eval", "set", "-m", "base.cfg", "--format", "json", "--threshold", 0.5, "--match-iou", 0.9
    assert json.loads(cli(*words).stdout)["tp"] == 0
    assert json.loads(cli(*words, "--tile", 100, "--overlap", 0).stdout)["tp"] >= 56  # all but those at the seam


def test_each_class_gets_a_threshold_that_detect_takes(shared, cli):
    model, voc = supplied(shared, "yolo-lite-voc"), shared / "data/datasets/voc100"
    labels = read_dataset(voc).labels("valid", model.names).subset(range(20))
    scores = darkparse.evaluate(model, labels)
    frames = list(model.stream(labels.images, conf="".join(conf_option(scores)), clip=False))
    sizes = [(frame.width, frame.height) for frame in frames]
    own = score(labels, [frame.detections for frame in frames], sizes, threshold=0)
    gains = [ours.f1 - usual.f1 for ours, usual in zip(own.classes, scores.classes, strict=True)]
    assert min(gains) >= 0 < max(gains)


@pytest.mark.parametrize(
    ("words", "output"),
    [
        (["eval", "-m", "base.cfg", "--plot", "out/a.svg"], "out/a.svg"),
        (["eval", "-m", "base.cfg", "--report", "out"], "out/index.html"),
        (["anchors", "-k", 1, "--plot", "out/a.png"], "out/a.png"),
    ],
)
def test_only_our_own_output_is_replaced(cli, grid, words, output):
    path = write(output, "mine")
    assert "--overwrite" in cli(*words, "set").stderr
    assert path.read_text() == "mine"
    assert [cli(*words, "set", "--overwrite").exit_code, cli(*words, "set").exit_code] == [0, 0]


def supplied(shared, name):
    return darkparse.load(shared / f"data/models/{name}/{name}.cfg", tune=False)


@pytest.mark.parametrize(
    ("model", "dataset", "points", "darknets"),
    [
        ("yolo-lite-voc", "voc100", 0, 46.70),
        pytest.param("yolo-lite-voc", "voc100", 11, 47.31, marks=pytest.mark.slow),
        pytest.param("yolo-lite-voc-bn", "voc100", 0, 45.50, marks=pytest.mark.slow),
        pytest.param("yolo-lite-coco", "coco128-val", 0, 16.10, marks=pytest.mark.slow),
        ("yolo-fastest-1.1", "coco128-val", 0, 32.88),
        pytest.param("yolo-fastest-1.1-xl", "coco128-val", 0, 40.27, marks=pytest.mark.slow),
    ],
)
def test_darknets_map(shared, model, dataset, points, darknets):
    scores = darkparse.evaluate(supplied(shared, model), shared / "data/datasets" / dataset, points=points)
    assert round(100 * scores.map50, 2) == pytest.approx(darknets, abs=0.0401)


def test_a_classifier(shared, cli):
    model = shared / "data/models/mnist-lenet/mnist-lenet.cfg"
    assert darkparse.evaluate(model, shared / "data/datasets/mnist100").top1 == 0.96
    assert "all       100   96.00%" in cli("eval", shared / "data/datasets/mnist100", "-m", model).stdout


def test_the_counts_of_darknets_map(shared):
    """That record is from a build with another JPEG decoder, which moves one box each in three classes."""
    record = (shared / "darknet/replacing/map.txt").read_text()
    run = partial(
        darkparse.evaluate, supplied(shared, "yolo-lite-voc"), shared / "data/datasets/voc100", threshold=0.25
    )
    scores, expected = run(darknet_counts=True), np.array(re.findall(r"\(TP = (\d+), FP = (\d+)", record), int)
    assert np.abs([(one.tp, one.fp) for one in scores.classes] - expected).max(1).sum() <= 3
    assert (scores.tp, scores.fp, scores.fn) == pytest.approx((132, 484, 103), abs=1)
    assert scores.mean_iou == pytest.approx(0.1402, abs=0.001)
    strict = run(match_iou=0.75)
    assert (strict.tp, strict.fp, strict.fn, f"{strict.mean_iou:.2%} {strict.map50:.2%}") == (
        22,
        594,
        213,
        "2.92% 6.21%",
    )


@pytest.mark.slow
def test_every_format_of_voc100_gives_one_figure(shared, here):
    source, model = shared / "data/datasets/voc100", supplied(shared, "yolo-lite-voc")
    for folder in ("xml", "labelme", "outlines", "cvat", "csv", "coco"):
        shutil.copytree(source / "images", f"{folder}/images")
    names = sorted(model.names, reverse=True)
    content = {"images": [], "annotations": [], "categories": [{"id": n, "name": v} for n, v in enumerate(names)]}
    shapes, rows = {}, ["class,filename,xmin,ymin,xmax,ymax"]
    for number, path in enumerate(sorted(source.glob("annotations/*.xml"))):
        root, image = ElementTree.parse(path).getroot(), f"{path.stem}.jpg"
        size = width, height = [int(root.findtext(f"size/{side}")) for side in ("width", "height")]
        objects = [
            (one.findtext("name"), *(float(one.findtext(f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax")))
            for one in root.findall("object")
            if one.findtext("difficult") != "1"
        ]
        content["images"].append({"id": number, "file_name": image})
        outlines = []
        for name, x1, y1, x2, y2 in objects:
            entry = {"image_id": number, "category_id": names.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            content["annotations"].append(entry)
            rows.append(f"{name},{image},{x1},{y1},{x2},{y2}")
            points = np.array([[x1, y1], [x2, y1], [(x1 + x2) / 2, y2]]) / size
            outlines.append(" ".join(map(str, [model.names.index(name), *points.ravel()])))
        box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
        shapes[f'name="{image}" width="{width}" height="{height}"'] = [box.format(*one) for one in objects]
        write(f"xml/Annotations/{path.name}", xml(objects, size))
        write(f"outlines/labels/{path.stem}.txt", "\n".join(outlines))
        drawn = [(name, "rectangle", [rest[:2], rest[2:]]) for name, *rest in objects]
        write(f"labelme/images/{path.stem}.json", labelme(drawn, size))
    write("cvat/annotations.xml", cvat(shapes, names))
    write("csv/boxes.csv", "\n".join(rows))
    write_coco("coco/annotations/all.json", content)
    forms = [
        write("list.txt", "\r\n".join(map(str, sorted(source.glob("images/*.jpg"))))),
        write("voc.data", f"valid = list.txt\nnames = {source}/classes.names"),
        write("voc.yaml", f"path: {source}\nval: images\nnames: {list(model.names)}"),
        *("xml", "labelme", "outlines", "cvat", "csv", "coco"),
    ]
    expected = darkparse.evaluate(model, source).map50
    assert [darkparse.evaluate(model, form).map50 for form in forms] == pytest.approx([expected] * 9, abs=1e-9)
