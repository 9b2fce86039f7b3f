"""Layers that no conformance case covers, against Debian's Darknet or against the formats' own definitions."""

import numpy as np
import pytest

import darkparse
from darkparse.darknet.reader import parse_network
from darkparse.doctor import cases as fixtures
from darkparse.errors import ModelError
from tests import libdarknet
from tests.nets import write_case, write_model

CONV = "[convolutional] filters={} size=3 stride={} pad=1 activation=linear "


@pytest.fixture
def build(tmp_path):
    def build(layers, shape, values=None):
        text = "\n".join("[net] batch=1 channels={} height={} width={} {}".format(*shape, layers).split())
        if values is None:
            count = parse_network(text, "net").parameter_count
            values = np.random.RandomState(1).uniform(-0.5, 0.5, count)
        return write_model(tmp_path, text, values)

    return build


def run(cfg, x):
    return darkparse.load(cfg).forward(np.float32(x)[None])[0][0]


@libdarknet.needs_darknet
@pytest.mark.parametrize(
    "layers",
    [
        CONV.format(4, 1) + "[activation] activation=stair",
        CONV.format(4, 1) + "[logistic]",
        CONV.format(4, 1) + "flipped=1",
        CONV.format(4, 1) + "[upsample] stride=-2 scale=0.5",
        CONV.format(4, 1) + CONV.format(6, 1) + "[shortcut] from=0 alpha=0.5 beta=2",
        CONV.format(4, 2) + "[upsample] " + CONV.format(6, 1) + "[shortcut] from=0 alpha=3",
        CONV.format(6, 1) + "[maxpool] size=3 stride=2 padding=0 " + CONV.format(4, 1) + "[shortcut] from=0",
        CONV.format(4, 1) + "[local] filters=3 size=2 stride=2 activation=leaky",
        CONV.format(4, 1) + "[softmax] groups=4",
        CONV.format(8, 1) + "[reorg] stride=2",
    ],
)
def test_against_debians_darknet(build, layers):
    cfg, x = build(layers, (3, 8, 12)), np.random.RandomState(2).uniform(-2, 2, (3, 8, 12)).astype(np.float32)
    ours = run(cfg, x).ravel()
    theirs = libdarknet.ask(libdarknet.forward, cfg, cfg.with_suffix(".weights"), x, ours.size)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_reorg_is_darknets_permutation_and_reorg3d_the_clean_one(build):
    x = np.arange(32).reshape(4, 2, 4)
    darknets = "0 2 4 6 16 18 20 22 1 3 5 7 17 19 21 23 8 10 12 14 24 26 28 30 9 11 13 15 25 27 29 31"
    assert run(build("[reorg] stride=2", x.shape), x).ravel().tolist() == list(map(int, darknets.split()))
    x = np.arange(192).reshape(8, 4, 6)
    scrambled = x.reshape(2, 4, 2, 6, 2).transpose(2, 4, 0, 1, 3).reshape(32, 2, 3)
    clean = x.reshape(8, 2, 2, 3, 2).transpose(2, 4, 0, 1, 3).reshape(32, 2, 3)
    np.testing.assert_array_equal(run(build("[reorg] stride=2", x.shape), x), scrambled)
    np.testing.assert_array_equal(run(build("[reorg3d] stride=2", x.shape), x), clean)


@pytest.mark.parametrize(("values", "bias"), [([2, 1, 4], 0), ([5, 2, 1, 4], 5)])
def test_batchnorm_with_either_forks_arrays(build, values, bias):
    np.testing.assert_allclose(run(build("[batchnorm]", (1, 1, 1), values), [[[7]]]), 2 * (7 - 1) / 2 + bias, 1e-5)


def test_deconvolution_spreads_each_cell_by_its_kernel(build):
    cfg = build("[deconv] filters=2 size=2 stride=2 activation=linear", (1, 1, 2), [0, 100, *range(8)])
    expected = [[[0, 1, 0, 10], [2, 3, 20, 30]], [[104, 105, 140, 150], [106, 107, 160, 170]]]
    assert run(cfg, [[[1, 10]]]).tolist() == expected


@pytest.mark.parametrize("padding", [0, 2])
def test_dilation_keeps_darknets_output_size(build, padding):
    # The kernel's taps are 3 cells apart, and the window starts at -3 x padding.
    cfg = build(f"[conv] size=2 dilation=3 padding={padding} activation=linear", (1, 5, 5), [0, 1, 1, 0, 0])
    row = np.arange(1, 6)
    padded = np.pad(row, (3 * padding, 20))
    expected = [padded[at] + padded[at + 3] for at in range(5 + 2 * padding - 1)]
    assert run(cfg, np.tile(row, (1, 5, 1)))[0, 3 * padding].tolist() == expected


def test_depth_pooling_with_a_remainder(build):
    x = np.reshape([-1, -2, -3, -4, -0.5], (5, 1, 1))
    assert run(build("[maxpool] maxpool_depth=1 out_channels=2", x.shape), x).ravel().tolist() == [-0.5, -2]


def test_an_implicit_constant_scales_channels(build):
    cfg = build("[empty] [implicit] filters=2 [scale_channels] from=0", (2, 1, 2), [2, 3])
    assert run(cfg, [[[1, 2]], [[3, 4]]]).ravel().tolist() == [2, 4, 9, 12]


@pytest.mark.parametrize(
    ("name", "terms"),
    [("", [0, 1, 3]), ("_softmax", np.exp([-1, 1, 3])), ("_softmax_maxval", np.exp([-4, -2, 0]))],
)
def test_activations_across_channels(build, name, terms):
    y = run(build(f"[activation] activation=normalize_channels{name}", (3, 1, 1)), np.reshape([-1, 1, 3], (3, 1, 1)))
    np.testing.assert_allclose(y.ravel(), np.divide(terms, 1e-4 + np.sum(terms)), 1e-5)


def test_a_graph_made_at_one_size_gives_darknets_answer_at_another(tmp_path):
    cfg, case = write_case(tmp_path, "region-passthrough")
    head = darkparse.load(cfg, size=(32, 160)).forward(fixtures.network_input(case))[0]
    expected = case["layers"][-2]
    np.testing.assert_allclose(
        fixtures.sample(head, len(expected["values"])), expected["values"], atol=0.005 * expected["rms"]
    )


def test_a_graph_that_holds_its_size_is_not_resized(build):
    model = darkparse.load(build("[crop] crop_width=2 crop_height=2", (1, 4, 4)))
    with pytest.raises(ModelError, match=r"\[crop\].* is built for 4x4"):
        model.forward(np.zeros((1, 1, 8, 8), np.float32))


def test_hswish_is_hard_swish(tmp_path):
    cfg = "[net]\nwidth=41\nheight=1\nchannels=1\n[convolutional]\nfilters=1\nactivation=hswish\n"
    with pytest.warns(darkparse.DarkparseWarning, match=":7: hswish runs as hard swish"):
        model = darkparse.load(write_model(tmp_path, cfg, [0, 1]))
    x = np.linspace(-5, 5, 41, dtype=np.float32)
    np.testing.assert_allclose(model.forward(x.reshape(1, 1, 1, -1))[0].ravel(), x * (x + 3).clip(0, 6) / 6, atol=1e-6)
