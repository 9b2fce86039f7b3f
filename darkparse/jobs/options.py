"""What a job is asked to do, checked as far as that can be without its sources and model."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from darkparse.darknet.sizes import Size
from darkparse.detection.criteria import DEFAULT_CONF, DEFAULT_HIER, DEFAULT_IOU, DEFAULT_OVERLAP, Classes, Conf
from darkparse.errors import UsageError
from darkparse.files.paths import StrPath, user_path
from darkparse.outputs.format_choice import DETECTION_FORMATS, FOLDER_FORMATS, choose_format
from darkparse.outputs.results import is_device
from darkparse.tracking.places import Coordinates, Places, SceneLayout

if TYPE_CHECKING:
    from darkparse.outputs.preview import Preview


@dataclass(eq=False, repr=False)  # a source may hold a password
class JobOptions:
    """Named as the options of `darkparse detect`. With neither `results` nor `format`, no results are written."""

    sources: StrPath | int | Sequence[StrPath | int]
    _: KW_ONLY
    conf: Conf = DEFAULT_CONF
    iou: float = DEFAULT_IOU
    hier: float = DEFAULT_HIER
    classes: Classes | None = None
    tile: Size | None = None
    overlap: float = DEFAULT_OVERLAP
    top: int = 5
    every: int = 1
    skip_still: bool = False
    track: bool = False
    lines: Coordinates | Places = ()
    zones: Coordinates | Places = ()
    roi: Coordinates | Places = ()
    events: StrPath | None = None
    results: StrPath | None = None
    format: str | None = None
    coco_ids: StrPath | None = None
    error_lines: bool = False
    output: StrPath | None = None
    crops: StrPath | None = None
    best_crop: bool = False
    show: bool = False
    preview: "int | str | Preview | None" = None
    labels: bool = True
    line_width: int | None = None
    blur: bool = False
    resume: bool = False
    overwrite: bool = False
    ray: str | None = None
    ray_device: str = "auto"
    ray_threads: int | None = None

    def __post_init__(self) -> None:
        for source in self.given_sources:
            if not isinstance(source, str | os.PathLike | int):
                raise UsageError(
                    f"A job takes paths, URLs and cameras, not {type(source).__name__}. For that, use `stream`."
                )
        self.format = choose_format(self.format, self.results_path, DETECTION_FORMATS)
        self.track = self.track or self.best_crop or self.layout.counts
        prints_results = self.format and self.format not in FOLDER_FORMATS and not self.results
        can_resume = self.format == "jsonl" and self.results_path and not is_device(self.results_path)
        for clash, complaint in (
            (self.every < 1, f"every must be 1 or more, not {self.every}."),
            (self.resume and not can_resume, "--resume continues a job whose --results are a jsonl file."),
            (
                str(self.results).endswith(("/", os.sep)) and self.format not in FOLDER_FORMATS,
                f"--results {self.results} names a folder, but {self.format} results are one file. Give its name.",
            ),
            (self.results == "-", "Results go to standard output unless --results names a file. Leave it out."),
            (self.output == "-", "Images and video cannot go to standard output. Give -o a file or a folder."),
            (self.ray and self.show, "--show needs the frames on this machine. Leave out --ray."),
            (self.ray and self.preview is not None, "--preview needs the frames on this machine. Leave out --ray."),
            (self.best_crop and not self.crops, "--best-crop chooses among the crops. Add --crops FOLDER."),
            (self.events and not self.layout.counts, "Events happen at lines and zones. Add --line or --zone."),
            (self.events and not self.events_format, f"--events {self.events} must end in .jsonl or .csv, or be -."),
            (
                self.events == "-" and prints_results,
                "Events and results cannot both go to standard output. Give --events or --results a file.",
            ),
            (self.coco_ids and self.format != "coco", "--coco-ids is for --format coco."),
            (
                self.error_lines and (self.format != "jsonl" or self.results),
                "--error-lines is for --format jsonl on standard output.",
            ),
        ):
            if clash:
                raise UsageError(complaint)

    @cached_property
    def given_sources(self) -> list[StrPath | int]:
        return [self.sources] if isinstance(self.sources, str | os.PathLike | int) else list(self.sources)

    @cached_property
    def results_path(self) -> Path | None:
        return user_path(self.results) if self.results else None

    @cached_property
    def events_format(self) -> str | None:
        suffix = Path(self.events or "").suffix.lower()
        return "csv" if suffix == ".csv" else "jsonl" if suffix in ("", ".jsonl", ".ndjson", ".log") else None

    @cached_property
    def layout(self) -> SceneLayout:
        return SceneLayout(self.lines, self.zones, self.roi)
