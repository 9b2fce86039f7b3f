import numpy as np

import darkparse
from darkparse.doctor import cases as fixtures
from darkparse.export.int8 import to_int8
from darkparse.graph.dequantize import dequantized
from darkparse.runtime.session import Session
from tests.nets import write_case


def test_an_int8_graph_with_float_weights_rounds_the_same_activations(tmp_path):
    cfg, case = write_case(tmp_path, "region-passthrough")
    original, x = darkparse.load(cfg).body.graph, fixtures.network_input(case)
    rounded, count = to_int8(original, list(x))
    widened = dequantized(rounded)
    plain, ours = (Session(graph, "cpu", 1, optimise=False).run({"images": x})[0] for graph in (rounded, widened))
    assert len(widened.nodes) == len(rounded.nodes) - count < len(rounded.nodes)
    np.testing.assert_allclose(ours, plain, atol=1e-5)
