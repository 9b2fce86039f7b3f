import subprocess
import time

import pytest

from tests import spots


@pytest.fixture
def resume(cli, here):
    cfg = spots.write_detector(here)
    return lambda *words: cli("detect", "-m", cfg, "--results", "r.jsonl", "--resume", *words)


def test_a_job_cut_at_any_byte_ends_with_the_same_results(resume, here):
    spots.write_pictures(here / "in", 3)
    spots.write_video(here / "in/1x.mp4", 7)
    words = "in", "in/0.png", "--every", 2
    resume(*words)
    whole = (here / "r.jsonl").read_bytes()
    assert [record["frame"] for record in spots.records(whole)] == [None, None, 0, 2, 4, 6, None, None]
    for length in (*range(0, len(whole), 97), 5, len(whole) - 1, len(whole)):
        (here / "r.jsonl").write_bytes(whole[:length] + bytes(length % 2))
        assert resume(*words).exit_code == 0
        assert (here / "r.jsonl").read_bytes() == whole


def test_only_new_and_failed_files_are_read_however_the_folder_is_spelled(resume, here):
    paths = spots.write_pictures(here / "in", 2)
    paths[0].write_text("broken")
    assert resume("in").exit_code == 1
    spots.write_pictures(here / "in", 3)
    resume(f"{here}/./in/")
    assert [record["source"][-5:] for record in spots.records((here / "r.jsonl").read_text())] == [
        "1.png",
        "0.png",
        "2.png",
    ]


def test_an_unfinished_annotated_video_is_made_whole_and_a_finished_one_is_left(resume, here):
    words = spots.write_video(here / "clip.mp4", 9), "-o", "out.mp4"
    resume(*words)
    whole = (here / "r.jsonl").read_text()
    (here / "r.jsonl").write_text("".join(whole.splitlines(True)[:4]))
    (here / "out.mp4").write_bytes((here / "out.mp4").read_bytes()[:500])
    resume(*words)
    assert (here / "r.jsonl").read_text() == whole and len(spots.read_video("out.mp4")[0]) == 9
    written = (here / "out.mp4").stat().st_mtime_ns
    assert resume(*words).exit_code == 0 and (here / "out.mp4").stat().st_mtime_ns == written


@pytest.mark.parametrize("content", ["my notes", "a,b\n1,2\n", '{"a": 1}\n{"sou', "[1]\n"])
def test_another_file_is_left_alone(resume, here, content):
    (here / "r.jsonl").write_text(content)
    result = resume(spots.write_picture(here / "a.png"))
    assert result.exit_code == 1 and "r.jsonl:1:" in result.stderr and (here / "r.jsonl").read_text() == content


def test_after_sigkill_each_picture_is_there_once(resume, here):
    paths, results = spots.write_pictures(here / "in", 1000), here / "r.jsonl"
    job = subprocess.Popen(
        [*spots.COMMAND, "detect", here / "in", "-m", "spots.cfg", "--results", results, "-o", "out"]
    )
    while job.poll() is None and not (results.exists() and results.stat().st_size > 20_000):
        time.sleep(0.001)
    job.kill()
    job.wait()
    assert 0 < results.read_text().count("\n") < 1000
    assert resume(here / "in", "-o", "out").exit_code == 0
    assert [record["source"] for record in spots.records(results.read_text())] == list(map(str, paths))
    assert len(list(here.glob("out/[0-9]*.png"))) == 1000
