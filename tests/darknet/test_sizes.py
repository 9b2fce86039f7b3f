import numpy as np
import pytest

from darkparse.darknet.reader import read_network
from darkparse.darknet.sizes import as_size
from darkparse.errors import ModelError
from darkparse.zoo.bundled import CFG_FOLDER


@pytest.mark.parametrize(
    "value", ["608x352", " 608 X 352 ", "608,352", (608, 352), [np.int32(608), 352], np.array([608, 352])]
)
def test_a_width_and_a_height(value):
    assert as_size(value) == (608, 352) and {type(side) for side in as_size(value)} == {int}


def test_one_number_is_a_square():
    assert as_size(416) == as_size("416") == as_size(np.int64(416)) == (416, 416)


@pytest.mark.parametrize(
    "value", ["", "x", "416x", "0", -32, 416.5, (1, 2, 3), (416, None), "9" * 5000], ids=lambda value: repr(value)[:9]
)
def test_what_is_no_size(value):
    with pytest.raises(ModelError, match="is no size"):
        as_size(value)


@pytest.mark.parametrize(("size", "nearest"), [("420x420", "416x416"), ("610x340", "608x352"), ("1", "32x32")])
def test_a_size_that_does_not_fit_names_the_nearest_that_does(size, nearest):
    network = read_network(CFG_FOLDER / "yolov2.cfg")  # its passthrough needs multiples of 32
    with pytest.raises(ModelError, match=f"nearest size that does is {nearest}"):
        network.resized(size)
    assert network.resized(nearest).size == as_size(nearest)
