import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import darkparse
from darkparse.darknet.weights import Header, Weights, read_header, read_weights, write_weights
from darkparse.errors import DarkparseError, DarkparseWarning
from darkparse.sources.images import read_image, write_image
from darkparse.training import loop
from darkparse.training.engines.install import NEWEST_PYTHON
from darkparse.training.trainer import Trainer
from tests.training.small import HEAD, POOL, REGION, YOLO, conv, net, seeded, write_squares

BODY = conv(16, stride=2) + POOL + conv(32) + POOL + conv(32, stride=2) + conv(32)
RECIPE = {"learning_rate": 0.003, "burn_in": 3, "max_batches": 12, "hue": 0.02, "exposure": 1.2, "saturation": 1.2}
CFG = (
    net(64, 64, 8, subdivisions=2, mosaic=1, **RECIPE)
    + BODY
    + "[dropout]\nprobability=.1\n"
    + HEAD
    + REGION
    + "random=1\n"
)


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


@pytest.fixture
def cfg(here):
    (here / "toy.cfg").write_text(CFG)
    return here / "toy.cfg"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("head", [REGION, YOLO.format("1,2")], ids=["region", "yolo"])
def test_it_learns_from_nothing_and_leaves_a_model(cli, here, squares, head):
    recipe = RECIPE | {"max_batches": 250, "burn_in": 20, "policy": "steps", "steps": 200, "scales": 0.1}
    (here / "toy.cfg").write_text(net(64, 64, 8, **recipe) + BODY + HEAD + head)
    result = cli("train", "toy.cfg", squares, "-o", "out")
    assert result.exit_code == 0 and not result.stdout
    assert "250/250  loss" in result.stderr and " left  mAP@0.5 " in result.stderr
    endings = (".cfg", ".weights", ".names", ".onnx", "_last.weights", ".checkpoint.npz", ".log.csv", ".chart.png")
    endings += (".batch.jpg",)
    assert set(contents(here / "out")) == {f"toy{ending}" for ending in endings}
    assert read_header(here / "out/toy_last.weights")[0].seen == 250 * 8
    assert read_image(here / "out/toy.chart.png").std() > 0
    log = np.genfromtxt(here / "out/toy.log.csv", delimiter=",", names=True)
    np.testing.assert_allclose(log["box"] + log["object"] + log["class"], log["loss"], rtol=1e-4)
    assert [line.split()[:2] for line in result.stderr.splitlines()[-2:]] == [["red", "8"], ["green", "8"]]
    assert "flat" not in result.stderr
    model = darkparse.load(here / "out/toy.onnx")
    assert model.names == ("red", "green")
    assert darkparse.evaluate(model, squares).map50 == pytest.approx(np.nanmax(log["map50"]), abs=1e-3)
    assert np.nanmax(log["map50"]) > 0.9


def test_a_classifier_learns_from_one_folder_a_class(here, no_chart):
    random = np.random.default_rng(0)
    for split, name, number in np.ndindex(2, 2, 6):
        stripes = np.tile(np.arange(40) // 4 % 2 * 150, (40, 1)) + random.integers(0, 100, (40, 40))
        path = here / "data" / ("train", "val")[split] / ("down", "level")[name] / f"{number}.png"
        write_image(path, (stripes.T if name else stripes).astype(np.uint8))
    recipe = {"learning_rate": 0.05, "max_batches": 40, "angle": 7, "aspect": 0.8, "exposure": 1.2}
    layers = conv(8) + POOL + conv(16) + conv(2, 1, "linear", 0) + "[avgpool]\n[softmax]\n"
    (here / "toy.cfg").write_text(net(32, 32, 8, channels=1, **recipe) + layers)
    trained = darkparse.train("toy.cfg", "data")
    assert trained.best.score == 1
    assert darkparse.load(trained.files.onnx).classify(here / "data/val/level/0.png")[0].name == "level"


def test_ctrl_c_saves_and_resuming_ends_with_the_same_weights(cfg, here, squares, monkeypatch, no_chart):
    whole = darkparse.train(cfg, squares, output="whole", seed=3)
    step = Trainer.step

    def interrupted(self, batches):
        if self._state.iteration == 4:
            signal.raise_signal(signal.SIGINT)
        return step(self, batches)

    monkeypatch.setattr(Trainer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        darkparse.train(cfg, squares, output="parts", seed=3)
    monkeypatch.setattr(Trainer, "step", step)
    assert read_header(here / "parts/toy_last.weights")[0].seen == 5 * 8
    parts = darkparse.train(cfg, squares, output="parts", resume=True)
    assert len({(record.width, record.height) for record in whole.history}) > 1
    assert [record.loss for record in parts.history] == [record.loss for record in whole.history]
    assert parts.files.weights.read_bytes() == whole.files.weights.read_bytes()
    assert (
        darkparse.train(cfg, squares, output="other", seed=4).files.last.read_bytes() != whole.files.last.read_bytes()
    )


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["onnxruntime", "onnxruntime-training"])
def test_a_killed_run_resumes_to_the_same_weights(cfg, here, squares, engine):
    cfg.write_text(CFG.replace("=64", "=160").replace("random=1", "random=1.2"))  # large enough for the kernels
    if engine == "onnxruntime-training" and sys.version_info[:2] > NEWEST_PYTHON:
        pytest.skip("onnxruntime-training has no release for this Python")
    command = [
        sys.executable,
        "-m",
        "darkparse",
        "train",
        cfg,
        squares,
        "--iterations",
        "260",
        "--engine",
        engine,
        "-o",
    ]
    subprocess.run([*command, "whole"], check=True)
    with subprocess.Popen([*command, "parts"]) as child:
        while not (here / "parts/toy.log.csv").exists() and child.poll() is None:
            time.sleep(0.01)
        time.sleep(0.05)
        child.kill()
    assert not (here / "parts/toy.onnx").exists()
    subprocess.run([*command, "parts", "--resume"], check=True)
    for name in ("toy.weights", "toy_last.weights", "toy.onnx"):
        assert (here / "parts" / name).read_bytes() == (here / "whole" / name).read_bytes()


def test_the_best_weights_have_fresh_statistics_and_the_last_have_rolling_ones(cfg, here, squares, no_chart):
    cfg.write_text(net(64, 64, 8, max_batches=1, flip=0) + conv(4, 1, stride=16) + HEAD + REGION + "jitter=0\n")
    network, start = seeded(cfg.read_text())
    write_weights(here / "start.weights", network, start)
    files = darkparse.train(cfg, squares / "train", weights="start.weights").files
    best, last = (read_weights(path, network).layers[0] for path in (files.weights, files.last))
    colour = np.mean([read_image(path)[::16, ::16, ::-1] / 255 for path in squares.glob("train/*.png")], (0, 1, 2))
    np.testing.assert_allclose(best["mean"], best["kernel"][:, :, 0, 0] @ colour, atol=1e-5)
    np.testing.assert_allclose(last["mean"], 0.99 * start.layers[0]["mean"] + 0.01 * best["mean"], atol=1e-3)
    np.testing.assert_array_equal(best["kernel"], last["kernel"])


def test_a_used_folder_and_a_changed_run_are_refused(cli, cfg, here, squares, no_chart):
    assert cli("train", cfg, squares, "-o", "out", "--iterations", 3).exit_code == 0
    before = contents(here / "out")
    (here / "b").mkdir()
    (here / "b/toy.cfg").write_text(CFG.replace("0.003", "0.004"))
    for words, cause in [
        ((cfg, squares), "would be lost. Continue that run with --resume"),
        ((cfg, squares, "--overwrite", "--weights", "out/toy.weights"), "is also an input"),
        ((cfg, squares, "--resume", "--overwrite"), "Give one of them"),
        ((cfg, squares, "--resume", "--seed", 9), "--seed 0"),
        ((cfg, squares, "--resume", "--iterations", 2), "at iteration 3 already"),
        (("b/toy.cfg", squares, "--resume"), "other settings"),
        ((cfg, write_squares(here / "fewer", 5), "--resume"), "other images"),
    ]:
        result = cli("train", *words, "-o", "out")
        assert result.exit_code == 1 and cause in result.stderr
        assert contents(here / "out") == before
    assert cli("train", "out/toy.cfg", squares, "-o", "out", "--resume", "--iterations", 4).exit_code == 0
    assert cli("train", cfg, squares, "-o", "out", "--iterations", 3, "--overwrite").exit_code == 0
    assert contents(here / "out")["toy.weights"] == before["toy.weights"]


def test_a_diverging_run_keeps_its_last_finite_checkpoint(cfg, here, squares, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_PERIOD", 2)
    recipe = {"max_batches": 99, "policy": "steps", "steps": 4, "scales": 1e30}
    cfg.write_text(net(64, 64, 4, **recipe) + BODY + HEAD + REGION)
    with pytest.raises(DarkparseError, match=r"diverged at iteration \d+.*Lower learning_rate"):
        darkparse.train(cfg, squares / "train", output="out")
    assert read_weights(here / "out/toy_last.weights", loop.read_cfg(cfg)).header.seen > 0
    with np.load(here / "out/toy.checkpoint.npz") as archive:
        assert all(np.isfinite(archive[name]).all() for name in archive if name not in ("history", "start"))


def test_frozen_layers_stay_and_stopbackward_lets_go(cfg, here, squares, no_chart):
    start = darkparse.train(cfg, squares, output="start", iterations=3).files.weights
    cfg.write_text(CFG.replace(conv(32), conv(32, stopbackward=5), 1))
    network = loop.read_cfg(cfg)

    def moved(**options):
        last = darkparse.train(cfg, squares / "train", weights=start, overwrite=True, **options).files.last
        pairs = zip(read_weights(start, network).layers, read_weights(last, network).layers, strict=True)
        return [at for at, (old, new) in enumerate(pairs) if any((old[name] != new[name]).any() for name in old)]

    assert moved(iterations=4) == [4, 5, 7]
    assert moved(iterations=5) == [0, 2, 4, 5, 7]
    assert moved(iterations=5, freeze=5) == [5, 7]
    with pytest.warns(DarkparseWarning, match="Layer 0 is frozen, but was not loaded"):
        darkparse.train(cfg, squares, freeze=1, iterations=3, overwrite=True)


@pytest.mark.parametrize(
    ("old", "new", "words", "cause"),
    [
        ("mosaic=1", "adam=1\nclip=1", (), "does not implement adam=1 (line 7), clip=1 (line 8)"),
        ("max_batches=12\n", "", (), "no max_batches"),
        ("subdivisions=2", "subdivisions=16", (), "more than batch=8"),
        ("random=1", "jitter=0.7", (), "jitter=0.7: this must be from 0 to"),
        ("channels=3", "channels=2", (), "needs 1 or 3"),
        ("activation=leaky", "activation=stair", (), "Layer 0, a [convolutional], cannot be trained"),
        (HEAD + REGION, conv(16, 1) + REGION.replace("classes=2", "classes=3"), (), "has 2 classes, but"),
        (
            "width=64\nheight=64\nchannels=3\nbatch=8",
            "width=4096\nheight=4096\nchannels=3\nbatch=4096",
            (),
            "Raise subdiv",
        ),
        ("", "", ("--resume",), "There is no"),
        ("", "", ("--weights", "yolov2-tiny"), "yolov2-tiny.weights is not downloaded"),
        ("", "", ("--weights", "absent.weights"), "absent.weights: No such file"),
        ("", "", ("--freeze", 20), "nothing left to train"),
        ("", "", ("-o", "toy.cfg"), "is a file"),
        ("", "", ("-o", ".", "--overwrite"), "is also an input"),
    ],
)
def test_what_cannot_work_is_named_before_anything_is_written(cli, cfg, here, squares, old, new, words, cause):
    cfg.write_text(CFG.replace(old, new, 1))
    result = cli("train", cfg, squares, *words)
    assert result.exit_code == 1 and cause in result.stderr.splitlines()[-1]
    assert list(here.iterdir()) == [cfg]


@pytest.mark.parametrize("name", [name for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)])
def test_a_signal_saves_and_ends_as_detect_does(cli, cfg, here, squares, monkeypatch, no_chart, name):
    step = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *given: signal.raise_signal(getattr(signal, name)) or step(*given))
    assert cli("train", cfg, squares, "-o", "out").exit_code == 130
    assert read_header(here / "out/toy_last.weights")[0].seen == 8 and (here / "out/toy.onnx").exists()


def test_a_replaced_run_stays_until_the_new_one_saves_and_a_folder_has_one_writer(
    cfg, here, squares, monkeypatch, no_chart
):
    darkparse.train(cfg, squares, output="out", iterations=3)
    before = contents(here / "out")
    monkeypatch.setattr(Trainer, "step", lambda *_: darkparse.train(cfg, squares, output="out", overwrite=True))
    with pytest.raises(DarkparseError, match="Another job is writing"):
        darkparse.train(cfg, squares, output="out", overwrite=True, seed=1)
    assert contents(here / "out") == before


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_an_earlier_release_resumes(here, squares, no_chart, version):
    """Written by darkparse 0.1.0 and 0.2.0, after 2 iterations on these squares."""
    (here / "old.cfg").write_text(net(64, 64, 4, max_batches=4) + conv(4, stride=16) + HEAD + REGION)
    (here / "out").mkdir()
    shutil.copy(Path(__file__).with_name(f"format-{version}.checkpoint.npz"), here / "out/old.checkpoint.npz")
    shutil.copy("old.cfg", "out")
    resumed = darkparse.train("old.cfg", squares, output="out", resume=True, iterations=4)
    whole = darkparse.train("old.cfg", squares, output="whole")
    assert [record.loss for record in resumed.history] == pytest.approx([r.loss for r in whole.history], rel=1e-3)


def test_a_darknet_run_is_taken_up_at_its_seen(cli, cfg, here, squares, no_chart):
    network, weights = seeded(CFG)
    write_weights(here / "backup/toy_last.weights", network, Weights(weights.layers, Header(seen=9 * 8)))
    words = "train", cfg, squares, "--weights", "backup/toy_last.weights"
    assert "To go on from iteration 9 of toy_last.weights, add --resume" in cli(*words, "--iterations", 10).stderr
    assert "is at iteration 9, and the run ends at 8" in cli(*words, "-o", "b", "--resume", "--iterations", 8).stderr
    trained = darkparse.train(cfg, squares, weights="backup/toy_last.weights", output="out", resume=True)
    assert [(record.iteration, record.rate) for record in trained.history] == [(10, 0.003), (11, 0.003), (12, 0.003)]
    assert read_header(trained.files.last)[0].seen == 12 * 8


def test_a_seeded_share_is_held_out_and_listed(cfg, here, squares, no_chart):
    def lists(output, **options):
        files = darkparse.train(cfg, squares / "train", output=output, **options).files
        return [set(path.read_text().splitlines()) for path in (files.train_list, files.valid_list)]

    learnt, held = lists("a", valid=0.25, iterations=3)
    assert len(held) == 6 and not learnt & held and learnt | held == set(map(str, squares.glob("train/*.png")))
    assert lists("a", resume=True, iterations=4) == [learnt, held] != lists("b", valid=0.25, iterations=3, seed=1)
    assert darkparse.evaluate("a/toy.onnx", "a/toy.valid.txt").images == 6


def test_overlapping_splits_are_named(cfg, here, no_chart):
    shutil.copy(write_squares(here / "data", 4, 2) / "train/3.png", here / "data/valid/0.png")
    with pytest.warns(DarkparseWarning, match="1 of the 2 validation images are also trained on"):
        darkparse.train(cfg, "data", iterations=3)


def test_a_flat_loss_is_reported_and_patience_ends_the_run(cli, cfg, here, squares, monkeypatch, no_chart):
    monkeypatch.setattr(loop, "SAVE_PERIOD", 20)
    monkeypatch.setattr("darkparse.training.progress._LEAST_JUDGED", 20)
    text = net(32, 32, 24, max_batches=500, learning_rate=1e-12, flip=0) + conv(4, stride=16, bn=0) + HEAD + REGION
    cfg.write_text(text + "jitter=0\n")
    result = cli("train", cfg, squares, "--patience", 2, "-o", "out")
    assert result.exit_code == 0 and result.stderr.count("The loss is flat") == 1
    assert read_header(here / "out/toy_last.weights")[0].seen == 60 * 24
    assert "Add --valid" in cli("train", cfg, squares / "train", "--patience", 2).stderr


def test_an_image_that_is_cut_short_is_found_before_the_first_step(cli, here, shared):
    case = shared / "cases/train-dies-on-late-picture"
    result = cli("train", case / "m.cfg", case / "pics", "-o", "run")
    assert result.exit_code == 1 and "cut.jpg" in result.stderr and not (here / "run").exists()


def test_deep_images_train_as_their_8_bit_twins_do(cfg, here, no_chart):
    shallow = darkparse.train(cfg, write_squares(here / "data", 4, 2), output="a", iterations=4)
    for path in here.glob("data/*/*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path)).astype(np.uint16) * 4)
    darkparse.train(cfg, "data", output="b", iterations=3, pixel_range=(0, 1020))
    deep = darkparse.train(cfg, "data", output="b", iterations=4, resume=True)
    assert deep.files.last.read_bytes() == shallow.files.last.read_bytes()


def scripted_scores(monkeypatch, pairs):
    """Each validation gives the next mAP@0.5 and mAP@0.5:0.95."""
    real, pairs = loop.Loop._scores, iter(pairs)
    monkeypatch.setattr(loop, "SAVE_PERIOD", 20)
    monkeypatch.setattr(
        loop.Loop,
        "_scores",
        lambda *given: replace(real(*given), **dict(zip(("map50", "map50_95"), next(pairs), strict=True))),
    )


def test_the_best_has_the_better_boxes_when_map50_saturates(here, squares, no_chart, monkeypatch):
    (here / "toy.cfg").write_text(net(64, 64, 4, max_batches=60) + conv(4, stride=16) + HEAD + REGION)
    scripted_scores(monkeypatch, [(0.99, 0.471), (0.98, 0.621), (0.99, 0.6)])
    trained = darkparse.train("toy.cfg", squares)
    assert (trained.best.iteration, trained.best.score, trained.best.map50_95) == (40, 0.98, 0.621)
    assert read_header(trained.files.weights)[0].seen == 40 * 4
    log = np.genfromtxt(trained.files.log, delimiter=",", names=True)
    assert log["map50_95"][19::20].tolist() == [0.471, 0.621, 0.6]


@pytest.mark.parametrize(("later", "best"), [(0.3, 2), (0.5, 4)])
def test_the_best_of_an_earlier_release_is_scored_again(here, squares, no_chart, monkeypatch, later, best):
    (here / "old.cfg").write_text(text := net(64, 64, 4, max_batches=4) + conv(4, stride=16) + HEAD + REGION)
    write_weights(here / "out/old.weights", *seeded(text))
    shutil.copy(Path(__file__).with_name("format-2.checkpoint.npz"), here / "out/old.checkpoint.npz")
    shutil.copy("old.cfg", "out")
    scripted_scores(monkeypatch, [(0.7, 0.4), (0.8, later)])
    assert darkparse.train("old.cfg", squares, output="out", resume=True, iterations=4).best.iteration == best


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*in no head's mask")
def test_the_box_loss_falls_under_ciou(here, squares, no_chart):
    recipe = RECIPE | {"max_batches": 250, "burn_in": 20}
    head = YOLO.format("1,2") + "iou_loss=ciou\niou_normalizer=0.07\n"
    (here / "toy.cfg").write_text(net(64, 64, 8, **recipe) + BODY + HEAD + head)
    box = [record.box for record in darkparse.train("toy.cfg", squares).history]
    assert np.mean(box[-30:]) < 0.6 * np.mean(box[:30])


def test_angle_in_a_detector_names_the_key_that_rotates(here, squares, no_chart):
    def last(name, **keys):
        (here / name).write_text(net(64, 64, 4, max_batches=2, **keys) + conv(4, stride=16) + HEAD + REGION)
        return darkparse.train(name, squares).files.last.read_bytes()

    with pytest.warns(DarkparseWarning, match=r"a.cfg:7: .*write max_rotation=180"):
        with_angle = last("a.cfg", angle=180)
    assert with_angle == last("b.cfg") != last("c.cfg", max_rotation=180)
