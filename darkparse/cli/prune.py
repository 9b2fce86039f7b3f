from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from darkparse.cli.new import names_option
from darkparse.cli.options import PATH, threads_option
from darkparse.cli.terminal import print_table
from darkparse.cli.train import device_option, overwrite_run_option, pixel_range_option, valid_option

if TYPE_CHECKING:
    from darkparse.training.pruning.prune import Measured


@click.command("prune")
@click.argument("cfg", type=PATH)
@click.argument("dataset", type=PATH)
@click.option("--weights", type=PATH, metavar="FILE", help="The trained weights.  [default: those beside the cfg]")
@names_option
@click.option("--speedup", type=float, default=2, metavar="X", show_default=True, help="How many times as fast.")
@click.option("--iterations", type=click.IntRange(1), metavar="N", help="Of training afterwards.  [default: to suit]")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="The results' folder.  [default: runs/STEM-pruned]")
@valid_option
@pixel_range_option
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The same seed gives the same model.")
@click.option("--resume", is_flag=True, help="Continue the run in the output folder.")
@overwrite_run_option
@device_option
@threads_option
def command(**options: Any) -> None:
    """Make a trained model smaller and faster, on any device.

    Removes the filters that matter least, trains what is left to answer as the original does, and writes an ordinary
    cfg and weights. DATASET may be a folder of images without labels. Ctrl-C saves.

    \b
    Example:
      darkparse prune my.cfg obj.data --weights my.weights --speedup 3
    """
    from darkparse.training.pruning.prune import prune

    result = prune(**options)
    before, after = _cells(result.before, result.labelled), _cells(result.after, result.labelled)
    after["forward pass"] += f" ({result.speedup:.1f}x)"
    print_table(["", "original", "pruned"], [[name, before[name], after[name]] for name in before])


def _cells(measured: Measured, labelled: bool) -> dict[str, str]:
    from darkparse.evaluation.review import Accuracy

    if isinstance(scores := measured.scores, Accuracy):
        accuracy = {"top-1": scores.top1}
    else:
        accuracy = {"mAP@0.5": scores.map50_labelled, "mAP@0.5:0.95": scores.map50_95 or 0}
    return {
        "weights": f"{4 * measured.parameters / 1e6:,.2f} MB",
        "GFLOP": f"{measured.flops / 1e9:,.3f}",
        "forward pass": f"{measured.ms:,.2f} ms",
        **{name if labelled else f"agreement, as {name}": f"{score:.2%}" for name, score in accuracy.items()},
    }
