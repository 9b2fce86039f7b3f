import re
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.darknet.layers.heads import Yolo
from darkparse.darknet.reader import MAX_LAYERS, parse_network, read_network
from darkparse.errors import CfgError, DarkparseWarning, ModelError
from darkparse.zoo.bundled import CFG_FOLDER
from tests.nets import BASE_CFG, weights_bytes, write_model

pytestmark = pytest.mark.filterwarnings("error")

NET = "[net]\nwidth=64\nheight=32\nchannels=3\n"
CONV = "[convolutional]\nfilters=4\nsize=3\npad=1\nactivation=leaky\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "my.cfg").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_network(tmp_path / "my.cfg")

    return read


def meaning(network):
    return network.input, network.letter_box, [placed.layer for placed in network.layers]


BASE = meaning(parse_network(BASE_CFG, "base"))


@pytest.mark.parametrize(
    "text",
    [
        BASE_CFG.replace("filters=14", "filters=14 #(2+5)*2").replace("width=64", "width=64#900#416"),
        BASE_CFG.replace("filters=14", "filters=14 (two classes)").replace("size=8", "size=8.0 // wide"),
        BASE_CFG.replace("\n", "\r\n"),
        BASE_CFG.replace("\n", "\r"),
        BASE_CFG.replace("\n\n", "\n").rstrip(),
        BASE_CFG.replace("=", "\t= ").replace("\n", " \t\n  "),
        BASE_CFG.replace("2,2", "2, 2,"),
        BASE_CFG.replace("\n", " # note\n"),
        BASE_CFG.replace("[convolutional]", "[conv]").replace("[net]", "; old\n[ network ]"),
        BASE_CFG.replace("[region]", "[Region]").replace("softmax", "Softmax"),
        BASE_CFG.replace("filters", "Filters"),
        BASE_CFG.replace("stride=8", "stride=8\nGroups=1\nfilters=14\npad="),
        BASE_CFG.upper(),
        BASE_CFG.replace("linear", "linear # note").encode("utf-8-sig"),
        BASE_CFG.encode("utf-16"),
        ("# größer\n" + BASE_CFG).encode("cp1252"),
        ("# 模型\n" + BASE_CFG).encode("gbk"),
    ],
)
def test_read_as_meant_where_darknet_agrees_or_cannot_load(read, text):
    assert meaning(read(text)) == BASE


@pytest.mark.parametrize(
    ("old", "new", "meant", "darknet"),
    [
        ("activation=linear", "activation=linear # note", "activation=linear", "activation=relu"),
        ("activation=linear", "activation=Leaky", "activation=leaky", "activation=relu"),
        ("activation=linear", "Activation=linear", "activation=linear", "activation=logistic"),
        ("stride=8", "Stride=8", "stride=8", "stride=1"),
        ("width=64", "width=8e1", "width=80", "width=8"),
        ("anchors=1,1,2,2", "anchors=1,1 2,2", "anchors=1,1,2,2", "anchors=1,12,2"),
        ("anchors", "ANCHORS", "anchors=1,1,2,2", "no anchors"),
        ("channels=3", "channels=3\nLetter_Box=1", "letter_box=1", "letter_box=0"),
    ],
)
def test_both_readings_are_named_where_darknet_computes_something_else(read, old, new, meant, darknet):
    with pytest.raises(CfgError, match=rf"my.cfg:\d+: .*looks like {meant}, but Darknet reads it as {darknet}\."):
        read(BASE_CFG.replace(old, new))


def test_a_trailing_comma_in_a_route_is_layer_0_to_darknet(read):
    with pytest.raises(CfgError, match="looks like layers=-1, but Darknet reads it as layers=-1,0"):
        read(NET + CONV * 2 + "[route]\nlayers=-1,\n")
    assert read(NET + CONV + "[maxpool]\nstride=2\n[route]\nlayers=-1,\n").layers[2].sources == (1,)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BASE_CFG.replace("filters", "filtres"), ":7: .*'filtres'.*'filters'"),
        (BASE_CFG.replace("stride=8", "stride: 8"), ":9: .*no '='"),
        (BASE_CFG.replace("[region]", "region]"), ":12: .*brackets"),
        (BASE_CFG.replace("[region]", "[region"), ":12: .*bracket"),
        (BASE_CFG.replace("[region]", "[regoin]"), r":12: unknown section \[regoin\]. Did you mean \[region\]"),
        (BASE_CFG.replace("linear", "leeky"), ":10: activation=leeky: .*leaky"),
        (BASE_CFG.replace("size=8", "size=eight"), ":8: .*not a number"),
        (BASE_CFG.replace("size=8", "size=2.5"), ":8: .*whole number"),
        (BASE_CFG.replace("stride=8", "stride=0"), ":9: .*from 1 to"),
        (BASE_CFG.replace("size=8", "size=40"), ":8: .*does not fit"),
        (BASE_CFG.replace("classes=2", "classes=1"), r":7: filters=14, but \[region\] on line 12 needs 12"),
        (BASE_CFG.replace("filters=14", "filters=34"), ":7: filters=34, but .* needs 14 .*5 keypoints.*not supported"),
        (BASE_CFG.replace("linear", "hard_swish"), ":10: activation=hard_swish: .*write hswish"),
        (BASE_CFG.replace("1,1,2,2", "1,1"), ":16: anchors has 2 numbers, but this head needs 4"),
        (BASE_CFG.replace("height=32\n", ""), ":1: .*height="),
        (BASE_CFG.replace("size=8", "size=8\ndontload=1"), ":9: dontload=1"),
        (BASE_CFG.replace("size=8", "size=8\ncoordconv=1"), ":9: coordconv=1"),
        (BASE_CFG + "tree=9k.tree\n", ":17: the tree file 9k.tree is missing"),
        (BASE_CFG + CONV, ":17: .*a head"),
        (BASE_CFG * 2, r":17: this is a second \[net\]"),
        (NET + CONV + "[route]\nlayers=1\n", ":11: .*earlier layer"),
        (NET + CONV + "[route]\nlayers=-2\n", ":11: .*earlier layer"),
        (NET + CONV + "[maxpool]\nstride=2\n[route]\nlayers=0,1\n", ":13: .*cannot join 64x32x4 with 32x16x4"),
        ("\n\n<!DOCTYPE html>\n<html>", ":1: this is a web page.*raw link"),
        ("classes = 1", r":1: .*starts with \[net\]"),
        ("", r":1: there is no \[net\]"),
        (weights_bytes(), ":1: this is a binary file"),
        (BASE_CFG.replace("64", "2000000000"), ":2: .*over the limit"),
        (NET + "[convolutional]\nfilters=2000000000\n", ":5: .*over the limit"),
        (NET + "[connected]\noutput=100000000\n", ":5: .*parameters, over the limit"),
        (NET + "[dropout]\n" * (MAX_LAYERS + 1), "limit of 5,000 layers"),
        (BASE_CFG + "#" * 1_000_000, " is over the limit of 1,000,000 bytes"),
    ],
    ids=lambda value: value[:40] if str(value).startswith(":") else "",
)
def test_errors_give_line_and_cause(read, text, cause):
    with pytest.raises(CfgError, match=r"my\.cfg.*" + cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (BASE_CFG.replace("filters=14", "filters=14\nfilters=21"), ":8: filters=21 is ignored, because filters=14"),
        (BASE_CFG.replace("2,2", "2,2,3,3"), ":16: anchors has 6 numbers"),
        (BASE_CFG.replace("1,1,2,2", "106,85,154,97"), ":16: these anchors look like pixels"),
        (BASE_CFG + "© 2019 GitHub, Inc.\nTerms\n", ":17: .*no setting"),
        (BASE_CFG + "jiter=.3\n", ":17: .*Did you mean 'jitter'"),
    ],
)
def test_warnings(read, text, warning):
    with pytest.warns(DarkparseWarning, match=warning):
        assert read(text).layers[0].layer.filters == 14


@pytest.mark.parametrize("name", ["head", "hswish"])
def test_a_head_with_keypoints_is_refused_as_such(shared, name):
    with pytest.raises(CfgError, match="5 keypoints"):
        read_network(shared / f"cases/keypoints/{name}.cfg")


def test_a_repeated_training_key_is_no_news(read):
    assert meaning(read(BASE_CFG.replace("width", "batch=1\nbatch=64\nwidth"))) == BASE


def test_defaults_are_darknets(read):
    conv, head = read(NET + "[convolutional]\nfilters=25\n[yolo]\nanchors=3,4\n").layers
    assert (conv.layer.size, conv.layer.stride, conv.layer.margin, conv.layer.activation) == (1, 1, 0, "logistic")
    assert head.layer == Yolo(classes=20, num=1, anchors=(3, 4), scale_x_y=1, new_coords=False, beta_nms=0.6)


def test_the_stride_is_that_of_the_coarsest_map(read):
    down_and_up = "[maxpool]\nstride=8\n[upsample]\n[convolutional]\nfilters=25\n[yolo]\nanchors=3,4\n"
    assert read(NET + down_and_up).stride == 8


def test_connected_weights_fix_the_size(read):
    assert read(NET + CONV + "[avgpool]\n[connected]\n").resized(96).size == (96, 96)
    with pytest.raises(ModelError, match="runs only at 64x32"):
        read(NET + CONV + "[connected]\n").resized(96)


@pytest.mark.parametrize(("name", "file_bytes"), [("yolov2", 203_934_260), ("yolov2-tiny", 44_948_600)])
def test_official_weights_fit_the_bundled_cfgs(name, file_bytes):
    assert file_bytes - 4 * read_network(CFG_FOLDER / f"{name}.cfg").parameter_count in (16, 20)


@pytest.mark.parametrize("path", sorted(CFG_FOLDER.glob("*.cfg")), ids=lambda path: path.stem)
def test_bundled_cfgs_are_darknets_networks(shared, path):
    original = "alexeyab/yolo-voc.2.0" if path.stem == "yolov2-paper-voc" else f"pjreddie/{path.stem}"
    assert meaning(read_network(path))[2] == meaning(read_network(shared / f"conformance/{original}.cfg"))[2]


@given(st.lists(st.sampled_from(["", " ", "\t", "  \t"]), min_size=64, max_size=64), st.sampled_from(["\n", "\r\n"]))
def test_blanks_never_change_the_meaning(tmp_path_factory, blanks, newline):
    spaced = re.sub(r"[=,\n]", lambda match: blanks[match.start() % 64] + match[0] + blanks[match.end() % 61], BASE_CFG)
    path = tmp_path_factory.getbasetemp() / "spaced.cfg"
    path.write_bytes(spaced.replace("\n", newline).encode())
    with warnings.catch_warnings(action="error"):
        assert meaning(read_network(path)) == BASE


@pytest.mark.parametrize(
    ("old", "new", "advice", "trap"),
    [
        ("=linear", "=silu", "Darknet trained the weights so, write relu.*write swish", "selu"),
        ("=linear", "=sigmoid", "write logistic", "swish"),
        ("[region]", "[concat]", r"\[route\]", "connected"),
    ],
)
def test_a_word_from_another_framework_is_not_taken_for_a_typo(tmp_path, old, new, advice, trap):
    with pytest.raises(CfgError, match=advice) as refusal:
        read_network(write_model(tmp_path, BASE_CFG.replace(old, new)))
    assert trap not in str(refusal.value)
