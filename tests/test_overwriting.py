"""Every option that writes, against a user's file, an input, its own earlier output and a second reader."""

import csv
import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from darkparse.cli import main
from tests import spots
from tests.nets import write_model
from tests.training import small

MINE = b"Something that the user made.\n"


class Case(NamedTuple):
    """`words` read `reads` and write `writes`. Run `again`, the output is "replaced", "refused", or quietly "kept"."""

    words: str
    writes: str
    reads: str
    again: str = "replaced"


DETECT = "detect -m spots.cfg"
EVAL = "eval data -m spots.cfg"
TRAIN = "train small.cfg data --iterations 1 --threads 1 -o run"
CASES = [
    Case(f"{DETECT} in/0.png", "0.detections.jpg", "in/0.png"),
    *(Case(f"{DETECT} in/0.png -o out.{kind}", f"out.{kind}", "in/0.png") for kind in ("png", "bmp", "webp", "tif")),
    Case(f"{DETECT} in -o out", "out/1.png", "in/0.png"),
    *(Case(f"{DETECT} clip.mp4 -o out.{kind}", f"out.{kind}", "clip.mp4") for kind in ("mp4", "mov", "mkv", "avi")),
    Case(f"{DETECT} in --crops out", "out/red/1.png-1.jpg", "in/0.png"),
    Case(f"{DETECT} clip.mp4 --crops out", "out/red/clip.mp4-000001-1.jpg", "clip.mp4"),
    Case(f"{DETECT} in --results out.jsonl", "out.jsonl", "spots.weights", "refused"),
    Case(f"{DETECT} in --results out.jsonl", "out.jsonl.job", "in/0.png", "refused"),
    Case(f"{DETECT} clip.mp4 --zone 0,0,99%,0,0,99% --events out.csv", "out.csv", "clip.mp4", "refused"),
    Case(f"{DETECT} in --results out.csv", "out.csv", "spots.cfg", "refused"),
    Case(f"{DETECT} in --results out.json", "out.json", "in/1.png", "refused"),
    Case(f"{DETECT} list.txt --results out.json --format coco", "out.json", "list.txt", "refused"),
    Case(f"{DETECT} in --results out.txt", "out.txt", "spots.names", "refused"),
    Case(f"{DETECT} in --format yolo --results out", "out/1.txt", "spots.names", "kept"),
    Case(f"{DETECT} in --format voc --results out", "out/1.xml", "in/0.png", "kept"),
    Case(f"{DETECT} in --format coco-dataset --results out", "out/_annotations.coco.json", "in/0.png", "refused"),
    Case("classify in -m hues.cfg --results out.jsonl", "out.jsonl", "hues.names", "refused"),
    Case("convert spots.cfg", "spots.onnx", "spots.weights"),
    Case("convert spots.cfg -o out.onnx", "out.onnx", "spots.names"),
    Case("convert spots.cfg -o out.onnx --for frigate", "out.labels.txt", "spots.names"),
    Case(f"{EVAL} --plot out.png", "out.png", "data/valid/0.png"),
    Case(f"{EVAL} --plot out.pdf", "out.pdf", "spots.weights"),
    Case(f"{EVAL} --report out", "out/index.html", "data/valid/0.png"),
    Case("anchors data -k 2 --plot out.svg", "out.svg", "data/train/0.png"),
    Case("anchors data --cfg small.cfg --plot out.png", "out.png", "small.cfg"),
    Case("new small.cfg --data data -o out.cfg", "out.cfg", "small.cfg"),
    Case(f"{TRAIN} --weights small.weights", "run/small.weights", "small.weights", "refused"),
    Case(TRAIN, "run/small.names", "data/classes.names", "refused"),
    Case("prune wide.cfg data --iterations 1 --threads 1 -o run", "run/wide.weights", "wide.weights", "refused"),
    Case("detector test spots.data spots.cfg spots.weights in/0.png -dont_show", "predictions.jpg", "in/0.png"),
    Case(
        "detector test spots.data spots.cfg spots.weights in/0.png -dont_show -out out.json", "out.json", "spots.data"
    ),
]
EVERY_CASE = [
    pytest.param(case, id=f"{case.words}: {case.writes}", marks=[pytest.mark.slow] * ("data " in case.words))
    for case in CASES
]
every_case = pytest.mark.parametrize("case", EVERY_CASE)


def program(*words):
    """A reader that must have no complaint about the file, which takes the place of {}."""

    def read(path):
        if not shutil.which(words[0]):
            pytest.skip(f"needs {words[0]}")
        result = subprocess.run([word.format(path) for word in words], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")

    return read


def read_csv(path):
    rows = list(csv.reader(path.read_text().splitlines(), strict=True))
    assert len(rows) > 1 and len(set(map(len, rows))) == 1


def read_onnx(path):
    pytest.importorskip("onnx").checker.check_model(path, full_check=True)


IMAGE_MAGICK = program("identify", "-regard-warnings", "-format", "%#", "{}")  # which decodes the pixels
FFPROBE = program("ffprobe", "-v", "warning", "-err_detect", "explode", "-count_frames", "-show_streams", "{}")
READERS = {
    **dict.fromkeys([".jpg", ".png", ".bmp", ".webp", ".tif"], IMAGE_MAGICK),
    **dict.fromkeys([".mp4", ".mov", ".mkv", ".avi"], FFPROBE),
    **dict.fromkeys([".svg", ".xml"], ElementTree.parse),
    **dict.fromkeys([".jsonl", ".job"], lambda path: spots.records(path.read_text())),
    ".json": lambda path: json.loads(path.read_text()),
    ".csv": read_csv,
    ".onnx": read_onnx,
    ".pdf": program("gs", "-q", "-dPDFSTOPONERROR", "-dBATCH", "-dNOPAUSE", "-sDEVICE=nullpage", "{}"),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    spots.write_detector(folder, "red\ngreen\n"), spots.write_classifier(folder)
    spots.write_images(folder / "in", 2), spots.write_video(folder / "clip.mp4", 3)
    small.write_squares(folder / "data", 6, 2)
    text = small.net(batch=2, max_batches=1) + small.POOL * 3 + small.HEAD + small.REGION
    write_model(folder, text, [0.1] * 56, "small")
    wide = "[convolutional]\nfilters=96\nactivation=leaky\n" * 2  # with filters to prune
    values = [number % 7 / 100 for number in range(96 * 4 + 96 * 97 + 14 * 97)]
    write_model(folder, text.replace(small.HEAD, wide + small.HEAD), values, "wide")
    (folder / "list.txt").write_text("in/0.png\n")
    (folder / "spots.data").write_text("classes=2\nnames=spots.names\n")
    return folder


@pytest.fixture
def output(case, originals, here):
    shutil.copytree(originals, here, dirs_exist_ok=True)
    Path(case.writes).parent.mkdir(parents=True, exist_ok=True)
    return Path(case.writes)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_table_has_every_command_that_writes():
    commands = {name: main.get_command(None, name) for name in main.list_commands(None)}
    writing = {name for name, command in commands.items() if any("overwrite" in one.name for one in command.params)}
    assert writing <= {case.words.split()[0] for case in CASES}


@every_case
def test_a_users_file_is_replaced_only_with_overwrite(cli, case, output):
    output.write_bytes(MINE)
    before = contents()
    result = cli(*case.words.split())
    assert "--overwrite" in result.stderr and output.read_bytes() == MINE
    if case.again != "kept":
        assert result.exit_code == 1 and contents() == before and not result.stdout
    assert cli(*case.words.split(), "--overwrite").exit_code == 0 and output.read_bytes() != MINE


@every_case
def test_an_input_is_never_replaced(cli, case, output):
    output.hardlink_to(case.reads)
    before = contents()
    result = cli(*case.words.split(), "--overwrite")
    assert result.exit_code == 1 and "is also an input" in result.stderr and contents() == before


@every_case
def test_our_own_output_is_replaced_unless_it_cost_work(cli, case, output):
    assert cli(*case.words.split()).exit_code == 0
    output.chmod(0o640)
    before = output.stat()
    result = cli(*case.words.split())
    assert result.exit_code == (case.again == "refused") and output.stat().st_mode == before.st_mode
    assert (output.stat().st_mtime_ns != before.st_mtime_ns) == (case.again == "replaced")


@pytest.mark.parametrize("case", [case for case in EVERY_CASE if case.values[0].again == "replaced"])
def test_our_own_output_is_kept_once_it_was_edited(cli, case, output):
    assert cli(*case.words.split()).exit_code == 0
    edited = bytearray(output.read_bytes())
    edited[len(edited) // 2] ^= 1
    output.write_bytes(edited)
    result = cli(*case.words.split())
    assert result.exit_code == 1 and "--overwrite" in result.stderr and output.read_bytes() == edited


@pytest.mark.parametrize("case", [case for case in EVERY_CASE if Path(case.values[0].writes).suffix in READERS])
def test_a_strict_reader_opens_each_output(cli, case, output):
    assert cli(*case.words.split()).exit_code == 0
    READERS[output.suffix](output)


@every_case
def test_a_tilde_is_the_home_folder(cli, case, output, here, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(here))
    words = [f"~/{word}" if Path(word).exists() or word.startswith("out") else word for word in case.words.split()]
    assert cli(*words).exit_code == 0 and output.exists() and not Path("~").exists()
