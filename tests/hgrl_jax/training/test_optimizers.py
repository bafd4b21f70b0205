import re

import jax
import numpy as np
import pytest

from hgrl_jax import configs, errors
from hgrl_jax.training import optimizers, trainer
from tests.support import compilations
from tests.support import training_cases as cases


def train_weights(*settings):
    trials = [cases.make_scalar_trial(learning_rate=0.5, max_epochs=2, **s) for s in settings]
    results = list(trainer.iter_results(cases.EMPTY_GRAPHS, trials))
    assert all(params["fixed"] == 1 for params, _ in results)
    return [params["weight"] for params, _ in results]


def test_optimizers_and_schedules_take_the_steps_calculated_by_hand():
    # The weight starts at 1, and its gradient is 0.3.
    expected_weights = [
        ({"optimizer": "sgd(momentum=0.5)"}, 1 - 0.15 - 0.225),
        ({"optimizer": "chain(clip(0.1), sgd)"}, 1 - 2 * 0.05),
        # The decay is decoupled, and not also in the gradient: w <- w - 0.5 (1 + 0.2 w).
        ({"optimizer": "adamw", "weight_decay": 0.2}, 0.4 - 0.5 * 1.08),
        (
            {
                "optimizer": "sgd(momentum=0.0)",
                "schedule": "linear_schedule(learning_rate, 0.0, steps)",
            },
            1 - 0.15 - 0.075,
        ),
    ]
    settings, expected = zip(*expected_weights, strict=True)
    np.testing.assert_allclose(train_weights(*settings), expected, atol=1e-5)


def test_floats_in_an_optimizer_share_one_compilation():
    train_weights({"optimizer": "sgd(momentum=0.5)"})
    with compilations.record_compilations() as names:
        actual = train_weights({"optimizer": "sgd( momentum = 0.25 )"})
    assert names == []
    np.testing.assert_allclose(actual, 1 - 0.15 - 0.1875)


def test_a_line_search_minimizes_the_loss_with_its_decay():
    trial = cases.make_scalar_trial(optimizer="lbfgs", learning_rate=1, weight_decay=2.0)
    # 0.3 w + w^2 is least at -0.15.
    params, _ = cases.train_trial(trial, cases.EMPTY_GRAPHS)
    assert params["weight"] == pytest.approx(-0.15, abs=1e-4)


def test_floats_that_optax_cannot_trace_stay_in_the_template():
    optimizer = "adam(exponential_decay(learning_rate, 10, 0.5))"
    assert optimizers.extract_literals(optimizer) == (optimizer, ())


@pytest.mark.parametrize(
    "text", ["", "os.getcwd()", "adam(", "lambda: 1", "adam(**{})", "[x for x in ()]", "9**9"]
)
def test_a_config_rejects_anything_but_calls_literals_and_arithmetic(text):
    with pytest.raises(errors.InputError, match="optimizer is"):
        configs.GraphConfig(optimizer=text)


@pytest.mark.parametrize(
    ("setting", "text", "message"),
    [
        ("optimizer", "print('x')", "optax has no function 'print'"),
        ("optimizer", "adam(beta=0.5)", "'beta'"),
        ("optimizer", "constant_schedule(1)", "not an optimiser"),
        ("schedule", "adam(0.1)", "not a schedule"),
        ("schedule", "cosine_decay_schedule", "missing 2 required"),
    ],
)
def test_an_invalid_call_is_reported_when_training_starts(setting, text, message):
    with pytest.raises(errors.InputError, match=f"{setting}=.*{re.escape(message)}"):
        trial = cases.make_scalar_trial(**{setting: text})
        jax.block_until_ready(cases.train_trial(trial, cases.EMPTY_GRAPHS))
