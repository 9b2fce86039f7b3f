import pytest

from darkparse.files.paths import find_referenced


@pytest.mark.parametrize(
    ("reference", "files", "found"),
    [
        ("data/a.names", ["model/data/a.names", "data/a.names"], "model/data/a.names"),
        ("data/a.names", ["model/a.names", "data/a.names"], "data/a.names"),
        ("C:\\old\\data\\a.names", ["model/a.names"], "model/a.names"),
        ("/gone/data/a.names", ["model/data/a.names"], "model/data/a.names"),
        ("/gone/data/a.names", ["a.names", "data/a.names"], None),
    ],
)
def test_a_path_is_tried_as_written_and_then_as_moved_with_its_file(here, reference, files, found):
    for file in files:
        (here / file).parent.mkdir(parents=True, exist_ok=True)
        (here / file).touch()
    path = find_referenced(reference, here / "model/a.data")
    assert (path and path.absolute()) == (found and here / found)
