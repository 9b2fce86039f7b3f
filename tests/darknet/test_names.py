import pytest

from darkparse.darknet.names import names_file_of, read_data, read_names
from darkparse.darknet.tree import Tree
from darkparse.errors import DarkparseError


@pytest.fixture
def read(tmp_path):
    def read(data, classes=2):
        (tmp_path / "my.names").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_names(tmp_path / "my.names", classes)

    return read


@pytest.mark.parametrize(
    "data",
    [
        "hot dog\n猫",
        "hot dog\n猫\n\n",
        "\n\nhot dog \r\n\r\n\t猫\r\n",
        "hot dog,\n猫,\n",
        '"hot dog"\n"猫"\n',
        "# my classes\nhot dog  # food\n猫\n",
        "hot dog\r\n猫\r\n".encode("utf-8-sig"),
        "hot dog\r\n猫\r\n".encode("utf-16"),
    ],
)
def test_names_as_people_save_them(read, data):
    assert read(data) == ["hot dog", "猫"]


def test_a_hash_can_be_part_of_a_name(read):
    assert read("C#\nitem #2\n#\n", 3) == ["C#", "item #2", "#"]


def test_blank_lines_hold_their_place_if_the_count_says_so(read):
    assert read("cat\n\ndog\n", 3) == ["cat", "1", "dog"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [("x\n" * 80, "80 names, but the model has 2"), ("", "0 names"), ("a\nkäse".encode("cp1252"), ":2: .*UTF-8")],
)
def test_wrong_names(read, data, cause):
    with pytest.raises(DarkparseError, match=cause):
        read(data)


@pytest.mark.parametrize("mention", ["data/öbj s.names", "C:\\darknet\\data\\öbj s.names # mine", '"öbj s.names"'])
def test_a_data_file_finds_names_that_moved_with_it(tmp_path, mention):
    (tmp_path / "öbj s.names").touch()
    (tmp_path / "obj.data").write_bytes(f"classes= 2\r\n\r\nNames\t= {mention}\r\n".encode("utf-8-sig"))
    assert names_file_of(read_data(tmp_path / "obj.data")).samefile(tmp_path / "öbj s.names")


def test_tree_groups_are_runs_of_siblings():
    assert Tree.parse("a -1\nb -1\nc 0\nd 0\ne 1\n\n", "t").groups == [[0, 1], [2, 3], [4]]
    with pytest.raises(DarkparseError, match="t:2: "):
        Tree.parse("a -1\nb 1\n", "t")
