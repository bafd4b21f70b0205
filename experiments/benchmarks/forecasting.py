"""Benchmarks of the forecaster: pretraining, sampling, a recorded day and a minute of the US."""

import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd

from data_tools import config, pipeline, samples
from data_tools.receipt import Receipt
from experiments.benchmarks import timing
from experiments.load import airspace, forecaster, settings
from hgrl_jax.forecasting import (
    examples,
    history,
    horizons,
    neighborhoods,
    paths,
    predictors,
    pretraining,
    weights,
)
from hgrl_jax.forecasting.settings import Settings

# 190 boxes that tile the United States above FL245.
_SECTORS = ";".join(
    f"S{column}_{row}=box:{west},{south},{west + 3},{south + 2},FL245,FL660"
    for column, west in enumerate(range(-124, -67, 3))
    for row, south in enumerate(range(27, 47, 2))
)
_PRETRAINING_STEP_COUNT = 5_000
_SAMPLED_AIRCRAFT_COUNT = 4_096


def _read_states(tracks: str) -> pd.DataFrame:
    states = pd.concat(pipeline.iter_state_tables(config.DataConfig(tracks), Receipt()))
    return states.dropna(subset="flight")


def time_pretraining_step() -> timing.Result:
    """Times a step of the default batch on `swiss`, with its share of validation and transfer."""
    dataset = examples.build_examples([history.History.from_table(_read_states("swiss"))])
    epochs = pretraining.train_network(dataset, Settings(steps=_PRETRAINING_STEP_COUNT))
    start_s = time.perf_counter()
    step_count, first_s = next(epochs).steps[0], time.perf_counter() - start_s
    next(epochs)
    epoch_s = time.perf_counter() - start_s - first_s
    return timing.Result(epoch_s / int(step_count), max(first_s - epoch_s, 0.0), {})


def time_path_sampling() -> timing.Result:
    """Times `predict_paths` under a plain `jit`, to 30 minutes, for inputs on the device."""
    recording = history.History.from_table(_read_states("swiss"))
    rows = np.arange(len(recording))[-_SAMPLED_AIRCRAFT_COUNT:]
    inputs = neighborhoods.find_neighborhoods(recording, rows, np.array(paths.KNOTS_MIN))
    arguments = jax.device_put((weights.load_weights(), inputs, jax.random.key(0)))
    work = functools.partial(jax.jit(predictors.predict_paths), *arguments)
    return timing.compare_timings(work, {})


def time_forecast_command() -> timing.Result:
    """Times the whole process on the Swiss day, from tracks to CSV rows."""
    samples.fetch_tracks("swiss")
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "experiments.forecast", "--tracks=swiss"]
        command += ["--sectors=swiss", f"--out={directory}/a.csv"]
        return timing.compare_timings(functools.partial(subprocess.check_output, command), {})


def time_usa_minute() -> timing.Result:
    """Times one minute of `usa` in 190 sectors, from states to rows, with 200 minutes of history.

    The result is the slowest of 16 consecutive minutes, so it includes rebuilding the k-d trees.
    """
    tables = [table for _, table in _read_states("usa").groupby("time")]
    groups = airspace.read_sectors(
        config.DataConfig(sectors=_SECTORS), settings.OVERLOAD, Receipt()
    )
    names, horizons_min = [s.name for s in groups.sectors], horizons.DEFAULT_HORIZONS_MIN
    model = forecaster.Forecaster(
        groups, forecaster.load_predictor(weights.PRETRAINED), horizons_min
    )
    model.sampler.append_states(history.History.from_table(pd.concat(tables[:200])))
    durations_s = []
    for table in tables[200:217]:
        start_s = time.perf_counter()
        for forecasts in model.iter_forecasts(table):
            forecaster.build_rows(forecasts, names, horizons_min)
        durations_s.append(time.perf_counter() - start_s)
    return timing.Result(
        max(durations_s[1:]), durations_s[0] - statistics.median(durations_s[1:]), {}
    )


CASES: dict[str, Callable[[], timing.Result]] = {
    "pretraining_step": time_pretraining_step,
    "path_sampling": time_path_sampling,
    "forecast_command": time_forecast_command,
    "forecast_usa_minute": time_usa_minute,
}
