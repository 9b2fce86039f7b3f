import numpy as np

from darkparse.graph.protos import TensorProto
from darkparse.runtime.passes import pad_channels
from darkparse.runtime.runner import Runner
from tests.graphs import conv, ending_in, image_input, noise_for, plainly


def test_padding_channels_changes_no_answer():
    graph = ending_in(conv(conv(conv(image_input(3, 5, 5), 3, 18), 18, 18, group=3), 18, 8))
    padded, x = pad_channels(graph), noise_for(graph)
    assert [node.op for node in padded.nodes].count("Pad") == 4
    np.testing.assert_allclose(plainly(padded, x), plainly(graph, x), atol=1e-5)


def test_half_precision_is_computed_in_full():
    weights = np.random.default_rng(0).normal(size=(16, 16, 1, 1)).astype(np.float16)
    half = image_input(16, 4, 4).op("Cast", to=TensorProto.FLOAT16)
    graph = ending_in(half.op("Conv", weights).op("Cast", to=TensorProto.FLOAT))
    expected = np.einsum("oc,bchw->bohw", weights[..., 0, 0], x := noise_for(graph))
    np.testing.assert_allclose(Runner(graph, "cpu", 1, tune=True).run(x)[0], expected, atol=1e-5)
