"""What a job does with its inputs, short of writing the results. It is the same on a Ray worker."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.criteria import Criteria
from darkparse.errors import SourceError
from darkparse.jobs.pipeline import Pipeline
from darkparse.jobs.protocol import Model
from darkparse.outputs.frame import Frame
from darkparse.outputs.images import Annotated, Crops, Style
from darkparse.sources.images import write_image
from darkparse.sources.listing import Input
from darkparse.tracking.tracker import Tracker

FramesOrErrors = Generator[Frame | SourceError, None, None]

_Finished = tuple[Frame, NDArray[np.uint8] | None]


@dataclass(frozen=True)
class Task:
    """`criteria` are a detector's, and `top` a classifier's. `last_ids` are those of the streams that it continues."""

    criteria: Criteria | None
    top: int
    every: int
    track: bool
    annotated: Annotated | None
    style: Style
    crops: Crops | None
    last_ids: Mapping[str, int] = field(default_factory=dict)

    def run(self, model: Model, batches: Iterable[Sequence[Input]]) -> FramesOrErrors:
        """A frame's images are saved before it is given out, so a job that resumes from its results misses none."""
        tracker = Tracker(self.criteria, self.every, self.last_ids) if self.track else None
        pipeline = Pipeline(model, self.criteria, self.top, self._finish, tracker)
        for inputs in batches:
            with closing(pipeline.run(inputs, self.every)) as results:
                yield from self._saving_videos(results)

    def _finish(self, frame: Frame) -> _Finished:
        drawn = None
        if self.annotated:
            drawn = self.style.draw(frame)
            if frame.index is None:
                write_image(self.annotated.path(frame.origin), drawn, "image")
        if self.crops:
            self.crops.save(frame)
        return frame, None if frame.index is None else drawn

    def _saving_videos(self, results: Iterable[_Finished | SourceError]) -> FramesOrErrors:
        """A video is whole once another input follows it, and a live one whenever it is stopped."""
        origin, is_live = None, False
        with ExitStack() as video:
            try:
                for result in results:
                    if isinstance(result, SourceError):
                        yield result
                        continue
                    frame, drawn = result
                    if self.annotated and frame.origin is not origin:
                        video.close()
                        origin, is_live = frame.origin, frame.live
                        if drawn is not None:
                            from darkparse.outputs.video import video_writer  # a job on images needs no FFmpeg

                            write = video.enter_context(video_writer(self.annotated.path(origin), frame, self.every))
                    if drawn is not None:
                        write(frame, drawn)
                    yield frame
            except (KeyboardInterrupt, GeneratorExit):
                if is_live:
                    video.close()
                raise
