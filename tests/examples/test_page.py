"""The example page, used in Chromium."""

import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import darkparse
from tests.examples.running import EACH_KIND, REORG, assert_same, output_of
from tools.conformance import ROOT
from tools.parity import rows_of

pytestmark = pytest.mark.slow

MODEL, IMAGE = "Converted model", "Image"
CODES = ROOT / "weights/codes.jpg"


@pytest.fixture
def browse(installed, tmp_path):
    """Takes the steps of browse.js, and gives what the page shows after each."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=installed)) as server:
        Thread(target=server.serve_forever, daemon=True).start()

        def browse(*steps, address="http://127.0.0.1:{port}/", width=900):
            where = address.replace("{port}", str(server.server_port)), str(width)
            words = "node", installed / "browse.js", chromium, tmp_path / "screenshot.png", *where
            return output_of(*words, json.dumps(steps, default=str))

        yield browse
        server.shutdown()


@pytest.fixture
def codes(tmp_path):
    return darkparse.convert("codes", output=tmp_path)


def assert_shows(page, model, image, pixels=0.1, score=0.006):  # the table rounds to 0.1 and 0.01
    model = darkparse.load(model, tune=False)
    shown = [
        {"class_id": model.names.index(label), "confidence": float(confidence), "box": list(map(float, box))}
        for label, confidence, *box in page["rows"]
    ]
    assert_same(shown, rows_of(model)(image), pixels, score)


@EACH_KIND
def test_it_shows_darkparse_s_boxes(browse, prepare, name):
    model, image, _ = prepare(name)
    assert_shows(*browse({MODEL: model, IMAGE: image}), model, image)


def test_colours_under_transparent_pixels_are_kept(browse, codes, tmp_path):
    colours = Image.open(CODES)
    colours.putalpha(colours.convert("L").point(lambda grey: 255 * (grey < 100)))  # only the ink is opaque
    colours.save(image := tmp_path / "transparent.png")
    assert_shows(*browse({MODEL: codes, IMAGE: image}), codes, image)


def test_each_rotation_is_applied(browse, codes, tmp_path):
    steps = []
    for orientation, suffix in [*((number, "webp") for number in range(1, 9)), (5, "png"), (6, "png"), (6, "jpg")]:
        stored = Image.open(CODES).reduce(2).convert("RGB" if suffix == "jpg" else "RGBA")
        (exif := stored.getexif())[ExifTags.Base.Orientation] = orientation
        stored.save(path := tmp_path / f"{orientation}.{suffix}", exif=exif, lossless=True, method=0)
        steps.append({IMAGE: path})
    for step, page in zip(steps, browse({MODEL: codes}, *steps)[1:], strict=True):
        assert_shows(page, codes, np.array(ImageOps.exif_transpose(Image.open(step[IMAGE])))[..., 2::-1], 0.3)


def test_results_follow_the_files_and_only_one_model_is_held(browse, codes, tmp_path):
    renamed = darkparse.convert("codes", output=tmp_path / "renamed.onnx", names=["square", "stripes"])
    pages = browse(
        {MODEL: codes, IMAGE: CODES},
        {"copy": [renamed, codes], MODEL: codes},
        {MODEL: renamed},
        {IMAGE: []},
        {MODEL: []},
    )
    names = [sorted(row[0] for row in page["rows"]) for page in pages]
    assert names == [["barcode", "qr"], ["square", "stripes"], ["square", "stripes"], [], []]
    assert [page["sessions"] for page in pages] == [1, 1, 1, 1, 0]
    assert pages[3]["status"] == "Choose an image."


def test_twelve_megapixels_do_not_freeze_it(browse, tmp_path):
    model = darkparse.convert("codes", output=tmp_path, layout="end-to-end")
    Image.open(CODES).resize((4000, 3000)).save(image := tmp_path / "large.jpg")
    (page,) = browse({MODEL: model, IMAGE: image})
    assert_shows(page, model, image, 1)
    assert page["freeze"] < 3000  # milliseconds; a slow copy took 13,000


def test_it_fits_a_phone(browse, tmp_path):
    model = darkparse.convert("codes", output=tmp_path, names=["quick_response_code", "barcode"])
    Image.open(CODES).resize((4000, 3000)).save(image := tmp_path / "large.jpg")
    (page,) = browse({MODEL: model, IMAGE: image}, width=390)
    assert page["width"] == 390 and len(page["labels"]) == 2
    assert all(left >= 0 and right <= 390 and bottom - top >= 16 for left, top, right, bottom in page["labels"])


def test_it_says_why_it_cannot_start(browse, installed):
    shutil.copytree(ROOT / "examples/javascript", installed / "bare", ignore=shutil.ignore_patterns("node_modules"))
    assert "Run `npm install`" in browse({}, address="http://127.0.0.1:{port}/bare/")[0]["status"]
    assert "http.server" in browse({}, address=(installed / "index.html").as_uri())[0]["status"]


def test_an_error_names_the_file_and_the_cure_and_names_stay_text(browse, prepare, tmp_path):
    model, image, _ = prepare(REORG, names=["<b>&amp;"] * 5)
    raw, content = prepare(REORG, layout="raw")[0], model.read_bytes()
    (newer := tmp_path / "newer.onnx").write_bytes(content.replace(b"_format\x12\x011", b"_format\x12\x019"))
    (cut := tmp_path / "cut.onnx").write_bytes(content[:-100])
    cures = {image: "with `darkparse convert`", raw: "default layout", newer: "newer darkparse", cut: "again"}
    *refusals, unread, named = browse(*({MODEL: path} for path in cures), {MODEL: model, IMAGE: raw}, {IMAGE: image})
    for (path, cure), page in zip([*cures.items(), (raw, "Choose a JPEG")], [*refusals, unread], strict=True):
        assert page["status"].startswith(f"Error: {path.name}: ") and cure in page["status"]
    assert {row[0] for row in named["rows"]} == {"<b>&amp;"}
