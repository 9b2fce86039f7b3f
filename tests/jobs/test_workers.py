import threading
import time
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.jobs.workers import in_order, read_in_turn, shared_out


@given(st.lists(st.integers(0, 3), max_size=12), st.integers(1, 4))
def test_order_is_kept_whichever_item_finishes_first(delays, workers):
    results = in_order(lambda item: time.sleep(item[1] / 5000) or item[0], enumerate(delays), workers)
    assert list(results) == list(range(len(delays)))


def test_workers_overlap():
    together = threading.Barrier(3, timeout=10)
    assert sorted(in_order(lambda _: together.wait(), range(3), 3)) == [0, 1, 2]


@given(st.integers(0, 60), st.integers(1, 9), st.integers(1, 4))
def test_shares_hold_each_item_once_and_in_order(count, size, workers):
    for shares in (
        shared_out(iter(range(count)), lambda: size, workers),
        read_in_turn(iter(range(count)), lambda: size),
    ):
        done = list(in_order(list, shares, workers))
        assert [item for share in done for item in share] == list(range(count))
        assert all(len(share) <= size for share in done)


def test_the_last_shares_are_small():
    assert [len(share) for share in shared_out(iter(range(32)), lambda: 8, 2)] == [8, 8, 8, 4, 2, 1, 1]


def test_a_share_does_not_wait_for_earlier_ones_to_start():
    first, _, third, fourth = islice(read_in_turn(iter(range(5)), lambda: 2), 4)
    assert [list(share) for share in (third, fourth, first)] == [[4], [], [0, 1]]


def test_shares_are_read_by_the_workers_and_a_failure_ends_them():
    def readers():
        yield from (threading.get_ident() for _ in range(6))
        raise OSError

    read = []
    with pytest.raises(OSError):
        for share in in_order(list, read_in_turn(readers(), lambda: 2), 1):
            read += share
    assert len(read) == 6 and threading.get_ident() not in read
