import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection, pipeline, preprocessing
from sklearn.utils import estimator_checks

from hgrl_jax import ensembles, errors
from hgrl_jax.ensembles import batching, classifier, settings, stages

FEATURES = np.random.default_rng(0).normal(size=(90, 2))
LABELS = np.array(["quiet", "busy"])[(FEATURES[:, 0] > 0).astype(int)]
LEVELS = 1 + (FEATURES[:, 0] > 0)


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
def test_the_estimator_passes_scikit_learns_checks():
    estimator_checks.check_estimator(ensembles.GuidedSubspaceClassifier(), on_skip=None)


def test_a_grid_search_over_a_pipeline_prefers_the_usable_bandwidth():
    steps = pipeline.make_pipeline(
        preprocessing.StandardScaler(), ensembles.GuidedSubspaceClassifier()
    )
    grid = {"guidedsubspaceclassifier__bandwidth": [1000.0, 0.5]}
    search = model_selection.GridSearchCV(steps, grid, cv=3).fit(FEATURES, LABELS)
    assert search.best_params_ == {"guidedsubspaceclassifier__bandwidth": 0.5}
    assert search.predict([[-2, 0], [2, 0]]).tolist() == ["quiet", "busy"]


def test_reordered_columns_are_refused():
    frame = pd.DataFrame(FEATURES, columns=["a", "b"])
    estimator = ensembles.GuidedSubspaceClassifier().fit(frame, LABELS)
    with pytest.raises(errors.InputError, match="columns of fit"):
        estimator.predict(frame[["b", "a"]])


def test_the_estimator_does_not_load_scikit_learn():
    code = (
        "import sys; from hgrl_jax.ensembles import GuidedSubspaceClassifier as C;"
        "print(C().fit([[0], [1]], ['a', 'b']).predict([[1]])[0], 'sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "b False\n"


@pytest.mark.parametrize("config", [settings.GuidedSvm(), settings.GuidedNetwork()])
def test_prediction_works_under_jit(config):
    state = classifier.fit(config, FEATURES, LEVELS, jax.random.key(0))
    expected = classifier.predict(state, FEATURES)
    with_constant_state = jax.jit(lambda features: classifier.predict(state, features))(FEATURES)
    for actual in (with_constant_state, jax.jit(classifier.predict)(state, FEATURES)):
        np.testing.assert_array_equal(actual.level, expected.level)
        np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-4)


@pytest.mark.parametrize("config", [settings.GuidedSvm(), settings.GuidedNetwork()])
def test_vectorized_runs_equal_sequential_runs(config, monkeypatch):
    sets = stages.TrainingSets(FEATURES.reshape(3, 30, 2), LEVELS.reshape(3, 30), 2)

    def predict_runs(is_vectorized):
        monkeypatch.setattr(batching, "is_vectorized", lambda: is_vectorized)
        key = jax.random.key(0)
        state = stages.analyze_factors(config, sets.factors, sets.factors[:, :0])
        state = stages.train(config, sets, stages.choose_subsets(config, sets, state, key), key)
        return stages.predict(state, sets.factors).probabilities

    np.testing.assert_allclose(predict_runs(True), predict_runs(False), atol=2e-3)
