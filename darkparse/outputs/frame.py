"""One image or video frame, with what the model made of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.results import Detections, Prediction
from darkparse.sources.listing import Input


@dataclass(frozen=True, eq=False)
class Frame:
    """`index` counts a video's frames from 0, and `time` is in seconds. For an image they and `fps` are None.

    A detector fills `detections`, and a classifier `predictions`. A live frame has its wall-clock `timestamp`.
    """

    origin: Input
    index: int | None
    time: float | None
    fps: float | None
    width: int
    height: int
    image: NDArray[np.uint8] = field(repr=False)
    detections: Detections
    predictions: Sequence[Prediction] = ()
    live: bool = False
    timestamp: datetime | None = None
    is_still: bool = False  # it looks like an earlier frame, whose answer it was given
    unreported: Detections | None = field(default=None, repr=False)  # where objects are that the detector just lost

    @property
    def source(self) -> str:
        """The path, camera number or URL, without any password."""
        return self.origin.name

    def draw(self, *, labels: bool = True, line_width: int | None = None, blur: bool = False) -> NDArray[np.uint8]:
        """A BGR copy of the image, with boxes and labels. `blur` hides what is inside the boxes."""
        image = self.image
        if blur and self.unreported:
            image = self.unreported.draw(image, labels=False, line_width=0, blur=True)
        return self.detections.draw(image, labels=labels, line_width=line_width, blur=blur)
