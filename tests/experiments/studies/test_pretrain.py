import json

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline, samples
from data_tools.receipt import Receipt
from experiments import api
from experiments.runner import settings
from experiments.studies import pretrain
from hgrl_jax import errors
from hgrl_jax.forecasting import examples, pretraining, weights
from hgrl_jax.forecasting import history as histories
from hgrl_jax.io import npz
from tests.support import flights, runs, traffic

NETWORK = "tests.support.forecast_network.Linear"


def test_no_state_of_the_held_out_region_reaches_an_example(monkeypatch):
    # These fly east at 40 N and 30 N, and north at 90 W; they cross 97 W or 35.5 N on the way.
    states = flights.make_states((0, 0, 35_000, 90), (0, 0, 35_000, 90), (0, 0, 35_000, 0))
    states["latitude"] += states["flight"].map({"f0": 40, "f1": 30, "f2": 36})
    states["longitude"] += states["flight"].map({"f0": -96.5, "f1": -96.5, "f2": -90})
    is_held_out = (states["latitude"] >= 35.5) & (states["longitude"] >= -97)
    assert 8 <= is_held_out.sum() <= 10
    monkeypatch.setattr(pipeline, "iter_state_tables", lambda *_: [states])
    kept = pretrain.read_states(settings.load("pretrain"), Receipt())
    pd.testing.assert_frame_equal(kept, states[~is_held_out].reset_index(drop=True))
    # Precedents, conflicts and outcomes are all rows of these states.
    encoded = examples.build_examples(pretrain.build_recordings(kept, 0)).recordings.states
    x, y, z = encoded[:, histories.POSITION].T
    latitude, longitude = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    assert not np.any((latitude > 35.51) & (longitude > -96.99))


def test_the_shipped_weights_credit_their_data_with_its_license():
    credit = weights.load_credit(weights.PRETRAINED)
    assert credit == samples.CREDITS["usa"]
    assert "https://opendatacommons.org/licenses/odbl/1-0/" in credit


@pytest.fixture(scope="module")
def tracks_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("pretrain") / "tracks.parquet"
    tables = [
        traffic.make_flight(
            f"{0x400000 + 7919 * i:06x}",
            range(10 * i, 10 * i + 601, 30),
            altitude=31_000.0 + 1000 * (i % 9),
        )
        for i in range(130)
    ]
    traffic.concat_tracks(*tables).to_parquet(path)
    return path


def run_pretraining(tracks_path, directory, **overrides):
    config = settings.load("pretrain:quick")
    config.data.tracks = str(tracks_path)
    config.pretraining.update({"steps": 6, "batch_size": 16, "network": NETWORK} | overrides)
    pretrain.run(config, runs.open_run_directory(directory, config))
    losses = json.loads((directory / "metrics.json").read_text())["losses"]
    return [row["validation_loss"] for row in losses]


@pytest.fixture(scope="module")
def losses(tracks_path):
    return run_pretraining(tracks_path, tracks_path.with_name("run"))


def test_a_user_defined_network_trains_streams_its_losses_and_predicts(tracks_path, losses):
    directory = tracks_path.with_name("run")
    assert losses[-1] < losses[0]
    assert list(directory.glob("tensorboard/events*"))
    rows = api.predict(tracks_path, model=directory / "forecaster.npz", horizon_min=1)
    assert rows["latitude"].notna().sum() > 10


def test_an_interrupted_run_resumes_to_the_same_weights(tracks_path, losses, tmp_path, monkeypatch):
    train_network, steps = pretraining.train_network, []

    def interrupt_once(*arguments):
        for progress in train_network(*arguments):
            steps.append(progress.steps[-1])
            yield progress
            if steps[-1] == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr(pretraining, "train_network", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run_pretraining(tracks_path, tmp_path)
    for _ in range(2):
        assert run_pretraining(tracks_path, tmp_path) == losses
    assert steps == [1, 2, 3, 4, 5, 6]
    paths = tmp_path / "forecaster.npz", tracks_path.with_name("run") / "forecaster.npz"
    np.testing.assert_equal(*(npz.load(path)[0] for path in paths))


def test_fine_tuning_continues_from_the_initial_weights(tracks_path, losses, tmp_path):
    initial_weights = str(tracks_path.with_name("run") / "forecaster.npz")
    assert run_pretraining(tracks_path, tmp_path, initial_weights=initial_weights)[0] < losses[-1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"initial_weights": "pretrained"}, "another network"),
        ({"network": "Linear"}, "import path"),
        ({"network": "absent_module.Linear"}, "needs the module 'absent_module'"),
        ({"network": "json.loads"}, "no Flax module class loads"),
    ],
)
def test_invalid_networks_are_rejected(tracks_path, tmp_path, overrides, message):
    with pytest.raises(errors.InputError, match=message):
        run_pretraining(tracks_path, tmp_path, **overrides)
