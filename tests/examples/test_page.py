"""The example page and the page of `serve`, used in Chromium, and their main paths in Firefox too."""

import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import combinations
from pathlib import Path
from threading import Thread

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import darkparse
from tests.examples.running import EACH_KIND, REORG, assert_same, output_of
from tests.nets import write_model
from tools.benchmark_faces import server
from tools.conformance import ROOT
from tools.parity import rows_of

pytestmark = pytest.mark.slow

MODEL, IMAGE = "Converted model", "Image"
CODES = ROOT / "weights/codes.jpg"


BROWSERS = {"Chromium": ("chromium", "google-chrome"), "Firefox": ("firefox", "firefox-esr")}
EACH_BROWSER = pytest.mark.parametrize("browse", BROWSERS, indirect=True)


@pytest.fixture
def browse(request, installed, tmp_path):
    """Takes the steps of browse.js, and gives what the page shows after each. Files with a `failing` suffix get 503."""
    name, unserved = getattr(request, "param", "Chromium"), set()
    if not (browser := next(filter(None, map(shutil.which, BROWSERS[name])), None)):
        pytest.skip(f"needs {name}")

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503) if Path(self.path).suffix in unserved else super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=installed)) as files:
        Thread(target=files.serve_forever, daemon=True).start()

        def browse(*steps, url="http://127.0.0.1:{port}/", width=900, failing=()):
            unserved.update(failing)
            where = url.replace("{port}", str(files.server_port)), str(width)
            words = "node", installed / "browse.js", browser, tmp_path / "screenshot.png", *where
            return output_of(*words, json.dumps(steps, default=str))

        yield browse
        files.shutdown()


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


@EACH_BROWSER
@EACH_KIND
def test_it_shows_darkparse_s_boxes(browse, prepare, name):
    model, image, _ = prepare(name)
    assert_shows(*browse({MODEL: model, IMAGE: image}), model, image)


@EACH_BROWSER
def test_colours_under_transparent_pixels_are_kept(browse, codes, tmp_path):
    colours = Image.open(CODES)
    colours.putalpha(colours.convert("L").point(lambda grey: 255 * (grey < 100)))  # only the ink is opaque
    colours.save(image := tmp_path / "transparent.png")
    assert_shows(*browse({MODEL: codes, IMAGE: image}), codes, image)


@EACH_BROWSER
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


@EACH_BROWSER
def test_it_fits_a_phone(browse, tmp_path):
    model = darkparse.convert("codes", output=tmp_path, names=["quick_response_code", "barcode"])
    Image.open(CODES).resize((4000, 3000)).save(image := tmp_path / "large.jpg")
    (page,) = browse({MODEL: model, IMAGE: image}, width=390)
    assert page["width"] == 390 and len(page["labels"]) == 2
    assert all(left >= 0 and right <= 390 and bottom - top >= 16 for left, top, right, bottom in page["labels"])


def test_it_says_why_it_cannot_start(browse, installed):
    shutil.copytree(ROOT / "examples/javascript", installed / "bare", ignore=shutil.ignore_patterns("node_modules"))
    assert "Run `npm install`" in browse({}, url="http://127.0.0.1:{port}/bare/")[0]["status"]
    assert "http.server" in browse({}, url=(installed / "index.html").as_uri())[0]["status"]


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


@EACH_BROWSER
def test_a_png_whose_exif_follows_its_pixels_is_turned(browse, codes, tmp_path):
    upright, exif = Image.open(CODES).reduce(2), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save(image := tmp_path / "turned.png", exif=exif)
    png = image.read_bytes()
    start = png.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(png[start : start + 4])
    image.write_bytes(png[:start] + png[end:-12] + png[start:end] + png[-12:])  # as ImageMagick writes it
    assert_shows(*browse({MODEL: codes, IMAGE: image}), codes, np.array(upright)[..., ::-1], 0.3)


@EACH_BROWSER
def test_a_webassembly_file_that_did_not_load_is_blamed_and_not_the_model(browse, codes):
    for page in browse({MODEL: codes}, {IMAGE: CODES}, failing=[".wasm"]):
        assert page["status"].startswith("Error: onnxruntime's WebAssembly file did not load. Reload")


@EACH_BROWSER
def test_labels_that_would_collide_are_left_out(browse, tmp_path):
    def shared(a, b):
        return np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))

    model = darkparse.convert("codes", output=tmp_path, names=["quick_response_code", "barcode"])
    cv2.imwrite(image := tmp_path / "crowd.png", np.tile(cv2.imread(str(CODES))[242:482, 646:903], (3, 4, 1)))
    wide, phone = browse({MODEL: model, IMAGE: image}, {"width": 390})
    assert 0 < len(phone["labels"]) < len(wide["labels"]) <= len(wide["boxes"]) == len(phone["boxes"])
    for page in (wide, phone):
        assert not any(shared(*pair) for pair in combinations(page["labels"], 2))
        assert all(shared(label, box) <= shared(box, box) / 2 for label in page["labels"] for box in page["boxes"])


@EACH_BROWSER
def test_12_bit_pixels_and_four_channels_get_a_message(browse, codes, tmp_path):
    pixels = cv2.imread(str(CODES)).astype(np.uint16)
    cv2.imwrite(twelve := tmp_path / "12.png", pixels * 16), cv2.imwrite(full := tmp_path / "16.png", pixels * 257)
    cfg = "[net]\nwidth=8\nheight=8\nchannels=4\n[convolutional]\nfilters=6\n[region]\nclasses=1\nanchors=1,1\n"
    rgba = darkparse.convert(write_model(tmp_path, cfg, [0] * 30), output=tmp_path)
    dark, right, four = browse({MODEL: codes, IMAGE: twelve}, {IMAGE: full}, {MODEL: rgba})
    assert dark["status"].startswith("Error: 12.png: ") and "--pixel-range" in dark["status"]
    assert_shows(right, codes, full)
    assert "takes 4 channels" in four["status"]


@EACH_BROWSER
@pytest.mark.parametrize("width", [900, 390])
def test_the_page_of_serve_names_the_models_and_tries_an_image(browse, tmp_path, width):
    pytest.importorskip("starlette", reason="needs the serve extra")
    other = darkparse.convert("codes", output=tmp_path / "a&b #2.onnx", names=["<b>square", "stripes"])
    (key := tmp_path / "key").write_text("hunter2")
    with server("-m", "codes", "-m", other, "--api-key-file", key) as (port, *_):
        steps = {}, {"API key": "wrong"}, {"API key": "hunter2"}, {IMAGE: key}, {IMAGE: CODES}, {"a&b #2": True}
        locked, wrong, ready, bad, first, second = browse(*steps, url=f"http://127.0.0.1:{port}/", width=width)
    assert "needs its API key" in locked["status"] and "is wrong" in wrong["status"] and "codes" not in wrong["text"]
    assert "codes" in ready["text"] and "a&b #2" in ready["text"] and bad["status"].startswith("Error: The upload")
    assert_shows({"rows": [row[1:] for row in first["rows"]]}, "codes", CODES, 0.6)
    assert sorted(row[1] for row in second["rows"]) == ["<b>square", "stripes"] and second["width"] <= width
    left, top, right, _ = first["figure"]
    drawn = (np.array(first["boxes"][::-1]) - [left, top] * 2) * Image.open(CODES).width / (right - left)
    np.testing.assert_allclose(drawn, np.array([row[3:] for row in first["rows"]], float), atol=1)
