import os
import shutil
import subprocess
import sys

import cv2
import pytest

from tests import spots


@pytest.fixture
def detect(cli, here, tmp_path_factory):
    cfg = spots.write_detector(tmp_path_factory.mktemp("model"))
    return lambda *words, **options: cli("detect", "-m", cfg, *words, **options)


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_one_image_gives_a_table_and_an_annotated_copy(detect, here):
    spots.write_image(here / "in/a.png", 5)
    assert detect("in/a.png", "--no-save").exit_code == 0 and files(here) == ["in/a.png"]
    result = detect("in/a.png")
    assert result.stdout.split() == [
        "class",
        "confidence",
        "x1",
        "y1",
        "x2",
        "y2",
        "red",
        "1.00",
        "32",
        "16",
        "64",
        "32",
    ]
    assert "spots.cfg" in result.stderr and files(here) == ["a.detections.jpg", "in/a.png"]
    assert cv2.imread("a.detections.jpg")[24, 64].sum() > 150  # on the box's right edge, which was black
    assert detect("in/a.png", "--classes", "blue").stdout == "Nothing found.\n"
    assert detect("in/a.png", "--classes", "blue, red").stdout == result.stdout


def test_several_inputs_or_another_format_save_nothing_unasked(detect, here):
    spots.write_images(here / "in", 2)
    spots.write_video(here / "clip.mp4", 2)
    before = files(here)
    assert f"in{os.sep}1.png\nclass" in detect("in").stdout
    assert "clip.mp4, frame 1 at 0.10 s\nclass" in detect("clip.mp4").stdout
    assert detect("in/0.png", "--format", "csv").exit_code == 0 and files(here) == before


def test_outputs_mirror_the_inputs_so_equal_names_never_collide(detect, here):
    names = ["a/x.gif", "a/x.jpg", "a/x.png", "b/deep/x.png"]
    for name in names:
        spots.write_image(here / name, 5)
    spots.write_video(here / "b/x.avi", 3)
    detect("a", "b", "-o", "out")
    assert files(here / "out") == ["a/x.gif.jpg", *names[1:], "b/x.avi"]
    detect("b", "-o", "only")
    assert files(here / "only") == ["deep/x.png", "x.avi"]


def test_a_video_keeps_its_duration(detect, here):
    spots.write_video(here / "clip.mp4", 12, fps=30)
    for every in (1, 3):
        detect("clip.mp4", "-o", "out.mkv", "--every", every)
        frames, fps = spots.read_video("out.mkv")
        assert (len(frames), fps) == (12 / every, 30 / every)


def test_crops_stay_in_their_folder_whatever_a_class_is_called(detect, here):
    spots.write_image(here / "a.png", 5)
    (here / "odd.names").write_text("../../up\nb\n")
    detect("a.png", "--names", "odd.names", "--crops", "crops", "--no-save")
    assert files(here / "crops") == ["_.._up/a.png-1.jpg"]
    assert cv2.imread("crops/_.._up/a.png-1.jpg").shape == (16, 32, 3)


def test_a_list_on_standard_input_with_unreadable_files(detect, here):
    spots.write_images(here, 3)[1].write_text("<html>")
    result = detect("-", "absent.png", "--format", "jsonl", input="2.png\r\n1.png\ngone.png\n0.png\n")
    assert [record["source"] for record in spots.records(result.stdout)] == ["2.png", "0.png"]
    assert result.exit_code == 1 and result.stderr.count("Skipped") == 3 and "3 could not be read" in result.stderr


def test_one_unreadable_image_leaves_no_output(detect, here):
    (here / "a.jpg").write_text("text")
    for name in ("a.jpg", "absent.jpg"):
        result = detect(name, "--results", "r.json", "-o", "out.jpg")
        assert result.exit_code == 1 and result.stderr.splitlines()[-1].startswith(f"Error: {name}")
    assert files(here) == ["a.jpg"]


@pytest.mark.parametrize(
    "words",
    [
        "in/0.png -o in/0.png",
        "in -o in",
        pytest.param("in -o link", marks=pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")),
        "in -o in/red",
        "in --crops in",
        "in --results in/1.png",
        "clip.mp4 -o clip.mp4",
        "0.txt --results 0.txt",
        "0.txt --format yolo --results . --overwrite",
        "in/0.png --results same.jpg -o same.jpg",
        "in -o one.jpg",
        "in -o results.jsonl",
        "clip.mp4 -o still.jpg",
    ],
)
def test_no_output_replaces_an_input_or_another_output(detect, here, words):
    spots.write_images(here / "in", 2)
    spots.write_image(here / "in/red/0.png")
    spots.write_video(here / "clip.mp4", 2)
    if "link" in words:
        (here / "link").symlink_to("in")
    (here / "0.txt").write_text("in/0.png\n")
    before = {name: (here / name).read_bytes() for name in files(here)}
    result = detect(*words.split())
    assert result.exit_code == 1 and "Error" in result.stderr
    assert {name: (here / name).read_bytes() for name in files(here)} == before


def test_annotated_copies_beside_the_inputs_are_not_read_the_next_time(detect, here):
    spots.write_image(here / "a.png", 5), spots.write_video(here / "clip.mp4", 1)
    for words in (["a.png"], ["a.png"], ["a.png", "-o", "b.png"], ["clip.mp4", "-o", "boxes.mp4"]):
        assert detect(*words).exit_code == 0
    assert [record["source"][2:] for record in spots.records(detect(".", "--format", "jsonl").stdout)] == [
        "a.png",
        "clip.mp4",
    ]


def test_outputs_inside_the_searched_folder_are_not_read_the_next_time(detect, here):
    spots.write_images(here, 2)
    results = [detect(".", "-o", "out", "--crops", "crops", "--format", "jsonl") for _ in range(2)]
    assert results[1].exit_code == 0 and results[0].stdout == results[1].stdout


@pytest.mark.parametrize("words", ["--resume", "--resume --results r.csv --format csv", "-o a --no-save", "--every 0"])
def test_wrong_usage(detect, words):
    assert detect("a.jpg", *words.split()).exit_code == 2


def test_the_runtime_is_told_how_long_the_job_is(detect, here, monkeypatch):
    from darkparse import model

    tuned, runner = [], model.Runner
    monkeypatch.setattr(model, "Runner", lambda *given, **more: tuned.append(more["images"]) or runner(*given, **more))
    spots.write_images(here / "in", 100)
    detect("in/0.png"), detect("in")
    assert tuned == [1, 100]


@pytest.mark.skipif(sys.platform != "linux", reason="uses X11")
def test_show_without_a_screen(detect, here, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    result = detect(spots.write_image(here / "a.png"), "--show")
    assert result.exit_code == 1 and "no screen" in result.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
def test_show_plays_a_video_to_its_end(here):
    words = ["detect", spots.write_video(here / "clip.mp4", 5), "-m", spots.write_detector(here), "--show"]
    job = subprocess.run(
        ["xvfb-run", "-a", *spots.COMMAND, *words, "--format", "jsonl"], capture_output=True, timeout=60
    )
    assert job.returncode == 0 and len(spots.records(job.stdout)) == 5


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_progress_shows_on_a_terminal_only(detect, here):
    spots.write_images(here / "in", 3)
    assert "images/s" not in detect("in").stderr
    screen, terminal = os.openpty()
    words = [*spots.COMMAND, "detect", "in", "-m", spots.write_detector(here), "--format", "jsonl"]
    job = subprocess.run(words, stdout=subprocess.PIPE, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    shown = os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    assert b"3/3" in shown and b"images/s" in shown and len(spots.records(job.stdout)) == 3


@pytest.mark.slow
def test_the_whole_reference_video(cli, shared):
    video, cfg = next(shared.glob("data/video/*.mp4")), shared / "data/models/yolo-lite-voc/yolo-lite-voc.cfg"
    records = spots.records(cli("detect", video, "-m", cfg, "--format", "jsonl", "-o", "out.mp4").stdout)
    assert [(record["frame"], record["time"]) for record in records] == [(n, n / 10) for n in range(1394)]
    saved = cv2.VideoCapture("out.mp4")
    assert (saved.get(cv2.CAP_PROP_FPS), sum(1 for _ in iter(saved.grab, False))) == (10, 1394)
