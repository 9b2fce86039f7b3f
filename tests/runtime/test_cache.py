import os

import numpy as np
import pytest

from darkparse.graph.builder import Graph
from darkparse.runtime import cache


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKPARSE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/engines"


def fetch(key, content=b"engine" * 200):
    """What was kept under the key. If nothing was, `content` is made and None is returned."""
    with cache.cached_files(key) as folder:
        if (folder / "a.engine").exists():
            return (folder / "a.engine").read_bytes()
        (folder / "a.engine").write_bytes(content)
    return None


def test_files_come_back():
    assert [fetch("a", b"1"), fetch("b", b"2"), fetch("a"), fetch("b")] == [None, None, b"1", b"2"]


def test_the_key_follows_weights_and_size():
    def key(weight=1.0, size=4):
        graph = Graph()
        graph.output(graph.input("x", (1, size)) * np.float32([weight]), "y")
        return cache.key_of(graph)

    assert key() == key()
    assert len({key(), key(weight=2.0), key(size=5)}) == 3


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-30], lambda data: data.replace(b"nee", b"xee", 1)]
)
def test_a_damaged_entry_is_made_again(damage, entries):
    fetch("a")
    (entries / "a.zip").write_bytes(damage((entries / "a.zip").read_bytes()))
    assert [fetch("a", b"new"), fetch("a")] == [None, b"new"]


def test_a_failed_build_is_not_kept():
    with pytest.raises(RuntimeError), cache.cached_files("a") as folder:
        (folder / "a.engine").write_bytes(b"half")
        raise RuntimeError
    assert fetch("a") is None


def test_two_builders_at_once_leave_one_whole_entry():
    with cache.cached_files("a") as folder:
        assert fetch("a", b"first") is None
        (folder / "a.engine").write_bytes(b"second")
    assert fetch("a") == b"second"


def test_the_entry_used_longest_ago_goes_first(entries, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 3000)
    for age, key in enumerate("ab"):
        fetch(key)
        os.utime(entries / f"{key}.zip", (age, age))
    fetch("a")
    fetch("c")
    assert sorted(path.stem for path in entries.iterdir()) == ["a", "c"]


def test_a_cache_that_cannot_be_written_is_no_error(entries):
    entries.parent.write_text("a file where the folder should be")
    assert [fetch("a"), fetch("a")] == [None, None]
