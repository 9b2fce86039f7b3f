import gzip
import struct

import numpy as np
import pytest

import darkparse
from darkparse.darknet.reader import parse_network, read_network
from darkparse.darknet.weights import read_header, read_weights, write_weights
from darkparse.errors import WeightsError
from tests.nets import BASE_CFG, BASE_FLOATS, CASES, weights_bytes, write_case, write_model
from tools.parity import parity, rows_of

BASE = parse_network(BASE_CFG, "my.cfg")
DEEPER = parse_network(BASE_CFG.replace("[conv", "[convolutional]\nfilters=3\nbatch_normalize=1\n[conv"), "my.cfg")
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 248007048\n"


@pytest.fixture
def read(tmp_path):
    def read(data, network=BASE, **options):
        (tmp_path / "my.weights").write_bytes(data)
        return read_weights(tmp_path / "my.weights", network, **options)

    return read


@pytest.mark.parametrize(("version", "length"), [((0, 1, 0), 10_824), ((0, 2, 0), 10_828), ((0, 2, 5), 10_828)])
def test_both_header_sizes(read, version, length):
    data = weights_bytes(np.arange(BASE_FLOATS), version, seen=640)
    weights = read(data)
    assert (len(data), weights.header.seen) == (length, 640)
    assert weights.layers[0]["bias"].tolist() == list(range(14))
    assert weights.layers[0]["kernel"][13, 2, 7, 7] == BASE_FLOATS - 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (weights_bytes(16 * 193), r"1,544 bytes too large .*12,372 .*10,828 .*classes=3 \(filters=16\)"),
        (weights_bytes(12 * 193), r"too small .*classes=1 \(filters=12\)"),
        (weights_bytes()[:4000], r"too small .*ends in layer 0 \(\[convolutional\] on line 6\)"),
        (weights_bytes() + bytes(4), "4 bytes too large .*another cfg"),
        (weights_bytes()[:15], "inside its header"),
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>", "web page. Download it again"),
        (LFS, "LFS pointer .*248,007,048 bytes.*git lfs pull"),
        (gzip.compress(weights_bytes()), "gzip archive"),
        (b"PK\x03\x04" + bytes(100), "ZIP archive"),
        (b"404: Not Found", "not Darknet weights but text"),
        (BASE_CFG.encode(), "not Darknet weights but text"),
        (weights_bytes([np.nan] + [0] * (BASE_FLOATS - 1)), "NaN or infinity in the bias of layer 0"),
        (weights_bytes([0] * (BASE_FLOATS - 1) + [np.inf]), "NaN or infinity in the kernel of layer 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_files_are_named(read, data, cause):
    with pytest.raises(WeightsError, match=r"my\.weights .*" + cause):
        read(data)


def test_a_backbone_is_only_a_start(read):
    backbone = weights_bytes(np.ones(21))
    with pytest.raises(WeightsError, match="first 1 layers: a backbone"):
        read(backbone, DEEPER)
    assert list(read(backbone, DEEPER, layers=1).layers[0]) == ["bias", "scale", "mean", "variance", "kernel"]


def test_negative_variance(read):
    with pytest.raises(WeightsError, match="negative variance in layer 0"):
        read(weights_bytes(-np.ones(21 + BASE_FLOATS)), DEEPER)


def test_files_from_2015_store_matrices_transposed(read):
    network = parse_network("[net]\nwidth=3\nheight=1\nchannels=1\n[connected]\noutput=2", "old.cfg")
    data = struct.pack("<fffi", 0.001, 0.9, 0.0005, 0) + np.arange(8, dtype="<f4").tobytes()
    assert read(data, network).layers[0]["kernel"].tolist() == [[2, 4, 6], [3, 5, 7]]


@pytest.mark.parametrize("name", ["classifier", "conv-shared", "shortcut-weighted", "v1-detection"])
def test_writing_gives_the_bytes_that_were_read(tmp_path, name):
    original = write_case(tmp_path, name)[0].with_suffix(".weights")
    network = parse_network((CASES / f"{name}.cfg").read_text(), name)
    write_weights(tmp_path / "again.weights", network, read_weights(original, network))
    assert (tmp_path / "again.weights").read_bytes() == original.read_bytes()


@pytest.mark.parametrize("first", [0.0, 0.5])
def test_pytorchs_long_header_under_version_0(tmp_path, first):
    network, values = read_network(write_model(tmp_path)), np.full(BASE_FLOATS, first, "<f4")
    (tmp_path / "a.weights").write_bytes(np.array([0, 0, 0, 640, 0], "<i4").tobytes() + values.tobytes())
    weights = read_weights(tmp_path / "a.weights", network)
    assert weights.header.seen == 640 and (weights.layers[0]["bias"] == first).all()


def test_a_short_header_before_a_bias_of_0_stays_short(tmp_path):
    network = read_network(write_model(tmp_path))
    (tmp_path / "a.weights").write_bytes(weights_bytes(np.arange(BASE_FLOATS), (0, 0, 0)))
    assert read_weights(tmp_path / "a.weights", network).layers[0]["bias"].tolist() == list(range(14))


@pytest.mark.parametrize("first", [0.0, 0.5])
@pytest.mark.parametrize("version", [(0, 0, 0), (0, 2, 0), (0, 2, 5)])
def test_a_header_of_five_int64(read, tmp_path, version, first):
    weights = read(np.array([*version, 9600, 0], "<i8").tobytes() + np.full(BASE_FLOATS, first, "<f4").tobytes())
    assert (weights.layers[0]["kernel"] == first).all()
    assert str(weights.header) == "version {}.{}.{}, 40-byte header, 9,600 images seen".format(*version)
    assert not first or read_header(tmp_path / "my.weights")[1] == 4 * BASE_FLOATS


@pytest.mark.parametrize("header", [bytes(16), bytes(20)])
def test_zeros_after_a_shorter_header_are_weights(read, header):
    values = np.arange(BASE_FLOATS, dtype="<f4") * (np.arange(BASE_FLOATS) >= 6)
    assert read(header + values.tobytes()).layers[0]["bias"].tolist() == values[:14].tolist()


@pytest.mark.slow
def test_a_trained_model_behind_five_int64_gives_darknet_s_boxes(shared, tmp_path):
    cfg = shared / "data/models/yolo-lite-voc/yolo-lite-voc.cfg"
    (tmp_path / "a.weights").write_bytes(
        struct.pack("<5q", 0, 0, 0, 9600, 0) + cfg.with_suffix(".weights").read_bytes()[16:]
    )
    twins, total = parity(
        cfg.stem, lambda rule: rows_of(darkparse.load(cfg, tmp_path / "a.weights", resize=rule, tune=False))
    )
    assert twins == total > 0
