"""A fold's probabilities must not depend on its test labels."""

import dataclasses

import numpy as np
import pytest

from experiments.runner import cross_validation, data_loading, settings
from tests.support import runs

pytestmark = pytest.mark.usefixtures("cache_datasets")


@pytest.mark.parametrize("model_name", ["hgrl", "dead_reckoning", "gfss_svm"])
def test_probabilities_depend_on_training_labels_and_not_on_test_labels(model_name, tmp_path):
    config = runs.make_config(models=model_name, **runs.TINY_HGRL)
    data = data_loading.load_dataset(config)
    fold = cross_validation.make_folds(data, "blocked", 0)[2]
    trial = cross_validation.ModelSpec(model_name, settings.get_model_config(config, model_name), 0)

    def evaluate_fold(directory_name, index, labels):
        value = data.value.copy()
        value[index] = labels
        # A separate directory prevents the reuse of cached probabilities.
        output_directory = runs.open_run_directory(tmp_path / directory_name, config)
        modified = dataclasses.replace(data, value=value)
        return cross_validation.evaluate_trial(trial, modified, [fold], output_directory)

    expected = evaluate_fold("baseline", fold.test, data.value[fold.test])
    # Labels above the maximum would also shift any quantile that included them.
    actual = evaluate_fold("test", fold.test, 2 * np.nanmax(data.value))
    assert not np.array_equal(actual.truth, expected.truth)
    np.testing.assert_array_equal(actual.raw, expected.raw)
    np.testing.assert_equal(tuple(actual.prediction), tuple(expected.prediction))

    # A permutation preserves the cuts, so only the fit can cause the difference.
    permuted = np.random.default_rng(0).permutation(data.value[fold.train])
    control = evaluate_fold("control", fold.train, permuted)
    np.testing.assert_array_equal(control.truth, expected.truth)
    assert np.abs(control.raw - expected.raw).max() > 0.01
