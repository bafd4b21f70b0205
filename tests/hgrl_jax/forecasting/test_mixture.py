import jax
import numpy as np
import pytest
from scipy import special, stats

from hgrl_jax.forecasting import mixture

MEANS = np.array([[10.0, 0, 1000, 0, 5], [40.0, 20, -2000, 90, 0]])
SCALES = np.array([[1.0, 0.5, 200, 2, 3], [2.0, 0.25, 400, 4, 6]])
WEIGHTS, HOLDS = np.array([0.75, 0.25]), np.array([0.5, 0.1])
CHANGES = np.array([[0.1, 0.2, 0.3], [0.9, 0.6, 0.5]])
MIXTURE = mixture.Mixture(
    *(special.logit(0.8), np.log(WEIGHTS), MEANS.T, SCALES.T),
    *(special.logit(HOLDS), special.logit(CHANGES).T),
)


def test_loss_equals_the_likelihood_from_scipy():
    motion, changes = np.array([39.0, 23, -1800, 85, 2]), np.array([True, False, True])
    # The second component heads to the right, so its along-track axis is the cross-track one.
    residuals = [motion - MEANS[0], [3, 1, 200, -5, 2]]
    densities = stats.laplace.pdf(residuals, scale=SCALES)
    held = stats.laplace.pdf(motion[2], scale=mixture.HOLD_SCALE_FT)
    densities[:, 2] = (1 - HOLDS) * densities[:, 2] + HOLDS * held
    flags = stats.bernoulli.pmf(changes, CHANGES)
    joint = WEIGHTS @ (densities.prod(axis=1) * flags.prod(axis=1))
    expected = -np.log(0.8 * joint) - 2 * np.log(WEIGHTS @ flags).sum()
    compute_loss = jax.jit(mixture.compute_loss)
    assert compute_loss(MIXTURE, motion, changes, True) == pytest.approx(expected, rel=1e-5)
    assert compute_loss(MIXTURE, motion, changes, False) == pytest.approx(-np.log(0.2), rel=1e-5)


def test_samples_have_the_moments_of_the_mixture():
    distribution = jax.device_put(MIXTURE)
    sample = jax.jit(jax.vmap(lambda key: mixture.sample_mixture(distribution, key, 32)))
    motion, changes, uniform = jax.device_get(sample(jax.random.split(jax.random.key(0), 1000)))
    is_tracked = uniform < 0.8
    # Stratification leaves only the rounding of 0.8 * 32.
    assert set(is_tracked.sum(axis=1)) == {25, 26}
    motion, changes = motion[is_tracked], changes[is_tracked]
    np.testing.assert_allclose(changes.mean(axis=0), WEIGHTS @ CHANGES, atol=0.015)
    assert np.mean(motion[:, 2] == 0) == pytest.approx(WEIGHTS @ HOLDS, abs=0.015)
    turned = motion[motion[:, 3] > 45]
    assert len(turned) / len(motion) == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(np.abs(turned - MEANS[1]).mean(axis=0)[:2], [0.25, 2], rtol=0.06)


def test_maneuver_probabilities_are_the_tails_from_scipy():
    distribution = stats.laplace(MEANS[:, 2:], SCALES[:, 2:])
    limits = np.array(mixture.MANEUVER_LIMITS)
    tails = np.hstack([distribution.sf(limits), distribution.cdf(-limits)])
    tails[:, ::3] *= 1 - HOLDS[:, None]
    actual = jax.jit(mixture.compute_maneuver_probabilities)(MIXTURE)
    np.testing.assert_allclose(actual, WEIGHTS @ tails, atol=1e-6)


def test_median_stays_with_the_majority_where_the_mean_does_not():
    median = jax.jit(mixture.compute_median)(MIXTURE)
    # The mean is 9 NM from the first component.
    assert np.hypot(*(median[:2] - MEANS[0, :2])) < 0.5
