import numpy as np

from hgrl_jax.planning import capacity

NAN = np.nan
# The last minute follows a gap.
TIME_S = 60 * np.array([0, 1, 2, 3, 4, 5, 61])
OCCUPANCY = np.array([4, 4, 1, 4, 6, 4, 4])


def test_each_limit_flags_the_minutes_above_it():
    limits = capacity.Limits(
        reference_density=np.full(4, NAN),
        peak_occupancy=np.array([4, NAN, NAN, NAN]),
        sustained_occupancy=np.array([NAN, 3, NAN, NAN]),
        sustained_minutes=np.array([NAN, 3, NAN, NAN]),
        hourly_capacity=np.array([NAN, NAN, 3, NAN]),
    )
    entries = np.array([2, 1, 0, 0, 1, 0, 2])
    flags = capacity.flag_exceeded(
        TIME_S, np.tile(OCCUPANCY[:, None], 4), np.tile(entries[:, None], 4), limits
    )
    # The hour that ends with minute 61 starts with minute 2, and has 3 entries.
    assert [np.flatnonzero(column).tolist() for column in flags.T] == [[4], [5], [4, 5], []]


def test_sustained_occupancy_is_the_highest_minimum_of_consecutive_minutes():
    actual = [capacity.compute_sustained_occupancy(TIME_S, OCCUPANCY, n) for n in (1, 3, 4, 7)]
    assert actual == [6, 4, 1, 0]


def test_a_merged_sector_takes_the_lowest_declared_limit():
    limits = capacity.Limits(*np.tile([18, NAN, 12], (5, 1)))
    merged = capacity.merge_limits(limits, np.array([[1, 1, 0], [1, 1, 1], [0, 1, 0]], bool))
    np.testing.assert_array_equal(merged.peak_occupancy, [18, 12, NAN])
