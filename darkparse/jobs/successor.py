"""Results that replace earlier ones, which stay until these are whole."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self

from darkparse.errors import logger
from darkparse.files.writing import replace_file, temporary_path
from darkparse.jobs.job_record import JobRecord
from darkparse.outputs.results import ResultsFile


class Successor:
    """They grow in a hidden file with its own record, where `--resume` finds them if the job is stopped.

    Within its block, `results` is that file. It takes the earlier one's place if the block ends with `is_whole` set.
    """

    def __init__(self, earlier: ResultsFile) -> None:
        self._earlier, self._target = earlier, Path(os.path.realpath(earlier.path))
        self.results = ResultsFile(temporary_path(self._target))
        self._record_path = JobRecord.path_for(self.results.path)
        self._is_open = self._is_begun = self.is_whole = False

    @property
    def is_possible(self) -> bool:
        """A container may be given one file to write, in a folder that it cannot change."""
        return os.access(self._target.parent, os.W_OK) and not os.path.ismount(self._target)

    def is_left_by(self, job: JobRecord) -> bool:
        """Whether this very job was stopped on its way to replace the results."""
        record = JobRecord.read(self._record_path) if self.results.path.exists() else None
        return bool(record and not job.difference(record))

    def begin(self, goes_on: bool) -> None:
        """The job has not been refused, and if it starts afresh, what a stopped one left is dropped."""
        self._is_begun = True
        if goes_on:
            return
        if self._is_open:
            self.results.cut(0)
        else:
            self._discard()

    def _discard(self) -> None:
        for path in (self.results.path, self._record_path):
            with suppress(OSError):  # there is usually none
                path.unlink()

    def __enter__(self) -> Self:
        self.results.__enter__()
        self._is_open = True
        with suppress(OSError):  # the disk keeps no modes
            shutil.copymode(self._target, self.results.path)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        has_content = bool(self.results.size)
        self.results.__exit__()
        if not self._is_begun:
            return
        if has_content and self.is_whole and not failure:
            self._take_over()
            return
        advice = ""
        if has_content and self._record_path.exists():
            advice = " Give --resume in place of --overwrite to finish it."
        else:
            self._discard()
        logger.info("%s stays as it was, because its successor was not finished.%s", self._earlier.path, advice)

    def _take_over(self) -> None:
        self._earlier.file.close()  # Windows replaces no open file
        record_path, has_record = JobRecord.path_for(self._earlier.path), self._record_path.exists()
        if has_record:
            record_path.unlink(missing_ok=True)  # one job's results must never lie beside another's record
        replace_file(self._target, self.results.path, durable=True)
        if has_record:
            shutil.move(self._record_path, record_path)
