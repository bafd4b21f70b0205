import numpy as np
import pyproj
import pytest

from hgrl_jax.load import pairs


def test_conditions_match_hand_geometry_across_the_antimeridian():
    # Latitude, longitude, altitude, speed and track: head-on at 30 NM, and a third 4 NM north.
    points = np.array(
        [[0, 179.75, 35e3, 450, 90], [0, -179.75, 35e3, 450, 270], [4 / 60, 179.75, 36e3, 450, 90]]
    )
    found = pairs.find_pairs(points, np.zeros(3, int))
    assert sorted(zip(*(field.tolist() for field in found), strict=True)) == [
        (0, 1, 0b01000),
        (0, 2, 0b00011),
        (1, 0, 0b01000),
        (2, 0, 0b00011),
    ]
    assert len(pairs.find_pairs(points, np.arange(3)).first) == 0


@pytest.mark.parametrize("count", [0, 1, 7, 700])
def test_tiles_find_every_near_pair(count):
    random = np.random.default_rng(count)
    points = random.uniform([50, 0, 35e3, 0, 0], [58, 2, 35e3, 0, 0], (count, 5))
    segment_ids = random.integers(2, size=count)
    first, second = np.nonzero((segment_ids[:, None] == segment_ids) & ~np.eye(count, dtype=bool))
    ends = [points[index, axis] for index in (first, second) for axis in (1, 0)]
    is_near = np.asarray(pyproj.Geod(ellps="WGS84").inv(*ends)[2]) < 18_520
    found = pairs.find_pairs(points, segment_ids)
    expected = set(zip(first[is_near], second[is_near], strict=True))
    assert set(zip(found.first, found.second, strict=True)) == expected
