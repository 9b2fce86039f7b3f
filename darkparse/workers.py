"""Spreading a series over threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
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
        most = size()
        waiting.extend(islice(items, max(0, most * ahead - len(waiting))))
        if not waiting:
            return
        yield [waiting.popleft() for _ in range(min(most, ceil(len(waiting) / ahead)))]


def read_in_turn(items: Iterator[_In], size: Callable[[], int]) -> Iterator[Iterator[_In]]:
    """Shares of `size()` items, each read by the thread that goes through it, whose cache then holds them.

    A share waits until the one before it has been read, so they must be started in order. The last few may be empty.
    """
    ended, turn = Event(), Event()

    def share(own_turn: Event, next_turn: Event) -> Iterator[_In]:
        own_turn.wait()
        try:
            wanted = size()
            taken = [] if ended.is_set() else list(islice(items, wanted))
            if len(taken) < wanted:
                ended.set()
        finally:
            next_turn.set()
        yield from taken

    turn.set()
    while not ended.is_set():
        yield share(turn, turn := Event())
