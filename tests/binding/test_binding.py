"""Darknet's Python binding. Values are those that Darknet's own returned, or that libdarknet gives."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

import darkparse
from darkparse import binding as darknet
from darkparse.doctor import cases as fixtures
from darkparse.doctor.comparison import missing_box
from darkparse.errors import DarkparseError, DarkparseWarning
from tests import libdarknet
from tests.nets import BASE_CFG, noise_image, write_case, write_model
from tools.parity import IMAGES, MODELS


@pytest.fixture
def tiny(here):
    write_model(here)
    (here / "obj.names").write_text("cat\ndont_show\n")
    (here / "obj.data").write_text("classes=2\nnames=obj.names\n")
    cv2.imwrite("image.png", noise_image())
    return darknet.load_network("base.cfg", "obj.data", "base.weights")


def image_of(rgb):
    image = darknet.make_image(rgb.shape[1], rgb.shape[0], 3)
    darknet.copy_image_from_bytes(image, rgb.tobytes())
    return image


def image_of_floats(planes):
    return darknet.IMAGE(*planes.shape[::-1], planes.ctypes.data_as(darknet.POINTER(darknet.c_float)))


def boxes_by_steps(net, size, thresh, nms, letter=0):
    count = darknet.pointer(darknet.c_int(0))
    found = darknet.get_network_boxes(net, *size, thresh, 0.5, None, 1, count, letter)
    darknet.do_nms_sort(found, count[0], found[0].classes, nms)
    rows = darknet.remove_negatives(found, range(found[0].classes), count[0])
    darknet.free_detections(found, count[0])
    return np.array([[*box, score, class_id] for class_id, score, box in rows])


def test_detect_image_gives_darknets_rows(shared, here):
    (here / "obj.data").write_text(f"names={shared / 'data/datasets/voc100/classes.names'}")
    stem = MODELS / "yolo-lite-voc/yolo-lite-voc"
    net, names, _ = darknet.load_network(f"{stem}.cfg", "obj.data", f"{stem}.weights", batch_size=1)
    size = darknet.network_width(net), darknet.network_height(net)
    image = image_of(cv2.resize(cv2.imread(str(IMAGES / "dog.jpg"))[..., ::-1], size))
    rows = darknet.detect_image(net, names, image, thresh=0.3)
    expected = json.loads((shared / "darknet/replacing/binding.json").read_text())
    assert [[*row[:2], list(darknet.bbox2points(row[2]))] for row in rows] == [[*row[:2], row[3]] for row in expected]
    np.testing.assert_allclose([row[2] for row in rows], [row[2] for row in expected], atol=1e-3)


def test_the_older_functions_take_bytes_and_give_scores_best_first(tiny):
    net, meta = darknet.load_net(b"base.cfg", b"base.weights", 0), darknet.load_meta(b"obj.data")
    assert (meta.classes, meta.names[0]) == (2, b"cat")
    old = darknet.detect(darknet.load_net_custom(b"base.cfg", b"base.weights", 0, 1), meta, b"image.png", 0.1)
    new = darknet.detect_image(net, tiny[1], image_of(noise_image()[..., ::-1]), 0.1)
    assert {name for name, _, _ in old} == {b"cat", b"dont_show"}
    assert [row[1] for row in old] == sorted((row[1] for row in old), reverse=True)
    assert sorted((name.decode(), str(round(100 * score, 2)), box) for name, score, box in old) == sorted(new)
    assert [row[1] for row in new] == sorted(row[1] for row in new)


def test_the_cfgs_letterbox_and_kind_of_nms_play_no_part(here):
    cfg = BASE_CFG.replace("[region]", "[yolo]").replace("softmax=1\n", "").replace("1,1,2,2", "30,30,40,40")
    rows = []
    for text in (cfg, cfg.replace("[net]", "[net]\nletter_box=1") + "nms_kind=greedynms\n"):
        net = darknet.load_net(write_model(here, text), "base.weights")
        rows.append(darknet.detect_image(net, "ab", image_of(noise_image(50, 50)), 0.2))
    assert rows[0] == rows[1] and 0 < len(rows[0]) < len(
        darknet.detect_image(net, "ab", image_of(noise_image()), 0.2, nms=0)
    )


@pytest.mark.filterwarnings("ignore::darkparse.DarkparseWarning")
def test_a_scripts_own_loop_over_the_boxes_gets_darknets(here):
    cfg, case = write_case(here, "yolo-two-heads")
    net = darknet.load_net(cfg, cfg.with_suffix(".weights"))
    darknet.predict_image(net, image_of_floats(fixtures.network_input(case)[0]))
    assert missing_box(case, boxes_by_steps(net, (640, 480), 0.005, 1)) is None


@libdarknet.needs_darknet
def test_letterboxed_boxes_are_libdarknets(tiny):
    net, rgb = tiny[0], noise_image(50, 40)
    planes = np.ascontiguousarray(rgb.transpose(2, 0, 1) / np.float32(255))
    boxed = libdarknet.ask(libdarknet.resample, "letterbox_image", planes, 64, 32)
    files = net.model.files.model.absolute(), net.model.files.weights.absolute()
    expected = libdarknet.ask(libdarknet.detections, *files, boxed, (50, 40), 2, 0.26, 0.2)
    for run in (
        lambda: darknet.predict_image_letterbox(net, image_of(rgb)),
        lambda: darknet.predict_image_letterbox(net, image_of_floats(planes)),
        lambda: darknet.predict_image(net, darknet.letterbox_image(image_of(rgb), 64, 32)),
    ):
        run()
        actual = boxes_by_steps(net, (50, 40), 0.26, 0.2, letter=1)
        np.testing.assert_allclose(*(rows[rows[:, 4].argsort()] for rows in (actual, expected)), atol=1e-4)


def test_a_classifier_gives_its_scores_by_class(shared):
    stem = MODELS / "mnist-lenet/mnist-lenet"
    net = darknet.load_net(f"{stem}.cfg", f"{stem}.weights")
    image = darknet.load_image(bytes(shared / "data/datasets/mnist100/t_00013_c6.png"), 28, 28)
    scores = darknet.predict_image(net, image)
    assert (np.argmax(scores), sum(scores)) == (6, pytest.approx(1))
    assert darknet.classify(net, darknet.METADATA(10, list("0123456789")), image)[0] == ("6", scores[6])
    with pytest.raises(DarkparseError, match="is a classifier"):
        darknet.detect_image(net, [], image)


def test_rows_are_printed_and_drawn_in_place_in_the_scripts_colours(tiny, capsys):
    rows = [("cat", "87.5", (50.4, 60.0, 40.0, 30.0))]
    darknet.print_detections(rows)
    darknet.print_detections(rows, coordinates=True)
    assert capsys.readouterr().out == (
        "\nObjects:\ncat: 87.5%\n\nObjects:\ncat: 87.5%    (left_x: 50   top_y:  60   width:   40   height:  30)\n"
    )
    canvas = np.zeros((100, 100, 3), np.uint8)
    assert darknet.draw_boxes(rows, canvas, {"cat": (1, 2, 250)}) is canvas
    assert (canvas[75, 50].tolist(), canvas[60, 50].tolist()) == ([1, 2, 250], [0, 0, 0])
    assert list(tiny[2]) == ["cat", "dont_show"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: darknet.load_net(b"yolov2.cfg", b"base.weights", 0), "yolov2.cfg: No such file"),
        (lambda net: darknet.load_image(b"missing.jpg", 0, 0), "missing.jpg: No such file"),
        (
            lambda net: darknet.copy_image_from_bytes(darknet.make_image(64, 32, 3), noise_image().tobytes()),
            "6,144 bytes",
        ),
        (lambda net: darknet.detect_image(net, [], noise_image()), "make_image or load_image"),
        (lambda net: boxes_by_steps(net, (1, 1), 0.5, 0.5), "Call predict_image"),
    ],
)
def test_mistakes_that_crash_darknet_are_explained(tiny, mistake, message):
    with pytest.raises(DarkparseError, match=message):
        mistake(tiny[0])


def test_what_is_missing_or_not_done_is_named():
    with pytest.raises(AttributeError, match="has no 'network_predict_batch'"):
        darknet.network_predict_batch  # noqa: B018
    darknet.set_gpu(0)
    with pytest.warns(DarkparseWarning, match="CUDA_VISIBLE_DEVICES=1"):
        darknet.set_gpu(1)


def test_a_script_and_its_workers_run_unedited_beside_darknets_own_file(tiny, here):
    (here / "darknet.py").write_text("raise OSError('libdarknet.so: cannot open shared object file')")
    (here / "script.py").write_text(
        "import multiprocessing, sys\n"
        "import darknet\n"
        "from darknet import *\n"
        "from darknet import darknet as inner\n"
        "def work():\n"
        "    net, names, _ = load_network('base.cfg', 'obj.data', 'base.weights')\n"
        "    print(len(inner.detect_image(net, names, darknet.load_image(sys.argv[1].encode(), 0, 0), 0.25)))\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=work).start()\n"
    )
    command = [sys.executable, "-m", "darkparse.binding", "script.py", "image.png"]
    result = subprocess.run(command, capture_output=True, text=True)
    expected = darkparse.load("base.cfg").detect("image.png", classes=[0, 1])
    assert (result.stdout, result.stderr) == (f"{len(expected)}\n", "")


@pytest.mark.parametrize("shape", [(100, 100), (100, 100, 1), (100, 100, 4)])
def test_grey_and_bgra_arrays_are_drawn_on_as_opencv_does(shape):
    canvas, colour = np.zeros(shape, np.uint8), (90, 2, 250)
    expected = cv2.rectangle(canvas.copy(), (30, 45), (70, 75), colour).reshape(shape)
    assert darknet.draw_boxes([("cat", "87.5", (50.0, 60.0, 40.0, 30.0))], canvas, {"cat": colour}) is canvas
    assert np.array_equal(canvas[[60, 75], 50], expected[[60, 75], 50]) and canvas[75, 50].any()
