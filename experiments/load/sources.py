"""The state and snapshot tables of files and of live feeds, with forecasts where needed."""

import sys
from collections.abc import Iterable, Iterator

import pandas as pd

from data_tools import pipeline
from data_tools.annotations import instructions
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt, format_names
from data_tools.snapshots import sector_table
from data_tools.streaming import lines, live
from experiments.load import settings
from hgrl_jax import columns, units
from hgrl_jax.io import atomic
lazy from experiments.load import airspace, forecaster, recording
lazy from hgrl_jax.load import overload as overloads
lazy from hgrl_jax.models import pretrained

_WARNING_DELAY_MIN = 10


def iter_state_tables(
    config: DataConfig, receipt: Receipt, frame: pd.DataFrame | None = None, wait_s: int = 0
) -> Iterator[pd.DataFrame]:
    """Yields the state table of `frame` or `config.tracks`; `wait_s` applies to a live feed."""
    if config.tracks == STREAM:
        return live.iter_state_tables(lines.read(sys.stdin.fileno()), config, wait_s, receipt)
    return pipeline.iter_state_tables(config, receipt, frame)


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
    weights_path: atomic.PathLike | None = None,
    overload: str = settings.OVERLOAD,
    wait_s: int = 0,
) -> Iterator[pd.DataFrame]:
    """Yields the snapshot table of `frame` or `config.tracks`, updating `receipt`.

    With `weights_path`, it has that forecaster's `pretrained.FORECAST_COLUMNS`, for the criteria
    `overload`. `wait_s` applies to a live feed.
    """
    if weights_path is not None:
        state_tables = iter_state_tables(config, receipt, frame, wait_s)
        return _join_forecasts(state_tables, config, receipt, weights_path, overload)
    if config.tracks == STREAM:
        tables = live.iter_snapshot_tables(lines.read(sys.stdin.fileno()), config, wait_s, receipt)
        return live.warn_unentered_sectors(tables)
    return pipeline.pieces(config, receipt, frame)


def _join_forecasts(
    state_tables: Iterable[pd.DataFrame],
    config: DataConfig,
    receipt: Receipt,
    weights_path: atomic.PathLike,
    overload: str,
) -> Iterator[pd.DataFrame]:
    groups = airspace.read_sectors(config, overload, receipt)
    horizons_min = [columns.HORIZON_S // units.SECONDS_PER_MINUTE]
    model = forecaster.Forecaster(groups, forecaster.load_predictor(weights_path), horizons_min)
    join, names = sector_table.SectorJoin(groups.sectors), [s.name for s in groups.sectors]
    log = instructions.read(config) if config.instructions not in ("", STREAM) else None
    for states in check_entries(state_tables, model.observer, config, receipt):
        forecasts = forecaster.concatenate_batches(model.iter_forecasts(states))
        rows = forecaster.build_rows(forecasts, names, horizons_min).set_index(["time", "sector"])
        rows["load_variance"] = forecasts.variance[..., overloads.LOAD].ravel()
        rows = rows.add_prefix("forecast_")[list(pretrained.FORECAST_COLUMNS)]
        for table in join.iter_tables(states):
            yield (instructions.apply(table, log) if log else table).join(rows, on=rows.index.names)
    model.observer.update_receipt(receipt)
    model.note_training_overlap(receipt, weights_path)
    if log:
        log.add_receipt_notes(receipt)
