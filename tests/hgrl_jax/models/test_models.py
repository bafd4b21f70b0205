import dataclasses
import json

import jax
import numpy as np
import pytest
from sklearn import linear_model, pipeline, preprocessing

import hgrl_jax
from hgrl_jax import configs, minutes, models, trained
from hgrl_jax.evaluation import calibration, familiarity
from hgrl_jax.models import base, graph_classifier
from hgrl_jax.networks import hgrl
from tests.support import snapshot_tables

COUNTS = [0, 3, 0, *range(1, 14)]
TABLE = snapshot_tables.from_counts(COUNTS)
VALUE = np.array(COUNTS) + np.random.default_rng(0).normal(size=len(COUNTS))
CUTS = np.array([2.0, 5.0, 9.0])
SMALL = configs.GraphConfig(num_layers=2, width=8, max_epochs=2, instructions=False)


def fit(name, config):
    model = models.get(name)
    train = base.Samples(model.encode(config, TABLE), np.arange(len(TABLE)), VALUE, CUTS)
    validation = dataclasses.replace(train, index=train.index[:0], value=VALUE[:0])
    state = model.fit(config, train, validation, jax.random.key(0))
    calibrated = calibration.Calibration(1.5, 0.2)
    metadata = "proxy", "simulated", trained.describe_inputs(TABLE)
    return trained.Trained(name, config, state, CUTS, calibrated, *metadata)


@pytest.fixture(scope="module")
def model():
    return fit("hgrl_paper", SMALL)


@pytest.mark.parametrize(("name", "features"), [("count", 1), ("dead_reckoning", 16)])
def test_the_baselines_are_scikit_learns_ridge(name, features):
    state = fit(name, configs.EmptyConfig()).state
    inputs = models.get(name).encode(None, TABLE)
    assert inputs.shape == (len(TABLE), features)
    ridge = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())
    expected = ridge.fit(inputs, VALUE).predict(inputs)
    np.testing.assert_allclose(inputs @ state["weights"] + state["intercept"], expected)


def predict_with_public_api(model, table):
    """Runs the kernel and the module under one `jit`, as a library user would."""
    slots = int(table.counts.max())
    network = graph_classifier.build_network(hgrl.HGRL, model.config, model.state, slots)

    @jax.jit
    def predict(aircraft):
        graph, overflow = hgrl_jax.conflict_graph(aircraft, max_edges=8192)
        logits = network.apply(graph_classifier.get_member_variables(model.state), graph)
        return jax.nn.softmax(logits[:-1]), overflow

    probabilities, overflow = predict(minutes.get_aircraft(table.pad_columns(slots)))
    assert not overflow
    return probabilities


def test_the_public_path_equals_the_training_path_from_0_to_200_aircraft(model):
    table = snapshot_tables.from_counts([0, 3, 0, 200], seed=1)
    actual = trained.predict_probabilities(model, table)
    np.testing.assert_allclose(actual, predict_with_public_api(model, table), atol=1e-5)
    assert np.abs(actual[1] - actual[0]).max() > 1e-4


def test_counts_outside_the_training_range_are_unfamiliar(model):
    busy = dataclasses.replace(
        model, inputs=trained.describe_inputs(snapshot_tables.from_counts([7, 20]))
    )
    flags = familiarity.flag_unfamiliar(busy.inputs, snapshot_tables.from_counts([0, 2, 25, 26]))
    assert flags["aircraft"].tolist() == [True, False, False, True]


@pytest.mark.parametrize("name", ["x_nm", "vertical_rate_fpm", "latitude"])
def test_nan_in_an_aircraft_state_is_rejected(name):
    with pytest.raises(ValueError, match=f"no {name} at 1970-01-01T00:07"):
        snapshot_tables.from_rows({"minute": 7, "flight": "a", name: np.nan})


def test_a_model_file_round_trips_with_the_same_predictions(model, tmp_path):
    trained.save(model, tmp_path / "model.npz")
    loaded = trained.load(tmp_path / "model.npz")
    assert (loaded.config, loaded.source) == (SMALL, model.source)
    for parts in zip(*(trained.predict(m, TABLE) for m in (model, loaded)), strict=True):
        np.testing.assert_array_equal(*parts)
    assert [path.name for path in tmp_path.iterdir()] == ["model.npz"]


def _set_future_version(arrays):
    header = json.loads(arrays["header.json"].item()) | {"format_version": 99}
    return arrays | {"header.json": json.dumps(header)}


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda arrays: arrays | {"cuts": np.zeros(2)}, r"cuts has shape \[2\]"),
        (lambda arrays: arrays | {"cuts": np.array([{}])}, "not an hgrl_jax file"),
        (lambda arrays: {"cuts": arrays["cuts"]}, "not an hgrl_jax file"),
        (_set_future_version, "model format 99"),
    ],
)
def test_a_modified_model_file_is_rejected(model, tmp_path, mutate, message):
    path = tmp_path / "model.npz"
    trained.save(model, path)
    np.savez(path, **mutate(dict(np.load(path))))
    with pytest.raises(ValueError, match=message):
        trained.load(path)


@pytest.mark.parametrize("fraction", [0, 0.5, 0.99])
def test_a_truncated_model_file_is_rejected(model, tmp_path, fraction):
    path = tmp_path / "model.npz"
    trained.save(model, path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match="cut short"):
        trained.load(path)


def test_a_failed_write_preserves_the_existing_file(model, tmp_path):
    path = tmp_path / "model.npz"
    path.write_text("old")
    with pytest.raises(ValueError, match="pickle"):
        trained.save(dataclasses.replace(model, cuts=np.array([{}])), path)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]
