import dataclasses

import jax
import numpy as np
import pytest
import sklearn.decomposition
import sklearn.preprocessing
import sklearn.svm

from hgrl_jax import errors, models
from hgrl_jax.ensembles import classifier, settings, stages, tuning
from tests.support import factor_samples

FACTORS, LEVEL = factor_samples.make_related_factors(90)
TEST_FACTORS, TEST_LEVEL = factor_samples.make_related_factors(96, seed=1)


def fit(config, factors=FACTORS, level=LEVEL, seed=0, **options):
    return classifier.fit(config, factors, level, jax.random.key(seed), **options)


def is_tree_equal(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


@pytest.mark.parametrize("name", models.FACTOR_MODELS)
def test_class_variables_are_consistent_with_the_fields(name):
    config = models.default_config(name)
    fields = dataclasses.asdict(config)
    assert config.is_tunable == ("tune" in fields) == ("svm" in name or name.endswith("_nn"))
    assert config.is_subspace == name.startswith(("gfss", "rs"))
    assert (config.selection == "guided") == ("unlabelled" in fields) == name.startswith("gfss")
    assert (config.tune, config.unlabelled) == (False, 0)


@pytest.mark.parametrize("name", models.FACTOR_MODELS)
def test_every_model_learns_and_its_most_probable_level_equals_its_vote(name):
    level, probabilities, _ = classifier.predict(fit(models.default_config(name)), TEST_FACTORS)
    assert np.mean(level == TEST_LEVEL) > 0.55
    np.testing.assert_allclose(probabilities.sum(-1), 1, rtol=1e-5)
    np.testing.assert_array_equal(1 + probabilities.argmax(-1), level)


@pytest.mark.parametrize("name", models.FACTOR_MODELS)
def test_18_samples_with_ties_constants_and_a_missing_level_work(name):
    factors, level = FACTORS[LEVEL != 2], LEVEL[LEVEL != 2]
    factors[:, 14:24], factors[:, 24:] = 0.1, factors[:, 24:] > 0
    state = fit(models.default_config(name), factors[:18], level[:18])
    # A factor that was constant in training must not affect predictions.
    factors[:, 14:24] = 1e9
    prediction = classifier.predict(state, factors[18:])
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    assert set(prediction.level) == {1, 3}
    assert np.mean(prediction.level == level[18:]) > 0.7


@pytest.mark.parametrize("name", ["gfss_svm", "atcem", "bpnn"])
def test_training_accepts_a_single_sample(name):
    state = fit(models.default_config(name), FACTORS[:1], [2], num_levels=3)
    assert set(classifier.predict(state, TEST_FACTORS).level) == {2}


def test_zero_guidance_equals_the_random_subspace_method():
    plain, unguided = (
        fit(settings.RandomSvm()),
        fit(settings.GuidedSvm(alpha=0, beta=0)),
    )
    assert is_tree_equal(plain, {name: unguided[name] for name in plain})


def test_guidance_samples_fewer_noise_factors():
    assert np.mean(fit(settings.GuidedSvm())["subsets"] < 14) > 0.8
    assert 0.35 < np.mean(fit(settings.RandomSvm())["subsets"] < 14) < 0.65


def test_fit_is_deterministic_for_a_key():
    config = settings.GuidedNetwork()
    assert is_tree_equal(fit(config), fit(config))
    assert not is_tree_equal(fit(config), fit(config, seed=1))


@pytest.mark.parametrize("scaling", settings.SCALINGS)
def test_each_member_votes_as_scikit_learn_does_on_its_scaled_subset(scaling):
    config = settings.RandomSvm(scaling, subset_size=4, cost=3, bandwidth=0.8)
    scaler = {"minmax": "MinMaxScaler", "zscore": "StandardScaler"}[scaling]
    # With two levels, the DAG and scikit-learn's vote are the same rule.
    level = np.maximum(LEVEL, 2)
    state = fit(config, FACTORS[:60], level[:60])
    scale = getattr(sklearn.preprocessing, scaler)().fit(FACTORS[:60]).transform
    votes = classifier.predict(state, TEST_FACTORS).votes
    for subset, vote in zip(state["subsets"][:, :4], votes.T, strict=True):
        peer = sklearn.svm.SVC(C=3, gamma=0.5 / 0.8**2)
        peer.fit(scale(FACTORS[:60])[:, subset], level[:60])
        value = peer.decision_function(scale(TEST_FACTORS)[:, subset])
        is_decisive = np.abs(value) > 0.01
        np.testing.assert_array_equal(vote[is_decisive], 2 + (value[is_decisive] > 0))


def test_pca_selects_the_unused_factor_of_largest_loading_per_component():
    standard = sklearn.preprocessing.scale(FACTORS)
    expected = []
    for loading in np.abs(sklearn.decomposition.PCA(6).fit(standard).components_):
        loading[expected] = -1
        expected.append(loading.argmax())
    assert fit(settings.PrincipalNetwork())["subsets"].tolist() == [expected]


def test_the_genetic_algorithm_selects_the_informative_factors():
    factors = np.random.default_rng(0).normal(size=(90, 28))
    factors[:, [5, 17]] += 4 * (LEVEL[:, None] == [1, 3])
    subset = set(fit(settings.Atcem(), factors)["subsets"][0])
    assert len(subset) == 7
    assert {5, 17} <= subset


def test_boosting_vote_weights_follow_samme():
    state = fit(settings.Atcem(), level=np.roll(LEVEL, 1), factors=FACTORS[::-1] ** 2)
    votes = classifier.predict(state, FACTORS[::-1] ** 2).votes
    is_misclassified, sample_weights = votes != np.roll(LEVEL, 1)[:, None], np.full(90, 1 / 90)
    for member in range(4):
        error = sample_weights @ is_misclassified[:, member]
        vote_weight = np.log((1 - error) / error) + np.log(2)
        assert state["say"][member] == pytest.approx(vote_weight, rel=1e-3)
        sample_weights *= np.exp(vote_weight * is_misclassified[:, member])
        sample_weights /= sample_weights.sum()


def test_a_network_stops_at_its_error_limit_or_its_last_iteration():
    def compute_mse(**limits):
        state = fit(settings.PrincipalNetwork(**limits))
        probabilities = classifier.predict(state, FACTORS).probabilities
        return np.mean((probabilities - np.eye(3)[LEVEL - 1]) ** 2)

    assert 0.1 < compute_mse() <= 0.15
    assert compute_mse(mse_limit=0) < 0.01
    assert compute_mse(mse_limit=0, max_iterations=1) > 0.15


def test_bpnn_selects_weights_by_validation_loss():
    def compute_accuracy(level):
        validation = TEST_FACTORS[:30], level[:30]
        config = settings.ValidatedNetwork()
        state = fit(config, FACTORS[:60], LEVEL[:60], validation=validation)
        return np.mean(classifier.predict(state, TEST_FACTORS).level == TEST_LEVEL)

    assert compute_accuracy(TEST_LEVEL) > 0.85
    assert compute_accuracy(TEST_LEVEL % 3 + 1) < 0.7


def test_unlabelled_samples_affect_scaling_and_g2_only_if_configured():
    labeled = FACTORS[:18], LEVEL[:18]
    config, plain = settings.GuidedSvm(unlabelled=500), settings.GuidedSvm()
    augmented = fit(config, *labeled, unlabelled=FACTORS[18:])
    for name in ("offset", "gain", "g2"):
        np.testing.assert_array_equal(augmented[name], fit(plain)[name])
    np.testing.assert_allclose(augmented["snr"], fit(plain, *labeled)["snr"], rtol=1e-3)
    assert is_tree_equal(fit(plain, *labeled, unlabelled=FACTORS), fit(plain, *labeled))


def test_folds_are_contiguous_within_each_level():
    level = np.array([1, 1, 2, 1, 2, 1, 1, 2, 1, 3])
    assert stages.assign_folds(level, 3).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 0]


def test_tuning_improves_a_poor_bandwidth(monkeypatch):
    monkeypatch.setitem(tuning.CANDIDATES, "subset_size", (5, 9))
    poor_config = settings.GuidedSvm(bandwidth=0.05)
    untuned, tuned = (
        np.mean(classifier.predict(fit(config), TEST_FACTORS).level == TEST_LEVEL)
        for config in (poor_config, dataclasses.replace(poor_config, tune=True))
    )
    assert untuned < 0.8
    assert tuned > 0.9


def test_predictions_do_not_depend_on_the_batch_size(monkeypatch):
    state = fit(settings.GuidedSvm())
    expected = classifier.predict(state, TEST_FACTORS).probabilities
    assert classifier.predict(state, TEST_FACTORS[:0]).probabilities.shape == (0, 3)
    monkeypatch.setattr(stages, "_QUERY_BATCH_SIZE", 19)
    np.testing.assert_allclose(
        classifier.predict(state, TEST_FACTORS).probabilities, expected, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("factors", "level", "message"),
    [
        ([1, 2], [1, 2], "shape"),
        ([[1], [np.nan]], [1, 2], r"factors\[1, 0\] is nan"),
        ([[1], [2]], [1], "one level for each of 2"),
        ([[1], [2]], [0, 1], r"level\[0\] is 0"),
        ([[1], [2]], [1, 1.5], r"level\[1\] is 1.5"),
        ([[1], [2]], [1, 2024], "from 1 to 16"),
        (np.zeros((0, 3)), [], "no training samples"),
    ],
)
def test_invalid_arrays_raise_an_error_naming_the_argument(factors, level, message):
    with pytest.raises(errors.InputError, match=message):
        fit(settings.GuidedSvm(), factors, level)


def test_predict_rejects_a_different_factor_count():
    with pytest.raises(errors.InputError, match=r"27 columns\. Pass the 28 columns"):
        classifier.predict(fit(settings.GuidedSvm()), TEST_FACTORS[:, 1:])


@pytest.mark.parametrize(
    "fields", [{"alpha": -1}, {"theta_nh": 0.1}, {"scaling": "log"}, {"cost": np.nan}]
)
def test_invalid_settings_raise_an_error_naming_the_field(fields):
    with pytest.raises(errors.InputError, match=next(iter(fields))):
        settings.GuidedSvm(**fields)
