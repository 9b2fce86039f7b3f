import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkparse.datasets.faults import Faults
from darkparse.datasets.formats import read_label_files
from darkparse.datasets.reader import read_dataset
from darkparse.errors import DarkparseWarning, DatasetError
from tests.datasets.samples import NAMES, assert_is_the_dataset, plain, write

GOOD = "0 0.2 0.3 0.2 0.4\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0 0.2 0.3 0.2 0.4\r\n1 0.75 0.75 0.5 0.5",
        "\n 0\t.2\t.3  .2 .4 # the cat\n\n1.0 7.5e-01 7.5E-1 0.5 0.5 \n",
        "class,x_center,y_center,width,height\n0,0.2,0.3,0.2,0.4,,\n1, 0.75, 0.75, 0.5, 0.5\n,,,,\n",
        "0;0,2;0,3;0,2;0,4\n1 0,75 0,75 0,5 0,5\n",
        '0,"0,2","0,3","0,2","0,4"\n"1 0.75 0.75 0.5 0.5"\n',
    ],
)
def test_files_as_people_save_them(here, text):
    plain()
    write("set/labels/a.txt", text)
    assert_is_the_dataset(read_dataset("set").labels("valid"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0 40 30 40 40", "in pixels"),
        ("2 .5 .5 .1 .1", "class 2 is out of range"),
        ("-1 .5 .5 .1 .1", "-1 is no class number"),
        (".5 .5 .1 .1 1", "0.5 is no class number"),
        ("cat .5 .5 .1 .1", "'cat' is not a number"),
        ("0 .5 nan .1 .1", "'nan' is not a number"),
        ("0 .5 .5 .1", "4 numbers"),
        ("0 .5 .5 .1 .1 .9", "a score"),
        ("0 .5 .5 .4 .4 .4 .4 2 .6 .6 1", "11 numbers.*keypoints"),
        ("0,0,5,0,5,0,1,0,1", "in pixels"),
        ("0 .5 .5 -.1 .1", "negative"),
        ("0 1.2 .5 .1 .1", "outside"),
    ],
)
def test_a_bad_line_is_named(here, line, expected):
    plain()
    write("set/labels/b.txt", f"{GOOD}\n{line}\n")
    with pytest.raises(DatasetError, match=f"b.txt:3: .*{expected}"):
        read_dataset("set").labels("valid", NAMES)


@pytest.mark.parametrize(("line", "form"), [("0 .5 .7 .9 .9\n", "x1 y1 x2 y2"), ("0 .1 0 .05 .9\n", "left, top")])
def test_corners_are_not_taken_for_centres(here, line, form):
    plain()
    for stem in "ab":
        write(f"set/labels/{stem}.txt", line * 3)
    with pytest.raises(DatasetError, match=f"a.txt:1: .*{form}"):
        read_dataset("set").labels("valid")


def test_a_box_without_area_is_left_out(here):
    plain()
    write("set/labels/c.txt", "0 .5 .5 0 .1")
    with pytest.warns(DarkparseWarning, match="c.txt:1: this box has no area"):
        assert_is_the_dataset(read_dataset("set").labels("valid"))


@given(
    st.lists(st.tuples(st.integers(0, 999), *[st.floats(0, 1)] * 4), max_size=5),
    st.sampled_from([(" ", "."), ("\t", ","), (";", ","), (",", "."), (", ", "."), (" ", ",")]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_rows_come_back(tmp_path_factory, rows, marks, end):
    text = end.join(marks[0].join(repr(value).replace(".", marks[1]) for value in row) for row in rows)
    table = read_label_files([str(write(tmp_path_factory.getbasetemp() / "rows.txt", text))], Faults())
    assert table.values.tolist() == np.ravel(rows).tolist()


@given(st.text('01.,; e-\n#x"', max_size=30))
def test_any_text_gives_whole_rows_or_a_clear_error(tmp_path_factory, text):
    table = read_label_files([str(write(tmp_path_factory.getbasetemp() / "any.txt", text))], Faults())
    assert len(table.values) == 5 * len(table.line)
    assert all(fault.place.line for fault in table.faults)
