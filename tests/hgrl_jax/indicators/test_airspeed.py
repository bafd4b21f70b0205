"""Tests of the wind and airspeed estimates, on flights with known airspeeds."""

import numpy as np

from hgrl_jax.indicators import airspeed

FLIGHT_COUNT, MINUTE_COUNT = 400, 20


def make_flights():
    """Returns states in a westerly jet that grows northwards, and their true airspeeds."""
    rng = np.random.default_rng(0)

    def draw_per_flight(low, high):
        return rng.uniform(low, high, FLIGHT_COUNT).repeat(MINUTE_COUNT)

    flight, minute = np.divmod(np.arange(FLIGHT_COUNT * MINUTE_COUNT), MINUTE_COUNT)
    aircraft_type = np.digitize(draw_per_flight(0, 1), [0.7, 0.9])
    true_kt = np.array([450.0, 490.0, 300.0])[aircraft_type]
    heading = draw_per_flight(0, 2 * np.pi)
    latitude = draw_per_flight(44, 50) + minute * np.cos(heading) / 8
    longitude = draw_per_flight(4, 10) + minute * np.sin(heading) / 6
    east_kt = true_kt * np.sin(heading) + 90 + 8 * (latitude - 47)
    north_kt = true_kt * np.cos(heading) - 30
    states = airspeed.Velocities(
        *(flight, aircraft_type, 60.0 * minute, latitude, longitude),
        np.full(len(flight), 35_000.0),
        np.hypot(east_kt, north_kt),
        np.degrees(np.arctan2(east_kt, north_kt)),
    )
    return states, true_kt


def test_nominal_airspeed_is_that_of_the_type():
    states, true_kt = make_flights()
    nominal_kt = airspeed.estimate_nominal_kt(states)
    assert len(set(nominal_kt)) == 3
    np.testing.assert_allclose(nominal_kt, true_kt, atol=2)


def test_without_types_the_wind_is_removed_and_slow_aircraft_stay_slow():
    states, true_kt = make_flights()
    untyped = states._replace(aircraft_type=np.full(len(true_kt), -1))
    assert np.median(np.abs(states.groundspeed_kt - true_kt)) > 50
    error_kt = np.abs(airspeed.estimate_nominal_kt(untyped) - true_kt)
    # Half of the threshold of a speed interaction.
    assert np.percentile(error_kt, 95) < 17.5
