"""Forces the accelerator layout on any device, and compares it with the CPU layout."""

import re

import numpy as np
import pytest

from hgrl_jax.graphs import ragged
from hgrl_jax.training import loop, sharding, trainer
from tests.support import training_cases as cases
from tests.support.training_cases import DATA, GRAPHS


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(sharding, "is_cpu", lambda device: False)


def test_folds_seeds_and_settings_on_one_axis_equal_separate_cpu_runs(monkeypatch):
    other_fold = loop.TrainingData({"level": 5 - cases.LEVEL}, {}, np.arange(20, 40), np.arange(3))
    trials = [
        cases.make_trial(learning_rate=0.003),
        cases.make_trial(other_fold, seed=1, learning_rate=0.001, weight_decay=0.1),
        cases.make_trial(max_epochs=9, patience=1),
        cases.make_trial(DATA._replace(validation=np.arange(0)), max_epochs=2),
        cases.make_trial(other_fold, schedule="linear_schedule(learning_rate / 9, 0.0, steps)"),
    ]
    monkeypatch.setattr(sharding, "is_cpu", lambda device: True)
    expected = [cases.train_trial(trial) for trial in trials]
    assert len(expected[2].history) < 9
    monkeypatch.setattr(sharding, "is_cpu", lambda device: False)
    assert trainer.make_layout(GRAPHS, trials).group_size == 5
    for actual, result in zip(trainer.iter_results(GRAPHS, trials), expected, strict=True):
        np.testing.assert_allclose(actual.history, result.history, rtol=2e-3)
        np.testing.assert_allclose(*(r.params["head_2"]["bias"] for r in (actual, result)), 0, 1e-4)


def test_trials_beyond_the_memory_limit_run_in_equal_groups(accelerator, monkeypatch):
    rates = np.arange(1, 8) / 10
    trials = [cases.make_scalar_trial(learning_rate=rate, max_epochs=1) for rate in rates]
    assert trainer.make_layout(cases.EMPTY_GRAPHS, trials).group_size == 7
    monkeypatch.setattr(trainer, "get_memory_limit", lambda: 0)
    assert trainer.make_layout(cases.EMPTY_GRAPHS, trials).group_size == 1
    monkeypatch.setattr(trainer, "_estimate_trial_bytes", lambda *_: 10**6)
    monkeypatch.setattr(trainer, "get_memory_limit", lambda: 6_500_000)
    assert trainer.make_layout(cases.EMPTY_GRAPHS, trials).group_size == 4
    weights = [params["weight"] for params, _ in trainer.iter_results(cases.EMPTY_GRAPHS, trials)]
    np.testing.assert_allclose(weights, 1 - rates, atol=1e-5)


def test_a_crowded_graph_pads_only_a_few_others_and_is_in_the_loss(accelerator):
    padded = cases.make_graphs([90, *[3] * 1022, 70])
    graphs, index = ragged.pack_graphs(padded), np.arange(1024)
    data = loop.TrainingData({"slope": np.zeros(1024, "f")}, {}, index, index[:600])
    trial = cases.make_scalar_trial(batch_size=512, max_epochs=1)._replace(data=data)
    assert trainer.make_layout(graphs, [trial]).setup.plan.widths == (4, 96)
    sums = padded.nodes.sum(axis=(1, 2))
    actual = cases.train_trial(trial, graphs).history
    np.testing.assert_allclose(actual, [[sums.mean(), sums[:600].mean()]], atol=1e-5)


def lower_epochs(graphs, trials, platform):
    layout = trainer.make_layout(graphs, trials)
    graphs = layout.setup.plan.replicate_tree(graphs)
    rates = trainer.compute_learning_rates(layout, trials, 0)
    arguments = layout.setup, graphs, *trainer.init_group(layout, graphs, trials), rates
    return loop.run_epochs.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def count_dynamic_loops(program):
    """Counts the loops in `program` whose condition is not a counter below a constant."""
    static_condition = r"cond \{\s+(\S+) = stablehlo.constant .*\s+.*compare\s+LT, %iterArg\w*, \1,"
    return program.count("stablehlo.while") - len(re.findall(static_condition, program))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_many_epochs_lower_with_no_dynamic_loop_branch_or_host_transfer(accelerator, platform):
    trials = [cases.make_trial()] * 5
    program = lower_epochs(GRAPHS, trials, platform)
    assert "tensor<5x4x2xf32>" in program, "one call returns the losses of 5 trials and 4 epochs"
    assert "stablehlo.while" in program and count_dynamic_loops(program) == 0
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed|if)\b", program)
    # `platform_dependent` leaves a `case` with one branch and a constant index.
    assert not re.search(r'"stablehlo.case"(?:(?!\}\) :|stablehlo.case).)*\}, \{', program, re.S)
    # Positive control: the CPU's sparsemax iterates until convergence.
    assert count_dynamic_loops(lower_epochs(GRAPHS, trials, "cpu")) > 0


def test_work_is_independent_of_the_graphs_outside_the_folds(accelerator):
    larger = ragged.pack_graphs(cases.make_graphs(np.tile(np.arange(1, 41), 25)))
    layouts = [trainer.make_layout(graphs, [cases.make_trial()]) for graphs in (GRAPHS, larger)]
    assert layouts[0] == layouts[1]
    assert (layouts[0].train_shape, layouts[0].validation_shape) == ((3, 12), (1, 8))
    refit = cases.make_trial(DATA._replace(validation=np.arange(0)))
    assert trainer.make_layout(larger, [refit]).validation_shape[0] == 0
