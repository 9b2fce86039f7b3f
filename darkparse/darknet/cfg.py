"""The text of a cfg or .data file: sections of `key=value` lines, each read as meant or as Darknet reads it."""

import difflib
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, fields
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from darkparse.errors import CfgError

MAX_CFG_BYTES = 1_000_000

Positive = Annotated[int, range(1, 2**31)]
Count = Annotated[int, range(2**31)]
Extent = Annotated[int, range(1, 4097)]  # of a kernel, a stride or a dilation

_Record = TypeVar("_Record")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
_COMMENT = re.compile(r"#|;|//")
_SYNONYMS = {
    "silu": "swish", "sigmoid": "logistic", "leakyrelu": "leaky", "lrelu": "leaky", "identity": "linear",
    "hardtanh": "hardtan", "hardmish": "hard_mish", "hardswish": "hswish",
}  # fmt: skip
_REMARK_AFTER_NUMBER = re.compile(r"\s[(A-Za-z]")


@dataclass(frozen=True)
class CfgLine:
    key: str
    value: str
    line: int

    def __str__(self) -> str:
        return shorten(f"{self.key}={self.value.strip()}")


@dataclass(frozen=True)
class Section:
    """`entries` maps a lower-case key to every line that sets it. `header` is the line that opened the section."""

    name: str
    header: str
    source: str
    line: int
    entries: dict[str, list[CfgLine]] = field(default_factory=dict)

    def place(self, key: str = "") -> str:
        """`file:line` of a key, or of the section if that key is not set."""
        return f"{self.source}:{self.entries[key][0].line if key in self.entries else self.line}"

    def error(self, message: str, key: str = "") -> CfgError:
        return CfgError(f"{self.place(key)}: {message}")

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        """The evident meaning of a key, as type `kind`. As in Darknet, the first line that sets it wins."""
        if key not in self.entries:
            return default
        try:
            return _as_meant(self.entries[key][0].value, kind)
        except ValueError as problem:
            raise self.error(f"{self.entries[key][0]}: {problem}", key) from None

    def read(self, record: type[_Record], *, as_darknet: bool = False) -> _Record:
        """Fill a dataclass whose fields are named after keys, and whose annotations say what each may hold."""
        values = {}
        for key, (name, kind) in keys_of(record).items():
            if not as_darknet and key in self.entries:
                values[name] = self.get(key, kind)
            elif entry := next((entry for entry in self.entries.get(key, ()) if _squeeze(entry.key) == key), None):
                try:
                    values[name] = _as_darknet(entry.value, kind)
                except ValueError as problem:
                    raise self.error(str(problem), key) from None
        return record(**values)

    def check_keys(self, record: type, ignored: Collection[str]) -> Iterator[str]:
        """Warnings about keys that are unknown or repeated with another value. A typo that matters is an error."""
        used = keys_of(record)
        for key, (first, *repeats) in self.entries.items():
            if key in used:
                if other := next((entry for entry in repeats if _bare(entry.value) != _bare(first.value)), None):
                    yield f"{self.source}:{other.line}: {other} is ignored, because {first} on line {first.line} wins."
            elif key not in ignored:
                yield self._unknown_key(key, record, ignored)

    def _unknown_key(self, key: str, record: type, ignored: Collection[str]) -> str:
        used, entry = keys_of(record), self.entries[key][0]
        likely = next(iter(difflib.get_close_matches(key[:40], [*used, *ignored], 1, 0.75)), None)
        problem = f"[{self.name}] has no key '{shorten(entry.key)}'"
        if likely in used and likely not in self.entries:
            name, kind = used[likely]
            if self.get(key, kind) != getattr(record, name):
                raise self.error(
                    f"{problem}. If you meant '{likely}', correct it; if the weights were trained with this line, "
                    "Darknet ignored it, so delete it.",
                    key,
                )
        return f"{self.place(key)}: {problem}, so it is ignored." + (f" Did you mean '{likely}'?" if likely else "")


def parse(text: str, source: str, *, headless: bool = False) -> tuple[list[Section], list[CfgLine]]:
    """The sections, and the lines that are neither header, setting nor comment. A .data file is `headless`."""
    sections = [Section("data", "", source, 1)] if headless else []
    strays = []
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip().lstrip("\ufeff")
        key, equals, value = line.partition("=")
        if not line or _COMMENT.match(line):
            continue
        if header := re.match(r"\[([^\]]*)\]", line):
            sections.append(Section(_squeeze(header[1]).lower(), _squeeze(raw), source, number))
            if "=" in _COMMENT.split(line)[0]:
                raise sections[-1].error(f"'{shorten(line)}' has a setting beside the header. Give each its own line.")
        elif line.startswith("["):
            raise CfgError(f"{source}:{number}: '{shorten(line)}' lacks its closing bracket. Add it.")
        elif not sections:
            raise CfgError(
                f"{source}:{number}: '{shorten(line)}' comes before any section, but a cfg starts with [net]. "
                "Check that this is the model's cfg."
            )
        elif not equals or _COMMENT.search(key):
            strays.append(CfgLine(line, "", number))
        elif _bare(value):
            # Darknet deletes spaces and tabs only, so the key keeps any other blank that it was typed with.
            entry = CfgLine(raw.partition("=")[0].strip(" \t"), value, number)
            sections[-1].entries.setdefault("".join(key.split()).lower(), []).append(entry)
    return sections, strays


def _keys_of(record: Any) -> dict[str, tuple[str, Any]]:
    """Each key of a dataclass, with its field's name and type. The field `from_` is the key `from`."""
    hints = get_type_hints(record, include_extras=True)
    return {item.name.rstrip("_"): (item.name, _without_none(hints[item.name])) for item in fields(record)}


keys_of: Callable[[type], dict[str, tuple[str, Any]]] = cache(_keys_of)


def shorten(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


def _without_none(kind: Any) -> Any:
    optional = get_origin(kind) in (Union, UnionType)
    return next(option for option in get_args(kind) if option is not NoneType) if optional else kind


def _squeeze(text: str) -> str:
    return text.replace(" ", "").replace("\t", "")


def _bare(value: str) -> str:
    return _COMMENT.split(value, 1)[0].strip().rstrip(", \t")


def _as_meant(value: str, kind: Any) -> Any:
    if kind is str:  # a path, in which # and ; count as comments only after a blank
        return re.split(r"\s[#;]", value.strip(), maxsplit=1)[0].strip().rstrip(",").strip("\"'")
    text = _bare(value)
    if get_origin(kind) is Literal:
        if text.lower() not in get_args(kind):
            raise ValueError(_unknown_word(text.lower(), get_args(kind)))
        return text.lower()
    text = _REMARK_AFTER_NUMBER.split(text, 1)[0].strip()
    if get_origin(kind) is tuple:
        return tuple(_as_meant(item, get_args(kind)[0]) for item in text.replace(",", " ").split())
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"'{shorten(text)}' is not a number. Write one, with a point for decimals.")
    return _checked(float(text), kind)


def _unknown_word(word: str, known: tuple[str, ...]) -> str:
    """A similar name is often another function, as selu is to silu, so the advice starts from what was trained."""
    fallback, synonym = known[0], _SYNONYMS.get(re.sub(r"[-_ ]", "", word))
    if synonym in known:
        other = f"If another program trained them, write {synonym}, which is the same function."
    else:
        close = difflib.get_close_matches(word[:40], known, 1, 0.78)
        other = f"If it is a typo made since, did you mean {close[0]}?" if close else f"It knows {', '.join(known)}."
    own = f"If Darknet trained the weights so, write {fallback}."
    return f"Darknet does not know this word and takes {fallback}. {own} {other}"


def _as_darknet(value: str, kind: Any) -> Any:
    if kind is str:
        return _as_meant(value, kind)  # with a wrong path Darknet stops, so it has no reading of its own
    text = _squeeze(value)
    if get_origin(kind) is Literal:
        return text if text in get_args(kind) else get_args(kind)[0]  # the first word is Darknet's fallback
    if get_origin(kind) is tuple:
        return tuple(_as_darknet(item, get_args(kind)[0]) for item in text.split(","))
    prefix = (_NUMBER if kind is float else _INTEGER).match(text)
    return _checked(float(prefix[0]) if prefix else 0.0, kind)


def _checked(number: float, kind: Any) -> float | int | bool:
    if not math.isfinite(number) or abs(number) > 1e30:
        raise ValueError("this number is too large. Correct it.")
    if kind is float:
        return number
    if not number.is_integer():
        raise ValueError("this must be a whole number. Correct it.")
    allowed = get_args(kind)[1] if get_origin(kind) is Annotated else range(-(2**31), 2**31)
    if int(number) not in allowed:
        raise ValueError(f"this must be from {allowed[0]:,} to {allowed[-1]:,}. Correct it.")
    return bool(number) if kind is bool else int(number)
