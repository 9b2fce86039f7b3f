"""What a model knew is still there when training starts."""

import shutil

import numpy as np
import pytest

import darkparse
from darkparse.darknet.reader import read_network
from darkparse.darknet.weights import write_weights
from darkparse.errors import DarkparseWarning
from darkparse.training.start import starting_weights
from tests.training.small import HEAD, POOL, REGION, YOLO, conv, net, seeded, write_squares

pytestmark = pytest.mark.usefixtures("no_chart")

BODY = net(64, 64) + conv(8, stride=4) + POOL + conv(16)
TAILS = {"region": HEAD + REGION, "yolo": HEAD + YOLO.format("2,3") + "[route]\nlayers=2\n" + HEAD + YOLO.format("1,2")}


def boxes(cfg, weights, names, image):
    found = darkparse.load(cfg, weights, names=names).detect(image, conf=0.15, iou=1)
    rows = [(names[k], *np.round(xyxy, 1)) for k, xyxy in zip(found.class_id, found.xyxy, strict=True)]
    return {name: np.array(sorted(row[1:] for row in rows if row[0] == name)) for name in names}


@pytest.fixture
def squares(here):
    return write_squares(here / "data", 8, 2)


def save_model(here, tail, weights="old.weights"):
    (here / "old.cfg").write_text(BODY + TAILS[tail])
    (here / "old.names").write_text("green\nred\n")
    write_weights(here / weights, *seeded(BODY + TAILS[tail]))


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("k", [None, "as many"])
def test_rows_follow_their_names_and_boxes_survive_new_anchors(here, squares, tail, k):
    """The weights are moved away from all that describes them, so `train` has only what `new` noted."""
    save_model(here, tail)
    darkparse.new_cfg("old.cfg", squares, "new/new.cfg", k=k and 2 * len(read_network("old.cfg").heads))
    moved, network = shutil.copy("old.weights", "new/moved.bin"), read_network("new/new.cfg")
    assert (network.heads[0][0].anchor_sizes != read_network("old.cfg").heads[0][0].anchor_sizes) == bool(k)
    weights, fresh = starting_weights(network, here / moved, 0, ["red", "green"])
    write_weights("start.weights", network, weights)
    before = boxes("old.cfg", "old.weights", ["green", "red"], squares / "train/0.png")
    after = boxes("new/new.cfg", "start.weights", ["red", "green"], squares / "train/0.png")
    assert not fresh and len(before["red"]) != len(before["green"])
    for name in before:
        np.testing.assert_allclose(after[name], before[name], atol=0.11)


def test_an_anchor_that_no_kept_head_owns_leaves_the_list(here, squares):
    save_model(here, "yolo")
    (coarse, _), (fine, _) = read_network(darkparse.new_cfg("old.cfg", squares, "new.cfg")).heads
    assert (fine.anchors, fine.mask, coarse.mask) == ((10, 14, 20, 16, 30, 30), (0, 1), (1, 2))


@pytest.mark.parametrize("weights", ["old.weights", "backup/old_final.weights"])
def test_train_stops_if_a_kept_heads_anchors_differ(cli, here, squares, weights):
    save_model(here, "region", weights)
    (here / "edited.cfg").write_text((BODY + TAILS["region"]).replace("1,1,2,2", "1,1,3,3"))
    result = cli("train", "edited.cfg", squares, "--weights", weights, "--iterations", 1)
    assert result.exit_code == 1 and "learnt its boxes with other anchors" in result.stderr


def test_names_can_be_given_and_their_absence_is_said(cli, here, squares):
    save_model(here, "region")
    (here / "old.names").rename("list.txt")
    words = "train", "old.cfg", squares, "--weights", "old.weights", "--iterations", 1, "--overwrite"
    assert "name them with --names" in cli(*words).stderr
    assert "rows for 2 of 2 classes, by name" in cli(*words, "--names", "list.txt").stderr


def test_a_run_that_gets_worse_keeps_the_starting_weights_as_its_best(here, squares):
    layers = conv(16, stride=2) + POOL + conv(32) + POOL + conv(32, stride=2) + HEAD + REGION
    (here / "good.cfg").write_text(net(64, 64, 8, learning_rate=0.003, max_batches=60) + layers)
    (here / "bad.cfg").write_text(net(64, 64, 8, learning_rate=1, max_batches=2) + layers)
    good = darkparse.train("good.cfg", squares)
    with pytest.warns(DarkparseWarning, match="No iteration beat the starting weights"):
        bad = darkparse.train("bad.cfg", squares, weights=good.files.weights)
    assert (bad.best.iteration, bad.best.score) == (0, good.best.score) and bad.history[-1].score < good.best.score
    assert bad.files.weights.read_bytes()[20:] == good.files.weights.read_bytes()[20:]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["same", "shuffled", "shuffled and one added"])
def test_yolo_lite_keeps_its_map_on_voc100(here, shared, change):
    """Darknet gives this model 45.5."""
    model, voc = shared / "data/models/yolo-lite-voc-bn/yolo-lite-voc-bn", shared / "data/datasets/voc100"
    old = model.with_suffix(".names").read_text().split()
    names = (
        old if change == "same" else list(np.random.default_rng(0).permutation(old + ["kite"] * ("added" in change)))
    )
    shutil.copytree(voc / "images", "data")
    for path in (voc / "labels").glob("*.txt"):
        rows = (line.split(maxsplit=1) for line in path.read_text().splitlines())
        (here / "data" / path.name).write_text("".join(f"{names.index(old[int(k)])} {box}\n" for k, box in rows))
    (here / "data/classes.names").write_text("\n".join(names))
    cfg = darkparse.new_cfg(model.with_suffix(".cfg"), "data", "new.cfg", iterations=5)
    trained = darkparse.train(cfg, "data", weights=model.with_suffix(".weights"))
    assert darkparse.evaluate(trained.files.onnx, "data").map50_labelled >= 0.4


@pytest.mark.slow
def test_lenet_loses_nothing_and_also_learns_from_nothing(here, shared):
    model = shared / "data/models/mnist-lenet/mnist-lenet"
    for path in (shared / "data/datasets/mnist100").glob("*.png"):
        (here / "digits" / path.stem[-1]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, here / "digits" / path.stem[-1])
    cfg = darkparse.new_cfg(model.with_suffix(".cfg"), "digits", "new.cfg")
    tuned = darkparse.train(cfg, "digits", weights=model.with_suffix(".weights"), valid=0.2, output="tuned")
    began = darkparse.evaluate(darkparse.load(model.with_suffix(".cfg")), tuned.files.valid_list).top1
    assert tuned.history[-1].score >= began
    assert darkparse.train(cfg, "digits", valid=0.2, output="anew").best.score >= 0.7
