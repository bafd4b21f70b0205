"""Files that version 0.2 wrote must give the results of that version. Never regenerate them.

The tables hold 21 minutes of simulated en-route traffic, and the models were fitted to two hours
of it. The forecaster's weights are periodic random values, which compress well. `results-0.2.npz`
holds the output of version 0.2 for these files, and the forecast columns that `pretrained` read.
"""

import pathlib

import jax
import numpy as np
import pandas as pd
import pytest

from hgrl_jax import minutes, trained
from hgrl_jax.forecasting import features, history, neighborhoods, network, weights
from tests.support import traffic

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"
STATES, SNAPSHOTS = FIXTURES / "states-0.2.parquet", FIXTURES / "snapshots-0.2.parquet"
EXPECTED = dict(np.load(FIXTURES / "results-0.2.npz"))
FORECAST_COLUMNS = ("forecast_dynamic_density", "forecast_aircraft")


@pytest.mark.parametrize(
    ("path", "sectors"),
    [(SNAPSHOTS, ""), (STATES, FIXTURES / "sectors-0.2.geojson")],
    ids=["snapshots", "states"],
)
def test_a_table_gives_all_columns_of_the_snapshot_table(path, sectors):
    expected = pd.read_parquet(SNAPSHOTS)
    actual = traffic.build_table(path, sectors)
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, atol=1e-3)


@pytest.mark.parametrize("name", ["hgrl", "pretrained"])
def test_a_model_file_gives_the_same_probabilities(name):
    snapshots = traffic.build_table(SNAPSHOTS, "")
    minute_index = pd.factorize(snapshots["time"])[0]
    forecasts = {column: EXPECTED[column][minute_index] for column in FORECAST_COLUMNS}
    table = minutes.Minutes.from_table(snapshots.assign(**forecasts))
    model = trained.load(FIXTURES / f"{name}-0.2.npz")
    assert model.source == f"{name} trained on proxy labels of simulated traffic in a quick run"
    raw, calibrated = trained.predict_probabilities(model, table), trained.predict(model, table)
    np.testing.assert_allclose(raw, EXPECTED[f"{name}_raw"], atol=1e-3)
    np.testing.assert_allclose(calibrated.probabilities, EXPECTED[f"{name}_calibrated"], atol=1e-3)


def test_forecaster_weights_give_the_same_mixture():
    states = history.History.from_table(pd.read_parquet(STATES))
    rows = np.arange(len(states) - 4, len(states))
    gathered = neighborhoods.find_neighborhoods(states, rows, np.array([2, 5]))
    params = weights.load_weights(FIXTURES / "forecaster-0.2.npz")
    inputs = jax.jit(features.compute_features)(gathered)
    mixture = jax.jit(network.ForecastNetwork().apply)(params, inputs)
    for field in (
        "tracked_logit",
        "log_weights",
        "means",
        "scales",
        "hold_logits",
        "change_logits",
    ):
        np.testing.assert_allclose(
            getattr(mixture, field), EXPECTED[f"mixture_{field}"], 1e-3, 1e-2, err_msg=field
        )
