"""Gives a forecaster the history that precedes its tracks, and saves that of a live feed."""

import dataclasses
import glob
import os
import sys
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from data_tools import pipeline, stored
from data_tools.config import STREAM, DataConfig
from data_tools.readers import times
from data_tools.receipt import Receipt
from data_tools.snapshots import stitching
from data_tools.streaming import journal, lines, live
from experiments.load import forecaster, sources
from hgrl_jax import errors, units
from hgrl_jax.forecasting import earlier_days
from hgrl_jax.load import overload

_MINUTE_S = units.SECONDS_PER_MINUTE


def open_tracks(
    model: forecaster.Forecaster,
    config: DataConfig,
    history: pd.DataFrame | str,
    receipt: Receipt,
    frame: pd.DataFrame | None = None,
    wait_s: int = 0,
) -> Iterator[pd.DataFrame]:
    """Returns `sources.iter_state_tables`, and gives `model` the `history` before the first table.

    `history` is a value of `--history`, or a table. `config`, `receipt`, `frame` and `wait_s` are
    as for that function.
    """
    if isinstance(history, str) and not history:
        return sources.iter_state_tables(config, receipt, frame, wait_s)
    if config.tracks != STREAM or not isinstance(history, str):
        tables = sources.iter_state_tables(config, receipt, frame, wait_s)
        return _prepend_history(model, config, history, tables, receipt)
    has_files, is_pattern = _has_files(history), glob.escape(history) != history
    if (
        is_pattern
        or os.path.isfile(history)
        or (has_files and not stored.read_column_names(history, config) >= stored.STATE_SIGNATURE)
    ):
        raise errors.InputError(
            f"--history is {history!r}; a live feed saves its history there, so use a directory "
            "that is new or holds only state tables. data_tools.prepare writes one if it has no "
            "--sectors."
        )
    saved = journal.Journal(history, earlier_days.MEMORY_MIN // overload.HOUR_MIN + 1)
    batches = saved.iter_batches(lines.read(sys.stdin.fileno()))
    tables = saved.iter_tables(live.iter_state_tables(batches, config, wait_s, receipt))
    return _prepend_history(model, config, history, tables, receipt) if has_files else tables


def _has_files(directory: str) -> bool:
    return os.path.isdir(directory) and any(name[0] != "." for name in os.listdir(directory))


def _prepend_history(
    model: forecaster.Forecaster,
    config: DataConfig,
    history: pd.DataFrame | str,
    state_tables: Iterable[pd.DataFrame],
    receipt: Receipt,
) -> Iterator[pd.DataFrame]:
    stitcher = None
    for states in state_tables:
        if stitcher is None:
            stitcher, next_s = stitching.Stitcher(), times.to_epoch_seconds(states["time"])[0]
            spans_s = []
            for earlier in _iter_history(config, history, next_s):
                model.add_history(stitcher.join_chunk(earlier), int(next_s) // _MINUTE_S)
                spans_s.append(times.to_epoch_seconds(earlier["time"])[[0, -1]])
            receipt.add_note("History", _describe_history(np.array(spans_s)))
            stitcher.start_part()
            joined = stitcher.join_chunk(states)
            # A minute that neither has belongs to the history.
            is_earlier = times.to_epoch_seconds(joined["time"]) < next_s
            if is_earlier.any():
                model.add_history(joined[is_earlier], int(next_s) // _MINUTE_S)
            yield joined[~is_earlier].reset_index(drop=True)
        else:
            yield stitcher.join_chunk(states)


def _iter_history(
    config: DataConfig, history: pd.DataFrame | str, next_s: float
) -> Iterator[pd.DataFrame]:
    """Yields the state table of the part of `history` that a forecast at `next_s` can read."""
    path, frame = (history, None) if isinstance(history, str) else ("", history)
    try:
        for states in pipeline.iter_state_tables(
            dataclasses.replace(config, tracks=path), Receipt(), frame
        ):
            age_min = (next_s - times.to_epoch_seconds(states["time"])) / _MINUTE_S
            if age_min[0] <= 0:
                return
            if (mask := (age_min > 0) & (age_min <= earlier_days.MEMORY_MIN)).any():
                yield states[mask].reset_index(drop=True)
    except errors.InputError as error:
        raise errors.InputError(f"In the history: {error}") from error


def _describe_history(spans_s: np.ndarray) -> str:
    if not len(spans_s):
        return f"unused: none of it is in the {earlier_days.DAY_COUNT} days before the tracks"
    first, last = times.format_iso(spans_s.min()), times.format_iso(spans_s.max())
    return f"{first} to {last}, which the coverage below includes"
