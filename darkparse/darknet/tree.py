"""YOLO9000's class hierarchy."""

from dataclasses import dataclass, field
from itertools import groupby

from darkparse.darknet.cfg import shorten
from darkparse.errors import CfgError

MAX_TREE_BYTES = 10_000_000


@dataclass(frozen=True)
class Tree:
    """Parents come before their children, and a root's parent is -1."""

    names: tuple[str, ...]
    parents: tuple[int, ...]
    source: str = field(default="", compare=False)

    @classmethod
    def parse(cls, text: str, source: str) -> "Tree":
        nodes: list[tuple[str, int]] = []
        for number, line in enumerate(text.split("\n"), 1):
            if not line.strip():
                continue
            try:
                name, parent = line.rsplit(maxsplit=1)
                if not -1 <= int(parent) < len(nodes):
                    raise ValueError
            except ValueError:
                raise CfgError(
                    f"{source}:{number}: '{shorten(line)}' must be a name, then the number of an earlier line "
                    "(counted from 0) or -1."
                ) from None
            nodes.append((name.strip(), int(parent)))
        return cls(tuple(name for name, _ in nodes), tuple(parent for _, parent in nodes), source)

    @property
    def groups(self) -> list[list[int]]:
        """Each run of consecutive nodes with one parent. A group has its own softmax."""
        return [list(run) for _, run in groupby(range(len(self.parents)), self.parents.__getitem__)]

    def __str__(self) -> str:
        return "".join(f"{name} {parent}\n" for name, parent in zip(self.names, self.parents, strict=True))
