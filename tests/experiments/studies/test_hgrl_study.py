import json
import types

import numpy as np
import pandas as pd
import pytest

from experiments.runner import settings
from experiments.studies import hgrl_study, hgrl_study_parameters
from hgrl_jax import errors, trained
from tests.support import runs

pytestmark = pytest.mark.usefixtures("cache_datasets")
PAPER_MODELS = "bpnn svm gcn gat graphsage gin diffpool asap mincut hgrl_nci hgrl_paper"


@pytest.mark.parametrize("variant", ["", ":quick", ":full"])
def test_the_config_names_every_model_of_the_paper(variant):
    config = settings.load(f"hgrl_study{variant}")
    settings.check_config(config)
    expected = {*PAPER_MODELS.split(), "count", "dead_reckoning"}
    assert expected <= set(settings.get_model_names(config))
    assert config.data.minute_means


def test_the_full_variant_has_the_papers_size_and_settings():
    config = settings.load("hgrl_study:full")
    assert config.simulation.days * config.simulation.hours * 60 == 5940
    for model_config in (config.hgrl_paper, config.asap):
        assert (model_config.num_layers, model_config.width, model_config.pool_ratio) == (
            4,
            128,
            0.8,
        )
        assert (model_config.batch_size, model_config.max_epochs, model_config.patience) == (
            512,
            1000,
            100,
        )


def test_a_claim_holds_only_if_its_interval_is_below_zero():
    time_s = 60 * np.arange(600)
    hour_parity = time_s // 3600 % 2
    errors_by_group = {
        "gcn gat": np.ones(600),
        "graphsage gin": np.zeros(600),
        "diffpool asap mincut": np.full(600, 0.25),
        "hgrl_paper": 1.0 + hour_parity,
        "hgrl_nci": 2.0 - hour_parity,
    }
    results = {
        name: types.SimpleNamespace(errors=group_errors)
        for names, group_errors in errors_by_group.items()
        for name in names.split()
    }
    claims = hgrl_study.evaluate_claims(results, time_s // 3600)
    assert {claim: difference["verdict"] for claim, difference in claims.items()} == {
        "hierarchical over global pooling": "holds",
        "hgrl_paper over the graph baselines": "reversed",
        "instructions over none, hgrl_paper": "unclear",
    }
    assert claims["hierarchical over global pooling"]["mean"] == pytest.approx(-0.25)


def load_small_config(name):
    config = settings.load(name)
    config.simulation.update(days=3, hours=1)
    return config


def run_study(study, config, path):
    study.run(config, runs.open_run_directory(path, config))
    return json.loads((path / "metrics.json").read_text())


def test_the_study_scores_both_kinds_of_sector_under_both_splits(tmp_path, capsys):
    config = load_small_config("hgrl_study")
    config.models = "count,dead_reckoning"
    metrics = run_study(hgrl_study, config, tmp_path)
    assert (metrics["labels"], metrics["traffic"]) == ("proxy", "simulated")
    assert metrics["models"] == metrics["comparisons"][0]["models"]
    rows = pd.read_csv(tmp_path / "predictions.csv").query("model == 'count'")
    groups = rows.groupby(["sector", "split"], sort=False)
    assert groups.size().tolist() == [60, 18, 60, 18]
    for comparison, (_, group) in zip(metrics["comparisons"], groups, strict=True):
        is_correct = group.level == group.true_level
        assert comparison["models"]["count"]["accuracy"] == pytest.approx(is_correct.mean())
    assert "accuracy, enroute" in capsys.readouterr().out
    assert "MAE, approach" in (tmp_path / "report.html").read_text()
    assert trained.load(tmp_path / "model.npz").name == "count"


def test_parameters_are_varied_one_at_a_time_and_shared_runs_train_once(tmp_path):
    config = load_small_config("hgrl_study:parameters")
    config.hgrl_paper.update(num_layers=1, width=8, max_epochs=2)
    config.vary.update(num_layers=(1,), width=(4, 8), pool_ratio=())
    scores = run_study(hgrl_study_parameters, config, tmp_path)["models"]
    assert list(scores) == ["num_layers=1", "width=4", "width=8"]
    assert scores["num_layers=1"]["log_loss"] == scores["width=8"]["log_loss"]
    assert scores["width=4"]["log_loss"] != scores["width=8"]["log_loss"]
    assert len(list(tmp_path.glob("cells/*.npz"))) == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"models": "count"}, "one graph model"), ({"vary": {"width": (1.5,)}}, "1.5")],
)
def test_invalid_vary_config_is_rejected(tmp_path, overrides, message):
    config = settings.load("hgrl_study:parameters")
    config.update(overrides)
    with pytest.raises(errors.InputError, match=message):
        run_study(hgrl_study_parameters, config, tmp_path)
