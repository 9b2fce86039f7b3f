import ast
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import darkparse
from darkparse.detection.decoder import Decoder
from darkparse.doctor import cases as fixtures
from darkparse.doctor.cases import missing_box
from darkparse.errors import DarkparseError, ModelError
from darkparse.graph.metadata import read_body
from tests import spots
from tests.nets import BASE_CFG, CASES, noise_image, write_case, write_model

FORMAT_1 = Path(__file__).with_name("format-1.onnx")  # never write this file again: users hold others like it
RELEASED = Path(__file__).with_name("written-by-0.1")  # nor these: tests/spots.py's detector, with idle layers added


@pytest.fixture
def converted(tmp_path):
    return darkparse.convert(write_model(tmp_path), output=tmp_path, names=["cat", "dog"])


def edit(path, **changes):
    model = onnx.load(path)
    entries = {entry.key: entry.value for entry in model.metadata_props} | changes
    onnx.helper.set_model_props(model, {key: value for key, value in entries.items() if value is not None})
    onnx.save(model, path)


def test_a_file_of_format_1_still_gives_darknets_boxes():
    model, case = darkparse.load(FORMAT_1, tune=False), fixtures.load(CASES / "region-tree.json")
    assert (model.size, model.resize, model.names[-1]) == (tuple(case["input"][:0:-1]), "letterbox", "ünï 8")
    found = Decoder(model.network).candidates(model.forward(fixtures.network_input(case)), 0.01)
    assert missing_box(case, np.column_stack(found[:3])) is None


def test_the_tree_travels_in_the_file(tmp_path):
    cfg, _ = write_case(tmp_path, "region-tree")
    expected = darkparse.load(cfg, tune=False).detect(noise_image(), hier=0.1)
    path = darkparse.convert(cfg, output=tmp_path)
    cfg.with_suffix(".tree").unlink()
    assert list(darkparse.load(path, tune=False).detect(noise_image(), hier=0.1)) == list(expected) != []


def test_names_stay_text_for_darkparse_and_for_ultralytics(tmp_path):
    names = ['it\'s "a"\\', "猫}, 5: __import__('os')"]
    body, metadata = read_body(darkparse.convert(write_model(tmp_path), output=tmp_path, names=names, dynamic=True))
    assert list(body.names) == names
    read = {key: ast.literal_eval(metadata[key]) for key in ("names", "imgsz", "args", "end2end", "stride", "channels")}
    assert read == {
        "names": dict(enumerate(names)),
        "imgsz": [32, 64],
        "args": {"nms": False, "dynamic": True},
        "end2end": False,
        "stride": 8,
        "channels": 3,
    }


def test_a_fixed_size_file_says_when_it_cannot_take_another_size(tmp_path):
    path = darkparse.convert(write_case(tmp_path, "v1-detection")[0], output=tmp_path)
    with pytest.raises(ModelError, match=r"runs only at|is built for"):
        darkparse.load(path, size=128)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"darkparse_format": None}, "was not written by darkparse"),
        ({"darkparse_format": "2"}, "newer darkparse"),
        ({"darkparse_format": "one"}, "is damaged"),
        ({"darkparse_cfg": None}, "lacks 'darkparse_cfg'"),
        ({"darkparse_cfg": "[net]"}, "has changed"),
        ({"darkparse_tree": "a 7"}, "has changed"),
        ({"darkparse_names": '["cat"]'}, "names do not match"),
        ({"darkparse_names": "[" * 100_000}, "is damaged"),
        ({"darkparse_size": "[1e999, 32]"}, "has changed"),
        ({"darkparse_heads": '["nowhere"]'}, "has changed"),
        ({"darkparse_heads": "[[]]"}, "is damaged"),
        ({"darkparse_input": "nowhere"}, "has changed"),
        ({"darkparse_resize": "squash"}, "is damaged"),
        ({"darkparse_precision": "fp8"}, "precision is unknown"),
    ],
)
def test_damaged_metadata_is_named(converted, changes, message):
    edit(converted, **changes)
    with pytest.raises(ModelError, match=message):
        darkparse.load(converted)


def test_names_may_be_edited_but_anchors_may_not(converted):
    edit(converted, darkparse_names='["lion", "wolf"]')
    assert darkparse.load(converted).names == ("lion", "wolf")
    edit(converted, darkparse_cfg=read_body(converted)[0].network.text.replace("2,2", "2,3"))
    with pytest.raises(ModelError, match="has changed"):
        darkparse.load(converted)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "is empty"),
        (lambda data: b"<!DOCTYPE html><html>", "a web page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n", "LFS pointer"),
    ],
)
def test_other_files_get_one_line(cli, converted, content, message):
    converted.write_bytes(content(converted.read_bytes()))
    result = cli("inspect", converted)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("count", "options"),
    [
        (150, {}),
        *(
            pytest.param(1000, options, marks=pytest.mark.slow)
            for options in ({}, {"layout": "end-to-end"}, {"precision": "fp16"})
        ),
    ],
)
def test_a_changed_byte_is_refused_or_changes_no_box(tmp_path, count, options):
    def boxes(path):
        found = darkparse.load(path, tune=False, threads=1, device="cpu").detect(noise_image(), conf=0.1)
        return found.xyxy.tolist(), found.confidence.tolist(), found.class_id.tolist()

    path = darkparse.convert(write_model(tmp_path), output=tmp_path, **options)
    original, expected, random = np.fromfile(path, np.uint8), boxes(path), np.random.RandomState(0)
    assert expected[0]
    for _ in range(count):
        data = original.copy()
        data[random.randint(len(data))] ^= random.randint(1, 256)
        data.tofile(path)
        try:
            assert boxes(path) == expected
        except DarkparseError as error:
            assert "\n" not in str(error)


def test_one_bit_in_a_large_weight_is_noticed(tmp_path):
    cfg = write_model(tmp_path, BASE_CFG.replace("size=8", "size=96\npad=1"), 14 + 14 * 3 * 96 * 96)
    path = darkparse.convert(cfg, output=tmp_path)
    data = bytearray(path.read_bytes())
    assert len(data) > 2**20 and darkparse.load(path).size == (64, 32)
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(ModelError, match="weights have changed"):
        darkparse.load(path)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.onnx")), ids=lambda path: path.stem)
def test_every_kind_of_file_that_version_0_1_wrote_gives_its_boxes(path):
    model = darkparse.load(path, tune=False, device="cpu")
    found = model.detect(spots.spotted(5) + spots.spotted(14, spots.BLUE))
    assert model.body.precision in path.name
    assert sorted((box.name, *np.round(box.xyxy)) for box in found) == [
        ("blue", *spots.box(14)),
        ("red", *spots.box(5)),
    ]


def test_a_renamed_file_is_still_known(converted, tmp_path):
    assert darkparse.load(shutil.copy(converted, tmp_path / "model.bin")).names == ("cat", "dog")
