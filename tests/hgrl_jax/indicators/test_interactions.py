"""Tests of the interaction kernel and the grid."""

import collections
import math

import jax
import numpy as np
import pytest

from data_tools.airspace import geodesy
from hgrl_jax.indicators import cells, interactions


def compute_exposure(cell, duration_s, vertical_rate_fpm, track_deg, speed_kt):
    motion = (np.float32(values) for values in (vertical_rate_fpm, track_deg, speed_kt))
    return interactions.compute_exposure_s(np.int32(cell), np.int32(duration_s), *motion)


def classify_pair(first, second):
    """Returns which of `interactions.KINDS` apply to two (vertical rate, track, speed) tuples."""
    attitudes = {math.copysign(abs(rate) > 500, rate) for rate in (first[0], second[0])}
    turn_deg = abs((first[1] - second[1] + 180) % 360 - 180)
    return np.array([True, len(attitudes) > 1, turn_deg > 20, abs(first[2] - second[2]) > 35])


@pytest.mark.parametrize(
    ("rates", "tracks", "speeds", "expected"),
    [
        ((0, 500), (90, 110), (450, 485), (1, 0, 0, 0)),
        ((0, 501), (90, 90), (450, 450), (1, 1, 0, 0)),
        ((2000, -2000), (90, 90), (450, 450), (1, 1, 0, 0)),
        ((-600, -3000), (90, 90), (450, 450), (1, 0, 0, 0)),
        ((0, 0), (90, 111), (450, 450), (1, 0, 1, 0)),
        ((0, 0), (350, 10), (450, 450), (1, 0, 0, 0)),
        ((0, 0), (-10, 371), (450, 450), (1, 0, 1, 0)),
        ((0, 0), (90, 90), (450, 486), (1, 0, 0, 1)),
        ((0, 900), (0, 180), (250, 450), (1, 1, 1, 1)),
    ],
)
def test_each_flight_of_a_pair_is_exposed_to_the_others_duration(rates, tracks, speeds, expected):
    exposure_s = compute_exposure([7, 7], [120, 180], rates, tracks, speeds)
    np.testing.assert_array_equal(exposure_s, np.outer([180, 120], expected))


def test_other_cells_and_padding_add_no_exposure():
    for cell, duration_s, value in (([1, 2], [60, 60], 200), ([1, 1], [60, 0], np.nan)):
        assert not compute_exposure(cell, duration_s, *[[0, value]] * 3).any()


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_visits_have_no_exposure(count):
    with jax.disable_jit(count == 0):
        np.testing.assert_array_equal(compute_exposure(*np.ones((5, count))), np.zeros((count, 4)))


def test_batched_kernel_equals_a_loop_over_pairs():
    rng, shape = np.random.default_rng(0), (2, 128)
    cell = rng.integers(-3, 3, shape) * [[1000], [0]]
    duration_s = rng.integers(0, 200, shape)
    # The coarse steps put many pairs exactly on a threshold.
    motion = np.stack([step * rng.integers(-40, 40, shape) for step in (50, 5, 5)], axis=-1)
    expected = np.zeros((*shape, 4))
    for batch, a, b in np.ndindex(2, 128, 128):
        if a != b and cell[batch, a] == cell[batch, b] and duration_s[batch, a]:
            kinds = classify_pair(motion[batch, a], motion[batch, b])
            expected[batch, a] += duration_s[batch, b] * kinds
    actual = compute_exposure(cell, duration_s, *np.moveaxis(motion, -1, 0))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("latitude", [-60.0, 0.0, 47.0, 78.0])
def test_a_cell_is_twenty_miles_square_and_contains_its_point(latitude):
    column = cells.locate_columns(np.array([latitude]), np.array([-33.3]))
    west, south, east, north = cells.get_column_bounds(column)
    assert west <= 360 - 33.3 < east and south <= latitude < north
    middle = (south + north) / 2
    assert geodesy.solve_inverse(south, west, north, west)[2] == pytest.approx(20, rel=0.01)
    assert geodesy.solve_inverse(middle, west, middle, east)[2] == pytest.approx(20, rel=0.01)


def test_mean_exposure_equals_a_loop_over_grids_and_flights(monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK_VISITS", 400)
    rng = np.random.default_rng(1)
    # The traffic straddles the prime meridian, where column numbers wrap.
    ranges = [(50, 50.6), (-0.4, 0.4), (30_000, 35_000), (-1500, 1500), (0, 360), (380, 480)]
    samples = cells.Samples(rng.integers(0, 12, 150), *(rng.uniform(*r, 150) for r in ranges))
    expected = np.zeros((150, 4))
    for north, east, up in np.ndindex(2, 2, 3):
        visits = collections.defaultdict(lambda: collections.defaultdict(list))
        for index, (flight, latitude, longitude, altitude_ft, *_) in enumerate(
            zip(*samples, strict=True)
        ):
            row = math.floor((latitude + 90) * 3 + north / 2)
            count = round(1080 * math.cos(math.radians((row + 0.5 - north / 2) / 3 - 90)))
            column = math.floor(longitude / 360 * count + east / 2)
            visits[row, column, (altitude_ft - 8500 + 1000 * up) // 3000][flight].append(index)
        for flights in visits.values():
            for ownship in flights.values():
                for other in (indices for indices in flights.values() if indices is not ownship):
                    pair = ([values[i] for values in samples[4:]] for i in (ownship[0], other[0]))
                    expected[ownship] += 60 * len(other) * classify_pair(*pair) / 12
    np.testing.assert_allclose(cells.compute_mean_exposure_s(samples), expected)
