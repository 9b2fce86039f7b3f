"""Telling which input a source in earlier results stands for, however either is spelled."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from darkparse.errors import OutputError
from darkparse.sources.addresses import is_address, is_named_with_another_key, key_path, without_digest
from darkparse.sources.listing import Input


class Spellings:
    """`keys` has a key for each input, and `earlier` the sources that the results have under each key."""

    def __init__(self, inputs: Sequence[Input], sources: Sequence[str], results: Path) -> None:
        self._real_folder: Callable[[str], str] = cache(os.path.realpath)
        addresses = [origin for origin in inputs if is_address(origin.location)]
        renamed = _under_another_key(addresses, sources, results)
        self.earlier: dict[str, list[str]] = {}
        for source in sources:
            self.earlier.setdefault(renamed.get(source) or self._key(source), []).append(source)
        self.keys = [self._key(origin.name) for origin in inputs]

    @property
    def are_all_new(self) -> bool:
        return self.earlier.keys().isdisjoint(self.keys)

    @property
    def may_grow(self) -> bool:
        """Whether inputs that are all new are more of the same job, and not the old ones under other names."""
        folders = {os.path.dirname(key) for key in self.keys}  # noqa: PTH120
        return any(
            os.path.dirname(key) in folders or not os.path.isabs(key) or Path(key).exists()  # noqa: PTH117, PTH120
            for key in self.earlier
        )

    def _key(self, source: str) -> str:
        if is_address(source) or source.isdecimal():
            return source
        folder, name = os.path.split(source)
        return os.path.normcase(os.path.join(self._real_folder(folder), name))  # noqa: PTH118


def is_relative(source: str) -> bool:
    return not (is_address(source) or source.isdecimal() or os.path.isabs(source))  # noqa: PTH117


def _under_another_key(addresses: Sequence[Input], sources: Sequence[str], results: Path) -> dict[str, str]:
    """Today's name for each stream that was logged under another key, as in a fresh container.

    Anything else that could be one of the inputs is refused, as it would be done twice.
    """
    alike: dict[str, list[Input]] = defaultdict(list)
    for origin in addresses:
        alike[without_digest(origin.name)].append(origin)
    renamed = {}
    for source in filter(is_named_with_another_key, sources if addresses else ()):
        if origins := alike.get(without_digest(source)):
            if any(origin.kind != "stream" for origin in origins) or len(origins) > 1:
                raise OutputError(
                    f"{results} names its addresses with another key. Copy address.key from the cache folder of that "
                    f"run to {key_path()}, or start afresh with --overwrite alone."
                )
            renamed[source] = origins[0].name
    return renamed
