"""Continuing a job from its results, once they are known to be that job's."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

from darkparse.errors import OutputError, logger, warn
from darkparse.jobs.earlier_results import EarlierResults, ResultLine, entries
from darkparse.jobs.job_record import JobRecord, Stamp, stamp_line
from darkparse.jobs.spellings import Spellings, is_relative
from darkparse.jobs.task import Task
from darkparse.messages import counted
from darkparse.outputs.frame import Frame
from darkparse.outputs.results import ResultsFile
from darkparse.sources.frames import count_frames
from darkparse.sources.listing import Input
from darkparse.sources.video import declared_frames

_AFRESH = "Choose another file, or start afresh with --overwrite alone."


class Journal:
    """A job's results with their record. It finds what is left to do, and notes what gets done.

    Nothing is changed before `begin`, so a job that is refused leaves both files as they were.
    """

    def __init__(self, results: ResultsFile, form: str, record: JobRecord) -> None:
        self._results, self._form, self._record = results, form, record
        self._path = JobRecord.path_for(results.path)
        self._earlier: EarlierResults | None = None
        self._redone: set[str] = set()
        self._file: IO[bytes] | None = None
        self._is_begun = False
        self._origin: Input | None = None

    @property
    def is_appended(self) -> bool:
        return self._earlier is not None

    @property
    def last_ids(self) -> dict[str, int]:
        ids = self._earlier.last_ids if self._earlier else {}
        return {source: last for source, last in ids.items() if source not in self._redone}

    def remaining(self, inputs: Sequence[Input], task: Task, names: Sequence[str], asked: bool) -> list[Input]:
        """The inputs that the results lack or that have changed, each video from its first missing frame.

        Unless resuming was `asked` for, the results must be the log of these very sources.
        """
        earlier = EarlierResults.read(self._results.path, self._form)
        if not earlier.sources:
            return list(inputs)
        self._earlier = earlier
        self._refuse_another_job(earlier, task, names)
        spellings = Spellings(inputs, earlier.sources, self._results.path)
        if spellings.are_all_new and not (asked and spellings.may_grow):
            raise self._refusal(f"other sources, such as {earlier.sources[0]}, or from another folder")
        left, skipped, changed = [], Counter[str](), 0
        for origin, key in zip(inputs, spellings.keys, strict=True):
            if not (sources := spellings.earlier.get(key)):
                left.append(origin)
            elif not all(self._is_unchanged(origin, source) for source in sources):
                left.append(origin)
                self._redone.update(sources)
                changed += 1
            elif origin.kind != "image":
                left += self._rest_of_video(origin, sources, task, earlier)
            elif skipped[key] < sum(earlier.images[source] for source in sources):
                skipped[key] += 1
            else:
                left.append(origin)
        if asked and (done := len(inputs) - len(left)):
            logger.info("Done in an earlier run: %s of %s.", f"{done:,}", counted(len(inputs), "input"))
            _warn_of_absent_images(task, earlier)
        if changed:
            logger.info("%s changed since the last run, and will be done again.", counted(changed, "file"))
        return left

    def kept(self) -> Iterator[ResultLine]:
        """The earlier results that stay."""
        if self._earlier:
            yield from (one for one in entries(self._results.path, self._form) if one.source not in self._redone)

    def begin(self) -> None:
        """Remove a half-written line, and the results of what will be done again."""
        if not self._earlier:
            return
        if self._redone:
            self._results.replace_with(entry.line for entry in self.kept())
        else:
            self._results.end_line_at(self._earlier.size)
        self._record.stamps = {key: stamp for key, stamp in self._record.stamps.items() if key not in self._redone}
        self._open()

    def note(self, frame: Frame) -> None:
        """Call it before the frame's result is written, so that no result is without its stamp."""
        if not self._is_begun:
            self._results.cut(0)  # another job's results must never lie beside this one's record
            self._open()
        if frame.origin is not self._origin:
            self._origin, self._stamp = frame.origin, Stamp.of(frame.origin)._replace(live=frame.live)
            self._append(frame.source, self._stamp)

    def note_end(self, last: Frame) -> None:
        """The video has been read to its end, and its annotated copy is whole."""
        self._append(last.source, self._stamp._replace(end=(last.index or 0) + 1))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _open(self) -> None:
        self._is_begun = True
        if not os.access(self._path.parent, os.W_OK):
            warn(f"{self._path} cannot be written, so --resume will have less to check the job by.")
            return
        self._record.write(self._path)
        self._file = self._path.open("ab", buffering=0)

    def _append(self, source: str, stamp: Stamp) -> None:
        try:
            if self._file:
                self._file.write(stamp_line(source, stamp))
        except OSError as cause:
            raise OutputError(f"Cannot write {self._path}: {cause.strerror}.") from None

    def _refuse_another_job(self, earlier: EarlierResults, task: Task, names: Sequence[str]) -> None:
        record = JobRecord.read(self._path)
        if record and record.stamps.keys().isdisjoint(earlier.sources):
            record = None  # the results were replaced by others
        if difference := (record and self._record.difference(record)) or _visible_difference(earlier, task, names):
            raise self._refusal(difference)
        if not record:
            logger.info(
                "%s has no record of its job. Its classes fit, so it is taken for this one's.", self._results.path
            )
            return
        self._record.stamps = {source: record.stamps[source] for source in earlier.sources if source in record.stamps}
        is_here = any(os.path.realpath(folder) == os.path.realpath(".") for folder in record.folders)
        if not is_here and any(is_relative(source) for source in earlier.sources):
            raise OutputError(
                f"{self._results.path} names its sources from the folder {record.folders[0]}. Resume from there."
            )

    def _refusal(self, difference: str) -> OutputError:
        return OutputError(f"{self._results.path} holds the results of another job, made with {difference}. {_AFRESH}")

    def _is_unchanged(self, origin: Input, source: str) -> bool:
        if source in self._redone:
            return False
        if source in self._record.stamps:
            return self._record.stamps[source].fits(origin)
        now = Stamp.of(origin, checksum=False)._replace(live=origin.kind in ("camera", "stream"))
        self._record.stamps[source] = now
        return now.modified <= os.fstat(self._results.file.fileno()).st_mtime_ns

    def _rest_of_video(self, origin: Input, sources: list[str], task: Task, earlier: EarlierResults) -> list[Input]:
        """Neither tracks nor an annotated video can be taken up halfway, so with those it is done again as a whole."""
        start, stamp = max(earlier.next_frames.get(source, 0) for source in sources), self._record.stamps[sources[-1]]
        saved = task.annotated.path(origin) if task.annotated else None
        if stamp.live:
            # A run that logged nothing may still have recorded, and that cannot be made again.
            while task.annotated and task.annotated.path(replace(origin, start=start)).exists():
                start += 1
            return [replace(origin, start=start)]
        if stamp.end == start:
            is_whole = not saved or saved.exists()
        else:
            is_whole = origin.is_file and 0 <= declared_frames(origin) - start < task.every
            is_whole &= not saved or declared_frames(Input(str(saved), "video")) == count_frames([origin], task.every)
        if is_whole:
            return []
        if saved or task.track:
            self._redone.update(sources)
            return [origin]
        return [replace(origin, start=start)]


def _warn_of_absent_images(task: Task, earlier: EarlierResults) -> None:
    """As when `-o` or `--crops` is given only now. They may also have been moved away, so nothing is done again."""
    annotated = task.annotated.target if task.annotated and earlier.images else None
    crops = task.crops.folder if task.crops and earlier.kinds else None
    for path in (annotated, crops):
        if path and not path.exists():
            warn(f"{path} will lack the images of what is done already. For those, start afresh with --overwrite.")


def _visible_difference(earlier: EarlierResults, task: Task, names: Sequence[str]) -> str | None:
    """What the results themselves tell of another job. It is all that there is to go by where they have no record."""
    kind = "tracks" if task.track else "boxes" if task.criteria else "predictions"
    if other := earlier.kinds - {kind}:
        return "another kind of model" if "predictions" in (kind, *other) else "another setting of --track"
    for (number, name), score in earlier.lowest_scores.items():
        if number not in range(len(names)) or names[number].removeprefix("'") != str(name).removeprefix("'"):
            return f"another model, whose class {number} is '{name}'"
        if task.criteria and score < task.criteria.thresholds[number] - 1e-4:
            return "another setting of --conf or --classes"
    return None
