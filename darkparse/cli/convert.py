from typing import Any

import click

from darkparse.cli.options import (
    FRACTION,
    PATH,
    hier_option,
    names_options,
    overwrite_option,
    resize_option,
    size_option,
)


@click.command("convert")
@click.argument("cfg", type=PATH)
@click.argument("weights", type=PATH, required=False)
@click.option(
    "-o", "--output", type=PATH, metavar="FILE", help="The .onnx file to write.  [default: the weights' stem, here]"
)
@overwrite_option
@names_options
@size_option
@resize_option
@click.option(
    "--layout",
    type=click.Choice(["decoded", "raw", "best-class", "end-to-end"]),
    help="What the file takes and gives.  [default: decoded]",
)
@click.option("--dynamic", is_flag=True, help="Leave batch, height and width free.")
@click.option("--conf", type=FRACTION, help="For end-to-end: the score that a box must exceed.  [default: 0.25]")
@click.option("--iou", type=FRACTION, help="For end-to-end: the overlap at which NMS drops a box.  [default: 0.45]")
@click.option("--nms", type=click.Choice(["iou"]), help="For end-to-end: use plain IoU in place of the cfg's nms_kind.")
@hier_option
@click.option(
    "--for",
    "consumer",
    type=click.Choice(["frigate", "deepstream"], case_sensitive=False),
    help="Choose this program's layout, write its label file and print its configuration.",
)
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int16", "int8"]),
    default="fp32",
    help="The weights' type. int16 needs --compile.",
)
@click.option(
    "--calibrate",
    type=PATH,
    metavar="IMAGES",
    multiple=True,
    help="Typical images or a .data file, for int8. May be repeated.",
)
@click.option("--pixel-range", metavar="BLACK,WHITE", help="For deep calibration images, such as 0,4095, or auto.")
@click.option("--compile", is_flag=True, help="Write a native library too, for darkparse's speed in other programs.")
@click.option(
    "--target",
    metavar="NAME",
    help="For --compile: native, or such as linux-arm64 or windows-x86_64-avx512.  [default: this platform]",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    help="For --compile: the thread count to tune for. Any other works too.  [default: this CPU's, or 4 for another]",
)
def command(**options: Any) -> None:
    """Convert a cfg and its weights to an ONNX file.

    \b
    Examples:
      darkparse convert yolov2.cfg yolov2.weights
      darkparse convert yolov2.cfg yolov2.weights --layout end-to-end --conf 0.4
      darkparse convert yolov2.cfg yolov2.weights --for frigate
      darkparse convert yolov2.cfg yolov2.weights --compile --target linux-arm64
    """
    from darkparse.export.convert import convert

    convert(**options, show=click.echo)
