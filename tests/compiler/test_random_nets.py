import pytest

from tools.fuzz_kernels import PRECISIONS, check


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("seed", range(45))
def test_a_random_net_gives_the_plain_graphs_answers_within_its_buffers(seed, precision):
    check(seed, precision)


@pytest.mark.slow
def test_random_nets_reach_every_kernel():
    reached = {
        type(kernel).__name__
        for seed in range(45, 600)
        for precision in PRECISIONS
        for kernel in check(seed, precision)
    }
    assert reached - {"Slow"} == {
        "Chain",
        "Depthwise",
        "Direct",
        "Elementwise",
        "Int8Direct",
        "Int8Winograd",
        "Int16Direct",
        "Int16Winograd",
        "Join",
        "MaxPooling",
        "Mean",
        "NarrowDirect",
        "Shuffle",
        "Stem",
        "Winograd",
    }
