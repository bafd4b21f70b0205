import json

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline, simulate
from data_tools.simulator import settings as simulator
from hgrl_jax import density, minutes, trained
from tests.support import runs

REFERENCE_DENSITY = 12


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds snapshot tables `a` and `b` of different traffic, and `count` trained on `a`."""
    path = tmp_path_factory.mktemp("evaluate")
    for seed, name in enumerate("ab"):
        files = simulate.write(simulator.Simulation("enroute", hours=3, seed=seed), path / name)
        table = pipeline.snapshot_table(files)[0].assign(reference_density=REFERENCE_DENSITY)
        table.to_parquet(path / f"{name}.parquet")
    flags = f"--config.data.tracks={path}/a.parquet", "--config.models=count"
    runs.run_entry_point("experiments.run", *flags, f"--workdir={path}/run")
    return path


def evaluate_model(directory, tracks, *flags, model="run/model.npz", expected_status=0):
    runs.run_entry_point(
        "experiments.evaluate",
        f"--model={directory / model}",
        f"--tracks={directory / tracks}",
        f"--out={directory}/scores.json",
        *flags,
        expected_status=expected_status,
    )
    return None if expected_status else json.loads((directory / "scores.json").read_text())


def test_value_model_is_scored_on_the_common_scale_beside_the_baselines(directory):
    result = evaluate_model(directory, "b.parquet")
    table = minutes.Minutes.from_table(pd.read_parquet(directory / "b.parquet"))
    # Levels 2, 3 and 4 begin at 0.75, 1.5 and 2.25 times the reference.
    truth = 1 + np.digitize(density.compute_dynamic_density(table)[2:], [9, 18, 27])
    model = trained.load(directory / "run/model.npz")
    level = trained.predict_load(model, table).prediction.level[:-2]
    assert list(result["models"]) == ["count (saved)", "count", "dead_reckoning"]
    saved, _, dead_reckoning = result["models"].values()
    assert saved["mae"] == pytest.approx(np.abs(level - truth).mean())
    assert saved["commonest_share"] == pytest.approx(np.bincount(truth).max() / len(truth))
    assert dead_reckoning["accuracy"] > dead_reckoning["commonest_share"]
    assert (result["labels"], result["traffic"], len(result["notes"])) == ("proxy", "simulated", 1)


def test_training_traffic_is_flagged(directory):
    assert "not held out" in evaluate_model(directory, "a.parquet")["notes"][-1]


def test_unfamiliar_traffic_is_counted(directory):
    table = pd.read_parquet(directory / "b.parquet")
    is_shifted = table["time"].isin(table["time"].unique()[60:70])
    table["separation_nm"] = table["separation_nm"].mask(is_shifted, 3.0)
    table.to_parquet(directory / "c.parquet")
    assert evaluate_model(directory, "c.parquet")["notes"][-1].startswith("10 of the sector-min")


def test_ratings_must_have_the_models_level_count(directory, capsys):
    times = pd.date_range("2020-01-06T09:10Z", periods=3, freq="min")
    pd.DataFrame({"time": times, "level": [1, 3, 3]}).to_csv(directory / "ratings.csv")
    flag = f"--ratings={directory}/ratings.csv"
    evaluate_model(directory, "b.parquet", flag, expected_status=1)
    assert "--num_levels=4" in capsys.readouterr().err
    result = evaluate_model(directory, "b.parquet", flag, "--num_levels=4")
    (score,) = result["models"].values()
    assert np.sum(score["confusion"], axis=1).tolist() == [1, 0, 2, 0]
    assert "baselines cannot be cross-validated" in result["notes"][0]


@pytest.mark.parametrize(("name", "scale"), [("gcn", "model"), ("hgrl_ratings", "quantiles")])
def test_other_models_keep_their_own_scale(name, scale, directory, capsys):
    path = runs.ROOT / f"tests/fixtures/{name}-0.1.npz"
    result = evaluate_model(directory, "b.parquet", model=path)
    table = minutes.Minutes.from_table(pd.read_parquet(directory / "b.parquet"))
    proxy = density.proxy(table)[trained.flag_predictable(trained.load(path), table)]
    proxy = proxy[np.isfinite(proxy)]
    cuts = trained.load(path).cuts
    if scale == "quantiles":
        cuts = np.quantile(proxy, np.linspace(0, 1, len(cuts) + 2)[1:-1])
    expected = np.bincount(np.digitize(proxy, cuts, right=True), minlength=len(cuts) + 1).tolist()
    assert result["scale"] == scale
    assert f"below that of {trained.load(path).name} (" in capsys.readouterr().out
    for score in result["models"].values():
        assert np.sum(score["confusion"], axis=1).tolist() == expected


def test_output_cannot_overwrite_an_input(directory, capsys):
    sectors = directory / "scores.json"
    sectors.write_text("{}")
    evaluate_model(directory, "b/tracks.parquet", f"--sectors={sectors}", expected_status=1)
    assert "is an input" in capsys.readouterr().err and sectors.read_text() == "{}"
