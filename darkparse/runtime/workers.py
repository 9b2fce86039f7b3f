"""How images are spread over cores: those of a batch, of a stream or of a server's queue, and an image's tiles.

Each core takes its share of the waiting images through every stage by itself, a batch at a time, so that none waits for
another. Images that are too few to keep the cores busy that way run one after another, each on all cores.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event, Lock
from typing import TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")

LARGEST_BATCH = 8
"""On a CPU. Up to here, a small network's stages gain from finding their code in the cache."""

_SCALING = 2 / 3  # an estimate: on one image, n cores are n ** _SCALING times as fast as one


def fewest_to_spread(cores: int) -> int:
    """From this many images on, a core each is quicker than all cores on each in turn."""
    return int(cores**_SCALING) + 1


def fair_share(waiting: int, cores: int, largest: int) -> int:
    """The size of a core's next batch, which leaves as many of the `waiting` images for each of the others."""
    return max(1, min(largest, waiting // cores))


def spread(work: Callable[[slice, int], _Out], count: int, cores: int, largest: int) -> list[_Out]:
    """`work(batch, threads)` for each batch of `count` images that are all at hand, in order."""
    size = fair_share(count, cores, largest)
    batches = [slice(start, start + size) for start in range(0, count, size)]
    if cores == 1:
        return [work(batch, 1) for batch in batches]
    last_round = len(batches) % cores
    side_by_side = len(batches) - (last_round if last_round < fewest_to_spread(cores) else 0)
    results: list[_Out] = []
    if side_by_side:
        results += in_order(lambda batch: work(batch, 1), batches[:side_by_side], cores, ahead=side_by_side)
    return results + [work(batch, cores) for batch in batches[side_by_side:]]


def in_order(
    work: Callable[[_In], _Out], items: Iterable[_In], workers: int, ahead: int = 2
) -> Generator[_Out, None, None]:
    """Like `map`, on several threads. It reads at most `ahead` items a worker ahead of its caller."""
    pending: deque[Future[_Out]] = deque()
    pool, process = ThreadPoolExecutor(workers, "darkparse"), os.getpid()

    def oldest() -> _Out:
        result = pending[0].result()
        pending.popleft()
        return result

    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) >= ahead * workers or pending[0].done()):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        if os.getpid() == process:  # a forked child has none of the threads
            # A second Ctrl-C during a join would make Python forget the thread, and abort as it exits.
            wait([future for future in pending if not future.cancel()])
            pool.shutdown(cancel_futures=True)


def batches_of(items: Iterator[_In], size: Callable[[], int], cores: int) -> Iterator[list[_In]]:
    """Batches of up to `size()` items. It reads one ahead for each core, to end in small ones that finish together."""
    waiting: deque[_In] = deque()
    while True:
        _fill(waiting, items, lambda: size() * cores)
        if not waiting:
            return
        yield [waiting.popleft() for _ in range(fair_share(len(waiting), cores, size()))]


def lazy_batches_of(items: Iterator[_In], size: Callable[[], int]) -> Iterator[Iterator[_In]]:
    """Batches of `size()` items, each read by the thread that goes through it, whose cache then holds them.

    One that starts out of turn reads those before it too, so none waits for a batch that may have been cancelled.
    The last few may be empty.
    """
    ended, lock, unread = Event(), Lock(), deque[deque[_In]]()

    def batch(own: deque[_In]) -> Iterator[_In]:
        with lock:
            while not own and not ended.is_set():
                if not _fill(unread.popleft(), items, size):
                    ended.set()
        yield from own

    while not ended.is_set():
        own: deque[_In] = deque()
        unread.append(own)
        yield batch(own)


def _fill(taken: deque[_In], items: Iterator[_In], size: Callable[[], int]) -> bool:
    """Whether there were enough. Reading an item may change the size."""
    try:
        while len(taken) < size():
            taken.append(next(items))
    except StopIteration:
        return False
    return True
