"""Darknet's Python binding. Values are those that Darknet's own returned, or that libdarknet gives."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

import darkparse
from darkparse import binding as darknet
from darkparse.doctor import cases as fixtures
from darkparse.doctor.cases import missing_box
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


def launch(*words):
    return subprocess.run([sys.executable, "-m", "darkparse.binding", *words], capture_output=True, text=True)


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
        in_order = (rows[(rows @ [1, 7, 0, 0, 50, 0]).argsort()] for rows in (actual, expected))  # the bars' scores tie
        np.testing.assert_allclose(*in_order, atol=1e-4)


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
    with pytest.raises(AttributeError, match="has no 'reset_rnn'"):
        darknet.reset_rnn  # noqa: B018
    declared = darknet.lib.reset_rnn
    with pytest.raises(DarkparseError, match="function reset_rnn"):
        declared(None)
    darknet.set_gpu(0)
    with pytest.warns(DarkparseWarning, match="CUDA_VISIBLE_DEVICES=1"):
        darknet.set_gpu(1)


def test_a_script_and_its_workers_run_unedited(tiny, here):
    (here / "script.py").write_text(
        "import multiprocessing, sys\n"
        "import darknet\n"
        "from darknet import *\n"
        "from darknet import darknet as inner\n"
        "import darknet.python.darknet as deep\n"
        "from vendor import darknet as vendored\n"
        "assert darknet is inner is deep is vendored\n"
        "def work():\n"
        "    net, names, _ = load_network('base.cfg', 'obj.data', 'base.weights')\n"
        "    print(len(inner.detect_image(net, names, darknet.load_image(sys.argv[1].encode(), 0, 0), 0.25)))\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=work).start()\n"
    )
    for folder in ("vendor", "darknet"):
        (here / folder).mkdir()
    result = launch("script.py", "image.png")
    expected = darkparse.load("base.cfg").detect("image.png", classes=[0, 1])
    assert (result.stdout, result.stderr) == (f"{len(expected)}\n", "")


@pytest.mark.parametrize("shape", [(100, 100), (100, 100, 1), (100, 100, 4)])
def test_grey_and_bgra_arrays_are_drawn_on_as_opencv_does(shape):
    canvas, colour = np.zeros(shape, np.uint8), (90, 2, 250)
    expected = cv2.rectangle(canvas.copy(), (30, 45), (70, 75), colour).reshape(shape)
    assert darknet.draw_boxes([("cat", "87.5", (50.0, 60.0, 40.0, 30.0))], canvas, {"cat": colour}) is canvas
    assert np.array_equal(canvas[[60, 75], 50], expected[[60, 75], 50]) and canvas[75, 50].any()


# A project's own binding, declared as pjreddie's is, with a function that darkparse has never heard of.
OWN_BINDING = """
import os
from ctypes import *

FLOATS = POINTER(c_float)
def struct(**fields):
    return type("S", (Structure,), {"_fields_": list(fields.items())})
IMAGE = struct(w=c_int, h=c_int, c=c_int, data=FLOATS)
BOX = struct(x=c_float, y=c_float, w=c_float, h=c_float)
DETS = POINTER(struct(bbox=BOX, classes=c_int, prob=FLOATS, mask=FLOATS, objectness=c_float, sort_class=c_int))

lib = CDLL(os.environ.get("LIBDARKNET", "./libdarknet.so"), RTLD_GLOBAL)
for function, restype, *argtypes in [
    (lib.load_network, c_void_p, c_char_p, c_char_p, c_int),
    (lib.network_predict_image, FLOATS, c_void_p, IMAGE),
    (lib.get_network_boxes, DETS, c_void_p, c_int, c_int, c_float, c_float, POINTER(c_int), c_int, POINTER(c_int)),
    (lib.do_nms_obj, None, DETS, c_int, c_int, c_float),
    (lib.do_nms_sort, None, DETS, c_int, c_int, c_float),
    (lib.rgbgr_image, None, IMAGE),
    (lib.reset_rnn, None, c_void_p),
]:
    function.restype, function.argtypes = restype, argtypes

def detect_array(bgr, nms):
    net, count = lib.load_network(b"base.cfg", b"base.weights", 0), c_int()
    floats = (bgr.transpose(2, 0, 1) / 255).astype("f", order="C")
    image = IMAGE(*floats.shape[::-1], floats.ctypes.data_as(FLOATS))
    lib.rgbgr_image(image)
    lib.network_predict_image(net, image)
    dets = lib.get_network_boxes(net, image.w, image.h, 0.26, 0.5, None, 0, byref(count))
    getattr(lib, nms)(dets, count, 2, c_float(0.2))
    rows = [(dets[n], k) for n in range(count.value) for k in range(2) if dets[n].prob[k]]
    return sorted([d.prob[k], d.objectness, k, d.bbox.x, d.bbox.y, d.bbox.w, d.bbox.h] for d, k in rows)
"""


def write_project(here, path, statement):
    (here / path).parent.mkdir(parents=True, exist_ok=True)
    (here / path).write_text(OWN_BINDING)
    calls = "[dn.detect_array(cv2.imread('image.png'), nms) for nms in ('do_nms_obj', 'do_nms_sort')]"
    (here / "app.py").write_text(f"import cv2\n{statement}\nprint({calls})")


@libdarknet.needs_darknet
def test_a_projects_own_binding_gets_what_libdarknet_gives_it(tiny, here, monkeypatch):
    write_project(here, "darknet.py", "import darknet as dn")
    ours = launch("app.py")
    monkeypatch.setenv("LIBDARKNET", str(libdarknet.LIBRARY))
    theirs = json.loads(subprocess.run([sys.executable, "app.py"], capture_output=True, check=True).stdout)
    assert ours.stderr == "" and 0 < len(theirs[0]) != len(theirs[1])
    for actual, expected in zip(json.loads(ours.stdout), theirs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("path", "statement"),
    [
        ("darknet/python/darknet.py", "import darknet.python.darknet as dn"),
        pytest.param("darknet/darknet.py", "from darknet import darknet as dn", marks=pytest.mark.slow),
        pytest.param("vendor/darknet.py", "from vendor import darknet as dn", marks=pytest.mark.slow),
        pytest.param("yolo.py", "import yolo as dn", marks=pytest.mark.slow),
    ],
)
def test_a_projects_own_binding_runs_wherever_it_lies(tiny, here, path, statement):
    write_project(here, path, statement)
    result = launch("app.py")
    assert result.stderr == "" and all(json.loads(result.stdout))


def test_a_binding_that_cannot_be_imported_is_named_and_replaced(here):
    (here / "darknet.py").write_text("print 'Python 2'")
    (here / "app.py").write_text("import darknet\nprint(darknet.bbox2points((5, 5, 2, 2)))")
    result = launch("app.py")
    assert result.stdout == "(4, 4, 6, 6)\n" and "darknet.py cannot be imported (SyntaxError" in result.stderr


def test_edits_to_darknet_py_hold(shared, here):
    shutil.copytree(shared / "cases/binding/edited", "project")
    assert launch("project/app.py").stdout == "cat\n"


def test_the_probe_prints_what_it_does_on_darknet(shared, here):
    stem = MODELS / "yolo-fastest-1.1/yolo-fastest-1.1"
    (here / "obj.data").write_text(f"classes=80\nnames={stem}.names")
    result = launch(shared / "cases/binding/probe.py", f"{stem}.cfg", "obj.data", f"{stem}.weights", IMAGES / "dog.jpg")
    assert result.stdout == (shared / "cases/binding/probe.txt").read_text()


def test_each_way_to_make_an_image_gives_the_same_floats():
    rgb = noise_image(7, 5)
    floats = rgb.transpose(2, 0, 1).ravel() / np.float32(255)
    swapped, pointed = image_of(rgb[..., ::-1]), darknet.make_image(7, 5, 3)
    darknet.rgbgr_image(swapped)
    assert pointed.data[0] == 0
    darknet.copy_image_from_bytes(pointed, rgb.ctypes.data_as(darknet.c_char_p))
    declared = darknet.IMAGE(7, 5, 3, darknet.c_array(darknet.c_float, floats))
    for image in (image_of(rgb), swapped, pointed, declared, darknet.array_to_image(rgb)[0]):
        assert image.data[: floats.size] == floats.tolist()


def test_a_grey_file_is_loaded_with_three_channels_or_one(here):
    cv2.imwrite("grey.png", np.full((4, 6), 51, np.uint8))
    for channels in (3, 1):
        image = darknet.load_image(b"grey.png", 0, 0, channels)
        assert image.c == channels and image.data[: 24 * channels] == pytest.approx([0.2] * 24 * channels)


def test_a_batch_and_the_interface_of_2017_find_what_detect_image_finds(tiny):
    def assert_same(rows, image):
        expected = darknet.detect(net, darknet.METADATA(2, [0, 1]), image, 0.26)
        np.testing.assert_allclose(*(sorted([p, k, *box] for k, p, box in one) for one in (rows, expected)), atol=1e-4)
        assert rows

    net, images = tiny[0], [darknet.array_to_image(noise_image(64, 32, seed)) for seed in (1, 2)]
    batch = darknet.IMAGE(64, 32, 3, darknet.c_array(darknet.c_float, np.concatenate([one[1] for one in images])))
    pairs = darknet.network_predict_batch(net, batch, 2, 64, 32, 0.26, 0.5, None, 0, 0)
    boxes, probs = darknet.make_boxes(net), darknet.make_probs(net)
    for pair, (image, _) in zip(pairs, images, strict=True):
        darknet.do_nms_sort(pair.dets, pair.num, 2, 0.45)
        assert_same(darknet.remove_negatives(pair.dets, [0, 1], pair.num), image)
        darknet.network_detect(net, image, 0.26, 0.5, 0.45, boxes, probs)
        every = ((k, probs[n][k], boxes[n]) for n in range(darknet.num_boxes(net)) for k in (0, 1))
        assert_same([(k, score, (box.x, box.y, box.w, box.h)) for k, score, box in every if score], image)
    darknet.free_ptrs(darknet.cast(probs, darknet.POINTER(darknet.c_void_p)), len(probs))


def test_perform_detect_keeps_its_model_and_gives_names_as_text(tiny, monkeypatch, capsys):
    for name in ("netMain", "metaMain", "altNames"):
        monkeypatch.setattr(darknet, name, None)
    darknet.set_verbose(True), darknet.show_version_info()
    assert capsys.readouterr().out.startswith("darkparse ")
    assert darknet.performDetect("", 0.25, "base.cfg", "base.weights", "obj.data", initOnly=True) is None
    assert darknet.network_dimensions(darknet.netMain) == (64, 32, 3)
    rows = darknet.performDetect("image.png", showImage=False)
    old = darknet.detect(tiny[0], darknet.load_meta("obj.data"), b"image.png", 0.25)
    assert rows and rows == [(name.decode(), *rest) for name, *rest in old]
    shown = darknet.performDetect("image.png", makeImageOnly=True)
    assert (shown["detections"], shown["image"].shape) == (rows, (48, 96, 3))
    assert shown["caption"].count("%") == len(rows)
