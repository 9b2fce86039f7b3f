"""What labelling tools export."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.datasets.faults import Faults
from darkparse.datasets.formats import read_annotation_file, read_label_files
from darkparse.datasets.reader import read_dataset
from darkparse.detection.nms import corners
from darkparse.errors import DarkparseWarning, DatasetError
from tests.datasets.samples import (
    CSV,
    NAMES,
    SIZE,
    assert_is_the_dataset,
    coco,
    cvat,
    labelme,
    labels_of,
    plain,
    refusal,
    texts,
    write,
    write_coco,
    write_images,
    xml,
)

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error")]

IMAGE_A = 'name="a.jpg" width="200" height="100"'


def boxes_of(path):
    return (corners(labels_of(path).box) * (SIZE * 2)).round(6).tolist()


@pytest.mark.parametrize(
    ("images", "file", "content", "given"),
    [
        ("set/images", "set/annotations.xml", cvat(), "set"),
        ("set/images", "set/annotations.xml", cvat(), "set/images"),
        ("set/images", "set/annotations.xml", cvat(), "set/annotations.xml"),
        ("set/valid", "set/valid/_annotations.csv", CSV, "set"),
        ("set/images/test", "set/images/test_labels.csv", CSV, "set"),
        ("set/images", "set/data/all.csv", CSV, "set/data/all.csv"),
        ("set/images", "set/result.json", json.dumps(coco()), "set"),
    ],
    ids=lambda value: value[:20],
)
def test_one_file_for_all_images(images, file, content, given):
    write_images(images)
    write(file, content)
    assert_is_the_dataset(labels_of(given, None))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy labels\r\n\r\n" + CSV.replace("\n", "\r\n\r\n").replace("xmin", "X min"),
        "sep=;\n" + CSV.replace(",", ";").replace(";20;", ";20,0;"),
        CSV.replace(",", "\t").replace("class", "label"),
        CSV.replace("\n", ",,\n").replace("hot dog", '"hot dog"').replace(",20,", ", 20.0 ,") + ",,,,\n",
        "\n".join(",".join(line.split(",")[::-1]) for line in CSV.splitlines()),
    ],
)
def test_a_csv_as_people_save_it(text):
    write_images(".")
    assert_is_the_dataset(labels_of(write("all.csv", text)))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("cat,20", "cat,twenty", "all.csv:2: the xmin 'twenty' is not a number"),
        ("cat,20", 'cat,"1,020"', "all.csv:2: the comma"),
        ("cat,20", "cat,20,5", "all.csv:2: this row has 9 cells"),
        ("cat,", ",", "all.csv:2: this row has no class"),
        ("200,100,hot dog,100", "100,200,hot dog,100", "all.csv:3: line 2 gives this image another size"),
        ("20,10,60,50", ".1,.1,.3,.5", "all.csv:2: this box is in fractions"),
        ("filename", "id", "all.csv:1: this header has no column called filename"),
        ("b.jpg", "gone.jpg", "all.csv:4: there is no image gone.jpg"),
    ],
)
def test_a_bad_csv(old, new, expected):
    write_images(".")
    assert expected in refusal(write("all.csv", CSV.replace(old, new)))


def test_a_folders_images_count_even_without_a_row():
    write_images("set")
    write("set/all.csv", CSV.rpartition("c.jpg")[0])
    with pytest.warns(DarkparseWarning, match="c.jpg has no row"):
        assert_is_the_dataset(labels_of("set"))


def test_label_files_must_agree_with_the_folders_annotation_file():
    write_images("set")
    texts("set")
    write_coco("set/_annotations.coco.json")
    assert_is_the_dataset(labels_of("set"))
    write("set/c.txt", "0 .5 .5 .1 .1")
    assert "c.txt:1: this and set/_annotations.coco.json both label c.jpg" in refusal("set")
    assert_is_the_dataset(labels_of("set/_annotations.coco.json"))


def test_cvats_shapes():
    write_images("images", "a")
    shapes = [
        '<box label="cat" xtl="80" ytl="40" xbr="120" ybr="60" rotation="90"/>',
        '<ellipse label="cat" cx="50" cy="50" rx="30" ry="10" rotation="90"/>',
        '<polygon label="cat" points="1,9;5,2;8,7" group_id="1"/>',
        '<mask label="cat" left="10" top="20" width="5" height="6" rle="0, 30"/>',
        '<polygon label="cat" points="20,9;25,2;28,17" group_id="1"/>',
        '<tag label="sunny"/>',
        '<points label="cat" points="1,1"/>',
    ]
    with pytest.warns(DarkparseWarning, match="a.xml:11: this <points> has no area"):
        found = boxes_of(write("a.xml", cvat({IMAGE_A: shapes})))
    assert found == [[90, 30, 110, 70], [40, 20, 60, 80], [1, 2, 28, 17], [10, 20, 15, 26]]


def test_a_cvat_projects_subsets_are_splits():
    box = '<box label="cat" xtl="0" ytl="0" xbr="{}" ybr="9"/>'
    for subset in ("Train", "Validation"):
        write_images(f"set/images/{subset}", "a")
    images = {f'{IMAGE_A} subset="Train"': [box.format(7)], f'{IMAGE_A} subset="Validation"': [box.format(8)]}
    for path in (write("set/annotations.xml", cvat(images)), "set"):
        assert boxes_of(path) == [[0, 0, 8, 9]]
        assert labels_of(path).images[0].parent.name == "Validation"


def test_labelmes_shapes():
    write_images("set", "a")
    shapes = [
        ("cat", "circle", [[50, 50], [53, 54]]),
        ("cat", "polygon", [[1, 9], [5, 2], [8, 7]], 0),
        ("cat", "polygon", [[20, 9], [25, 2], [28, 17]], 0),
        ("__ignore__", "polygon", [[20, 9], [25, 2], [28, 17]]),
        ("cat", "line", [[1, 1], [9, 9]]),
    ]
    write("set/a.json", labelme(shapes))
    with pytest.warns(DarkparseWarning, match="this line has no area"):
        assert boxes_of("set") == [[45, 45, 55, 55], [1, 2, 28, 17]]
    write("set/a.json", labelme([("cat", "polygon", [[1, 2], [3]])]))
    assert "a.json:7: shapes[0] needs a label and a list of points" in refusal("set")


def test_polygons_give_their_bounds():
    write(plain() / "labels/a.txt", "0 .1 .1 .3 .3 .2 .5\n1 0.75 0.75 0.5 0.5\n")
    assert_is_the_dataset(labels_of("set"))
    content = coco()
    content["annotations"][0] |= {"bbox": [], "segmentation": [[20, 10, 30, 30, 25, 20], [60, 50, 55, 45, 50, 50]]}
    assert_is_the_dataset(labels_of(write_coco("set/all.json", content)))


def test_keypoints_are_not_taken_for_polygons():
    write(plain() / "labels/a.txt", "0 .5 .5 .4 .4 .35 .4 .6 .65\n" * 5)
    assert "a.txt:1: this line and 4 others look like a box with keypoints" in refusal("set")


def test_an_unlabelled_parent_is_no_class():
    write_images(".")
    content = coco()
    content["categories"] = [entry | {"supercategory": "cat"} for entry in content["categories"]]
    content["categories"].append({"id": 0, "name": "cat", "supercategory": "none"})
    assert read_dataset(write_coco("all.json", content)).names == NAMES
    assert_is_the_dataset(labels_of("all.json", None))


@pytest.mark.parametrize(
    ("name", "content", "form"),
    [
        ("labels/a.txt", "Car 0.00 0 -1.58 587 173 614 200 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59", "KITTI's text"),
        ("a.txt", "10 10 20 10 20 20 10 20 plane 0", "DOTA's text"),
        ("via.json", '{"a.jpg1": {"regions": [{"shape_attributes": {}}]}}', "VGG Image Annotator's JSON"),
        ("export.json", '[{"annotations": [{"result": [{"from_name": "label"}]}]}]', "Label Studio's JSON"),
        ("ann/a.jpg.json", '{"objects": [{"classTitle": "cat"}]}', "Supervisely's JSON"),
        ("boxes.csv", "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax\n", "Open Images' CSV"),
        ("annotations.xml", '<annotations><track id="0"/></annotations>', "CVAT for video"),
        ("all.tfrecord", "\0\1", "TFRecord"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, content, form):
    write_images("set", "a")
    write(f"set/{name}", content)
    assert form in refusal("set")
    assert "does not read" in refusal("set")


@pytest.mark.parametrize(("case", "name"), [("voc", "box"), ("oid", "Red box")])
def test_annots_and_oidv4s_label_folders(shared, case, name):
    labels = read_dataset(shared / "cases/label-folders" / case).labels("train")
    assert labels.names == (name,)
    assert (corners(labels.box) * (100, 80, 100, 80)).round(6).tolist() == [[10, 20, 50, 60]]


def test_oidv4s_text_is_known_by_its_folder():
    write_images("set")
    write("set/Label/a.txt", "cat 20 10 60.0 50\r\nhot dog 100 50 200 100\r\n")
    write("set/Label/b.txt", "hot dog 0 0 50 25")
    write("set/Label/c.txt", "")
    assert_is_the_dataset(labels_of("set"))
    write("set/Label/b.txt", "hot dog .9 0 0 50 25")
    assert "b.txt:1: this line is not a name and four numbers" in refusal("set")
    texts("set/Label")
    assert_is_the_dataset(labels_of("set"))
    write_images("other", "a")
    write("other/a.txt", "cat 20 10 60 50")  # or left, top, width and height
    assert "'cat' is not a number" in refusal("other")


def test_lines_of_xml_beyond_16_bits():
    write_images(".", "a")
    shapes = ["\n" * 70_000 + '<box label="cat">\n</box>', '<box label="cat"/>']
    assert re.findall(r"a.xml:(\d+)", refusal(write("a.xml", cvat({IMAGE_A: shapes})))) == ["70005", "70007"]


@pytest.mark.parametrize("doctype", ['[<!ENTITY name SYSTEM "name.dtd">]', 'SYSTEM "name.dtd"'])
def test_xml_never_reads_another_file(doctype):
    write_images(".", "a")
    write("name.dtd", "cat")
    write("a.xml", f"<!DOCTYPE annotation {doctype}>" + xml([("&name;", 1, 1, 9, 9)]))
    assert "a.xml:1: this XML's DOCTYPE may define entities" in refusal(".")


def test_xml_with_comments_and_a_wrong_declaration():
    write_images(".", "a")
    write("a.xml", '<?xml version="1.0" encoding="GBK"?>' + xml([("<!-- new -->猫", 1, 1, 9, 9)]))
    assert labels_of(".", None).names == ("猫",)


JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.floats() | st.text("a1", max_size=1), lambda inner: st.lists(inner, max_size=4)
)


@given(st.sampled_from(["images", "annotations", "categories"]), st.integers(0, 3), JSON)
def test_any_coco_value_is_read_or_named(tmp_path_factory, part, at, value):
    content = coco()
    content[part][0][list(content[part][0])[at % len(content[part][0])]] = value
    faults = Faults()
    table = read_annotation_file(write_coco(tmp_path_factory.getbasetemp() / "x.json", content), faults)
    assert len(table.line) == 3 or list(faults)


@given(JSON, JSON, JSON, JSON)
def test_any_labelme_shape_is_read_or_named(tmp_path_factory, label, kind, points, group):
    path = write(tmp_path_factory.getbasetemp() / "any.json", labelme([(label, kind, points, group)]))
    table = read_label_files([str(path)], Faults())
    assert len(table.line) + len(list(table.faults)) == 1
    assert np.isfinite(table.values).all()


@given(st.text('a1,";\n', max_size=30))
def test_any_csv_row_is_read_or_named(tmp_path_factory, text):
    faults = Faults()
    try:
        read_annotation_file(write(tmp_path_factory.getbasetemp() / "x.csv", CSV + text), faults)
    except DatasetError as error:
        assert "x.csv:" in str(error)
    assert all(fault.place.line > 5 for fault in faults)
