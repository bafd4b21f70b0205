"""Rating with the default model: one snapshot, a live minute, and an entire process."""

import dataclasses
import functools
import itertools
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import jax
import numpy as np
import pandas as pd

from data_tools import config, files, receipt, samples
from data_tools.streaming import lines, live
from experiments.benchmarks import timing
from experiments.cli import flag_checks
from experiments.inference import rating
from experiments.load import forecast_columns, sources
from experiments.load.settings import OVERLOAD
from hgrl_jax import density, levels, minutes, models, trained
from hgrl_jax.evaluation import calibration
from hgrl_jax.forecasting import weights
from hgrl_jax.models import base

_MODEL = "hgrl"
_SWISS = config.DataConfig("swiss", "swiss")


@functools.cache
def _load_table() -> pd.DataFrame:
    tables = sources.iter_snapshot_tables(_SWISS, receipt.Receipt(), None, weights.PRETRAINED)
    return pd.concat(tables, ignore_index=True)


@functools.cache
def _train_model() -> trained.Trained:
    """Returns the default model after one epoch: the weights do not affect the timing."""
    table = minutes.Minutes.from_table(_load_table())
    settings = trained.resolve_config(_MODEL, models.default_config(_MODEL), table)
    settings = dataclasses.replace(settings, steps=1)
    model, value = models.get(_MODEL), density.proxy(table)
    index = np.flatnonzero(np.isfinite(value))
    cuts = levels.quantile_cuts(value[index], 4)
    inputs = model.encode(settings, table)
    train, validation = (
        base.Samples(inputs, part, value[part], cuts)
        for part in np.split(index, [4 * len(index) // 5])
    )
    state = model.fit(settings, train, validation, jax.random.key(0))
    metadata = calibration.Calibration(), "proxy", "real", trained.describe_inputs(table)
    return trained.Trained(_MODEL, settings, state, cuts, *metadata)


def time_snapshot() -> timing.Result:
    """Times calibrated prediction from the arrays of the sector-minute with most aircraft."""
    model, table = _train_model(), minutes.Minutes.from_table(_load_table())
    largest = table.take(np.array([table.counts.argmax()]))
    return timing.compare_timings(lambda: trained.predict(model, largest).probabilities, {})


def _iter_batches() -> Iterator[lines.Batch]:
    """Yields the Swiss day as JSON lines, a minute at a time."""
    tracks = pd.read_parquet(samples.fetch_tracks("swiss")).sort_values("timestamp")
    minute = tracks["timestamp"] // 60_000
    for _, part in tracks.groupby(minute):
        yield lines.Batch(part.to_json(orient="records", lines=True).encode().split(b"\n"))


def time_live_minute() -> timing.Result:
    """Times one minute from JSON lines to CSV rows for both sectors, with forecasts and drivers."""
    # From 09:00, when the day is busiest.
    feed = list(itertools.islice(_iter_batches(), 240, None))
    join = forecast_columns.ForecastJoin(_SWISS, weights.PRETRAINED, OVERLOAD)
    tables = live.iter_snapshot_tables(
        feed, _SWISS, flag_checks.WAIT_S, receipt.Receipt(), on_states=join.forecast_states
    )
    rated = rating.rate_tables(map(join.join_table, tables), _train_model(), flag_checks.DRIVERS)
    with open(os.devnull, "w") as sink:
        return timing.compare_timings(lambda: files.write_csv(next(rated).rows, sink), {})


def _time_process(with_model: bool) -> timing.Result:
    """Times `rate` on `swiss`; the first run fills an empty compilation cache."""
    samples.fetch_tracks("swiss")
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "experiments.rate", f"--out={directory}/out.csv"]
        command += ["--tracks=swiss", "--sectors=swiss"]
        if with_model:
            trained.save(_train_model(), pathlib.Path(directory, "model.npz"))
            command.append(f"--model={directory}/model.npz")
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{directory}/cache"}
        return timing.compare_timings(
            lambda: subprocess.run(command, check=True, capture_output=True, env=env),
            {},
        )


CASES: dict[str, Callable[[], timing.Result]] = {
    "rate_snapshot": time_snapshot,
    "rate_live_minute": time_live_minute,
    "rate_process": functools.partial(_time_process, with_model=True),
    "rate_process_no_model": functools.partial(_time_process, with_model=False),
}
