import ast
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import darkparse
from darkparse.detection.decoder import Decoder
from darkparse.errors import DarkparseError, ModelError
from darkparse.graph.metadata import read_body
from tests.nets import BASE_FLOATS, CASES, picture, write_case, write_model
from tools import fixtures
from tools.conformance import missing_box

FORMAT_1 = Path(__file__).with_name("format-1.onnx")  # never write this file again: users hold others like it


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
    expected = darkparse.load(cfg, tune=False).detect(picture(), hier=0.1)
    path = darkparse.convert(cfg, output=tmp_path)
    cfg.with_suffix(".tree").unlink()
    assert list(darkparse.load(path, tune=False).detect(picture(), hier=0.1)) == list(expected) != []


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
def test_changed_bytes_end_in_boxes_or_an_error(converted, tmp_path):
    original, random = np.fromfile(converted, np.uint8), np.random.RandomState(0)
    refused = 0
    for _ in range(300):
        data = original.copy()
        data[random.randint(len(data) - 4 * BASE_FLOATS)] = random.randint(256)  # the weights come late
        data.tofile(tmp_path / "changed.onnx")
        try:
            darkparse.load(tmp_path / "changed.onnx", tune=False, threads=1, device="cpu").detect(picture())
        except DarkparseError as error:
            refused += 1
            assert "\n" not in str(error)
    assert refused > 50


def test_a_renamed_file_is_still_known(converted, tmp_path):
    assert darkparse.load(shutil.copy(converted, tmp_path / "model.bin")).names == ("cat", "dog")
