"""What a job is asked to do, checked as far as that can be without its sources and model."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

from darkparse.darknet.sizes import Size
from darkparse.detection.criteria import DEFAULT_CONF, DEFAULT_HIER, DEFAULT_IOU, DEFAULT_OVERLAP, Classes, Conf
from darkparse.errors import UsageError
from darkparse.files.paths import StrPath, user_path
from darkparse.outputs.format_choice import DETECTION_FORMATS, FOLDER_FORMATS, choose_format
from darkparse.outputs.results import is_device
from darkparse.tracking.counting import Line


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
    track: bool = False
    lines: str | Sequence[float] | Sequence[str | Sequence[float]] = ()
    results: StrPath | None = None
    format: str | None = None
    coco_ids: StrPath | None = None
    error_lines: bool = False
    output: StrPath | None = None
    crops: StrPath | None = None
    show: bool = False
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
        self.track = self.track or bool(self.counted_lines)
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
    def counted_lines(self) -> list[Line]:
        is_one = isinstance(self.lines, str) or any(isinstance(item, Real) for item in self.lines)
        lines: Sequence[Any] = [self.lines] if is_one else self.lines
        return [Line.of(line) for line in lines]
