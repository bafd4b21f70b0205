"""Adds the two-minute forecast to a snapshot table, for each sector and each aircraft."""

import numpy as np
import pandas as pd

from data_tools.config import DataConfig
from data_tools.readers import times
from data_tools.receipt import Receipt
from experiments.load import airspace, forecaster
from hgrl_jax import columns, trained, units
from hgrl_jax.forecasting import history, predictors, weights
from hgrl_jax.load import overload as overloads

_HORIZONS_MIN = [columns.HORIZON_S // units.SECONDS_PER_MINUTE]


class ForecastJoin:
    """Forecasts consecutive chunks of a state table, and joins each result to its snapshots.

    Args:
        config: names the sectors.
        source: the forecaster's weights.
        overload: the criteria of `forecast_overload_probability`.
    """

    def __init__(self, config: DataConfig, source: trained.ForecasterSource, overload: str) -> None:
        self._config, self._source, self._overload = config, source, overload
        self._model: forecaster.Forecaster | None = None
        self._forecasts: tuple[pd.DataFrame, pd.DataFrame] | None = None

    def forecast_states(self, states: pd.DataFrame) -> None:
        """Forecasts `states`, the next chunk, unless it is interpolated from later positions."""
        self._forecasts = None
        if "interpolated" in states and states["interpolated"].any():
            return
        if self._model is None:
            groups = airspace.read_sectors(self._config, self._overload, Receipt())
            predictor = forecaster.load_predictor(self._source)
            self._model = forecaster.Forecaster(groups, predictor, _HORIZONS_MIN)
            self._names = pd.Index([sector.name for sector in groups.sectors])
        batches, terms = [], []
        for batch, samples in self._model.iter_batches(states):
            batches.append(batch)
            terms.append(_average_terms(batch.minutes, samples))
        forecasts = forecaster.concatenate_batches(batches)
        rows = forecaster.build_rows(forecasts, self._names.tolist(), _HORIZONS_MIN)
        rows["load_variance"] = forecasts.variance[..., overloads.LOAD].ravel()
        rows = rows.set_index(["time", "sector"]).add_prefix("forecast_")
        self._forecasts = rows[list(columns.FORECASTS)], pd.concat(terms)

    def join_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns `table` with the `columns.FORECASTS` and `columns.EXPECTED_TERMS`, if any."""
        if self._forecasts is None:
            return table
        rows, terms = self._forecasts
        keys = [
            times.to_epoch_seconds(table["time"]).astype(np.int64) // units.SECONDS_PER_MINUTE,
            self._names.get_indexer(table["sector"]),
            history.hash_flights(table["flight"].fillna("")),
        ]
        terms = terms.reindex(pd.MultiIndex.from_arrays(keys), fill_value=0).set_axis(table.index)
        return table.join(rows, on=rows.index.names).join(terms)

    def update_receipt(self, receipt: Receipt) -> None:
        """Notes in `receipt` the sectors on whose traffic the weights trained."""
        if self._model is not None:
            # The weights in a model file are the shipped ones of the release that wrote it.
            path = weights.PRETRAINED if isinstance(self._source, dict) else self._source
            self._model.note_training_overlap(receipt, path)


def _average_terms(minutes: np.ndarray, samples: forecaster.Samples) -> pd.DataFrame:
    """Returns the `columns.EXPECTED_TERMS` of `samples` by minute, sector index and flight hash."""
    traffic = samples.traffic
    terms = traffic.compute_terms().astype(np.float32) / predictors.SAMPLE_COUNT
    # Each sector is its own block, so a row of `traffic` is in exactly one.
    keys = [
        minutes[traffic.scenario // predictors.SAMPLE_COUNT],
        traffic.membership.indices,
        samples.flight,
    ]
    return pd.DataFrame(terms, columns=list(columns.EXPECTED_TERMS)).groupby(keys).sum()
