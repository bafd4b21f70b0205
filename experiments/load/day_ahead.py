"""Plans one scheme for a coming day, from scenarios: earlier days, or filed trajectories."""

import dataclasses
import datetime
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import special

from data_tools.readers import times
from data_tools.receipt import Receipt, format_names
from experiments.load import budget, schemes, variations
from experiments.load import recording as recordings
from experiments.load.airspace import Airspace, Groups
from experiments.load.recording import Recording
from experiments.load.settings import PlanSettings
from hgrl_jax import errors, units
from hgrl_jax.forecasting import local_days

MAX_DAYS = 28
# Peaks do not recur to the minute, so an earlier day is also moved by these quantiles of a normal
# distribution. Moving it as a whole keeps the separation that its controllers achieved.
DAY_SHIFTS_MIN = np.round(30 * special.ndtri(np.arange(0.5, 15) / 15)).astype(int).tolist()
# The draws of filed trajectories, and the standard deviation of a departure from its filed time.
FILED_DRAW_COUNT, DEPARTURE_ERROR_MIN = 32, 15.0

_MINUTE_S = units.SECONDS_PER_MINUTE
# Covers the shifts, and the hour over which entries are counted.
_MARGIN_S = 2 * units.SECONDS_PER_HOUR
_TYPICAL_DAY_COUNT = 3
# The `error_scale` of a single scenario. It falls with the square root of their effective number.
_ERROR_SCALE = 0.1
# A day with less of the median day's traffic is light, as a holiday is.
_LIGHT_RATIO = 0.7


@dataclasses.dataclass(frozen=True)
class Day:
    """The scenarios of one local day.

    Attributes:
        time_s: `[T]` the minutes of the day that any scenario has.
        iter_scenarios: yields them. Draws are made again on each call, which bounds the memory.
        typical: the most probable traffic first, neither shifted nor perturbed.
        description: names the source of the scenarios.
    """

    time_s: np.ndarray
    iter_scenarios: Callable[[], Iterator[schemes.Scenario]]
    typical: Sequence[schemes.Scenario]
    description: str

    @property
    def typical_recording(self) -> Recording:
        """The first of `typical`, in the minutes of the day."""
        recording = self.typical[0].recording
        return recording.select_minutes(np.isin(recording.time_s, self.time_s))

    def plan_intervals(
        self, airspace: Airspace, settings: PlanSettings, receipt: Receipt, time_s: np.ndarray
    ) -> list[schemes.Interval]:
        """Returns the intervals of least expected cost in `time_s`, minutes of the day.

        If `settings.overload_cost` is 0, it is fitted, and noted in `receipt`. Ranking overload
        first would split at any risk.
        """
        scenarios = self.iter_scenarios()
        outlook = schemes.measure_outlook(time_s, scenarios, airspace, settings.period_min)
        if settings.overload_cost:
            return budget.optimize_at_cost(outlook, airspace, settings, settings.overload_cost)
        return budget.optimize_within_budget(
            time_s, outlook, self.typical, airspace, settings, receipt
        )

    def evaluate_intervals(
        self,
        airspace: Airspace,
        intervals: Sequence[schemes.Interval],
        groups: Groups | None = None,
    ) -> schemes.Scheme:
        """Returns the mean of `schemes.evaluate_intervals` over the scenarios.

        A scenario counts in a row in proportion to the minutes that it observes. No minute
        is listed as overloaded.
        """
        names = ["peak_load", "overload_minutes", "unobserved_minutes", "overload_probability"]
        parts, weights = [], []
        for recording, weight, shifts_min, error_scale in self.iter_scenarios():
            shifted = [
                schemes.Interval(start_s - _MINUTE_S * shift, end_s - _MINUTE_S * shift, opened)
                for shift in shifts_min
                for start_s, end_s, opened in intervals
            ]
            scheme = schemes.evaluate_intervals(recording, airspace, shifted, groups, error_scale)
            values = np.column_stack([scheme.rows[names], scheme.mean_load])
            parts += np.split(values, len(shifts_min))
            weights += [weight] * len(shifts_min)
        figures = np.moveaxis(np.array(parts), 2, 0)
        peak_load, overload_minutes, unobserved_minutes, probability, mean_load = figures
        row_count = peak_load.shape[1]
        first_row = row_count * list(shifts_min).index(0)
        unshifted = slice(first_row, first_row + row_count)
        rows = scheme.rows[unshifted].reset_index(drop=True)
        duration_min = (rows["end"] - rows["start"]).dt.total_seconds().to_numpy() / _MINUTE_S
        # A row that is never fully observed still has lower bounds.
        observed = np.maximum(duration_min - unobserved_minutes, np.isfinite(peak_load))
        share, weight_column = observed / np.maximum(observed.max(axis=0), 1), np.c_[weights]
        total = np.sum(weight_column * share, axis=0)

        def average_values(values: np.ndarray) -> np.ndarray:
            return np.nansum(weight_column * values, axis=0) / np.where(total > 0, total, np.nan)

        rows = rows.assign(
            peak_load=average_values(share * peak_load).round(4),
            overload_minutes=np.nan_to_num(average_values(overload_minutes)).round(2),
            unobserved_minutes=unobserved_minutes.min(axis=0).astype(int),
            overload_probability=np.minimum(average_values(probability), 1).round(3),
        )
        no_times_s = [np.zeros(0, int)] * row_count
        return schemes.Scheme(
            rows, scheme.members[unshifted], average_values(share * mean_load), no_times_s
        )


def build_day(
    chunks: Sequence[Recording],
    date: datetime.date,
    zone: datetime.tzinfo,
    growth: float,
    receipt: Receipt,
) -> Day:
    """Returns the scenarios of `date` in `zone`, with `growth`, and describes them in `receipt`.

    They come from the trajectories of that day if consecutive `chunks` hold them, and otherwise
    only from the minutes before it.
    """
    start_s, end_s = (
        int(datetime.datetime.combine(day, datetime.time(), zone).timestamp())
        for day in (date, date + datetime.timedelta(1))
    )
    bounds = f"{times.format_iso(start_s)} to {times.format_iso(end_s)}"
    receipt.add_note("Day", f"{date:%A %Y-%m-%d} in {zone}, {bounds}")
    recording = recordings.concatenate_recordings(chunks)
    # Flights of the day before spill into this one.
    counts = np.unique_counts(
        (recording.time_s[recording.traffic.scenario] - start_s) // (end_s - start_s)
    )
    is_filed = 2 * counts.counts[counts.values == 0].sum() >= counts.counts.max()
    if recording.is_interpolated and is_filed:
        is_near = (start_s - _MARGIN_S <= recording.time_s) & (recording.time_s < end_s + _MARGIN_S)
        filed = recordings.join_recordings([recording.select_minutes(is_near)], receipt)
        day = _perturb_departures(filed, start_s, end_s, growth)
    elif recording.has_data[recording.time_s < start_s].any():
        earlier = recording.select_minutes(recording.time_s < start_s)
        earlier = recordings.join_recordings([earlier], receipt)
        day = _copy_earlier_days(earlier, date, zone, start_s, end_s, growth)
    else:
        raise errors.InputError(
            f"date is {date}, but the tracks start at {times.format_iso(recording.time_s[0])}. "
            "Pass earlier days or that day's filed trajectories, or omit date for hindsight."
        )
    receipt.add_note("Day", f"from {day.description}")
    if missing_count := (end_s - start_s) // _MINUTE_S - len(day.time_s):
        receipt.add_note(
            "Day", f"{missing_count:,} minutes are in no scenario, and are not planned"
        )
    return day


def _perturb_departures(recording: Recording, start_s: int, end_s: int, growth: float) -> Day:
    sampler = variations.FlightSampler(recording)

    def iter_scenarios() -> Iterator[schemes.Scenario]:
        for seed in range(FILED_DRAW_COUNT):
            drawn = sampler.draw_recording(growth, DEPARTURE_ERROR_MIN, seed)
            yield schemes.Scenario(drawn, error_scale=_ERROR_SCALE / FILED_DRAW_COUNT**0.5)

    return Day(
        recording.time_s[(start_s <= recording.time_s) & (recording.time_s < end_s)],
        iter_scenarios,
        [schemes.Scenario(sampler.draw_recording(growth, 0, 0))],
        f"{FILED_DRAW_COUNT} draws of its trajectories, with departure times perturbed by a "
        f"standard deviation of {DEPARTURE_ERROR_MIN:g} minutes",
    )


def _copy_earlier_days(
    recording: Recording,
    date: datetime.date,
    zone: datetime.tzinfo,
    start_s: int,
    end_s: int,
    growth: float,
) -> Day:
    """Returns the last `MAX_DAYS` days of `recording`, moved to the local clock of `date`."""
    hours_s = np.union1d(recording.time_s[::60], recording.time_s[-1:]).tolist()
    dates = sorted({datetime.datetime.fromtimestamp(s, zone).date() for s in hours_s})[-MAX_DAYS:]
    ages_days = np.array([(date - earlier).days for earlier in dates])
    time_s = np.arange(start_s - _MARGIN_S, end_s + _MARGIN_S, _MINUTE_S)
    is_in_day = (start_s <= time_s) & (time_s < end_s)
    lags_min = [
        local_days.compute_lags_min(m, ages_days, zone) for m in (time_s // _MINUTE_S).tolist()
    ]
    source_s = time_s - _MINUTE_S * np.transpose(lags_min)
    index = np.searchsorted(recording.time_s[:-1], source_s)
    is_recorded = recording.time_s[index] == source_s
    has_data = is_recorded & recording.has_data[index] & is_in_day
    aircraft_counts = np.bincount(recording.traffic.scenario, minlength=len(recording.time_s))
    # Removing whole weeks keeps the weights of an old recording from underflowing.
    weights = local_days.weigh_days(date.weekday(), ages_days - (ages_days.min() - 1) // 7 * 7)
    is_light = _flag_light_days(aircraft_counts[index], has_data, weights)
    shares = weights * has_data.sum(axis=1) * ~is_light
    kept = [k for k in np.argsort(-shares, kind="stable").tolist() if shares[k]]
    error_scale = _ERROR_SCALE * float(np.linalg.norm(shares) / shares.sum())
    scenarios = []
    for k in kept:
        moved = recording.take_minutes(index[k, is_recorded[k]], time_s[is_recorded[k]])
        grown = variations.apply_growth(moved, growth, dates[k].toordinal())
        scenarios.append(schemes.Scenario(grown, float(weights[k]), DAY_SHIFTS_MIN, error_scale))
    names = [f"{dates[k]:%a %Y-%m-%d} ({shares[k] / shares.sum():.0%})" for k in kept]
    description = f"{len(kept)} earlier day{'s' * (len(kept) > 1)}: {format_names(names, 3)}"
    if light_names := [str(dates[k]) for k in np.flatnonzero(is_light)]:
        description += f"; omitted for unusually light traffic: {format_names(light_names, 3)}"
    return Day(
        time_s[is_in_day & is_recorded[kept].any(axis=0)],
        lambda: iter(scenarios),
        scenarios[:_TYPICAL_DAY_COUNT],
        description,
    )


def _flag_light_days(counts: np.ndarray, has_data: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Flags the `D` days whose `[D, T]` aircraft `counts` are far below the median day's.

    Days are compared where they `has_data`. None is flagged if the two with the highest `weights`
    are both light, as weekends may be.
    """
    counts = counts * has_data
    expected = has_data @ (counts.sum(axis=0) / np.maximum(has_data.sum(axis=0), 1))
    ratios = np.divide(counts.sum(axis=1), expected, out=np.ones(len(counts)), where=expected > 0)
    is_light = ratios < _LIGHT_RATIO * np.quantile(ratios, 0.5, method="higher")
    return is_light & ~is_light[np.argsort(weights)[-2:]].all()
