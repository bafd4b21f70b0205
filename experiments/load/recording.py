"""The observed traffic of an airspace, and the statistics of any group of its sectors."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from data_tools import pipeline
from data_tools.airspace import volumes
from data_tools.readers import times
from data_tools.receipt import Receipt
from data_tools.snapshots import coverage, crossings, state_table
from data_tools.snapshots.states import expand_ranges
from experiments.load import traffic as locations
from hgrl_jax import columns, units
from hgrl_jax.load import group_sums, overload, scenarios

# Rounded outlines make neighbours overlap by less.
_MIN_OVERLAP_SHARE = 0.01
# A longer gap, such as the night between two recorded days, is not planned.
_MAX_GAP_MINUTES = 60

# Row indices, and the minute index that each row is given.
type _Selection = tuple[np.ndarray, np.ndarray]


class Statistics(NamedTuple):
    """The minutes of `G` groups.

    Attributes:
        measures: `[T, G, overload.MEASURES]`; NaN where no member is observed.
        entries: `[T, G]`, observed or not. A move between members is not an entry.
        flight_minutes: `[T, G]` the time that flights spend inside, observed or not.
        is_observed: `[T, G]` whether every member is. If not, the measures are lower bounds.
        is_overloaded: `[T, G]`.
    """

    measures: np.ndarray
    entries: np.ndarray
    flight_minutes: np.ndarray
    is_observed: np.ndarray
    is_overloaded: np.ndarray

    @property
    def load(self) -> np.ndarray:
        """`[T, G]` that measure."""
        return self.measures[..., overload.LOAD]


@dataclasses.dataclass(frozen=True)
class Recording:
    """`T` minutes of traffic in `S` sectors.

    Attributes:
        time_s: `[T]` sorted minutes, in Unix seconds.
        has_data: `[T]` whether the minute has a live track, or every sector is observed.
        is_observed: `[T, S]` the coverage of each sector.
        traffic: with one scenario for each minute.
        flight: `[R]` the flight of each row of `traffic`, hashed as in `passages`.
        passages: the flights' movements through the sectors.
        is_simulated: whether any of the traffic is simulated.
        is_interpolated: whether any of it comes from trajectories, such as filed ones.
    """

    time_s: np.ndarray
    has_data: np.ndarray
    is_observed: np.ndarray
    traffic: scenarios.Traffic
    flight: np.ndarray
    passages: crossings.Passages
    is_simulated: bool
    is_interpolated: bool

    def measure_groups(self, groups: np.ndarray, limits: overload.Limits) -> Statistics:
        """Returns the statistics of the bool `[G, S]` `groups`, which have `limits`."""
        observed_counts = self.is_observed.astype(np.float32) @ groups.T.astype(np.float32)
        measures = self.traffic.measure_groups(groups, limits.reference_density)
        measures[observed_counts == 0] = np.nan
        entries, duration_s = np.moveaxis(group_sums.sum_by_group(self._passage_sums, groups), 2, 0)
        measures = overload.append_windows(self.time_s, measures, entries, limits)
        return Statistics(
            measures,
            entries,
            duration_s / units.SECONDS_PER_MINUTE,
            observed_counts == groups.sum(axis=1),
            overload.flag_overload(measures, limits),
        )

    def select_minutes(self, mask: np.ndarray) -> Recording:
        """Returns the recording of the minutes in the bool `[T]` `mask`."""
        return self.take_minutes(np.flatnonzero(mask), self.time_s[mask])

    def take_minutes(self, index: np.ndarray, time_s: np.ndarray) -> Recording:
        """Returns the minutes at `index`, which may repeat, as those of the sorted `time_s`."""
        selections = []
        for minute_index in (self.traffic.scenario, self.passages.minute_index):
            order = np.argsort(minute_index, kind="stable")
            first, end = np.searchsorted(minute_index, [index, index + 1], sorter=order)
            new_index, rows = expand_ranges(first, end - first)
            selections.append((order[rows], new_index))
        coverage = {"has_data": self.has_data[index], "is_observed": self.is_observed[index]}
        return dataclasses.replace(self, time_s=time_s, **coverage).take_rows(*selections)

    def take_rows(self, points: _Selection, passages: _Selection) -> Recording:
        """Returns the same minutes with the selected `points` of the traffic and `passages`."""
        (rows, scenario), traffic = points, self.traffic
        order = np.argsort(passages[1], kind="stable")
        passage_rows, minute_index = (values[order] for values in passages)
        return dataclasses.replace(
            self,
            traffic=scenarios.Traffic(
                traffic.points.take(rows, axis=0),
                scenario,
                traffic.membership[rows],
                len(self.time_s),
            ),
            flight=self.flight[rows],
            passages=crossings.Passages._make(
                [minute_index, *(field[passage_rows] for field in self.passages[1:])]
            ),
        )

    @functools.cached_property
    def _passage_sums(self) -> group_sums.GroupSums:
        """The entries and the seconds inside. A passage enters unless it was recently inside."""
        minute_index, duration_s, inside, recent, _ = self.passages
        ones = np.ones(len(duration_s))
        return group_sums.build_sums(
            np.tile(minute_index, 2),
            [np.append(ones, -ones), np.append(duration_s, 0 * ones)],
            (sparse.vstack([inside, inside], "csr"), sparse.vstack([inside, recent], "csr")),
            len(self.time_s),
        )


class Observer:
    """Converts consecutive chunks of one state table to recordings of `sectors`."""

    def __init__(self, sectors: Sequence[volumes.Sector]) -> None:
        self._sectors = sectors
        self._coverage = coverage.CoverageTracker(sectors)
        self._crossings = crossings.CrossingTracker(sectors)
        self._corners: list[np.ndarray] = []
        self._peak_counts = np.zeros(len(sectors), int)

    def observe_states(self, states: pd.DataFrame) -> Recording:
        """Returns the recording of `states`, the next chunk."""
        time_s, first_rows, minute_index = np.unique(
            times.to_epoch_seconds(states["time"]).astype(np.int64), True, True
        )
        is_aircraft = states["flight"].notna().to_numpy()
        names = *scenarios.POINT_COLUMNS, *columns.CHANGES
        points = scenarios.stack_points({n: states[n].to_numpy(float)[is_aircraft] for n in names})
        if len(points):
            corners = np.vstack([*self._corners, points[:, : len(state_table.COORDINATES)]])
            self._corners = [corners.min(axis=0), corners.max(axis=0)]
        traffic, point_index = locations.locate_points(
            self._sectors, points, minute_index[is_aircraft], len(time_s)
        )
        counts = np.zeros((len(time_s), len(self._sectors)), int)
        rows, sector_index = traffic.membership.nonzero()
        np.add.at(counts, (traffic.scenario[rows], sector_index), 1)
        self._peak_counts = np.maximum(self._peak_counts, counts.max(axis=0))
        is_observed = self._coverage.flag_observed(states).to_numpy()
        codes, flight_names = pd.factorize(states["flight"])
        return Recording(
            time_s,
            states["has_data"].to_numpy()[first_rows] | is_observed.all(axis=1),
            is_observed,
            traffic,
            pd.util.hash_array(flight_names.to_numpy(object))[codes[is_aircraft][point_index]],
            self._crossings.find_passages(states),
            bool(states["simulated"].any()),
            "interpolated" in states and bool(states["interpolated"].any()),
        )

    @property
    def empty_names(self) -> list[str]:
        """The names of the sectors that have held no aircraft."""
        return [s.name for s in itertools.compress(self._sectors, self._peak_counts == 0)]

    def update_receipt(self, receipt: Receipt) -> None:
        """Adds the coverage and the oversized sectors to `receipt`."""
        self._coverage.update_receipt(receipt)
        names, limits = [s.name for s in self._sectors], overload.stack_limits(self._sectors)
        locations.note_oversized_sectors(receipt, names, self._peak_counts, limits)

    def check_entries(self, receipt: Receipt) -> None:
        """Raises `InputError` if no track entered a sector; notes the empty ones in `receipt`."""
        entered = {sector.name for sector in self._sectors} - set(self.empty_names)
        pipeline.check_entries(list(self._sectors), entered, np.array(self._corners), receipt)


def join_recordings(chunks: Iterable[Recording], receipt: Receipt) -> Recording:
    """Returns consecutive `chunks` as one recording, updating `receipt`.

    It omits each run of more than `_MAX_GAP_MINUTES` minutes without `has_data`.
    """
    recording = concatenate_recordings(list(chunks))
    has_data = recording.has_data
    run_index = np.cumsum(has_data)
    is_kept = has_data | (np.bincount(run_index, ~has_data)[run_index] <= _MAX_GAP_MINUTES)
    if not is_kept.all():
        receipt.add_note(
            "Gaps",
            f"{np.sum(~is_kept):,} minutes, in gaps of over {_MAX_GAP_MINUTES}, have no reports "
            "and are omitted",
        )
        recording = recording.select_minutes(is_kept)
    sector_counts = np.diff(recording.traffic.membership.indptr)
    if (
        overlap_share := np.sum(sector_counts > 1) / max(len(sector_counts), 1)
    ) >= _MIN_OVERLAP_SHARE:
        receipt.add_note(
            "Overlap",
            f"{overlap_share:.0%} of the aircraft are inside several sectors and count in each",
        )
    return recording


def concatenate_recordings(parts: Sequence[Recording]) -> Recording:
    """Returns the minutes of consecutive `parts` as one recording."""
    offsets = np.cumsum([0, *(len(part.time_s) for part in parts)])

    def join_rows(rows: Iterable[tuple]) -> list:
        """Concatenates the fields of each part's `rows`, of which the first is the minute index."""
        minute_indices, *fields = zip(*rows, strict=True)
        index = np.concatenate([a + b for a, b in zip(minute_indices, offsets[:-1], strict=True)])
        return [
            index,
            *(sparse.vstack(f, "csr") if sparse.issparse(f[0]) else np.concat(f) for f in fields),
        ]

    scenario, points, membership = join_rows(
        (part.traffic.scenario, part.traffic.points, part.traffic.membership) for part in parts
    )
    return Recording(
        np.concatenate([part.time_s for part in parts]),
        np.concatenate([part.has_data for part in parts]),
        np.concatenate([part.is_observed for part in parts]),
        scenarios.Traffic(points, scenario, membership, int(offsets[-1])),
        np.concatenate([part.flight for part in parts]),
        crossings.Passages._make(join_rows(part.passages for part in parts)),
        any(part.is_simulated for part in parts),
        any(part.is_interpolated for part in parts),
    )
