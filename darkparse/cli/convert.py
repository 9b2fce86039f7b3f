from typing import Any

import click

from darkparse.cli.options import hier_option, names_options, resize_option, size_option
from darkparse.cli.terminal import say


@click.command("convert")
@click.argument("cfg")
@click.argument("weights", required=False)
@click.option("-o", "--output", metavar="FILE", help="The file to write.  [default: the weights' stem, here]")
@names_options
@size_option
@resize_option
@click.option("--layout", type=click.Choice(["decoded", "raw"]), default="decoded", help="What the file outputs.")
@hier_option
def command(**options: Any) -> None:
    """Convert a cfg and its weights to one ONNX file.

    \b
    Example:
      darkparse convert yolov2.cfg yolov2.weights
    """
    from darkparse.export.convert import convert

    say(f"Wrote {convert(**options)}")
