import functools
from concurrent import futures

import jax
import numpy as np
import pytest

from hgrl_jax.forecasting import (
    features,
    flight_index,
    graph,
    neighborhoods,
    precedents,
    predictors,
)
from hgrl_jax.forecasting.history import History
from tests.support import flights, routes


def test_precedents_are_the_nearest_state_of_each_earlier_flight():
    history = History.from_table(routes.make_route_states([0, 20, 50, 60, 70]))
    rows = np.array([routes.find_row(history, 60, 12)])
    found = precedents.PrecedentFinder().find_precedents(history, rows)
    expected = {routes.find_row(history, departure, 12) for departure in (0, 20, 50)}
    # The old period ends at minute 30, so it also holds the flight of minute 20, 2 minutes short.
    assert set(found[found >= 0]) == expected | {routes.find_row(history, 20, 10)}


def test_neighborhoods_hide_what_a_precedent_does_after_the_present_minute():
    states = routes.make_route_states([0, 10])
    results = []
    for table in (states, states[states["time"] <= states["time"].iloc[22]]):
        history = History.from_table(table)
        rows = np.array([routes.find_row(history, 10, 12)])
        results.append(neighborhoods.find_neighborhoods(history, rows, np.array([10, 11])))
    jax.tree.map(np.testing.assert_array_equal, *results)
    assert results[0].precedent_mask[0, :, -2:].sum(axis=0).tolist() == [1, 0]


def test_search_covers_a_bounded_number_of_rows(monkeypatch):
    monkeypatch.setattr(precedents, "MAX_HISTORY_ROWS", 10)
    history = History.from_table(routes.make_route_states([0]))
    (start, end), _ = precedents.compute_search_periods(history, routes.START_MINUTE + 60)
    assert (start - routes.START_MINUTE, end - routes.START_MINUTE) == (21, 31)


def test_motion_is_in_the_aircraft_frame_and_apply_motion_inverts_it():
    states = History.from_table(routes.make_route_states([0], longitude=179.9)).states
    motion = jax.jit(features.compute_motion)(states[16], states[22])
    # Four minutes east at 7.5 NM a minute, then two to the left.
    np.testing.assert_allclose(motion, [30, -15, 0, -90, 0], atol=0.02)
    point = jax.jit(predictors.apply_motion)(states[16], motion, np.zeros(3))
    np.testing.assert_allclose(point[:4], [2 * routes.STEP_DEG, 179.9, 35_000, 450], atol=1e-3)
    assert (point[4] + 180) % 360 == pytest.approx(180, abs=0.01)


def test_graph_features_do_not_depend_on_longitude():
    graphs = []
    for longitude in (0.0, 180.0):
        history = History.from_table(routes.make_route_states([0, 10], longitude))
        rows = np.array([routes.find_row(history, 0, 22), routes.find_row(history, 10, 12)])
        graphs.append(graph.build_precedent_graph(history, rows))
    assert graphs[0].receivers.tolist() == [1]
    assert graphs[0].nodes["row"][graphs[0].senders].tolist() == [routes.find_row(history, 0, 12)]
    np.testing.assert_allclose(graphs[0].edges, graphs[1].edges, atol=0.01)
    np.testing.assert_allclose(*(g.nodes["features"] for g in graphs), atol=0.01)


def test_flight_index_agrees_with_a_search_across_gaps_and_recordings():
    states = routes.make_route_states([0, 3, 50])
    history = History.from_table(states.drop([*range(4, 38), 45, 46]))
    rows, offsets_min = np.arange(len(history))[:, None], np.arange(-30, 31)
    expected = history.find_rows(rows, offsets_min)
    index = flight_index.build_index([history, history])
    np.testing.assert_array_equal(index.find_rows(rows, offsets_min), expected)
    shifted = np.where(expected < 0, -1, expected + len(history))
    np.testing.assert_array_equal(index.find_rows(rows + len(history), offsets_min), shifted)


def test_track_change_is_accurate_in_every_quadrant():
    tracks_deg = np.arange(-179.0, 180, 11)
    table = flights.make_states(*((0, 0, 35_000, track) for track in (0, *tracks_deg)), minutes=[0])
    history = History.from_table(table)
    states = history.states[flights.find_rows(history, table)]
    motion = jax.jit(features.compute_motion)(states[:1], states[1:])
    np.testing.assert_allclose(motion[:, 3], tracks_deg, atol=1e-4)


def test_threads_that_share_a_finder_find_the_same_precedents():
    history = History.from_table(routes.make_route_states(range(0, 200, 7)))
    rows = np.arange(len(history))
    expected = precedents.PrecedentFinder().find_precedents(history, rows)
    find_precedents = functools.partial(precedents.PrecedentFinder().find_precedents, history)
    with futures.ThreadPoolExecutor(4) as executor:
        found = np.concatenate(list(executor.map(find_precedents, np.array_split(rows, 13))))
    assert (expected >= 0).any()
    np.testing.assert_array_equal(found, expected)
