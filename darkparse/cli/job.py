"""What `detect` and `classify` share: their sources and results, and saying how the job went."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from darkparse.cli.options import PATH, overwrite_option, together
from darkparse.cli.terminal import say
from darkparse.errors import SourceError
from darkparse.files.interruptions import Interruptions
from darkparse.messages import counted, format_table

if TYPE_CHECKING:
    from darkparse.jobs.job import Job, Summary
    from darkparse.model import Model
    from darkparse.tracking.counting import Tally

job_options = together(
    click.argument("sources", metavar="SOURCE...", nargs=-1, required=True),
    click.option("--results", type=PATH, metavar="PATH", help="Write the results here instead of printing them."),
    click.option("--resume", is_flag=True, help="Continue the jsonl job whose results are in --results."),
    overwrite_option,
    click.option("--every", type=click.IntRange(1), default=1, metavar="N", help="Take every Nth frame of a video."),
    click.option("--error-lines", is_flag=True, help='In jsonl, answer what cannot be read with {"error": ...}.'),
)


def run_and_report(job: Job, model: Model) -> Summary:
    inputs, failures = job.listing
    is_single = len(inputs) + len(failures) == 1

    def report(error: SourceError) -> None:
        say(f"{'Error' if is_single else 'Skipped'}: {error}")

    try:
        with Interruptions() as interruptions:
            summary = job.run(model, on_error=report, progress=True, settle=True, interruptions=interruptions)
    except KeyboardInterrupt:
        if job.summary:
            _say_summary(job, job.summary, "Stopped after ")
        raise
    _say_summary(
        job, summary, None if is_single and summary.pictures + summary.frames + summary.unreadable == 1 else ""
    )
    return summary


def _say_summary(job: Job, summary: Summary, opening: str | None) -> None:
    amounts = [
        counted(number, unit) for number, unit in ((summary.pictures, "image"), (summary.frames, "frame")) if number
    ]
    if amounts and summary.saved:
        say(f"Saved {' and '.join(map(str, summary.saved))}")
    if opening is not None:
        failed = f" {summary.unreadable:,} could not be read." if summary.unreadable else ""
        say(f"{opening}{' and '.join(amounts) or '0 images'} in {summary.seconds:.1f} s.{failed}")
    if job.skip_still and summary.frames:
        say(f"The network ran on {summary.frames - summary.still:,} of {counted(summary.frames, 'frame')}.")
    if job.track:
        _say_counts(summary.counts)


def _say_counts(tally: Tally) -> None:
    """The largest count first, and for each source too where there are several."""
    if not tally.total:
        say("No object was tracked.")
        return
    several = len(tally.by_source) > 1
    rows = [
        [*[source] * several, name, *(f"{numbers[column]:,}" for column in tally.columns)]
        for source, counts in (*(tally.by_source.items() if several else ()), ("all", tally.total))
        for name, numbers in sorted(counts.items(), key=lambda item: -item[1]["objects"])
    ]
    for line in format_table([*["source"] * several, "class", *tally.columns], rows, range(1 + several)).splitlines():
        say(line)
