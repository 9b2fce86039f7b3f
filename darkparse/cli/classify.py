from typing import Any

import click

from darkparse.cli.options import load_announced, model_options
from darkparse.cli.terminal import print_table


@click.command("classify")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@model_options
@click.option("--top", type=click.IntRange(1), default=5, help="How many classes to show.")
def command(sources: tuple[str, ...], top: int, **options: Any) -> None:
    """Name what pictures show, with a classifier.

    \b
    Example:
      darkparse classify image.jpg -m darknet19.cfg
    """
    model = load_announced(**options)
    for source in sources:
        print_table(
            ["class", "confidence"], ([one.name, f"{one.confidence:.4f}"] for one in model.classify(source, top))
        )
