import logging
from dataclasses import replace

import numpy as np
import pytest

from darkparse.darknet.weights import Header, Weights, write_weights
from darkparse.errors import WeightsError
from darkparse.training.start import starting_weights
from tests.training.small import HEAD, POOL, REGION, YOLO, conv, net, seeded

BACKBONE = net() + conv(8) + POOL + conv(16)
DETECTOR = BACKBONE + conv(24) + HEAD + REGION
TWO_HEADS = BACKBONE + HEAD + YOLO.format("2,3") + "[route]\nlayers=2\n" + conv(8) + HEAD + YOLO.format("0,1")
CONNECTED = BACKBONE + "[connected]\noutput=9\n[connected]\noutput=3\n[softmax]\n"


def one_class(text):
    return text.replace("filters=14", "filters=12").replace("classes=2", "classes=1")


def save(path, text, layers=None):
    network, weights = seeded(text)
    write_weights(path, network, replace(Weights(weights.layers[:layers]), header=Header(seen=10**7)))
    return weights


@pytest.mark.parametrize(
    ("source", "layers", "target", "fresh", "words"),
    [
        (DETECTOR, None, DETECTOR, [], "layers 0-4 from a.weights, a whole model."),
        (DETECTOR, 3, DETECTOR, [3, 4], "layers 0-2 from a.weights, a partial file; made layers 3-4 anew."),
        (one_class(DETECTOR), None, DETECTOR, [4], "a model of 1 class; made layer 4 anew."),
        (
            one_class(TWO_HEADS),
            None,
            TWO_HEADS,
            [3, 7],
            "layers 0-2, 6 from a.weights, a model of 1 class; made layers 3, 7",
        ),
        (BACKBONE + conv(10, 1, bn=0) + "[avgpool]\n[softmax]\n", None, DETECTOR, [3, 4], "last layer of 10 outputs"),
        (CONNECTED, None, DETECTOR, [3, 4], "as a.cfg describes it"),
    ],
    ids=["whole", "partial", "other-classes", "two-heads", "classifier", "cfg-beside"],
)
def test_starting_points(source, layers, target, fresh, words, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("darkparse"), "propagate", True)
    stored = save(tmp_path / "a.weights", source, layers)
    if source == CONNECTED:
        (tmp_path / "a.cfg").write_text(source)
    network = seeded(target)[0]
    with caplog.at_level(logging.INFO, "darkparse"):
        weights, made = starting_weights(network, tmp_path / "a.weights", 0)
    assert made == fresh and words in caplog.text and weights.header.seen == 0
    for placed in network.layers:
        assert {name: array.shape for name, array in weights.layers[placed.index].items()} == placed.stored
        for name in placed.stored if placed.index not in fresh else ():
            np.testing.assert_array_equal(weights.layers[placed.index][name], stored.layers[placed.index][name])


@pytest.mark.parametrize("damage", [lambda data: data[:-104], lambda data: data[:20], lambda data: data + b"\0" * 12])
def test_a_file_that_fits_in_no_way_is_refused(damage, tmp_path):
    save(path := tmp_path / "a.weights", DETECTOR)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(WeightsError, match="does not fit"):
        starting_weights(seeded(DETECTOR)[0], path, 0)
