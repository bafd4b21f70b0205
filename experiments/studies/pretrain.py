"""Pretrains the forecaster on a recording, and writes its weights to `forecaster.npz`."""

import contextlib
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
from hgrl_jax.forecasting import examples, network, pretraining, weights
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.settings import Settings
from hgrl_jax.training import progress

# Bounds the memory of the state table and of its crops.
MAX_STATES = 4_000_000
_CHECKPOINT = "checkpoint"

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
            if not is_kept.any():
                continue
            crop = histories.History.from_table(cell[is_kept])
            is_first = crop.find_rows(np.arange(len(crop)), np.array(-1)) < 0
            crop.states[is_first, histories.CHANGES] = 0
            recordings.append(crop)
    return recordings


def read_states(config: settings.Config, receipt: Receipt) -> pd.DataFrame:
    """Returns the aircraft states of `config.data`, without the held-out region of `usa`."""
    data, parts = settings.get_data_config(config), []
    for states in pipeline.iter_state_tables(data, receipt):
        mask = states["flight"].notna()
        if data.tracks == "usa":
            mask &= ~weights.flag_held_out_region(states["latitude"], states["longitude"])
        parts.append(states[mask])
        if sum(map(len, parts)) > MAX_STATES:
            raise errors.InputError(
                f"The tracks have more than {MAX_STATES:,} aircraft-minutes, the limit of "
                "pretraining. Use a shorter recording."
            )
    return pd.concat(parts, ignore_index=True)


def _train_network(
    recordings: list[histories.History],
    config: settings.Config,
    directory: run_directory.RunDirectory,
) -> pretraining.Progress:
    """Trains on `recordings` from the checkpoint in `directory`, and returns the last one."""
    options, stored = Settings(**config.pretraining), directory.load_result(_CHECKPOINT)
    checkpoint = pretraining.Progress(**stored) if stored else None
    if checkpoint and checkpoint.steps[-1] == options.steps:
        return checkpoint
    initial = weights.load_weights(options.initial_weights) if options.initial_weights else None
    dataset = examples.build_examples(recordings, config.seed)
    log_directory = str(directory.get_output_path("tensorboard"))
    with contextlib.closing(progress.LossWriter(log_directory)) as writer:
        for latest in pretraining.train_network(dataset, options, config.seed, initial, checkpoint):
            directory.save_result(_CHECKPOINT, latest._asdict())
            step, (train_loss, validation_loss) = int(latest.steps[-1]), latest.losses[-1]
            writer.write_losses(step, latest.losses[-1:])
            print(
                f"Step {step:,}: loss {train_loss:.3f}, held-out {validation_loss:.3f}", flush=True
            )
    return latest


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Trains the network as `config.pretraining` specifies, and writes to `directory`."""
    options, receipt = Settings(**config.pretraining), Receipt()
    network.import_network(options.network)
    credits = [samples.CREDITS.get(config.data.tracks, "")]
    if options.initial_weights:
        credits.append(weights.load_credit(options.initial_weights))
    recordings = build_recordings(read_states(config, receipt), config.seed)
    fingerprint = hashlib.sha256(recordings[0].states.data).hexdigest()
    inputs = digests.compute_input_digests([config.data.tracks, options.initial_weights])
    directory.check_fingerprint("states", fingerprint, inputs)
    result = _train_network(recordings, config, directory)
    weights.save_weights(
        directory.get_output_path("forecaster.npz"),
        result.params | ({weights.NETWORK: options.network} if options.network else {}),
        settings=dataclasses.asdict(options),
        credit="\n".join(dict.fromkeys(filter(None, "\n".join(credits).splitlines()))),
    )
    losses = pd.DataFrame(result.losses, columns=["train_loss", "validation_loss"], dtype=float)
    losses.insert(0, "step", result.steps)
    metrics = {"state_count": len(recordings[0]), "cpu_s": round(time.process_time())}
    directory.write_json("metrics.json", metrics | {"losses": losses.to_dict("records")})
    summary = f"Trained on {len(recordings[0]):,} states. Pass forecaster.npz to forecast --model."
    parts = [summary, losses.round(3), page.Verbatim(str(receipt))]
    outputs.write_report(directory, "Pretraining the forecaster", parts, [summary])
