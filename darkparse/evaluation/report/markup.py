"""Writing HTML. Whatever comes from users goes through `text`, or is an attribute's value."""

import html
from typing import NamedTuple

from darkparse.messages import printable

_LONGEST = 160


class Section(NamedTuple):
    anchor: str
    link: str
    heading: str
    body: str

    def __str__(self) -> str:
        return tag("section", tag("h2", self.heading), self.body, id=self.anchor)


def text(value: object) -> str:
    plain = str(value)
    return html.escape(printable(plain if len(plain) <= _LONGEST else f"{plain[:40]}...{plain[43 - _LONGEST :]}"))


def tag(name: str, /, *children: str, **attributes: object) -> str:
    """`children` are markup already. `class_` and `data_x` stand for `class` and `data-x`, and None for nothing."""
    pairs = ((key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items() if value is not None)
    opening = name + "".join(f' {key}="{html.escape(str(value))}"' for key, value in pairs)
    return f"<{opening}>{''.join(children)}</{name}>"
