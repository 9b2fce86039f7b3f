import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.errors import DarkparseWarning, SourceError
from darkparse.sources.images import write_image
from darkparse.sources.listing import inputs_of
from darkparse.sources.searching import natural_order
from tests import spots
from tests.nets import noise_image


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def found(source):
    return [Path(origin.location).as_posix() for origin in inputs_of(source)]


def test_a_folder_in_natural_order_without_what_is_no_image(here):
    wanted = ["in/a2.JPG", "in/A10.jpg", "in/b2/1.png", "in/b10/0.mp4", "in/c.webp"]
    touch(
        *wanted,
        "in/._a2.JPG",
        "in/.trash/x.jpg",
        "in/a2.txt",
        "in/Thumbs.db",
    )
    if os.name != "nt":
        (here / "in/b2/loop").symlink_to(here / "in")
    assert found("in") == wanted
    assert [origin.kind for origin in inputs_of("in")][2:4] == ["image", "video"]


@given(st.lists(st.integers(0, 10**12), unique=True), st.text("ab_ .\u00b2", max_size=3))
def test_numbers_sort_by_value(numbers, prefix):
    names = sorted((f"{prefix}{number}.jpg" for number in numbers), key=natural_order)
    assert names == [f"{prefix}{number}.jpg" for number in sorted(numbers)]


def test_patterns_and_files_that_look_like_one(here):
    touch("a/1.jpg", "a/1.txt", "a/b/2.jpg", "a/[1].jpg", "7")
    assert found("a/?.*") == ["a/1.jpg"]
    assert found("a/**/?.jpg") == ["a/1.jpg", "a/b/2.jpg"]
    assert sorted(found("a/**")) == ["a/1.jpg", "a/[1].jpg", "a/b/2.jpg"]
    assert found("a/[1].jpg") == ["a/[1].jpg"]
    assert [inputs_of(source)[0].kind for source in ("7", 7, "0", "/dev/video2")] == ["image"] + ["camera"] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(here, encoding):
    touch("set/img/é 1.jpg", "set/img/2.jpg", "3.jpg")
    (here / "set/list.txt").write_text('# mine\r\nimg/é 1.jpg \r\n\r\n"img\\2.jpg"\r\n3.jpg\r\ngone.jpg', encoding)
    assert [Path(path).absolute() for path in found("set/list.txt")] == [
        here / name for name in ("set/img/é 1.jpg", "set/img/2.jpg", "3.jpg", "gone.jpg")
    ]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("no.jpg", "No such file"),
        ("*.png", "matches"),
        (Path("*.txt"), "No such"),
        (".", "no images"),
        ("a.txt", "no paths"),
        ("label.txt", "nothing that exists"),
    ],
)
def test_sources_that_give_nothing(here, source, cause):
    touch("a.txt")
    (here / "label.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(SourceError, match=cause):
        inputs_of(source)


def test_a_missing_file_is_not_replaced_by_another_of_its_name(here):
    touch("001.jpg", "img/001.jpg", "cam4/002.jpg")
    for paths in (["cam2/001.jpg", "cam3/001.jpg"], ["cam2/img/001.jpg", "cam3/img/001.jpg"], ["cam4/001.jpg"]):
        (here / "list.txt").write_text("\n".join(paths))
        assert found("list.txt") == paths


@pytest.mark.parametrize("line", ["C:\\darknet\\data\\obj\\A.JPG", "/content/data/obj/a.jpg", "obj/a", "obj/a.jpg,"])
def test_a_list_that_has_moved(here, line):
    touch("set/obj/a.jpg")
    (here / "set/train.txt").write_text(line)
    assert found("set/train.txt") == ["set/obj/a.jpg"]


def test_a_path_that_could_mean_two_files_is_refused(here):
    touch("a.jpg", "set/a.jpg")
    (here / "set/list.txt").write_text("\na.jpg")
    with pytest.raises(SourceError, match=r"list.txt:2: a.jpg could mean .*set.a.jpg or "):
        inputs_of("set/list.txt")


def test_a_list_is_no_archive_for_a_word_in_it(here):
    paths = [f"mustard/{number:03}.jpg" for number in range(30)]
    touch(*paths)
    (here / "list.txt").write_bytes("\n".join(paths).encode())
    assert found("list.txt") == paths


def test_what_is_passed_over_is_counted(here):
    touch("a.jpg", "b.CR2", "c.dng", "d.dng", "notes.doc", "old.detections.jpg")
    write_image("out/drawn.png", noise_image(), "image")
    with pytest.warns(DarkparseWarning, match=r"3 files .*\(.cr2, .dng\)"):
        assert found(".") == ["a.jpg"]
    assert found("out") == ["out/drawn.png"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_and_a_looping_link_cost_only_themselves(here, cli):
    cfg = spots.write_detector(here)
    (here / "in").mkdir()
    spots.write_image(here / "in/z.png", 1)
    for name in ("pipe.jpg", "pipe.tif", "pipe.mp4"):
        os.mkfifo(here / "in" / name)
    for name in ("loop", "loop.jpg"):
        (here / "in" / name).symlink_to(name)
    result = cli("detect", "in", "-m", cfg, "--format", "jsonl")
    assert [record["source"] for record in spots.records(result.stdout)] == ["in/z.png"]
    assert (result.exit_code, result.stderr.count("Skipped")) == (1, 4)


def test_an_image_on_standard_input_gets_one_line(here, cli):
    cfg = spots.write_detector(here)
    write_image("a.jpg", noise_image())
    result = cli("detect", "-", "-m", cfg, input=(here / "a.jpg").read_bytes())
    assert result.exit_code == 1 and "no list of paths" in result.stderr and result.stderr.count("\n") <= 3
