import pytest

import darkparse
from darkparse.errors import ModelError
from darkparse.zoo.bundled import CFG_FOLDER, WEIGHTS_FOLDER
from darkparse.zoo.locate import ModelFiles, locate
from tests.nets import write_model


@pytest.fixture
def cfg(here):
    return write_model(here)


def test_with_no_model_the_three_ways_on_are_shown(here):
    (here / "foreign.onnx").write_bytes(b"")
    with pytest.raises(ModelError, match=r"convert.*-m yolov2.*-m codes"):
        locate()


def test_the_default_is_the_variable_or_else_the_one_converted_model(cfg, monkeypatch):
    darkparse.convert(cfg, output="first.onnx")
    assert locate().model.name == "first.onnx"
    darkparse.convert(cfg, output="second.onnx")
    with pytest.raises(ModelError, match=r"first.onnx, second.onnx"):
        locate()
    monkeypatch.setenv("DARKPARSE_MODEL", "second.onnx")
    assert (locate().model.name, locate("first.onnx").model.name) == ("second.onnx", "first.onnx")
    with pytest.raises(ModelError, match="holds its own weights"):
        locate("first.onnx", "base.weights")


def test_a_cfg_and_its_weights_are_found_from_either_and_in_either_order(cfg):
    weights = cfg.with_suffix(".weights")
    assert locate(cfg) == locate(weights) == locate(weights, cfg) == ModelFiles(cfg, weights)


def test_missing_weights_list_likely_files(cfg, here):
    (here / "backup").mkdir()
    (here / "backup/other.weights").touch()
    cfg.with_suffix(".weights").rename("backup/base_best.weights")
    with pytest.raises(ModelError, match=r"such as backup.base_best.weights\.$"):
        darkparse.load("base.cfg")


def test_names_of_models(here):
    assert locate("codes") == ModelFiles(WEIGHTS_FOLDER / "codes.cfg", WEIGHTS_FOLDER / "codes.weights")
    assert locate("yolov2", "mine.weights").model == CFG_FOLDER / "yolov2.cfg"
    assert locate("yolov2.cfg") == ModelFiles(CFG_FOLDER / "yolov2.cfg")  # only a bare name downloads
    with pytest.raises(ModelError, match=r"neither a file nor.*yolov4-tiny"):
        locate("yolov5")
    write_model(here).rename("yolov2")
    assert str(locate("yolov2").model) == "yolov2"


def test_each_source_of_names_wins_over_the_next(cfg, here):
    assert darkparse.load(cfg).names == ("0", "1")
    (here / "three.names").write_text("a\nb\nc\n")
    for stem in ("beside", "base"):
        (here / f"{stem}.names").write_text(f"{stem}\nb\n")
        assert darkparse.load(cfg).names[0] == stem
    (here / "listed.txt").write_text("listed\nb\n")
    (here / "obj.data").write_text("names = listed.txt\n")
    assert darkparse.load(cfg, data="obj.data").names[0] == "listed"
    assert darkparse.load(cfg, data="obj.data", names="beside.names").names[0] == "beside"
    assert darkparse.load(darkparse.convert(cfg), names=["given", "b"]).names[0] == "given"


def test_names_are_not_guessed_between_two_files_nor_taken_with_the_wrong_count(cfg, here):
    for stem in ("one", "two"):
        (here / f"{stem}.names").write_text("a\nb\n")
    assert darkparse.load(cfg).names == ("0", "1")
    with pytest.raises(ModelError, match="3 names"):
        darkparse.load(cfg, names=["a", "b", "c"])


def test_a_runs_folder_names_the_models_in_it(here):
    (here / "run").mkdir()
    (here / "run/my.cfg").touch()
    with pytest.raises(ModelError, match=r"is a folder.*my\.cfg"):
        locate("run")
