"""Which boxes to report: thresholds, classes and tiles, as users give them and as the decoder takes them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self, SupportsFloat, SupportsIndex, TypeAlias

from darkparse.errors import ModelError, require_fractions
from darkparse.messages import listed

Conf: TypeAlias = SupportsFloat | str | Mapping[Any, SupportsFloat]
Classes: TypeAlias = str | SupportsIndex | Iterable[str | SupportsIndex]

DEFAULT_CONF = 0.25
DEFAULT_IOU = 0.45
DEFAULT_HIER = 0.5
DEFAULT_OVERLAP = 0.2
MAX_OVERLAP = 0.9

_OTHER_CLASSES = "*"
# A class's name may hold commas, so an entry is read as a bare number if it can be, and else up to its "=".
_ENTRY = re.compile(r"\s*(?:(?P<name>\S.*?)=\s*)??(?P<value>[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*,")
_HIDDEN_PREFIX = "dont_show"  # as in AlexeyAB's Darknet


@dataclass(frozen=True)
class Criteria:
    """Which boxes to report. `Model.criteria` makes one from a user's arguments.

    A box must score above its class's entry in `thresholds`, which is infinite for a class that is not wanted.
    """

    thresholds: tuple[float, ...]
    iou: float
    hier: float
    clip: bool
    tile: tuple[int, int] | None = None
    overlap: float = DEFAULT_OVERLAP

    def lowered_to(self, conf: float) -> Self:
        """The same classes, with no threshold above `conf`."""
        return replace(self, thresholds=tuple(one if math.isinf(one) else min(one, conf) for one in self.thresholds))


def parse_conf(text: str) -> float | dict[str, float]:
    """`0.25` as a number, or `0.25,dog=0.6` as a threshold for each class, with "*" for the classes not named."""
    found: dict[str, float] = {}
    rest = f"{text},"
    while entry := _ENTRY.match(rest):
        name, value, rest = (entry["name"] or _OTHER_CLASSES).strip(), float(entry["value"]), rest[entry.end() :]
        if not 0 <= value <= 1:
            raise ValueError(f"A threshold must be from 0 to 1, such as 0.25, not {entry['value']}.")
        if name in found:
            raise ValueError(f"'{text}' gives two thresholds for the same classes. Write a fraction as 0.25.")
        found[name] = value
    if rest.strip(", ") or not found:
        raise ValueError(f"'{text}' is no threshold. Write 0.25, or 0.25,dog=0.6 to give a class its own.")
    return found[_OTHER_CLASSES] if list(found) == [_OTHER_CLASSES] else found


def joined_confs(confs: Iterable[float | dict[str, float]]) -> dict[str, float]:
    """Several results of `parse_conf` as one. For the same classes, the last wins."""
    return {name: value for conf in confs for name, value in _by_class(conf).items()}


def class_thresholds(names: Sequence[str], conf: Conf, classes: Classes | None) -> tuple[float, ...]:
    """The threshold of each of a model's classes."""
    try:
        conf = parse_conf(conf) if isinstance(conf, str) else conf
    except ValueError as cause:
        raise ModelError(str(cause)) from None
    given = _by_class(conf)
    for value in given.values():
        if not isinstance(value, Real):
            raise ModelError(f"conf must be a number or a dict such as {{'dog': 0.6}}, not {type(value).__name__}.")
        require_fractions(conf=float(value))
    usual = float(given.pop(_OTHER_CLASSES, DEFAULT_CONF))
    own = {number: float(value) for key, value in given.items() for number in _class_ids(names, key)}
    thresholds = [math.inf] * len(names)
    for number in _wanted(names, classes):
        thresholds[number] = own.get(number, usual)
    return tuple(thresholds)


def _by_class(conf: Any) -> dict[Any, Any]:
    return dict(conf) if isinstance(conf, Mapping) else {_OTHER_CLASSES: conf}


def _wanted(names: Sequence[str], classes: Classes | None) -> list[int]:
    if classes is None:
        return [number for number, name in enumerate(names) if not name.startswith(_HIDDEN_PREFIX)]
    several = classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
    return [number for one in several for number in _class_ids(names, one)]


def _class_ids(names: Sequence[str], wanted: object) -> list[int]:
    text = str(wanted).strip()
    if isinstance(wanted, str):
        for fold in (str, lambda name: unicodedata.normalize("NFC", name).casefold()):
            if named := [number for number, name in enumerate(names) if fold(name) == fold(text)]:
                return named
    if text.isdecimal() and int(text) < len(names):
        return [int(text)]
    raise ModelError(f"The model has no class '{text}'. Its classes are {listed(names, 20)}.")
