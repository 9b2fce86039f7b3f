from typing import Any

import click

from darkparse.cli.options import parse_size


@click.command("new")
@click.argument("base", metavar="BASE_CFG")
@click.option("--data", required=True, metavar="DATASET", help="The dataset that the cfg is for.")
@click.option("-o", "--output", required=True, metavar="CFG", help="The cfg to write.")
@click.option("--size", type=parse_size, metavar="WxH", help="Input size.  [default: to suit the pictures]")
@click.option("--iterations", type=click.IntRange(1), metavar="N", help="The schedule's length.  [default: to suit]")
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
def command(**options: Any) -> None:
    """Write the cfg that trains a model on your dataset.

    Sets the classes, filters, anchors, input size and schedule. From a classifier and a dataset with boxes, it makes
    YOLOv2's detector.

    \b
    Example:
      darkparse new yolov2-tiny-voc --data cells/ -o cells.cfg
    """
    from darkparse.training.new import new_cfg

    new_cfg(**options)
