"""When two lists of class names mean the same class."""

import re
import unicodedata
from collections.abc import Callable, Sequence

LEFT_OUT = -1
CLASS_LIST_FILES = ("classes.names", "classes.txt", "obj.names", "_darknet.labels")  # as datasets call theirs

# Darknet's coco.names keeps VOC's words for these, where COCO's own files do not.
_SYNONYMS = {"airplane": "aeroplane", "motorcycle": "motorbike", "couch": "sofa", "tv": "tvmonitor"}


def spelling(name: str) -> str:
    """Without what may differ between two names of one class: case, separators and how accents are encoded."""
    bare = re.sub(r"[\s_]|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFC", name).casefold())
    return _SYNONYMS.get(bare, bare)


def numbering(names: Sequence[str]) -> Callable[[str], int]:
    """A function that gives a name's number, or LEFT_OUT. An exact match goes before a loose one."""
    backwards = list(enumerate(names))[::-1]
    exact, loose = {name: at for at, name in backwards}, {spelling(name): at for at, name in backwards}
    return lambda name: exact[name] if name in exact else loose.get(spelling(name), LEFT_OUT)
