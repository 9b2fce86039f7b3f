"""What is wrong with a dataset. Readers go on after a fault, so that one run finds them all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkparse.errors import DarkparseError, DatasetError, warn

MAX_LISTED = 10_000  # of each kind; the rest are only counted

_NAMED_IN_AN_ERROR = 4


class FaultKind(Enum):
    """A heading, and whether the fault stops `eval`, `anchors`, `new` and `train`.

    The names are keys in the JSON of `check`, so they stay as they are.
    """

    UNREADABLE_SPLIT = "Splits that cannot be read", True
    MISSING_PICTURE = "Missing images", True
    UNREADABLE_PICTURE = "Images that cannot be decoded", True
    UNREADABLE_LABELS = "Label files that cannot be read", True
    NO_LABELS = "Splits without labels", True
    BAD_ROW = "Labels that cannot be read", True
    WRONG_UNIT = "Boxes in the wrong unit or format", True
    BAD_BOX = "Invalid boxes", True
    UNKNOWN_CLASS = "Unknown classes", True
    WRONG_SIZE = "Sizes that disagree with the image", True
    TWO_LABEL_FILES = "Images with two label files that differ", True
    RESIZED_PICTURE = "Images that were resized after labelling", False
    DRAWN_PICTURE = "Images that darkparse has drawn boxes on", False
    NO_LABEL_FILE = "Images without a label file", False
    SHARED_LABEL_FILE = "Images that share a label file", False
    NO_AREA = "Labels without an area", False
    LABELS_WITHOUT_PICTURE = "Label files without an image", False
    DUPLICATE_BOX = "Boxes that are labelled twice", False
    DUPLICATE_PICTURE = "Duplicate images", False
    IN_TWO_SPLITS = "Images in two splits", False
    CLASS_COUNT = "Class counts that differ from the cfg's", False
    TOO_SMALL = "Boxes too small for the input", False
    NO_HEAD = "Boxes that no head learns", False

    def __init__(self, heading: str, stops: bool) -> None:
        self.heading, self.stops = heading, stops


class Place(NamedTuple):
    """`entry` names a part of a JSON file, such as `annotations[12]`, since that is often one long line."""

    file: Path
    line: int | None = None
    entry: str = ""

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}{f': {self.entry}' if self.entry else ''}"


class Fault(NamedTuple):
    """A `quoted` problem is a whole error from outside this package, which names the file and the remedy itself."""

    kind: FaultKind
    place: Place
    problem: str
    remedy: str = ""
    quoted: bool = False

    @property
    def summary(self) -> str:
        """The place and the problem."""
        return self.problem if self.quoted else f"{self.place}: {self.problem}"

    @property
    def message(self) -> str:
        """All but the file and the line."""
        return f"{self.place.entry}{': ' * bool(self.place.entry)}{self.problem}. {self.remedy}".rstrip()

    def __str__(self) -> str:
        return f"{self.summary}. {self.remedy}".rstrip()


class FaultError(DatasetError):
    """A fault after which the rest of a file or split cannot be read."""

    def __init__(self, place: Place, problem: str, remedy: str) -> None:
        super().__init__(place, problem, remedy)
        self.place, self.problem, self.remedy = place, problem, remedy

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}. {self.remedy}"


class Faults:
    """Every fault is counted, and the first MAX_LISTED of each kind are kept."""

    def __init__(self) -> None:
        self.counts: Counter[FaultKind] = Counter()
        self._listed: dict[FaultKind, dict[Fault, None]] = defaultdict(dict)

    def add(self, kind: FaultKind, place: Place, problem: str, remedy: str = "", quoted: bool = False) -> None:
        """A fault that is met again, as in an image that two splits share, counts once."""
        fault, listed = Fault(kind, place, problem, remedy, quoted), self._listed[kind]
        if fault not in listed:
            self.counts[kind] += 1
            if len(listed) < MAX_LISTED:
                listed[fault] = None

    def add_rows(
        self,
        kind: FaultKind,
        wrong: NDArray[np.bool_],
        place: Callable[[int], Place],
        problem: str | Callable[[int], str],
        remedy: str = "",
    ) -> None:
        rows = np.flatnonzero(wrong)
        for row in rows[:MAX_LISTED].tolist():
            self.add(kind, place(row), problem if isinstance(problem, str) else problem(row), remedy)
        if len(rows) > MAX_LISTED:
            self.counts[kind] += len(rows) - MAX_LISTED

    def add_error(self, kind: FaultKind, file: Path, error: DarkparseError) -> None:
        """An error that reading `file` raised."""
        if isinstance(error, FaultError):
            self.add(kind, error.place, error.problem, error.remedy)
        else:
            self.add(kind, Place(file), str(error).removesuffix("."), quoted=True)

    def adopt_stopping(self, other: "Faults") -> None:
        for kind in (kind for kind in other.counts if kind.stops):
            for fault in other.of(kind):
                self.add(*fault)
            self.counts[kind] += other.counts[kind] - len(other.of(kind))

    @property
    def stopping(self) -> int:
        """How many of the faults stop the work."""
        return sum(count for kind, count in self.counts.items() if kind.stops)

    def of(self, kind: FaultKind) -> list[Fault]:
        return list(self._listed.get(kind, ()))

    def __iter__(self) -> Iterator[Fault]:
        return (fault for kind in FaultKind for fault in self.of(kind))

    def enforce(self, dataset: Path) -> None:
        """Raise one error for all faults that stop the work. Failing that, warn of each other kind."""
        if total := self.stopping:
            in_turn = zip_longest(*(self.of(kind)[:_NAMED_IN_AN_ERROR] for kind in FaultKind if kind.stops))
            first = [fault for turn in in_turn for fault in turn if fault][:_NAMED_IN_AN_ERROR]
            raise DatasetError(str(first[0]) if total == 1 else _summary(first, total, dataset))
        self.warn()

    def warn(self) -> None:
        for kind in filter(self.of, FaultKind):
            fault, others = self.of(kind)[0], self.counts[kind] - 1
            more = f" ({others:,} more like it)" if others else ""
            warn(str(fault._replace(problem=fault.problem + more)))


def _summary(first: list[Fault], total: int, dataset: Path) -> str:
    problems = "; ".join(fault.summary for fault in first)
    more = f"; and {total - len(first):,} more" if total > len(first) else ""
    remedies = "".join(dict.fromkeys(f"{fault.remedy} " for fault in first if fault.remedy))
    return f"{dataset} has {total:,} faults. {problems}{more}. {remedies}`darkparse check` lists them all."
