import os
import stat
import sys

import pytest

from darkparse.errors import OutputError
from darkparse.files.record import is_ours
from darkparse.files.writing import atomic_path, growing_path


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(OutputError, match="No space"), atomic_path(tmp_path / "a.txt") as temporary:
        temporary.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
@pytest.mark.parametrize("write", [atomic_path, growing_path])
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(tmp_path, write, mode):
    (path := tmp_path / "a.cfg").write_text("old")
    path.chmod(mode)
    with write(path, "cfg") as temporary:
        temporary.write_text("new")
        assert not temporary.stat().st_mode & 0o077 & ~mode
    assert path.read_text() == "new" and stat.S_IMODE(path.stat().st_mode) == mode


def test_a_durable_file_reaches_the_disk_before_it_replaces_the_last(tmp_path, monkeypatch):
    (path := tmp_path / "a.weights").write_text("old")
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_size, path.read_text())))
    with atomic_path(path, durable=True) as temporary:
        temporary.write_text("newer")
    assert synced[0] == (5, "old") and path.read_text() == "newer"


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    with atomic_path("~/a.txt") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "a.txt").read_text() == "new"


@pytest.mark.parametrize("earlier", [None, "old"])
def test_a_growing_file_that_is_cut_short_stays_only_where_there_was_none(tmp_path, earlier):
    path = tmp_path / "a.mp4"
    if earlier:
        path.write_text(earlier)
    with pytest.raises(KeyboardInterrupt), growing_path(path, "video") as temporary:
        temporary.write_text("new")
        assert path.read_text() == (earlier or "new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == (earlier or "new") and is_ours(path, "video") != bool(earlier)


def test_two_jobs_cannot_grow_one_file(tmp_path):
    path = tmp_path / "a.mp4"
    with growing_path(path, "video"), pytest.raises(OutputError, match="Another job"), growing_path(path, "video"):
        pass
    assert not list(tmp_path.iterdir())
