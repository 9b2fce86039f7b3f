"""Messages and tables. Users' text is shown as it is, never taken as markup or as control codes."""

import sys
from collections.abc import Collection, Iterable, Sequence

import click

from darkparse.files import printable


def say(message: str) -> None:
    """One line on standard error."""
    click.echo(printable(message), err=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], left: Collection[int] = (0,)) -> None:
    """A table on standard output. Columns are right-aligned, but for those numbered in `left`."""
    from rich.cells import cell_len

    lines = [list(columns), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [cell + gaps[at] if at in left else gaps[at] + cell for at, cell in enumerate(line)]
        text = "  ".join(cells).rstrip()
        click.echo(click.style(text, bold=True) if number == 0 and sys.stdout.isatty() else text)
