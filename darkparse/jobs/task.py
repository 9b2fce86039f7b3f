"""What a job does with its inputs, short of writing the results. It is the same on a Ray worker."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from darkparse.detection.criteria import Criteria
from darkparse.errors import SourceError
from darkparse.jobs.motion import MotionGate
from darkparse.jobs.pipeline import Pipeline
from darkparse.jobs.protocol import Model
from darkparse.outputs.frame import Frame
from darkparse.outputs.images import Annotated, BestCrops, Crops, Style
from darkparse.sources.images import write_image
from darkparse.sources.listing import Input
from darkparse.tracking.places import SceneLayout
from darkparse.tracking.tracker import FrameTracker, sequence_of

FramesOrErrors = Generator[Frame | SourceError, None, None]

_Finished = tuple[Frame, NDArray[np.uint8] | None]


@dataclass(frozen=True)
class FrameTask:
    """`criteria` are a detector's, and `top` a classifier's. `last_ids` are those of the streams that it continues."""

    criteria: Criteria | None
    top: int
    every: int
    track: bool
    annotated: Annotated | None
    style: Style
    crops: Crops | None
    layout: SceneLayout
    best_crop: bool = False
    skip_still: bool = False
    last_ids: Mapping[str, int] = field(default_factory=dict)

    def run(self, model: Model, batches: Iterable[Sequence[Input]]) -> FramesOrErrors:
        """A frame's images are saved before it is given out, so a job that resumes from its results misses none."""
        finish = partial(self._finish, BestCrops(self.crops) if self.crops and self.best_crop else None)
        tracker = gate = None
        if self.skip_still:
            gate = MotionGate(model.network.size, self.criteria.tile if self.criteria else None, self.style.blur)
        if self.track or (self.style.blur and self.criteria):
            tracker = FrameTracker(self.criteria, self.every, self.last_ids, ids=self.track, gaps=self.style.blur)
        in_order = Pipeline(model, self.criteria, self.top, finish, tracker, gate, self.layout)
        any_order = Pipeline(model, self.criteria, self.top, finish, layout=self.layout)
        for inputs in batches:
            # Images that are not tracked are drawn and saved on all cores. Nothing may follow a live source unnoticed.
            can_split = not self.track and bool(tracker or gate)
            can_split = can_split and all(origin.kind in ("image", "video") for origin in inputs)
            runs = groupby(inputs, lambda origin: origin.kind == "image") if can_split else [(False, inputs)]
            for are_images, run in runs:
                with closing((any_order if are_images else in_order).run(list(run), self.every)) as results:
                    yield from self._saving_videos(results)

    def draw(self, frame: Frame) -> NDArray[np.uint8]:
        return self.style.draw(frame, self.layout.outlines(frame))

    def _finish(self, best_crops: BestCrops | None, frame: Frame) -> _Finished:
        drawn = None
        if self.annotated:
            drawn = self.draw(frame)
            if frame.index is None:
                write_image(self.annotated.path(frame.origin), drawn, "image")
        if best_crops:
            best_crops.save(frame, sequence_of(frame.source, frame.index))
        elif self.crops:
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
