"""The state and snapshot tables of files and of live feeds, with forecasts where needed."""

import sys
from collections.abc import Callable, Iterable, Iterator

import pandas as pd

from data_tools import pipeline
from data_tools.config import STREAM, DataConfig
from data_tools.readers import prefetch
from data_tools.receipt import Receipt, format_names
from data_tools.streaming import lines, live
from experiments.load import settings
lazy from experiments.load import forecast_columns, recording
lazy from hgrl_jax import trained

_WARNING_DELAY_MIN = 10


def iter_state_tables(
    config: DataConfig, receipt: Receipt, frame: pd.DataFrame | None = None, wait_s: int = 0
) -> Iterator[pd.DataFrame]:
    """Yields the state table of `frame` or `config.tracks`; `wait_s` applies to a live feed."""
    if config.tracks == STREAM:
        return live.iter_state_tables(lines.read(sys.stdin.fileno()), config, wait_s, receipt)
    return prefetch.prefetch_items(pipeline.iter_state_tables(config, receipt, frame))


def check_entries(
    state_tables: Iterable[pd.DataFrame],
    observer: recording.Observer,
    config: DataConfig,
    receipt: Receipt,
) -> Iterator[pd.DataFrame]:
    """Yields `state_tables`, which the caller passes to `observer`, and checks for empty sectors.

    A recording that enters no sector is refused at its end. A live feed gets an early warning.
    """
    minute_count = 0
    for states in state_tables:
        yield states
        previous_count, minute_count = minute_count, minute_count + states["time"].nunique()
        is_due = config.tracks == STREAM and previous_count < _WARNING_DELAY_MIN <= minute_count
        if is_due and observer.empty_names:
            empty = format_names(observer.empty_names)
            print(f"No track has entered {empty}; check the sectors.", file=sys.stderr)
    if config.tracks != STREAM:
        observer.check_entries(receipt)


def iter_snapshot_tables(
    config: DataConfig,
    receipt: Receipt,
    frame: pd.DataFrame | None = None,
    forecaster: trained.ForecasterSource | None = None,
    overload: str = settings.OVERLOAD,
    wait_s: int = 0,
) -> Iterator[pd.DataFrame]:
    """Yields the snapshot table of `frame` or `config.tracks`, updating `receipt`.

    With the weights `forecaster`, it has their forecast for the criteria `overload`, unless the
    input is a snapshot table or interpolated. `wait_s` applies to a live feed.
    """

    def iter_tables(on_states: Callable[[pd.DataFrame], None] | None) -> Iterator[pd.DataFrame]:
        if config.tracks != STREAM:
            return pipeline.pieces(config, receipt, frame, on_states=on_states)
        batches = lines.read(sys.stdin.fileno())
        tables = live.iter_snapshot_tables(batches, config, wait_s, receipt, on_states=on_states)
        return live.warn_unentered_sectors(tables)

    if forecaster is None:
        yield from iter_tables(None)
        return
    join = forecast_columns.ForecastJoin(config, forecaster, overload)
    yield from map(join.join_table, iter_tables(join.forecast_states))
    join.update_receipt(receipt)
