from typing import Any, NamedTuple

from darkparse.sources.listing import Input


class RawFrame(NamedTuple):
    """A frame before the network has seen it. An image has no number, and its file is read later, by a worker."""

    origin: Input
    image: Any = None
    number: int | None = None
    time: float | None = None
    fps: float | None = None
    live: bool = False
