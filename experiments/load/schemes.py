"""Plans an opening scheme with hindsight, and tabulates any scheme against the traffic."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.readers import times
from experiments.load.airspace import Airspace
from experiments.load.recording import Recording, Statistics
from experiments.load.settings import PlanSettings
from hgrl_jax import errors, units
from hgrl_jax.load import overload
from hgrl_jax.planning import optimizer

MAX_GROUP_PERIODS = 50_000_000
# An unobserved minute is judged by the observed minutes within this time of it.
MAX_GAP_S = 5 * units.SECONDS_PER_MINUTE

_MINUTE_S = units.SECONDS_PER_MINUTE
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


def plan_with_hindsight(recording: Recording, airspace: Airspace, settings: PlanSettings) -> Scheme:
    """Returns the scheme that minimises the objective of `settings` on all of `recording`."""
    time_s, diagram = recording.time_s, airspace.diagram
    follows_gap = np.diff(time_s, prepend=-np.inf) > _MINUTE_S
    starts = np.flatnonzero(follows_gap | (time_s % (settings.period_min * _MINUTE_S) == 0))
    check_size(len(starts), len(diagram.groups))
    period_minutes = np.diff(starts, append=len(time_s))
    overload_minutes = np.zeros((len(starts), len(diagram.groups)), np.int16)
    peak_load = np.zeros(overload_minutes.shape, np.float32)
    for batch in iter_batches(len(diagram.groups), len(time_s)):
        masks, limits = diagram.groups[batch], airspace.candidates.limits.take(batch)
        statistics = recording.measure_groups(masks, limits)
        is_overloaded = _flag_possible_overload(recording, masks, statistics)
        overload_minutes[:, batch] = np.add.reduceat(is_overloaded, starts, dtype=np.int16)
        peak_load[:, batch] = np.nan_to_num(np.fmax.reduceat(statistics.load, starts))

    def optimize_span(periods: np.ndarray) -> Iterator[Interval]:
        span = slice(periods[0], periods[-1] + 1)
        start_s = time_s[starts[span]]
        boundaries_s = np.append(start_s, start_s[-1] + _MINUTE_S * period_minutes[periods[-1]])
        for start, end, groups in optimizer.optimize_scheme(
            diagram, overload_minutes[span], period_minutes[span], settings, peak_load[span]
        ):
            yield Interval(boundaries_s[start], boundaries_s[end], groups)

    spans = np.split(np.arange(len(starts)), np.flatnonzero(follows_gap[starts])[1:])
    intervals = join_intervals(itertools.chain.from_iterable(map(optimize_span, spans)))
    return evaluate_intervals(recording, airspace, intervals)


def join_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """Joins adjacent `intervals` that have the same configuration."""
    joined: list[Interval] = []
    for interval in intervals:
        if joined and (joined[-1].end_s, joined[-1].groups) == (interval.start_s, interval.groups):
            interval = joined.pop()._replace(end_s=interval.end_s)
        joined.append(interval)
    return joined


def summarise_scheme(rows: pd.DataFrame) -> dict[str, float]:
    """Returns the totals of the `rows` of a scheme."""
    intervals = rows.groupby(["start", "end"]).size().reset_index(name="positions")
    return {
        "position_hours": (rows["end"] - rows["start"]).sum() / pd.Timedelta(hours=1),
        "max_positions": int(intervals["positions"].max()),
        "reconfigurations": int(intervals["start"].isin(intervals["end"]).sum()),
        "overload_minutes": int(rows["overload_minutes"].sum()),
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
) -> np.ndarray:
    """Flags `[T, G]` overloads, and unobserved minutes in which merging could cause one."""

    def flag_nearby(flags: np.ndarray) -> np.ndarray:
        return overload.sum_windows(recording.time_s, flags, MAX_GAP_S, MAX_GAP_S) > 0

    is_unknown = ~flag_nearby(recording.is_observed) @ groups.T.astype(np.float32) > 0
    is_doubtful = ~statistics.is_observed & (is_unknown | flag_nearby(statistics.is_overloaded))
    return statistics.is_overloaded | (is_doubtful & (groups.sum(axis=1) > 1))


def evaluate_intervals(
    recording: Recording, airspace: Airspace, intervals: Sequence[Interval]
) -> Scheme:
    """Returns `intervals` of `airspace` with the load and overload that `recording` has in them."""
    masks = airspace.diagram.groups
    opened = np.unique(np.concatenate([interval.groups for interval in intervals]))
    statistics = recording.measure_groups(masks[opened], airspace.candidates.limits.take(opened))
    rows, mean_load, overload_times_s = [], [], []
    for start_s, end_s, groups in intervals:
        minutes = slice(*np.searchsorted(recording.time_s, [start_s, end_s]))
        for group, column in zip(groups, np.searchsorted(opened, groups), strict=True):
            load = statistics.load[minutes, column]
            load = load[np.isfinite(load)] if np.isfinite(load).any() else np.array([np.nan])
            mean_load.append(load.mean())
            overload_times_s.append(
                recording.time_s[minutes][statistics.is_overloaded[minutes, column]]
            )
            observed_count = statistics.is_observed[minutes, column].sum()
            rows.append(
                {
                    "start": start_s,
                    "end": end_s,
                    "sector": airspace.format_name(masks[group]),
                    "peak_load": load.max().round(4),
                    "overload_minutes": len(overload_times_s[-1]),
                    "unobserved_minutes": (end_s - start_s) // _MINUTE_S - observed_count,
                }
            )
    table = pd.DataFrame(rows)
    table = table.assign(
        **{name: times.to_utc(table[name].to_numpy()) for name in ("start", "end")}
    )
    members = masks[np.concatenate([interval.groups for interval in intervals])]
    return Scheme(table, members, np.array(mean_load), overload_times_s)
