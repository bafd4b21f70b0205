"""Plans an opening scheme ahead of time, from forecasts that use only the past."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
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


def list_horizons(settings: PlanSettings) -> range:
    """Returns the horizons that span the shortest interval that `settings` allow."""
    last_min = min(settings.horizon_min + _get_duration_min(settings), horizons.MAX_HORIZON_MIN)
    return range(settings.horizon_min, last_min + 1, _HORIZON_STEP_MIN)


class CandidateForecaster:
    """Forecasts every candidate of `airspace` with `predictor`, at the times of `settings`.

    Attributes:
        forecaster: the forecaster of the candidates.
        risks: consecutive batches of its results.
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
        self.risks = [Risks(np.zeros(0, int), *np.zeros((2, 0, len(airspace.diagram.groups)), "f"))]

    def iter_recordings(self, state_tables: Iterable[pd.DataFrame]) -> Iterator[Recording]:
        """Yields the recording of each of `state_tables`, and adds its forecasts to `risks`."""
        for states in state_tables:
            for forecasts in self.forecaster.iter_forecasts(states):
                values = forecasts.probability.mean(axis=1), forecasts.mean[:, 0, :, overload.LOAD]
                self.risks.append(Risks(_MINUTE_S * forecasts.minutes, *np.array(values, "f")))
                period_count = sum(len(part.time_s) for part in self.risks)
                schemes.check_size(period_count, forecasts.probability.shape[-1])
            yield self.forecaster.recording


def follow_forecasts(
    recording: Recording, airspace: Airspace, settings: PlanSettings, risks: Risks
) -> schemes.Scheme:
    """Returns the scheme of decisions that each apply `settings.horizon_min` after they are made.

    Args:
        recording: the traffic, for its coverage and for the outcome.
        airspace: the candidates.
        settings: the objective and the timing.
        risks: the forecasts. Those outside the minutes of `recording` are ignored.
    """
    time_s, risk, load = (values[np.isin(risks.time_s, recording.time_s)] for values in risks)
    diagram, duration_min = airspace.diagram, _get_duration_min(settings)
    period_s, is_merged = _MINUTE_S * settings.period_min, diagram.groups.sum(axis=1) > 1
    known_risk, known_load = np.zeros(len(is_merged)), np.zeros(len(is_merged))
    known_s = np.full(len(is_merged), -np.inf)
    intervals: list[schemes.Interval] = []
    forecast_loads: list[np.ndarray] = []
    for index, now_s in enumerate(time_s):
        is_observed = recording.is_observed[np.searchsorted(recording.time_s, now_s)]
        is_current = ~diagram.groups[:, ~is_observed].any(axis=1)
        known_s[is_current] = now_s
        known_risk[is_current], known_load[is_current] = (
            a[index, is_current] for a in (risk, load)
        )
        start_s = now_s + _MINUTE_S * settings.horizon_min
        last = intervals[-1] if intervals and intervals[-1].end_s == start_s else None
        if start_s % period_s or not (last or is_observed.any()):
            continue
        is_stale = now_s - known_s > schemes.MAX_GAP_S
        groups = last.groups if last else ()
        if not last or start_s - last.start_s >= _MINUTE_S * settings.min_duration_min:
            expected_minutes = np.round(duration_min * np.where(is_stale, is_merged, known_risk))
            groups = optimizer.select_configuration(
                diagram, expected_minutes, duration_min, settings, groups, known_load
            )
        forecast_load = np.where(is_stale, np.nan, known_load)[list(groups)]
        if last and groups == last.groups:
            intervals[-1] = last._replace(end_s=start_s + period_s)
            forecast_loads[-1] = np.fmax(forecast_loads[-1], forecast_load)
        else:
            intervals.append(schemes.Interval(start_s, start_s + period_s, groups))
            forecast_loads.append(forecast_load)
    if not intervals:
        raise errors.InputError(
            "No sector is observed at a minute when a decision is due. Use a longer recording, "
            "or a lower period_min."
        )
    scheme = schemes.evaluate_intervals(recording, airspace, intervals)
    rows = scheme.rows.assign(forecast_load=np.concatenate(forecast_loads).round(4))
    return dataclasses.replace(scheme, rows=rows)


def _get_duration_min(settings: PlanSettings) -> int:
    return max(settings.min_duration_min, settings.period_min)
