"""A dataset's images, from a folder, a list or the names in a catalogue."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from darkparse.darknet.cfg import shorten
from darkparse.datasets.faults import FaultKind, Faults, Place
from darkparse.errors import DatasetError
from darkparse.sources.addresses import is_address, without_secrets
from darkparse.sources.lists import read_list
from darkparse.sources.mentions import IMAGE_FOLDERS, FolderContents, resolve
from darkparse.sources.searching import files_in
from darkparse.sources.suffixes import IMAGE_SUFFIXES, suffix_of


class Image(NamedTuple):
    """`place` is the file and line that mention it, or else its own path."""

    path: Path
    place: Place
    exists: bool = True


def is_image(name: str) -> bool:
    return suffix_of(name) in IMAGE_SUFFIXES


def images_in(folder: Path) -> list[Image]:
    """Every image under a folder, or under its images/ if it has one."""
    paths = filter(is_image, files_in(str(FolderContents().find(folder, *IMAGE_FOLDERS) or folder)))
    if images := [Image(path, Place(path)) for path in map(Path, paths)]:
        return images
    raise DatasetError(f"{folder} holds no images. Give the folder that does, or a list of them.")


def images_listed(path: Path, roots: Sequence[Path], faults: Faults) -> list[Image]:
    if not (rows := read_list(path, roots, DatasetError)):
        raise DatasetError(f"{path}:1: this list is empty. Write the path of one image on each line.")
    return [_image(mention, Place(path, line), found, faults) for mention, line, found in rows]


def images_mentioned(mentions: Sequence[tuple[str, Place]], roots: Sequence[Path], faults: Faults) -> list[Image]:
    paths = resolve([mention for mention, _ in mentions], roots)
    return [_image(mention, place, found, faults) for (mention, place), found in zip(mentions, paths, strict=True)]


def _image(mention: str, place: Place, found: Path | None, faults: Faults) -> Image:
    if found:
        return Image(found, place)
    shown = without_secrets(mention) if is_address(mention) else mention
    problem = f"there is no image {shown if is_image(shown) else repr(shorten(shown))}"
    faults.add(FaultKind.MISSING_PICTURE, place, problem, "Correct the path or remove it.")
    return Image(Path(shown.replace("\\", "/")), place, exists=False)
