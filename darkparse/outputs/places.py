"""Where each input's outputs go."""

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from darkparse.errors import OutputError, warn
from darkparse.files.paths import StrPath
from darkparse.messages import counted
from darkparse.sources.listing import Input


@dataclass(frozen=True)
class OutputNames:
    """Names each input by its path below `base`, the deepest folder that holds them all, so that no two are alike."""

    base: str

    @classmethod
    def of(cls, inputs: Iterable[Input]) -> "OutputNames":
        files = [origin for origin in inputs if origin.is_file]
        folders = {os.path.dirname(origin.location) for origin in files} | {origin.root for origin in files}  # noqa: PTH120
        try:
            return cls(os.path.commonpath([absolute(folder) for folder in folders if folder is not None]))
        except ValueError:  # no files, or files on several drives
            return cls("")

    def name(self, origin: Input) -> Path:
        if origin.kind == "camera":
            return Path(f"camera-{origin.name}")
        if not origin.is_file:
            place = re.sub(r"[\W_]+", "-", origin.name.partition("://")[2]).strip("-")
            return Path(f"{place[:50]}-{zlib.crc32(os.fsencode(origin.name)):08x}")
        path = absolute(origin.own_path)
        return Path(os.path.relpath(path, self.base) if self.base else path.replace(":", "", 1).lstrip("\\/"))


def absolute(path: StrPath) -> str:
    """Without `..`, but with links left as they are: a user knows a file by the name that they gave."""
    return os.path.abspath(path)  # noqa: PTH100


def file_name(text: str) -> str:
    """Users' text as the name of one file or folder, on any system."""
    return re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", text)[:60].strip(". ") or "_"


def refuse_sharing(outputs: Iterable[tuple[Path, str]]) -> None:
    """Stop if two things, each named by its string, would be written to one file."""
    owners: dict[str, str] = {}
    for path, owner in outputs:
        if (other := owners.setdefault(absolute(path), owner)) != owner and absolute(other) != absolute(owner):
            raise OutputError(f"{other} and {owner} would both be written to {path}. Rename one, or run them apart.")


def outside_of(folder: Path, inputs: Sequence[Input]) -> Sequence[Input]:
    """Without what a search found in an output folder below the searched one, such as the copies of another machine."""
    if not folder.is_dir():
        return inputs
    real = folder.resolve()

    @cache
    def is_inside(root: str, parent: str) -> bool:
        return Path(root).resolve() in real.parents and Path(parent).resolve().is_relative_to(real)

    outside = [one for one in inputs if not (one.root and is_inside(one.root, os.path.dirname(one.location)))]  # noqa: PTH120
    if not outside:
        return inputs
    if inside := len(inputs) - len(outside):
        warn(f"Passed over {counted(inside, 'file')} in {folder}, as the output goes there.")
    return outside
