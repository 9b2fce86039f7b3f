from typing import Any

import click

from darkparse.cli.options import device_options
from darkparse.training.engines import ENGINES


@click.command("train")
@click.argument("cfg")
@click.argument("dataset")
@click.option("--weights", metavar="FILE", help="A backbone, classifier or detector to start from.  [default: none]")
@click.option("-o", "--output", metavar="DIR", help="The folder for the results.  [default: runs/STEM]")
@click.option("--iterations", type=click.IntRange(1), metavar="N", help="Stop after N.  [default: max_batches]")
@click.option("--freeze", type=click.IntRange(0), metavar="N", help="Hold the first N layers still.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="The same seed gives the same weights.  [default: 0]")
@click.option("--resume", is_flag=True, help="Continue the run in the output folder.")
@click.option("--overwrite", is_flag=True, help="Replace the run in the output folder.")
@click.option("--engine", type=click.Choice(ENGINES), help=f"What computes the gradients.  [default: {ENGINES[0]}]")
@device_options
def command(**options: Any) -> None:
    """Train or fine-tune a cfg on a dataset.

    Follows the cfg's own recipe, and writes Darknet weights, an ONNX file, a log and a chart. Ctrl-C saves.

    \b
    Example:
      darkparse new yolov2-tiny-voc --data cells/ -o cells.cfg
      darkparse train cells.cfg cells/ --weights yolov2-tiny-voc.weights
    """
    from darkparse.training.loop import train

    train(**options)
