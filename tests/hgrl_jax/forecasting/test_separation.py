import numpy as np
import pytest

from hgrl_jax import lookahead
from hgrl_jax.forecasting import conflict_edges, conflict_probe, paths, separation
from hgrl_jax.forecasting.history import History
from hgrl_jax.graphs import geometry
from tests.support import flights, routes


def test_conflict_edges_are_the_look_ahead_edges_of_the_same_minute():
    generator = np.random.default_rng(0)
    x_nm, y_nm = generator.uniform(-15, 15, (2, 12))
    altitude_ft, track_deg = generator.uniform(34_000, 36_000, 12), generator.uniform(0, 360, 12)
    states = flights.make_states(*zip(x_nm, y_nm, altitude_ft, track_deg, strict=True))
    history = History.from_table(states)
    rows = flights.find_rows(history, states)
    found = conflict_edges.find_conflicts(history, np.arange(len(history)))[rows]
    velocity_kt = routes.SPEED_KT * np.array([f(np.radians(track_deg)) for f in (np.sin, np.cos)])
    aircraft = geometry.Aircraft(
        x_nm, y_nm, altitude_ft, *velocity_kt, np.zeros(12), np.ones(12, bool)
    )
    expected = np.asarray(lookahead.look_ahead_adjacency(aircraft, conflict_edges.EDGE_COUNT))
    assert expected.sum() > 30
    assert [set(senders) - {-1} for senders in found] == [set(rows[mask]) for mask in expected]


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ([14, 3, 0], [-6, 3, 0], 0.5),
        ([14, 6, 0], [-6, 6, 0], np.inf),
        ([14, 3, 1000], [-6, 3, 1000], np.inf),
        ([1, 1, 2800], [1, 1, -1200], 0.5),
        ([14, 3, 0], [-6, 3, 2000], np.inf),
        ([1, 1, 0], [1, 1, 0], 0),
    ],
    ids=["passing", "abeam", "above", "descending", "climbed_first", "formation"],
)
def test_loss_fraction_matches_hand_geometry(start, end, expected):
    fraction = separation.compute_loss_fraction(np.array(start), np.array(end), 5.0, 800.0)
    assert fraction == pytest.approx(expected)


@pytest.mark.parametrize(("altitude_ft", "expected_count"), [(35_000, 0), (10_000, 24)])
def test_one_aircraft_of_a_head_on_pair_switches_to_its_other_level(altitude_ft, expected_count):
    states = flights.make_states((-30, 0, altitude_ft, 90), (30, 0, altitude_ft, 270))
    history = History.from_table(states)
    traffic = separation.find_traffic(history, flights.find_rows(history, states), np.array([2, 5]))
    motion = np.zeros((5, 2, 2, paths.SAMPLE_COUNT), np.float32)
    motion[0] = routes.SPEED_KT / 60 * np.array([2, 5])[:, None, None]
    # Only the first aircraft has paths that climb, and the two pass after four minutes.
    motion[2, 1, 0, :8] = 2000
    sampled = paths.Paths(motion.copy(), np.zeros_like(motion[:3], bool), np.full((2, 32), 5.0))
    separation.separate_paths(history, traffic, sampled)
    assert np.sum(sampled.motion[2, 1, 0] == sampled.motion[2, 1, 1]) == expected_count
    np.testing.assert_array_equal(sampled.motion[:, 0], motion[:, 0])


def test_probe_reports_the_share_of_samples_and_the_time_of_the_first_loss():
    minutes = np.arange(7)[:, None]
    points = np.zeros((4, 7, 4, 8))
    points[..., 2] = 35_000
    # The first two close at 15 NM a minute from 65 NM. The last two are a formation.
    points[0, ..., 1], points[1, ..., 1] = 7.5 * minutes, 65 - 7.5 * minutes
    points[2, ..., 0], points[3, ..., 0] = 100, 101
    points[..., :2] /= routes.NM_PER_DEG
    points[0, 1:, 0, 2] += 1000
    is_tracked = np.ones((4, 6, 4), bool)
    is_tracked[1, 2:, 1] = False
    found = conflict_probe.find_conflicts(points[:, 0, 0], points[:, 1:], is_tracked)
    assert (found.pairs.tolist(), found.probability.tolist()) == ([[0], [1]], [0.5])
    assert found.time_min == pytest.approx([4], abs=0.01)
