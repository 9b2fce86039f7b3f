"""Finite weights whose products overflow: 1e30 * 1e30 is infinite in float32, and the difference of two such is NaN."""

import cv2
import numpy as np
import pytest

import darkparse
from darkparse import binding, dnn
from darkparse.errors import ModelError
from tests import spots
from tests.nets import write_model

BODY = (
    "[net]\nwidth=32\nheight=32\nchannels=3\n[maxpool]\nsize=8\nstride=8\npadding=0\n"
    "[convolutional]\nfilters=2\nactivation=leaky\n[convolutional]\nfilters=7\nactivation=linear\n"
)
VALUES = [0, 0, *[1e30] * 6, *[0] * 7, *[1e30, -1e30] * 7]
MESSAGE = "NaN or infinity"


@pytest.fixture
def cfg(here):
    (here / "huge.names").write_text("red\nblue\n")
    return write_model(here, BODY + "[region]\nclasses=2\nnum=1\nsoftmax=1\nanchors=1,1\n", VALUES, "huge")


@pytest.mark.parametrize("tune", [False, True])
def test_a_model_raises(cfg, here, tune):
    model, image = darkparse.load(cfg, tune=tune, threads=2), spots.spotted(5)
    classifier = darkparse.load(write_model(here, BODY + "[avgpool]\n[softmax]\n", VALUES), tune=tune)
    for use in (
        lambda: model.detect(image),
        lambda: model.detect(image, tile=32),
        lambda: list(model.stream([spots.spotted()] * 9 + [image])),
        lambda: classifier.classify(image),
    ):
        with pytest.raises(ModelError, match=MESSAGE):
            use()


@pytest.mark.parametrize("command", ["detect", "eval"])
def test_a_command_fails(cli, cfg, here, command):
    spots.write_image(here / "set" / "a.png", 5).with_suffix(".txt").write_text("0 .5 .5 .2 .2\n")
    result = cli(command, "set", "-m", cfg)
    assert result.exit_code == 1 and MESSAGE in result.stderr


def test_the_server_says_why(cfg):
    pytest.importorskip("starlette", reason="needs the serve extra")
    from tests.server.test_server import ask, running

    with running(darkparse.load(cfg, threads=1)) as port:
        status, answer = ask(port, "/detect", cv2.imencode(".png", spots.spotted(5))[1].tobytes())
    assert status == 500 and MESSAGE in answer["error"]


def test_dnn_and_the_binding_raise(cfg, here):
    weights = str(cfg.with_suffix(".weights"))
    net = dnn.readNetFromDarknet(str(cfg), weights)
    net.setInput(np.ones((1, 3, 32, 32), np.float32))
    with pytest.raises(darkparse.DarkparseError, match=MESSAGE):
        net.forward()
    image = binding.load_image(bytes(spots.write_image(here / "a.png", 5)), 0, 0)
    with pytest.raises(ModelError, match=MESSAGE):
        binding.predict_image(binding.load_net(str(cfg), weights), image)
