"""Reading a split for a detector, from a catalogue or from label files, with every check that `eval` makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darkparse.datasets.agreement import Version, differing
from darkparse.datasets.assembling import Reading, assemble, sound_rows
from darkparse.datasets.catalogues import images_of, read_catalogue, unread_labels_near
from darkparse.datasets.classes import ClassList, find_class_list
from darkparse.datasets.faults import FaultKind, Faults, Place
from darkparse.datasets.forms.gathering import Gathered
from darkparse.datasets.forms.recognising import CATALOGUE_FORMS, CSV
from darkparse.datasets.image_checks import checked_sizes
from darkparse.datasets.images import Image, images_in
from darkparse.datasets.label_files import LabelFiles, check_sharing, find_label_files, gather
from darkparse.datasets.labels import Indices


@dataclass(frozen=True)
class BoxReader:
    """`listed` is the dataset's own class list and `wanted` a model's. The rest are as in `Dataset.labels`."""

    faults: Faults
    listed: ClassList | None
    wanted: Sequence[str] | None
    decode: bool
    boxless: bool

    def from_label_files(self, images: Sequence[Image]) -> Reading:
        files, *others = find_label_files(images) or [[None] * len(images)]
        unlabelled = [image for image, path in zip(images, files, strict=True) if image.exists and not path]
        self._note_unlabelled(unlabelled, images, "has no .txt, .xml or .json file beside it or in labels/")
        check_sharing(images, files, self.faults)
        return self._read(images, gather(files, self.faults), self._list_among(files), files, others)

    def from_catalogue(self, path: Path, subset: str | None, folder: Path | None) -> Reading:
        """`folder` is the one that the user gave, if it was not the file itself. Its label files must then agree."""
        catalogue = read_catalogue(path, self.faults, subset)
        images = images_of(catalogue, path, self.faults)
        if folder and CATALOGUE_FORMS[path.suffix.lower()] == CSV:  # it has no rows for images without objects
            in_rows = {image.path.absolute() for image in images}
            unlabelled = [image for image in images_in(folder) if image.path.absolute() not in in_rows]
            images += unlabelled
            self._note_unlabelled(unlabelled, images, f"has no row in {path}")
        others = find_label_files(images) if folder else []
        own = catalogue.classes or self.listed
        return self._read(images, catalogue.gathered, own, [str(path)] * len(images), others)

    def _read(
        self,
        images: Sequence[Image],
        gathered: Gathered,
        own: ClassList | None,
        files: LabelFiles,
        others: Sequence[LabelFiles],
    ) -> Reading:
        sizes = checked_sizes(images, self.faults, decode=self.decode)
        rows = sound_rows(gathered, images, sizes, boxless=self.boxless)
        first = Version(rows, list(gathered.names), own and own.names)
        for other_files in others:
            self._compare(first, files, other_files, images, sizes)
        return assemble(gathered, rows, images, sizes, own, self.wanted)

    def _compare(
        self, first: Version, files: LabelFiles, other_files: LabelFiles, images: Sequence[Image], sizes: Indices
    ) -> None:
        other, listed = gather(other_files, Faults()), self._list_among(other_files)
        second = Version(sound_rows(other, images, sizes), list(other.names), listed and listed.names)
        self.faults.adopt_stopping(other.faults)  # the others are about labels that are not used
        del other  # it can be large
        # A file with a fault of its own differs for that reason.
        faulty = {
            str(fault.place.file)
            for fault in self.faults
            if fault.kind.stops and fault.kind != FaultKind.TWO_LABEL_FILES
        }
        both = [at for at, path in enumerate(other_files) if path and not faulty & {path, files[at]}]
        for number in differing(first, second, both, sizes):
            problem = f"this and {files[number]} both label {images[number].path.name}, and differ"
            remedy = "Keep one kind of label file, and move the other away."
            self.faults.add(FaultKind.TWO_LABEL_FILES, Place(Path(other_files[number] or ""), 1), problem, remedy)

    def _list_among(self, files: LabelFiles) -> ClassList | None:
        """labelImg and `detect` leave their class list among the label files, or in the folder at their top."""
        first = next(filter(None, files), None)
        return self.listed or (find_class_list(_up_to_labels(Path(first).parent)) if first else None)

    def _note_unlabelled(self, unlabelled: Sequence[Image], images: Sequence[Image], lack: str) -> None:
        """A few such images are backgrounds, as in AlexeyAB's Darknet."""
        if len(unlabelled) <= len(images) / 2:
            for image in unlabelled:
                taken = f"{image.path.name} {lack}, so it is taken to hold no objects"
                self.faults.add(FaultKind.NO_LABEL_FILE, image.place, taken)
        elif error := unread_labels_near(unlabelled[0].path.parent):
            self.faults.add_error(FaultKind.NO_LABELS, unlabelled[0].path, error)
        else:
            self.faults.add(
                FaultKind.NO_LABELS,
                unlabelled[0].place,
                f"{unlabelled[0].path.name} {lack}; {len(unlabelled):,} of {len(images):,} images have none",
                "Put the labels there, with an empty file for an image without objects. "
                "If they are all in one JSON, XML or CSV file, give that.",
            )


def _up_to_labels(folder: Path) -> list[Path]:
    return [folder, *(parent for parent in folder.parents[:4] if parent.name.lower() == "labels")]
