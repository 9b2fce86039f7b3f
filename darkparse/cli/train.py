from typing import Any

import click

from darkparse.cli.new import names_option
from darkparse.cli.options import PATH, threads_option
from darkparse.messages import format_table
from darkparse.training.engines import ENGINES

_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)

valid_option = click.option(
    "--valid", type=_SHARE, metavar="SHARE", help="Hold out this share of the images to validate on."
)
pixel_range_option = click.option(
    "--pixel-range", metavar="BLACK,WHITE", help="The values of black and white in deep images, or auto."
)
overwrite_run_option = click.option("--overwrite", is_flag=True, help="Replace the run in the output folder.")
device_option = click.option("--device", default="auto", help="auto, cpu or cuda.")


@click.command("train")
@click.argument("cfg", type=PATH)
@click.argument("dataset", type=PATH)
@click.option(
    "--weights", type=PATH, metavar="FILE", help="A backbone, a model or a model's name to start from.  [default: none]"
)
@names_option
@click.option("-o", "--output", type=PATH, metavar="DIR", help="The folder for the results.  [default: runs/STEM]")
@click.option("--iterations", type=click.IntRange(1), metavar="N", help="Stop after N.  [default: max_batches]")
@valid_option
@click.option("--patience", type=click.IntRange(0), metavar="N", help="Stop after N validations that are no better.")
@pixel_range_option
@click.option("--freeze", type=click.IntRange(0), metavar="N", help="Hold the first N layers still.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The same seed gives the same weights.  [default: 0]")
@click.option("--resume", is_flag=True, help="Continue the run in the output folder, or else Darknet's in --weights.")
@overwrite_run_option
@click.option("--engine", type=click.Choice(ENGINES), help=f"What computes the gradients.  [default: {ENGINES[0]}]")
@device_option
@threads_option
def command(**options: Any) -> None:
    """Train or fine-tune a cfg on a dataset.

    Follows the cfg's own recipe, and writes Darknet weights, an ONNX file, a log and a chart. Ctrl-C saves.

    \b
    Example:
      darkparse new --data cells/ -o cells.cfg
      darkparse train cells.cfg cells/ --weights yolo-fastest-xl
    """
    from darkparse.evaluation.tables import brief_table_of
    from darkparse.training.loop import train

    if scores := train(**options).scores:
        click.echo(format_table(*brief_table_of(scores)), nl=False, err=True)
