"""Traffic, models and commands shared by the rating tests."""

import dataclasses
import functools
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd

from hgrl_jax import density, levels, minutes, models, trained
from hgrl_jax.evaluation import calibration
from hgrl_jax.models import base
from tests.support import traffic

BOX = "box:-1,-1,1,1,FL200,FL660"


def make_head_on_tracks(names=("EAST1", "WEST1"), seconds=range(0, 181, 10)):
    """Returns two flights that meet after 240 s, and a third 50 NM north and higher."""
    offset_deg = 30 / traffic.NM_PER_DEG_EAST
    return traffic.concat_tracks(
        traffic.make_flight("c0", seconds, latitude=0.85, altitude=39e3, callsign="ALONE"),
        traffic.make_flight("a0", seconds, longitude=-offset_deg, callsign=names[0]),
        traffic.make_flight("b0", seconds, longitude=offset_deg, track=270, callsign=names[1]),
    )


def make_head_on_scene(*args, **kwargs):
    """Returns `make_head_on_tracks` as simulated traffic, which is rated from its first minute."""
    return make_head_on_tracks(*args, **kwargs).assign(simulated=True)


@functools.cache
def make_busy_tracks(hours=2):
    """Returns flights through `BOX` at a periodic rate on three levels; a third climb."""
    rng = np.random.default_rng(0)
    starts_s = rng.uniform(0, 3600 * hours, 60 * hours)
    starts_s = starts_s[rng.uniform(size=len(starts_s)) < np.sin(starts_s / 1100) ** 2]
    flights = []
    for number, start_s in enumerate(starts_s.astype(int)):
        track = rng.uniform(0, 360)
        flights.append(
            traffic.make_flight(
                f"{number:06x}",
                range(start_s, start_s + 1000, 30),
                latitude=-1.2 * np.cos(np.radians(track)) + rng.uniform(-0.3, 0.3),
                longitude=-1.2 * np.sin(np.radians(track)) + rng.uniform(-0.3, 0.3),
                altitude=rng.choice([33e3, 34e3, 35e3]),
                track=track,
                rate=rng.choice([0, 0, 500]),
            )
        )
    return traffic.concat_tracks(*flights)


def slice_minutes(tracks, first_minute, last_minute):
    """Returns `tracks` from `first_minute` to `last_minute` after `T0`, inclusive."""
    minute = (tracks["timestamp"] - traffic.T0) / pd.Timedelta(minutes=1)
    return tracks[minute.between(first_minute, last_minute)]


@functools.cache
def train_model(name="dead_reckoning", **overrides):
    """Returns the model `name`, with config `overrides`, trained on `make_busy_tracks`."""
    table = minutes.Minutes.from_table(traffic.build_table(make_busy_tracks(), BOX))
    config = trained.resolve_config(name, models.default_config(name), table)
    config = dataclasses.replace(config, **overrides)
    model, value = models.get(name), density.proxy(table)
    index = np.flatnonzero(np.isfinite(value))
    cuts = levels.quantile_cuts(value[index], 4)
    inputs = model.encode(config, table)
    parts = (base.Samples(inputs, i, value[i], cuts) for i in (index, index[:0]))
    state = model.fit(config, *parts, jax.random.key(0))
    metadata = (
        calibration.Calibration(1.0, 0.1),
        "proxy",
        "real",
        trained.describe_inputs(table),
    )
    return trained.Trained(name, config, state, cuts, *metadata)


def to_json_lines(tracks):
    """Returns one JSON line for each report of `tracks`."""
    text = tracks.to_json(orient="records", lines=True, date_format="iso")
    return text.encode().splitlines()


def start_command(module, directory, *flags, **streams):
    """Starts `module` in `directory`, which also holds its compilation cache."""
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "XDG_CACHE_HOME": str(directory),
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    command = [sys.executable, "-m", module, *flags]
    return subprocess.Popen(command, cwd=directory, env=env, text=True, **pipes)


def run_command(module, directory, *flags):
    """Runs `module` in `directory` and returns its exit code, stdout and stderr."""
    with start_command(module, directory, *flags) as process:
        stdout, stderr = process.communicate()
    return process.returncode, stdout, stderr
