"""Finds the best opening scheme for scenarios, and tabulates any scheme against the traffic."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from data_tools.readers import times
from data_tools.snapshots.states import expand_ranges
from experiments.load.airspace import Airspace, Groups
from experiments.load.recording import Recording, Statistics
from experiments.load.settings import PlanSettings
from hgrl_jax import errors, units
from hgrl_jax.load import overload
from hgrl_jax.planning import demand, optimizer
from hgrl_jax.planning.objectives import Objective

MAX_GROUP_PERIODS = 50_000_000
# An unobserved minute is judged by the observed minutes within this time of it.
MAX_GAP_S = 5 * units.SECONDS_PER_MINUTE

_MINUTE_S = units.SECONDS_PER_MINUTE
# At a recording's start and after a gap, a sector is unobserved until traffic first reaches it.
_MAX_LEAD_IN_MIN = 20
_ELEMENTS_PER_BATCH = 2**20


class Interval(NamedTuple):
    """The indices of the candidate `groups` that are open from `start_s` to `end_s`, excluded."""

    start_s: int
    end_s: int
    groups: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Scheme:
    """An opening scheme and its outcome.

    Attributes:
        rows: the output table, with a row for each open sector and interval.
        members: `[len(rows), S]` the membership mask of each row.
        mean_load: `[len(rows)]`; NaN if nothing is observed.
        overload_times_s: the overloaded minutes of each row, in Unix seconds.
    """

    rows: pd.DataFrame
    members: np.ndarray
    mean_load: np.ndarray
    overload_times_s: list[np.ndarray]


class Scenario(NamedTuple):
    """Traffic that may occur.

    Attributes:
        recording: the traffic, on the clock of the plan.
        weight: its relative probability.
        shifts_min: equally probable delays of the entire recording, including 0.
        error_scale: the uncertainty of its measures, as in `demand.compute_risk`; 0 for none.
    """

    recording: Recording
    weight: float = 1.0
    shifts_min: Sequence[int] = (0,)
    error_scale: float = 0.0


class Outlook(NamedTuple):
    """The load of `G` candidates in `P` periods.

    Attributes:
        start_s: `[P]` Unix seconds.
        period_minutes: `[P]` the lengths.
        overload_minutes: `[P, G]` the mean over scenarios.
        uncovered_minutes: `[P, G]` those of merged sectors that no scenario covers.
        peak_load: `[P, G]` the highest of any scenario.
    """

    start_s: np.ndarray
    period_minutes: np.ndarray
    overload_minutes: np.ndarray
    uncovered_minutes: np.ndarray
    peak_load: np.ndarray


def plan_with_hindsight(
    recording: Recording,
    airspace: Airspace,
    settings: PlanSettings,
    time_s: np.ndarray | None = None,
) -> Scheme:
    """Returns the best scheme of `settings` for `recording`, in the minutes `time_s` or in all."""
    time_s = recording.time_s if time_s is None else time_s
    outlook = measure_outlook(time_s, [Scenario(recording)], airspace, settings.period_min)
    return evaluate_intervals(recording, airspace, optimize_intervals(outlook, airspace, settings))


def measure_outlook(
    time_s: np.ndarray, scenarios: Iterable[Scenario], airspace: Airspace, period_min: int
) -> Outlook:
    """Returns the outlook of the candidates of `airspace` in the minutes `time_s`.

    Each of `scenarios` counts in the minutes that it covers. Periods start at multiples of
    `period_min`, and after gaps.
    """
    _, masks, limits = airspace.candidates
    follows_gap = np.diff(time_s, prepend=-np.inf) > _MINUTE_S
    is_start = follows_gap | (time_s % (period_min * _MINUTE_S) == 0)
    period_index = np.cumsum(is_start) - 1
    period_minutes = np.bincount(period_index)
    check_size(len(period_minutes), len(masks))

    def assign_periods(minutes_s: np.ndarray) -> sparse.csr_array:
        """Returns `[P, len(minutes_s)]`, 1 where a period holds a minute."""
        _, index, column = np.intersect1d(time_s, minutes_s, True, return_indices=True)
        shape = len(period_minutes), len(minutes_s)
        return sparse.csr_array((np.ones(len(column), "f"), (period_index[index], column)), shape)

    # Weighted totals of minutes, and the most minutes that one scenario covers over its shifts.
    shape = len(period_minutes), len(masks)
    overloaded, covered, max_covered, peak_load = np.zeros((4, *shape), "f")
    for recording, weight, shifts_min, error_scale in scenarios:
        unshifted = assign_periods(recording.time_s)
        first, *others = (assign_periods(recording.time_s + _MINUTE_S * s) for s in shifts_min)
        shifted = sum(others, first)
        periods = np.flatnonzero(np.diff(unshifted.indptr))
        for batch in iter_batches(len(masks), len(recording.time_s)):
            statistics = recording.measure_groups(masks[batch], limits.take(batch))
            risk, is_covered = _flag_possible_overload(recording, masks[batch], statistics)
            if error_scale:
                smooth = demand.compute_risk(statistics.measures, limits.take(batch), error_scale)
                risk = np.where(statistics.is_observed, smooth, risk)
            covered_counts = shifted @ is_covered
            overloaded[:, batch] += weight * (shifted @ risk)
            covered[:, batch] += weight * covered_counts
            max_covered[:, batch] = max_covered[:, batch].clip(min=covered_counts)
            peaks = np.fmax.reduceat(statistics.load[unshifted.indices], unshifted.indptr[periods])
            previous_peaks = peak_load[periods, batch]
            peaks = np.fmax(previous_peaks, peaks)
            peak_load[periods, batch] = peaks
    lengths = period_minutes[:, None].astype("f")
    max_covered = np.minimum(max_covered, lengths)
    overloaded *= max_covered / np.where(covered > 0, covered, 1)
    uncovered = (lengths - max_covered) * (masks.sum(axis=1) > 1)
    return Outlook(time_s[is_start], period_minutes, overloaded, uncovered, peak_load)


def optimize_intervals(
    outlook: Outlook, airspace: Airspace, objective: Objective
) -> list[Interval]:
    """Returns the intervals of `airspace` that minimise `objective` for `outlook`.

    An uncovered minute counts as overloaded.
    """
    start_s, period_minutes, overload_minutes, uncovered_minutes, peak_load = outlook
    overload_minutes = overload_minutes + uncovered_minutes
    end_s = start_s + _MINUTE_S * period_minutes
    span_starts = np.flatnonzero(start_s[1:] != end_s[:-1]) + 1
    intervals = []
    for first, last in itertools.pairwise([0, *span_starts, len(start_s)]):
        span = slice(first, last)
        for start, end, groups in optimizer.optimize_scheme(
            airspace.diagram,
            overload_minutes[span],
            period_minutes[span],
            objective,
            peak_load[span],
        ):
            intervals.append(Interval(start_s[first + start], end_s[first + end - 1], groups))
    return join_intervals(intervals)


def join_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """Joins adjacent `intervals` that have the same configuration."""
    joined: list[Interval] = []
    for interval in intervals:
        if joined and (joined[-1].end_s, joined[-1].groups) == (interval.start_s, interval.groups):
            interval = joined.pop()._replace(end_s=interval.end_s)
        joined.append(interval)
    return joined


def flag_positions(rows: pd.DataFrame) -> pd.Series:
    """Flags the `rows` of a scheme that have a load. The others are unobserved airspace."""
    return rows.filter(["peak_load", "forecast_load"]).notna().any(axis=1)


def summarise_scheme(rows: pd.DataFrame) -> dict[str, float]:
    """Returns the totals of the `rows` of a scheme. Unobserved airspace is no position."""
    is_position, hours = flag_positions(rows), (rows["end"] - rows["start"]) / pd.Timedelta(hours=1)
    intervals = (
        is_position.groupby([rows["start"], rows["end"]]).sum().reset_index(name="positions")
    )
    return {
        "position_hours": hours[is_position].sum(),
        "unobserved_hours": hours[~is_position].sum(),
        "max_positions": int(intervals["positions"].max()),
        "reconfigurations": int(intervals["start"].isin(intervals["end"]).sum()),
        "overload_minutes": round(rows["overload_minutes"].sum()),
        "peak_load": rows["peak_load"].max(),
    }


def check_size(period_count: int, group_count: int) -> None:
    """Raises `InputError` if `period_count` times `group_count` exceeds `MAX_GROUP_PERIODS`."""
    if period_count * group_count > MAX_GROUP_PERIODS:
        raise errors.InputError(
            f"{period_count:,} periods or forecasts times {group_count:,} candidate groups exceed "
            f"the limit of {MAX_GROUP_PERIODS:,}. List fewer groups, or plan fewer days."
        )


def iter_batches(group_count: int, snapshot_count: int) -> Iterator[slice]:
    """Yields slices of `group_count` groups that bound the size of `[snapshot_count, G]` arrays."""
    batch_size = min(max(_ELEMENTS_PER_BATCH // snapshot_count, 1), 1024)
    return (slice(start, start + batch_size) for start in range(0, group_count, batch_size))


def _flag_possible_overload(
    recording: Recording, groups: np.ndarray, statistics: Statistics
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[T, G]` flags of possible overloads, and of the minutes that `recording` covers.

    An unobserved minute of a merged sector is a possible overload if a real one is near it.
    """
    if recording.is_observed.all():
        return statistics.is_overloaded, statistics.is_observed

    def flag_nearby(flags: np.ndarray) -> np.ndarray:
        return overload.sum_windows(recording.time_s, flags, MAX_GAP_S, MAX_GAP_S) > 0

    is_known = flag_nearby(recording.is_observed)
    for start in np.flatnonzero(np.diff(recording.time_s, prepend=-np.inf) > _MINUTE_S):
        minutes = slice(start, start + _MAX_LEAD_IN_MIN)
        lead_in = recording.is_observed[minutes]
        is_known[minutes] |= lead_in.any(axis=0) & ~np.logical_or.accumulate(lead_in)
    is_covered = ~is_known @ groups.T.astype(np.float32) == 0
    is_doubtful = ~statistics.is_observed & flag_nearby(statistics.is_overloaded)
    is_overloaded = statistics.is_overloaded | (is_doubtful & (groups.sum(axis=1) > 1))
    return is_overloaded, is_covered | is_overloaded


def evaluate_intervals(
    recording: Recording,
    airspace: Airspace,
    intervals: Sequence[Interval],
    groups: Groups | None = None,
    error_scale: float = 0.0,
) -> Scheme:
    """Returns `intervals` with the load and overload that `recording` has in them.

    They index `groups`, by default the candidates of `airspace`. With the `error_scale` of a
    `Scenario`, `overload_minutes` is an expectation, and the rows gain `overload_probability`.
    """
    _, masks, limits = groups or airspace.candidates
    opened, column = np.unique_inverse(np.concatenate([item.groups for item in intervals]))
    statistics = recording.measure_groups(masks[opened], limits.take(opened))
    position_counts = [len(item.groups) for item in intervals]
    start_s, end_s = np.repeat([item[:2] for item in intervals], position_counts, axis=0).T
    first, end = (recording.time_s.searchsorted(bound_s) for bound_s in (start_s, end_s))
    row, minute = expand_ranges(first, end - first)
    load, is_overloaded, is_observed = (
        values[minute, column[row]]
        for values in (statistics.load, statistics.is_overloaded, statistics.is_observed)
    )
    loads = pd.Series(load).groupby(row).agg(["mean", "max"]).reindex(range(len(column)))
    overload_counts = np.bincount(row[is_overloaded], minlength=len(column))
    observed_counts = np.bincount(row[is_observed], minlength=len(column))
    rows = {
        "start": times.to_utc(start_s),
        "end": times.to_utc(end_s),
        "sector": pd.array([airspace.format_name(mask) for mask in masks[opened]], "str")[column],
        "peak_load": loads["max"].to_numpy().round(4),
        "overload_minutes": overload_counts,
        "unobserved_minutes": (end_s - start_s) // _MINUTE_S - observed_counts,
    }
    if error_scale:
        risk = demand.compute_risk(statistics.measures, limits.take(opened), error_scale)
        risk, probability = risk[minute, column[row]], np.zeros(len(column), "f")
        np.maximum.at(probability, row, risk)
        expected_counts = np.bincount(row, risk, len(column))
        rows |= {"overload_minutes": expected_counts, "overload_probability": probability}
    overload_times_s = np.split(
        recording.time_s[minute[is_overloaded]], overload_counts.cumsum()[:-1]
    )
    return Scheme(
        pd.DataFrame(rows), masks[opened[column]], loads["mean"].to_numpy(), overload_times_s
    )
