import numpy as np

from darkparse.graph.body import build_graph
from darkparse.runtime.session import Session
from tools.mutations import outcomes


def test_damaged_files_end_in_one_line_or_in_a_network_that_runs(tmp_path):
    ran = 0
    for outcome, _ in outcomes(600, tmp_path):
        if isinstance(outcome, Exception):
            assert "\n" not in str(outcome)
            assert "case." in str(outcome) or "region-tree" in str(outcome)
        elif max(placed.shape.size for placed in outcome[0].layers) + outcome[0].input.size < 10**6:
            network, ran = outcome[0], ran + 1
            image = np.zeros((1, *network.input), np.float32)
            outputs = Session(build_graph(*outcome), "cpu", 1).run({"images": image})
            assert [output.shape[1:] for output in outputs] == [placed.shape for placed in network.outputs]
    assert ran > 50
