"""A rule-based controller that sequences, clears and separates flights.

On each scan, a flight with a request or a predicted conflict gets `M` candidate instructions.
Each candidate is forecast against the other traffic, and the one of lowest cost is issued.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from data_tools.simulator import demand, flight_model, layouts
from data_tools.snapshots import states
from hgrl_jax import units

SCAN_S = 20
KINDS = ("height", "speed", "heading")
INSTRUCTION = np.dtype([("time_s", int), ("flight_index", int), ("kind", int), ("value", float)])
_CLEARANCES = ("cleared_ft", "cleared_kt", "cleared_deg")
_SEPARATION_MARGIN = 1.35  # multiplies the separation minimum, to allow for forecast error
_RISK_WEIGHTS = np.linspace(3, 0.3, len(flight_model.FORECAST_S), dtype=np.float32)
_COOLDOWN_S = 20  # from when an instruction takes effect until the next may be issued
_NO_VECTORS_NM = 42  # distance to landing within which the route is flown without vectors
# Each candidate's index in `KINDS`, and its cost in the units of `_compute_risk`. The first of
# each kind is the flight's request, which has a negative cost; the others resolve conflicts.
_CANDIDATES = np.array(
    [
        *[(0, -0.03), (0, -0.01), (0, 0.05), (0, 0.06), (0, 0.07)],
        *[(1, -0.04), (1, 0.04)],
        *[(2, -0.05), (2, 0.05), (2, 0.05), (2, 0.08), (2, 0.08)],
    ]
)
_KIND, _COST = _CANDIDATES[:, 0].astype(int), _CANDIDATES[:, 1]
_REQUEST_INDICES = np.searchsorted(_KIND, range(len(KINDS)))


@dataclasses.dataclass(frozen=True)
class Controller:
    """Controls many sector-days at once. Unless `separates_traffic`, it grants every request."""

    fixes: layouts.Fixes
    separation_nm: float
    rng: np.random.Generator
    separates_traffic: bool

    def issue_instructions(self, flights: np.ndarray, now_s: int) -> np.ndarray:
        """Clears `flights` (sorted by sector-day) in place at `now_s`; returns the instructions."""
        candidates, is_shortcut = self._build_candidates(flights)
        candidates[now_s < flights["due_s"] + _COOLDOWN_S] = np.nan
        issue_time_s = now_s + self.rng.integers(0, SCAN_S, len(flights))
        due_s = issue_time_s + self.rng.integers(10, 31, len(flights))

        def apply_candidates(rows: np.ndarray, choices: np.ndarray) -> np.ndarray:
            instructed, values = flights.take(rows), candidates[rows, choices]
            for kind, name in enumerate(_CLEARANCES):
                np.copyto(instructed[name], values, where=_KIND[choices] == kind)
            takes_shortcut = is_shortcut[rows] & (choices == _REQUEST_INDICES[2])
            instructed["fix"] += takes_shortcut
            instructed["shortcut_nm"][takes_shortcut] = np.inf
            instructed["selected_deg"][takes_shortcut] = instructed["track_deg"][takes_shortcut]
            instructed["due_s"] = due_s[rows]
            return instructed

        cost = np.where(np.isnan(candidates), np.inf, _COST)
        if self.separates_traffic:
            self._add_risks(cost, flights, apply_candidates, now_s)
        (rows,) = np.nonzero(cost.min(axis=1) < 0)
        choices = cost[rows].argmin(axis=1)
        flights[rows] = instructed = apply_candidates(rows, choices)

        instructions = np.empty(len(rows), INSTRUCTION)
        instructions["time_s"] = issue_time_s[rows]
        instructions["flight_index"] = instructed["flight_index"]
        instructions["kind"] = _KIND[choices]
        instructions["value"] = candidates[rows, choices]
        is_direct = instructions["value"] == flight_model.OWN_NAVIGATION
        # "Direct to the fix" is logged as the bearing of the fix from the turning point.
        lead_h = (instructed["due_s"] + 15 - now_s) / units.SECONDS_PER_HOUR
        direction = layouts.to_unit_vector(instructed["track_deg"])
        instructed["position"] += lead_h * instructed["speed_kt"] * direction
        bearing_deg = flight_model.compute_bearing_deg(instructed, self.fixes)
        instructions["value"][is_direct] = bearing_deg[is_direct]
        # A shortcut that changes the track by less than 5 degrees is not logged.
        turn_deg = flight_model.compute_turn_deg(instructed["track_deg"], instructions["value"])
        return instructions[~(is_direct & is_shortcut[rows]) | (abs(turn_deg) >= 5)]

    def _build_candidates(self, flights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[N, M]` target values, NaN if unavailable, and a mask of shortcut requests."""
        along_nm = flight_model.compute_along_nm(flights, self.fixes)
        to_go_nm = flights["runway_nm"] - along_nm  # positive only for arrivals
        early_s = np.zeros(len(flights))
        if self.separates_traffic and (is_arrival := to_go_nm > 0).any():
            limit_kt = flights["cleared_kt"][is_arrival]
            queue_id = flights["sector_day"][is_arrival]
            ready_s = flight_model.estimate_time_to_land_s(to_go_nm[is_arrival], limit_kt)
            slot_s = demand.schedule_queue_s(ready_s, queue_id, demand.LANDING_GAP_S)
            early_s[is_arrival] = slot_s - ready_s
        is_shortcut = (along_nm > flights["shortcut_nm"]) & (flights["fix"] < flights["last_fix"])
        candidates = np.column_stack(
            [
                _build_altitudes_ft(flights, along_nm, to_go_nm),
                _build_speeds_kt(flights, to_go_nm, early_s),
                _build_headings_deg(flights, self.fixes, to_go_nm, early_s, is_shortcut),
            ]
        )
        is_shortcut &= candidates[:, _REQUEST_INDICES[2]] == flight_model.OWN_NAVIGATION
        return candidates, is_shortcut

    def _add_risks(
        self,
        cost: np.ndarray,
        flights: np.ndarray,
        apply_candidates: Callable[[np.ndarray, np.ndarray], np.ndarray],
        now_s: int,
    ) -> None:
        """Adds to the `[N, M]` `cost` each candidate's change in its flight's conflict risk."""
        position, altitude_ft = flight_model.forecast_trajectories(flights, self.fixes, now_s)
        low_ft, high_ft = _compute_band_ft(altitude_ft)
        radius_nm = _SEPARATION_MARGIN * self.separation_nm
        # Each unordered pair of flights in the same sector-day.
        next_index = np.arange(1, len(flights) + 1)
        end_index = np.searchsorted(flights["sector_day"], flights["sector_day"], "right")
        first, second = states.expand_ranges(next_index, end_index - next_index)
        nearest_nm = abs(position[first] - position[second]).min(axis=1)
        is_near = nearest_nm < 3 * radius_nm
        first, second = first[is_near], second[is_near]
        first, second = np.r_[first, second], np.r_[second, first]
        is_conflict = np.tile(nearest_nm[is_near] < radius_nm, 2)
        subject, intruder = first[is_conflict], second[is_conflict]
        pair_risk = _compute_risk(
            abs(position[subject] - position[intruder]) / radius_nm,
            np.maximum(low_ft[subject] - high_ft[intruder], low_ft[intruder] - high_ft[subject]),
        )
        risk = np.bincount(subject, pair_risk, len(flights))

        # A flight without risk keeps only the candidates of negative cost.
        cost[(risk == 0)[:, None] & (_COST > 0)] = np.inf
        rows, choices = np.nonzero(cost < np.inf)
        trials = apply_candidates(rows, choices)
        new_position, new_ft = flight_model.forecast_trajectories(trials, self.fixes, now_s)
        new_low_ft, new_high_ft = _compute_band_ft(new_ft)
        start, stop = np.searchsorted(rows, [first, first + 1])
        pair, trial = states.expand_ranges(start, stop - start)
        other = second[pair]
        trial_risk = _compute_risk(
            abs(new_position[trial] - position[other]) / radius_nm,
            np.maximum(new_low_ft[trial] - high_ft[other], low_ft[other] - new_high_ft[trial]),
        )
        cost[rows, choices] += np.bincount(trial, trial_risk, len(rows)) - risk[rows]

        # Trials assume that other flights are unchanged, so instruct one flight per conflict.
        min_cost = np.minimum(cost.min(axis=1), 0) - 1e-9 * np.arange(len(flights))
        is_intruder_cheaper = min_cost[intruder] < min_cost[subject]
        cost[subject[is_intruder_cheaper]] = np.inf


def _build_altitudes_ft(
    flights: np.ndarray, along_nm: np.ndarray, to_go_nm: np.ndarray
) -> np.ndarray:
    """Returns `[N, 5]` altitudes: the next planned step, half of it, and three nearby levels."""
    cleared_ft, altitude_ft = flights["cleared_ft"], flights["altitude_ft"]
    change_ft = flights["last_ft"] - flights["first_ft"]
    planned_ft = flights["change_ft_per_nm"] * (along_nm - flights["change_nm"])
    floored_ft = np.maximum(planned_ft, 0)
    clipped_ft = np.minimum(floored_ft, abs(change_ft))
    target_ft = flights["first_ft"] + np.sign(change_ft) * np.round(clipped_ft, -3)
    step_ft = np.clip(target_ft - cleared_ft, -6000, 6000)
    is_ready = (abs(cleared_ft - altitude_ft) < 2500) & (
        (abs(step_ft) >= 3000) | (target_ft == flights["last_ft"])
    )
    request_ft = np.where(is_ready, cleared_ft + step_ft, np.nan)
    half_ft = request_ft - 1000 * np.trunc(step_ft / 2000)
    # The first level at which the flight can stop, given the pilot's delay.
    direction = np.sign(flights["rate_fpm"])
    stop_ft = np.round(altitude_ft + 0.7 * flights["rate_fpm"] + 500 * direction, -3)
    levels_ft = np.column_stack([request_ft, half_ft, stop_ft, stop_ft - 1000, stop_ft + 1000])
    offset_ft = levels_ft - altitude_ft[:, None]
    is_onward = (offset_ft * (cleared_ft - altitude_ft)[:, None] >= 0) & (abs(offset_ft) >= 500)
    is_allowed = is_onward & (levels_ft != cleared_ft[:, None])
    is_allowed &= (levels_ft >= 4000) & (levels_ft <= 43_000)
    # An arrival never climbs, and gets no altitude instruction near the glide path.
    is_allowed &= (to_go_nm[:, None] <= 0) | (offset_ft < 0)
    is_allowed[(to_go_nm > 0) & (to_go_nm < flight_model.FINAL_NM + 3)] = False
    return np.where(is_allowed, levels_ft, np.nan)


def _build_speeds_kt(flights: np.ndarray, to_go_nm: np.ndarray, early_s: np.ndarray) -> np.ndarray:
    """Returns `[N, 2]` speeds: a request (slower if early, nominal if restricted), then slower."""
    nominal_kt = flights["speed_factor"] * flight_model.get_nominal_speed_kt(-to_go_nm)
    speed_kt, cleared_kt = flights["speed_kt"], flights["cleared_kt"]
    slower_kt = np.round(np.minimum(speed_kt, cleared_kt) - 25, -1)
    min_speed_kt = np.maximum(160, np.where(to_go_nm > 0, 0.72, 0.92) * nominal_kt)
    slower_kt[slower_kt < min_speed_kt] = np.nan
    resume_kt = np.round(nominal_kt - 5, -1)
    is_restricted = (to_go_nm < 0) & (resume_kt > cleared_kt + 15)
    request_kt = np.where(early_s > 15, slower_kt, np.where(is_restricted, resume_kt, np.nan))
    return np.column_stack([request_kt, slower_kt])


def _build_headings_deg(
    flights: np.ndarray,
    fixes: layouts.Fixes,
    to_go_nm: np.ndarray,
    early_s: np.ndarray,
    is_shortcut: np.ndarray,
) -> np.ndarray:
    """Returns `[N, 5]` headings: a request (a detour if early, or direct), then four vectors."""
    bearing_deg = flight_model.compute_bearing_deg(flights, fixes)
    # Vectors turn away from the runway, where the airspace is less congested.
    outward = np.sign(
        flight_model.compute_turn_deg(bearing_deg, np.angle(flights["position"], True))
    )
    offsets_deg = np.outer(outward, [55, 15, -15, 35, -35])
    headings_deg = 5 * np.round((bearing_deg[:, None] + offsets_deg) / 5) % 360
    headings_deg[(to_go_nm > -5) & (to_go_nm < _NO_VECTORS_NM)] = np.nan
    is_small_turn = (
        abs(flight_model.compute_turn_deg(flights["track_deg"][:, None], headings_deg)) < 10
    )
    headings_deg[is_small_turn] = np.nan
    on_route = flights["cleared_deg"] == flight_model.OWN_NAVIGATION
    headings_deg[~on_route | (early_s < 60) | (to_go_nm > 75), 0] = np.nan
    is_diverging = abs(flight_model.compute_turn_deg(flights["track_deg"], bearing_deg)) > 80
    resumes_route = ~on_route & ((early_s < 30) | is_diverging | (to_go_nm < _NO_VECTORS_NM))
    headings_deg[resumes_route | is_shortcut, 0] = flight_model.OWN_NAVIGATION
    return headings_deg


def _compute_band_ft(altitude_ft: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the minimum and maximum of `[N, T]` `altitude_ft` over the adjacent time steps."""
    padded = np.column_stack([altitude_ft[:, 0], altitude_ft, altitude_ft[:, -1]])
    before, after = padded[:, :-2], padded[:, 2:]
    return np.minimum(before, after), np.maximum(before, after)


def _compute_risk(distance: np.ndarray, gap_ft: np.ndarray) -> np.ndarray:
    """Sums `[P, T]` intrusions (`distance` < 1, `gap_ft` < 950), weighting earlier ones more."""
    return (np.maximum(1 - distance, 0) * (gap_ft < 950)) @ _RISK_WEIGHTS
