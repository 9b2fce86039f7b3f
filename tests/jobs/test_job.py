import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import darkparse
from tests import spots


@pytest.fixture
def model(here):
    return darkparse.load(spots.write_detector(here))


def test_python_gets_writers_and_resuming_and_keeps_its_model_and_signals(model, here, capsys):
    spots.write_images(here / "in", 3)[1].write_text("broken")
    job, handlers = darkparse.Job("in", results="r.jsonl", output="out", resume=True), []
    with pytest.warns(darkparse.DarkparseWarning, match=r"1\.png"):
        summary = job.run(model, on_frame=lambda _: handlers.append(signal.getsignal(signal.SIGTERM)))
    assert (summary.pictures, summary.unreadable) == (2, 1) and set(handlers) == {signal.getsignal(signal.SIGTERM)}
    spots.write_image(here / "in/1.png", 1)
    spots.write_image(here / "in/3.png", 3)
    assert job.run(model).pictures == 2 and len(list(here.glob("out/*.png"))) == 4
    boxes = [record["detections"][0]["box"] for record in spots.records((here / "r.jsonl").read_text())]
    assert boxes == list(map(spots.box, [0, 2, 1, 3])) and not capsys.readouterr().out
    assert model.at_size(64).size == (64, 64)


def test_a_worker_answers_each_line_before_the_next_is_sent(here):
    spots.write_images(here, 3)
    words = "detect", "-", "-m", spots.write_detector(here), "--format", "jsonl", "--error-lines"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*spots.COMMAND, *words], **pipes) as worker, ThreadPoolExecutor(1) as reader:

        def ask(name):
            worker.stdin.write(f"{name}\n".encode())
            worker.stdin.flush()
            return json.loads(reader.submit(worker.stdout.readline).result(120))

        try:
            assert ask("2.png")["detections"][0]["box"] == spots.box(2)
            assert "absent.png" in ask("absent.png")["error"]
            assert ask("1.png")["detections"][0]["box"] == spots.box(1)
        finally:
            worker.stdin.close()
    assert worker.returncode == 1


def crops(here):
    return sorted(path.relative_to(here / "crops").as_posix() for path in here.glob("crops/*/*"))


def test_crops_of_an_earlier_run_go_when_their_image_is_done_again(model, here):
    spots.write_images(here / "in", 2)
    spots.write_video(here / "in/clip.mp4", 4)
    darkparse.Job("in", crops="crops").run(model)
    (here / "crops/red/notes.txt").write_text("mine")
    spots.write_image(here / "in/0.png", 0, spots.BLUE)
    darkparse.Job(["in/0.png", "in/clip.mp4"], crops="crops", every=2).run(model)
    assert crops(here) == [
        "blue/0.png-1.jpg",
        "red/1.png-1.jpg",
        "red/clip.mp4-000000-1.jpg",
        "red/clip.mp4-000002-1.jpg",
        "red/notes.txt",
    ]


def test_crops_under_other_classes_are_neither_mixed_in_nor_deleted_unasked(model, here):
    spots.write_image(here / "a.png", 0)
    darkparse.Job("a.png", crops="crops").run(model)
    (here / "crops/red").rename(here / "crops/sorted")
    with pytest.raises(darkparse.OutputError, match="--overwrite"):
        darkparse.Job("a.png", crops="crops").run(model)
    darkparse.Job("a.png", crops="crops", overwrite=True).run(model)
    assert crops(here) == ["red/a.png-1.jpg"]


def test_an_earlier_video_stays_until_the_new_one_is_whole(model, here):
    def stop(frame):
        if frame.index == 5:
            raise KeyboardInterrupt

    job = darkparse.Job(spots.write_video(here / "clip.mp4", 12), output="out/a.mp4")
    job.run(model)
    whole = (here / "out/a.mp4").read_bytes()
    with pytest.raises(KeyboardInterrupt):
        job.run(model, on_frame=stop)
    assert [path.read_bytes() for path in (here / "out").iterdir()] == [whole] and not job.summary.saved


@pytest.mark.parametrize(
    "words",
    [
        "--results r.xml",
        "--results r.yaml",
        "--results r.xml --format jsonl",
        "--results r.csv --format jsonl",
        "--results r.jsonl --format csv",
        "--results r.csv --resume",
        "--results r.xml --format yolo",
    ],
)
def test_results_never_get_the_name_of_another_format(cli, here, words):
    result = cli("detect", spots.write_image(here / "a.png"), "-m", spots.write_detector(here), *words.split())
    assert result.exit_code and "Error" in result.stderr and not list(here.glob("r.*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev")
def test_results_may_go_to_a_device(model, here):
    assert darkparse.Job(spots.write_image(here / "a.png"), results="/dev/null").run(model).pictures == 1


def test_the_commands_options_for_boxes_and_drawing(cli, here):
    image = np.hstack([spots.spotted(5), spots.spotted(5, spots.BLUE)])
    cv2.imwrite("a.png", image)
    words = "detect", "a.png", "-m", spots.write_detector(here), "--format", "jsonl"

    def found(*more):
        return {box["name"]: box["box"] for box in json.loads(cli(*words, *more).stdout)["detections"]}

    def drawn(*more):
        assert cli(*words, "-o", "out.png", *more).exit_code == 0
        return (cv2.imread("out.png") != image).any(2).sum()

    assert list(found("--conf", "0.25,red=1")) == ["blue"]
    assert found("--tile", "128x64", "--overlap", 0) == {"red": [32, 16, 64, 32], "blue": [160, 16, 192, 32]}
    assert drawn() > drawn("--no-labels", "--line-width", 1) > drawn("--no-labels", "--line-width", 0) == 0
    assert drawn("--no-labels", "--line-width", 0, "--blur") > 0 and cli(*words, "--blur").exit_code == 2


def test_a_pattern_does_not_take_the_crops_of_its_last_run_for_inputs(model, here):
    spots.write_images(here / "in", 2)
    job = darkparse.Job("**/*.*g", crops="crops")
    assert [job.run(model).pictures for _ in range(2)] == [2, 2]
    assert [darkparse.Job(own).run(model).pictures for own in ("crops/*/*/*.jpg", "cr*/**/*.jpg")] == [2, 2]


@pytest.mark.parametrize("words", ["--results -", "--results out/", "-o -"])
def test_no_file_is_named_after_standard_output_or_a_folder(cli, here, words):
    result = cli("detect", spots.write_image(here / "a.png"), "-m", spots.write_detector(here), *words.split())
    assert result.exit_code == 2 and {path.stem for path in here.iterdir()} == {"a", "spots"}


def test_an_output_folder_inside_the_source_is_no_input_on_another_machine(model, here, monkeypatch):
    spots.write_images(here / "in", 2)
    job = darkparse.Job("in", output="in/out", results="r.jsonl", resume=True)
    job.run(model)
    monkeypatch.setenv("DARKPARSE_CACHE", str(here / "another cache"))
    spots.write_image(here / "in/2.png", 2)
    with pytest.warns(darkparse.DarkparseWarning, match=r"2 files in in.out"):
        assert job.run(model).pictures == 1


def test_a_job_runs_again_over_its_own_folders_with_a_fresh_cache(model, here, monkeypatch):
    spots.write_images(here / "in", 2)
    options = {"output": "in/out", "crops": "in/crops"}
    darkparse.Job("in", **options).run(model)
    monkeypatch.setenv("DARKPARSE_CACHE", str(here / "another cache"))
    with pytest.warns(darkparse.DarkparseWarning, match="Passed over 2 files"):
        with pytest.raises(darkparse.OutputError, match="replace it with --overwrite"):
            darkparse.Job("in", **options).run(model)
        assert darkparse.Job("in", **options, overwrite=True).run(model).pictures == 2
    assert len(list(here.glob("in/**/*.*g"))) == 6


def test_slips_in_python_are_taken_as_meant_or_named(model, here):
    clip = spots.write_video(here / "clip.mp4", 1)
    for line in (
        "64,0,64,64",
        (64, 0, 64, 64),
        [(64, 0), (64, 64)],
        ("50%", "0%", "50%", "100%"),
        np.array([64, 0, 64, 64]),
    ):
        assert darkparse.Job(clip, lines=line).layout.at((128, 64)).lines == {"1": (64, 0, 64, 64)}
    with pytest.raises(darkparse.UsageError, match=r"not ndarray.*stream"):
        darkparse.Job([spots.spotted()])
    with pytest.raises(darkparse.ModelError, match="pixels, and not a count"):
        model.detect(spots.spotted(), tile="3x2")


@pytest.mark.parametrize(
    ("confs", "names"),
    [("1 blue=0.5", ["blue"]), ("red=1 blue=1", []), ("1 0.5", ["red", "blue"]), ("red=1 0.5", ["blue"])],
)
def test_each_of_several_conf_options_counts(cli, here, confs, names):
    cv2.imwrite("a.png", spots.spotted(1) + spots.spotted(7, spots.BLUE))
    words = [word for conf in confs.split() for word in ("--conf", conf)]
    result = cli("detect", "a.png", "-m", spots.write_detector(here), "--format", "jsonl", *words)
    assert [box["name"] for box in json.loads(result.stdout)["detections"]] == names
