"""`darkparse detector`. Lines and numbers are those that AlexeyAB's Darknet printed."""

import json
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from darkparse.cli import main
from darkparse.cli.darknet_commands import as_our_command
from darkparse.cli.darknet_output import json_writer
from darkparse.detection.results import Detections
from tests import spots
from tests.nets import noise_image, weights_bytes, write_model
from tests.training import small
from tools.parity import IMAGES, MODELS

NUMBER = re.compile(r" *-?\d+\.?\d*")
TEST = "detector", "test", "obj.data", "base.cfg", "base.weights"


@pytest.fixture
def tiny(here):
    """A model that sees a cat at 60% and a dog at 30% in each of two boxes, whatever the image."""
    cfg = "[net]\nwidth=16\nheight=8\nchannels=3\n[convolutional]\nfilters=8\nsize=8\nstride=8\nactivation=linear\n"
    bias = [0, 0, 0, 0, 30, *np.log([0.6, 0.3, 0.1])]
    write_model(here, cfg + "[region]\nclasses=3\nnum=1\nsoftmax=1\nanchors=.5,.5\n", [*bias, *[0] * 1536])
    (here / "obj.names").write_text("cat\ndog\ndont_show\n")
    (here / "obj.data").write_text("classes=3\nnames=obj.names\nvalid=list.txt\n")
    for name in ("a.png", "b.png"):
        cv2.imwrite(name, noise_image(160, 80))
    (here / "list.txt").write_text("a.png\nb.png\n")


@pytest.fixture
def voc(shared, here):
    folder, stem = shared / "data/datasets/voc100", MODELS / "yolo-lite-voc/yolo-lite-voc"
    (here / "valid.txt").write_text("\n".join(map(str, sorted((folder / "images").iterdir()))))
    (here / "obj.data").write_text(f"classes=20\nvalid=valid.txt\nnames={folder / 'classes.names'}\n")
    return "obj.data", f"{stem}.cfg", f"{stem}.weights"


def recorded(shared, name):
    return (shared / "darknet/replacing" / name).read_text()


def differences(ours, theirs):
    """Between the numbers of two texts that are otherwise the same."""
    assert NUMBER.sub("#", ours) == NUMBER.sub("#", theirs)
    return np.abs(np.subtract(*(list(map(float, NUMBER.findall(text))) for text in (ours, theirs))))


def without_times(text):
    return re.sub(r"in \d+\.\d{6} milli", "in 0 milli", text)


def test_test_prints_and_writes_what_darknet_does(cli, shared, voc):
    for name in ("dog.jpg", "horses.jpg"):
        shutil.copy(IMAGES / name, name)
    flags = "-dont_show", "-ext_output", "-out", "result.json"
    result = cli("detector", "test", *voc, *flags, input="dog.jpg\nhorses.jpg\n")
    printed = re.sub(r"Enter Image Path: ( Detection layer: 12 - type = 27 \n)?", "", result.stdout)
    assert differences(without_times(printed), without_times(recorded(shared, "test.txt"))).max() <= 1
    assert differences(Path("result.json").read_text(), recorded(shared, "result.json")).max() < 0.005
    assert cv2.imread("predictions.jpg").shape == cv2.imread("horses.jpg").shape


def test_map_prints_what_darknet_does(cli, shared, voc):
    printed = cli("detector", "map", *voc).stdout.partition("type = 27 \n\n")[2].replace("\n\n", "\n")
    apart = differences(printed, recorded(shared, "map.txt"))
    assert apart[0] <= 5 and apart[1:].max() <= 1 and apart[-2] <= 4e-4  # the count of boxes, all else, and the mAP


@pytest.mark.slow
def test_map_takes_another_overlap_and_recall_points(cli, voc):
    printed = cli("detector", "map", *voc, "-iou_thresh", 0.75, "-dont_show").stdout
    assert "TP = 22, FP = 594, FN = 213, average IoU = 2.92 % \n" in printed
    assert re.search(r"\(mAP@0.75\) = 0.062\d{3}, or 6.21 % \n", printed)
    printed = cli("detector", "map", *voc, "-points", 11).stdout
    assert "IoU threshold = 50 %, used 11 Recall-points \n" in printed
    assert float(re.search(r"or (\S+) %", printed)[1]) == pytest.approx(47.31, abs=0.0401)


def test_map_scores_classes_that_test_hides(cli, tiny):
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("2 0.25 0.5 0.25 0.5\n2 0.75 0.5 0.25 0.5\n")
    printed = cli("detector", "map", *TEST[2:], "-thresh", 0.05).stdout
    assert "class_id = 2, name = dont_show, ap = 100.00%   \t (TP = 4, FP = 0) \n" in printed
    assert "dont_show" not in cli(*TEST, "a.png", "-thresh", 0.05).stdout


def test_flags_may_stand_anywhere_and_lines_may_end_as_on_windows(cli, tiny):
    start = " Detection layer: 1 - type = 27 \na.png: Predicted in 0 milli-seconds.\n"
    assert without_times(cli(*TEST, "a.png\r").stdout) == start + "cat: 60%\ndog: 30%\n" * 2
    result = cli("detector", "test", "-thresh", ".4", "obj.data", "-ext_output", *TEST[3:], "-i", "-1", "a.png")
    assert without_times(result.stdout) == start + "".join(
        f"cat: 60%\t(left_x: {left}   top_y:   20   width:   40   height:   40)\n" for left in ("  20", " 100")
    )


def test_letter_box_changes_the_boxes(cli, tiny):
    cv2.imwrite("square.png", noise_image(80, 80))
    assert "(left_x:  -20   top_y:   20   width:   40" in cli(*TEST, "square.png", "-letter_box", "-ext_output").stdout


def test_each_path_is_answered_and_drawn_before_the_next_is_read(tiny):
    def until_prompt():
        text = ""
        while not text.endswith("Enter Image Path: "):
            text += process.stdout.read(1) or pytest.fail(text)
        return text

    command = [sys.executable, "-m", "darkparse", *TEST]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        until_prompt()
        for width in (100, 120):
            cv2.imwrite("next.png", noise_image(width, 60))
            print("next.png", file=process.stdin, flush=True)
            assert until_prompt().count("cat: 60%\n") == 2
            assert cv2.imread("predictions.jpg").shape == (60, width, 3)
    assert process.returncode == 0


@pytest.mark.slow
def test_a_list_file_leaves_its_last_image_and_is_never_replaced(tiny):
    def run(*flags):
        with Path("list.txt").open() as paths:
            return subprocess.run([sys.executable, "-m", "darkparse", *TEST, *flags], stdin=paths, capture_output=True)

    cv2.imwrite("b.png", noise_image(50, 70))
    assert run().returncode == 0 and cv2.imread("predictions.jpg").shape == (70, 50, 3)
    if sys.platform == "linux":
        assert b"list.txt is also an input" in run("-out", "list.txt", "--overwrite").stderr


def test_a_bad_path_in_a_list_is_reported_and_the_rest_are_done(cli, tiny):
    result = cli(*TEST, "-out", "result.json", input='\ufeffa.png\r\n\r\nmissing.png\r\n"b.png"\r\n')
    assert result.exit_code == 1 and "missing.png: No such file" in result.stderr
    written = json.loads(Path("result.json").read_text())
    assert [(one["frame_id"], one["filename"]) for one in written] == [(1, "a.png"), (3, "b.png")]
    assert "no list of paths" in cli(*TEST, input=Path("a.png").read_bytes()).stderr


def test_labels_hold_each_box_once_where_darknet_puts_them(cli, tiny, here):
    (here / "voc/JPEGImages").mkdir(parents=True)
    shutil.copy("a.png", "voc/JPEGImages")
    assert cli(*TEST, "-save_labels", input="a.png\nvoc/JPEGImages/a.png\n").exit_code == 0
    for path in ("a.txt", "voc/labels/a.txt"):
        assert Path(path).read_text() == "0 0.2500 0.5000 0.2500 0.5000\n0 0.7500 0.5000 0.2500 0.5000\n"


@pytest.mark.parametrize(
    ("output", "flags"), [("predictions.jpg", ()), ("r.json", ("-out", "r.json")), ("a.txt", ("-save_labels",))]
)
def test_only_our_own_earlier_output_is_replaced_unasked(cli, tiny, output, flags):
    assert [cli(*TEST, "a.png", *flags).exit_code for _ in range(2)] == [0, 0]
    Path(output).write_text("the user's")
    result = cli(*TEST, "a.png", *flags)
    assert (result.exit_code, Path(output).read_text()) == (1, "the user's") and "--overwrite" in result.stderr
    assert cli(*TEST, "a.png", *flags, "--overwrite").exit_code == 0 and b"user" not in Path(output).read_bytes()


def test_darknets_own_json_is_not_ours(cli, shared, tiny):
    shutil.copy(shared / "darknet/replacing/result.json", "result.json")
    assert "--overwrite" in cli(*TEST, "a.png", "-out", "result.json").stderr


@pytest.mark.parametrize("name", ["obj.data", "obj.names", "base.cfg", "base.weights", "a.png"])
def test_an_input_is_never_replaced(cli, tiny, name):
    before = Path(name).read_bytes()
    for words in (["a.png"], []):
        assert "is also an input" in cli(*TEST, *words, "-out", name, "--overwrite", input="a.png\n").stderr
        assert Path(name).read_bytes() == before


def test_ctrl_c_keeps_the_json_so_far_unless_it_would_replace_a_whole_one(here):
    for name in ("first.jpg", "second.jpg"):
        with pytest.raises(KeyboardInterrupt), json_writer(here / "r.json") as add:
            add(1, name, Detections.empty(), (1, 1))
            raise KeyboardInterrupt
        assert json.loads(Path("r.json").read_text()) == [{"frame_id": 1, "filename": "first.jpg", "objects": []}]


def test_mistakes_are_named(cli, tiny):
    assert "Darknet's flag -show_imgs is not supported" in cli(*TEST, "a.png", "-show_imgs").stderr
    assert "yolov2.cfg: No such file" in cli("detector", "test", "obj.data", "yolov2.cfg", "base.weights").stderr
    Path("base.weights").write_bytes(weights_bytes(10))
    assert "too small" in cli(*TEST, "a.png").stderr


MODEL = "-m m.cfg --weights m.weights --data o.data"


@pytest.mark.parametrize(
    ("theirs", "ours", "ignored"),
    [
        ("detector -map -dont_show train o.data m.cfg m.conv.23", "train m.cfg o.data --weights m.conv.23", ""),
        (
            "detector train o.data m.cfg m.weights -i -1",
            "train m.cfg o.data --weights m.weights --resume --device cpu",
            "",
        ),
        ("-clear detector train o.data m.cfg m.weights", "train m.cfg o.data --weights m.weights", ""),
        ("detector train o.data m.cfg --iterations 5 -gpus 0,1", "train m.cfg o.data --iterations 5", "-gpus"),
        ("detector demo o.data m.cfg m.weights -c 1 -ext_output", f"detect 1 {MODEL} --show", ""),
        (
            "detector demo o.data m.cfg m.weights -thresh .4 rtsp://me:hunter2@cam/ -dont_show -out_filename r.mp4",
            f"detect 'rtsp://***@cam/' {MODEL} --conf .4 -o r.mp4",
            "",
        ),
        (
            "detector demo o.data m.cfg m.weights -json_file_output r.json -prefix img -http_port 8090 -mjpeg_port 80",
            f"detect 0 {MODEL} --show --format darknet --results r.json --preview 80",
            "-prefix, -http_port",
        ),
        (
            "detector calc_anchors o.data -num_of_clusters 9 -width 608 -height 352 -show",
            "anchors o.data --size 608x352 -k 9",
            "-show",
        ),
        ("detect -thresh 0.1 m.cfg m.weights dog.jpg", "detect dog.jpg -m m.cfg --weights m.weights --conf 0.1", ""),
        ("classifier predict o.data m.cfg m.weights -t 3", f"classify - {MODEL} --top 3", ""),
        ("classifier valid o.data m.cfg m.weights", "eval o.data -m m.cfg --weights m.weights", ""),
    ],
)
def test_darknets_other_commands_become_ours_and_no_flag_is_lost(here, capsys, theirs, ours, ignored):
    Path("m.conv.23").write_bytes(struct.pack("<iiiq", 0, 2, 5, 0))
    Path("m.weights").write_bytes(struct.pack("<iiiq", 0, 2, 5, 6400))
    name, *words = as_our_command(theirs.split())
    said = capsys.readouterr().err
    assert said.endswith(f"Running: darkparse {ours}\n")
    assert re.findall("are ignored: (.*)", said) == [ignored] * bool(ignored)
    main.get_command(None, name).make_context(name, words, **main.context_settings)  # raises unless it takes them


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ("partial m.cfg m.weights m.conv.23 23", "darkparse train YOUR.cfg YOUR.data --weights m.weights"),
        ("classifier test o.data m.cfg m.weights", f"darkparse classify LIST {MODEL}"),
        ("detector valid o.data m.cfg m.weights -out r", f"{MODEL} --conf 0.001 --format coco --results r.json"),
        ("detector demo o.data m.cfg m.weights -fancy 8090", "flag -fancy is not supported"),
        ("detector demo o.data m.cfg", "takes DATA CFG WEIGHTS [VIDEO]"),
    ],
)
def test_what_is_not_run_is_explained(cli, theirs, message):
    result = cli(*theirs.split())
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("words", ["detect 0 -m m.cfg --show", "detect -m m.cfg a.jpg", "-h", "anchors -i -k 3"])
def test_our_own_command_lines_are_left_alone(words):
    assert as_our_command(words.split()) == words.split()


def test_flags_may_stand_before_the_command(cli, tiny):
    for words in (["-nogpu", "-thresh", ".4", *TEST], ["detector", "-thresh", ".4", *TEST[1:]]):
        assert cli(*words, "a.png").stdout.endswith("seconds.\ncat: 60%\ncat: 60%\n")


def test_demo_writes_darknets_json(cli, tiny):
    video = cv2.VideoWriter("v.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (160, 80))
    for _ in range(3):
        video.write(noise_image(160, 80))
    video.release()
    flags = "-dont_show", "-json_file_output", "r.json", "-thresh", ".4", "-out_filename", "out.avi", "-dontdraw_bbox"
    assert cli("detector", "demo", *TEST[2:], "v.avi", *flags).exit_code == 0 and Path("out.avi").exists()
    frames = json.loads(Path("r.json").read_text())
    assert [[box["name"] for box in frame["objects"]] for frame in frames] == [["cat", "cat"]] * 3


def test_calc_anchors_finds_the_size_of_the_boxes(cli, tiny):
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("0 0.5 0.5 0.25 0.5\n")
    Path("obj.data").write_text("classes=3\nnames=obj.names\ntrain=list.txt\n")
    result = cli("detector", "calc_anchors", "obj.data", "-num_of_clusters", 1, "-width", 640, "-height", 320)
    assert re.search(r"anchors ?= ?160, ?160\n", result.stdout)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "iterations"), [((), [5, 6]), (("-clear",), [1, 2, 3, 4, 5, 6])])
def test_train_resumes_unless_cleared(cli, here, flags, iterations):
    cfg = small.net(64, 64, 8, max_batches=6) + small.conv(8, stride=2) + small.HEAD + small.REGION
    Path("m.cfg").write_text(cfg)
    data = small.write_squares(here / "squares")
    assert cli("detector", "train", data, "m.cfg", "-dont_show", "--iterations", 4, "-o", "backup").exit_code == 0
    assert cli("detector", "-map", "train", data, "m.cfg", "backup/m_last.weights", *flags).exit_code == 0
    logged = np.genfromtxt("runs/m/m.log.csv", delimiter=",", names=True)["iteration"]
    assert [number for number in logged if number] == iterations


def test_map_refuses_a_classifier(cli, here):
    spots.write_classifier(here), spots.write_image(here / "red.png")
    (here / "obj.data").write_text("classes=3\nnames=hues.names\nvalid=list.txt\n")
    (here / "list.txt").write_text("red.png\n")
    result = cli("detector", "map", "obj.data", "hues.cfg", "hues.weights")
    assert result.exit_code == 1 and "darkparse eval" in result.stderr
