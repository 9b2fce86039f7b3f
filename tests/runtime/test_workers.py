import threading
import time
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.runtime.workers import batches_of, in_order, lazy_batches_of, spread


@given(st.lists(st.integers(0, 3), max_size=12), st.integers(1, 4))
def test_order_is_kept_whichever_item_finishes_first(delays, workers):
    results = in_order(lambda item: time.sleep(item[1] / 5000) or item[0], enumerate(delays), workers)
    assert list(results) == list(range(len(delays)))


def test_workers_overlap():
    together = threading.Barrier(3, timeout=10)
    assert sorted(in_order(lambda _: together.wait(), range(3), 3)) == [0, 1, 2]


@given(st.integers(0, 60), st.integers(1, 9), st.integers(1, 4))
def test_batches_hold_each_item_once_and_in_order(count, size, workers):
    for batches in (
        batches_of(iter(range(count)), lambda: size, workers),
        lazy_batches_of(iter(range(count)), lambda: size),
    ):
        done = list(in_order(list, batches, workers))
        assert [item for batch in done for item in batch] == list(range(count))
        assert all(len(batch) <= size for batch in done)


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 4))
def test_spreading_takes_each_image_once_and_in_order(count, cores, largest):
    batches = spread(lambda batch, _: range(count)[batch], count, cores, largest)
    assert [image for batch in batches for image in batch] == list(range(count))
    assert max(map(len, batches)) <= largest


@pytest.mark.parametrize(
    ("count", "cores", "threads"),
    [(1, 2, [2]), (2, 2, [1, 1]), (3, 2, [1, 1, 2]), (2, 16, [16, 16]), (12, 16, [1] * 12), (2, 1, [1, 1])],
)
def test_only_images_too_few_for_the_cores_get_them_all(count, cores, threads):
    assert spread(lambda _, threads: threads, count, cores, 1) == threads


def test_the_last_batches_are_small():
    assert [len(batch) for batch in batches_of(iter(range(32)), lambda: 8, 2)] == [8, 8, 8, 4, 2, 1, 1]


def test_a_batch_does_not_wait_for_earlier_ones_to_start():
    first, _, third, fourth = islice(lazy_batches_of(iter(range(5)), lambda: 2), 4)
    assert [list(batch) for batch in (third, fourth, first)] == [[4], [], [0, 1]]


def test_batches_are_read_by_the_workers_and_a_failure_ends_them():
    def readers():
        yield from (threading.get_ident() for _ in range(6))
        raise OSError

    read = []
    with pytest.raises(OSError):
        for batch in in_order(list, lazy_batches_of(readers(), lambda: 2), 1):
            read += batch
    assert len(read) == 6 and threading.get_ident() not in read
