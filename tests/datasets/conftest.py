import numpy as np
import pytest

from tests.datasets.samples import write, write_images
from tests.nets import BASE_FLOATS, write_model


@pytest.fixture
def grid(here):
    """A model that finds a one-cell cat in each of its 8x4 cells, and an image labelled just so."""
    values = np.zeros(BASE_FLOATS)
    values[[4, 5, 11]] = 9, 9, -20
    write_model(here, values=values)
    write("base.names", "$cat^$\ndog")
    write_images("set", "a")
    write("set/a.txt", "".join(f"0 {(x + 0.5) / 8} {(y + 0.5) / 4} 0.125 0.25\n" for y in range(4) for x in range(8)))
