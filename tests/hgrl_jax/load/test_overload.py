import numpy as np
import pytest

from hgrl_jax.load import overload

NAN = np.nan
# The last minute follows a gap.
TIME_S = 60 * np.array([0, 1, 2, 3, 4, 5, 61])
OCCUPANCY = np.array([4, 4, 1, 4, 6, 4, 4])


def test_each_limit_flags_the_minutes_above_it():
    limits = overload.Limits(
        reference_density=np.full(4, NAN),
        peak_occupancy=np.array([4, NAN, NAN, NAN]),
        sustained_occupancy=np.array([NAN, 3, NAN, NAN]),
        sustained_minutes=np.array([NAN, 3, NAN, NAN]),
        hourly_capacity=np.array([NAN, NAN, 3, NAN]),
        load=np.array([1, 1, NAN, 1]),
    )
    entries = np.array([2, 1, 0, 0, 1, 0, 2])
    measures = np.tile(OCCUPANCY[:, None, None], (1, 4, 3)) / np.array([1, 1, 6])
    measures = overload.append_windows(TIME_S, measures, np.tile(entries[:, None], 4), limits)
    flags = overload.flag_overload(measures, limits)
    causes = overload.format_causes(overload.flag_causes(measures, limits))
    assert causes[4].tolist() == ["load+peak_occupancy", "load", "hourly_capacity", "load"]
    # The hour that ends with minute 61 starts with minute 2, and has 3 entries.
    assert [np.flatnonzero(column).tolist() for column in flags.T] == [[4], [4, 5], [4, 5], [4]]


def test_sustained_occupancy_is_the_highest_minimum_of_consecutive_minutes():
    occupancy, durations_min = np.tile(OCCUPANCY[:, None], 4), np.array([1, 3, 4, 7])
    actual = overload.compute_sustained_occupancy(TIME_S, occupancy, durations_min)
    assert actual.max(axis=0).tolist() == [6, 4, 1, 0]
    assert actual[:, 1].tolist() == [0, 0, 1, 1, 1, 4, 0]


@pytest.mark.parametrize(("sign", "expected"), [(1, 0.5), (-1, 1.0)], ids=["same", "opposite"])
def test_two_causes_add_up_only_in_different_scenarios(sign, expected):
    limits = overload.build_limits(np.array([[NAN], [10], [NAN], [NAN], [NAN]]), ["load", "limits"])
    samples = np.zeros((32, 1, 5))
    samples[:, 0, overload.AIRCRAFT], samples[:, 0, overload.LOAD] = range(32), sign * np.arange(32)
    # Each mean is on its threshold, so each cause has a probability of a half.
    mean = np.array([[10.5, NAN, 1, NAN, NAN]])
    probability = overload.compute_probability(samples, mean, np.full((1, 5), 1e-4), limits)
    assert probability == pytest.approx([expected], abs=0.01)


def test_monitor_alert_follows_the_published_table():
    actual = overload.compute_monitor_alert(np.array([0.8, 4.4, 4.6, 10, 25, NAN]))
    np.testing.assert_array_equal(actual, [5, 7, 8, 17, 18, NAN])


def test_a_merged_sector_takes_the_lowest_declared_limit():
    limits = overload.Limits(*np.tile([18, NAN, 12], (6, 1)))
    merged = overload.merge_limits(limits, np.array([[1, 1, 0], [1, 1, 1], [0, 1, 0]], bool))
    np.testing.assert_array_equal(merged.peak_occupancy, [18, 12, NAN])
