"""Python searches the libraries' objects for garbage while they are imported and again at exit.

It finds none, and that takes a fifth of a command on one image.
"""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer

_IMPORTING_SECONDS = 0.4


@contextmanager
def sparing_collection() -> Iterator[None]:
    atexit.register(gc.freeze)
    gc.disable()
    timer = Timer(_IMPORTING_SECONDS, _resume)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        _resume()


def _resume() -> None:
    gc.freeze()
    gc.unfreeze()  # which leaves all objects in the oldest generation, where they are seldom looked at
    gc.enable()
