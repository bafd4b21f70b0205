"""Tests the draws of flights, and the risk of an uncertain load."""

import numpy as np
import pytest

from hgrl_jax.load import overload
from hgrl_jax.planning import demand

MINUTES = np.repeat(np.arange(100), 10)
SPANS = np.tile([[0], [99]], len(MINUTES))


def draw_flights(growth, jitter_min=0):
    return demand.draw_flights(MINUTES, SPANS, growth, jitter_min, np.random.default_rng(0))


@pytest.mark.parametrize("growth", [0.5, 1, 1.1, 2.3])
def test_growth_is_even_over_time(growth):
    flights, _ = draw_flights(growth)
    np.testing.assert_allclose(np.bincount(MINUTES[flights] // 20), 200 * growth, atol=2)


def test_originals_keep_their_time_and_copies_do_not():
    flights, shifts_min = draw_flights(1.5)
    assert flights[:1000].tolist() == list(range(1000))
    assert not shifts_min[:1000].any()
    assert np.abs(shifts_min[1000:]).min() == 3
    assert np.abs(shifts_min).max() == 30


def test_more_growth_only_adds_flights():
    draws = [set(zip(*draw_flights(growth), strict=True)) for growth in (0.8, 1, 1.1, 1.2, 2.1)]
    assert draws[0] < draws[1] < draws[2] < draws[3] < draws[4]


def test_jitter_keeps_the_traffic_at_the_ends_of_a_recording():
    flights, shifts_min = draw_flights(1, jitter_min=15)
    counts = np.bincount((MINUTES[flights] + shifts_min) // 10)
    # Without the reflection, the first and last ten minutes would keep about 63.
    np.testing.assert_allclose(counts, np.full(10, 100), atol=25)
    assert shifts_min[400:600].std() == pytest.approx(15, rel=0.15)


def test_risk_follows_the_measure_nearest_its_limit():
    declared = np.full((len(overload.DECLARED), 1), np.nan)
    declared[overload.DECLARED.index("peak_occupancy")] = 10
    measures = np.full((4, 1, len(overload.MEASURES)), np.nan)
    measures[:3, 0, overload.AIRCRAFT] = 0, 21, 1
    measures[:3, 0, overload.LOAD] = 0, 1, 0.5
    risk = demand.compute_risk(measures, overload.build_limits(declared, ["load", "limits"]), 0.5)
    # The ratios are 0, 21 / 10.5 and 0.5, and the odds are their squares.
    np.testing.assert_allclose(risk[:, 0], [0, 4 / 5, 1 / 5, 0], atol=1e-3)
