"""What is left of a job, once its earlier results are known to be that job's."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from darkparse.errors import OutputError, logger, warn
from darkparse.jobs.job_record import Entry, JobRecord, ResultLine, Stamp, rebuilt, result_lines, verified
from darkparse.jobs.protocol import Model
from darkparse.jobs.task import FrameTask
from darkparse.messages import counted
from darkparse.outputs.formats import record as result_of
from darkparse.outputs.frame import Frame
from darkparse.outputs.images import Style
from darkparse.sources.frames import count_frames
from darkparse.sources.listing import Input
from darkparse.sources.urls import is_named_with_another_key, is_url, key_path, without_digest, without_secrets
from darkparse.sources.video import declared_frames

_AFRESH = "Choose another file, or start afresh with --overwrite alone."
_LATEST_SAMPLE_FRAME = 100  # a video is decoded from its start
# Another CPU or release gives the same answer within these.
_SCORE_TOLERANCE = 0.01
_PIXEL_TOLERANCE = 1


@dataclass
class Remaining:
    """The `inputs` to do. `redone` are the sources whose results must go, and `last_ids` those of live sources."""

    inputs: list[Input] = field(default_factory=list)
    redone: set[str] = field(default_factory=set)
    last_ids: dict[str, int] = field(default_factory=dict)

    def continue_live(self, origin: Input, earlier: Sequence[Entry], task: FrameTask) -> None:
        """Add a live source, with frame numbers and track ids that follow the earlier ones."""
        start = max(origin.start, *(entry.next_frame or 0 for entry in earlier))
        # A run that logged nothing may still have recorded, and that cannot be made again.
        while task.annotated and task.annotated.path(replace(origin, start=start)).exists():
            start += 1
        self.inputs.append(replace(origin, start=start))
        self.last_ids[origin.name] = max(task.last_ids.get(origin.name, 0), *(entry.last_id for entry in earlier))


class EarlierResults:
    """Results that a job is to go on from. Nothing here changes a file, so a refused job leaves all as it was."""

    def __init__(self, path: Path, format_name: str, task: FrameTask, model: Model) -> None:
        self._path, self._form, self._task, self._model = path, format_name, task, model
        self._modified = path.stat().st_mtime_ns
        self._real_folder: Callable[[str], str] = cache(os.path.realpath)

    def resume(self, job: JobRecord, inputs: Sequence[Input], asked: bool) -> Remaining:
        """Give `job` the entries of these results, and find the inputs that they lack or that have changed.

        Unless resuming was `asked` for, the results must be the log of these very sources.
        """
        record = JobRecord.read(JobRecord.path_for(self._path))
        recorded = record.entries if record else []
        known = verified(recorded, self._path)
        entries = rebuilt(known, recorded, self._path, self._form)
        sources = list(dict.fromkeys(entry.source for entry in entries if entry.source))
        if not sources:
            return self._after_rotation(recorded if record and not job.difference(record) else [], inputs)
        if record and not {entry.source for entry in recorded if entry.source}.isdisjoint(sources):
            self._compare_records(job, record, sources)
        else:  # the results were replaced by others
            record = None
        names = self._current_names(sources, inputs)
        job.entries = [
            entry._replace(source=names[entry.source]) if entry.source in names else entry for entry in entries
        ]
        by_key: dict[str, list[int]] = defaultdict(list)
        for at, entry in enumerate(job.entries):
            if entry.source:
                by_key[self._key(entry.source)].append(at)
        keys = [self._key(origin.name) for origin in inputs]
        if by_key.keys().isdisjoint(keys) and not (asked and _may_grow(by_key, keys)):
            raise self._refusal(f"other sources, such as {names.get(sources[0], sources[0])}, or from another folder")
        if not (record and (known or record.version == 1)):
            self._run_a_sample(dict(zip(keys, inputs, strict=True)), names, has_record=bool(record))
        remaining = self._remaining(job.entries, [by_key.get(key, []) for key in keys], inputs)
        if asked and (done := len(inputs) - len(remaining.inputs)):
            logger.info("Done in an earlier run: %s of %s.", f"{done:,}", counted(len(inputs), "input"))
            self._warn_of_absent_images(job.entries)
        return remaining

    def _after_rotation(self, recorded: Sequence[Entry], inputs: Sequence[Input]) -> Remaining:
        """There are no results, but the record of a live source still has the numbers to go on from."""
        remaining, live = Remaining(), [entry for entry in recorded if entry.is_live]
        for origin in inputs:
            if earlier := [entry for entry in live if entry.source == origin.name]:
                remaining.continue_live(origin, earlier, self._task)
            else:
                remaining.inputs.append(origin)
        return remaining

    def _remaining(self, entries: list[Entry], places: Sequence[list[int]], inputs: Sequence[Input]) -> Remaining:
        """`places` has, for each input, where its entries are."""
        remaining, skipped, changed = Remaining(), Counter[int](), 0
        for origin, own in zip(inputs, places, strict=True):
            for at in own:
                entries[at] = self._stamped(entries[at], origin)
            earlier = [entries[at] for at in own]
            if not earlier or earlier[0].source in remaining.redone:
                remaining.inputs.append(origin)
            elif not all(_describes(entry, origin) for entry in earlier):
                remaining.inputs.append(origin)
                remaining.redone.update(entry.source for entry in earlier)
                changed += 1
            elif origin.kind != "image":
                self._add_rest_of_video(origin, earlier, remaining)
            elif skipped[own[0]] < len(own):  # an image that is given twice has two lines
                skipped[own[0]] += 1
            else:
                remaining.inputs.append(origin)
        if changed:
            logger.info("%s changed since the last run, and will be done again.", counted(changed, "file"))
        return remaining

    def _stamped(self, entry: Entry, origin: Input) -> Entry:
        """A source that the record does not know is taken to be unchanged if it is older than the results."""
        if entry.stamp or (now := Stamp.of(origin, checksum=False)).modified > self._modified:
            return entry
        return entry._replace(stamp=now, is_live=origin.kind in ("camera", "stream"))

    def _add_rest_of_video(self, origin: Input, earlier: Sequence[Entry], remaining: Remaining) -> None:
        """Neither tracks nor an annotated video can be taken up halfway, so with those it is done again as a whole."""
        task, last = self._task, max(earlier, key=lambda entry: entry.next_frame or 0)
        start, saved = last.next_frame or 0, task.annotated.path(origin) if task.annotated else None
        if last.is_live:
            remaining.continue_live(origin, earlier, task)
            return
        if last.is_finished:
            is_whole = not saved or saved.exists()
        else:
            is_whole = origin.is_file and 0 <= declared_frames(origin) - start < task.every
            is_whole &= not saved or declared_frames(Input(str(saved), "video")) == count_frames([origin], task.every)
        if is_whole:
            return
        if saved or task.track or task.skip_still:
            remaining.redone.update(entry.source for entry in earlier)
            start = 0
        remaining.inputs.append(replace(origin, start=start))

    def _compare_records(self, job: JobRecord, earlier: JobRecord, sources: Sequence[str]) -> None:
        if difference := job.difference(earlier):
            raise self._refusal(difference)
        is_here = any(os.path.realpath(folder) == os.path.realpath(".") for folder in earlier.folders)
        if not is_here and any(_is_path(source) and not os.path.isabs(source) for source in sources):  # noqa: PTH117
            raise OutputError(
                f"{self._path} names its sources from the folder {earlier.folders[0]}. Resume from there."
            )

    def _run_a_sample(self, inputs: dict[str, Input], names: dict[str, str], has_record: bool) -> None:
        """Results that no record vouches for are this job's if it gives one of them again."""
        samples = (
            (line, origin)
            for line in result_lines(self._path, self._form)
            if (line.frame or 0) <= _LATEST_SAMPLE_FRAME
            and (origin := self._input_of(names.get(line.source, line.source), line.frame, inputs))
        )
        if not (sample := max(samples, key=lambda sample: self._worth(*sample), default=None)):
            if has_record:  # whose settings are this job's
                return
            if all(origin.kind in ("image", "video") for origin in inputs.values()):
                raise OutputError(f"{self._path} has no record, and none of its sources is here to check it. {_AFRESH}")
            logger.info("%s has no record, and a live source cannot be run again to check it.", self._path)
            return
        line, origin = sample
        task = replace(self._task, track=False, annotated=None, crops=None, style=Style())
        with closing(task.run(self._model, [[replace(origin, start=line.frame or 0)]])) as results:
            again = next(results, None)
        if not isinstance(again, Frame):
            raise OutputError(f"{self._path} cannot be checked, as {origin.name} cannot be read. {_AFRESH}")
        if (again.index or 0) != (line.frame or 0) or not self._agree(line.found, again):
            raise self._refusal(f"another model or other options, as {origin.name} now gives another result")
        logger.info("%s has no record that fits, but %s gives the same result again.", self._path, origin.name)

    def _input_of(self, source: str, frame: int | None, inputs: dict[str, Input]) -> Input | None:
        """What a result was made from, if that can be read again."""
        origin = inputs.get(self._key(source))
        if origin and not origin.is_file:
            return origin if origin.kind == "image" else None
        origin = origin or Input(source, "image" if frame is None else "video")
        return origin if os.path.isfile(origin.location) else None  # noqa: PTH113  (never raises)

    def _worth(self, line: ResultLine, origin: Input) -> tuple[bool, bool, float]:
        """The best sample is unchanged and has the lowest score, which also shows a change of threshold."""
        is_unchanged = Stamp.of(origin, checksum=False).modified <= self._modified
        return is_unchanged, bool(line.found), -min((one["confidence"] for one in line.found), default=0)

    def _agree(self, earlier: Sequence[dict[str, Any]], again: Frame) -> bool:
        criteria, result = self._task.criteria, result_of(again)
        if not criteria:  # the lower ranks may be ties
            return len(earlier) == len(result["predictions"]) and _is_same(earlier[0], result["predictions"][0])
        if any("box" not in one or ("track_id" in one) != self._task.track for one in earlier):
            return False
        thresholds, now = dict(enumerate(criteria.thresholds)), result["detections"]
        return all(
            any(_is_same(one, other) for other in others)
            or abs(one["confidence"] - thresholds.get(one["class_id"], -1)) < _SCORE_TOLERANCE
            for boxes, others in ((earlier, now), (now, earlier))
            for one in boxes
        )

    def _current_names(self, sources: Sequence[str], inputs: Sequence[Input]) -> dict[str, str]:
        """Today's name for each URL, which an earlier release or another machine's key may have masked otherwise."""
        urls = {self._key(origin.name): origin for origin in inputs if is_url(origin.location)}
        alike: dict[str, list[Input]] = defaultdict(list)
        for origin in urls.values():
            alike[without_digest(origin.name)].append(origin)
        names = {}
        for source in filter(is_url, sources):
            name = without_secrets(source)
            origins = alike.get(without_digest(name), [])
            if self._key(name) in urls:
                origins = [urls[self._key(name)]]
            elif is_named_with_another_key(source):
                if origins[1:] or any(origin.kind != "stream" for origin in origins):
                    if not is_named_with_another_key(self._key(name)):  # its digest was made with no key at all
                        raise OutputError(f"{self._path} names its URLs as an earlier version did. {_AFRESH}")
                    raise OutputError(
                        f"{self._path} names its URLs with another key. Copy address.key from the cache folder of that "
                        f"run to {key_path()}, or start afresh with --overwrite alone."
                    )
            else:  # a secret may have been masked with no digest to tell it by
                pattern = ".*".join(map(re.escape, source.split("***")))
                origins = [origin for origin in origins if name != source and re.fullmatch(pattern, origin.location)]
                if origins[1:]:
                    raise OutputError(f"{self._path} has one name for {len(origins)} of these URLs. {_AFRESH}")
            names[source] = origins[0].name if origins else name
        return names

    def _key(self, source: str) -> str:
        """The same for a source however it is written. A masked URL is told by its digest."""
        if not _is_path(source):
            return source if without_digest(source) == source else source[source.rindex("***") :]
        folder, name = os.path.split(source)
        return os.path.normcase(os.path.join(self._real_folder(folder), name))  # noqa: PTH118

    def _warn_of_absent_images(self, entries: Sequence[Entry]) -> None:
        """As when `-o` or `--crops` is given only now. They may also have been moved, so nothing is done again."""
        annotated, crops = self._task.annotated, self._task.crops
        has_images = any(entry.source and entry.next_frame is None for entry in entries)
        absent = [annotated.target] if annotated and has_images and not annotated.target.exists() else []
        if crops and not crops.folder.exists() and any(line.found for line in result_lines(self._path, self._form)):
            absent.append(crops.folder)
        for path in absent:
            warn(f"{path} will lack the images of what is done already. For those, start afresh with --overwrite.")

    def _refusal(self, difference: str) -> OutputError:
        return OutputError(f"{self._path} holds the results of another job, made with {difference}. {_AFRESH}")


def _describes(entry: Entry, origin: Input) -> bool:
    """Whether a source is as it was. Earlier releases took an animation for an image."""
    return bool(entry.stamp and entry.stamp.fits(origin)) and (entry.next_frame is None) == (origin.kind == "image")


def _is_path(source: str) -> bool:
    return not (is_url(source) or source.isdecimal())


def _may_grow(earlier: Iterable[str], keys: Sequence[str]) -> bool:
    """Whether inputs that are all new are more of the same job, and not the old ones under other names."""
    folders = {os.path.dirname(key) for key in keys}  # noqa: PTH120
    return any(os.path.dirname(key) in folders or not os.path.isabs(key) or Path(key).exists() for key in earlier)  # noqa: PTH117, PTH120


def _is_same(one: dict[str, Any], other: dict[str, Any]) -> bool:
    corners = zip(one.get("box", ()), other.get("box", ()), strict=False)
    return (
        (one["class_id"], one.get("name"), "box" in one) == (other["class_id"], other.get("name"), "box" in other)
        and abs(one["confidence"] - other["confidence"]) < _SCORE_TOLERANCE
        and all(abs(first - second) <= _PIXEL_TOLERANCE for first, second in corners)
    )
