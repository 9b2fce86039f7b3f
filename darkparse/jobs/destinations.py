"""All that a job writes: checked before any work, and then written in the order that resuming relies on."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from darkparse.detection.criteria import Criteria
from darkparse.errors import SourceError
from darkparse.files.guard import OutputGuard
from darkparse.files.paths import StrPath, expanded, user_path
from darkparse.files.record import is_ours
from darkparse.jobs.earlier_results import ResultLine
from darkparse.jobs.job_record import JobRecord, settings_of
from darkparse.jobs.options import JobOptions
from darkparse.jobs.protocol import JobModel
from darkparse.jobs.resume import Journal
from darkparse.jobs.successor import Successor
from darkparse.jobs.task import Look, Task
from darkparse.outputs import coco, formats
from darkparse.outputs.crops import Crops, EarlierCrops
from darkparse.outputs.format_choice import FOLDER_FORMATS
from darkparse.outputs.frame import Frame
from darkparse.outputs.images import Annotated
from darkparse.outputs.places import OutputNames, outside_of, refuse_sharing
from darkparse.outputs.results import ResultsFile, ResultsWriter, is_device
from darkparse.sources.listing import Input

if TYPE_CHECKING:
    from darkparse.outputs.labels import LabelWriter


class Destinations:
    """Making one refuses the job or finds the inputs that are `left` for its `task`. `stack` closes what it opens."""

    def __init__(
        self,
        job: JobOptions,
        inputs: Sequence[Input],
        model: JobModel,
        criteria: Criteria | None,
        is_one_image: bool,
        stack: ExitStack,
    ) -> None:
        self._guard = OutputGuard(_files_read(job, inputs, model), job.overwrite)
        for output in filter(None, (job.output, job.crops)):
            inputs = outside_of(user_path(output), inputs)
        self._job, self._inputs, self._stack = job, inputs, stack
        self._names = OutputNames.of(inputs)
        annotated = Annotated.at(expanded(job.output), inputs, self._names) if job.output else None
        crops = Crops(user_path(job.crops), self._names) if job.crops else None
        look = Look(job.labels, job.line_width, job.blur, job.counted_lines)
        self.task = Task(criteria, job.top, job.every, job.track, annotated, look, crops)
        self.left = list(inputs)
        self.saved = [path for path in (annotated and annotated.target, crops and crops.folder) if path]
        self._folder = annotated.target if annotated and annotated.output_names else None
        self._journal: Journal | None = None
        self._successor: Successor | None = None
        self._last: Frame | None = None
        self._has_failed = self._is_whole = False

        self._writer: LabelWriter | ResultsWriter | None = None
        if job.format and job.format in FOLDER_FORMATS:
            from darkparse.outputs.labels import label_writer

            folder = job.results_path or self._folder or Path("labels")
            self._writer = label_writer(job.format, folder, self._names, model.names, self._guard)
            self._inputs = self.left = self._writer.without_own_frames(inputs)
        images = annotated.planned(self.left) if annotated else ()
        if self._writer:
            refuse_sharing(chain(self._writer.planned(self.left), images))
            self._writer.check(self.left)
        else:
            refuse_sharing(chain([(job.results_path, "the results")] if job.results_path else [], images))
        if job.format and not self._writer:
            form = self._format(model.names, is_one_image)
            results = self._open_results(job.results_path, model) if job.results_path else None
            self._writer = ResultsWriter(form, results, bool(self._journal and self._journal.is_appended))
        if annotated:
            annotated.check(self.left, self._guard)
        self._earlier_crops = EarlierCrops(crops, self.left, model.names, self._guard) if crops else None

    def earlier(self) -> Iterator[ResultLine]:
        """After `begin`, the results that the job goes on from."""
        return self._journal.kept() if self._journal else iter(())

    def begin(self) -> None:
        if self._successor:
            self._successor.begin(goes_on=bool(self._journal and self._journal.is_appended))
        if self._journal:
            self._stack.enter_context(closing(self._journal)).begin()
        if self._writer:
            self._stack.callback(self._close_writer)

    def write(self, frame: Frame) -> None:
        if self._last and frame.origin is not self._last.origin:
            self._end_input()
        self._last, self._has_failed = frame, False
        if self._earlier_crops:
            self._earlier_crops.remove(frame.origin, frame.index)
        if self._journal:
            self._journal.note(frame)
        if self._writer:
            self._writer.write(frame)

    def write_error(self, error: SourceError) -> None:
        self._has_failed = True
        if self._job.error_lines and isinstance(self._writer, ResultsWriter):
            self._writer.write_text(json.dumps({"error": str(error)}) + "\n")

    def end(self) -> None:
        """Every input has been read."""
        self._end_input()
        self._is_whole = True
        if self._successor:
            self._successor.is_whole = True

    def _close_writer(self) -> None:
        if isinstance(self._writer, ResultsWriter):
            self._writer.close()
        elif self._writer:
            self._writer.close(self._is_whole)

    def _end_input(self) -> None:
        """The last frame was the last of its input."""
        last, self._last = self._last, None
        if last and last.index is not None:
            if self._earlier_crops:
                self._earlier_crops.remove(last.origin)
            if self._journal and not self._has_failed:  # the failure may have been that video's
                self._journal.note_end(last)

    def _format(self, classes: Sequence[str], is_one_image: bool) -> formats.Format:
        match self._job.format:
            case "table":
                return formats.table_format(named=not is_one_image)
            case "csv":
                return formats.csv_format(self._job.track)
            case "darknet":
                return formats.darknet_format()
            case "coco":
                return coco.coco_format(self._inputs, classes, self._job.coco_ids)
        return formats.jsonl_format()

    def _open_results(self, path: Path, model: JobModel) -> ResultsFile:
        job, guard = self._job, self._guard
        if is_device(path):
            return self._stack.enter_context(ResultsFile(path))
        live = {origin.kind in ("camera", "stream") for origin in self._inputs}
        is_live = live == {True}
        is_log = job.format == "jsonl" or (job.format == "csv" and is_live)
        goes_on = job.resume or (is_log and is_live and not job.overwrite)
        remedy = "Continue its job with --resume, choose" if job.format == "jsonl" else "Choose"
        guard.check(path, lambda _: goes_on, f"{remedy} another path")
        results = self._stack.enter_context(ResultsFile(path))
        record = None
        if is_log:
            if (record_path := JobRecord.path_for(path)).exists():
                guard.check(record_path, JobRecord.is_one)
            settings = settings_of(model, self.task.criteria, job.top, every=job.every, track=job.track, blur=job.blur)
            record = JobRecord(model.files.model.name, settings)
        self._successor = successor = Successor(results)
        has_end = live == {False}  # what a stream or a worker writes is never whole, and is read meanwhile
        is_replaced = bool(record and successor.is_left_by(record)) if goes_on else successor.is_possible
        if results.size and has_end and is_replaced:
            results = self._stack.enter_context(successor).results
        if record:
            self._journal = Journal(results, str(job.format), record)
            if goes_on:
                self.left = self._journal.remaining(self._inputs, self.task, model.names, job.resume)
                self.task = replace(self.task, last_ids=self._journal.last_ids)
        return results


def _files_read(job: JobOptions, inputs: Sequence[Input], model: JobModel) -> Iterator[StrPath | None]:
    yield from ("/dev/stdin" if source == "-" else str(source) for source in job.given_sources)
    yield from (job.coco_ids, *model.files.paths)
    for origin in inputs:
        if origin.is_file and not (origin.root and job.format in FOLDER_FORMATS and is_ours(origin.location, "frame")):
            yield origin.location
