from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from darkparse.detection.nms import PointsInAreas


@given(st.integers(0, 999), st.integers(0, 60), st.integers(0, 60))
def test_every_point_inside_an_area_is_paired_with_it_once(seed, point_count, area_count):
    random = np.random.RandomState(seed)
    points, areas = random.randint(12, size=(point_count, 2)), random.randint(12, size=(area_count, 4))
    point_groups, area_groups = random.randint(2, size=point_count), random.randint(2, size=area_count)
    inside = ((areas[:, None, :2] <= points) & (points <= areas[:, None, 2:])).all(2)
    search = PointsInAreas(points, point_groups, areas, area_groups)
    with patch("darkparse.detection.nms._PAIRS_AT_ONCE", 7):
        pairs = [pair for portion in search for pair in zip(*portion, strict=True)]
    assert set(pairs) >= set(map(tuple, np.argwhere(inside & (area_groups[:, None] == point_groups))))
    assert len(pairs) == len(set(pairs)) == len(search)
    assert all(area_groups[area] == point_groups[point] for area, point in pairs)
    assert [area for area, _ in pairs] == sorted(area for area, _ in pairs)
