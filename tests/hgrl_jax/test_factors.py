import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hgrl_jax import factors, minutes
from hgrl_jax.graphs import geometry
from tests.support import factor_reference

SLOTS = 6
# x (NM), y (NM), altitude (ft), speed (kt), track (degrees), vertical rate (ft/min).
HEAD_ON = [(0, 0, 35000, 480, 90, 0), (20, 0, 35000, 480, 270, 0)]
FOUR = [
    (0, 0, 35000, 480, 90, 0),
    (20, 0, 35000, 420, 270, 0),
    (6, -6, 33000, 360, 0, 1000),
    (-10, 5, 35500, 450, 330, -1500),
]
# Exactly at the thresholds of 500 ft/min, 900 ft and 10 NM.
AT_THRESHOLDS = [
    (0, 0, 35000, 480, 80, 500),
    (10, 0, 35900, 420, 250, -500),
    (3, 30, 35050, 300, 170, 499),
]


def make_snapshots(*flight_lists):
    """Returns two snapshots, padded with NaN."""
    states = np.full((2, SLOTS, 6), np.nan)
    for row, flights in zip(states, flight_lists, strict=True):
        row[: len(flights)] = np.reshape(flights, (-1, 6))
    x, y, z, speed, track, rate = np.moveaxis(states, -1, 0)
    vx, vy = (speed * f(np.radians(track)) for f in (np.sin, np.cos))
    return geometry.Aircraft(*np.float32([x, y, z, vx, vy, rate]), np.isfinite(x))


def compute_factors_by_name(aircraft):
    values = np.asarray(factors.snapshot_factors(aircraft))
    return dict(zip(factors.SNAPSHOT, values.T, strict=True))


def make_entry_table(rows, has_data=True):
    """Returns minutes from (minute, sector, the flights that enter then)."""
    flights = [flight for _, _, entering in rows for flight in entering]
    return minutes.Minutes(
        time_s=1_700_000_040 + 60 * np.array([row[0] for row in rows]),
        sector=np.array([row[1] for row in rows]),
        constants={"has_data": np.broadcast_to(has_data, len(rows))},
        counts=np.array([len(row[2]) for row in rows]),
        rows={
            "flight": np.array(flights, object),
            "entered": np.ones(len(flights), bool),
        },
    )


def test_there_are_28_distinct_factors():
    assert len(set(factors.NAMES)) == len(factors.NAMES) == 28


def generate_flights(seed):
    low, high = (-25, -25, 33000, 250, 0, -1500), (25, 25, 37000, 500, 360, 1500)
    return np.random.default_rng(seed).uniform(low, high, (SLOTS, 6)).tolist()


@pytest.mark.parametrize(
    "flights",
    [HEAD_ON, FOUR, AT_THRESHOLDS, generate_flights(0), generate_flights(1)],
    ids=["head_on", "four", "at_thresholds", "random_0", "random_1"],
)
def test_factors_match_the_reference_implementation(flights):
    actual = compute_factors_by_name(make_snapshots(flights, []))
    expected = factor_reference.compute_factors(flights)
    assert set(actual) == set(expected)
    for name, value in expected.items():
        # The reference discretises time for the two creed factors.
        rtol = 1e-3 if name.startswith("creed") else 1e-4
        np.testing.assert_allclose(actual[name][0], value, rtol=rtol, err_msg=name)


def test_factors_are_invariant_to_slot_permutation():
    aircraft = make_snapshots(HEAD_ON, FOUR)
    shuffled = jax.tree.map(lambda field: field[:, [5, 3, 0, 4, 2, 1]], aircraft)
    np.testing.assert_allclose(
        factors.snapshot_factors(shuffled), factors.snapshot_factors(aircraft), 1e-5
    )


def test_empty_snapshot_is_zero_and_single_aircraft_has_no_pair_factor():
    actual = compute_factors_by_name(make_snapshots([], [FOUR[2]]))
    expected = {"Nb": 1, "Nb2": 1, "Dens": 1, "Ncl": 1, "avg_vs": 1000}
    for name, values in actual.items():
        assert values.tolist() == [0, expected.get(name, 0)], name


def test_colocated_or_stationary_aircraft_have_finite_factors_and_gradients():
    *states, mask = make_snapshots([FOUR[0]] * 2, [(0, 0, 9000, 0, 0, 0)] * 2 + FOUR)

    def sum_factors(states):
        return jnp.sum(factors.snapshot_factors(geometry.Aircraft(*states, mask)))

    value, gradients = jax.jit(jax.value_and_grad(sum_factors))(states)
    assert np.isfinite(value)
    assert np.isfinite(gradients).all()


def test_flows_count_each_flight_once_per_sector():
    rows = [
        (0, "a", ["p", "q"]),
        (0, "b", ["p"]),
        (3, "a", ["p"]),
        (5, "a", []),
        (20, "a", ["r"]),
        (60, "a", []),
        (60, "b", []),
    ]
    assert factors.count_flows(make_entry_table(rows)).tolist() == [
        [2, 2, 2, 2],
        [1, 1, 1, 1],
        [2, 2, 2, 2],
        [1, 2, 2, 2],  # q is outside the 5-minute window; p re-entered
        [1, 1, 3, 3],
        [0, 0, 0, 2],
        [0, 0, 0, 0],
    ]


@pytest.mark.parametrize("prefix_length", [1, 17, 70])
def test_flows_do_not_depend_on_later_minutes(prefix_length):
    rng = np.random.default_rng(0)
    rows = [(t, "a", rng.choice(list("pqrstu"), t % 3, False)) for t in range(90)]
    np.testing.assert_array_equal(
        factors.count_flows(make_entry_table(rows[:prefix_length])),
        factors.count_flows(make_entry_table(rows))[:prefix_length],
    )


def test_coverage_is_the_fraction_of_each_window_with_data():
    table = make_entry_table([(t, "a", []) for t in range(20)], np.arange(20) != 18)
    coverage = factors.compute_flow_coverage(table)
    np.testing.assert_allclose(coverage[0], [1 / 5, 1 / 15, 1 / 30, 1 / 60])
    np.testing.assert_allclose(coverage[19], [4 / 5, 14 / 15, 19 / 30, 19 / 60])
