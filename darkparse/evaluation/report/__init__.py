"""The page that `eval --report` writes: one file of bounded size that needs no server and loads nothing."""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from string import Template

from darkparse.datasets.scoring import Scores
from darkparse.evaluation.accuracy import Accuracy
from darkparse.evaluation.report import figures, gallery
from darkparse.evaluation.report.markup import tag, text
from darkparse.evaluation.review import Review
from darkparse.files.writing import write_whole

PAGE_NAME = "index.html"


def write_report(
    path: Path, result: Scores | Accuracy, review: Review, read: gallery.Read, title: str, about: str
) -> None:
    classes = figures.classes_shown(review)
    sections = [figures.scores(result, classes)]
    if isinstance(result, Scores):
        sections.append(figures.curves(result, classes))
    sections += [figures.confusion(review), *gallery.galleries(review, classes, read)]
    template, style, script = (
        files(__name__).joinpath(f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    page = Template(template).substitute(
        title=text(title),
        about=text(about),
        links="".join(tag("a", section.link, href=f"#{section.anchor}") for section in sections),
        sections="\n".join(map(str, sections)),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_whole(path, page.encode(), "report")
