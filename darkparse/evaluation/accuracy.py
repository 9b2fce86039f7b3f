"""A classifier's answers against its images' classes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from darkparse.datasets.labels import Classified, Indices


class ClassAccuracy(NamedTuple):
    name: str
    images: int
    top1: float | None


@dataclass(frozen=True)
class Accuracy:
    """A classifier's figures: the share of images whose class is its first answer, or among its first five."""

    top1: float
    top5: float
    images: int
    classes: tuple[ClassAccuracy, ...] = field(repr=False)
    size: tuple[int, int] | None = None
    ms_per_image: float | None = None

    def as_dict(self) -> dict[str, Any]:
        """What `eval --format json` prints."""
        return vars(self) | {"classes": [one._asdict() for one in self.classes]}


def accuracy(truth: Classified, ranked: Indices) -> Accuracy:
    """`ranked` has each image's first five answers."""
    right = ranked == truth.class_id[:, None]
    totals = np.bincount(truth.class_id, minlength=len(truth.names)).tolist()
    firsts = np.bincount(truth.class_id[right[:, 0]], minlength=len(truth.names)).tolist()
    classes = tuple(
        ClassAccuracy(name, total, first / total if total else None)
        for name, total, first in zip(truth.names, totals, firsts, strict=True)
    )
    return Accuracy(float(right[:, 0].mean()), float(right.any(1).mean()), len(truth), classes)
