from typing import Any

import click

from darkparse.cli.options import FRACTION, hier_option, load_announced, model_options
from darkparse.cli.terminal import print_table


@click.command("detect")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@model_options
@click.option("--conf", type=FRACTION, default=0.25, help="Report boxes that score above this.")
@click.option("--iou", type=FRACTION, default=0.45, help="NMS drops boxes that overlap a better one by more.")
@hier_option
def command(sources: tuple[str, ...], conf: float, iou: float, hier: float, **options: Any) -> None:
    """Find objects in pictures.

    \b
    Example:
      darkparse detect image.jpg
    """
    model = load_announced(**options)
    for source in sources:
        found = model.detect(source, conf, iou, hier=hier)
        rows = ([box.name, f"{box.confidence:.2f}", *map(round, box.xyxy)] for box in found)
        print_table(["class", "confidence", "x1", "y1", "x2", "y2"], rows)
