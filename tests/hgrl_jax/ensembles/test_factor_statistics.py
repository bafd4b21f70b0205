import jax
import numpy as np
import pytest
from statsmodels.nonparametric import smoothers_lowess

from hgrl_jax.ensembles import factor_statistics
from tests.support import factor_samples

ROW_COUNT = 400
fit_regression = jax.jit(factor_statistics.fit_local_regression)
independence = jax.jit(factor_statistics.compute_independence)
signal_to_noise = jax.jit(factor_statistics.compute_signal_to_noise, static_argnums=2)


def pad_columns(*columns):
    """Returns three columns, followed by padding values that would corrupt an unmasked fit."""
    table = np.full((ROW_COUNT, 3), 77, np.float32)
    table[: len(columns[0])] = np.transpose(columns)
    return table, np.arange(ROW_COUNT) < len(columns[0])


def fit_lowess(x, y, window):
    x, y = np.float64(x), np.float64(y)
    return smoothers_lowess.lowess(y, x, window / len(x), it=0, return_sorted=False)


def fit_reference(x, y, window):
    """Eq. 3-5 one point at a time, by least squares."""
    fits = []
    for center in x:
        distance = np.abs(x - center)
        radius = np.sort(distance)[window - 1]
        weight = (1 - np.minimum(distance / radius, 1) ** 3) ** 3 if radius else distance == 0
        root = np.sqrt(np.float64(weight))
        design = np.stack([root, root * (x - center)], axis=-1)
        fits.append(np.linalg.lstsq(design, root * y)[0][0])
    return fits


def test_snr_is_the_mean_over_pairs_of_present_levels():
    factors = np.float32([[0, 5], [2, 5], [4, 5], [8, 5], [9, 5], [1e6, 0]])
    level = np.array([1, 1, 2, 2, 4, 0])
    # Means 1, 6 and 9; deviations sqrt(2), 2 sqrt(2), and 0 for a single sample.
    floor, root = 1e-3 * np.std([0, 2, 4, 8, 9], ddof=1), np.sqrt(2)
    pairs = [5 / (3 * root + floor), 8 / (root + floor), 3 / (2 * root + floor)]
    snr = signal_to_noise(factors, level, 4)
    np.testing.assert_allclose(snr, [np.mean(pairs), 0], rtol=1e-5)
    assert not signal_to_noise(factors, np.ones(6, int), 4).any()


@pytest.mark.parametrize(
    ("tau", "count", "size"),
    [(0.1, 270, 27), (0.1, 271, 28), (0.07, 300, 21), (0.1, 18, 10), (0.1, 4, 4)],
)
def test_the_window_is_tau_of_the_samples_rounded_up_but_at_least_ten(tau, count, size):
    assert factor_statistics.compute_window_size(tau, count, 10) == size


@pytest.mark.parametrize(("count", "window"), [(18, 10), (270, 27), (400, 400)])
def test_regression_matches_statsmodels(count, window):
    rng = np.random.default_rng(count)
    x = rng.lognormal(size=count)
    table, mask = pad_columns(x, np.sin(3 * x), rng.normal(size=count))
    fits = fit_regression(table[:, 0], table, mask, window)[:count]
    for fit, y in zip(fits.T, table[:count].T, strict=True):
        np.testing.assert_allclose(fit, fit_lowess(table[:count, 0], y, window), 1e-4, 1e-4)


@pytest.mark.parametrize("name", ["Dens", "sigma2_gs", "insen_c", "hpro_1"])
def test_regression_matches_statsmodels_on_real_traffic(name):
    columns, _ = factor_samples.load_swiss_factors()
    table, mask = pad_columns(columns[name], columns["track_disorder"], columns["creed_ok"])
    fits = fit_regression(table[:, 0], table, mask, 27)[:270]
    for fit, y in zip(fits.T, table[:270].T, strict=True):
        np.testing.assert_allclose(fit, fit_lowess(columns[name], y, 27), atol=1e-4)


def test_regression_on_counts_with_many_ties_matches_least_squares():
    rng = np.random.default_rng(0)
    x = rng.poisson(0.6, 390) * 1.0
    table, mask = pad_columns(x, x**2, rng.normal(size=390))
    assert np.sum(x == 0) > 160, "one value should span more than a tile"
    fit = fit_regression(table[:, 0], table, mask, 39)[:390, 2]
    np.testing.assert_allclose(fit, fit_reference(x, table[:390, 2], 39), atol=1e-4)


def test_g2_is_asymmetric_and_defined_for_a_constant():
    x = np.linspace(-1, 1, 101)
    g2 = independence(*pad_columns(x, np.round(x**2, 12), np.full(101, 0.3)), 11)
    unexplained = np.mean((x**2 - fit_lowess(x, x**2, 11)) ** 2) / np.var(x**2)
    # x determines its square; neither the square nor a constant predicts x.
    expected = [[0, unexplained, 0], [1, 0, 0], [1, 1, 0]]
    np.testing.assert_allclose(g2, expected, rtol=1e-3)


def test_minimum_window_prevents_overfitting_18_independent_samples():
    table, mask = pad_columns(*np.random.default_rng(0).normal(size=(3, 18)))
    off_diagonal = ~np.eye(3, dtype=bool)
    assert independence(table, mask, 2)[off_diagonal].max() < 1e-6
    assert independence(table, mask, 10)[off_diagonal].mean() > 0.6


def test_a_threshold_belongs_to_the_level_above_it():
    g2 = np.array([0, 0.39, 0.4, 0.74, 0.75, 1])
    levels = factor_statistics.compute_independence_level(g2, 0.4, 0.75)
    assert levels.tolist() == [1, 1, 2, 2, 3, 3]
