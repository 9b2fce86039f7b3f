import shlex

import numpy as np
import pytest

import darkparse
from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import write_weights
from darkparse.datasets.anchors import shape_iou
from darkparse.datasets.reader import read_dataset
from darkparse.files.reading import sha256_of
from darkparse.sources.images import write_image
from darkparse.training.editing import detector_from
from darkparse.training.origin import find_weights
from darkparse.training.plan import memory_needed
from darkparse.training.recipe import frozen_layers, read_recipe
from darkparse.zoo import official
from darkparse.zoo.bundled import CFG_FOLDER
from tests.training.small import HEAD, POOL, REGION, YOLO, conv, net, seeded, write_squares

BODY = conv(8, stride=4) + POOL + conv(16) + POOL + conv(16)
CLASSIFIER = net(64, 64, min_crop=64) + BODY + "# Scores\n" + conv(10, 1, "linear", 0) + "[avgpool]\n[softmax]\n"


def five_classes(text):
    return text.replace("filters=14", "filters=20").replace("classes=2", "classes=5")


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


@pytest.mark.parametrize(
    ("tail", "unit"),
    [
        (HEAD + REGION + "rescore=1\n", 16),
        (HEAD + YOLO.format("2,3") + "[route]\nlayers=2\n" + HEAD + YOLO.format("0,1"), 1),
    ],
    ids=["region", "yolo"],
)
def test_a_detector_gets_the_datasets_classes_anchors_and_a_schedule(cli, here, squares, tail, unit):
    base = "# My notes\n" + five_classes(
        net(64, 64, 64, subdivisions=64, max_batches=500000, policy="steps", steps="400000,450000", scales=".1,.1")
        + BODY
        + tail
    )
    (here / "base.cfg").write_bytes(base.replace("\n", "\r\n").encode("utf-8-sig"))
    result = cli("new", "base.cfg", "--data", squares, "-o", "mine.cfg", "--iterations", 500)
    assert result.exit_code == 0 and "a detector of 2 classes at 64x64, 500 iterations of 16" in result.stderr
    network = read_network(here / "mine.cfg")
    assert network.text.startswith("# My notes\n") and "rescore=1" not in network.text
    assert (network.classes, read_recipe(network).steps, read_recipe(network).mini_batch) == (2, (400, 450), 16)
    for head, _ in network.heads:
        assert len(head.anchors) == 2 * head.num and 14 <= min(head.anchors) * unit < max(head.anchors) * unit <= 25


def test_darknet19_becomes_the_papers_detector():
    made, paper = (
        detector_from(read_network(CFG_FOLDER / "darknet19_448.cfg")),
        read_network(CFG_FOLDER / "yolov2-paper-voc.cfg"),
    )
    for ours, theirs in zip(made.resized(416).layers[:-2], paper.layers[:-2], strict=True):
        assert (type(ours.layer), ours.sources, ours.shape, ours.stored) == (
            type(theirs.layer), theirs.sources, theirs.shape, theirs.stored,
        )  # fmt: skip


def test_a_classifier_and_its_weights_start_a_detector(cli, here, squares, no_chart):
    (here / "base.cfg").write_text(CLASSIFIER)
    write_weights(here / "backbone.weights", *seeded(CLASSIFIER))
    assert cli("new", "base.cfg", "--data", squares, "-o", "mine.cfg", "--iterations", 2).exit_code == 0
    assert "Scores" not in (text := (here / "mine.cfg").read_text()) and "min_crop" not in text
    result = cli("train", "mine.cfg", squares, "--weights", "backbone.weights")
    assert result.exit_code == 0 and "Loaded layers 0-4 from" in result.stderr
    assert darkparse.load(here / "runs/mine/mine.onnx").names == ("red", "green")


def test_class_folders_keep_a_classifier_a_classifier(here):
    (here / "base.cfg").write_text(CLASSIFIER)
    for name in "abc":
        write_image(here / "data" / name / "0.png", np.zeros((8, 8), np.uint8))
    network = read_network(darkparse.new_cfg("base.cfg", "data", "mine.cfg"))
    assert (network.heads, network.classes) == ([], 3)


def test_the_size_follows_the_images(here):
    (here / "base.cfg").write_text(net(224, 224) + BODY + HEAD + REGION)
    for number in range(3):
        write_image(here / f"data/{number}.jpg", np.zeros((720, 1280), np.uint8))
        (here / f"data/{number}.txt").write_text(f"0 .5 .5 .{number + 1} .2\n")
    assert read_network(darkparse.new_cfg("base.cfg", "data", "a.cfg")).size == (544, 320)
    assert read_network(darkparse.new_cfg("base.cfg", "data", "b.cfg", size=(96, 64))).size == (96, 64)


def test_only_a_long_schedule_is_multi_scale(here, squares):
    (here / "base.cfg").write_text(CLASSIFIER)
    assert "random=0" in darkparse.new_cfg("base.cfg", squares, "short.cfg").read_text()
    assert "random=1" in darkparse.new_cfg("base.cfg", squares, "long.cfg", iterations=3000).read_text()


def test_nothing_is_overwritten_unasked(cli, here, squares):
    (here / "base.cfg").write_text(CLASSIFIER)
    (here / "mine.cfg").write_text("edited")
    assert "--overwrite" in cli("new", "base.cfg", "--data", squares, "-o", "mine.cfg").stderr
    assert "also an input" in cli("new", "base.cfg", "--data", squares, "-o", "base.cfg", "--overwrite").stderr
    assert [(here / name).read_text() for name in ("base.cfg", "mine.cfg")] == [CLASSIFIER, "edited"]
    assert cli("new", "base.cfg", "--data", squares, "-o", "mine.cfg", "--overwrite").exit_code == 0


def test_a_bad_label_is_not_mistaken_for_a_class_folder(cli, here):
    (here / "base.cfg").write_text(CLASSIFIER)
    (write_squares(here / "data", 2, 1) / "train/0.txt").write_text("0 40 40 10 10\n")
    result = cli("new", "base.cfg", "--data", "data", "-o", "mine.cfg")
    assert result.exit_code == 1 and "0.txt:1" in result.stderr


def test_its_own_cfg_is_replaced_until_it_has_weights(cli, here, squares):
    (here / "base.cfg").write_text(CLASSIFIER)
    words = "new", "base.cfg", "--data", squares, "-o", "mine.cfg"
    assert [cli(*words).exit_code for _ in range(2)] == [0, 0]
    (here / "mine.weights").touch()
    assert "--overwrite" in cli(*words).stderr


def test_every_edit_is_listed_and_the_printed_command_runs(cli, here, squares, no_chart):
    base = five_classes(net(64, 64, 64, momentum=0.949, decay=0.001, learning_rate=0.002) + BODY + HEAD + REGION)
    (here / "my base.cfg").write_text(base)
    write_weights(here / "my base.weights", *seeded(base))
    told = cli("new", "my base.cfg", "--data", squares / "train", "-o", "mine.cfg", "--iterations", 2).stderr
    made = [line for line in (here / "mine.cfg").read_text().splitlines() if "=" in line]
    assert {"momentum=0.949", "decay=0.001", "learning_rate=0.002"} < set(made)
    assert not [line for line in made if line not in base.splitlines() and f"] {line}" not in told]
    program, *words = shlex.split(told.splitlines()[-1].replace("\\", "/"))  # Windows has no escapes
    assert (program, words[-4:]) == ("darkparse", ["--weights", "my base.weights", "--valid", "0.2"])
    assert cli(*words).exit_code == 0
    assert "--valid" not in cli("new", "my base.cfg", "--data", squares, "-o", "mine.cfg").stderr


@pytest.mark.parametrize(
    "policy",
    [
        {"policy": "steps", "steps": "-1,20000,30000", "scales": "2,.1,.1"},
        {"policy": "step", "step": 10000, "scale": 0.5},
        {"policy": "exp", "gamma": 0.9999},
        {"policy": "poly", "power": 2},
        {"policy": "sigmoid", "step": 30000, "gamma": 0.0002},
        {"policy": "sgdr", "sgdr_cycle": 20000, "sgdr_mult": 1},
    ],
    ids=lambda policy: policy["policy"],
)
def test_the_bases_schedule_keeps_its_shape(here, squares, policy):
    (here / "base.cfg").write_text(net(64, 64, max_batches=40000, ema_alpha=0.9998, **policy) + BODY + HEAD + REGION)
    base = read_recipe(read_network("base.cfg"))
    made = read_recipe(read_network(darkparse.new_cfg("base.cfg", squares, "mine.cfg", iterations=4000)))
    for iteration in (500, 1999, 2001, 3500):
        assert made.rate(iteration) == pytest.approx(base.rate(10 * iteration), rel=1e-3)
    assert made.ema_alpha**1000 == pytest.approx(0.9998**19000, rel=1e-3)


def test_a_region_head_gets_an_odd_grid(here):
    (here / "base.cfg").write_text(net(416, 416) + conv(4, stride=32) + HEAD + REGION)
    for number in range(3):
        write_image(here / f"data/{number}.jpg", np.zeros((720, 1280), np.uint8))
        (here / f"data/{number}.txt").write_text(f"0 .5 .5 .{number + 1} .2\n")
    assert read_network(darkparse.new_cfg("base.cfg", "data", "a.cfg")).layers[-1].shape[1:] == (9, 17)


@pytest.mark.parametrize("k", [None, 2, 9])
def test_every_anchor_of_yolov4_tiny_has_a_head(here, shared, k):
    base, cells = shared / "conformance/alexeyab/yolov4-tiny.cfg", shared / "data/datasets/bccd"
    network = read_network(darkparse.new_cfg(base, cells, "mine.cfg", k=k))
    (coarse, _), (fine, _) = network.heads
    assert [*fine.mask, *coarse.mask] == list(range(k or 6)) == list(range(fine.num))
    sizes = read_dataset(cells).labels("train").box[:, 2:] * network.size
    assert set(shape_iou(sizes, np.reshape(fine.anchors, (-1, 2))).argmax(1)) == {*fine.mask, *coarse.mask}


@pytest.mark.parametrize("memory", [4e9, 8e9, 64e9])
def test_yolov4_custom_fits_the_memory_and_is_frozen_only_briefly(here, shared, monkeypatch, memory):
    monkeypatch.setattr("darkparse.training.new.memory_installed", lambda: memory)
    base = shared / "conformance/alexeyab/yolov4-custom.cfg"
    network = read_network(darkparse.new_cfg(base, shared / "data/datasets/bccd", "mine.cfg"))
    assert memory_needed(network, read_recipe(network).mini_batch) < min(memory, 9e9)
    assert frozen_layers(network, 119) > 0 == frozen_layers(network, 120)  # 800 of 1,000 to warm up, now of 150


def test_a_cfg_never_gets_the_name_of_weights(cli, here, squares):
    result = cli("new", "codes", "--data", squares, "-o", "my.weights")
    assert result.exit_code == 1 and ".cfg" in result.stderr and not (here / "my.weights").exists()


@pytest.mark.parametrize("size", [(), ("--size", 128)])
def test_without_weights_the_anchors_are_clustered_though_the_class_count_fits(cli, here, squares, size):
    (here / "base.cfg").write_text(net(64, 64) + BODY + HEAD + YOLO.format("0,1"))
    (here / "base.names").write_text("red\ngreen\n")
    result = cli("new", "base.cfg", "--data", squares, "-o", "mine.cfg", *size)
    assert result.exit_code == 0 and "trained head" not in result.stderr
    network = read_network(here / "mine.cfg")
    anchors = np.array(network.heads[0][0].anchors) * 64 / network.input.width
    assert 14 <= anchors.min() < anchors.max() <= 25


@pytest.mark.parametrize("described", [True, False])
def test_a_narrower_cfg_with_the_wider_ones_weights_is_refused_by_new(cli, here, squares, described):
    wide = net(64, 64) + BODY + HEAD + REGION
    write_weights(here / "wide.weights", *seeded(wide))
    (here / ("wide.cfg" if described else "other.cfg")).write_text(wide)
    (here / "narrow.cfg").write_text(wide.replace("filters=8", "filters=4").replace("filters=16", "filters=8"))
    result = cli("new", "narrow.cfg", "--weights", "wide.weights", "--data", squares, "-o", "mine.cfg")
    assert result.exit_code == 1 and "darkparse prune" in result.stderr and not (here / "mine.cfg").exists()


def official_file(here, name, monkeypatch):
    """A file in the current folder, taken for a published one."""
    monkeypatch.setenv("DARKPARSE_OFFLINE", "1")
    return official.Published(name, (here / name).stat().st_size, sha256_of(here / name), ())


def test_the_default_base_is_yolo_fastest_xl(cli, here, squares, monkeypatch, no_chart):
    text = (net(64, 64) + BODY + HEAD + REGION).replace("filters=14", "filters=170").replace("classes=2", "classes=80")
    (here / "xl.cfg").write_text(text)
    write_weights(here / "xl.weights", *seeded(text))
    files = (official_file(here, name, monkeypatch) for name in ("xl.weights", "xl.cfg"))
    monkeypatch.setitem(official.MODELS, "yolo-fastest-xl", official.Official(*files))
    words = shlex.split(cli("new", "--data", squares, "-o", "mine.cfg", "--iterations", 2).stderr.splitlines()[-1])
    assert words[-2:] == ["--weights", "yolo-fastest-xl"] and "Loaded layers 0-4" in cli(*words[1:]).stderr


def test_an_official_backbone_is_known_by_its_name(here, monkeypatch):
    (here / "kept.conv").write_bytes(b"backbone")
    monkeypatch.setitem(official.BACKBONES, "darknet53.conv.74", official_file(here, "kept.conv", monkeypatch))
    assert find_weights("darknet53.conv.74").read_bytes() == b"backbone"


@pytest.mark.slow
def test_the_papers_chain_carries_the_backbone_to_the_detector(cli, here, squares, no_chart):
    (here / "base.cfg").write_text(CLASSIFIER)
    for number in range(10):
        write_image(
            here / "classes" / ("dark", "light")[number % 2] / f"{number}.png", np.full((64, 64, 3), number, np.uint8)
        )
    base = "base.cfg"
    for stem, data, size in (("low", "classes", 32), ("high", "classes", 64), ("detector", squares, 64)):
        made = cli("new", base, "--data", data, "-o", f"{stem}.cfg", "--size", size, "--iterations", 2)
        result = cli(*shlex.split(made.stderr.splitlines()[-1])[1:])
        assert result.exit_code == 0 and ("Loaded layers 0-" in result.stderr) == (stem != "low")
        base = f"runs/{stem}/{stem}.cfg"
    assert read_network(base).heads
