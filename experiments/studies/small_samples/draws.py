"""Samples the training, test and unlabelled rows of each run."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hgrl_jax import errors
from hgrl_jax.evaluation import splits


@dataclasses.dataclass(frozen=True)
class Draws:
    """The row indices of `R` runs, shared by all models and settings.

    Attributes:
        test: `[R, S]` test rows.
        candidates: `[R, N]` other labelled rows, in round-robin order of level.
    """

    test: np.ndarray
    candidates: np.ndarray

    def get_train_rows(self, size: int) -> np.ndarray:
        """Returns `[R, size]` training rows, balanced over the levels where possible."""
        return np.sort(self.candidates[:, :size])

    def get_unused_rows(self, size: int) -> np.ndarray:
        """Returns the `[R, N - size]` candidates outside the training set of `size`."""
        return np.sort(self.candidates[:, size:])

    def filter_sizes(self, sizes: Sequence[int]) -> list[int]:
        """Returns the `sizes` that are at most `N`, sorted."""
        max_train_size = self.candidates.shape[1]
        if min(sizes) > max_train_size:
            raise errors.InputError(
                f"The smallest training size is {min(sizes)}, but only {max_train_size} are left "
                f"after {self.test.shape[1]} test samples. Add labels, or reduce "
                "protocol.sizes and protocol.parameter_sizes."
            )
        return sorted({size for size in sizes if size <= max_train_size})

    def select_runs(self, run_slice: slice) -> Draws:
        """Returns the runs in `run_slice`."""
        return Draws(self.test[run_slice], self.candidates[run_slice])


def draw_runs(
    level: np.ndarray,
    folds: Sequence[splits.Fold],
    *,
    run_count: int,
    test_size: int,
    train_size: int,
    seed: int,
) -> Draws:
    """Samples the rows of each run. A run does not depend on `run_count`.

    Args:
        level: `[B]` 1-based levels; 0 for an unlabelled row.
        folds: used in rotation. If empty, all rows are split at random.
        run_count: `R`.
        test_size: the maximum test size. In a small pool it is reduced to fit
            `train_size`, but not below a third of the pool.
        train_size: the largest requested training size.
        seed: the random seed of all runs.
    """
    pool = np.flatnonzero(level)
    if folds:
        test_size = min(test_size, *(len(fold.test) for fold in folds))
        max_train_size = min(len(fold.train) for fold in folds)
    else:
        test_size = min(test_size, max(len(pool) - train_size, len(pool) // 3, 1))
        max_train_size = len(pool) - test_size
    tests, candidates = [], []
    for run_index in range(run_count):
        rng = np.random.default_rng([seed, run_index])
        if folds:
            fold = folds[run_index % len(folds)]
            test, remaining = rng.permutation(fold.test), rng.permutation(fold.train)
        else:
            test, remaining = np.split(rng.permutation(pool), [test_size])
        one_hot = level[remaining, None] == np.unique(level[remaining])
        rank_in_level = one_hot.cumsum(0)[one_hot]
        tests.append(np.sort(test[:test_size]))
        candidates.append(remaining[np.argsort(rank_in_level, kind="stable")][:max_train_size])
    return Draws(np.array(tests), np.array(candidates))
