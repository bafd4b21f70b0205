"""Corrects forecasts causally, from how earlier ones turned out. Needs no JAX.

Each horizon of each column, such as one measure of one sector, has its own ridge regression of
the forecast's error. It is refitted once in each block of minutes, to a finite window of earlier
blocks. So a replay of that window restores it exactly, which a recursive estimate would not allow.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from hgrl_jax.forecasting import series

# The typical ratio of variance to mean of a sector's load.
LOAD_DISPERSION = 0.15
# Errors are correlated, so only the forecasts at multiples of this are learned from. A plan makes
# no others, and still gets the probabilities of a forecast that is made every minute.
LEARNING_STRIDE_MIN = 5
BLOCK_COUNT, REGRESSOR_COUNT = 24, 3

# The weight of the prior in minutes of evidence, for each root of a minute of the horizon.
_PRIOR_MIN = 300.0
# That of the variance's prior, and the extra variance until forecasts have been verified.
_VARIANCE_PRIOR_MIN, _STARTUP_VARIANCE = 80.0, 0.5
_MAX_VARIANCE_RATIO = 9
# In standard deviations. Errors have heavier tails than a normal distribution, whose 1.64
# covered 87% on the development sectors.
_RANGE_RADIUS = 1.8
_EPSILON = 1e-9


def iter_blocks(minutes: np.ndarray, block_min: int) -> Iterator[tuple[int, slice]]:
    """Yields `minute // block_min` and the slice of each such block of ascending `minutes`."""
    blocks, starts = np.unique(minutes // block_min, return_index=True)
    bounds = [*starts.tolist(), len(minutes)]
    return zip(blocks.tolist(), map(slice, bounds[:-1], bounds[1:], strict=True), strict=True)


class Corrector:
    """Corrects the forecasts of `C` non-negative quantities at `[H]` `horizons_min`.

    It learns from the last `BLOCK_COUNT` blocks of `block_min` minutes, with weights that fall
    linearly with age. `column_count` is `C`.
    """

    def __init__(self, horizons_min: Sequence[int], column_count: int, block_min: int) -> None:
        self._horizons_min, self._block_min = np.array(horizons_min), block_min
        shape, size = (len(horizons_min), column_count), REGRESSOR_COUNT + 1
        capacity = (max(horizons_min, default=0) + 2 * block_min) // LEARNING_STRIDE_MIN
        self._observed = series.Series((column_count,), 2 * block_min)
        self._forecasts = series.Series((*shape, size + 1), capacity)
        # For each block: the products of the regressors and the error, the count, the variance.
        self._sums = np.zeros((BLOCK_COUNT, *shape, size**2 + 2))
        self._block: int | None = None

    def observe_minutes(self, minutes: np.ndarray, observed: np.ndarray) -> None:
        """Adds `[T, C]` `observed`, NaN if unobserved, at the next ascending `minutes`."""
        self._observed.append_chunk(minutes, observed)

    def correct_forecasts(
        self,
        minutes: np.ndarray,
        mean: np.ndarray,
        variance: np.ndarray,
        regressors: np.ndarray,
        is_typical: np.ndarray | bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the corrected moments of forecasts. No observation after a minute affects it.

        Args:
            minutes: `[T]` ascending minutes of the latest `observe_minutes`.
            mean: `[T, H, C]` the forecasts.
            variance: `[T, H, C]` the expected variance of their errors.
            regressors: `[T, H, C, REGRESSOR_COUNT]` values that may predict the errors.
            is_typical: `[T, H, C]` whether a forecast is to be learned from.
        """
        is_learned = minutes % LEARNING_STRIDE_MIN == 0
        moments = np.stack([np.where(is_typical, mean, np.nan), variance], axis=-1)
        values = np.concatenate([regressors[is_learned], moments[is_learned]], axis=-1)
        if len(values):
            self._forecasts.append_chunk(minutes[is_learned], values)
        mean, variance = mean.copy(), variance.copy()
        for block, rows in iter_blocks(minutes, self._block_min):
            if block != self._block:
                self._fit_regressions(block)
            mean[rows] += np.einsum("thck,hck->thc", regressors[rows], self._coefficients)
            variance[rows] *= self._ratio
        return np.maximum(mean, 0), variance

    def _fit_regressions(self, block: int) -> None:
        """Fits the coefficients and the variance ratio to the blocks before `block`."""
        first = block if self._block is None else max(self._block, block - BLOCK_COUNT)
        for finished in range(first, block):
            self._sums[finished % BLOCK_COUNT] = self._sum_block(finished)
        self._block, size = block, REGRESSOR_COUNT
        ages = (block - 1 - np.arange(BLOCK_COUNT)) % BLOCK_COUNT
        sums = np.tensordot(LEARNING_STRIDE_MIN * (1 - ages / BLOCK_COUNT), self._sums, 1)
        count, variance = sums[..., -2], sums[..., -1]
        products = sums[..., :-2].reshape(*count.shape, size + 1, size + 1)
        gram, moments = products[..., :size, :size], products[..., :size, size:]
        scale = np.sqrt(self._horizons_min)[:, None]
        # The penalty is free of units, and a regressor that has been small gets no large weight.
        squares = np.einsum("hcii->hci", products) / np.maximum(count, 1)[..., None]
        squares = np.maximum(squares[..., :size], squares[..., size:])
        penalty = _PRIOR_MIN * scale[..., None] * squares + _EPSILON
        coefficients = np.linalg.solve(gram + penalty[..., None] * np.eye(size), moments)
        self._coefficients = coefficients[..., 0]
        # The penalised error approximates that of a forecast that the fit has not seen.
        error = products[..., size, size] - np.sum(coefficients * moments, axis=(-2, -1))
        ratio = np.clip((error + _EPSILON) / (variance + _EPSILON), 0, _MAX_VARIANCE_RATIO)
        startup = _STARTUP_VARIANCE * np.exp(-count / _VARIANCE_PRIOR_MIN)
        self._ratio = 1 + count / (count + _VARIANCE_PRIOR_MIN) * (ratio - 1) + startup

    def _sum_block(self, block: int) -> np.ndarray:
        """Returns a row of `_sums`, from the forecasts whose outcomes are in `block`."""
        offsets_min = np.arange(0, self._block_min, LEARNING_STRIDE_MIN)[:, None]
        due = block * self._block_min + offsets_min + self._horizons_min % LEARNING_STRIDE_MIN
        values = self._forecasts.get_values(due - self._horizons_min, np.arange(due.shape[1]))
        residuals = self._observed.get_values(due) - values[..., REGRESSOR_COUNT]
        values[..., REGRESSOR_COUNT] = residuals
        mask = np.isfinite(values.sum(axis=-1))
        values[~mask] = 0
        products = np.moveaxis(values[..., :-1], 0, -1) @ np.moveaxis(values[..., :-1], 0, -2)
        totals = mask.sum(axis=0), values[..., -1].sum(axis=0)
        return np.dstack([products.reshape(*mask.shape[1:], -1), *totals])


def compute_exceedance(
    mean: np.ndarray, variance: np.ndarray, limit: np.ndarray | float
) -> np.ndarray:
    """Returns the probability that a gamma variable of `mean` and `variance` reaches `limit`."""
    mean, variance = np.maximum(mean, _EPSILON), np.maximum(variance, _EPSILON)
    return special.gammaincc(mean**2 / variance, limit * mean / variance)


def compute_count_range(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the inclusive limits of the 90% range of a count of `mean` and `variance`."""
    radius, nearest = _RANGE_RADIUS * np.sqrt(variance), np.round(mean)
    low = np.ceil(mean - radius).clip(0, nearest)
    return low, np.maximum(np.floor(mean + radius), nearest)
