"""All that a job writes: checked before any work, and then written in the order that resuming relies on."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darkparse.detection.criteria import Criteria
from darkparse.errors import OutputError, SourceError, logger
from darkparse.files.guard import OutputGuard
from darkparse.files.paths import StrPath, expanded, user_path
from darkparse.files.reading import read_start
from darkparse.files.record import is_ours
from darkparse.files.writing import create_like, locked, replace_file, temporary_path
from darkparse.jobs.events import EventLog, has_content, holds_events
from darkparse.jobs.job_record import JobRecord, Journal, ResultLine, result_lines, settings_of
from darkparse.jobs.options import JobOptions
from darkparse.jobs.protocol import JobModel
from darkparse.jobs.resume import EarlierResults, Remaining
from darkparse.jobs.task import FrameTask
from darkparse.outputs import coco, formats
from darkparse.outputs.format_choice import FOLDER_FORMATS
from darkparse.outputs.frame import Frame
from darkparse.outputs.images import Annotated, Crops, EarlierCrops, Style
from darkparse.outputs.places import OutputNames, outside_of, refuse_sharing
from darkparse.outputs.results import ResultsFile, ResultsWriter, is_device
from darkparse.sources.listing import Input
from darkparse.sources.urls import without_digest

if TYPE_CHECKING:
    from darkparse.outputs.labels import LabelWriter


class Destinations:
    """Making one refuses the job or finds the inputs that are `left` for its `task`. `stack` closes what it opens.

    A job then calls `begin`, `write` for each frame in order, and `end` if it was not stopped.
    """

    def __init__(
        self,
        job: JobOptions,
        inputs: Sequence[Input],
        model: JobModel,
        criteria: Criteria | None,
        is_one_image: bool,
        stack: ExitStack,
    ) -> None:
        for output in filter(None, (job.output, job.crops)):
            inputs = outside_of(user_path(output), inputs)
        self._guard = OutputGuard(_files_read(job, inputs, model), job.overwrite)
        self._job, self._stack, names = job, stack, OutputNames.of(inputs)
        annotated = Annotated.at(expanded(job.output), inputs, names) if job.output else None
        crops = Crops(user_path(job.crops), names) if job.crops else None
        style = Style(job.labels, job.line_width, job.blur)
        images = annotated, style, crops
        self.task = FrameTask(
            criteria, job.top, job.every, job.track, *images, job.layout, job.best_crop, job.skip_still
        )
        self.left = list(inputs)
        self.events: EventLog | None = None
        self._live = {origin.kind in ("camera", "stream") for origin in inputs}
        self.saved = [path for path in (annotated and annotated.target, crops and crops.folder) if path]
        self._labels: LabelWriter | None = None
        self._results: ResultsWriter | None = None
        self._resumed: Path | None = None
        self._last: Frame | None = None
        self._has_failed = self._is_begun = self._is_whole = False

        planned: Iterable[tuple[Path, str]] = [(job.results_path, "the results")] if job.results_path else []
        if job.format and job.format in FOLDER_FORMATS:
            from darkparse.outputs.labels import label_writer

            folder = job.results_path or (annotated.target if annotated and annotated.output_names else Path("labels"))
            self._labels = label_writer(job.format, folder, names, model.names, self._guard)
            self.left = self._labels.without_own_frames(inputs)
            planned = self._labels.planned(self.left)
        events_path = user_path(job.events) if job.events and job.events != "-" else None
        if events_path:
            planned = chain(planned, [(events_path, "the events")])
        refuse_sharing(chain(planned, annotated.planned(self.left) if annotated else ()))
        if self._labels:
            self._labels.check(self.left)
        elif job.format:
            format_name = self._format(model.names, is_one_image)
            self._results = (
                self._open(format_name, job.results_path, model) if job.results_path else ResultsWriter(format_name)
            )
        if job.events and job.events_format:
            self.events = self._open_events(job.events_format, events_path, model, inputs)
        if annotated:
            annotated.check(self.left, self._guard)
        self._earlier_crops = EarlierCrops(crops, self.left, model.names, self._guard) if crops else None

    def begin(self) -> None:
        self._is_begun = True
        for writer in filter(None, (self._results, self.events)):
            self._stack.callback(writer.close)
            writer.begin()
        if labels := self._labels:
            self._stack.callback(lambda: labels.close(self._is_whole))

    def earlier(self) -> Iterator[ResultLine]:
        """After `begin`, the results that the job goes on from."""
        lines = result_lines(self._resumed, str(self._job.format)) if self._resumed else ()
        return (line for line in lines if line.source)

    def write(self, frame: Frame) -> None:
        if self._last and frame.origin is not self._last.origin:
            self._end_input()
        self._last, self._has_failed = frame, False
        if self._earlier_crops:
            self._earlier_crops.remove(frame.origin, frame.index)
        if writer := self._results or self._labels:
            writer.write(frame)

    def write_error(self, error: SourceError) -> None:
        self._has_failed = True
        if self._job.error_lines and self._results:
            self._results.write_text(json.dumps({"error": str(error)}) + "\n")

    def end(self) -> None:
        self._end_input()
        self._is_whole = True

    def _end_input(self) -> None:
        """The last frame was the last of its input."""
        last, self._last = self._last, None
        if last and last.index is not None:
            if self._earlier_crops:
                self._earlier_crops.remove(last.origin)
            if isinstance(self._results, Journal) and not self._has_failed:  # the failure may have been that video's
                self._results.finish_video()

    def _format(self, classes: Sequence[str], is_one_image: bool) -> formats.Format:
        match self._job.format:
            case "table":
                return formats.table_format(named=not is_one_image)
            case "csv":
                return formats.csv_format(self._job.track, True in self._live and not self._lacks_timestamps())
            case "darknet":
                return formats.darknet_format()
            case "coco":
                return coco.coco_format(self.left, classes, self._job.coco_ids)
        return formats.jsonl_format()

    def _lacks_timestamps(self) -> bool:
        """A csv log that 0.2 began keeps its columns."""
        path, header = self._job.results_path, formats.csv_format(self._job.track).head.strip().encode()
        if self._job.overwrite or not path or is_device(path) or not path.is_file():
            return False
        if lacks := read_start(path, 2 * len(header)).splitlines()[:1] == [header]:
            logger.info("%s has no column for timestamps. Move it away, and the new log will have one.", path)
        return lacks

    def _new_record(self, path: Path, model: JobModel, counts: bool, **more: Any) -> JobRecord:
        """For the file at `path`. Lines and zones belong to it if it holds `counts` that could not be made again."""
        job, given = self._job, self._job.layout.settings
        self._guard.refuse_input(record_path := JobRecord.path_for(path))
        if record_path.exists() and not JobRecord.is_one(record_path):
            self._guard.check(record_path)
        places = {name: given[name] if counts or name == "roi" else None for name in given}
        options = {"every": job.every, "track": job.track, "skip_still": job.skip_still or None, **places, **more}
        return JobRecord(model.files.model.name, settings_of(model, self.task.criteria, job.top, **options))

    def _open(self, format_name: formats.Format, path: Path, model: JobModel) -> ResultsWriter:
        job, guard, live = self._job, self._guard, self._live
        if is_device(path):
            return ResultsWriter(format_name, self._stack.enter_context(ResultsFile(path)))
        is_log = job.format == "jsonl" or (job.format == "csv" and live == {True})
        goes_on = job.resume or (is_log and live == {True} and not job.overwrite)
        if goes_on:
            guard.check_place(path)
        else:
            remedy = "Continue its job with --resume, choose" if job.format == "jsonl" else "Choose"
            guard.check(path, None, f"{remedy} another path")
        record = self._new_record(path, model, counts=True in live, blur=job.blur) if is_log else None
        self._stack.enter_context(locked(path))
        has_end = live == {False}  # what a stream or a worker writes is never whole, and is read meanwhile
        if not (goes_on and path.exists()):
            _discard_replacement(path)
        if has_end and _is_replaced(path, record, goes_on):
            path = self._stack.enter_context(self._replacing(path, goes_on))
        results = self._stack.enter_context(ResultsFile(path))
        if not record:
            return ResultsWriter(format_name, results)
        if not goes_on:
            return Journal(format_name, results, record)
        remaining = EarlierResults(path, str(job.format), self.task, model).resume(record, self.left, job.resume)
        self.left, self.task = remaining.inputs, replace(self.task, last_ids=remaining.last_ids)
        self._resumed = path if record.entries else None
        return Journal(format_name, results, record, remaining.redone, remaining.last_ids)

    def _open_events(self, format_name: str, path: Path | None, model: JobModel, inputs: Sequence[Input]) -> EventLog:
        """The log of a live source goes on. A resumed job on files writes its events anew, from its results."""
        if not path or is_device(path):
            return EventLog(format_name, self._stack.enter_context(ResultsFile(path)) if path else None)
        job = self._job
        self._guard.check_place(path)
        goes_on = job.resume or (self._live == {True} and not job.overwrite)
        earlier = JobRecord.read(JobRecord.path_for(path)) if goes_on else None
        logged = earlier.entries[-1:] if earlier else []
        results = {} if logged else {"results": job.results_path and job.results_path.name}
        record = self._new_record(path, model, counts=True, **results)
        difference = earlier and record.difference(earlier)
        if logged and [without_digest(origin.name) for origin in inputs] != [without_digest(logged[0].source)]:
            difference = f"another source, {logged[0].source}"
        self._stack.enter_context(locked(path))
        is_used, appends = (
            has_content(path, format_name),
            bool(logged) or (goes_on and self._live == {True} and not earlier),
        )
        if is_used and difference and (appends or not job.overwrite):
            raise OutputError(
                f"{path} holds the events of another job, made with {difference}. "
                "Choose another file, or start afresh with --overwrite alone."
            )
        if is_used and not (holds_events(path, format_name) and (appends or (earlier and self._resumed))):
            self._guard.check(path)
            appends = False
        if logged and not difference:
            record.entries, remaining = logged, Remaining()
            remaining.continue_live(self.left[0], logged, self.task)
            self.left, self.task = remaining.inputs, replace(self.task, last_ids=remaining.last_ids)
        _discard_replacement(path)
        if self._live == {False} and not goes_on and _is_replaced(path, None, goes_on):
            path = self._stack.enter_context(self._replacing(path, goes_on, are_events=True))
        return EventLog(format_name, self._stack.enter_context(ResultsFile(path)), record, appends)

    @contextmanager
    def _replacing(self, path: Path, goes_on: bool, are_events: bool = False) -> Iterator[Path]:
        """Earlier results stay while the new ones grow in a temporary file, where `--resume` finds them."""
        target = Path(os.path.realpath(path))
        temporary = temporary_path(target)
        record, temporary_record = JobRecord.path_for(path), JobRecord.path_for(temporary)
        if not goes_on:
            create_like(target, temporary)
        is_whole = False
        try:
            yield temporary
            is_whole = self._is_whole
        finally:
            has_record = temporary_record.exists()
            is_written = has_record if are_events else bool(temporary.stat().st_size)  # there may be no event
            if is_written and is_whole:
                replace_file(target, temporary, durable=True)
                if has_record:
                    shutil.move(temporary_record, record)
            else:
                if not (can_resume := is_written and has_record and not are_events):
                    _discard_replacement(path)
                if self._is_begun:
                    advice = " Give --resume in place of --overwrite to finish them." * can_resume
                    what = "events" if are_events else "results"
                    logger.info("%s stays as it was, because the new %s were not finished.%s", path, what, advice)


def _is_replaced(results: Path, job: JobRecord | None, goes_on: bool) -> bool:
    """Whether the job writes to a temporary file that then replaces the results."""
    target = Path(os.path.realpath(results))
    if not (target.exists() and target.stat().st_size):
        return False
    if not goes_on:  # a container may be given one file to write, in a folder that it cannot change
        return os.access(target.parent, os.W_OK) and not os.path.ismount(target)
    temporary = temporary_path(target)
    stopped = JobRecord.read(JobRecord.path_for(temporary)) if temporary.exists() else None
    return bool(job and stopped and not job.difference(stopped))


def _discard_replacement(results: Path) -> None:
    temporary = temporary_path(Path(os.path.realpath(results)))
    for path in (temporary, JobRecord.path_for(temporary)):
        with suppress(OSError):  # there is usually none
            path.unlink()


def _files_read(job: JobOptions, inputs: Sequence[Input], model: JobModel) -> Iterator[StrPath | None]:
    yield from ("/dev/stdin" if source == "-" else str(source) for source in job.given_sources)
    yield from (job.coco_ids, *model.files.paths)
    for origin in inputs:  # a search may find the frames that an earlier run saved with their labels
        if origin.is_file and not (origin.root and job.format in FOLDER_FORMATS and is_ours(origin.location, "frame")):
            yield origin.location
