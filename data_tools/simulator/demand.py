"""Generates the start times and flight plans of one sector for one day."""

import numpy as np

from data_tools.simulator import flight_model, layouts
from hgrl_jax import units

LANDING_GAP_S = 90
_FLOW_GAP_S = 115
_TAKE_OFF_GAP_S = 90
_IN_TRAIL_GAP_S = 60
_DESCENT_FT_PER_NM = 290
# No flight starts later, so the airspace is empty at midnight and days are independent.
_CURFEW_S = 23.25 * units.SECONDS_PER_HOUR
_HOURS = (0, 4, 6, 9, 12, 14, 17, 20, 22, 24)
_RELATIVE_DEMAND = (0.3, 0.3, 0.8, 1.1, 1.1, 0.85, 1.05, 0.9, 0.55, 0.3)


def schedule_flights(
    layout: layouts.Layout, fixes: layouts.Fixes, first_route: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws a day's flights in `layout` from `rng`, each in its state at `start_s`.

    `fixes` contains the routes of `layout`, starting at index `first_route`.
    """
    start_s = _sample_start_times_s(layout.flights_per_hour, rng)
    route = first_route + rng.choice(len(layout.routes), len(start_s), p=layout.route_shares)
    first, last = fixes.first[route], fixes.last[route]
    flights = np.zeros(len(start_s), flight_model.FLIGHT)
    flights["start_s"] = start_s
    flights["position"] = fixes.position[first]
    flights["track_deg"] = np.angle(fixes.inbound[first + 1], deg=True) % 360
    flights["fix"], flights["last_fix"] = first + 1, last
    flights["cleared_kt"] = flights["shortcut_nm"] = np.inf
    flights["cleared_deg"] = flight_model.OWN_NAVIGATION
    flights["change_ft_per_nm"] = 1e6  # a single step

    begin_nm, end_nm = fixes.along_nm[first], fixes.along_nm[last]
    is_departure, is_arrival = fixes.position[first] == 0, fixes.position[last] == 0
    for mask, plan_flights in (
        (is_departure, _plan_departures),
        (is_arrival, _plan_arrivals),
        (~is_departure & ~is_arrival, _plan_overflights),
    ):
        flights[mask] = plan_flights(flights[mask], begin_nm[mask], end_nm[mask], rng)
    flights["cleared_ft"] = flights["selected_ft"] = flights["first_ft"]
    flights["altitude_ft"] = np.where(is_departure, 0, flights["first_ft"])
    flights["speed_kt"] = flights["speed_factor"] * flight_model.get_nominal_speed_kt(
        begin_nm - flights["runway_nm"]
    )
    return flights[flights["start_s"] < _CURFEW_S]


def schedule_queue_s(ready_s: np.ndarray, queue_id: np.ndarray, gap_s: float) -> np.ndarray:
    """Returns FIFO slot times, no earlier than `ready_s` and `gap_s` apart in each `queue_id`."""
    offset_s = 1e7 * queue_id  # large enough that one queue never delays another
    order = np.argsort(ready_s + offset_s)
    cumulative_gap_s = gap_s * np.arange(len(order))
    slot_s = np.empty(len(order))
    slot_s[order] = np.maximum.accumulate((ready_s + offset_s)[order] - cumulative_gap_s)
    slot_s[order] += cumulative_gap_s
    return slot_s - offset_s


def _sample_start_times_s(flights_per_hour: float, rng: np.random.Generator) -> np.ndarray:
    """Samples a Poisson process whose rate is a daily profile times random hourly factors."""
    hour = np.arange(0, 24, 1 / 60)
    hourly_factors = np.interp(hour, np.arange(25), rng.lognormal(0, 0.3, 25))
    per_hour = flights_per_hour * np.interp(hour, _HOURS, _RELATIVE_DEMAND) * hourly_factors
    start_h = np.repeat(hour, rng.poisson(per_hour / 60))
    return (start_h + rng.uniform(0, 1 / 60, len(start_h))) * units.SECONDS_PER_HOUR


def _plan_overflights(
    flights: np.ndarray, begin_nm: np.ndarray, end_nm: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    count = len(flights)
    flights["start_s"] = schedule_queue_s(flights["start_s"], flights["fix"], _IN_TRAIL_GAP_S)
    flights["runway_nm"] = begin_nm - 1000
    flights["speed_factor"] = rng.normal(1, 0.05, count).clip(0.85, 1.12)
    flights["climb_fpm"] = rng.uniform(900, 1700, count)
    # Eastbound flights cruise at odd levels, westbound ones at even levels.
    cruise_ft = 32_000 + 2000 * rng.binomial(4, 0.5, count)
    cruise_ft += 1000 * (flights["track_deg"] < 180)
    low_ft = 1000 * rng.integers(24, 30, count)
    step_ft = cruise_ft + rng.choice([-2000, 2000], count, p=[0.4, 0.6])
    profile = rng.choice(4, count, p=[0.82, 0.04, 0.05, 0.09])  # level, climb, descent, step
    flights["first_ft"] = np.where(profile == 1, low_ft, cruise_ft)
    flights["last_ft"] = np.choose(profile, [cruise_ft, cruise_ft, low_ft, step_ft])
    flights["change_nm"] = begin_nm + rng.uniform(0, np.where(profile == 1, 60, 130))
    flights["shortcut_nm"] = rng.uniform(begin_nm, 2 * end_nm - begin_nm)
    return flights


def _plan_departures(
    flights: np.ndarray, begin_nm: np.ndarray, end_nm: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    count = len(flights)
    flights["start_s"] = schedule_queue_s(flights["start_s"], np.zeros(count), _TAKE_OFF_GAP_S)
    flights["runway_nm"] = flights["change_nm"] = begin_nm
    flights["speed_factor"] = rng.uniform(0.96, 1.04, count)
    flights["climb_fpm"] = rng.uniform(1700, 2700, count)
    flights["first_ft"] = 5000
    flights["last_ft"] = 1000 * rng.integers(22, 29, count)
    flights["shortcut_nm"] = rng.uniform(begin_nm + 10, end_nm)
    return flights


def _plan_arrivals(
    flights: np.ndarray, begin_nm: np.ndarray, end_nm: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    count = len(flights)
    # Flow management enforces the runway's rate, with an error of about a minute.
    flight_time_s = flight_model.estimate_time_to_land_s(end_nm - begin_nm, flights["cleared_kt"])
    landing_s = schedule_queue_s(flights["start_s"] + flight_time_s, np.zeros(count), _FLOW_GAP_S)
    start_s = landing_s - flight_time_s + rng.uniform(0, 150, count)
    flights["start_s"] = schedule_queue_s(start_s, flights["fix"], _IN_TRAIL_GAP_S)
    flights["runway_nm"] = end_nm
    flights["speed_factor"] = 1
    flights["climb_fpm"] = rng.uniform(1500, 2100, count)
    top_ft = np.round(_DESCENT_FT_PER_NM * (end_nm - begin_nm), -3)
    flights["first_ft"] = np.minimum(top_ft, 25_000) - 1000 * rng.integers(0, 3, count)
    flights["last_ft"] = 4000
    flights["change_ft_per_nm"] = _DESCENT_FT_PER_NM
    # Clearances run 20 NM ahead of the descent, since they come in steps.
    flights["change_nm"] = end_nm - 20 - flights["first_ft"] / _DESCENT_FT_PER_NM
    return flights
