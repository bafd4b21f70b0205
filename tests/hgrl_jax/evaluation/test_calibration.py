import numpy as np
import pytest

from hgrl_jax import levels
from hgrl_jax.evaluation import calibration

CUTS = np.array([-2.0, 0.0, 2.0])


def draw_samples(seed, size=4000):
    """Returns values, and levels that follow an ordered logit of scale 0.5 about them."""
    rng = np.random.default_rng(seed)
    value = rng.normal(0, 2.5, size)
    return value, levels.assign_levels(value + rng.logistic(0, 0.5, size), CUTS)


def test_the_ordered_logit_is_a_difference_of_logistic_curves():
    actual = calibration.compute_ordered_logit(np.zeros(1), np.log([1 / 3, 1, 9]), 1.0)
    np.testing.assert_allclose(actual, [[0.25, 0.25, 0.4, 0.1]])


def test_the_scale_and_the_temperature_are_recovered():
    value, level = draw_samples(0)
    assert calibration.fit_logit_scale(value, CUTS, level) == pytest.approx(0.5, rel=0.1)
    overconfident = calibration.compute_ordered_logit(value, CUTS, 0.25)
    actual = calibration.fit(overconfident, level, ordinal=True)
    assert actual.temperature == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("ordinal", [False, True])
def test_range_has_90_percent_coverage_and_contains_the_level(ordinal):
    (value, level), (test_value, truth) = draw_samples(0), draw_samples(1)
    held_out, raw = (calibration.compute_ordered_logit(v, CUTS, 0.2) for v in (value, test_value))
    actual = calibration.predict(calibration.fit(held_out, level, ordinal), raw, ordinal)
    covered = (actual.low <= truth) & (truth <= actual.high)
    assert covered.mean() == pytest.approx(0.9, abs=0.02)
    assert np.all((actual.low <= actual.level) & (actual.level <= actual.high))
    np.testing.assert_allclose(actual.probabilities.sum(axis=1), 1)
    if ordinal:
        np.testing.assert_array_equal(actual.level, levels.assign_levels(test_value, CUTS))


def test_range_spans_all_levels_below_min_samples():
    value, level = draw_samples(0, 8)
    raw = calibration.compute_ordered_logit(value, CUTS, 0.5)
    actual = calibration.predict(calibration.fit(raw, level, True), raw, True)
    assert (set(actual.low), set(actual.high)) == ({1}, {4})
