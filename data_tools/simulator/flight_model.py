"""Aircraft kinematics: the integration step and the controller's trajectory forecast."""

import numpy as np

from data_tools.simulator import layouts
from hgrl_jax import units

STEP_S = 10
OWN_NAVIGATION = -1.0  # sentinel heading: follow the route
FINAL_NM = 13.0
_GLIDE_FT_PER_NM = 318.0
_KT_PER_S = 0.8
_EXPEDITE_FPM = 3000
# Nominal ground speed as a function of distance past the runway.
_PROFILE_NM = np.array([-90, -64, -54, -41, -35, -20, -15, -9, -4, 0, 3, 9, 21, 30, 90, 200])
_PROFILE_KT = np.r_[390, 350, 295, 295, 245, 245, 190, 185, 150, 140, 175, 265, 275, 345, 430, 450]

FLIGHT = np.dtype(
    [("position", complex), ("finished", bool)]
    # `sector_day` identifies one sector on one day. `fix` is the index of the next fix.
    + [(name, int) for name in ("flight_index", "sector_day", "fix", "last_fix")]
    + [
        (name, float)
        for name in (
            *("altitude_ft", "speed_kt", "track_deg", "rate_fpm"),
            # The plan. Distances are on the scale of `Fixes.along_nm`.
            *("start_s", "speed_factor", "climb_fpm", "runway_nm", "shortcut_nm"),
            *("first_ft", "last_ft", "change_nm", "change_ft_per_nm"),
            # The latest clearance, which replaces the pilot's selected values at `due_s`.
            *("cleared_ft", "cleared_kt", "cleared_deg", "due_s"),
            *("selected_ft", "selected_kt", "selected_deg"),
        )
    ],
    align=True,
)
FORECAST_STEP_S = 20
FORECAST_S = np.arange(0, 301, FORECAST_STEP_S)


def get_nominal_speed_kt(past_runway_nm: np.ndarray) -> np.ndarray:
    """Returns the nominal ground speed at `past_runway_nm`, which is negative before landing."""
    return np.interp(past_runway_nm, _PROFILE_NM, _PROFILE_KT)


def estimate_time_to_land_s(to_go_nm: np.ndarray, limit_kt: np.ndarray) -> np.ndarray:
    """Returns the time to fly `to_go_nm` at nominal speeds, capped at `limit_kt`."""
    samples_nm = np.outer(-to_go_nm, (np.arange(12) + 0.5) / 12)
    speed_kt = np.minimum(get_nominal_speed_kt(samples_nm), limit_kt[:, None])
    return units.SECONDS_PER_HOUR * to_go_nm * (1 / speed_kt).mean(axis=1)


def compute_along_nm(flights: np.ndarray, fixes: layouts.Fixes) -> np.ndarray:
    """Returns the along-route distance of `flights`, assuming a direct leg to the next fix."""
    fix = flights["fix"]
    return fixes.along_nm[fix] - abs(fixes.position[fix] - flights["position"])


def compute_bearing_deg(flights: np.ndarray, fixes: layouts.Fixes) -> np.ndarray:
    """Returns the bearing from each of `flights` to its next fix in `fixes`."""
    offset = fixes.position[flights["fix"]] - flights["position"]
    return np.angle(offset, deg=True) % 360


def compute_turn_deg(from_deg: np.ndarray, to_deg: np.ndarray) -> np.ndarray:
    """Returns the shorter turn from `from_deg` to `to_deg`; a right turn is positive."""
    return (to_deg - from_deg + 180) % 360 - 180


def advance_flights(flights: np.ndarray, fixes: layouts.Fixes, now_s: int) -> None:
    """Advances `flights` in place along `fixes`, from `now_s` to `now_s + STEP_S`."""
    is_due = flights["due_s"] <= now_s
    for unit in ("ft", "kt", "deg"):
        np.copyto(flights[f"selected_{unit}"], flights[f"cleared_{unit}"], where=is_due)
    past_runway_nm = compute_along_nm(flights, fixes) - flights["runway_nm"]
    on_route = flights["selected_deg"] == OWN_NAVIGATION

    heading_deg = np.where(on_route, compute_bearing_deg(flights, fixes), flights["selected_deg"])
    turn_deg = _clip_magnitude(
        compute_turn_deg(flights["track_deg"], heading_deg),
        STEP_S * _compute_turn_rate_deg_per_s(flights["speed_kt"]),
    )
    speed_kt = np.minimum(
        flights["selected_kt"], flights["speed_factor"] * get_nominal_speed_kt(past_runway_nm)
    )
    gain_kt = _clip_magnitude(speed_kt - flights["speed_kt"], STEP_S * _KT_PER_S)
    step_nm = (flights["speed_kt"] + gain_kt / 2) * (STEP_S / units.SECONDS_PER_HOUR)
    level_ft = np.minimum(flights["selected_ft"], _compute_glide_path_ft(past_runway_nm, step_nm))
    # An arrival above its descent profile expedites its descent.
    high_ft = 2000 - _GLIDE_FT_PER_NM * past_runway_nm
    is_high = (past_runway_nm < 0) & (flights["altitude_ft"] > high_ft)
    flights["climb_fpm"][is_high] = _EXPEDITE_FPM
    step_min = STEP_S / units.SECONDS_PER_MINUTE
    climb_ft = _clip_magnitude(level_ft - flights["altitude_ft"], step_min * flights["climb_fpm"])

    flights["position"] += step_nm * layouts.to_unit_vector(flights["track_deg"] + turn_deg / 2)
    flights["track_deg"] = (flights["track_deg"] + turn_deg) % 360
    flights["speed_kt"] += gain_kt
    flights["altitude_ft"] += climb_ft
    flights["rate_fpm"] = climb_ft / step_min

    # Turns start before the fix; a vectored flight switches to the next fix even earlier.
    fix = flights["fix"]
    to_fix_nm = ((fixes.position[fix] - flights["position"]) / fixes.inbound[fix]).real
    is_last_fix = fix == flights["last_fix"]
    flights["finished"] |= is_last_fix & (to_fix_nm < step_nm)
    is_vectored = ~on_route & (flights["cleared_deg"] != OWN_NAVIGATION)
    lead_steps = np.where(is_vectored, 13, 2.5)
    flights["fix"] += ~is_last_fix & (to_fix_nm < step_nm * lead_steps)


def forecast_trajectories(
    flights: np.ndarray, fixes: layouts.Fixes, now_s: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[N, T]` positions and altitudes of `flights`, as cleared, at `now_s + FORECAST_S`.

    The altitude is NaN after a flight has passed the last fix of its route.
    """
    state = flights[:, None]
    delay_s = np.maximum(state["due_s"] - now_s, 0)
    complying_s = np.maximum(FORECAST_S - delay_s, 0)
    nm_per_s = state["speed_kt"] / units.SECONDS_PER_HOUR
    start_nm = compute_along_nm(state, fixes)
    nominal_kt = get_nominal_speed_kt(start_nm - state["runway_nm"] + nm_per_s * FORECAST_S)
    target_kt = np.minimum(state["cleared_kt"], state["speed_factor"] * nominal_kt)
    speed_kt = state["speed_kt"] + _clip_magnitude(
        target_kt - state["speed_kt"], _KT_PER_S * complying_s
    )
    flown_nm = (np.cumsum(speed_kt, axis=1) - (speed_kt + state["speed_kt"]) / 2) * (
        FORECAST_STEP_S / units.SECONDS_PER_HOUR
    )

    # A turn is modelled as a corner, reached after the pilot's delay and half the turn.
    on_route = state["cleared_deg"] == OWN_NAVIGATION
    heading_deg = np.where(on_route, compute_bearing_deg(state, fixes), state["cleared_deg"])
    turn_deg = abs(compute_turn_deg(state["track_deg"], heading_deg))
    corner_nm = nm_per_s * (
        delay_s * (state["cleared_deg"] != state["selected_deg"])
        + turn_deg / 2 / _compute_turn_rate_deg_per_s(state["speed_kt"])
    )
    direction = layouts.to_unit_vector(state["track_deg"])
    to_fix = fixes.position[state["fix"]] - state["position"] - corner_nm * direction
    next_direction = layouts.to_unit_vector(np.where(on_route, np.angle(to_fix, True), heading_deg))
    before_nm = np.minimum(flown_nm, corner_nm)
    position = state["position"] + before_nm * direction + (flown_nm - before_nm) * next_direction
    past_fix_nm = flown_nm - corner_nm - abs(to_fix)
    route_nm = fixes.along_nm[state["fix"]] + past_fix_nm
    on_later_leg = on_route & (past_fix_nm > 0)
    position[on_later_leg] = np.interp(route_nm[on_later_leg], fixes.along_nm, fixes.position)

    ft_per_s = state["climb_fpm"] / units.SECONDS_PER_MINUTE
    altitude_ft = state["altitude_ft"] + _clip_magnitude(
        state["selected_ft"] - state["altitude_ft"], ft_per_s * (FORECAST_S - complying_s)
    )
    altitude_ft += _clip_magnitude(state["cleared_ft"] - altitude_ft, ft_per_s * complying_s)
    altitude_ft = np.minimum(altitude_ft, _compute_glide_path_ft(route_nm - state["runway_nm"]))
    altitude_ft[route_nm > fixes.along_nm[state["last_fix"]]] = np.nan
    return position.astype(np.complex64), altitude_ft.astype(np.float32)


def _compute_turn_rate_deg_per_s(speed_kt: np.ndarray) -> np.ndarray:
    """Returns the rate of turn at 25 degrees of bank, at most the standard rate."""
    return np.minimum(3, 509 / speed_kt)


def _compute_glide_path_ft(past_runway_nm: np.ndarray, lead_nm: np.ndarray | int = 0) -> np.ndarray:
    """Returns the glide path's height `lead_nm` ahead; infinite outside the final approach."""
    on_final = (past_runway_nm > -FINAL_NM) & (past_runway_nm < -0.01)
    height_ft = _GLIDE_FT_PER_NM * np.maximum(-past_runway_nm - lead_nm, 0)
    return np.where(on_final, height_ft, np.inf)


def _clip_magnitude(value: np.ndarray, limit: np.ndarray | float) -> np.ndarray:
    return np.minimum(np.maximum(value, -limit), limit)
