"""The one rule for what an output may replace, applied before any work is done."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from darkparse.errors import OutputError
from darkparse.files.paths import StrPath, user_path
from darkparse.files.record import Kind, is_ours


class OutputGuard:
    """An input is never replaced. Another file is if it is empty or our own output of that kind, or on `overwrite`."""

    def __init__(self, inputs: Iterable[StrPath | None], overwrite: bool = False) -> None:
        self._inputs, self.overwrite = inputs, overwrite
        self._writable: set[Path] = set()

    def check(
        self, output: StrPath, kind: Kind | Callable[[Path], bool] | None = None, remedy: str = "Choose another path"
    ) -> Path:
        """The path to write, with `~` expanded. Without a `kind`, even our own file is kept."""
        path = user_path(output)
        if not self.check_place(path) or self.overwrite or not path.stat().st_size:
            return path
        if kind and (is_ours(path, kind) if isinstance(kind, str) else kind(path)):
            return path
        what = "would be lost"
        if isinstance(kind, str):
            what = f"is not {'an' if kind == 'image' else 'a'} {kind} as darkparse left it"
        raise OutputError(f"{path} exists and {what}. {remedy}, or replace it with --overwrite.")

    def check_place(self, path: Path) -> bool:
        """Stop if `path` is an input or cannot be written. Returns whether a file is there."""
        if not os.path.exists(path):  # noqa: PTH110  (never raises)
            self.check_folder(path.parent)
            return False
        self.refuse_input(path)
        if not path.is_file():
            raise OutputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
        return True

    def refuse_input(self, path: Path) -> None:
        """Stop if `path` is an input under any name."""
        if (identity := _identity(path)) and identity in self._identities:
            raise OutputError(f"{path} is also an input and would be overwritten. Choose another output path.")

    def check_folder(self, folder: Path) -> None:
        """Stop unless files can be made in `folder`, which need not exist yet."""
        if folder in self._writable:
            return
        nearest = next(filter(os.path.exists, (folder, *folder.absolute().parents)), folder)
        if not nearest.is_dir():
            raise OutputError(f"Cannot write in {folder}: {nearest} is not a folder. Choose another place.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise OutputError(f"Cannot write in {folder}: Permission denied. Choose another place.")
        self._writable.add(folder)

    @cached_property
    def _identities(self) -> set[tuple[int, int] | None]:
        """Worked out only once an output exists, as there may be millions of inputs."""
        return {_identity(user_path(path)) for path in self._inputs if path}


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
