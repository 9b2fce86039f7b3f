"""Darknet's `detector test` and `detector map`. Its other commands are translated in `darknet_commands`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from darkparse.cli.darknet_commands import choose_gpu, refuse_unknown_flags
from darkparse.cli.options import FRACTION, PATH, load_announced, overwrite_option, together
from darkparse.errors import ModelError

if TYPE_CHECKING:
    from darkparse.model import Model


class _DarknetCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        refuse_unknown_flags(args, [name for parameter in self.get_params(ctx) for name in parameter.opts])
        return super().parse_args(ctx, args)


def _unused(*names: str, is_flag: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Flags that Darknet takes with this command too, and ignores."""
    return together(*(click.option(name, is_flag=is_flag, hidden=True, expose_value=False) for name in names))


_shared = together(
    click.argument("data", type=PATH),
    click.argument("cfg", type=PATH),
    click.argument("weights", type=PATH, required=False),
    click.option("-hier", type=FRACTION, default=0.5, help="Confidence needed to descend a class tree."),
    click.option("-letter_box", is_flag=True, help="Keep each image's aspect ratio, even if the cfg does not."),
    click.option("-i", "gpu", type=int, metavar="N", help="The GPU's number. Below 0, the CPU."),
    click.option("-nogpu", is_flag=True, help="Run on the CPU."),
    _unused("-gpus"),
    _unused("-map", "-clear", is_flag=True),
)


@click.group()
def command() -> None:
    """Darknet's `detector` command.

    `test` and `map` take Darknet's arguments, and print and write what it does. `demo`, `train`, `calc_anchors` and
    `recall` take its arguments too, and run `detect`, `train`, `anchors` and `eval`.

    \b
    Example:
      darkparse detector test obj.data my.cfg my.weights dog.jpg -ext_output
    """


@command.command(cls=_DarknetCommand)
@_shared
@click.argument("image", type=PATH, required=False)
@click.option("-thresh", type=FRACTION, default=0.25, help="Report boxes that score above this.")
@click.option("-ext_output", is_flag=True, help="Print each bounding box's coordinates.")
@click.option("-dont_show", is_flag=True, help="Open no window.")
@click.option("-out", type=PATH, metavar="FILE", help="Write all boxes as JSON.")
@click.option("-save_labels", is_flag=True, help="Write each image's boxes to its label file.")
@overwrite_option
@_unused("-iou_thresh", "-points")
def test(
    image: str | None,
    thresh: float,
    hier: float,
    ext_output: bool,
    dont_show: bool,
    out: str | None,
    save_labels: bool,
    overwrite: bool,
    **options: Any,
) -> None:
    """Print the objects in IMAGE, or in each path on standard input, and save predictions.jpg."""
    from darkparse.cli.darknet_output import Flags, run_test

    model = _load(**options)
    flags = Flags(ext_output, dont_show, save_labels, out, overwrite)
    if not run_test(model, model.criteria(thresh, hier=hier, clip=False), image, flags):
        raise SystemExit(1)


@command.command("map", cls=_DarknetCommand)
@_shared
@click.option("-iou_thresh", type=FRACTION, default=0.5, help="The IoU that makes a box a true positive.")
@click.option("-points", type=click.IntRange(0), default=0, help="Recalls to average over: 11, 101, or 0 for all.")
@click.option("-thresh", type=FRACTION, default=0.25, help="The confidence at which TP, FP and FN are counted.")
@_unused("-dont_show", "-ext_output", is_flag=True)
def mean_average_precision(iou_thresh: float, points: int, thresh: float, hier: float, **options: Any) -> None:
    """Print the mAP on the `valid` images of DATA."""
    from darkparse.cli.darknet_output import head_lines, map_lines
    from darkparse.evaluation.evaluate import evaluate, ground_truth

    model = _load(**options)
    if not model.network.heads:
        raise ModelError(f"{model.network.source} is a classifier, which has no mAP. Use `darkparse eval`.")
    truth = ground_truth(model, options["data"])
    model.settle(len(truth.images))
    scores = evaluate(
        model,
        truth,
        points=points,
        hier=hier,
        match_iou=iou_thresh,
        threshold=thresh,
        darknet_counts=True,
        progress=True,
    )
    click.echo(
        f"\n calculation mAP (mean average precision)...\n{head_lines(model.network)}{map_lines(scores)}", nl=False
    )


def _load(data: str, cfg: str, weights: str | None, letter_box: bool, gpu: int | None, nogpu: bool) -> Model:
    device = choose_gpu(-1 if nogpu else gpu or 0)
    from darkparse.zoo.locate import files_at

    files = files_at(cfg, weights)
    resize = "letterbox" if letter_box else None
    return load_announced(model=files.model, weights=files.weights, data=data, resize=resize, device=device)
