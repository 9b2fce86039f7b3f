import json
from pathlib import Path

import numpy as np

from darkparse.datasets.reader import read_dataset
from darkparse.sources.images import read_image, write_image

IMAGE = np.random.default_rng(0).integers(0, 255, (100, 200, 3), np.uint8)


def write_coco(folder, split, categories, files):
    """A box of the first category on each image, and a crowd."""
    for name in files:
        write_image(folder / split / name, IMAGE)
    images = [{"id": at, "file_name": name, "width": 200, "height": 100} for at, name in enumerate(files)]
    boxes = [
        {"id": 2 * at + crowd, "image_id": at, "category_id": 1, "bbox": [10 + crowd, 20, 40, 40], "iscrowd": crowd}
        for at in range(len(files))
        for crowd in (0, 1)
    ]
    classes = [{"id": at, "name": name} for at, name in enumerate(categories, 1)]
    text = json.dumps({"images": images, "annotations": boxes, "categories": classes})
    (folder / split / "_annotations.coco.json").write_text(text)


def test_coco_becomes_darknets_text_with_one_numbering(cli, here):
    write_coco(here / "set", "train", ["cat", "dog"], ["a b.JPEG", "a b.bmp"])
    write_coco(here / "set", "valid", ["dog", "cat"], ["c.png"])
    assert "Left out 3 difficult or crowd boxes" in cli("check", "set", "--write", "out").stderr
    assert (here / "out/obj.names").read_text() == "cat\ndog\n"
    train, valid = ((here / "out" / name).read_text().splitlines() for name in ("train.txt", "valid.txt"))
    assert [path[-4:] for path in train] == [".jpg", ".png"] and (read_image(train[1]) == IMAGE).all()
    rows = [np.loadtxt(f"{path[:-4]}.txt").tolist() for path in (*train, *valid)]
    assert rows == [[number, 0.15, 0.4, 0.2, 0.4] for number in (0, 0, 1)]
    assert read_dataset("out/obj.data").labels("valid").class_id.tolist() == [1]
    assert "exists already" in cli("check", "set", "--write", "out").stderr
    assert sorted(path.name for path in here.iterdir()) == ["out", "set"]


def test_class_folders_get_tags_that_darknet_cannot_confuse(cli, here):
    for number, name in enumerate(("cat", "cattle")):
        write_image(here / "set" / name / "0.png", IMAGE + number)
    assert cli("check", "set", "--write", "out").exit_code == 0
    tags, paths = ((here / "out" / name).read_text().splitlines() for name in ("labels.list", "train.txt"))
    assert [[tag in path for tag in tags] for path in paths] == [[True, False], [False, True]]
    again = read_dataset("out/obj.data").classes("train")
    assert (again.names, again.class_id.tolist()) == (("cat", "cattle"), [0, 1])


def test_a_faulty_dataset_is_not_written(cli, here):
    write_image(here / "set/0.png", IMAGE)
    (here / "set/0.txt").write_text("0 0.5 0.5 many\n")
    result = cli("check", "set", "--write", "out")
    assert result.exit_code == 1 and "Nothing is written" in result.stderr and not (here / "out").exists()


def test_a_class_that_two_splits_write_differently_stays_one(cli, here):
    write_coco(here / "set", "train", ["cat", "hot dog"], ["a.png"])
    write_coco(here / "set", "valid", ["Hot_Dog", "owl"], ["b.png"])
    cli("check", "set", "--write", "out")
    written = read_dataset("out/obj.data").labels("valid")
    assert (written.names, written.class_id.tolist()) == (("cat", "hot dog", "owl"), [1])


def test_an_empty_folder_is_filled_and_not_replaced(cli, here, monkeypatch):
    write_coco(here / "set", "train", ["cat"], ["a.png"])
    (here / "my out").mkdir()
    monkeypatch.chdir("my out")
    assert "has a space, which Darknet drops" in cli("check", "../set", "--write", ".").stderr
    assert sorted(path.name for path in Path().iterdir()) == ["backup", "obj.data", "obj.names", "train", "train.txt"]
