import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from darkparse.files import record
from darkparse.files.record import is_ours, remember_unfinished
from darkparse.files.writing import write_whole


@pytest.fixture(autouse=True)
def cache(here, monkeypatch):
    monkeypatch.setenv("DARKPARSE_CACHE", str(here / "not/yet/there"))
    monkeypatch.setattr(record, "_unsaved", {})
    return here / "not/yet/there"


def test_a_file_is_as_its_encoder_wrote_it_and_stays_ours_in_a_moved_folder(here):
    write_whole("out/a.png", b"pixels", "image")
    Path("out").rename("moved")
    assert [path.read_bytes() for path in Path("moved").iterdir()] == [b"pixels"]
    assert is_ours("moved/a.png", "crop", "image") and not is_ours("moved/a.png", "crop")


def test_a_users_file_with_the_same_name_and_bytes_is_not_ours():
    """An annotated copy in which nothing was found may equal its source."""
    Path("a.png").write_bytes(b"pixels")
    os.utime("a.png", (1e9, 1e9))
    write_whole("out/a.png", b"pixels", "image")
    assert not is_ours("a.png", "image")


def test_an_edit_that_keeps_the_size_and_the_date_makes_a_file_the_users():
    path = Path("index.html")
    write_whole(path, b"good".center(500_000), "report")
    before = path.stat()
    path.write_bytes(b"mine".center(500_000))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not is_ours(path, "report")


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_an_output_through_a_link_is_ours_under_both_names():
    Path("latest.png").symlink_to("a.png")
    write_whole("latest.png", b"pixels", "image")
    assert is_ours("latest.png", "image") and is_ours("a.png", "image")


def test_an_unfinished_video_is_ours_until_another_takes_its_name():
    (path := Path("a.mp4")).write_bytes(bytes(2000))
    remember_unfinished(path, "video")
    path.write_bytes(bytes(9000))
    assert is_ours(path, "video")
    path.write_bytes(b"mine" + bytes(9000))
    assert not is_ours(path, "video")


def test_without_a_cache_only_this_process_knows_its_files(cache):
    cache.parent.parent.touch()
    write_whole("a.png", b"pixels", "image")
    assert is_ours("a.png", "image")
    record._unsaved.clear()
    assert not is_ours("a.png", "image")


def test_deleting_the_cache_makes_every_file_the_users(cache):
    write_whole("a.png", b"pixels", "image")
    shutil.rmtree(cache)
    write_whole("b.png", b"pixels", "image")
    assert is_ours("b.png", "image") and not is_ours("a.png", "image")


def test_the_record_is_bounded_and_keeps_the_latest(cache, monkeypatch):
    monkeypatch.setattr(record, "_SHARDS", 1)
    monkeypatch.setattr(record, "_SHARD_BYTES", 20 * 16)
    for number in range(95):
        write_whole(f"{number}.jpg", b"pixels", "crop")
    assert sum(path.stat().st_size for path in cache.glob("*/*")) <= 20 * 16
    assert all(is_ours(f"{number}.jpg", "crop") for number in range(85, 95)) and not is_ours("0.jpg", "crop")


def test_jobs_that_run_together_lose_no_entry(monkeypatch):
    monkeypatch.setattr(record, "_SHARDS", 1)
    script = """
import sys
from darkparse.files import record, writing
record._SHARDS = 1
for number in range(200):
    writing.write_whole(f"{sys.argv[1]}/{number}.jpg", sys.argv[1].encode(), "crop")
"""
    jobs = [subprocess.Popen([sys.executable, "-c", script, name]) for name in "abc"]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert all(is_ours(f"{name}/{number}.jpg", "crop") for name in "abc" for number in range(200))
