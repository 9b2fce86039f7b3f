"""Options that `eval` and `anchors` share."""

from pathlib import Path

import click

from darkparse.cli.options import together

_PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def _plot_path(text: str) -> Path:
    if Path(text).suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"'{text}' must end in one of {', '.join(_PLOT_SUFFIXES)}.")
    return Path(text).expanduser()


report_options = together(
    click.option("--format", "form", type=click.Choice(["table", "json"]), default="table", help="How to print."),
    click.option("--plot", type=_plot_path, metavar="FILE", help="Also draw the results, as .png, .svg or .pdf."),
)
SPLITS = click.Choice(["valid", "train"])
