"""Sums weights over any number of groups of sectors, as one sparse matrix product.

Each weight has two sets of sectors, and counts in the groups that intersect both. For a pair
condition they are the sectors of an aircraft and those of its partners. Few distinct pairs of
sets occur, so the weights are totalled for each before any group is considered.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

_GROUPS_PER_BATCH = 1024


class GroupSums(NamedTuple):
    """`M` kinds of weight in `B` scenarios, totalled for each of `U` distinct pairs of sets.

    Attributes:
        sets: two sparse `[U, S]` membership masks.
        weights: `M` sparse `[B, U]` totals.
    """

    sets: tuple[sparse.csr_array, sparse.csr_array]
    weights: list[sparse.csr_array]


def hash_sets(sets: sparse.csr_array, seed: int = 0) -> np.ndarray:
    """Returns `[N]` 64-bit hashes of the rows of the bool `[N, S]` `sets`."""
    return sets @ np.random.default_rng(seed).integers(2**64, size=sets.shape[1], dtype=np.uint64)


def build_sums(
    scenario: np.ndarray,
    weights: list[np.ndarray],
    sets: tuple[sparse.csr_array, sparse.csr_array],
    scenario_count: int,
) -> GroupSums:
    """Totals `M` `[N]` `weights` by `[N]` `scenario` and by their two bool `[N, S]` `sets`."""
    keys = hash_sets(sets[0]) + hash_sets(sets[1], seed=1)
    patterns = np.sort(np.unique_values(keys))
    pattern_index, examples = np.searchsorted(patterns, keys), np.zeros(len(patterns), int)
    examples[pattern_index] = np.arange(len(keys))
    shape = scenario_count, len(patterns)
    totals = [sparse.csr_array((weight, (scenario, pattern_index)), shape) for weight in weights]
    return GroupSums((sets[0][examples], sets[1][examples]), totals)


def sum_by_group(sums: GroupSums, groups: np.ndarray) -> np.ndarray:
    """Returns `[B, G, M]` the totals of `sums` in each of the bool `[G, S]` `groups`."""
    totals = np.empty((len(sums.weights), sums.weights[0].shape[0], len(groups)))
    for start in range(0, len(groups), _GROUPS_PER_BATCH):
        batch = slice(start, start + _GROUPS_PER_BATCH)
        is_counted = (sums.sets[0] @ groups[batch].T) & (sums.sets[1] @ groups[batch].T)
        totals[..., batch] = [weights @ is_counted for weights in sums.weights]
    return np.moveaxis(totals, 0, -1)
