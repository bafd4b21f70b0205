import jax
import numpy as np

from hgrl_jax import levels, models
from hgrl_jax.ensembles import classifier
from hgrl_jax.io import npz
from hgrl_jax.models import base
from tests.support import factor_samples

FACTORS, LEVEL = factor_samples.make_related_factors(96)
MODEL, CONFIG = models.get("gfss_svm"), models.default_config("gfss_svm")
FLOWS = slice(4, 8)


def fit_state():
    inputs = {"factors": FACTORS, "coverage": np.ones((96, 4))}
    train, validation = (
        base.Samples(inputs, rows, LEVEL[rows], levels.make_rating_cuts(3))
        for rows in (np.arange(60), np.arange(0))
    )
    return MODEL.fit(CONFIG, train, validation, jax.random.key(0))


def test_a_saved_state_predicts_the_same_as_the_classifier(tmp_path):
    npz.save(tmp_path / "model.npz", fit_state())
    state, _ = npz.load(tmp_path / "model.npz")
    inputs = {"factors": FACTORS[60:], "coverage": np.ones((36, 4))}
    direct = classifier.fit(CONFIG, FACTORS[:60], LEVEL[:60], jax.random.key(0))
    np.testing.assert_array_equal(
        MODEL.probabilities(CONFIG, state, base.Samples(inputs, np.arange(36))),
        classifier.predict(direct, FACTORS[60:]).probabilities,
    )


def test_a_minute_without_history_is_imputed_with_the_mean_flows():
    state, imputed, zero_flows = fit_state(), FACTORS[62:63].copy(), FACTORS[62:63].copy()
    imputed[:, FLOWS], zero_flows[:, FLOWS] = FACTORS[:60, FLOWS].mean(0), 0
    minute = base.Samples({"factors": zero_flows, "coverage": np.zeros((1, 4))}, np.arange(1))
    actual = MODEL.probabilities(CONFIG, state, minute)
    np.testing.assert_allclose(actual, classifier.predict(state, imputed).probabilities)
    assert not np.allclose(actual, classifier.predict(state, zero_flows).probabilities)
