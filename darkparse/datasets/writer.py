"""Any dataset as Darknet reads one: images with text labels beside them, their lists, the names and a .data file."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from darkparse.darknet.names import LEFT_OUT, are_numbered, format_names, numbered, numbering
from darkparse.datasets.labels import Classified, Labels
from darkparse.datasets.reader import Dataset, Split, read_dataset
from darkparse.errors import OutputError, logger, warn
from darkparse.files.paths import StrPath, user_path
from darkparse.progress import progress_bar
from darkparse.sources.images import read_image, write_image

_SPLITS: tuple[Split, ...] = ("train", "valid", "test")
_COPIED = {".jpg": ".jpg", ".jpeg": ".jpg", ".png": ".png"}  # every Darknet reads these, and finds their labels


def write_darknet(dataset: StrPath | Dataset, folder: StrPath) -> Path:
    """Copy a dataset into a new folder, which appears only once it is whole, and return its .data file."""
    source, target = read_dataset(dataset), user_path(folder).absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise OutputError(f"{folder} exists already. Give a new or an empty folder.")
    splits, names = _read_splits(source)
    if any(map(str.isspace, str(target))):
        warn(f"{target} has a space, which Darknet drops from a .data file's paths. For Darknet, write elsewhere.")
    is_new = not target.exists()  # one that exists may be a mount point or the working folder, and has to stay
    temporary = (target.parent if is_new else target) / f".{target.name}.{uuid.uuid4().hex[:12]}.part"
    try:
        temporary.mkdir(parents=True)
        texts = {"obj.names": format_names(names)}
        settings = {"classes": len(names), "names": target / "obj.names", "backup": target / "backup"}
        for split, labels in splits.items():
            texts[f"{split}.txt"] = "".join(f"{target / split / name}\n" for name in _copy(labels, temporary / split))
            settings[split] = target / f"{split}.txt"
            if isinstance(labels, Classified):
                texts["labels.list"] = format_names([_tag(number) for number in range(len(names))])
                settings |= {"labels": target / "labels.list", "top": min(len(names), 5)}
        texts["obj.data"] = "".join(f"{key} = {value}\n" for key, value in settings.items())
        for name, text in texts.items():
            (temporary / name).write_bytes(text.encode(errors="surrogateescape"))
        (temporary / "backup").mkdir()
        if is_new:
            temporary.rename(target)
        else:
            for path in list(temporary.iterdir()):
                path.rename(target / path.name)
    except OSError as cause:
        raise OutputError(f"Cannot write {folder}: {cause.strerror}. Check the path and the free space.") from None
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    if ignored := sum(int(labels.ignored.sum()) for labels in splits.values() if isinstance(labels, Labels)):
        logger.info(f"Left out {ignored:,} difficult or crowd boxes, which Darknet's format cannot mark.")
    if source.layout.class_folders:
        warn("The images of class_folders are left out. Add that key to the new .data file.")
    logger.info(f"Wrote {user_path(folder) / 'obj.data'}.")
    return target / "obj.data"


def _read_splits(dataset: Dataset) -> tuple[dict[Split, Labels | Classified], Sequence[str]]:
    """With one numbering of the classes, though each split may list its own."""
    present = [split for split in _SPLITS if split in dataset.layout.splits] or [_SPLITS[0]]
    read = dataset.labels if dataset.has_boxes(present[0]) else dataset.classes
    listed = [read(split).names for split in present]
    if all(map(are_numbered, listed)):
        names = numbered(max(map(len, listed)))
    else:
        names = []
        for own in listed:
            number_of = numbering(names)
            names += [name for name in own if number_of(name) == LEFT_OUT]
    return {split: read(split, names) for split in present}, names


def _copy(labels: Labels | Classified, folder: Path) -> Iterator[str]:
    """Yields each image's new name. A number leads it, since images from several folders may share a name."""
    folder.mkdir()
    with progress_bar(len(labels), "images", folder.name) as advance:
        for number, image in enumerate(labels.images):
            if isinstance(labels, Classified):
                stem = f"{number:06}_{_tag(int(labels.class_id[number]))}"
            else:
                stem = f"{number:06}_{''.join(c if c.isascii() and c.isalnum() else '_' for c in image.stem[:100])}"
                _, class_id, box, ignored = labels[number]
                rows = zip(class_id[~ignored], box[~ignored], strict=True)
                lines = (f"{own} {x:.8f} {y:.8f} {width:.8f} {height:.8f}\n" for own, (x, y, width, height) in rows)
                (folder / f"{stem}.txt").write_bytes("".join(lines).encode())
            copy = folder / f"{stem}{_COPIED.get(image.suffix.lower(), '.png')}"
            if image.suffix.lower() in _COPIED:
                shutil.copyfile(image, copy)
            else:
                write_image(copy, read_image(image))
            yield copy.name
            advance(1)


def _tag(class_id: int) -> str:
    """Darknet takes a classifier's label from any part of the path, so no tag may hold another."""
    return f"class{class_id:06}"
