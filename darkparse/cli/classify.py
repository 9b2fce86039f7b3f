from pathlib import Path
from typing import Any

import click

from darkparse.cli.job import job_options, run_and_report
from darkparse.cli.options import load_announced, model_options, take_model_options
from darkparse.outputs.format_choice import CLASSIFICATION_FORMATS, choose_format


@click.command("classify")
@model_options
@click.option("--top", type=click.IntRange(1), default=5, help="How many classes to show.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(CLASSIFICATION_FORMATS),
    help="The format of the results.  [default: table, or by the suffix of --results]",
)
@job_options
def command(format_name: str | None, **options: Any) -> None:
    """Name what images show, with a classifier. It takes the same sources as detect.

    \b
    Example:
      darkparse classify image.jpg -m darknet19.cfg
      darkparse classify photos -m darknet19.cfg --top 1 --format jsonl
    """
    from darkparse.jobs.job import Job

    format_name = choose_format(format_name, options["results"] and Path(options["results"]), CLASSIFICATION_FORMATS)
    loading = take_model_options(options)
    job = Job(**options, format=format_name or "table")
    job.listing  # noqa: B018  (a wrong path is reported before a model is fetched)
    model = load_announced(**loading)
    model.check_ranking(job.top)
    click.get_current_context().exit(int(bool(run_and_report(job, model).unreadable)))
