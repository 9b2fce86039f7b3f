"""Run the shell and Python examples of the README and the docs, on small stand-ins for the files that they name.

A page's examples run in order, in one folder. `<!-- not run: REASON -->` before an example leaves it out. A text
block straight after an example is what it must print, word for word, where `...` stands for anything.
For any other output, `<!-- printed by: COMMAND -->` before a text or JSON block gives the command that is to print it.
It runs in an empty folder, and $DATA is the folder of reference data.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from darkparse.darknet.reader import parse_network
from darkparse.sources.images import write_image
from darkparse.zoo.bundled import CFG_FOLDER
from tests.nets import noise_image, write_model
from tools import command_reference
from tools.conformance import ROOT

README = ROOT / "README.md"
PAGES = {path: path.read_text("utf-8") for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLE = re.compile(
    r"^(<!-- not run: [^\n]+ -->\n+)?```(sh|python)\n(.*?)^```(?:\n+```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)
PRINTED_BY = re.compile(r"^<!-- printed by: (.+?) -->\n+```(?:text|json)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NEXT_EXAMPLE = "<next example>"


def environment(**more):
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **more}


def pages_with(pattern):
    return pytest.mark.parametrize(
        "page", [page for page, text in PAGES.items() if re.search(pattern, text)], ids=lambda page: page.name
    )


def says(printed, shown):
    pattern = ".*".join(map(re.escape, map(str.strip, " ".join(shown.split()).split("..."))))
    return re.fullmatch(pattern, " ".join(printed.split()))


def narrowed(name, classes=None):
    """A bundled cfg with a sixteenth of its filters and a short schedule, so that examples run in a moment."""
    text = (CFG_FOLDER / f"{name}.cfg").read_text()
    text = re.sub(r"filters=(32|64|128|256|512|1024)\n", lambda match: f"filters={int(match[1]) // 16}\n", text)
    text = re.sub(r"max_batches=\d+", "max_batches=4", text).replace("batch=64", "batch=8")
    if classes:
        text = text.replace("classes=80", f"classes={classes}").replace("filters=425", f"filters={5 * (5 + classes)}")
    return text


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    for stem, text in {
        "yolov2": narrowed("yolov2"),
        "my": narrowed("yolov2", 2),
        "darknet19": narrowed("darknet19"),
    }.items():
        random = np.random.RandomState(0)
        arrays = [
            random.uniform(*((0.5, 1) if name in ("scale", "variance") else (-0.1, 0.1)), shape).ravel()
            for placed in parse_network(text, stem).layers
            for name, shape in placed.stored.items()
        ]
        write_model(folder, text, np.concatenate(arrays), stem)
    shutil.copy(CFG_FOLDER / "coco.names", folder)
    (folder / "my.names").write_text("qr\nbarcode\n")
    listed = [f"dataset/images/{number}.jpg" for number in range(16)]
    for seed, name in enumerate(["image.jpg", "dog.jpg", "photos/a.jpg", "photos/b.jpg", *listed]):
        write_image(folder / name, noise_image(160, 120, seed))
    (folder / "dataset/labels").mkdir()
    for number in range(len(listed)):
        (folder / f"dataset/labels/{number}.txt").write_text(f"{number % 2} 0.5 0.5 {0.1 + number / 20:.2f} 0.3\n")
    (folder / "train.txt").write_text("\n".join(listed[:12]))
    (folder / "valid.txt").write_text("\n".join(listed[12:]))
    (folder / "obj.data").write_text("classes=2\ntrain=train.txt\nvalid=valid.txt\nnames=my.names\n")
    video = cv2.VideoWriter(str(folder / "street.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (160, 120))
    for seed in range(6):
        video.write(noise_image(160, 120, seed))
    video.release()
    for name in ("weights", "examples", "cfg"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("node_modules"))
    return folder


@pytest.mark.slow
@pages_with(EXAMPLE)
def test_examples_run(page, stand_ins, tmp_path):
    folder = shutil.copytree(stand_ins, tmp_path / "page")
    script = ["import subprocess"]
    examples = [example for skipped, *example in EXAMPLE.findall(PAGES[page]) if not skipped]
    for language, code, _ in examples:
        shell = ["bash", "-eo", "pipefail", "-c", code.replace("uv run ", "")]
        script.append(f"print({NEXT_EXAMPLE!r}, flush=True)")
        script.append(code if language == "python" else f"subprocess.run({shell!r}, check=True)")
    (tmp_path / "examples_of_page.py").write_text("\n".join(script))
    command = [sys.executable, tmp_path / "examples_of_page.py"]
    result = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
    for (_, code, shown), printed in zip(examples, result.stdout.split(NEXT_EXAMPLE)[1:], strict=True):
        assert not shown or says(printed, shown), f"{code}\nprints\n\n{printed}\nbut the page shows\n\n{shown}"


@pytest.mark.slow
@pages_with(PRINTED_BY)
def test_other_output_is_as_shown(page, request, tmp_path):
    data = {"DATA": str(request.getfixturevalue("shared") / "data")} if "$DATA" in PAGES[page] else {}
    for command, shown in PRINTED_BY.findall(PAGES[page]):
        shell = ["bash", "-c", command]
        done = subprocess.run(shell, cwd=tmp_path, env=environment(**data), capture_output=True, text=True, timeout=300)
        assert says(done.stdout, shown), (
            f"{command}\nprints\n\n{done.stdout}{done.stderr}\nbut the page shows\n\n{shown}"
        )


def links_of(page):
    """Each link within the repository, as a file and the heading in it, if it names one."""
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        yield (page.parent / target).resolve() if target else page, heading


def headings_of(page):
    """As GitHub spells them in an address."""
    titles = re.findall(r"^#+ (.+)", PAGES[page], re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pages_with(r"\]\(")
def test_links_lead_somewhere(page):
    links = list(links_of(page))
    assert [target for target, _ in links if not target.exists()] == []
    assert [
        f"{target.name}#{heading}" for target, heading in links if heading and heading not in headings_of(target)
    ] == []


def test_the_readme_leads_to_every_page():
    assert PAGES.keys() - {target for target, _ in links_of(README)} == {README}


def test_the_command_reference_is_what_help_prints():
    assert PAGES[command_reference.PAGE.resolve()] == command_reference.page(), "Run python -m tools.command_reference"
