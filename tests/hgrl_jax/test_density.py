import numpy as np
import pytest

import hgrl_jax
from hgrl_jax import density, errors, levels
from tests.support import oracles, snapshot_tables


@pytest.mark.parametrize("span_nm", [12.0, 45.0])
def test_terms_equal_the_pairwise_oracle(span_nm):
    counts = [20, 0, 1, 13]
    aircraft = oracles.make_random_traffic(1, counts, 20, span_nm)
    changes = np.random.default_rng(0).normal(0, [15, 10, 750], (4, 20, 3))
    changes[:, 0] = np.nan
    actual = np.asarray(hgrl_jax.density_terms(aircraft, changes))
    assert actual.any(axis=(0, 1))[:7].all()
    for index, count in enumerate(counts):
        rows = oracles.get_rows(aircraft, index)
        expected = oracles.compute_density_terms(rows, changes[index, :count])
        np.testing.assert_array_equal(actual[index, :count], expected)
        assert not actual[index, count:].any()


def test_density_and_proxy_match_a_hand_calculation():
    head_on = {"minute": 2, "altitude_ft": 35_000}
    table = snapshot_tables.from_rows(
        {"minute": 0, "flight": "a"},
        {"minute": 1, "flight": "a"},
        head_on | {"flight": "a", "vx_kt": 450, "track_change_deg": -16},
        head_on | {"flight": "b", "x_nm": 30, "vx_kt": -450, "speed_change_kt": 10},
        head_on | {"flight": "c", "x_nm": 1, "inside": False},
        {"minute": 3, "has_data": False} | snapshot_tables.EMPTY_ROW,
    )
    # Two aircraft, one turning, each in conflict with one 30 NM away.
    expected_density = 2 + 2.40 + 2 * 3.00
    np.testing.assert_allclose(
        density.compute_dynamic_density(table), [1, 1, expected_density, np.nan]
    )
    np.testing.assert_allclose(density.proxy(table), [expected_density, np.nan, np.nan, np.nan])


def test_the_level_counts_the_cuts_strictly_below():
    actual = levels.assign_levels(np.array([0, 1, 1.01, 2, 9]), np.array([1, 2, 3]))
    assert actual.tolist() == [1, 1, 2, 2, 4]


def test_tied_quantiles_leave_the_later_levels_to_the_higher_values():
    cuts = levels.quantile_cuts(np.array([0] * 10 + [1, 2, 3, 4]), 4)
    assert cuts.tolist() == [0, 2, 3]


def test_constant_labels_raise_input_error():
    with pytest.raises(errors.InputError, match="too quiet for 4 levels"):
        levels.quantile_cuts(np.zeros(7), 4)
