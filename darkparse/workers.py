"""Spreading a series over threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import ceil
from threading import Event
from typing import TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def in_order(work: Callable[[_In], _Out], items: Iterable[_In], workers: int) -> Generator[_Out, None, None]:
    """Like `map`, on several threads. It reads at most two items a worker ahead of its caller."""
    pending: deque[Future[_Out]] = deque()
    pool = ThreadPoolExecutor(workers, "darkparse")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) >= 2 * workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def shared_out(items: Iterator[_In], size: Callable[[], int], ahead: int) -> Iterator[list[_In]]:
    """Shares of up to `size()` items. It looks that many shares `ahead`, to end in small ones that finish together."""
    waiting: deque[_In] = deque()
    while True:
        _fill(waiting, items, lambda: size() * ahead)
        if not waiting:
            return
        yield [waiting.popleft() for _ in range(min(size(), ceil(len(waiting) / ahead)))]


def read_in_turn(items: Iterator[_In], size: Callable[[], int]) -> Iterator[Iterator[_In]]:
    """Shares of `size()` items, each read by the thread that goes through it, whose cache then holds them.

    A share waits until the one before it has been read, so they must be started in order. The last few may be empty.
    """
    ended, turn = Event(), Event()

    def share(own_turn: Event, next_turn: Event) -> Iterator[_In]:
        taken: deque[_In] = deque()
        own_turn.wait()
        try:
            if not ended.is_set() and not _fill(taken, items, size):
                ended.set()
        finally:
            next_turn.set()
        yield from taken

    turn.set()
    while not ended.is_set():
        yield share(turn, turn := Event())


def _fill(taken: deque[_In], items: Iterator[_In], size: Callable[[], int]) -> bool:
    """Whether there were enough. Reading an item may change the size."""
    try:
        while len(taken) < size():
            taken.append(next(items))
    except StopIteration:
        return False
    return True
