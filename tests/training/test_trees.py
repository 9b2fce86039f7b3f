import subprocess

import numpy as np
import pytest

import darkparse
from darkparse.darknet.reader import parse_network, read_network
from darkparse.darknet.tree import Tree
from darkparse.datasets.reader import read_dataset
from darkparse.training.batches import Batches
from darkparse.training.data import read_training_data
from darkparse.training.losses import losses_of
from darkparse.training.losses.matching import Truths
from darkparse.training.recipe import read_recipe
from tests.training.small import POOL, REGION, conv, net, write_squares
from tools.benchmark_training import torch_command

TREE = "square -1\nother -1\nred 0\ngreen 0\nblue 0\ndark 2\nlight 2\n"
HEAD = conv(24, 1, "linear", 0) + "[region]\nclasses=7\nnum=2\nanchors=1,1,2,2\nbias_match=1\ntree=colours.tree\n"
BODY = conv(16, stride=2) + POOL + conv(32) + POOL + conv(32, stride=2)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def loss_of(text):
    network = parse_network(text, "test.cfg", Tree.parse(TREE, "colours.tree"))
    return network, *losses_of(network).values()


def torch_delta(folder, network, logits, objectness, nodes, predictors):
    arrays = {"logits": logits, "objectness": objectness, "nodes": nodes, "predictors": predictors}
    np.savez(folder / "given.npz", parents=network.tree.parents, **arrays)
    subprocess.run(torch_command("tree", folder / "given.npz", folder / "result.npy"), check=True)
    return np.load(folder / "result.npy")


def by_predictor(output):
    return output.reshape(len(output), 2, 12, 16).swapaxes(1, 2).reshape(len(output), 12, 32)


@pytest.mark.slow
def test_the_tree_loss_is_pytorchs(tmp_path):
    network, loss = loss_of(net(64, 64) + BODY + HEAD)
    output = np.random.default_rng(0).normal(0, 2, (14, 24, 4, 4)).astype(np.float32)
    box = np.float32([[0.6, 0.3, 0.5, 0.5]] * 7 + [[0, 0, 0, 0]] * 7)  # the second anchor of row 1, column 2
    nodes, t = np.arange(14) % 7, by_predictor(output)
    expected = torch_delta(tmp_path, network, t[:, 5:], sigmoid(t[:, 4]), nodes, [16 + 6] * 7 + [-1] * 7)
    np.testing.assert_allclose(
        by_predictor(loss(output, Truths(np.arange(14), box, nodes), 0))[:, 5:], expected, atol=1e-6
    )

    network, loss = loss_of(net(1, 1) + conv(7, 1) + "[softmax]\ntree=colours.tree\n")
    logits = t[:7, 5:, :1]
    expected = torch_delta(tmp_path, network, logits, np.ones((7, 1)), nodes[:7], [0] * 7)
    delta = loss(logits[..., None], Truths(np.arange(7), box[:7], nodes[:7]), 0)
    np.testing.assert_allclose(delta[..., 0], expected, atol=1e-6)


def test_an_image_without_a_box_teaches_one_predictor_its_class_and_the_others_no_object():
    output = np.zeros((1, 24, 4, 4), np.float32)
    output[0, 4, 0, 3] = 1
    _, loss = loss_of(net(64, 64) + BODY + HEAD)
    (delta,) = by_predictor(loss(output, Truths(np.array([0]), np.zeros((1, 4), np.float32), np.array([3])), 0))
    assert not delta[:4].any() and not np.delete(delta[5:], 3, 1).any()
    assert delta[4].tolist() == [-0.125] * 3 + [0] + [-0.125] * 28
    np.testing.assert_allclose(delta[5:, 3], [1 / 2, -1 / 2, -1 / 3, 2 / 3, -1 / 3, 0, 0], atol=1e-6)


@pytest.fixture
def colours(here):
    (here / "model").mkdir()
    (here / "model/colours.tree").write_text(TREE)
    (here / "model/base.cfg").write_text(net(64, 64, 8, mosaic=1) + BODY + HEAD)
    (write_squares(here / "data", 8, 2) / "train/0.txt").write_text("1 0 0 0 0\n")
    return here / "data"


def test_new_keeps_a_tree_that_has_the_classes_and_the_run_has_a_copy(cli, here, colours, no_chart):
    assert cli("new", "model/base.cfg", "--data", colours, "-o", "mine.cfg", "--iterations", 2).exit_code == 0
    network = read_network("mine.cfg")
    data = read_training_data(read_dataset(colours), network)
    assert {int(node) for example in data.examples for node in example.class_id} == {2, 3}
    truths = Batches(network, read_recipe(network), data.examples, 0).make(0).truths
    boxless = ~truths.box.any(1)
    assert truths.class_id[boxless].tolist() == [3, 3] and np.bincount(truths.image)[truths.image[boxless]].max() == 1
    assert cli("train", "mine.cfg", colours).exit_code == 0
    (here / "model/colours.tree").unlink()
    assert darkparse.load("runs/mine/mine.cfg").names[2:4] == ("red", "green")


def test_new_says_why_it_drops_a_tree(cli, colours):
    (colours / "classes.names").write_text("red\nmauve\n")
    told = cli("new", "model/base.cfg", "--data", colours, "-o", "mine.cfg").stderr
    assert "the tree has no 'mauve'" in told and "tree=colours.tree is removed" in told
    assert read_network("mine.cfg").classes == 2


def test_a_map_gives_boxes_their_nodes(here, colours):
    (here / "model/base.cfg").write_text(net(64, 64, 8) + BODY + HEAD + "map=colours.map\n")
    (here / "model/colours.map").write_text("5\n4\n")
    (colours / "classes.names").unlink()
    network = read_network(darkparse.new_cfg("model/base.cfg", colours, "elsewhere/mine.cfg"))
    first, second, *_ = read_training_data(read_dataset(colours), network).examples
    assert (first.class_id.tolist(), second.class_id.tolist()) == ([1], [5, 4])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("joint.yaml", "train: boxes/train\nval: boxes/valid\nnames: [red, green]\nclass_folders: [classes]\n"),
        (
            "joint.data",
            "train=boxes/train\nvalid=boxes/valid\nnames=boxes/classes.names\nclass_folders = 'classes' # no boxes\n",
        ),
    ],
    ids=["yaml", "data"],
)
def test_class_folders_are_trained_on_beside_boxes(cli, here, no_chart, name, text):
    write_squares(here / "boxes")
    for folder in ("blue", "light"):
        (here / "classes" / folder).mkdir(parents=True)
        (here / "classes" / folder / "0.png").write_bytes((here / "boxes/train/0.png").read_bytes())
    (here / name).write_text(text)
    (here / "colours.tree").write_text(TREE)
    (here / "joint.cfg").write_text(net(64, 64, 4, max_batches=2) + BODY + HEAD)
    examples = read_training_data(read_dataset(name), read_network("joint.cfg")).examples
    assert [example.class_id.tolist() for example in examples if example.is_boxless] == [[4], [6]]
    assert "on 26 images, validating on 8" in cli("train", "joint.cfg", name).stderr
    (here / "flat.cfg").write_text(net(64, 64, 4) + BODY + conv(14, 1, "linear", 0) + REGION)
    assert f"{name}:4: class_folders needs a detector with a class tree" in cli("train", "flat.cfg", name).stderr
