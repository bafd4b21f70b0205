"""The implementation of `python -m experiments.forecast` and `api.forecast`."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

import pandas as pd

from data_tools import files
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt
from data_tools.streaming import output
from experiments.commands import driver
from experiments.load import airspace, earlier, flights, forecaster, scoring, settings, sources
from hgrl_jax.io import atomic
lazy from experiments.reports import forecast_report


class Session:
    """Forecasts the sectors of `config` at `horizons_min` with the weights in `model_path`.

    `overload` is the value of `--overload`.

    Attributes:
        receipt: describes the input, and the skill of the forecasts.
    """

    def __init__(
        self,
        config: DataConfig,
        model_path: atomic.PathLike,
        horizons_min: Sequence[int],
        overload: str = settings.OVERLOAD,
    ) -> None:
        self.receipt, self._config = Receipt(), config
        self._groups = airspace.read_sectors(config, overload, self.receipt)
        self._model_path, self._horizons_min = model_path, horizons_min
        predictor = forecaster.load_predictor(model_path)
        self._forecaster = forecaster.Forecaster(self._groups, predictor, horizons_min)
        self._lister = flights.FlightLister(self._groups, predictor, horizons_min)
        self._scorecard = scoring.Scorecard(self._groups.limits, horizons_min)

    def open_tracks(
        self, history: pd.DataFrame | str = "", frame: pd.DataFrame | None = None, wait_s: int = 0
    ) -> Iterator[pd.DataFrame]:
        """Returns the input of `iter_rows`; see `earlier.open_tracks` for the arguments."""
        return earlier.open_tracks(
            self._forecaster, self._config, history, self.receipt, frame, wait_s
        )

    def iter_rows(
        self,
        state_tables: Iterable[pd.DataFrame],
        *,
        keep_for_report: bool = False,
        on_flights: Callable[[pd.DataFrame], None] | None = None,
    ) -> Generator[pd.DataFrame]:
        """Yields the output rows for `state_tables`; `render_report` needs `keep_for_report`.

        `on_flights` receives the flights behind the warnings of each batch of rows.
        """
        names, observer = [s.name for s in self._groups.sectors], self._forecaster.observer
        try:
            for states in sources.check_entries(state_tables, observer, self._config, self.receipt):
                for forecasts, samples in self._forecaster.iter_batches(states):
                    self._scorecard.add_forecasts(forecasts)
                    if keep_for_report:
                        self._report.add_forecasts(forecasts)
                    if on_flights:
                        history = self._forecaster.sampler.history
                        on_flights(
                            listed := self._lister.build_rows(states, history, forecasts, samples)
                        )
                        if keep_for_report:
                            self._report.add_flights(listed)
                    yield forecaster.build_rows(forecasts, names, self._horizons_min)
        finally:
            self._update_receipt()

    def _update_receipt(self) -> None:
        self.receipt.notes["Skill"] = self._scorecard.format_lines()
        self._forecaster.observer.update_receipt(self.receipt)
        self._forecaster.note_training_overlap(self.receipt, self._model_path)

    @functools.cached_property
    def _report(self) -> forecast_report.Report:
        return forecast_report.Report(self._groups, self._horizons_min)

    def render_report(self) -> str:
        """Returns the HTML page of the forecasts that `iter_rows` kept; "" without any."""
        self._update_receipt()
        return self._report.render_page(self._scorecard, self.receipt)


def run_command(
    session: Session,
    config: DataConfig,
    output_path: str,
    report_path: str,
    wait_s: int,
    history: str = "",
    flights_path: str = "",
) -> None:
    """Runs `session` on `config.tracks` after `history`, and writes each path that is set."""
    state_tables = session.open_tracks(history, wait_s=wait_s)
    listed: list[pd.DataFrame] = []
    is_live = config.tracks == STREAM
    with contextlib.closing(output.start_appender(flights_path)) as appender:
        on_flights = appender.send if is_live else listed.append
        rows = session.iter_rows(
            state_tables,
            keep_for_report=bool(report_path),
            on_flights=on_flights if flights_path else None,
        )
        driver.write_outputs(
            config, rows, session.receipt, output_path, report_path, session.render_report
        )
    if listed:
        files.write_tables(listed, flights_path)
