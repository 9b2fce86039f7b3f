"""Making `os.fork` wait while another thread prepares a model.

A child has only the thread that forked. It would wait forever for what the others held: our locks, those of modules
being imported, and onnxruntime's. It would also hold the compiler's pipes open, so that the parent waited too.
"""

import concurrent.futures.thread  # noqa: F401  (its fork handler takes a lock that we need, so ours must be the newer)
import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, get_ident

_changed = Condition()
_busy_threads: list[int] = []


@contextmanager
def delaying_forks() -> Iterator[None]:
    """No other thread forks during this block. Blocks may nest, and run side by side. `subprocess` is not held up."""
    with _changed:
        _busy_threads.append(get_ident())
    try:
        yield
    finally:
        with _changed:
            _busy_threads.remove(get_ident())
            _changed.notify_all()


def _wait_for_other_threads() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_busy_threads) <= {get_ident()})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_other_threads, after_in_parent=_changed.release, after_in_child=_changed.release
    )
