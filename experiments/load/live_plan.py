"""Advises configurations on a live feed, in bounded memory."""

from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from data_tools.config import DataConfig
from data_tools.readers import times
from data_tools.receipt import Receipt
from experiments.load import ahead, airspace, earlier, forecaster, planner, sources
from experiments.load import recording as recordings
from experiments.load.settings import PlanSettings
from hgrl_jax import units

# The page shows this much of the past.
WINDOW_S = 6 * units.SECONDS_PER_HOUR


class LivePlanner:
    """Decides the configurations of the sectors of `config`, as `settings` say.

    Attributes:
        receipt: describes the input.
    """

    def __init__(self, config: DataConfig, settings: PlanSettings) -> None:
        self.receipt, self._config, self._settings = Receipt(), config, settings
        self._airspace = airspace.read_airspace(config, settings, self.receipt)
        predictor = forecaster.load_predictor(settings.model)
        self._model = ahead.CandidateForecaster(self._airspace, settings, predictor)
        self._advisor = ahead.Advisor(self._airspace, settings)
        self._horizon_s = units.SECONDS_PER_MINUTE * settings.horizon_min
        self._recording: recordings.Recording | None = None
        self._advice: list[ahead.Advice] = []

    def open_feed(self, wait_s: int) -> Iterator[pd.DataFrame]:
        """Returns the state tables of standard input, whose minutes close `wait_s` late."""
        model, history = self._model.forecaster, self._settings.history
        return earlier.open_tracks(model, self._config, history, self.receipt, wait_s=wait_s)

    def iter_rows(self, state_tables: Iterable[pd.DataFrame]) -> Generator[pd.DataFrame]:
        """Yields the advice that is due in each of `state_tables`, which may be no row."""
        observer = self._model.forecaster.observer
        try:
            for states in sources.check_entries(state_tables, observer, self._config, self.receipt):
                chunk, risks = self._model.forecast_chunk(states)
                advice = list(self._advisor.iter_advice(chunk, risks))
                self._advance_window(chunk, advice)
                yield self._build_rows(advice)
        finally:
            observer.update_receipt(self.receipt)

    def build_plan(self) -> planner.Plan | None:
        """Returns the plan of the last `WINDOW_S` seconds, or None before the first advice."""
        if not (self._recording and self._advice):
            return None
        self._model.forecaster.observer.update_receipt(self.receipt)
        return planner.Plan(
            self._settings, self._airspace, self._recording, self.receipt, advice=self._advice
        )

    def _advance_window(self, chunk: recordings.Recording, advice: list[ahead.Advice]) -> None:
        """Appends `chunk` and its `advice`. They replace any minutes that a wrong clock skipped."""
        first_s, cutoff_s = chunk.time_s[0], chunk.time_s[-1] - WINDOW_S
        if window := self._recording:
            parts = [window.select_minutes(window.time_s < first_s), chunk]
            chunk = recordings.concatenate_recordings(parts)
        self._recording = chunk.select_minutes(chunk.time_s > cutoff_s)
        kept = [item for item in self._advice if item.interval.start_s - self._horizon_s < first_s]
        self._advice = [item for item in kept + advice if item.interval.end_s > cutoff_s]

    def _build_rows(self, advice: Sequence[ahead.Advice]) -> pd.DataFrame:
        masks = self._airspace.diagram.groups
        names = [self._airspace.format_name(masks[g]) for a in advice for g in a.interval.groups]
        bounds_s = [item.interval[:2] for item in advice for _ in item.interval.groups]
        start_s, end_s = np.array(bounds_s, np.int64).reshape(-1, 2).T
        forecast_load = np.concatenate([[], *(item.forecast_load for item in advice)])
        return pd.DataFrame(
            {
                "time": times.to_utc(start_s - self._horizon_s),
                "sector": pd.array(names, "str"),
                "start": times.to_utc(start_s),
                "end": times.to_utc(end_s),
                "forecast_load": forecast_load.round(4),
            }
        )
