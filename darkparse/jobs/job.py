"""A whole job, as `detect` and `classify` run it: from sources to results, images and counts."""

import os
import stat
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darkparse.detection.criteria import Criteria
from darkparse.errors import ModelError, SourceError, UsageError, logger, warn
from darkparse.files.interruptions import Interruptions
from darkparse.files.paths import expanded
from darkparse.jobs.destinations import Destinations
from darkparse.jobs.options import JobOptions
from darkparse.jobs.protocol import JobModel
from darkparse.jobs.task import FramesOrErrors, FrameTask
from darkparse.messages import counted
from darkparse.outputs.format_choice import CLASSIFICATION_FORMATS, FOLDER_FORMATS
from darkparse.outputs.formats import box_records
from darkparse.outputs.frame import Frame
from darkparse.outputs.window import PreviewWindow
from darkparse.progress import progress_bar
from darkparse.sources.frames import count_frames
from darkparse.sources.listing import Input, arriving_inputs, inputs_of
from darkparse.sources.live import connect
from darkparse.sources.suffixes import suffix_of
from darkparse.sources.urls import is_url, without_secrets
from darkparse.tracking.counting import Tally
from darkparse.tracking.tracker import sequence_of

if TYPE_CHECKING:
    from darkparse.outputs.preview import Preview

_RECORDING_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")


@dataclass
class Summary:
    """What a job has done. `counts` are those of a job that tracks, and include what it did before it was resumed."""

    pictures: int = 0
    frames: int = 0
    unreadable: int = 0
    seconds: float = 0
    saved: list[Path] = field(default_factory=list)
    counts: Tally = field(default_factory=Tally)
    still: int = 0  # of the frames, on which the network was not run


class Job(JobOptions):
    """What `darkparse detect` does, or `classify` with a classifier: `Job("photos", results="r.jsonl").run(model)`."""

    summary: Summary | None = None
    """Set once the work has begun, so that it can also be read after an interruption."""

    @cached_property
    def is_worker(self) -> bool:
        """Whether it answers each line of standard input as it arrives. Some outputs need the whole list first."""
        needs_list = self.output or self.crops or self.resume or self.ray or self.format in ("coco", *FOLDER_FORMATS)
        if self.given_sources != ["-"]:
            return False
        with suppress(OSError, ValueError):
            if stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
                return False
        if needs_list:
            logger.info("These options need the whole list, so the job starts once standard input has ended.")
        return not needs_list

    @cached_property
    def listing(self) -> tuple[list[Input], list[SourceError]]:
        """The inputs, and the errors of the sources that gave none. It raises if all did."""
        inputs: list[Input] = []
        failures = []
        for source in () if self.is_worker else self.given_sources:
            try:
                inputs += inputs_of(source)
            except SourceError as error:
                failures.append(error)
        if not (inputs or self.is_worker):
            more = f" {counted(len(failures) - 1, 'more source')} failed too." if failures[1:] else ""
            raise SourceError(f"{failures[0]}{more}" if failures else "A job needs a source, such as a folder.")
        return inputs, failures

    @property
    def is_one_image(self) -> bool:
        inputs = self.listing[0]
        named = [expanded(str(source)) for source in self.given_sources]
        return len(inputs) == 1 and inputs[0].kind == "image" and named == [inputs[0].location]

    def run(
        self,
        model: JobModel,
        *,
        on_frame: Callable[[Frame], object] | None = None,
        on_error: Callable[[SourceError], object] = lambda error: warn(f"Skipped: {error}"),
        progress: bool = False,
        settle: bool = False,
        interruptions: Interruptions | None = None,
    ) -> Summary:
        """Do the job, or refuse it before any work. A file that cannot be read is given to `on_error` and skipped.

        `on_frame` gets each frame once its results are written. `settle` lets the job settle the model, tuned only if
        that pays. With `interruptions`, a request to stop waits for the result that is being written.
        """
        inputs, failures = self.listing
        with ExitStack() as stack:
            stack.callback(delattr, self, "listing")  # another run looks at the sources anew
            _refuse_two_live_sources(inputs)
            window = stack.enter_context(closing(PreviewWindow())) if self.show else None
            preview = self._open_preview(stack)
            outputs = Destinations(self, inputs, model, self._criteria(model), self.is_one_image, stack)
            self._check_frames(outputs.left)
            total = None if self.is_worker else count_frames(outputs.left, self.every)
            results = stack.enter_context(closing(self._results(outputs.task, model, outputs.left, settle, total)))
            outputs.begin()

            self.summary = summary = Summary(unreadable=len(failures), counts=self._tally(outputs))
            stack.callback(_finish_counting, summary.counts, outputs)
            for failure in failures:
                on_error(failure)
            began = time.monotonic()
            stack.callback(lambda: setattr(summary, "seconds", time.monotonic() - began))
            unit = "images" if all(origin.kind == "image" for origin in inputs) else "frames"
            advance = stack.enter_context(progress_bar(total, unit)) if progress and not self.is_worker else None
            for result in results:
                with interruptions.held() if interruptions else nullcontext():
                    if isinstance(result, SourceError):
                        summary.unreadable += 1
                        outputs.write_error(result)
                        on_error(result)
                    else:
                        outputs.write(result)
                        self._count(result, summary, outputs)
                if advance:
                    advance(1)
                if isinstance(result, Frame):
                    if preview:
                        preview.show(result, outputs.task.draw, _present_counts(summary.counts) if self.track else {})
                    if on_frame:
                        on_frame(result)
                    if window and not window.show(result, outputs.task.draw(result)):
                        return summary
            outputs.end()
        summary.saved = outputs.saved
        return summary

    def _open_preview(self, stack: ExitStack) -> "Preview | None":
        """One that is open already stays so after the job."""
        if not isinstance(self.preview, int | str):
            return self.preview
        from darkparse.outputs.preview import Preview

        return stack.enter_context(Preview(self.preview))

    def _criteria(self, model: JobModel) -> Criteria | None:
        if model.network.heads:
            clip = self.format != "darknet"
            options = self.conf, self.iou
            return model.criteria(
                *options, classes=self.classes, hier=self.hier, clip=clip, tile=self.tile, overlap=self.overlap
            )
        model.check_ranking(self.top)
        needs_boxes = self.track or self.output or self.crops or self.layout.settings["roi"]
        if needs_boxes or self.format not in (None, *CLASSIFICATION_FORMATS):
            raise ModelError("A classifier finds no boxes. Its results are a table or jsonl, and it saves no images.")
        return None

    def _check_frames(self, inputs: Sequence[Input]) -> None:
        """Refuse what would come out wrong for this mix of images and video."""
        if self.track and any(origin.kind == "image" for origin in self.listing[0]):
            if self.resume or self.ray:
                raise UsageError("Tracks across images cannot be resumed or shared out. Make a video of them first.")
            logger.info("The images of a folder are tracked as the frames of one video, at 30 a second.")
        saves_frames = self.format in FOLDER_FORMATS and any(origin.kind != "image" for origin in inputs)
        if self.events and self.resume and len({origin.kind in ("camera", "stream") for origin in self.listing[0]}) > 1:
            raise UsageError("The events of files and of a stream cannot be resumed together. Run them apart.")
        if self.ray and saves_frames:
            raise UsageError(f"--format {self.format} saves a video's frames on this machine. Leave out --ray.")
        if self.blur and (saves_frames or self.crops):
            sharp = (
                "Crops" if self.crops and not saves_frames else "Frames that are saved with their labels, and crops,"
            )
            warn(f"{sharp} are not blurred. --blur changes only the annotated copies.")

    def _results(
        self, task: FrameTask, model: JobModel, inputs: list[Input], settle: bool, total: int | None
    ) -> FramesOrErrors:
        if self.ray and inputs:
            from darkparse.jobs.on_ray import run_on_ray

            return run_on_ray(self.ray, task, model, inputs, self.ray_device, self.ray_threads)
        if settle and (inputs or self.is_worker):
            model.settle(None if self.tile else total)
        return task.run(model, arriving_inputs() if self.is_worker else [inputs])

    def _tally(self, outputs: Destinations) -> Tally:
        """With the counts of the earlier results. Their events are written again, but for those of a live source."""
        tally, last_time = Tally(self.layout.lines, self.layout.zones), 0.0
        is_live = bool(outputs.task.last_ids)
        events = None if is_live else outputs.events
        for line in outputs.earlier() if self.track else ():
            source = without_secrets(line.source) if is_url(line.source) else line.source  # 0.1.0 masked less
            if is_live and (line.time or 0) < last_time:  # the job was restarted here
                tally.finish()
            settled = tally.add(sequence_of(source, line.frame), line.frame, line.found, line.time, line.size)
            last_time = line.time or 0
            if events:
                events.add(settled)
        if (settled := tally.finish()) and events:
            events.add(settled)
        return tally

    def _count(self, frame: Frame, summary: Summary, outputs: Destinations) -> None:
        size = frame.width, frame.height
        if not summary.pictures + summary.frames:
            for place in self.layout.outside(size):
                warn(f"Nothing can {place}, as the image is {frame.width}x{frame.height}.")
        summary.pictures += frame.index is None
        summary.frames += frame.index is not None
        summary.still += frame.is_still
        if self.track:  # with the values that the results hold, so that they give the same events again
            time = None if frame.time is None else round(frame.time, 3)
            sequence = sequence_of(frame.source, frame.index)
            settled = summary.counts.add(sequence, frame.index, box_records(frame.detections), time, size)
            if outputs.events:
                outputs.events.add(settled, frame)


def _finish_counting(tally: Tally, outputs: Destinations) -> None:
    if (settled := tally.finish()) and outputs.events:
        outputs.events.add(settled)


def _present_counts(tally: Tally) -> dict[str, Any]:
    """A copy, for the preview's threads."""
    counter, columns = tally.counter, tally.columns
    rows = [[name, *(numbers[column] for column in columns)] for name, numbers in counter.counts.items()]
    return {"columns": columns, "rows": rows, "occupancy": list(counter.occupancy.items())}


def _refuse_two_live_sources(inputs: Sequence[Input]) -> None:
    """Only a connection tells whether HTTP serves a recording, so that is tried for the first in doubt."""
    streams = [origin for origin in inputs if origin.kind in ("camera", "stream")]
    others = streams[:-1]
    live = next((origin for origin in others if not origin.location.lower().startswith(("http", "file"))), None)
    doubtful = (one for one in others if suffix_of(one.location.partition("?")[0]) not in _RECORDING_SUFFIXES)
    if not live and (origin := next(doubtful, None)):
        with suppress(SourceError), closing(connect(origin)) as capture:  # a failure is reported in its turn
            live = None if capture.is_recording else origin
    if live:
        raise UsageError(
            f"{live.name} never ends, so {streams[-1].name} would not be read. Run a command for each camera, "
            "or a Job for each in threads that share one model."
        )
