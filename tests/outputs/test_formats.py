import csv
import io
import json
import os

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests import spots


@pytest.fixture
def detect(cli, here):
    cfg = spots.write_detector(here)
    spots.write_image(here / "in/7.png", 5, spots.BLUE)
    spots.write_image(here / "in/8.png")
    return lambda *words: cli("detect", "-m", cfg, *words)


def test_jsonl(detect):
    place = {"frame": None, "time": None, "width": 128, "height": 64}
    box = {"class_id": 1, "name": "blue", "confidence": 1.0, "box": [32, 16, 64, 32]}
    assert spots.records(detect("in", "--format", "jsonl").stdout) == [
        {"source": f"in{os.sep}7.png", **place, "detections": [box]},
        {"source": f"in{os.sep}8.png", **place, "detections": []},
    ]


def test_darknet_is_unclipped(detect, here):
    (here / "spots.cfg").write_text(spots.CFG.replace("anchors=1,1", "anchors=4,1"))
    where = {"center_x": 0.375, "center_y": 0.375, "width": 1, "height": 0.25}
    box = {"class_id": 1, "name": "blue", "relative_coordinates": where, "confidence": 1}
    detect("in", "--results", "result.json")
    assert json.loads((here / "result.json").read_text()) == [
        {"frame_id": 1, "filename": f"in{os.sep}7.png", "objects": [box]},
        {"frame_id": 2, "filename": f"in{os.sep}8.png", "objects": []},
    ]
    assert spots.records(detect("in", "--format", "jsonl").stdout)[0]["detections"][0]["box"] == [0, 16, 112, 32]


def test_csv_keeps_formulas_as_text(detect, here):
    (here / "spots.names").write_text('red\n=1+1,"x";=2\n')
    (here / "in/7.png").rename("@sum.png")
    (row,) = csv.DictReader(io.StringIO(detect("@sum.png", "in", "--format", "csv").stdout))
    assert (row["source"], row["name"], row["frame"]) == ("'@sum.png", '\'=1+1,"x";=2', "")
    assert [float(row[key]) for key in ("confidence", "x1", "y1", "x2", "y2")] == [1, 32, 16, 64, 32]


@pytest.mark.parametrize(("image_id", "category_id", "options"), [(7, 2, []), (40, 9, ["--coco-ids", "truth.json"])])
def test_pycocotools_scores_coco_results(detect, here, image_id, category_id, options):
    box = {"id": 1, "image_id": image_id, "category_id": category_id, "bbox": [32, 16, 32, 16], "area": 512}
    truth = {
        "info": {},
        "images": [{"id": image_id, "file_name": "7.png"}, {"id": 8, "file_name": "in/8.png"}],
        "categories": [{"id": category_id, "name": "Blue"}],
        "annotations": [{**box, "iscrowd": 0}],
    }
    (here / "truth.json").write_text(json.dumps(truth))
    assert detect("in", "--format", "coco", "--results", "found.json", *options).exit_code == 0
    coco = COCO("truth.json")
    scores = COCOeval(coco, coco.loadRes("found.json"), "bbox")
    scores.evaluate(), scores.accumulate(), scores.summarize()
    assert scores.stats[0] == pytest.approx(1)


def test_coco_ids_never_merge_two_images(detect, here):
    def ids():
        return [box["image_id"] for box in json.loads(detect("in", "--format", "coco").stdout)]

    spots.write_image(here / "in/007.png", 1)
    assert ids() == ["007", "7"]
    spots.write_image(here / "in/sub/7.png", 1)
    assert ids() == ["007.png", "7.png", "sub/7.png"]
    assert json.loads(detect("in/8.png", "--format", "coco").stdout) == []
    (here / "truth.json").write_text(
        '{"images": [{"id": 1, "file_name": "7.png"}], "categories": [{"id": 1, "name": "red"}]}'
    )
    result = detect("in/7.png", "in/sub", "--format", "coco", "--coco-ids", "truth.json")
    assert result.exit_code == 1 and not result.stdout
    assert "not a COCO annotation" in detect("in", "--format", "coco", "--coco-ids", "spots.cfg").stderr


def test_coco_ids_match_classes_as_eval_does(detect, here):
    (here / "spots.names").write_text("red\ntvmonitor\n")  # Darknet's word for COCO's class 72
    truth = {"images": [{"id": 1, "file_name": "7.png"}], "categories": [{"id": 72, "name": "tv"}]}
    (here / "truth.json").write_text(json.dumps(truth))
    (box,) = json.loads(detect("in/7.png", "--format", "coco", "--coco-ids", "truth.json").stdout)
    assert box["category_id"] == 72
