import json
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

import darkparse
from darkparse.files.guard import OutputGuard
from darkparse.outputs.labels import label_writer
from darkparse.outputs.places import OutputNames
from tests import spots

FORMS = ["yolo", "voc", "coco-dataset"]
NAMES = ["red", 'b<l>ue & "co": no']


@pytest.fixture
def run(cli, here):
    """A blue spot in cell 5 of in/7.png, and none in in/8.png."""
    spots.write_detector(here, "\n".join(NAMES))
    spots.write_image(here / "in/7.png", 5, spots.BLUE)
    spots.write_image(here / "in/8.png")
    return lambda *words: cli(*words, "-m", "spots.cfg")


def counts(run, dataset):
    scores = json.loads(run("eval", dataset, "--format", "json").stdout)
    return [scores[key] for key in ("images", "tp", "fp", "fn")]


@pytest.mark.parametrize("form", FORMS)
def test_eval_reads_them_back(run, here, form):
    run("detect", "in", "--format", form)
    assert counts(run, "labels/_annotations.coco.json" if form == "coco-dataset" else "in") == [2, 1, 0, 0]
    spots.write_image(here / "in/deep/9.png", 3)
    run("detect", "in", "--format", form, "--results", "in")
    assert counts(run, "in") == [3, 2, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_supervision_reads_them(run, form):
    datasets = pytest.importorskip("supervision").DetectionDataset
    run("detect", "in", "--format", form)
    dataset = {
        "yolo": lambda: datasets.from_yolo("in", "labels", "labels/data.yaml"),
        "voc": lambda: datasets.from_pascal_voc("in", "labels"),
        "coco-dataset": lambda: datasets.from_coco("in", "labels/_annotations.coco.json"),
    }[form]()
    found, empty = (boxes for _, boxes in sorted(dataset.annotations.items()))
    assert ([dataset.classes[number] for number in found.class_id], len(empty)) == (NAMES[1:], 0)
    np.testing.assert_allclose(found.xyxy, [spots.box(5)], atol=form == "voc")  # it counts VOC's pixels from 1


def test_what_each_form_holds(run, here):
    for form in FORMS:
        run("detect", "in", "--format", form, "--results", form)
    assert Path("yolo/7.txt").read_text() == "1 0.375000 0.375000 0.250000 0.250000\n"
    assert Path("yolo/classes.txt").read_text().splitlines() == NAMES
    (found,) = ElementTree.parse("voc/7.xml").findall("object")
    assert [found.findtext("name"), *(corner.text for corner in found.find("bndbox"))] == [
        NAMES[1],
        "32",
        "16",
        "64",
        "32",
    ]
    content = json.loads(Path("coco-dataset/_annotations.coco.json").read_text())
    assert [image["file_name"] for image in content["images"]] == ["7.png", "8.png"]
    assert [(one["image_id"], one["category_id"], one["bbox"]) for one in content["annotations"]] == [
        (1, 2, [32, 16, 32, 16])
    ]


@pytest.mark.parametrize("form", FORMS)
def test_a_videos_clean_frames_are_saved(run, here, form):
    video = spots.write_video(here / "clip.mp4", 5)
    for _ in range(2):
        assert run("detect", video, "--format", form, "--every", 2, "-o", "drawn.mp4", "--overwrite").exit_code == 0
    assert sorted(path.name for path in here.glob("labels/*.jpg")) == [f"clip_00000{at}.jpg" for at in (0, 2, 4)]
    assert np.abs(cv2.imread("labels/clip_000002.jpg") - spots.spotted(2).astype(int)).mean() < 2
    assert counts(run, "labels") == [3, 3, 0, 0]


@pytest.mark.parametrize(("form", "name"), [("yolo", "in/8.txt"), ("voc", "in/8.xml")])
def test_label_files_are_kept_unless_asked(run, form, name):
    Path(name).write_text("mine")
    assert "kept: 1" in run("detect", "in", "--format", form, "--results", "in").stderr
    assert Path(name).read_text() == "mine"
    run("detect", "in", "--format", form, "--results", "in", "--overwrite")
    assert Path(name).read_text() != "mine"


@pytest.mark.parametrize(
    ("form", "name", "text", "is_replaceable"),
    [
        ("coco-dataset", "_annotations.coco.json", "mine", True),
        ("voc", "clip_000001.jpg", "mine", True),
        ("yolo", "classes.txt", "blue\nred", True),
        ("yolo", "obj.names", "blue\nred", False),
        ("yolo", "data.yaml", "val: x\nnames: {0: blue, 1: red}", False),
    ],
)
def test_other_files_stop_the_job(run, here, form, name, text, is_replaceable):
    (here / "labels").mkdir()
    (here / "labels" / name).write_text(text)
    words = "detect", spots.write_video(here / "clip.mp4", 2), "--format", form
    assert name in run(*words).stderr
    assert [path.read_text() for path in here.glob("labels/*")] == [text]
    assert run(*words, "--overwrite").exit_code == (0 if is_replaceable else 1)


def test_a_stopped_job_leaves_the_earlier_coco_file(run, here):
    frame = next(darkparse.load("spots.cfg").stream("in/7.png"))
    for is_whole, expected in [(False, "mine"), (True, '{"info"')]:
        (here / "_annotations.coco.json").write_text("mine")
        writer = label_writer("coco-dataset", here, OutputNames(str(here)), NAMES, OutputGuard([], overwrite=True))
        writer.write(frame)
        writer.close(is_whole)
        assert (here / "_annotations.coco.json").read_text().startswith(expected)


def test_images_that_would_share_a_label_file(run, here):
    spots.write_image(here / "in/7.jpg")
    assert "would both be written" in run("detect", "in", "--format", "yolo").stderr


@pytest.mark.parametrize("words", ["--format yolo", "--format voc --results .", "--format coco-dataset --overwrite"])
def test_a_second_run_does_not_take_the_saved_frames_for_inputs(run, here, words):
    spots.write_video(here / "clip.mp4", 3)
    run("detect", ".", *words.split())
    files = sorted(here.rglob("*"))
    assert len(list(here.rglob("clip_*.jpg"))) == 3
    again = run("detect", ".", *words.split())
    assert again.exit_code == 0 and "2 images and 3 frames" in again.stderr and sorted(here.rglob("*")) == files
    (here / "clip.mp4").unlink()
    assert "5 images" in run("detect", ".", "--format", "jsonl").stderr


@pytest.mark.parametrize(
    ("words", "is_said"), [("--format voc", True), ("--crops crops", True), ("--format jsonl", False)]
)
def test_blurring_says_what_it_leaves_sharp(run, here, words, is_said):
    result = run("detect", spots.write_video(here / "clip.mp4", 2), "--blur", "-o", "out", *words.split())
    assert result.exit_code == 0 and ("not blurred" in result.stderr) == is_said


def test_annotated_copies_are_not_taken_for_a_dataset_in_silence(run, cli):
    run("detect", "in", "--format", "yolo", "-o", "out")
    assert json.loads(cli("check", "out", "--format", "json").stdout)["counts"] == {"drawn_picture": 2}
    assert "has drawn its boxes" in run("eval", "out").stderr


def test_a_dataset_of_blurred_copies_keeps_them_all_when_an_image_is_added(run, cli, here):
    spots.write_images(here / "raw", 3)
    run("detect", "raw", "--blur", "--no-labels", "-o", "set", "--format", "yolo")
    spots.write_image(here / "set/mine.png", 1)
    (here / "set/mine.txt").write_text("0 0.375 0.125 0.25 0.25\n")
    report = json.loads(cli("check", "set", "--format", "json").stdout)
    assert report["counts"]["drawn_picture"] == 3 and counts(run, "set")[0] == 4
