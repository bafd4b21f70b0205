"""The small-sample method against scikit-learn and statsmodels.

Each case of a model trains on a synthetic table of 28 related factors and, where it
predicts, classifies 1,080 test samples. Times include conversion from and to NumPy arrays.
"""

import functools
import importlib.util
import itertools
from collections.abc import Callable

import jax
import numpy as np
lazy from sklearn import svm
lazy from statsmodels.nonparametric import smoothers_lowess

from experiments.benchmarks import timing, workloads
from hgrl_jax import factors as complexity
from hgrl_jax.ensembles import classifier, factor_statistics, settings, stages

_FACTOR_COUNT, _TEST_COUNT = 28, 1080
_GUIDED = settings.GuidedSvm()


def _generate_samples(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns skewed factors of four latent variables, noisy levels and test factors."""
    rng = np.random.default_rng(0)
    latents = rng.normal(size=(count + _TEST_COUNT, 4))
    mixed = latents @ rng.normal(size=(4, _FACTOR_COUNT))
    factors = np.exp(0.2 * (mixed + rng.normal(size=mixed.shape)))
    value = latents[:count, 0] + 0.5 * rng.normal(size=count)
    level = 1 + np.searchsorted(np.quantile(value, [1 / 3, 2 / 3]), value)
    return factors[:count], level, factors[count:]


def _compute_lowess_g2(factors: np.ndarray) -> np.ndarray:
    window = factor_statistics.compute_window_size(_GUIDED.tau, len(factors), _GUIDED.least_window)
    order = np.argsort(factors, axis=0)
    g2 = np.zeros((_FACTOR_COUNT, _FACTOR_COUNT))
    for i, j in itertools.permutations(range(_FACTOR_COUNT), 2):
        x, y = factors[order[:, i], i], factors[order[:, i], j]
        fit = smoothers_lowess.lowess(y, x, frac=window / len(x), it=0, is_sorted=True)
        g2[i, j] = min(np.mean((y - fit[:, 1]) ** 2) / y.var(), 1)
    return g2


def _sample_guided_subsets(factors: np.ndarray, level: np.ndarray) -> list[list[int]]:
    rng = np.random.default_rng(0)
    groups = [factors[level == value] for value in np.unique(level)]
    snr = sum(
        np.abs(a.mean(0) - b.mean(0)) / (a.std(0, ddof=1) + b.std(0, ddof=1))
        for a, b in itertools.combinations(groups, 2)
    )
    levels = 1 + np.digitize(_compute_lowess_g2(factors), [_GUIDED.theta_ln, _GUIDED.theta_nh])
    subsets: list[list[int]] = [[] for _ in range(_GUIDED.members)]
    for subset in subsets * _GUIDED.subset_size:
        weights = snr * (levels[subset].mean(0) if subset else np.ones(_FACTOR_COUNT))
        weights[subset] = 0
        subset.append(rng.choice(_FACTOR_COUNT, p=weights / weights.sum()))
    return subsets


def _predict_with_sklearn(
    factors: np.ndarray, level: np.ndarray, test_factors: np.ndarray, *, guided: bool
) -> np.ndarray:
    svc = svm.SVC(gamma=0.5)
    low, span = factors.min(0), np.ptp(factors, axis=0)
    factors, test_factors = (factors - low) / span, (test_factors - low) / span
    draws = np.random.default_rng(0).random((_GUIDED.members, _FACTOR_COUNT))
    subsets = draws.argsort()[:, : _GUIDED.subset_size].tolist()
    if guided:
        subsets = _sample_guided_subsets(factors, level)
    votes = [svc.fit(factors[:, s], level).predict(test_factors[:, s]) for s in subsets]
    return 1 + np.sum(np.array(votes)[..., None] == [1, 2, 3], axis=0).argmax(-1)


def _compare_if_installed(work: timing.Work, peer: timing.Work, *modules: str) -> timing.Result:
    installed = all(importlib.util.find_spec(name) for name in modules)
    return timing.compare_timings(work, {"_".join(modules): peer} if installed else {})


def time_factors() -> timing.Result:
    """Times the 28 factors of 1,020 real minutes of 24 aircraft. There is no peer."""
    table = workloads.load_swiss_minutes()
    return timing.compare_timings(lambda: complexity.complexity_factors(table), {})


def time_g2(count: int) -> timing.Result:
    """Times the independence of every ordered pair of factors on `count` samples."""
    factors, _, _ = _generate_samples(count)
    return _compare_if_installed(
        lambda: stages.analyze_factors(_GUIDED, factors[None], factors[None, :0]),
        lambda: _compute_lowess_g2(factors),
        "statsmodels",
    )


def time_ensemble(count: int, *, guided: bool) -> timing.Result:
    """Times fit and predict of ten nine-factor SVMs on `count` samples, with g2 if `guided`."""
    factors, level, test_factors = _generate_samples(count)
    config, key = _GUIDED if guided else settings.RandomSvm(), jax.random.key(0)
    return _compare_if_installed(
        lambda: classifier.predict(classifier.fit(config, factors, level, key), test_factors),
        lambda: _predict_with_sklearn(factors, level, test_factors, guided=guided),
        *(("sklearn", "statsmodels") if guided else ("sklearn",)),
    )


CASES: dict[str, Callable[[], timing.Result]] = {
    "factors": time_factors,
    **{f"g2_{n}": functools.partial(time_g2, n) for n in (30, 270, 5000)},
    **{
        f"svm_ensemble_{n}": functools.partial(time_ensemble, n, guided=False)
        for n in (30, 270, 5000)
    },
    "guided_ensemble_270": functools.partial(time_ensemble, 270, guided=True),
}
