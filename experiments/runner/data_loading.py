"""Reads or simulates the labelled sector-minutes that a config specifies."""

import dataclasses
import functools
import tempfile
from pathlib import Path

import numpy as np

from data_tools import config as data_settings
from data_tools import samples, simulate, stored
from experiments.datasets import dataset, digests
from experiments.runner import run_directory, settings
from hgrl_jax import columns, models
from hgrl_jax.forecasting import weights

_NO_FORECAST_NOTE = (
    "A snapshot table or interpolated trajectories allow no forecast, so hgrl has no prior and "
    "pretrained cannot run."
)


def _get_forecaster(config: settings.Config) -> str | None:
    is_needed = any(
        models.get(name).reads_forecast(settings.get_model_config(config, name))
        for name in settings.get_model_names(config)
    )
    return weights.PRETRAINED if is_needed else None


def _read_files(data: data_settings.DataConfig, config: settings.Config) -> dataset.Dataset:
    """Reads `data` for `config`. A snapshot table overrides the config's sample sectors."""
    options = config.proxy_levels, settings.get_recordings(config)
    read_data = functools.partial(dataset.read, forecaster=_get_forecaster(config))
    has_file = data.tracks not in ("", *samples.TRACKS)
    if not (has_file and data.sectors in samples.SECTORS and stored.is_table(data.tracks, data)):
        return read_data(data, *options)
    outlines = dataset.read_outlines(data_settings.DataConfig(sectors=data.sectors))
    loaded = read_data(dataclasses.replace(data, sectors=""), *options)
    return dataclasses.replace(loaded, outlines_nm=outlines)


def select_model_names(config: settings.Config, data: dataset.Dataset) -> list[str]:
    """Returns the models of `config`, less those that need a forecast which `data` lacks.

    The first is always kept, since it is the one to be saved.
    """
    first, *others = settings.get_model_names(config)
    has_forecast = data.minutes.has_forecast
    return [first, *(n for n in others if has_forecast or not models.get(n).needs_forecast)]


def compute_dataset_name(config: settings.Config) -> str:
    """Returns `load_dataset(config).name` without reading any data."""
    data, simulation = settings.get_data_config(config), settings.get_simulation(config)
    parts = data, simulation, config.proxy_levels, config.recordings
    return run_directory.compute_digest(*parts, *["forecast"] * bool(_get_forecaster(config)))


def load_dataset(config: settings.Config) -> dataset.Dataset:
    """Reads or simulates the traffic of `config`, excluding unobserved minutes."""
    data, simulation = settings.get_data_config(config), settings.get_simulation(config)
    if simulation is None:
        loaded = _read_files(data, config)
        mask = loaded.minutes.constants["has_data"]
    else:
        with tempfile.TemporaryDirectory() as directory:
            simulated = simulate.write(simulation, Path(directory))
            files = {n: vars(simulated)[n] for n in ("tracks", "sectors", "instructions")}
            data = dataclasses.replace(data, **files)
            loaded = dataset.read(data, config.proxy_levels, forecaster=_get_forecaster(config))
        is_active = simulation.covers(loaded.minutes.time_s)
        mask = is_active | simulation.covers(loaded.minutes.time_s - columns.HORIZON_S)
        loaded = dataclasses.replace(
            loaded,
            value=np.where(is_active, loaded.value, np.nan),
            coverage={},
            inputs=digests.compute_input_digests([data.ratings]),
        )
    if _get_forecaster(config) and not loaded.minutes.has_forecast:
        loaded = dataclasses.replace(loaded, receipt=f"{loaded.receipt}\n{_NO_FORECAST_NOTE}")
    return dataclasses.replace(loaded.take(mask), name=compute_dataset_name(config))
