from typing import Any

import click

from darkparse.cli.options import PATH, overwrite_option, parse_size

names_option = click.option(
    "--names", type=PATH, metavar="FILE", help="The class names of the weights.  [default: those beside them]"
)


@click.command("new")
@click.argument("base", metavar="[BASE_CFG]", type=PATH, default="yolo-fastest-xl")
@click.option("--data", required=True, type=PATH, metavar="DATASET", help="The dataset that the cfg is for.")
@click.option("-o", "--output", required=True, type=PATH, metavar="CFG", help="The cfg to write.")
@click.option(
    "--weights",
    type=PATH,
    metavar="FILE",
    help="What training will start from, or a model's name.  [default: the base's]",
)
@names_option
@click.option("--size", type=parse_size, metavar="WxH", help="Input size.  [default: to suit the images]")
@click.option("--iterations", type=click.IntRange(1), metavar="N", help="The schedule's length.  [default: to suit]")
@click.option("--batch", type=click.IntRange(1), metavar="N", help="Images in an iteration.  [default: 16]")
@click.option("-k", type=click.IntRange(1, 100), metavar="N", help="Cluster N anchors, even for a trained head.")
@overwrite_option
def command(**options: Any) -> None:
    """Write the cfg that trains a model on your dataset.

    Sets the classes, filters, anchors, input size and schedule, lists each edit and prints the command that trains
    the result. A trained head keeps its anchors. From a classifier and a dataset with boxes, it makes YOLOv2's
    detector. The default base is yolo-fastest-xl, with its pretrained weights.

    \b
    Example:
      darkparse new --data cells/ -o cells.cfg
    """
    from darkparse.training.new import new_cfg

    new_cfg(**options)
