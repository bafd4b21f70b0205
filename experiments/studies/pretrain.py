"""Pretrains the forecaster on a recording, and writes its weights to `forecaster.npz`."""

import dataclasses
import hashlib
import time

import numpy as np
import pandas as pd

from data_tools import pipeline, samples
from data_tools.receipt import Receipt
from experiments.datasets import digests
from experiments.reports import page
from experiments.runner import outputs, run_directory, settings
from hgrl_jax import errors
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting import pretraining, weights
from hgrl_jax.forecasting.settings import Settings

# The held-out region of `usa` is north and east of this latitude and longitude.
# Training holds about 1 KB for each state.
MAX_STATES = 4_000_000

# Crops imitate recordings of one region or one band of altitudes.
_CROP_SIZE_DEG = (2.5, 4.0)
_CROP_FRACTION = 0.35
_CROP_LIMITS_FT = ((-np.inf, np.inf), (-np.inf, 24_500), (19_500, np.inf), (28_500, np.inf))


def build_recordings(states: pd.DataFrame, seed: int) -> list[histories.History]:
    """Returns the history of `states`, followed by those of random crops chosen by `seed`."""
    generator = np.random.default_rng(seed)
    recordings = [histories.History.from_table(states)]
    cells = [states["latitude"] // _CROP_SIZE_DEG[0], states["longitude"] // _CROP_SIZE_DEG[1]]
    for _, cell in states.groupby(cells):
        if generator.random() < _CROP_FRACTION:
            is_kept = cell["altitude_ft"].between(*generator.choice(_CROP_LIMITS_FT))
            crop = histories.History.from_table(cell[is_kept])
            is_first = crop.find_rows(np.arange(len(crop)), np.array(-1)) < 0
            crop.states[is_first, histories.CHANGES] = 0
            recordings.append(crop)
    return recordings


def _read_states(config: settings.Config, receipt: Receipt) -> pd.DataFrame:
    """Returns the aircraft states of `config.data`, without the held-out region of `usa`."""
    data, parts = settings.get_data_config(config), []
    for states in pipeline.iter_state_tables(data, receipt):
        mask = states["flight"].notna()
        if data.tracks == "usa":
            mask &= (states[["latitude", "longitude"]] < weights.HELD_OUT_CORNER).any(axis=1)
        parts.append(states[mask])
        if sum(map(len, parts)) > MAX_STATES:
            raise errors.InputError(
                f"The tracks have more than {MAX_STATES:,} aircraft-minutes, the limit of "
                "pretraining. Use a shorter recording."
            )
    return pd.concat(parts, ignore_index=True)


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Trains the network as `config.pretraining` specifies, and writes to `directory`."""
    training_settings, receipt = Settings(**config.pretraining), Receipt()
    recordings = build_recordings(_read_states(config, receipt), config.seed)
    fingerprint = hashlib.sha256(recordings[0].states.data).hexdigest()
    inputs = digests.compute_input_digests([config.data.tracks])
    directory.check_fingerprint("states", fingerprint, inputs)
    examples, losses = pretraining.build_examples(recordings, config.seed), []
    for progress in pretraining.train_network(examples, training_settings, config.seed):
        step, params, train_loss, validation_loss = progress
        if not np.isfinite(train_loss):
            raise errors.InputError("Training diverged. Reduce pretraining.learning_rate.")
        losses.append({"step": step, "train_loss": train_loss, "validation_loss": validation_loss})
        print(f"Step {step:,}: loss {train_loss:.3f}, held-out {validation_loss:.3f}", flush=True)
    metrics = {"example_count": len(examples.rows), "cpu_s": round(time.process_time())}
    weights.save_weights(
        directory.get_output_path("forecaster.npz"),
        params,
        settings=dataclasses.asdict(training_settings),
        credit=samples.CREDITS.get(config.data.tracks, ""),
    )
    directory.write_json("metrics.json", metrics | {"losses": losses})
    summary = f"Trained on {len(examples.rows):,} states. Pass forecaster.npz to forecast --model."
    parts = [summary, pd.DataFrame(losses).round(3), page.Verbatim(str(receipt))]
    outputs.write_report(directory, "Pretraining the forecaster", parts, [summary])
