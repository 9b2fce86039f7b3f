import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darkparse
from darkparse.datasets.matching import match
from darkparse.datasets.reader import read_dataset
from darkparse.detection.nms import corners
from darkparse.detection.results import Detections
from darkparse.evaluation.report import examples
from darkparse.evaluation.review import Outcome, review_detections
from tests.datasets.samples import NAMES, write, write_images, xml
from tests.nets import noise_image
from tools.benchmark_datasets import SIZE, as_detections, as_labels, make_case


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def data(self):
        return json.loads(next(text for text in self.texts if text.startswith('{"groups"')))

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def supervisions_matrix(labels, detections, sizes, threshold):
    sv = pytest.importorskip("supervision")
    samples = (labels[number] for number in range(len(labels)))
    targets = [
        sv.Detections(corners(sample.box) * (size * 2), class_id=sample.class_id)
        for sample, size in zip(samples, sizes, strict=True)
    ]
    found = [sv.Detections(one.xyxy, confidence=one.confidence, class_id=one.class_id) for one in detections]
    return sv.ConfusionMatrix.from_detections(found, targets, list(labels.names), threshold).matrix


def test_each_outcome_by_hand(here):
    write_images("set", "a")
    objects = [("cat", 0, 0, 20, 20), ("cat", 40, 0, 60, 20), ("cat", 80, 0, 100, 20), ("cat", 120, 0, 140, 20)]
    write("set/a.xml", xml(objects, difficult=[3]))
    boxes = [(0, 0, 20, 20), (0, 0, 20, 18), (40, 0, 60, 20), (90, 0, 110, 20), (0, 50, 20, 70), (120, 0, 140, 20)]
    found = Detections(
        np.array([*boxes, boxes[4]], float), np.linspace(0.9, 0.3, 7), np.array([0, 0, 1, 0, 0, 0, 0]), NAMES
    )
    review = review_detections(match(read_dataset("set").labels("valid", NAMES), [found], [(200, 100)], 0.5), 0.35)
    names = [Outcome(outcome).name for outcome in review.outcome]
    assert names == ["HIT", "DUPLICATE", "MISPLACED", "UNLABELLED", "WRONG_CLASS", "MISSED"]
    assert review.confusion().tolist() == [[1, 1, 1], [0, 0, 0], [3, 0, 0]]
    assert np.nan_to_num(review.boxes[:, 0, 2]).tolist() == [20, 20, 100, 0, 60, 100]  # each one's label's right edge


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_confusion_matrix_is_supervisions(seed):
    content, results = make_case(60, 30, classes=4, truths=8, seed=seed)
    labels, found = as_labels(content), as_detections(results, 60)
    labels.ignored[:] = labels.crowd[:] = False  # supervision has no such labels
    ours = review_detections(match(labels, found, [SIZE] * 60, 0.5), 0.3).confusion()
    assert np.triu(ours[:4, :4], 1).any()
    assert ours.tolist() == supervisions_matrix(labels, found, [SIZE] * 60, 0.3).tolist()


@pytest.mark.slow
def test_the_pages_matrix_for_voc100_is_supervisions(shared, here):
    model = darkparse.load(shared / "data/models/yolo-lite-voc/yolo-lite-voc.cfg")
    labels = read_dataset(shared / "data/datasets/voc100").labels("valid")
    darkparse.evaluate(model, labels, threshold=0.25, report="out")
    cells = re.findall(r'<a href="#label=(-?\d+)&amp;found=(-?\d+)">(\d+)', Path("out/index.html").read_text("utf-8"))
    ours = np.zeros((21, 21))
    for label, found, count in cells:
        ours[int(label), int(found)] = count
    frames = list(model.stream(labels.images, clip=False))
    sizes = [(frame.width, frame.height) for frame in frames]
    assert ours.tolist() == supervisions_matrix(labels, [frame.detections for frame in frames], sizes, 0.25).tolist()


def test_names_stay_text_and_nothing_is_loaded(cli, grid):
    name = '</script><b id="x">&amp;$style'
    write("base.names", f"{name}\ndog")
    write_images("set", ["a&lt;'b"])
    write("set/a&lt;'b.txt", "1 .5 .5 .5 .5")
    assert cli("eval", "set", "-m", "base.cfg", "--report", "out", "--threshold", 0.5).exit_code == 0
    page = Page("out/index.html")
    assert name in page.texts and (page.data["names"][0], page.data["files"]) == (name, ["a&lt;'b.jpg", "a.jpg"])
    assert (len(page.all("script")), [one for one in page.all("b") if one]) == (2, [])
    urls = [one.get("href", one.get("src", "#")) for _, one in page.tags]
    assert all(url.startswith(("#", "data:")) for url in urls)
    assert [path.name for path in Path("out").iterdir()] == ["index.html"]


def test_a_files_name_is_not_taken_for_the_folder(cli, grid):
    result = cli("eval", "set", "-m", "base.cfg", "--report", "review.html")
    assert result.exit_code == 1 and "Give a folder" in result.stderr and not Path("review.html").exists()


def test_its_size_is_bounded_and_a_rare_mistake_keeps_a_place(grid, monkeypatch):
    limits = {"USUAL_CROPS": 16, "MAX_WHOLE_IMAGES": 2, "MAX_UNLABELLED": 3, "MAX_BOXES": 10, "CROP_BYTES": 32_000}
    for name, most in limits.items():
        monkeypatch.setattr(examples, name, most)
    for number in range(8):
        Image.fromarray(noise_image(512, 512, number)).save(f"set/{number}.jpg")
        write(f"set/{number}.txt", "")
    write("set/a.txt", Path("set/a.txt").read_text() + "1 .5 .5 .9 .9")
    darkparse.evaluate("base.cfg", "set", threshold=0.5, report="out")
    data = Page("out/index.html").data
    assert (len(data["crops"]), [len(image["marks"]) for image in data["worst"]]) == (16, [10, 10])
    assert sum(len(crop["url"].partition(",")[2]) for crop in data["crops"]) <= 32_000 * 4 / 3
    assert {crop["group"] for crop in data["crops"]} == set(range(3))  # the hits, the false positives and the one miss


def test_json_has_the_files_behind_each_number(cli, grid):
    write_images("set", "b")
    write("set/b.txt", "1 .0625 .125 .125 .25")
    words = "eval", "set", "-m", "base.cfg", "--threshold", 0.5, "--list-files"
    assert cli(*words).exit_code == 2
    a, b = (str(Path("set", name)) for name in ("a.jpg", "b.jpg"))
    assert json.loads(cli(*words, "--format", "json").stdout)["confusion"] == [
        {"label": "$cat^$", "prediction": "$cat^$", "count": 32, "files": {a: 32}},
        {"label": None, "prediction": "$cat^$", "count": 31, "files": {b: 31}},
        {"label": "dog", "prediction": "$cat^$", "count": 1, "files": {b: 1}},
    ]


def test_a_report_without_a_mistake(grid):
    darkparse.evaluate("base.cfg", "set", report="out")
    assert "There is no mistake." in Page("out/index.html").texts
