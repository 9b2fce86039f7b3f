import pytest

from darkparse.errors import OutputError
from darkparse.files.guard import OutputGuard
from darkparse.files.record import is_ours
from darkparse.files.writing import write_whole


def test_an_input_is_refused_under_another_name_even_with_overwrite(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "b").hardlink_to(tmp_path / "a")
    with pytest.raises(OutputError, match="also an input"):
        OutputGuard([tmp_path / "missing", None, tmp_path / "a"], overwrite=True).check(tmp_path / "b")


def test_only_our_unedited_output_of_the_same_kind_is_replaced(tmp_path):
    (path := tmp_path / "a.cfg").write_text("[net]\nbatch=64\n")
    with pytest.raises(OutputError, match="--overwrite"):
        OutputGuard([]).check(path, "cfg")
    OutputGuard([], overwrite=True).check(path, "cfg")
    write_whole(path, path.read_bytes(), "cfg")
    OutputGuard([]).check(path, "cfg")
    with pytest.raises(OutputError, match="--overwrite"):
        OutputGuard([]).check(path, "plot")
    written = path.read_bytes()
    for edited in (written.replace(b"64", b"32"), written + b"hue=.1\n"):
        path.write_bytes(edited)
        assert not is_ours(path, "cfg")


def test_a_place_that_cannot_be_written_is_refused_early(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="not a folder"):
        OutputGuard([]).check(tmp_path / "file/deeper/a.jpg")
