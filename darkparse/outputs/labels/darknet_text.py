"""Darknet's label files, with the class lists that say what their numbers mean."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from darkparse.darknet.name_matching import CLASS_LIST_FILES, spelling
from darkparse.darknet.names import MAX_NAMES_BYTES, are_numbered, format_names, numbered, read_names
from darkparse.errors import OutputError
from darkparse.files.reading import read_text
from darkparse.files.writing import write_whole
from darkparse.outputs.darknet_json import relative
from darkparse.outputs.frame import Frame
from darkparse.outputs.labels.writer import FileForEach
from darkparse.sources.listing import Input

_TEXT_LIST, _YAML_LIST = "classes.txt", "data.yaml"  # labelImg reads the first, and supervision the second


class DarknetText(FileForEach):
    suffix = ".txt"

    def planned(self, inputs: Iterable[Input]) -> Iterator[tuple[Path, str]]:
        yield self._folder / _TEXT_LIST, "the class list"
        yield from super().planned(inputs)

    def check(self, inputs: Sequence[Input]) -> None:
        """Under a class list of another order, the new labels would mean other classes."""
        for path in (self._folder / name for name in (*CLASS_LIST_FILES, _YAML_LIST)):
            if path.is_file() and not self._agrees(path):
                if not (self._guard.overwrite and self._is_replaceable(path)):
                    overwrite = ", or replace it and the labels with --overwrite" * self._is_replaceable(path)
                    raise OutputError(
                        f"{path} lists other classes than the model's, so the new labels would be misread. "
                        f"Choose another folder{overwrite}."
                    )
                self._guard.refuse_input(path)
        super().check(inputs)

    def _content(self, frame: Frame, image: Path) -> bytes:
        if not self._written:
            self._write_lists()
        size = frame.width, frame.height
        rows = ((box.class_id, *relative(box, size)) for box in frame.detections)
        with_area = (row for row in rows if round(min(row[3:]), 6))
        return "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in with_area).encode()

    def _write_lists(self) -> None:
        settings = yaml.safe_dump({"nc": len(self._names), "names": list(self._names)}, allow_unicode=True)
        for name, text in {_TEXT_LIST: format_names(self._names), _YAML_LIST: settings}.items():
            if not (path := self._folder / name).exists() or not self._agrees(path):
                write_whole(path, text.encode())

    def _agrees(self, path: Path) -> bool:
        """A list may go on after the model's classes, as when a labeller has added some."""
        listed = _settings(path).get("names", ()) if path.name == _YAML_LIST else read_names(path, error=OutputError)
        if isinstance(listed, dict):
            listed = [listed.get(number) for number in numbered(len(listed))]
        if not listed or are_numbered(self._names):
            return True
        return [spelling(str(name)) for name in listed[: len(self._names)]] == list(map(spelling, self._names))

    @staticmethod
    def _is_replaceable(path: Path) -> bool:
        """Only what is written here, and not a YAML that also says where a dataset's splits are."""
        return path.name == _TEXT_LIST or (path.name == _YAML_LIST and set(_settings(path)) <= {"nc", "names"})


def _settings(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_text(path, MAX_NAMES_BYTES, OutputError), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return {}
    return settings if isinstance(settings, dict) else {}
