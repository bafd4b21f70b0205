"""Calibrates a model's probabilities and derives a level and a range. Needs no JAX."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

COVERAGE = 0.9
# With fewer calibration samples, only the range of all levels attains COVERAGE.
MIN_SAMPLES = round(COVERAGE / (1 - COVERAGE))

_EPSILON = 1e-12
_FACTORS = np.geomspace(1 / 32, 32, 241)
# The search tries every this many factors, then all those around the best.
_COARSE_STEP = 12


class Calibration(NamedTuple):
    """Parameters fitted to held-out predictions.

    Attributes:
        temperature: divides the log-odds.
        threshold: the minimum probability of a level in the range.
    """

    temperature: float = 1.0
    threshold: float = 0.0


class Prediction(NamedTuple):
    """`[S, C]` probabilities, and `[S]` levels from 1: the prediction and its range."""

    probabilities: np.ndarray
    level: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _from_cumulative(log_odds: np.ndarray) -> np.ndarray:
    return np.diff((1 + np.tanh(log_odds / 2)) / 2, axis=1, prepend=0, append=1)


def compute_ordered_logit(value: np.ndarray, cuts: np.ndarray, scale: Any) -> np.ndarray:
    """Returns `[S, C]` the mass between `cuts` of a logistic of `scale` about each `value`."""
    return _from_cumulative((cuts - np.asarray(value, float)[:, None]) / scale)


def compute_log_loss(probabilities: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Returns `[S]` the negative log of `probabilities` at each true `level`."""
    true_probability = probabilities[np.arange(len(level)), level - 1]
    return -np.log(np.maximum(true_probability, _EPSILON))


def _fit_factor(predict_fn: Callable[[float], np.ndarray], level: np.ndarray) -> float:
    """Returns the MAP estimate of `predict_fn`'s factor, with a standard normal log prior."""

    def find_best(candidates: range) -> int:
        factors = _FACTORS[candidates]
        losses = [compute_log_loss(predict_fn(factor), level).sum() for factor in factors]
        penalty = np.log(factors) ** 2 / 2
        return candidates[np.argmin(losses + penalty)]

    coarse = find_best(range(0, len(_FACTORS), _COARSE_STEP))
    neighbors = range(max(coarse - _COARSE_STEP + 1, 0), min(coarse + _COARSE_STEP, len(_FACTORS)))
    return float(_FACTORS[find_best(neighbors)])


def fit_logit_scale(value: np.ndarray, cuts: np.ndarray, level: np.ndarray) -> float:
    """Returns the ordered-logit scale that fits `[S]` `value` to `level`, given `cuts`."""
    base_scale = float(np.ptp(cuts)) / len(cuts) / 2 or 1.0
    return base_scale * _fit_factor(
        lambda f: compute_ordered_logit(value, cuts, base_scale * f), level
    )


def _apply_temperature(probabilities: np.ndarray, temperature: float, ordinal: bool) -> np.ndarray:
    """Applies `temperature`, preserving the median if `ordinal`, else the mode."""
    probabilities = np.maximum(np.asarray(probabilities, float), _EPSILON)
    if ordinal:
        below = np.cumsum(probabilities, axis=1)[:, :-1]
        above = np.cumsum(probabilities[:, ::-1], axis=1)[:, -2::-1]
        return _from_cumulative(np.log(below / above) / temperature)
    odds = (probabilities / probabilities.max(axis=1, keepdims=True)) ** (1 / temperature)
    return odds / odds.sum(axis=1, keepdims=True)


def select_level(probabilities: np.ndarray, ordinal: bool) -> np.ndarray:
    """Returns `[S]` levels from 1: the median of `probabilities` if `ordinal`, else the mode."""
    if ordinal:
        return 1 + np.sum(np.cumsum(probabilities, axis=1)[:, :-1] < 0.5, axis=1)
    return 1 + np.argmax(probabilities, axis=1)


def _compute_conformity(probabilities: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Returns `[S, C]` the running minimum of `probabilities`, outwards from `level`.

    For any threshold, the levels that pass it are contiguous and include `level`.
    """
    offset = np.arange(1, probabilities.shape[1] + 1) - level[:, None]
    up = np.minimum.accumulate(np.where(offset > 0, probabilities, 1), axis=1)
    down = np.minimum.accumulate(np.where(offset < 0, probabilities, 1)[:, ::-1], axis=1)
    return np.minimum(up, down[:, ::-1])


def select_range(probabilities: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns bounds, widened from `level` until they hold `COVERAGE` of `probabilities`."""
    conformity = _compute_conformity(probabilities, level)
    is_preferred = conformity[:, None] > conformity[..., None]
    preferred_probabilities = is_preferred * probabilities[:, None]
    in_range = preferred_probabilities.sum(axis=-1) < COVERAGE
    low = 1 + np.argmax(in_range, axis=1)
    return low, low + in_range.sum(axis=1) - 1


def fit(probabilities: np.ndarray, level: np.ndarray, ordinal: bool) -> Calibration:
    """Fits a temperature and split-conformal range to held-out `probabilities` and `level`."""
    temperature = _fit_factor(lambda t: _apply_temperature(probabilities, t, ordinal), level)
    tempered = _apply_temperature(probabilities, temperature, ordinal)
    conformity = _compute_conformity(tempered, select_level(probabilities, ordinal))
    true_conformity = conformity[np.arange(len(level)), level - 1]
    scores = np.sort(np.append(true_conformity, 0.0))
    miss_count = len(scores) - math.ceil(round(COVERAGE * len(scores), 9))
    return Calibration(temperature, float(scores[miss_count]))


def predict(calibration: Calibration, probabilities: np.ndarray, ordinal: bool) -> Prediction:
    """Applies `calibration` to a model's `[S, C]` `probabilities`."""
    level = select_level(probabilities, ordinal)
    tempered = _apply_temperature(probabilities, calibration.temperature, ordinal)
    in_range = _compute_conformity(tempered, level) >= calibration.threshold
    low = 1 + np.argmax(in_range, axis=1)
    return Prediction(tempered, level, low, low + in_range.sum(axis=1) - 1)
