"""Putting users' text into messages and tables."""

from collections.abc import Collection, Iterable, Sequence

_JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic words and of emoji


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() or char in _JOINERS else ascii(char)[1:-1] for char in text)


def listed(items: Sequence[object], most: int) -> str:
    """The first few items, for a message."""
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else "")


def format_table(columns: Sequence[str], rows: Iterable[Sequence[object]], left: Collection[int] = (0,)) -> str:
    """Whole lines, never wrapped. Columns are right-aligned, but for those numbered in `left`."""
    from rich.cells import cell_len

    lines = [list(columns), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - cell_len(cell))
        return cell + gap if at in left else gap + cell

    return "".join("  ".join(padded(at, cell) for at, cell in enumerate(line)).rstrip() + "\n" for line in lines)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun[-1] in "sx" else "s")
