"""Plans an opening scheme ahead of time, from forecasts that use only the past."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.load import forecaster, schemes
from experiments.load.airspace import Airspace
from experiments.load.recording import Recording
from experiments.load.settings import PlanSettings
from hgrl_jax import errors, units
from hgrl_jax.forecasting import horizons, predictors
from hgrl_jax.load import overload
from hgrl_jax.planning import optimizer

_MINUTE_S = units.SECONDS_PER_MINUTE
_HORIZON_STEP_MIN = 5


class Risks(NamedTuple):
    """The outlook of `G` candidate groups at `I` minutes.

    Attributes:
        time_s: `[I]` when each forecast is made.
        probability: `[I, G]` that a minute of the next interval is overloaded.
        load: `[I, G]` the forecast load at its start.
    """

    time_s: np.ndarray
    probability: np.ndarray
    load: np.ndarray


class Advice(NamedTuple):
    """The `interval` of one period, and the `forecast_load` of its groups; NaN if unobserved."""

    interval: schemes.Interval
    forecast_load: np.ndarray


def list_horizons(settings: PlanSettings) -> range:
    """Returns the horizons that span the shortest interval that `settings` allow."""
    last_min = min(settings.horizon_min + _get_duration_min(settings), horizons.MAX_HORIZON_MIN)
    return range(settings.horizon_min, last_min + 1, _HORIZON_STEP_MIN)


class CandidateForecaster:
    """Forecasts every candidate of `airspace` with `predictor`, at the times of `settings`.

    Attributes:
        forecaster: the forecaster of the candidates.
    """

    def __init__(
        self, airspace: Airspace, settings: PlanSettings, predictor: predictors.Predictor
    ) -> None:
        stride_min = math.gcd(_HORIZON_STEP_MIN, settings.period_min, settings.horizon_min)
        self.forecaster = forecaster.Forecaster(
            airspace.candidates,
            predictor,
            list_horizons(settings),
            stride_min=stride_min,
            measures=[overload.LOAD],
        )
        self._no_risks = Risks(
            np.zeros(0, int), *np.zeros((2, 0, len(airspace.diagram.groups)), "f")
        )

    def forecast_chunk(self, states: pd.DataFrame) -> tuple[Recording, Risks]:
        """Returns the recording of `states`, the next chunk, and the forecasts made in it."""
        parts = [self._no_risks]
        for forecasts in self.forecaster.iter_forecasts(states):
            values = forecasts.probability.mean(axis=1), forecasts.mean[:, 0, :, overload.LOAD]
            parts.append(Risks(_MINUTE_S * forecasts.minutes, *np.array(values, "f")))
        return self.forecaster.recording, forecaster.concatenate_batches(parts)


class Advisor:
    """Decides each configuration of `airspace`, `settings.horizon_min` before it applies."""

    def __init__(self, airspace: Airspace, settings: PlanSettings) -> None:
        self._diagram, self._settings = airspace.diagram, settings
        group_count = len(airspace.diagram.groups)
        # The latest forecast that was made while every member was observed, and its time.
        self._risk, self._load = np.zeros((2, group_count))
        self._known_s = np.full(group_count, -np.inf)
        # The latest configuration, from the time at which it opens.
        self._last = schemes.Interval(0, 0, ())

    def iter_advice(self, recording: Recording, risks: Risks) -> Iterator[Advice]:
        """Yields the decisions that are due in `recording`, the next chunk.

        `risks` outside the minutes of `recording` are ignored.
        """
        period_s = _MINUTE_S * self._settings.period_min
        is_recorded = np.isin(risks.time_s, recording.time_s)
        for now_s, risk, load in zip(*(values[is_recorded] for values in risks), strict=True):
            is_observed = recording.is_observed[np.searchsorted(recording.time_s, now_s)]
            is_current = ~self._diagram.groups[:, ~is_observed].any(axis=1)
            self._known_s[is_current] = now_s
            self._risk[is_current], self._load[is_current] = risk[is_current], load[is_current]
            start_s = int(now_s) + _MINUTE_S * self._settings.horizon_min
            if start_s % period_s == 0 and (self._last.end_s == start_s or is_observed.any()):
                # The age is negative after a live feed returns from a wrong clock.
                is_stale = np.abs(now_s - self._known_s) > schemes.MAX_GAP_S
                yield self._decide_period(start_s, start_s + period_s, is_stale)

    def _decide_period(self, start_s: int, end_s: int, is_stale: np.ndarray) -> Advice:
        last, settings = self._last, self._settings
        groups = open_groups = last.groups if last.end_s == start_s else ()
        if not open_groups or start_s - last.start_s >= _MINUTE_S * settings.min_duration_min:
            duration_min = _get_duration_min(settings)
            risk = np.where(is_stale, self._diagram.groups.sum(axis=1) > 1, self._risk)
            groups = optimizer.select_configuration(
                self._diagram,
                np.round(duration_min * risk),
                duration_min,
                settings,
                open_groups,
                self._load,
            )
        opened_s = last.start_s if groups == open_groups else start_s
        self._last = schemes.Interval(opened_s, end_s, groups)
        forecast_load = np.where(is_stale, np.nan, self._load)[list(groups)]
        return Advice(schemes.Interval(start_s, end_s, groups), forecast_load)


def follow_forecasts(
    recording: Recording, airspace: Airspace, settings: PlanSettings, risks: Risks
) -> schemes.Scheme:
    """Returns the scheme of `airspace` that `settings` decide from `risks`, on `recording`."""
    advice = list(Advisor(airspace, settings).iter_advice(recording, risks))
    if not advice:
        raise errors.InputError(
            "No sector is observed at a minute when a decision is due. Use a longer recording, "
            "or a lower period_min."
        )
    return evaluate_advice(recording, airspace, advice)


def evaluate_advice(
    recording: Recording, airspace: Airspace, advice: Sequence[Advice]
) -> schemes.Scheme:
    """Returns the scheme of consecutive `advice` for `airspace`, evaluated on `recording`."""
    intervals = schemes.join_intervals(item.interval for item in advice)
    starts_s = [item.interval.start_s for item in advice]
    bounds = np.searchsorted(starts_s, [(start_s, end_s) for start_s, end_s, _ in intervals])
    loads = [
        np.fmax.reduce([item.forecast_load for item in advice[a:b]]) for a, b in bounds.tolist()
    ]
    scheme = schemes.evaluate_intervals(recording, airspace, intervals)
    rows = scheme.rows.assign(forecast_load=np.concatenate(loads).round(4))
    return dataclasses.replace(scheme, rows=rows)


def _get_duration_min(settings: PlanSettings) -> int:
    return max(settings.min_duration_min, settings.period_min)
