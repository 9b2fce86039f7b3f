import math

import pytest

from darkparse.darknet.reader import parse_network, read_network
from darkparse.errors import CfgError
from darkparse.training.losses import losses_of
from darkparse.training.recipe import read_recipe, training_sizes
from darkparse.zoo.bundled import CFG_FOLDER
from tests.training.small import HEAD, REGION, conv, net


def network_with(*size, head="", **keys):
    return parse_network(net(*size, **keys) + conv(4, stride=32) + HEAD + REGION + head, "test.cfg")


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({"burn_in": 10}, {1: 1e-4, 5: 1 / 16, 10: 1}),
        ({"policy": "steps", "steps": "5,8", "scales": "10,.01"}, {4: 1, 5: 10, 8: 0.1}),
        ({"policy": "step", "step": 10, "scale": 0.5}, {9: 1, 25: 0.25}),
        ({"policy": "exp", "gamma": 0.5}, {3: 0.125}),
        ({"policy": "poly", "power": 2}, {50: 0.25, 100: 0}),
        ({"policy": "sigmoid", "gamma": 1, "step": 20}, {20: 0.5, 21: 1 / (1 + math.e), 10**6: 0}),
        ({"policy": "sgdr", "sgdr_cycle": 10, "learning_rate_min": 0.2}, {5: 0.6, 10: 0.2, 20: 0.6, 30: 0.2}),
    ],
)
def test_rate_policies(keys, rates):
    recipe = read_recipe(network_with(learning_rate=1, max_batches=100, **keys))
    assert {n: recipe.rate(n) for n in rates} == pytest.approx(rates)


def test_the_random_policy_depends_on_the_iteration_alone():
    recipe = read_recipe(network_with(policy="random"))
    assert recipe.rate(7) == recipe.rate(7) != recipe.rate(8)


def test_sizes():
    assert training_sizes(network_with(416, 416, head="random=1")) == [(side, side) for side in range(320, 609, 32)]
    assert training_sizes(network_with(416, 320)) == [(416, 320)]
    sizes = training_sizes(network_with(640, 320, head="random=1.25"))
    assert (sizes[0], sizes[-1]) == ((512, 256), (800, 384))


@pytest.mark.parametrize("path", sorted(CFG_FOLDER.glob("*.cfg")), ids=lambda path: path.stem)
def test_every_bundled_cfg_can_be_trained(path):
    network = read_network(path)
    assert read_recipe(network).max_batches and losses_of(network)


def test_the_papers_recipe():
    recipe = read_recipe(read_network(CFG_FOLDER / "yolov2-paper-voc.cfg"))
    epoch = 16551 / recipe.images
    assert [recipe.rate(round(n * epoch)) for n in (59, 61, 89, 91)] == pytest.approx([1e-3, 1e-4, 1e-4, 1e-5])
    assert (round(recipe.max_batches / epoch), recipe.momentum, recipe.decay) == (160, 0.9, 0.0005)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"policy": "steps"}, "needs steps="),
        ({"policy": "poly"}, "needs max_batches"),
        ({"policy": "cosine"}, "policy=cosine"),
        ({"learning_rate": "0,001"}, "not a number"),
        ({"learning_rate": -1}, "must be from"),
        ({"batch": 10**6}, "from 1 to 4,096"),
        (
            {"head": "classfix=1\nonlyforward=1\nbackground=0"},
            r"implement onlyforward=1 \(line \d+\), classfix=1 .line \d+\)\.",
        ),
    ],
)
def test_bad_settings_are_named(keys, cause):
    with pytest.raises(CfgError, match=rf"test.cfg:\d+: .*{cause}"):
        read_recipe(network_with(**keys))


@pytest.mark.parametrize("name", ["yolov4-csp", "yolov4-csp-swish", "yolov4-csp-x-mish", "yolo9000"])
def test_stock_cfgs_with_an_average_or_a_tree_can_be_trained(shared, name):
    network = read_network(shared / f"conformance/alexeyab/{name}.cfg")
    assert (read_recipe(network).ema_alpha or network.tree) and losses_of(network)
