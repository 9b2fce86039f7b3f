"""Spreading a series over threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from math import ceil
from threading import Event, Lock
from typing import TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def in_order(work: Callable[[_In], _Out], items: Iterable[_In], workers: int) -> Generator[_Out, None, None]:
    """Like `map`, on several threads. It reads at most two items a worker ahead of its caller."""
    pending: deque[Future[_Out]] = deque()
    pool = ThreadPoolExecutor(workers, "darkparse")

    def oldest() -> _Out:
        result = pending[0].result()
        pending.popleft()
        return result

    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) >= 2 * workers or pending[0].done()):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        # A second Ctrl-C during a join would make Python forget the thread, and abort as it exits.
        wait([future for future in pending if not future.cancel()])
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

    One that starts out of turn reads those before it too, so none waits for a share that may have been cancelled.
    The last few may be empty.
    """
    ended, lock, unread = Event(), Lock(), deque[deque[_In]]()

    def share(own: deque[_In]) -> Iterator[_In]:
        with lock:
            while not own and not ended.is_set():
                if not _fill(unread.popleft(), items, size):
                    ended.set()
        yield from own

    while not ended.is_set():
        own: deque[_In] = deque()
        unread.append(own)
        yield share(own)


def _fill(taken: deque[_In], items: Iterator[_In], size: Callable[[], int]) -> bool:
    """Whether there were enough. Reading an item may change the size."""
    try:
        while len(taken) < size():
            taken.append(next(items))
    except StopIteration:
        return False
    return True
