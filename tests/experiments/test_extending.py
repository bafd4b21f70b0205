"""Runs the examples of docs/extending.md in a directory outside the checkout."""

import json
import re
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

from experiments import api
from experiments.runner import settings
from hgrl_jax import errors, models, trained
from hgrl_jax.models import base
from tests.support import runs, scenes

pytestmark = pytest.mark.usefixtures("cache_datasets")
PAGE = (runs.ROOT / "docs/extending.md").read_text("utf-8")
NETWORK, HISTOGRAM = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
COMMANDS = re.findall(r"^python -m (.*)", PAGE.replace("\\\n", ""), re.M)
SMALL_FLAGS = "--config.simulation.hours=5", "--config.simulation.kind=enroute"


def unload_user_modules():
    """Restores the state of a new process."""
    models._REGISTERED.clear()
    for name in ("my_network", "my_model", "my_helper"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def enter_user_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    unload_user_modules()


def run_command(command):
    unload_user_modules()
    module, *flags = shlex.split(command)
    runs.run_entry_point(module, *flags, *(SMALL_FLAGS if "--config=" in command else ()))


def read_scores(path):
    return json.loads(path.read_text())["models"]


def test_a_network_is_compared_swept_transferred_and_retrained_after_an_edit(tmp_path, capsys):
    (tmp_path / "my_network.py").write_text(NETWORK)
    for command in COMMANDS:
        run_command(command)
    name = "my_network.SumNetwork"
    model = trained.load(tmp_path / "comparison/model.npz")
    assert (model.name, model.config.batch_size, model.config.neighbour_weight) == (name, 16, 1)
    assert pd.read_csv(tmp_path / "sweep/trials.csv")["rank"].tolist() == [1, 1, 2, 2]
    assert {name, "count", "dead_reckoning"} <= set(read_scores(tmp_path / "transfer.json"))

    original = read_scores(tmp_path / "comparison/metrics.json")
    capsys.readouterr()
    run_command(COMMANDS[0])
    assert "fold" not in capsys.readouterr().err
    assert "has changed" not in (tmp_path / "transfer.json").read_text()
    (tmp_path / "my_network.py").write_text(NETWORK.replace("nn.relu", "nn.tanh"))
    run_command(COMMANDS[-1])
    assert f"The source of {name} has changed" in capsys.readouterr().out
    run_command(COMMANDS[0])
    edited = read_scores(tmp_path / "comparison/metrics.json")
    assert edited[name]["log_loss"] != original[name]["log_loss"]
    assert "dead_reckoning:" not in capsys.readouterr().err


def test_a_model_retrains_after_an_edit_to_a_default_or_an_imported_module(tmp_path, capsys):
    command = (
        "experiments.run --config=simulated:quick --config.models=my_model.HISTOGRAM --workdir=run"
    )
    source = "from my_helper import LIMIT\n" + HISTOGRAM.replace("counts, 99", "counts, LIMIT")
    losses = set()
    for limit, smoothing in ((99, "1.0"), (3, "1.0"), (3, "50.0")):
        (tmp_path / "my_helper.py").write_text(f"LIMIT = {limit}")
        (tmp_path / "my_model.py").write_text(source.replace("= 1.0", f"= {smoothing}"))
        run_command(command)
        losses.add(read_scores(tmp_path / "run/metrics.json")["my_model.HISTOGRAM"]["log_loss"])
    assert len(losses) == 3

    unload_user_modules()
    with pytest.raises(errors.InputError, match=r"--own_model=my_model\.HISTOGRAM"):
        trained.load(tmp_path / "run/model.npz")
    assert "my_model" not in sys.modules
    models.register("my_model.HISTOGRAM")
    assert trained.load(tmp_path / "run/model.npz").config.smoothing == 50

    (tmp_path / "my_helper.py").write_text("LIMIT = 5")
    scenes.make_head_on_scene().to_csv("tracks.csv", index=False)
    inputs = "tracks.csv", "box:-1,-1,1,1,FL200,FL660", "run/model.npz"
    flags = "--tracks={} --sectors={} --model={}".format(*inputs)
    run_command(f"experiments.rate {flags} --own_model=my_model.HISTOGRAM --out=levels.csv")
    assert "has changed" in capsys.readouterr().out
    assert "has changed" in api.rate(*inputs).attrs["receipt"]


def test_network_fields_become_settings(tmp_path):
    fields = "    width: int = 24\n    sizes: tuple = (1, 2)\n    neighbour_weight:"
    (tmp_path / "my_network.py").write_text(NETWORK.replace("    neighbour_weight:", fields))
    config = settings.load("swiss")
    settings.add_model(config, "my_network.SumNetwork", neighbour_weight=2.0, sizes=[3])
    actual = settings.get_model_config(config, "my_network.SumNetwork")
    assert (actual.width, actual.sizes, actual.neighbour_weight) == (24, (3,), 2)
    assert (actual.num_layers, actual.learning_rate) == (4, 1e-3)


@pytest.mark.parametrize(
    ("path", "message"),
    [("absent.Network", "No module 'absent'"), ("json.loads", "defines no loads that is")],
)
def test_invalid_import_path_is_rejected(path, message):
    with pytest.raises(errors.InputError, match=message):
        models.register(path)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("np.log({})", "softmax to logits or log-probabilities"),
        ("2 * {}", "sum to 1"),
        ("{}[:, :1]", r"shape \(1, 1\); it must be \(1, 2\)"),
    ],
)
def test_a_model_that_does_not_return_probabilities_is_refused(expression, message, tmp_path):
    result = 'state["probabilities"][samples.inputs[samples.index]]'
    (tmp_path / "my_model.py").write_text(HISTOGRAM.replace(result, expression.format(result)))
    models.register("my_model.HISTOGRAM")
    samples = base.Samples(np.zeros(1, int), np.zeros(1, int), cuts=np.ones(1))
    state = {"probabilities": np.array([[0.25, 0.75]])}
    with pytest.raises(errors.InputError, match=message):
        models.get("my_model.HISTOGRAM").probabilities(None, state, samples)
