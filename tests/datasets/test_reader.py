"""Every layout of dataset, as people keep them."""

import pytest

from darkparse.datasets.reader import read_dataset
from darkparse.errors import DarkparseWarning, DatasetError
from tests.datasets.samples import (
    NAMES,
    assert_is_the_dataset,
    coco,
    labelmes,
    labels_of,
    plain,
    refusal,
    texts,
    write,
    write_coco,
    write_images,
    xml,
    xmls,
)

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error")]


@pytest.mark.parametrize(
    ("images", "labeller", "labels", "given"),
    [
        ("set", texts, "set", "set"),
        ("set", xmls, "set", "set"),
        ("set", labelmes, "set", "set"),
        ("set/day1", texts, "set/labels/day1", "set/day1"),
        ("set/images", texts, "set/labels", "set"),
        ("set/images", texts, "set/labels", "set/images"),
        ("set/photos", texts, "set/labels", "set/photos"),
        ("set/JPEGImages", xmls, "set/Annotations", "set"),
        ("set/images/val2017", texts, "set/labels/val2017", "set"),
        ("set/valid/images", texts, "set/valid/labels", "set"),
        ("images/set/images", texts, "images/set/labels", "images/set"),
        (".", texts, ".", "."),
    ],
)
def test_folders(images, labeller, labels, given):
    write_images(images)
    labeller(labels)
    write(f"{images}/._a.jpg", "left by macOS")
    assert_is_the_dataset(labels_of(given))


@pytest.mark.parametrize(
    "line",
    [
        "images/{}.jpg\n",
        "./images/{}.jpg\r\n",
        "set/images/{}.jpg\n\n",
        "{}.jpg\r",
        "{}\n",
        "images\\{}.JPG  \r\n",
        '"C:\\Users\\me\\set\\images\\{}.jpg",\r\n',
        "/content/darknet/data/images/{}.jpg\n# a note\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists(line, encoding):
    plain()
    assert_is_the_dataset(labels_of(write("set/list.txt", "".join(map(line.format, "abc")).encode(encoding)), None))


def test_a_missing_image_is_not_taken_from_another_folder():
    plain()
    write("set/list.txt", "images/a.jpg\nother/b.jpg\n")
    assert "list.txt:2: there is no image other/b.jpg" in refusal("set/list.txt")


def test_a_data_file_from_darknets_folder_read_from_elsewhere():
    write_images("darknet/data/obj")
    texts("darknet/data/obj")
    write("darknet/data/my.names", "cat\r\nhot dog\r\n")
    write("darknet/data/test.txt", "".join(f"data/obj/{stem}.jpg\n" for stem in "abc"))
    path = write("darknet/cfg/obj.data", "classes= 2\ntrain = gone.txt\nvalid = data\\test.txt\nnames = data/my.names")
    assert_is_the_dataset(labels_of(path, None))
    with pytest.raises(DatasetError, match=r"obj.data:2: there is no gone.txt"):
        labels_of(path, split="train")


@pytest.mark.parametrize(
    "text",
    [
        "path: ../set\nval: images\nnames:\n  1: hot dog\n  0: cat\ndownload: exit 1",
        "val: [../set/images]\nnc: 2\nnames: ['cat', 'hot dog']",
        "path: D:\\old\\set\ntrain: images\nval: images\ntest:\nnames: [cat, hot dog]",
    ],
)
def test_yaml(text):
    plain()
    assert_is_the_dataset(labels_of(write("cfg/data.yaml", text), None))


def test_a_missing_split_is_not_taken_from_any_folder_called_images():
    plain(".")
    assert "data.yaml:1: there is no valid/images" in refusal(write("data.yaml", "val: valid/images"))


def test_yaml_names_stay_text():
    assert read_dataset(write("data.yaml", "val: x\nnames: [no, 010, null]")).names == ("no", "010", "null")


@pytest.mark.parametrize(
    ("images", "file", "given"),
    [
        ("set/val2017", "set/annotations/instances_val2017.json", "set/annotations/instances_val2017.json"),
        ("set/val2017", "set/annotations/instances_val2017.json", "set"),
        ("set/images", "set/result.json", "set/result.json"),
        ("set/valid", "set/valid/_annotations.coco.json", "set"),
    ],
)
def test_coco(images, file, given):
    write_images(images)
    write_coco(file)
    assert read_dataset(given).names == NAMES
    assert_is_the_dataset(labels_of(given, None))


def test_splits():
    plain()
    assert not read_dataset("set").has("valid")
    write("set/train.txt", "images/a.jpg")
    with pytest.warns(DarkparseWarning, match="no valid split"):
        assert read_dataset("set").split_for("valid") == "train"
    assert "has no valid split" in refusal("set")
    write("set/test.txt", "images/c.jpg")
    write("set/val.txt", "images/b.jpg")
    assert [labels_of("set", split=split).images[0].stem for split in ("train", "valid", "test")] == ["a", "b", "c"]
    assert read_dataset("set").split_for("valid") == "valid"


def test_vocs_own_split_lists():
    write_images("voc/JPEGImages", "abcd")
    xmls("voc/Annotations")
    write("voc/ImageSets/Main/val.txt", "a\nb\nc\n")
    assert_is_the_dataset(labels_of("voc"))
    assert_is_the_dataset(labels_of("voc/ImageSets/Main/val.txt"))
    write("voc/ImageSets/Main/test.txt", "b")
    assert read_dataset("voc").split_for("valid") == "test"  # VOC's models train on val
    assert_is_the_dataset(labels_of("voc", split="valid"))


def test_a_conversion_may_round_and_omit_difficult_boxes_and_unlisted_classes():
    plain()
    texts("set/images")
    objects = [("hot dog", 99, 49, 199, 99), ("cat", 1, 1, 9, 9), ("bird", 1, 1, 9, 9), ("cat", 20, 10, 60, 50)]
    write("set/images/a.xml", xml(objects, difficult=[1]))
    write("set/images/b.json", '{"camera": 7}')
    assert_is_the_dataset(labels_of("set"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("images/b.txt", "0 .5 .5 .1 .1"),
        ("images/b.txt", ""),
        ("annotations/b.xml", xml([("cat", 0, 0, 50, 25)])),
        ("annotations/b.xml", xml([("hot dog", 0, 0, 50, 25), ("cat", 60, 0, 70, 25)])),
        ("images/b.json", '{"shapes": [{"label": "hot dog", "points": [[0, 0], [54, 25]]}]}'),
    ],
)
def test_two_label_files_that_differ_are_both_named(name, content):
    write(plain() / name, content)
    assert all(part in refusal("set") for part in (name, "labels/b.txt", "both label b.jpg, and differ"))


def test_difficult_and_crowd_boxes_are_marked():
    write_images("set")
    xmls("set")
    write("set/b.xml", xml([("cat", 0, 0, 50, 25)], size=(0, 0), difficult=[0]))
    labels = labels_of("set")
    assert (labels.ignored.tolist(), labels.crowd.any()) == ([False, False, True], False)
    assert labels[1].box.tolist() == [[0.125, 0.125, 0.25, 0.25]]
    content = coco()
    content["annotations"][1]["iscrowd"] = 1
    labels = labels_of(write_coco("set/all.json", content))
    assert labels.ignored.tolist() == labels.crowd.tolist() == [False, True, False]


def test_missing_labels():
    folder = plain()
    (folder / "labels/c.txt").unlink()
    with pytest.warns(DarkparseWarning, match="c.jpg has no .txt"):
        assert_is_the_dataset(labels_of("set"))
    (folder / "labels/b.txt").unlink()
    message = refusal(write("set/list.txt", "a.jpg\nb.jpg\nc.jpg"))
    assert message.startswith("set/list.txt:2: b.jpg has no .txt")
    assert "2 of 3 images" in message


def test_classes_are_matched_by_name():
    plain()
    labels = labels_of("set", ["bird", "Hot_Dog", "CAT"])
    assert (labels.class_id.tolist(), labels.names) == ([2, 1, 1], ("bird", "Hot_Dog", "CAT"))
    assert_is_the_dataset(labels_of("set", ["0", "1"]))
    with pytest.warns(DarkparseWarning, match="2 labels are left out.*hot dog"):
        assert labels_of("set", ["cat"]).class_id.tolist() == [0]
    write("set/classes.names", "couch\ntv")
    assert labels_of("set", ["tvmonitor", "sofa"]).class_id.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["hot dogs", "bird", "cat"], "a.txt:2: the model has no class 'hot dog'. If that is its 'hot dogs'"),
        (["cat", "sausage"], "If that is its 'sausage'"),
        (["car"], "the model has no class 'hot dog'. Its classes are car"),
        (["0", "1", "2"], "cannot be paired"),
    ],
)
def test_classes_that_cannot_be_matched(names, expected):
    assert expected in refusal(plain(), names)


def test_xml_names_are_not_paired_with_numbers_by_guessing():
    write_images("set")
    xmls("set")
    assert "cannot be paired" in refusal("set", ["0", "1"])
    write("set/classes.txt", "cat")
    assert "a.xml:4: the class 'hot dog' is not in set/classes.txt" in refusal("set")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("x.data", "classes=2", "x.data:1: there is no train= or valid="),
        ("x.data", "valid=v.txt\nnames=gone.names", "x.data:2: the names file gone.names is missing"),
        ("x.data", "valid=set\ndifficult=d.txt", "x.data:2: difficult= is not read"),
        ("x.txt", "\n\n", "x.txt:1: this list is empty"),
        ("x.txt", "<!DOCTYPE html>", "a web page"),
        ("x.weights", bytes(4) + b"\2" + bytes(40), "is not a dataset"),
        ("x.yaml", "val: a\n\tnames: b", "x.yaml:2: this is not valid YAML"),
        ("x.yaml", "val: a\nnames: {1: cat}", "x.yaml:2: names must be"),
        ("x.yaml", "val: {a: b}", "x.yaml:1: this must be text"),
        ("x.yaml", "[" * 5000, "not valid YAML"),
        ("x.json", '{\n"images": ]', "x.json:2: this is not valid JSON"),
        ("x.json", '[{"image_id": 1}]', "a COCO dataset has lists of"),
        ("set/a.xml", "<annotation>\n<object>", "a.xml:2: this is not valid XML"),
        ("set/a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entities"),
        ("set/a.xml", "<svg><g/></svg>", "a.xml:1: this XML is not in VOC's format"),
        ("set/a.xml", xml([("cat", 1, 1, 9, 9), ("cat", 1, "", 9, 9)]), "a.xml:4: this object has no number"),
        ("set/a.xml", xml([("cat", 400, 1, 900, 9)]), "a.xml:3: this box lies outside"),
        ("set/a.xml", xml([("cat", 0.1, 0.1, 0.9, 0.9)]), "a.xml:3: this box is in fractions"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files(name, content, expected):
    write_images("set", "a")
    write(name, content)
    assert expected in refusal("set" if name.endswith(".xml") else name)


@pytest.mark.parametrize("change", [{"image_id": 9}, {"category_id": 4}, {"bbox": [1, 2]}, {"bbox": [1, 2, -3, 4]}])
def test_a_bad_coco_annotation_is_named(change):
    write_images(".")
    content = coco()
    content["annotations"][1] |= change
    assert refusal(write_coco("x.json", content)).startswith("x.json: annotations[1]")


def test_one_folder_a_class():
    for folder in ("train/cat", "train/hot dog", "val/hot dog"):
        write_images(f"set/{folder}", "a")
    dataset = read_dataset("set")
    assert not dataset.has_boxes("train")
    write("set/val/hot dog/a.txt", "a bad label")
    assert dataset.has_boxes("valid")
    found = dataset.classes("train")
    assert (found.names, found.class_id.tolist()) == (NAMES, [0, 1])
    assert dataset.classes("valid", NAMES).class_id.tolist() == [1]
    assert dataset.classes("train", NAMES[::-1]).class_id.tolist() == [1, 0]


def test_a_class_called_train_is_not_a_split():
    for name in ("bus", "train"):
        write_images(f"set/{name}", "a")
    assert read_dataset("set").classes("train").names == ("bus", "train")


def test_classes_in_file_names():
    write_images("set", ["1_cat", "2_cattle", "3_hot_dog", "4_dog"])
    assert read_dataset("set").classes("valid", ["cat", "cattle", "dog", "hot_dog"]).class_id.tolist() == [0, 1, 3, 2]
    write_images("set", ["5_cat_dog"])
    with pytest.raises(DatasetError, match="several classes"):
        read_dataset("set").classes("valid", ["cat", "cattle", "dog", "hot_dog"])


def test_accents_match_however_they_are_encoded():
    write_images("set", ["1_the\u0301", "2_cafe\u0301"])  # as macOS writes them
    assert read_dataset("set").classes("valid", ["caf\xe9", "th\xe9"]).class_id.tolist() == [1, 0]


def test_paths_name_a_data_files_labels_and_its_names_are_shown():
    write_images("set", ["n01_a", "n02_b"])
    write("tags.list", "n01\nn02")
    write("shown.list", "red\nblue")
    write("c.data", "classes=2\nvalid=set\nlabels=tags.list\nnames=shown.list")
    for wanted, names, numbers in [
        (["0", "1"], ("red", "blue"), [0, 1]),
        (["blue", "red"], ("blue", "red"), [1, 0]),
        (["n01", "n02"], ("n01", "n02"), [0, 1]),
    ]:
        found = read_dataset("c.data").classes("valid", wanted)
        assert (found.names, found.class_id.tolist()) == (names, numbers)
