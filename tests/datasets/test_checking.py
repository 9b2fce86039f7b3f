import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import darkparse
from darkparse.datasets import faults
from darkparse.datasets.images import shared_images
from darkparse.datasets.reader import read_dataset
from darkparse.errors import DarkparseWarning, DatasetError
from tests.datasets.samples import NAMES, labels_of, plain, refusal, write, write_images, xml
from tests.nets import BASE_CFG, noise_image

pytestmark = pytest.mark.usefixtures("here")

GOOD = "0 0.5 0.5 0.2 0.3\n"
# The anchor of 60x30 is in no mask.
YOLO_CFG = BASE_CFG.replace("[region]", "[yolo]\nmask=0,1").replace("softmax=1\n", "").replace("num=2", "num=3")
YOLO_CFG = YOLO_CFG.replace("1,1,2,2", "8,8,16,16,60,30")


def sound(count=20):
    Path("set").mkdir()
    for number in range(count):
        Image.fromarray(noise_image(200, 100, number)).save(f"set/{number}.jpg")
        write(f"set/{number}.txt", GOOD)
    write("set/classes.names", "\n".join(NAMES))
    write("set/train.txt", "".join(f"{number}.jpg\n" for number in range(count - 2)))
    write("set/val.txt", f"{count - 2}.jpg\n{count - 1}.jpg\n")


def test_a_sound_dataset(cli):
    sound()
    result = cli("check", "set", "--cfg", write("my.cfg", YOLO_CFG))
    assert result.exit_code == 0
    lines = [" ".join(line.split()) for line in result.stdout.splitlines() if line]
    assert lines == [
        "class train valid",
        "cat 18 2",
        "images 18 2",
        "Classes without a label (1): hot dog",
        "Found no fault.",
    ]


def test_every_kind_of_fault_in_one_run(cli):
    sound()
    Path("set/0.jpg").unlink()
    write("set/1.jpg", Path("set/1.jpg").read_bytes()[:2000])
    rows = "0 .5 half .1 .1", "0 50 50 20 20", "0 1.3 .5 .1 .1", "7 .5 .5 .1 .1", "0 .5 .5 0 .1", GOOD
    for number, row in enumerate([*rows, "0 .5 .5 .01 .2", "0 .5 .5 .9 .9"], 2):
        write(f"set/{number}.txt", GOOD + row)
    for number in (10, 11, 12, 13):
        Path(f"set/{number}.txt").unlink()
    write("set/11.xml", xml([("cat", 1, 1, 30, 30)], size=(100, 200)))
    write("set/12.xml", xml([("cat", 1, 1, 60, 60)], size=(400, 200)))
    write("set/13.xml", "<annotation>\n<object>")
    write("set/14.xml", xml([("cat", 1, 1, 30, 30)]))
    write("set/stray.txt", GOOD)
    shutil.copy("set/15.jpg", "set/16.jpg")
    shutil.copy("set/17.jpg", "set/18.jpg")
    words = "check", "set", "--cfg", write("my.cfg", YOLO_CFG)
    result = cli(*words, "--format", "json")
    found = [(fault["kind"], Path(fault["file"]).name, fault["line"]) for fault in json.loads(result.stdout)["faults"]]
    assert sorted(found) == [
        ("bad_box", "4.txt", 2),
        ("bad_row", "2.txt", 2),
        ("duplicate_box", "7.txt", 2),
        ("duplicate_picture", "16.jpg", None),
        ("in_two_splits", "18.jpg", None),
        ("labels_without_picture", "stray.txt", None),
        ("missing_picture", "train.txt", 1),
        ("no_area", "6.txt", 2),
        ("no_head", "9.txt", 2),
        ("no_label_file", "train.txt", 11),
        ("resized_picture", "12.xml", 2),
        ("too_small", "8.txt", 2),
        ("two_label_files", "14.xml", 1),
        ("unknown_class", "5.txt", 2),
        ("unreadable_labels", "13.xml", 2),
        ("unreadable_picture", "1.jpg", None),
        ("wrong_size", "11.xml", 2),
        ("wrong_unit", "3.txt", 2),
    ]
    assert result.exit_code == 1
    assert "Found 18 faults. 9 must be corrected" in cli(*words).stdout
    assert "set has 9 faults" in cli("anchors", "set").stderr


@pytest.mark.parametrize(("words", "times"), [(["check"], 1), (["anchors", "-k", 1], 0)])
def test_how_often_an_image_is_opened(words, times):
    sound(4)
    program = (
        "import sys; from darkparse.cli import main; "
        "sys.addaudithook(lambda event, given: event == 'open' and print('opened', given[0])); main()"
    )
    run = subprocess.run([sys.executable, "-c", program, *map(str, words), "set"], capture_output=True, text=True)
    assert (run.returncode, run.stdout.count("0.jpg\n")) == (0, times)


def test_faults_beyond_those_listed_are_counted(cli, monkeypatch):
    monkeypatch.setattr(faults, "MAX_LISTED", 12)
    write(plain() / "labels/a.txt", "0 40 30 40 40\n" * 30)
    assert "... and 20 more" in cli("check", "set").stdout
    findings = darkparse.check_dataset("set")
    assert (findings.counts[faults.FaultKind.WRONG_UNIT], len(findings.faults)) == (30, 12 + 2)  # and two grey copies
    assert "a.txt:4: this box is in pixels or percent; and 26 more. Give its centre" in refusal("set")


def test_a_missing_split_does_not_hide_the_others_faults():
    write(plain() / "labels/a.txt", "0 1 2")
    found = darkparse.check_dataset(write("data.yaml", "train: gone\nval: set/images")).as_dict()
    assert [(fault["kind"], fault["line"]) for fault in found["faults"][:2]] == [
        ("unreadable_split", 1),
        ("bad_row", 1),
    ]


def test_numbered_classes_are_held_to_the_cfgs_count():
    write_images("set", "a")
    write("set/a.txt", GOOD + "2 .5 .5 .2 .3")
    (fault,) = darkparse.check_dataset("set", write("my.cfg", BASE_CFG)).faults
    assert "a.txt:2: class 2 is out of range" in str(fault)


def test_a_classifiers_folders(cli):
    for seed, name in enumerate(["cat/a", "cat/b", "dog/a"]):
        Image.fromarray(noise_image(seed=seed)).save(write(f"set/{name}.png", ""))
    assert darkparse.check_dataset("set").classes == (("cat", {"all": 2}), ("dog", {"all": 1}))
    assert cli("check", "set").exit_code == 0


def test_a_size_that_is_not_the_turned_images():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 100)).save(write("set/a.jpg", ""), exif=exif)
    write("set/a.xml", xml([("cat", 1, 1, 9, 9)]))
    assert "a.xml:2: this gives a size of 200x100, but a.jpg is 100x200 when upright. It was probably" in refusal("set")


def test_boxes_follow_an_image_that_was_resized():
    write_images("set", "a", size=(100, 50))
    write("set/a.xml", xml([("cat", 0, 0, 100, 50)]))
    with pytest.warns(DarkparseWarning, match="scaled to fit"):
        assert labels_of("set").box.tolist() == [[0.25, 0.25, 0.5, 0.5]]


def test_only_decoding_finds_some_damage():
    Image.fromarray(noise_image()).save(write("set/a.bmp", ""))
    write("set/a.bmp", Path("set/a.bmp").read_bytes()[:500])
    write("set/a.txt", GOOD)
    assert len(labels_of("set")) == 1
    with pytest.raises(DatasetError, match=r"a\.bmp"):
        read_dataset("set").labels("train", decode=True)


def test_a_class_without_a_box_is_kept_on_request():
    write(plain() / "labels/c.txt", "1 0 0 0 0")
    sample = read_dataset("set").labels("train", boxless=True).subset([0, 2])[1]
    assert (sample.class_id.tolist(), sample.box.tolist(), sample.ignored.tolist()) == ([1], [[0, 0, 0, 0]], [True])


def test_a_dataset_without_a_box_is_a_fault_as_it_stops_eval():
    write_images("set", "a")
    write("set/a.txt", "")
    assert darkparse.check_dataset("set").counts == {faults.FaultKind.NO_LABELS: 1}


def test_shared_images():
    checksums = {"a": b"one", "b": b"two", "c": b"one", "d": b"six"}
    assert shared_images("ab", "cdb", checksums) == [("a", "c"), ("b", "b")]


def test_no_image_is_passed_over(cli):
    sound(4)
    assert cli("detect", "set/0.jpg", "-m", "codes", "-o", "set/drawn/").exit_code == 0
    write("set/drawn/.darkparse-output", "")
    write_images("set", ["a.detections"])
    for name in ("train", "val"):
        Path(f"set/{name}.txt").unlink()
    findings = darkparse.check_dataset("set")
    assert findings.pictures == {"all": 6}
    assert findings.counts[faults.FaultKind.DRAWN_PICTURE] == 1


def test_an_error_has_its_place_and_remedy_as_fields():
    write_images("set", "a")
    write("set/a.xml", "<annotation>\n<object>")
    (fault,) = darkparse.check_dataset("set").faults
    assert (fault.place.file, fault.place.line, fault.remedy) == (Path("set/a.xml"), 2, "Correct it.")


@pytest.mark.parametrize("name", ["voc100", "bccd"])
def test_no_fault_in_real_datasets(shared, name):
    assert darkparse.check_dataset(shared / "data/datasets" / name).faults == ()


def test_a_split_of_an_undivided_dataset_is_said_to_be_all_of_it(cli):
    sound()
    assert "all of it" not in cli("anchors", "set", "-k", 1, "--split", "valid").stderr
    result = cli("anchors", "set/train.txt", "-k", 1, "--split", "test")
    assert "all of it is taken for the test split" in result.stderr and "on 18 boxes" in result.stdout
