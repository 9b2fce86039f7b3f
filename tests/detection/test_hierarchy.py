import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import darkparse
from darkparse.darknet.tree import Tree
from darkparse.detection.formulas import Hierarchy
from darkparse.detection.ops import ARRAYS
from tests.nets import noise_image, write_case, write_model


def walk(tree, logits, threshold):
    """pjreddie's rule, one node at a time."""
    absolute = {-1: 1.0}
    for group in tree.groups:
        for node in group:
            absolute[node] = absolute[tree.parents[node]] * np.exp(logits[node]) / np.exp(logits[group]).sum()
    children = {tree.parents[group[0]]: group for group in tree.groups}
    group, confidence = tree.groups[0], 1.0
    while True:
        best = max(group, key=absolute.get)
        confidence *= absolute[best]
        if confidence <= threshold:
            return best if group == tree.groups[0] else tree.parents[best]
        if best not in children:
            return best
        group = children[best]


@given(st.integers(0, 9999), st.integers(1, 30), st.floats(0, 0.95))
def test_prediction_follows_pjreddies_walk(seed, count, threshold):
    random, parents = np.random.RandomState(seed), [-1]
    for node in range(1, count):
        parents.append(parents[-1] if random.rand() < 0.55 else random.randint(-1, node))
    tree, logits = Tree(("x",) * count, tuple(parents)), random.uniform(-3, 3, (count, 8))
    chosen = Hierarchy(tree).predict(ARRAYS, logits[None], threshold)[0]
    np.testing.assert_array_equal(chosen.T, np.eye(count)[[walk(tree, column, threshold) for column in logits.T]])


def test_hier_sets_how_specific_answers_are(tmp_path):
    model = darkparse.load(write_case(tmp_path, "region-tree")[0])
    assert set(model.detect(noise_image(), hier=0.999).names) == {"thing"}
    assert set(model.detect(noise_image(), hier=0).names) <= {"cat", "car", "bus", "terrier", "collie"}


def test_names_beside_the_tree_spell_out_its_labels(tmp_path):
    cfg = write_case(tmp_path, "region-tree")[0]
    (tmp_path / "data").mkdir()
    (tmp_path / "region-tree.tree").rename(tmp_path / "data/9k.tree")
    (tmp_path / "data/9k.names").write_text("\n".join("abcdefghi"))
    cfg.write_text(cfg.read_text().replace("region-tree.tree", "data/9k.tree"))
    assert darkparse.load(cfg).names == tuple("abcdefghi")


def test_a_tree_classifier_multiplies_down_the_path(tmp_path):
    (tmp_path / "five.tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\noak 1\n")
    cfg = "[net]\nwidth=1\nheight=1\nchannels=1\n[connected]\noutput=5\nactivation=linear\n[softmax]\ntree=five.tree"
    model = darkparse.load(write_model(tmp_path, cfg, [*np.log([4, 1, 3, 1, 9]), *[0] * 5]))
    answers = {one.name: round(one.confidence, 5) for one in model.classify(noise_image())}
    assert answers == {"animal": 0.8, "cat": 0.6, "dog": 0.2, "plant": 0.2, "oak": 0.2}
