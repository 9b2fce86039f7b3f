"""Whether two files that label one image say the same. Many datasets keep an original beside its conversion."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darkparse.darknet.name_matching import LEFT_OUT, numbering
from darkparse.datasets.assembling import Rows
from darkparse.datasets.forms.gathering import PLAIN
from darkparse.datasets.labels import Flags, Indices
from darkparse.detection.nms import corners

_PIXELS = 2  # converters round, and Darknet's voc_label.py shifts boxes by one
_BLOCK = 256


class Version(NamedTuple):
    """One kind of labels. `names` are the classes that its rows name, and `listed` those that they number."""

    rows: Rows
    names: Sequence[str]
    listed: Sequence[str] | None


def differing(first: Version, second: Version, numbers: Sequence[int], sizes: Indices) -> Iterator[int]:
    """Those of these images where a box has no twin. A conversion may omit difficult boxes and unlisted classes."""
    known = first.listed or second.listed
    sides = []
    for version in (first, second):
        rows, class_id = version.rows, _common_classes(version, known)
        if not known and bool(first.names) != bool(second.names):
            class_id = np.zeros_like(class_id)  # nothing says which name a number stands for
        elif not known and first.names:
            class_id = _common_classes(version, sorted({*first.names, *second.names}))
        needed = (rows.standing == PLAIN) & (class_id != LEFT_OUT)
        table = np.empty((len(class_id), 5), np.float32)
        table[:, :4], table[:, 4] = corners(rows.box.astype(np.float32)).clip(0, 1), class_id * 2 * _PIXELS
        table[:, :4] *= np.tile(sizes.astype(np.float32), 2)[rows.image_id]
        edges = np.searchsorted(rows.image_id, np.arange(len(sizes) + 1)).tolist()
        sides.append((table, needed, edges))
    for number in numbers:
        (a, a_needed), (b, b_needed) = (
            (table[edges[number] : edges[number + 1]], needed[edges[number] : edges[number + 1]])
            for table, needed, edges in sides
        )
        if sizes[number].all() and not (_all_have_twins(a, a_needed, b) and _all_have_twins(b, b_needed, a)):
            yield number


def _common_classes(version: Version, known: Sequence[str] | None) -> Indices:
    class_id = version.rows.class_id.copy()
    if not known:
        return class_id
    number_of, named = numbering(known), class_id < 0
    if version.listed and version.listed != known:
        in_list = ~named & (class_id < len(version.listed))
        class_id[in_list] = np.array(list(map(number_of, version.listed)))[class_id[in_list]]
    class_id[named] = np.array(list(map(number_of, version.names)), np.int64)[-1 - class_id[named]]
    return class_id


def _all_have_twins(rows: np.ndarray, needed: Flags, others: np.ndarray) -> bool:
    if rows.shape == others.shape and (np.abs(rows - others) <= _PIXELS).all():
        return True
    rows = rows[needed]
    blocks = (rows[start : start + _BLOCK, None] for start in range(0, len(rows), _BLOCK))
    return all((np.abs(block - others) <= _PIXELS).all(2).any(1).all() for block in blocks)
