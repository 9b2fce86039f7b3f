"""The rows of the table."""

from statistics import median
from typing import NamedTuple

# OpenCV gives decoded boxes, and the others another precision, so their outputs are not compared.
_OTHER_OUTPUTS = ("OpenCV", "default", "int8", "int16")


class Result(NamedTuple):
    ours: float
    peer: str
    theirs: float

    @property
    def gain(self):
        return self.theirs / self.ours


def report(work, turns, ours="darkparse", unit="ms", among=None):
    """One row: medians, and the gain over the best peer with its range over the rounds."""
    figures = {name: [turn[unit] for turn in turns[name]] for name in turns}
    others = among or [name for name in figures if not name.startswith("darkparse")]
    best = min(others, key=lambda name: median(figures[name]))
    gains = [theirs / own for theirs, own in zip(figures[best], figures[ours], strict=False)]
    result = Result(median(figures[ours]), best, median(figures[best]))
    gain = f"{result.gain:.2f}x ({min(gains):.2f}-{max(gains):.2f})"
    listed = ", ".join(f"{name} {shown(median(figures[name]))}{_doubt(turns, ours, name)}" for name in others)
    print(f"| {work}, {unit} | {shown(result.ours)} | {listed} | {gain} |", flush=True)
    return result


def _doubt(turns, ours, name):
    own, theirs = (turns[who][0].get("mean") for who in (ours, name))
    is_compared = own and theirs and not set(f"{ours} {name}".split()) & set(_OTHER_OUTPUTS)
    return " (other answers)" if is_compared and not abs(theirs / own - 1) < 1e-3 else ""


def shown(number):
    return f"{number:.0f}" if number >= 100 else f"{number:#.3g}"
