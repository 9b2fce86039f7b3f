"""Where annotated images and videos go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from darkparse.errors import OutputError
from darkparse.files.guard import OutputGuard
from darkparse.files.paths import user_path
from darkparse.outputs.format_choice import names_a_format
from darkparse.outputs.places import OutputNames
from darkparse.sources.listing import Input
from darkparse.sources.suffixes import MEDIA_SUFFIXES

WRITTEN_IMAGES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
WRITTEN_VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".avi")


@dataclass(frozen=True)
class Annotated:
    """Where annotated images and videos go: to one file, or to a folder that mirrors the inputs."""

    target: Path
    output_names: OutputNames | None = None

    @classmethod
    def at(cls, output: str, inputs: Sequence[Input], output_names: OutputNames) -> "Annotated":
        """A path is a file's if it has the suffix of an image or video."""
        target = user_path(output)
        suffix = target.suffix.lower()
        if target.is_dir() or output.endswith(("/", "\\")) or suffix not in MEDIA_SUFFIXES:
            if target.is_file() or (names_a_format(target) and not output.endswith(("/", "\\"))):
                raise OutputError(f"{output} is no folder, image or video. Results go to a file with --results.")
            return cls(target, output_names)
        if len(inputs) > 1:
            raise OutputError(f"{len(inputs):,} inputs cannot be saved as {output}. Give -o a folder.")
        if suffix not in (suffixes := _written(inputs[0])):
            raise OutputError(f"{inputs[0].name} cannot be saved as {output}. Use one of {', '.join(suffixes)}.")
        return cls(target)

    def path(self, origin: Input) -> Path:
        path = self.target
        if self.output_names:
            path /= self.output_names.name(origin)
            if path.suffix.lower() not in _written(origin):  # added, not swapped: a.gif must not meet a.jpg
                path = path.with_name(path.name + _written(origin)[0])
        return path.with_stem(f"{path.stem}.from-{origin.start}") if origin.start and not origin.is_file else path

    def planned(self, inputs: Sequence[Input]) -> Iterator[tuple[Path, str]]:
        return ((self.path(origin), origin.name) for origin in inputs)

    def check(self, inputs: Sequence[Input], guard: OutputGuard) -> None:
        for origin in inputs:
            if origin.kind == "image":
                guard.check(self.path(origin), "image")
            else:  # an earlier recording of a live source could not be made again
                guard.check(self.path(origin), "video" if origin.is_file else None)


def _written(origin: Input) -> tuple[str, ...]:
    return WRITTEN_IMAGES if origin.kind == "image" else WRITTEN_VIDEOS
