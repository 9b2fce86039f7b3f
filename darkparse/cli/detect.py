from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from darkparse.cli.job import job_options, run_and_report
from darkparse.cli.options import (
    PATH,
    criteria_options,
    load_announced,
    model_options,
    take_model_options,
    wanted_classes,
)
from darkparse.cli.terminal import say
from darkparse.errors import UsageError
from darkparse.outputs.format_choice import DETECTION_FORMATS

if TYPE_CHECKING:
    from darkparse.jobs.job import Job


@click.command("detect")
@model_options
@criteria_options
@click.option("--track", is_flag=True, help="Follow objects through video, give each an id, and count them.")
@click.option(
    "--line",
    "lines",
    metavar="[NAME=]X1,Y1,X2,Y2",
    multiple=True,
    help="Track, and count crossings. In pixels or percentages. May be repeated.",
)
@click.option(
    "--zone",
    "zones",
    metavar="[NAME=]X1,Y1,X2,Y2,X3,Y3,...",
    multiple=True,
    help="Track, and count what enters and leaves this polygon. May be repeated.",
)
@click.option(
    "--roi",
    metavar="POLYGON|ZONE",
    multiple=True,
    help="Report only boxes whose centre is in this polygon, or in the zone of this name. May be repeated.",
)
@click.option("--events", type=PATH, metavar="FILE", help="Write each crossing, entry and exit: .jsonl, .csv or -.")
@click.option("--skip-still", is_flag=True, help="Run the network only on video frames that have changed.")
@click.option("-o", "--output", type=PATH, metavar="PATH", help="Save annotated images and video: a file or a folder.")
@click.option("--no-save", is_flag=True, help="Save no annotated image.")
@click.option("--crops", type=PATH, metavar="FOLDER", help="Save each box as an image, in a folder for each class.")
@click.option("--best-crop", is_flag=True, help="Track, and keep only the best crop of each track.")
@click.option("--show", is_flag=True, help="Show annotated frames in a window. Q stops.")
@click.option("--preview", metavar="[HOST:]PORT", help="Show annotated frames and counts in a browser, and draw lines.")
@click.option("--no-labels", is_flag=True, help="Draw boxes without their labels.")
@click.option(
    "--line-width", type=click.IntRange(0, 1000), metavar="N", help="In pixels.  [default: to suit the boxes]"
)
@click.option("--blur", is_flag=True, help="Blur what is inside the boxes.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(DETECTION_FORMATS),
    help="The format of the results.  [default: table, or by the suffix of --results]",
)
@job_options
@click.option("--coco-ids", type=PATH, metavar="FILE", help="COCO annotations, whose ids --format coco should use.")
@click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, auto, or local to start one.")
def command(classes: tuple[str, ...], no_save: bool, no_labels: bool, format_name: str | None, **options: Any) -> None:
    """Find objects in images, videos and live streams.

    A SOURCE is an image, a video, a folder, a pattern in quotes, a .txt list of paths (or - for a list on standard
    input), a camera's number, or an RTSP or HTTP URL.

    \b
    Example:
      darkparse detect image.jpg
      darkparse detect photos -o annotated --results photos.jsonl
      darkparse detect street.mp4 --classes person,car --track -o counted.mp4
      darkparse detect street.mp4 --line gate=0,50%,100%,50% --events events.csv
      darkparse detect aerial.jpg --tile 600
      darkparse detect 0 --show
    """
    if options["output"] and no_save:
        raise UsageError("-o saves images, and --no-save forbids it. Leave one out.")
    from darkparse.jobs.job import Job

    loading = take_model_options(options)
    prints_table = not (options["results"] or options["events"] == "-")
    job = Job(**options, format=format_name or ("table" if prints_table else None), labels=not no_labels)
    if job.is_one_image and job.format == "table" and not (job.output or no_save):
        job.output = _default_image(job)
    if job.blur and not (job.output or job.show or job.preview):
        raise UsageError("--blur changes only the annotated copies, and none is saved. Add -o.")
    if job.ray:
        job.ray_device, job.ray_threads, loading["device"] = loading["device"], loading["threads"], "cpu"
    model = load_announced(**loading)
    model.criteria()  # refuses a classifier
    job.classes = wanted_classes(classes, model.names)
    with _previewing(job):
        summary = run_and_report(job, model)
    click.get_current_context().exit(int(bool(summary.unreadable)))


@contextmanager
def _previewing(job: Job) -> Iterator[None]:
    """A job on a file may end before its preview has been opened, so at a terminal that stays until Ctrl-C."""
    if not isinstance(job.preview, str):
        yield
        return
    from darkparse.outputs.preview import Preview

    with Preview(job.preview) as preview:
        job.preview = preview
        yield
        preview.has_ended = True
        if preview.shown and sys.stdin.isatty() and sys.stderr.isatty():
            say(f"The last frame stays at {preview.url} until you press Ctrl-C.")
            with suppress(KeyboardInterrupt):
                while True:
                    time.sleep(1)


def _default_image(job: Job) -> str | None:
    from darkparse.outputs.places import OutputNames

    if not os.access(".", os.W_OK):
        say("The current folder is read-only, so the annotated image is not saved. Choose a place with -o.")
        return None
    inputs = job.listing[0]
    return os.path.join(".", f"{OutputNames.of(inputs).name(inputs[0]).stem}.detections.jpg")  # noqa: PTH118  (may start with ~)
